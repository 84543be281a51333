"""Judge against what the fitted model itself shows when its study is simulated and evaluated again."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from ruvcheck.checks.references.base import Evidence, Reference, difference, log_of, quotient
from ruvcheck.core import tuning
from ruvcheck.core.arrays import Floats, Mask
from ruvcheck.stats.moments import Cells
from ruvcheck.stats.resampling import Recombination, Test


class Replay(Reference):
    resampler: Recombination
    levels: ClassVar = {
        **Reference.levels,
        "trend": 0.021,
        "ratio": 0.004,
        "overall ratio": 0.01,
        "mean": 0.003,
    }

    def blind(self, cells: Cells) -> Mask:
        return np.zeros(len(cells.rows), bool)

    def offsets(self, cells: Cells) -> Evidence:
        return difference(self.resampler.test(cells.mean, cells.subjects), self.limits.mean)

    def ratios(self, cells: Cells) -> Evidence:
        test = self._spread_test(log_of(cells.spread), cells.subjects, cells)
        return quotient(test, self.limits.ratio).untested(test.centre < np.log(tuning.LEAST_VARIANCE))

    def _spread_test(self, logs: Floats, subjects: Floats, cells: Cells) -> Test:
        """Heavy tails and unlike subjects make every cell's spread noisy; a wrong error model only some."""
        noise = self.resampler.typical_noise(log_of(cells.spread), cells.subjects)
        if self.dropped and self.cut(cells).any():
            noise = max(noise * tuning.UNKNOWN_DESIGN, tuning.UNKNOWN_DESIGN)
        # On the log scale one wild subject would stretch the interval without limit; here it cannot.
        left_out = slice(1, 1 + self.resampler.blocks)
        change = logs[:, left_out] - logs[:, :1]
        logs[:, left_out] = logs[:, :1] - np.sign(change) * np.expm1(-np.abs(change))
        return self.resampler.test(logs, subjects, noise=noise)

    def trend(self, fine: Cells, rank: Floats, merging: Floats) -> Evidence | None:
        """Spread at the high end over that at the low end, for several shapes of the change between."""
        size = fine.moments[0, :, 0]
        if (size > 0).sum() < 2 or fine.pooled().spread[0, 0] < tuning.LEAST_VARIANCE:
            return None
        from_low = [1 - np.exp(-rank / width) for width in tuning.END_WIDTHS]
        from_high = [np.exp((rank - 1) / width) for width in tuning.END_WIDTHS]
        shapes = np.array([rank, *from_low, *from_high])
        shapes = (shapes - shapes.min(axis=1, keepdims=True)) / np.ptp(shapes, axis=1, keepdims=True)
        strata = fine.merge(merging)
        centre = merging.T @ np.nan_to_num(strata.mean)
        high, low = np.split(log_of(fine.spread_about(centre, np.vstack([shapes, 1 - shapes]))), 2)
        # Scaled to the whole change from one end to the other.
        span = shapes**2 @ size / (shapes @ size) - (shapes - shapes**2) @ size / ((1 - shapes) @ size)
        subjects = np.repeat(fine.whole_subjects, len(shapes))
        test = self._spread_test((high - low) / span[:, None], subjects, strata)
        return quotient(replace(test, scatter=0.0), self.limits.ratio)


class ReplayBesideCandidates(Replay):
    """The candidates' tests are the more powerful, and get most of the false alarms."""

    levels: ClassVar = {
        **dict.fromkeys(Reference.levels, 0.001),
        "trend": 0.006,
        "ratio": 0.002,
        "overall ratio": 0.01,
        "mean": 0.003,
    }
