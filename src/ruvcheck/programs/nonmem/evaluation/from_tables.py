"""True residuals without the kinetics: $ERROR evaluated on the values that the run tabled."""

from dataclasses import replace

import polars as pl

from ruvcheck.core.errors import Unusable
from ruvcheck.ir import flow
from ruvcheck.ir.tree import (
    FAILED,
    Apply,
    Assign,
    Block,
    Expression,
    Kind,
    Symbol,
    assigned,
    assignments,
    call,
    is_known,
    nodes,
    read,
    rewritten,
    substituted,
    symbols,
    written,
)
from ruvcheck.programs.nonmem.evaluation.effects import saved_effects
from ruvcheck.programs.nonmem.evaluation.individuals import Evaluation, beside_y
from ruvcheck.programs.nonmem.evaluation.m3 import find_censoring
from ruvcheck.programs.nonmem.evaluation.run_model import RunModel
from ruvcheck.programs.nonmem.evaluation.selfcheck import TableCheck, witnesses
from ruvcheck.programs.nonmem.language.code_records import Code
from ruvcheck.programs.nonmem.language.event_records import supplied_items
from ruvcheck.programs.nonmem.language.predpp import Kinetics
from ruvcheck.programs.nonmem.language.vocabulary import F, symbol
from ruvcheck.programs.nonmem.outputs.dataset import DataSet, completed
from ruvcheck.programs.nonmem.outputs.estimates import Estimates
from ruvcheck.programs.nonmem.outputs.run_files import Outputs

_TABLED = "#TABLED"


def evaluate_error(outputs: Outputs, model: Code, estimates: Estimates) -> Evaluation:
    tabled = outputs.tabled
    columns = witnesses(model, tabled, outputs.method.sampling)
    if not columns:
        raise Unusable("no table has the individual predictions")
    numeric = [label for label in tabled.frame.columns if label in tabled]
    own = assigned(model.statements) | {"F"}
    data = outputs.data or DataSet(
        completed(tabled.frame.select(c for c in numeric if c not in own), bool(model.kinetics.n))
    )
    known = {
        label + _TABLED: tabled[label]
        for label in numeric
        if label in own and label not in tabled.per_individual
    }
    known |= {
        name: values[data.individual] for name, values in saved_effects(outputs, model, data)[0].items()
    }
    if "Y" in columns.values():
        # Y at EPS of 0 is F for most models. The comparison below tells if it is not.
        known.setdefault("F" + _TABLED, tabled[next(iter(columns))])
    data = replace(
        data, frame=data.frame.with_columns(pl.Series(name, values) for name, values in known.items())
    )
    values = {name: value for name, value in estimates.values.items() if not name.startswith("OMEGA")}
    code = _on_tabled_values(model, {*data.frame.columns, *values, *supplied_items(data, Kinetics())})
    reduced = replace(model, kinetics=Kinetics(), pk=[], des=[], error=code, pk_calls=-1)
    shown = sorted({*columns.values(), *beside_y(reduced)} & assigned(code) - {"Y"})
    bound = RunModel(reduced, data, replace(estimates, values=values), shown)
    found = Evaluation(bound, bound.at_zero, find_censoring(bound, bound.at_zero))
    if not found.measured.any() or "DV" not in data.frame:
        raise Unusable("the tables have no observation with a residual error")
    if mismatch := TableCheck(bound, tabled, found.measured, float("inf")).mismatch(columns, found.eta):
        raise Unusable(mismatch)
    return found


def _on_tabled_values(model: Code, available: set[str]) -> Block:
    """$PK and $ERROR, with a tabled value in place of each expression that cannot be computed."""
    code = model.pk + model.error
    with_eps = flow.dependents(flow.dependencies(code, through_tests=False), Kind.ERROR)
    tabled = (name for name in {*assigned(model.statements), F} if name + _TABLED in available)
    values = _inverted(code, {name: symbol(name + _TABLED) for name in tabled if name not in with_eps})
    undefined = {
        name for name in flow.inputs(code) - assigned(code) - available if name.kind is not Kind.ERROR
    }
    lost = undefined - set(values)

    def substitute(statement: Assign) -> Block:
        opaque = any(isinstance(node, Apply) and not is_known(node) for node in nodes(statement.value))
        name = min(written(statement))
        if name == FAILED:
            return []
        if name in guarded or opaque or read(statement) & lost:
            if name in values:
                return [] if name in guarded else [Assign(name, values[name], statement.line)]
            lost.update(written(statement))
        return [statement]

    # A variable that is assigned under a test of something lost takes its tabled value throughout.
    unknown = flow.dependents(flow.dependencies(code), *lost) - set(values)
    under_unknown = (s for s, tests in assignments(code) if any(symbols(test) & unknown for test in tests))
    guarded = {name for statement in under_unknown for name in written(statement) if name in values}
    # A state that takes its tabled value is a variable like any other.
    given: Block = [Assign(name, values[name]) for name in sorted((undefined | guarded) & set(values))]
    plain = {name: Symbol(f"{name}=") for name in assigned(given) if name.kind is not Kind.VARIABLE}
    return substituted(given + rewritten(code, substitute), lambda name: plain.get(name, name))


def _inverted(code: Block, values: dict[Symbol, Expression]) -> dict[Symbol, Expression]:
    """Adds what follows from IPRED = F or IPRED = LOG(F), where IPRED is known."""
    for statement, _ in reversed(list(assignments(code))):
        if (result := values.get(min(written(statement)))) is not None:
            match statement.value:
                case Symbol() as source:
                    values.setdefault(source, result)
                case Apply("log", (Symbol() as source,)) | Apply(
                    "log", (Apply("max", (Symbol() as source, _)),)
                ):
                    values.setdefault(source, call("exp", result))
    return values
