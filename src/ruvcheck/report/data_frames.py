"""An endpoint's records as flat data frames. A table has the same columns whether or not it has rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import polars as pl

from ruvcheck.core import records
from ruvcheck.report.result import EndpointResult

_TYPES = {int: pl.Int64, float: pl.Float64, str: pl.String, bool: pl.Boolean}


@cache
def _leaves(kind: Any) -> dict[tuple[str, ...], Any]:
    """The path to each plain value inside a record, and its type. Summaries have rows of their own."""
    if get_origin(kind) is UnionType:
        return _leaves(get_args(kind)[0])
    if not is_dataclass(kind):
        return {(): _TYPES[kind]} if kind in _TYPES else {}
    return {
        (name, *path): dtype
        for name, hint in get_type_hints(kind).items()
        if name not in records.WEIGHTINGS
        for path, dtype in _leaves(hint).items()
    }


def _at(record: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        record = None if record is None else getattr(record, name)
    return record


def _frame(rows: Iterable[Sequence[Any]], /, *kinds: Any, **keys: Any) -> pl.DataFrame:
    """Each row holds a value for each of `keys`, and then a record of each of `kinds`."""
    listed = list(rows)
    columns = [
        pl.Series(name, [row[place] for row in listed], _TYPES[kind])
        for place, (name, kind) in enumerate(keys.items())
    ]
    for place, kind in enumerate(kinds, len(keys)):
        for path, dtype in _leaves(kind).items():
            name = "_".join(path).removesuffix("_estimate")
            columns.append(pl.Series(name, [_at(row[place], path) for row in listed], dtype))
    return pl.DataFrame(columns)


def summaries(group: records.Group) -> dict[str, records.Summary]:
    """By weighting."""
    return {name: summary for name in records.WEIGHTINGS if (summary := getattr(group, name))}


def _by_stratum(whole: EndpointResult | records.Level) -> Iterator[tuple[Any, ...]]:
    for index, stratum in enumerate(whole.strata):
        for name, summary in summaries(stratum).items():
            yield index, stratum.label, stratum.lower, stratum.upper, name, stratum, summary


def _overall(endpoint: EndpointResult) -> pl.DataFrame:
    rows = [(name, endpoint.overall, summary) for name, summary in summaries(endpoint.overall).items()]
    return _frame(rows, records.Group, records.Summary, weighting=str)


_STRATUM = {"stratum": int, "label": str, "lower": float, "upper": float, "weighting": str}


def _strata(endpoint: EndpointResult) -> pl.DataFrame:
    return _frame(_by_stratum(endpoint), records.Group, records.Summary, **_STRATUM)


def _groups(endpoint: EndpointResult) -> pl.DataFrame:
    rows: list[tuple[Any, ...]] = []
    for level in endpoint.groups:
        whole = summaries(level.overall).items()
        rows += [(level.name, None, "all", None, None, name, level.overall, part) for name, part in whole]
        rows += [(level.name, *row) for row in _by_stratum(level)]
    return _frame(rows, records.Group, records.Summary, group=str, **_STRATUM)


def _influence(endpoint: EndpointResult) -> pl.DataFrame:
    rows = [
        (index, stratum.label, what, influence)
        for index, stratum in enumerate(endpoint.strata)
        for what in ("observation", "subject")
        if (influence := getattr(stratum, f"influential_{what}"))
    ]
    return _frame(rows, records.Influence, stratum=int, label=str, left_out=str)


def _residual_sd(endpoint: EndpointResult) -> pl.DataFrame:
    rows = [(index, s.label, s.residual_sd) for index, s in enumerate(endpoint.strata) if s.residual_sd]
    return _frame(rows, records.ResidualSd, stratum=int, label=str)


def _binnings(endpoint: EndpointResult) -> pl.DataFrame:
    rows = [
        (binning.name, binning.trend, " ".join(part.findings), part)
        for binning in endpoint.binnings
        for part in binning.bins
    ]
    return _frame(rows, records.Bin, binning=str, trend=bool, findings=str)


def _suggestion(endpoint: EndpointResult) -> pl.DataFrame:
    best = endpoint.suggestion
    rows = [("suggested", best), ("alternative", best and best.alternative)]
    return _frame([row for row in rows if row[1]], records.Candidate, role=str)


_BUILDERS: dict[str, Callable[[EndpointResult], pl.DataFrame | None]] = {
    "overall": _overall,
    "strata": _strata,
    "findings": lambda endpoint: _frame(zip(endpoint.findings), records.Remark),
    "cautions": lambda endpoint: _frame(zip(endpoint.cautions), records.Remark),
    "suggestion": _suggestion,
    "candidates": lambda endpoint: _frame(
        ((" ".join(one.explains), one) for one in endpoint.candidates), records.Contender, explains=str
    ),
    "checks": lambda endpoint: _frame(zip(endpoint.checks), records.Check),
    "groups": _groups,
    "influence": _influence,
    "residual_sd": _residual_sd,
    "periods": lambda endpoint: _frame(zip(endpoint.periods), records.Period),
    "binnings": _binnings,
    "sampling": lambda endpoint: _frame(
        zip(endpoint.sampling.counts, endpoint.sampling.subjects, strict=True),
        n_observations=int,
        n_subjects=int,
    ),
    "quantiles": lambda endpoint: _frame(zip(endpoint.quantiles), records.Quantile),
    "excluded": lambda endpoint: _frame(endpoint.excluded.items(), reason=str, rows=int),
    "subjects": lambda endpoint: endpoint.subjects,
    "observations": lambda endpoint: endpoint.observations,
}
NAMES = tuple(_BUILDERS)


def tables(endpoints: Sequence[EndpointResult]) -> dict[str, pl.DataFrame]:
    """Each table, with the endpoints one under another."""
    found = {}
    for name, build in _BUILDERS.items():
        parts = [
            part.select(pl.repeat(endpoint.name, pl.len(), dtype=pl.String).alias("endpoint"), pl.all())
            for endpoint in endpoints
            if (part := build(endpoint)) is not None
        ]
        if parts:
            found[name] = pl.concat(parts, how="diagonal_relaxed")
    return found
