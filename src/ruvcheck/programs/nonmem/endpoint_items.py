"""What tells a run's endpoints apart, and each one's scale and error model."""

import math
from collections import defaultdict

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats, Mask
from ruvcheck.ir import flow
from ruvcheck.ir.tree import Apply, Expression, Kind, Symbol, assignments, read, symbols, written
from ruvcheck.programs.nonmem.evaluation.individuals import Evaluation, beside_y
from ruvcheck.programs.nonmem.language.code_records import Code
from ruvcheck.programs.nonmem.language.equations import LOG, LOG10, OBSERVED
from ruvcheck.programs.nonmem.language.vocabulary import RANDOM
from ruvcheck.tables.formats.cells import as_labels

_MOST_ENDPOINTS = 20
_NO_ENDPOINT = {"ID", "DV", "TIME", "AMT", "MDV", "EVID"}


def endpoint_items(found: Evaluation) -> dict[str, Floats]:
    """The data items that split the observations: DVID, CMT, and any by which $ERROR picks its prediction."""
    items, rows = found.bound.covariates, found.rows
    candidates: dict[str, Floats] = {name: items[name] for name in ("DVID", "CMT") if name in items}
    if "CMT" in candidates:
        candidates["CMT"] = items.get(OBSERVED, np.abs(items["CMT"]))
    candidates |= {
        name: items[name]
        for name in _tested_items(found)
        if name not in candidates and _picks_prediction(found, name)
    }
    chosen: dict[str, Floats] = {}
    count = 1
    for name, values in candidates.items():
        groups = pl.DataFrame({**chosen, name: values}).filter(rows).n_unique()
        if groups > count:
            chosen[name], count = values, groups
    return chosen


def endpoint_labels(items: dict[str, Floats]) -> pl.Series:
    """One item's values, or CMT=2/FLAG=1 for several."""
    frame = pl.DataFrame({name: as_labels(pl.Series(values)) for name, values in items.items()})
    parts = [pl.lit(f"{name}=" if len(items) > 1 else "") + pl.col(name) for name in items]
    return frame.select(pl.concat_str(parts, separator="/")).to_series()


def _tested_items(found: Evaluation) -> list[str]:
    """Data items in the tests around Y and its ingredients, or among those ingredients."""
    model, graph = found.bound.code, found.bound.program.graph
    ingredients = {"Y", *beside_y(model)}
    tested: set[str] = set()
    for statement, tests in assignments(model.error):
        if written(statement) & ingredients:
            tested |= set().union(*map(symbols, tests))
            # In $PRED the prediction's own formula is full of covariates.
            tested |= read(statement) if model.kinetics.n or "Y" in written(statement) else set()
    fixed = tested - flow.dependents(graph, *RANDOM, Kind.PARAMETER)
    return sorted(flow.closure(graph, fixed) & set(found.data.frame.columns) - _NO_ENDPOINT)


def _picks_prediction(found: Evaluation, name: str) -> bool:
    """An item that only picks the SD, such as an assay, makes groups of one endpoint."""
    column, rows = found.bound.covariates[name], found.rows
    levels = np.unique(column[rows])
    within = (np.diff(column[rows]) != 0) & (np.diff(found.data.individual[rows]) == 0)
    if not 1 < len(levels) <= _MOST_ENDPOINTS or (levels != np.round(levels)).any() or not within.any():
        return False
    if name in found.censoring.changed or name in flow.inputs(found.bound.code.pk):
        return False
    moved = found.probe(
        {name: np.where(rows, levels[np.searchsorted(levels, column) % len(levels) - 1], column)}
    )
    rows = rows & (moved["F_FLAG"] == 0)
    return not np.allclose(moved["Y"][rows], found.values["Y"][rows], rtol=1e-9, atol=0)


def log_unit(found: Evaluation, rows: Mask | np.ndarray) -> float | None:
    """The natural logarithm of the base, if the prediction is a logarithm on most rows: code guards F = 0."""
    f = found.values["Y"][rows]
    for name, values in found.values.items():
        if name.startswith(LOG) and np.mean(np.isclose(f, values[rows], rtol=1e-9, atol=0) & (f != 0)) > 0.5:
            return math.log(10) if name.startswith(LOG10) else 1.0
    return None


def may_be_logged(model: Code) -> bool:
    """False where no logarithm, by function or by name, is among the terms that make up Y."""
    terms: dict[str, set[str]] = defaultdict(set)
    for statement, _ in assignments(model.statements):
        terms[min(written(statement))] |= _added_terms(statement.value)
    return any("LOG" in name or name.startswith("LN") for name in flow.closure(terms, ["Y"]))


def _added_terms(node: Expression) -> set[str]:
    if isinstance(node, Apply) and node.function in ("+", "-", "*", "negative"):
        return set().union(*map(_added_terms, node.arguments))
    return (
        {node.function.upper()} if isinstance(node, Apply) else {node} if isinstance(node, Symbol) else set()
    )
