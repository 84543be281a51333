"""The rules of evidence where the targets are 0 and 1. Other references change what they must."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ruvcheck.core import tuning
from ruvcheck.core.arrays import Floats, Mask
from ruvcheck.core.distributions import normal_tail, variance_tail
from ruvcheck.core.settings import Thresholds
from ruvcheck.core.traits import TRAITS, Traits
from ruvcheck.stats.moments import Cells
from ruvcheck.stats.resampling import Jackknife, Test
from ruvcheck.stats.sample import Sample


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Statistics against the reference, with 95% intervals. A NaN p-value is a test not made."""

    estimate: Floats
    low: Floats
    high: Floats
    rising: Mask
    p: Floats
    matters: Mask
    """Whether the size is beyond its margin."""
    no_effect: float = 0.0
    clearance: Floats | float = np.inf
    """In standard errors: how far the size is beyond its margin, and its interval beyond `no_effect`."""
    expected: Floats | None = None
    band: Floats | None = None

    def directions(self, level: float) -> np.ndarray:
        """+1 or -1 where there is a finding, and otherwise 0."""
        return np.where(self.matters & self.is_apart & (self.p < level), np.where(self.rising, 1, -1), 0)

    @property
    def is_apart(self) -> Mask:
        """Whether the interval leaves out "no effect", as that of a finding must."""
        return (self.low > self.no_effect) | (self.high < self.no_effect)

    def shortfall(self, level: float) -> Floats:
        """Under 1 where there is a finding. Near 1, other replicates might decide otherwise."""
        by_size = tuning.NEAR ** np.clip(-self.clearance / tuning.NEAR_ERRORS, -20, 20)
        return np.nan_to_num(np.maximum(self.p / level, by_size), nan=np.inf)

    def untested(self, where: Mask | bool) -> "Evidence":
        return replace(self, p=np.where(where, np.nan, self.p))


def difference(test: Test, margin: Floats | float) -> Evidence:
    gap, reach = test.gap, test.reach
    return Evidence(
        estimate=gap,
        low=gap - reach,
        high=gap + reach,
        rising=gap > 0,
        p=2 * np.minimum(test.p_low, test.p_high),
        matters=np.abs(gap) > margin,
        clearance=(np.abs(gap) - np.fmax(margin, reach)) / test.se,
        expected=test.centre,
        band=test.band,
    )


def quotient(test: Test, margin: float) -> Evidence:
    """From a test on the log scale. The estimate is over the reference's mean, not its median."""
    logs = difference(test, 0.0)
    estimate = np.exp(logs.estimate - test.scatter / 2)
    past_margin = np.log(estimate) * np.sign(logs.estimate) - np.log(margin)
    return replace(
        logs,
        estimate=np.where(estimate < 1e-11, 0.0, estimate),
        low=np.exp(logs.low),
        high=np.exp(logs.high),
        matters=past_margin > 0,
        no_effect=1.0,
        clearance=np.fmin(logs.clearance, past_margin / test.se),
        expected=np.exp(test.centre + test.scatter / 2),
        band=None if test.band is None else np.exp(test.band - test.scatter / 2),
    )


def log_of(spread: Floats) -> Floats:
    return np.log(np.maximum(spread, 1e-12))


