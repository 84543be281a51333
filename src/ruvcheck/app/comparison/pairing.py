"""Whether two runs hold the same data, endpoint by endpoint."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats
from ruvcheck.core.study import Endpoint, Study

_SCALES: dict[str, Callable[[Floats], Floats]] = {
    "": np.asarray,
    "natural logarithms": np.log,
    "logarithms to base 10": np.log10,
    "exponentials": np.exp,
    "powers of 10": lambda values: 10.0**values,
}
"""How one run's data set may hold the other's observations."""
_TABLE_PRECISION = 5e-3


@dataclass(frozen=True)
class Match:
    """A later run's endpoint that answers to one of the first run's."""

    name: str
    scale: str = ""
    same_values: bool = True
    """False where the design is the same, but DV is not."""

    def rescaled(self, values: list[float]) -> list[float]:
        """The first run's concentrations on this run's scale."""
        with np.errstate(all="ignore"):
            moved = _SCALES[self.scale](np.array(values, float))
        # What has no logarithm lies below everything, and must keep its order.
        lost = ~np.isfinite(moved)
        return np.where(lost, np.arange(len(moved)) - 1e6, moved).tolist()


def pair_endpoints(first: Study, later: Study) -> dict[str, Match]:
    """By the name of the first run's endpoint. Those that the later run lacks are absent."""
    theirs = {endpoint.name: _profile(later, endpoint) for endpoint in later.endpoints}
    only = len(first.endpoints) == len(later.endpoints) == 1
    matches: dict[str, Match] = {}
    for endpoint in first.endpoints:
        ours = _profile(first, endpoint)
        for name in sorted(theirs, key=lambda name: name != endpoint.name):
            if (scale := _scale_between(ours, theirs[name])) is not None:
                matches[endpoint.name] = Match(name, scale)
                break
        else:
            name = next(iter(theirs), "") if only else endpoint.name
            if name not in theirs or not _same_design(ours, theirs[name]):
                continue
            unknown = any(profile["peak"].is_null().all() for profile in (ours, theirs[name]))
            matches[endpoint.name] = Match(name, same_values=unknown)
        del theirs[name]
    return matches


def _profile(study: Study, endpoint: Endpoint) -> pl.DataFrame:
    """A row for each subject. Its peak survives the loss of rows under a limit."""
    dv = (
        np.full(len(endpoint.z), np.nan)
        if endpoint.dv is None
        else np.where(endpoint.censored, np.nan, endpoint.dv)
    )
    rows = pl.DataFrame({"subject": study.subjects.gather(endpoint.subject), "dv": dv}, nan_to_null=True)
    return rows.group_by("subject").agg(count=pl.len().cast(pl.Float64), peak=pl.col("dv").max())


def _scale_between(ours: pl.DataFrame, theirs: pl.DataFrame) -> str | None:
    shared = ours.join(theirs, on="subject")
    pairs = [(shared["peak"], shared["peak_right"])]
    if len(ours) == len(theirs):  # some programs number the subjects afresh
        pairs.append((ours["peak"].sort(), theirs["peak"].sort()))
    for scale, move in _SCALES.items():
        for (one, other), share in zip(pairs, (0.5, 0.95), strict=False):
            with np.errstate(all="ignore"):
                alike = np.isclose(move(one.to_numpy()), other.to_numpy(), _TABLE_PRECISION, atol=0)
            if alike.sum() > share * min(len(ours), len(theirs)):
                return scale
    return None


def _same_design(ours: pl.DataFrame, theirs: pl.DataFrame) -> bool:
    if ours["count"].sort().equals(theirs["count"].sort()):
        return True
    shared = ours.join(theirs, on="subject")
    alike = (shared["count"] / shared["count_right"]).is_between(2 / 3, 3 / 2).sum()
    both_have_dv = not any(profile["peak"].is_null().all() for profile in (ours, theirs))
    return not both_have_dv and alike > 0.75 * max(len(ours), len(theirs))
