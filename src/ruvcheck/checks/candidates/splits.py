"""Where an SD of its own would help most: before which time, and by which column."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from ruvcheck.checks.observed import QUANTILE_GROUPS, column_named, is_continuous
from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.cure import Cut, Grouping
from ruvcheck.core.study import Study
from ruvcheck.inference.cured import Part
from ruvcheck.inference.marginal import Optimum, Rows
from ruvcheck.stats.strata import quantile_edges

_CUT_SHARES = (0.05, 0.1, 0.17, 0.25, 0.33, 0.42, 0.5, 0.65, 0.8)
_LEAST_ROWS, _LEAST_SUBJECTS, _MOST_LEVELS, _MOST_COLUMNS = 10, 3, 6, 30
_ROUNDS = 5


def cuts(part: Part) -> list[Cut]:
    """Those of time after dose first, and no two that split the rows alike."""
    measured, found = part.placed(~part.endpoint.censored, False), dict[bytes, Cut]()
    for axis in ("time after dose", "time"):
        if (clock := part.clocks.get(axis)) is None:
            continue
        ordered = np.sort(clock[measured & np.isfinite(clock)])
        steps = np.flatnonzero(np.diff(ordered) > 1e-6) + 1
        steps = steps[(steps >= _LEAST_ROWS) & (steps <= len(ordered) - _LEAST_ROWS)]
        for share in _CUT_SHARES if len(steps) else ():
            step = steps[np.abs(steps - share * len(ordered)).argmin()]
            cut = Cut(axis, _between(*ordered[step - 1 : step + 1].tolist()))
            found.setdefault(part.early(cut).tobytes(), cut)
    return list(found.values())


def _between(low: float, high: float) -> float:
    """The shortest decimal well inside."""
    rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next(x for x in rounded if abs(x - (low + high) / 2) <= 0.4 * (high - low))


def groupings(study: Study, part: Part, by: str | None) -> list[Grouping]:
    """That of `by`, and each column with a few levels that several subjects have."""
    named = column_named(study, by, "--by").name if by else None
    found: dict[bytes, Grouping] = {}
    for name in dict.fromkeys(filter(None, [named, *study.covariates])):
        grouping = _grouping(study.table[name].gather(part.endpoint.record), part, name == named)
        if grouping and len(found) < _MOST_COLUMNS:
            found.setdefault(part.group(grouping).tobytes(), grouping)
    return list(found.values())


def _grouping(column: pl.Series, part: Part, asked: bool) -> Grouping | None:
    values = column.cast(pl.Float64).fill_nan(None) if column.dtype.is_numeric() else column.cast(pl.String)
    levels, endpoint = values.drop_nulls().unique().sort(), part.endpoint
    if asked and is_continuous(column, len(levels), len(part.subjects.subject)):
        edges = quantile_edges(values.drop_nulls().sort().to_numpy(), QUANTILE_GROUPS)
        return Grouping(column.name, tuple(edges.tolist()), continuous=True) if len(edges) else None
    if len(levels) < 2 or (len(levels) > _MOST_LEVELS and not asked):
        return None
    # A level with few rows joins the reference.
    code = np.where(
        endpoint.censored, -1, part.group(Grouping(column.name, tuple(levels)))[endpoint.model_row]
    )
    kept = [
        level
        for index, level in enumerate(levels)
        if (code == index).sum() >= _LEAST_ROWS
        and len(set(endpoint.subject[code == index])) >= _LEAST_SUBJECTS
    ]
    return Grouping(column.name, tuple(kept)) if len(kept) > 1 else None


def screened(rows: Rows, base: Optimum, splits: Iterator[Ints]) -> Iterator[tuple[float, Floats]]:
    """For each way to number the rows' cells: roughly its gain, and each cell's SD over the first one's.

    Sums of squares by cell are all that this needs, so a split costs next to nothing.
    """
    z, nu = rows.standardized(base.cure), rows.model(base.cure).degrees(rows.predicted.row)
    measured = ~rows.plain.censored[rows.predicted.row]
    squares = np.nan_to_num(z * z if nu is None else (nu + 1) * z * z / (nu + z * z), posinf=0.0)
    logs, total = np.log(base.weights), rows.by_lane(squares)
    for split in splits:
        cells = split[rows.predicted.row] == np.arange(split.max() + 1)[:, None]
        others = [rows.by_lane(squares * cell) for cell in cells[1:]]
        sums, counts = np.array([total - sum(others), *others]), (cells & measured).sum(axis=1) + 1e-9
        v = np.zeros(len(cells))
        for _ in range(_ROUNDS):
            scaled = sums * np.exp(-2 * v)[:, None, None]
            exponent = logs + (total - scaled.sum(axis=0)) / 2
            weights = np.exp(exponent - (peak := exponent.max(axis=0)))
            gain = 2 * ((peak + np.log(norm := weights.sum(axis=0))).sum() - counts @ v)
            mean, square = ((weights / norm * moment).sum(axis=1) for moment in (scaled, scaled**2))
            # The step of EM, lengthened by the share of the information that the effects take.
            seen = 1 - (square - mean**2).sum(axis=1) / (2 * mean.sum(axis=1) + 1e-9)
            v += np.clip(np.log((mean.sum(axis=1) + 1e-9) / counts) / 2 / np.maximum(seen, 0.4), -1, 1)
        yield float(np.nan_to_num(gain)), np.exp(v[1:] - v[0])
