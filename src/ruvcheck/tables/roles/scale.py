"""The scale on which residuals were taken, as far as the columns tell it."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.transforms import Transform
from ruvcheck.tables import names
from ruvcheck.tables.formats import cells
from ruvcheck.tables.roles.rows import Records

_SAMPLE = 400
_FEWEST = 10
_ROUNDING = 2e-3
"""Implied SDs scatter this much, relatively, from printed digits alone."""
_DECISIVE = 10
"""A transform must make the implied SDs this many times smoother than they are without it."""


def find_transform(dv: Floats, ipred: Floats, z: Floats) -> Transform | None:
    """The h under which the SD, (h(DV) − h(IPRED))/z, is a smooth function of IPRED, if there is one."""
    step = max(1, len(z) // _SAMPLE)
    y, f, z = dv[::step], ipred[::step], z[::step]
    order = np.argsort(f)
    order = order[(np.abs(z[order]) > 0.2) & (f[order] > 0) & np.isfinite(y[order]) & (y[order] != f[order])]
    if len(order) < _FEWEST:
        return Transform()
    y, f, z = y[order], f[order], z[order]
    x = np.log(f)
    share = (x[1:-1] - x[:-2]) / np.maximum(x[2:] - x[:-2], 1e-300)

    def roughness(h: Transform) -> float:
        with np.errstate(all="ignore"):
            sd = np.log(np.abs((h(y) - h(f)) / z))
            off_line = np.abs(sd[1:-1] - (1 - share) * sd[:-2] - share * sd[2:])
        middle = len(off_line) // 2
        return float(np.partition(off_line, middle)[middle]) if np.isfinite(sd).all() else np.inf

    plain = roughness(Transform())
    if plain < _ROUNDING:
        return Transform()
    simple = min(Transform("log"), Transform("logit"), Transform("logit", None, (0, 100)), key=roughness)
    best = simple
    for family in "boxcox", "yeojohnson":
        centre = 0.5
        for width in 2.5, 0.25, 0.025, 0.0025:
            grid = np.round(np.linspace(centre - width, centre + width, 21), 4)
            centre = min(grid.tolist(), key=lambda lam: roughness(Transform(family, lam)))
        best = min(best, Transform(family, centre), key=roughness)
    if roughness(simple) <= 2 * roughness(best) + 1e-9:
        best = simple
    if roughness(best) * _DECISIVE < plain:
        return best
    return Transform() if plain < 10 * _ROUNDING else None


def on_one_scale(records: Records) -> Records:
    """The records with predictions on DV's scale. Model code often tables exp(IPRED) beside a logged DV."""
    dv, ipred = records.numbers("dv"), records.numbers("ipred")
    if dv is None or ipred is None or records.fit.roles.get("ipred"):
        return records
    changed: dict[str, Floats] = {}
    notes = []
    for index, name in enumerate(records.endpoints[1]):
        own = records.endpoints[0] == index
        rows = np.flatnonzero(own & records.observed)
        rows = rows[:: max(1, len(rows) // _SAMPLE)]
        if (convert := _conversion(dv[rows], ipred[rows], 4)) is None:
            continue
        for role in "ipred", "pred":
            if (values := records.numbers(role)) is not None and _conversion(dv[rows], values[rows], 1.5):
                changed[role] = np.where(own, convert(values), changed.get(role, values))
        logs, antilogs = ("DV", "IPRED") if convert is np.log else ("IPRED", "DV")
        where = f" for endpoint {name}" if "endpoint" in records.roles else ""
        notes.append(
            f"{logs} is a logarithm{where} and {antilogs} is not, so predictions were put on DV's scale."
        )
    if not changed:
        return records
    frame = records.frame.with_columns(pl.Series(f"_{role}", values) for role, values in changed.items())
    roles = records.roles | {role: f"_{role}" for role in changed}
    return Records(frame, roles, replace(records.fit, notes=(*records.fit.notes, *notes)), records.copy)


def _conversion(dv: Floats, prediction: Floats, times_nearer: float) -> np.ufunc | None:
    """Log or exp, if it brings the predictions that much nearer to DV, and within a logarithm's error."""
    known = np.isfinite(dv) & np.isfinite(prediction)
    if known.sum() < _FEWEST:
        return None
    y, f = dv[known], prediction[known]

    def distance(a: Floats, b: Floats) -> float:
        return float(np.median(np.nan_to_num(np.abs(a - b), nan=np.inf)))

    for convert, logs, antilogs in (np.log, y, f), (np.exp, f, y):
        if distance(logs, np.log(antilogs)) * times_nearer < min(distance(y, f), 2):
            return convert
    return None


def is_logged(records: Records, rows: Ints, dv: Floats | None, ipred: Floats | None) -> bool:
    """Whether DV is plainly a logarithm: by its name, or by a column of its antilogs or IPRED's."""
    if dv is None:
        return False
    name = names.key(records.roles["dv"].replace("(", " "))
    if re.match(r"(ln|log)(dv|conc|y|obs|c$)|ldv$|(dv|conc)(ln|log)", name):
        return True
    known = np.isfinite(dv)
    if not known.any() or np.abs(dv[known]).max() > 25:
        return False
    first = np.flatnonzero(known)[:50]
    antilogs = [np.exp(v[first]) for v in (dv, ipred) if v is not None and len(np.unique(v[first])) > 3]
    others = np.array([cells.numbers(column) for column in records.frame[rows[first]].iter_columns()])
    return any(np.isclose(others, values, rtol=2e-3, atol=0).all(axis=1).any() for values in antilogs)


def looks_logged(dv: Floats | None, ipred: Floats | None) -> bool:
    """No concentration is predicted below 0, and no error on a log scale is typically as large as 1."""
    if dv is None or ipred is None or not (ipred < 0).any() or not (dv < 0).any():
        return False
    known = np.isfinite(dv) & np.isfinite(ipred)
    return bool(known.any() and np.abs(dv[known]).max() <= 25 and np.median(np.abs(dv - ipred)[known]) < 0.7)
