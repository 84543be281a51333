"""The findings on mean, variance and trend under one weighting and one choice of edges."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ruvcheck.checks.case import Case
from ruvcheck.checks.references.base import Evidence, Reference
from ruvcheck.core import tuning
from ruvcheck.core.arrays import Floats
from ruvcheck.stats.moments import Cells
from ruvcheck.stats.strata import merging

Key = tuple[str, int | None, int]
"""A finding's kind, its stratum, and its direction."""
_WAYS = (
    ("mean_offset", 1),
    ("mean_offset", -1),
    ("variance_underestimated", 1),
    ("variance_overestimated", -1),
)


@dataclass(frozen=True)
class Verdicts:
    """Each part is tested when first asked for."""

    reference: Reference
    fine: Cells
    rank: Floats
    """The middle of each fine cell, as a share of the rows."""
    merging: Floats
    whole: Cells

    @classmethod
    def of_rows(cls, case: Case, edges: Floats, fine: Cells) -> "Verdicts":
        return cls(
            case.reference,
            fine,
            _middles(case, case.fine_edges),
            merging(case.fine_edges, edges),
            fine.pooled(),
        )

    @classmethod
    def of_strata(cls, case: Case, cells: Cells, whole: Cells) -> "Verdicts":
        return cls(case.reference, cells, _middles(case, case.edges), np.eye(case.count), whole)

    @cached_property
    def cells(self) -> Cells:
        return self.fine.merge(self.merging)

    @cached_property
    def offsets(self) -> Evidence:
        return self.reference.offsets(self.cells)

    @cached_property
    def ratios(self) -> Evidence:
        return self.reference.ratios(self.cells)

    @cached_property
    def overall_offset(self) -> Evidence:
        return self.reference.overall_offset(self.whole)

    @cached_property
    def overall_ratio(self) -> Evidence:
        return self.reference.ratios(self.whole)

    @cached_property
    def trend(self) -> Evidence | None:
        return self.reference.trend(self.fine, self.rank, self.merging)

    @cached_property
    def trend_shape(self) -> int:
        """The shape of trend with the strongest evidence; of equals, the simplest."""
        trend = self.trend
        return (
            0
            if trend is None
            else int(
                np.argmin(np.where(trend.matters & trend.is_apart & np.isfinite(trend.p), trend.p, np.inf))
            )
        )

    @cached_property
    def by_stratum(self) -> list[Key]:
        """The findings that depend on the edges. One stratum is the whole study, and is judged as that."""
        strata = range(len(self.merging)) if len(self.merging) > 1 else ()
        keys = [(kind, index, way) for kind, way in _WAYS for index in strata]
        return [
            key
            for key in (*keys, ("variance_trend", None, 1), ("variance_trend", None, -1))
            if self.holds(key)
        ]

    @cached_property
    def found(self) -> list[Key]:
        overall: list[Key] = [(kind, None, way) for kind, way in _WAYS]
        return [key for key in overall if self.holds(key)] + self.by_stratum

    def holds(self, key: Key) -> bool:
        if not self.reference.share or (key[0] == "variance_trend" and self.trend is None):
            return False
        evidence, place = self.behind(key)
        if evidence.directions(self._level(key))[place] != key[2]:
            return False
        return key != ("variance_underestimated", None, 1) or not self._excess_is_offsets()

    def _level(self, key: Key) -> float:
        kind, stratum, _ = key
        if kind == "variance_trend":
            return self.reference.level("trend")
        purpose = "mean" if kind == "mean_offset" else "ratio"
        purposes = [purpose] if stratum is not None else [f"overall {purpose}"]
        return self.reference.level(*purposes, *["ratio"] * (purpose == "ratio" and len(self.merging) == 1))

    def shortfalls(self) -> Floats:
        strata = (None, 0) if len(self.merging) > 1 else (None,)
        keys: list[Key] = [
            (kind, at, 0) for kind in ("mean_offset", "variance_underestimated") for at in strata
        ]
        keys += [("variance_trend", None, 0)] * (self.trend is not None)
        return np.concatenate([self.behind(key)[0].shortfall(self._level(key)) for key in keys])

    def _excess_is_offsets(self) -> bool:
        """Strata with unlike offsets raise the overall variance, which is then no excess of spread."""
        size, offset = self.cells.moments[0, :, 0], np.nan_to_num(self.offsets.estimate)
        between = np.average((offset - np.average(offset, weights=size)) ** 2, weights=size)
        share = between / self.whole.spread[0, 0]
        return bool(
            share > tuning.OFFSET_SHARE
            and self.overall_ratio.estimate[0] * (1 - share) < self.reference.limits.ratio
        )

    def behind(self, key: Key) -> tuple[Evidence, int]:
        """The evidence on which a finding rests, and its place there."""
        kind, stratum, _ = key
        if kind == "variance_trend" and self.trend is not None:
            return self.trend, self.trend_shape
        if stratum is None:
            return self.overall_offset if kind == "mean_offset" else self.overall_ratio, 0
        return self.offsets if kind == "mean_offset" else self.ratios, stratum


def _middles(case: Case, edges: Floats) -> Floats:
    shares = case.shares(edges)
    return (shares[1:] + shares[:-1]) / 2


def weighted_verdicts(case: Case) -> dict[str, Verdicts]:
    """By weighting. Findings are those by observation; the others show whether it matters who is counted."""
    return {
        name: Verdicts.of_rows(case, case.edges, case.fine.cells)
        if weight is None
        else Verdicts.of_strata(case, *case.strata.weighted(weight))
        for name, weight in case.weights.items()
    }
