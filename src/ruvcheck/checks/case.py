"""Everything that the checks of one endpoint share, each part computed once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ruvcheck.checks.observed import Observed
from ruvcheck.checks.partition import Partition, Planned
from ruvcheck.checks.references.base import Evidence, Reference
from ruvcheck.core.arrays import Floats, Mask
from ruvcheck.core.assessment import Fact
from ruvcheck.core.records import Band, Check, Interval, Moments, Remark
from ruvcheck.core.settings import Thresholds
from ruvcheck.stats import strata
from ruvcheck.stats.summaries import SubjectCells

# Cells for the trend, as shares of the rows: finest at the ends, where a missing term shows.
_TREND_SHARES = (0.02, 0.05, 0.1, 0.15, 0.3, 0.5, 0.7, 0.85, 0.9, 0.95, 0.98)


@dataclass(frozen=True)
class Case:
    observed: Observed
    reference: Reference
    planned: Planned
    edges: Floats
    summaries_only: bool = False
    """For one group of an endpoint, which needs no trend and no other binnings."""

    @property
    def limits(self) -> Thresholds:
        return self.reference.limits

    @property
    def count(self) -> int:
        return len(self.edges) + 1

    @cached_property
    def strata(self) -> Partition:
        return Partition.of(
            self.reference, self.planned, self.observed.axis.values, self.edges, self.reference.sample
        )

    @cached_property
    def label(self) -> np.ndarray:
        """The stratum of each residual as it stands."""
        x = self.observed.sample.x
        return self.strata.label if self.strata.sample.x is x else strata.label(x, self.edges)

    @cached_property
    def by_subject(self) -> SubjectCells:
        sample = self.observed.sample
        return SubjectCells.of(sample.z, sample.subject, sample.subjects, self.label, self.count)

    @cached_property
    def whole_subjects(self) -> SubjectCells:
        return self.by_subject.pooled()

    @cached_property
    def weights(self) -> dict[str, Floats | None]:
        """Each subject's weight under each weighting. None stands for its number of rows."""
        observed = self.observed
        weights = {"observation": None, "subject": np.ones(observed.subjects)}
        if observed.endpoint.weight is None:
            return weights
        return {**weights, "custom": observed.endpoint.weight[observed.first_row]}

    def stratum_means(self, values: Floats) -> Floats:
        return np.bincount(self.label, self.observed.used(values), self.count) / self.by_subject.n.sum(axis=1)

    @cached_property
    def sd_means(self) -> tuple[Floats, Floats] | None:
        """Each stratum's mean IPRED and mean model variance."""
        ipred, sd = self.observed.endpoint.ipred, self.observed.sd
        return None if ipred is None or sd is None else (self.stratum_means(ipred), self.stratum_means(sd**2))

    @cached_property
    def other_edges(self) -> dict[str, Floats]:
        return strata.other_edges(self.observed.ordered, self.edges)

    @cached_property
    def fine_edges(self) -> Floats:
        """Every edge in use, so that one pass over the rows serves all binnings."""
        if self.summaries_only:
            return self.edges
        for_trend = strata.edges_at(
            self.observed.ordered, _TREND_SHARES if self.reference.traits.replayed else ()
        )
        return np.array(
            sorted(set(np.concatenate([self.edges, for_trend, *self.other_edges.values()]).tolist()))
        )

    @cached_property
    def fine(self) -> Partition:
        return Partition.of(
            self.reference, self.planned, self.observed.axis.values, self.fine_edges, self.strata.sample
        )

    @cached_property
    def unseen(self) -> Mask:
        """Of the strata with rows, those that the limit of quantification keeps from being fully judged."""
        cells = self.fine.cells.merge(strata.merging(self.fine_edges, self.edges))
        return self.reference.blind(cells)[cells.subjects > 0]

    def shares(self, edges: Floats) -> Floats:
        """The share of observations below each edge, between 0 and 1."""
        return strata.positions(self.observed.ordered, edges) / len(self.observed.ordered)


@dataclass
class Ledger:
    """What the checks have seen. A check's name is its key in a stored result."""

    findings: list[Fact] = field(default_factory=list)
    cautions: list[Fact | Remark] = field(default_factory=list)
    checks: list[tuple[Check, Fact]] = field(default_factory=list)
    closest: float = math.inf
    """The least shortfall of any test, on which the status hangs."""

    def weigh(self, shortfalls: Floats | float) -> None:
        self.closest = min(self.closest, float(np.min(shortfalls, initial=math.inf)))

    def find(self, name: str, measured: Fact, findings: list[Fact], p: float) -> None:
        self.findings += findings
        self._enter(name, measured, findings, "finding", number(np.minimum(p, 1.0)))

    def warn(self, name: str, measured: Fact, cautions: Sequence[Fact | Remark]) -> None:
        self.cautions += cautions
        self._enter(name, measured, cautions, "caution", None)

    def warn_if(self, name: str, measured: Fact, holds: bool) -> None:
        """For a check whose measurement is itself the caution."""
        self.warn(name, measured, [measured] if holds else [])

    def skip(self, name: str, why: str, **evidence: Any) -> None:
        self.checks.append((Check(name=name, outcome="not run"), Fact.of(why, **evidence)))

    def _enter(
        self, name: str, measured: Fact, raised: Sequence[Fact | Remark], outcome: str, p: float | None
    ) -> None:
        kinds = tuple(dict.fromkeys(fact.kind for fact in raised))
        check = Check(name=name, outcome=outcome if raised else "clear", kinds=kinds, p_value=p)
        self.checks.append((check, measured))


def of_overall_scale(finding: Fact) -> bool:
    return finding.stratum is None and finding.kind.endswith("estimated")


def number(value: float | np.floating) -> float | None:
    return float(value) if math.isfinite(value) else None


def interval_at(evidence: Evidence, index: int) -> Interval | None:
    estimate = number(evidence.estimate[index])
    return (
        None
        if estimate is None
        else Interval(estimate, number(evidence.low[index]), number(evidence.high[index]))
    )


def judged_at(offsets: Evidence, ratios: Evidence, index: int) -> dict[str, Any]:
    """The fields of a `Judged` record."""

    def band(evidence: Evidence) -> Band | None:
        limits = [math.nan] if evidence.band is None else evidence.band[:, index].tolist()
        return Band(*limits) if np.isfinite([*limits, evidence.estimate[index]]).all() else None

    expected = None
    if offsets.expected is not None and ratios.expected is not None:
        expected = Moments(number(offsets.expected[index]), number(ratios.expected[index]))
    return {
        "expected": expected,
        "offset": interval_at(offsets, index),
        "ratio": interval_at(ratios, index),
        "offset_band": band(offsets),
        "ratio_band": band(ratios),
    }
