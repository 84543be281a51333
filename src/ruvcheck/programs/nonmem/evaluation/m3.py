"""Rows whose Y is a likelihood (F_FLAG), and among them those of the M3 method.

Such code is written in many ways, so it is probed and not read. Changing one data item sends a row down the
other branch. If Y is Φ(x) in one branch and f ± sd in the other, and f + x·sd stays put when the random
effects move, then that is the row's limit.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ruvcheck.core.arrays import Floats, Mask
from ruvcheck.engine.bound_model import Columns
from ruvcheck.ir.flow import closure
from ruvcheck.ir.variance import VARIANCE
from ruvcheck.programs.nonmem.evaluation.run_model import RunModel
from ruvcheck.programs.nonmem.language.equations import PHI

_NO_SWITCH = ("MDV", "EVID", "AMT", "TIME", "ID")
_FLOOR = 2e-3
"""Code often adds a little to Φ, to keep its logarithm finite."""
_GUARD = 1e-3
"""It may add a little to the SD too, so that the limit follows the prediction by up to this share."""


@dataclass
class Likelihoods:
    """Every array has a value for each record."""

    censored: Mask
    other_likelihood: Mask
    limit: Floats
    """NaN where unknown."""
    changed: dict[str, Floats] = field(default_factory=dict)
    """Data items under which the censored rows are predicted like any other."""

    @property
    def unexplained(self) -> Mask:
        return self.other_likelihood | (self.censored & np.isnan(self.limit))


def find_censoring(bound: RunModel, eta: Floats) -> Likelihoods:
    observed, as_is = bound.data.observed, bound.survey(eta)
    flagged = observed & (as_is["F_FLAG"] > 0)
    arguments = [name for name in as_is if name.startswith(PHI)]
    found = Likelihoods(flagged & False, flagged, np.full(len(flagged), np.nan))
    if "YLO" in as_is:
        found.limit[observed] = as_is["YLO"][observed]
    if not arguments:
        return found
    moved = eta + 0.05
    views = [as_is, bound.survey(moved)]
    for item, values, rows in _switches(bound, flagged):
        if not (rows := rows & np.isnan(found.limit)).any():
            continue
        changed = {item: np.where(rows, values, bound.covariates[item])}
        others = [bound.survey(at, changed) for at in (eta, moved)]
        rows &= (others[0]["F_FLAG"] > 0) != flagged
        limit = _limit(*((views, others) if (rows & flagged).any() else (others, views)), arguments)
        # Where the code takes the limit from DV, a measured row's own DV says nothing.
        rows &= np.isfinite(limit) & (flagged | ~_follows_dv(bound, limit, rows & ~flagged))
        found.limit[rows] = limit[rows]
        if (rows & flagged).any():
            found.changed[item] = np.where(rows, values, found.changed.get(item, bound.covariates[item]))
    found.limit = _without_noise(found.limit)
    # M4 and an upper limit are censoring too, though replay cannot follow them.
    tail = np.isfinite([as_is[name] for name in arguments]).any(axis=0) & _in_a_tail(as_is, arguments)
    found.censored = flagged & (np.isfinite(found.limit) | tail)
    found.other_likelihood = flagged & ~found.censored
    return found


def _follows_dv(bound: RunModel, limit: Floats, measured: Mask) -> Mask:
    same = measured & np.isclose(limit, bound.covariates["DV"], rtol=10 * _GUARD, atol=1e-9)
    return measured & (same.sum() > 0.5 * (measured & np.isfinite(limit)).sum())


def _switches(bound: RunModel, flagged: Mask) -> Iterator[tuple[str, float, Mask]]:
    """Items on which F_FLAG depends, each with a value to try on the rows of one branch."""
    measured = bound.data.observed & ~flagged
    deciding = closure(bound.program.graph, ["F_FLAG"]) & set(bound.data.frame.columns)
    for item in sorted(
        deciding - set(_NO_SWITCH), key=lambda name: (name != "DV", name in ("CMT", "DVID"), name)
    ):
        column = bound.covariates[item]
        if item == "DV":
            to_measured = np.quantile(column[measured], [0.75, 1]).tolist() if measured.any() else []
            to_censored = [-1e30, *_commonest(column[flagged])[:1]]
        else:
            to_measured, to_censored = _commonest(column[measured]), _commonest(column[flagged]) or [1.0]
        yield from ((item, value, flagged) for value in to_measured)
        yield from ((item, value, measured) for value in to_censored)


def _commonest(values: Floats) -> list[float]:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:6]].tolist()


def _probability(view: Columns) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(view["F_FLAG"] == 2, np.exp(-view["Y"] / 2), view["Y"])


def _limit(censored: list[Columns], measured: list[Columns], arguments: list[str]) -> Floats:
    """From each branch at two values of the random effects."""
    from scipy.special import ndtr

    limit = np.full(len(censored[0]["Y"]), np.nan)
    for name in arguments:
        with np.errstate(all="ignore"):
            here, there = (
                m["Y"] + c[name] * np.sqrt(m[VARIANCE]) for c, m in zip(censored, measured, strict=True)
            )
            shift = np.abs(measured[0]["Y"] - measured[1]["Y"])
            steady = np.abs(here - there) <= 1e-7 * (np.abs(here) + np.abs(measured[0]["Y"])) + _GUARD * shift
            is_phi = np.abs(ndtr(censored[0][name]) - _probability(censored[0])) < _FLOOR
        limit = np.where(np.isnan(limit) & steady & is_phi & (measured[0][VARIANCE] > 0), here, limit)
    return limit


def _without_noise(limit: Floats) -> Floats:
    """Limits that only rounding or a guard sets apart become one."""
    known = np.flatnonzero(np.isfinite(limit))
    known = known[np.argsort(limit[known])]
    ordered = np.round(limit[known], 12)
    apart = np.flatnonzero(np.diff(ordered) > _GUARD * np.abs(ordered[1:]) + 1e-9) + 1
    for rows, values in zip(np.split(known, apart), np.split(ordered, apart), strict=True):
        if len(rows) and np.ptp(values) <= 10 * _GUARD * np.abs(values).max() + 1e-9:
            limit[rows] = float(f"{np.median(values):.8g}")
    return limit


def _in_a_tail(view: Columns, arguments: list[str]) -> Mask:
    """Whether Y is Φ(x), 1 − Φ(x), or the share of the positive values that lie under a limit."""
    from scipy.special import ndtr

    shares = [ndtr(view[name]) for name in arguments]
    with np.errstate(all="ignore"):
        forms = [
            *shares,
            *(1 - p for p in shares),
            *((p - q) / (1 - q) for p in shares for q in shares if p is not q),
        ]
        return np.asarray((np.abs(np.array(forms) - _probability(view)) < _FLOOR).any(axis=0))
