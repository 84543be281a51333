"""The limit under which rows were dropped before the fit, where nobody has stated it.

Given the smallest observation, the others are distributed as if cut off there, whether or not any row was
dropped. So that value is always a sound limit. As it costs power, it is used only where rows seem missing.
"""

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.distributions import normal_tail
from ruvcheck.core.study import Endpoint
from ruvcheck.tables.roles.rows import Records

_LOWEST, _FEWEST = 40, 10
"""An eighth of the values, within these counts, are compared with as many above them."""
_THINNING = (1.6, 2.0)
"""A natural tail spreads its lowest values about four times as wide as the next ones, and a cut one 1.3.

The line is drawn from the first of these at the fewest values to the second at the most: a small study's
natural tail often looks like a cut.
"""
_LEAST_LOST = 2.0
"""Rows that the model expects under the smallest observation. An uncut study has about one at most."""
_SMALL_ERRORS = 0.25
"""A cut hardly lowers the mean square. Under this share of the study's, small errors explain the stop."""
_JUST_UNDER = 0.25
"""On the log scale. Dropped rows that hold half the limit, or 0, are further under."""
_SAME_ENDPOINT = ("ID", "CMT", "DVID")


def dropped_limit(records: Records, endpoint: Endpoint) -> tuple[float, str] | None:
    """The limit, and what shows it."""
    if (
        endpoint.dv is None
        or endpoint.limit is not None
        or endpoint.censored.any()
        or endpoint.residual == "raw"
    ):
        return None
    lowest = float(endpoint.dv.min())
    if not (endpoint.logged or lowest > 0):
        return None
    ignored = _ignored_values(records, endpoint.record)
    if len(under := ignored[ignored <= lowest]) > 1:
        held = float(under.max())
        is_limit = held > (lowest - _JUST_UNDER if endpoint.logged else lowest * np.exp(-_JUST_UNDER))
        return held if is_limit else lowest, f"IGNORE dropped {len(under):,} rows and cut the data off"
    return (lowest, "the data stop abruptly") if _stops_abruptly(endpoint, endpoint.dv) else None


def _ignored_values(records: Records, rows: Ints) -> Floats:
    """DV of the samples after time 0 that IGNORE took from this endpoint's own subjects."""
    ignored = records.fit.ignored
    if ignored is None or "DV" not in ignored:
        return np.empty(0)
    for label in filter(ignored.columns.__contains__, _SAME_ENDPOINT):
        ignored = ignored.filter(pl.col(label).is_in(records.frame[label].gather(rows).unique().implode()))
    return ignored.filter(True, pl.all_horizontal(True, pl.col("^(EVID|AMT)$") == 0, pl.col("^TIME$") > 0))[
        "DV"
    ].to_numpy()


def _stops_abruptly(endpoint: Endpoint, dv: Floats) -> bool:
    count = min(_LOWEST, len(dv) // 8)
    if count < _FEWEST:
        return False
    rows = np.argpartition(dv, 2 * count)[: 2 * count]
    rows = rows[np.argsort(dv[rows])]
    first, middle, last = (dv[rows] if endpoint.logged else np.log(dv[rows]))[[0, count, -1]]
    if middle - first > np.interp(count, (_FEWEST, _LOWEST), _THINNING) * (last - middle):
        return False
    if np.mean(endpoint.z[rows] ** 2) < _SMALL_ERRORS * np.mean(np.minimum(endpoint.z**2, 9)):
        return False
    if endpoint.ipred is None or endpoint.residual in ("cwres", "npde"):
        return True
    h, z = endpoint.transform, endpoint.z[rows]
    error = h(dv[rows]) - h(endpoint.ipred[rows])
    sd = np.abs(error / z) if endpoint.sd is None else endpoint.sd[rows]
    cut = (h(dv[rows[:1]]) - h(endpoint.ipred[rows])) / sd
    lost = float(np.nanmean([normal_tail(-value) for value in cut.tolist()])) * len(rows)
    return lost > _LEAST_LOST