@dataclass(frozen=True, kw_only=True)
class Reference:
    name: str
    sample: Sample
    resampler: Jackknife
    limits: Thresholds
    share: float
    """This endpoint's share of the report's false-alarm budget. At 0 there are descriptions only."""
    t_df: float | None = None
    untruncated: bool = False
    """Whether `sample` has been corrected for the limit of quantification."""
    biased_means: bool = False
    heavy_tailed: bool = False
    """Whether the model may have had heavy tails that the residuals do not allow for."""
    off_scale: bool = False
    dropped: bool = False
    """Whether rows under the limit were missing from the fit, which biases the means near it."""

    levels: ClassVar[dict[str, float]] = {
        "trend": 0.02,
        "ratio": 0.012,
        "overall ratio": 0.002,
        "mean": 0.004,
        "overall mean": 0.001,
        "time mean": 0.001,
        "time ratio": 0.002,
        "group": 0.002,
        "subject_variance": 0.002,
        "autocorrelation": 0.002,
        "heavy_tails": 0.002,
    }
    """Of each family of tests. They overlap, and margins stop many, so 5% of correct models is the most."""

    @property
    def traits(self) -> Traits:
        return TRAITS[self.name]

    def level(self, *purposes: str) -> float:
        return sum(self.levels[purpose] for purpose in purposes) * self.share * self.limits.false_alarm / 0.05

    @property
    def by_quantiles(self) -> bool:
        return self.t_df is not None and self.t_df <= 4

    @property
    def has_variance(self) -> bool:
        return self.t_df is None or self.t_df > 2

    def cut(self, cells: Cells) -> Mask:
        return cells.censored_share > self.limits.censored_share

    def blind(self, cells: Cells) -> Mask:
        """Cells whose truncation this reference cannot allow for."""
        return self.cut(cells) & (self.traits.shrunken or not self.untruncated)

    def blind_to_means(self, cells: Cells) -> Mask:
        return self.cut(cells) if self.dropped else self.blind(cells)

    def spread_df(self, cells: Cells) -> Floats:
        """Degrees of freedom that the spread would have if the rows were independent."""
        if self.t_df is None:
            return cells.size - 1
        return (cells.size - 1) * (0.3 if self.by_quantiles else (self.t_df - 4) / (self.t_df - 1))

    def offsets(self, cells: Cells) -> Evidence:
        evidence = difference(self.resampler.test(cells.mean, cells.subjects), self.limits.mean)
        return self.guard_mean(evidence, cells).untested(self.blind_to_means(cells) | self.biased_means)

    def overall_offset(self, cells: Cells) -> Evidence:
        if not self.biased_means:
            return self.offsets(cells)
        return self.wide_offset(cells)

    def wide_offset(self, cells: Cells) -> Evidence:
        """An offset that is shown to lie beyond one and a half margins."""
        evidence = difference(self.resampler.test(cells.mean, cells.subjects), 1.5 * self.limits.mean)
        beyond = self.resampler.test(
            cells.mean * np.sign(evidence.estimate), cells.subjects, 1.5 * self.limits.mean
        )
        return self.guard_mean(replace(evidence, p=2 * beyond.p_high), cells).untested(
            self.blind_to_means(cells)
        )

    def guard_mean(self, evidence: Evidence, cells: Cells) -> Evidence:
        """A few residuals that happen to agree are no stronger evidence than independent ones."""
        independent = [2 * normal_tail(abs(z)) for z in (evidence.estimate * np.sqrt(cells.size)).tolist()]
        return replace(evidence, p=np.maximum(evidence.p, independent))

    def ratios(self, cells: Cells) -> Evidence:
        least_se = np.sqrt(2 / self.spread_df(cells))
        test = self.resampler.test(log_of(cells.spread), cells.subjects, least_se=least_se)
        test = replace(test, p_low=np.maximum(test.p_low, self.independent_low(cells)))
        evidence = quotient(test, self.limits.ratio)
        return self.within_sight(evidence, cells)

    def within_sight(self, ratios: Evidence, cells: Cells) -> Evidence:
        """Truncation mimics a shortfall of spread, as do a handful of rows, but it cannot double it."""
        excess = ratios.rising & (self.untruncated | (ratios.estimate > 2))
        return ratios.untested(self.blind(cells) & ~excess | (cells.size < 10) & ~ratios.rising)

    def independent_low(self, cells: Cells) -> Floats:
        """The χ² probability of so low a spread, which a t test overstates where rows are few."""
        pairs = zip(cells.spread[:, 0].tolist(), self.spread_df(cells).tolist(), strict=True)
        return len(cells.rows) * np.array([1 - variance_tail(*pair) for pair in pairs])

    def trend(self, fine: Cells, rank: Floats, merging: Floats) -> Evidence | None:
        """The slope of the strata's ratios on their rank. `merging` adds the fine cells into strata."""
        strata = fine.merge(merging)
        used = np.flatnonzero(~self.blind(strata) & (strata.size > 2))
        if len(used) < 2:
            return None
        weight, position = strata.moments[0, used], np.linspace(0, 1, len(merging))[used, None]
        position = position - (weight * position).sum(axis=0) / weight.sum(axis=0)
        slope = (weight * position * strata.spread[used]).sum(axis=0) / (weight * position**2).sum(axis=0)
        (below, above), (lower, higher) = self.slack(strata), used[[0, -1] if slope[0] > 0 else [-1, 0]]
        slack = float(below[lower] + above[higher])
        evidence = difference(
            self.resampler.test(slope[None], fine.whole_subjects), self.limits.ratio - 1 + slack
        )
        beyond = self.resampler.test(slope[None] * np.sign(slope[0]), fine.whole_subjects, slack)
        return replace(evidence, p=2 * beyond.p_high)

    def slack(self, cells: Cells) -> tuple[Floats, Floats]:
        """How far each cell's ratio may lie below and above 1 under a correct model, in any size of study."""
        return np.zeros(len(cells.rows)), np.zeros(len(cells.rows))

    def contrasts(self, cells: Cells) -> Evidence:
        """Each cell's spread against that of the others."""
        values = log_of(cells.spread) - log_of(cells.others().spread)
        return quotient(self.contrast_test(values, cells), self.limits.ratio)

    def contrast_test(self, values: Floats, cells: Cells) -> Test:
        test = self.resampler.test(values, np.minimum(cells.subjects, cells.others().subjects))
        if len(values) == 2:  # two cells make one comparison, seen from both sides
            return replace(test, p_low=test.p_low / 2, p_high=test.p_high / 2)
        return test
