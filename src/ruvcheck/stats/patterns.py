"""What stratum and subject summaries hide. Each function returns sums of shape (terms, 1, copies, blocks)."""

from dataclasses import dataclass

import numpy as np

from ruvcheck.core.arrays import Floats, Ints, Mask
from ruvcheck.stats.sample import Sample, deal


@dataclass(frozen=True)
class Centred:
    """Residuals about their own stratum's mean, so that a fault of the strata is not found twice."""

    scaled: Floats
    """Over the stratum's SD."""
    capped: Floats
    """Over the stratum's SD where that exceeds 1: shrinkage must not make a residual look larger."""

    @classmethod
    def of(cls, sample: Sample, label: Ints, cells: int, heavy: bool) -> "Centred":
        """With `heavy` tails no one residual may set a mean or an SD."""
        index = label if sample.copies == 1 else sample.copy * cells + label
        z = np.clip(sample.z, -3, 3) if heavy else sample.z
        n = np.maximum(np.bincount(index), 1)
        mean = (np.bincount(index, z) / n)[index]
        value = z - mean
        sd = np.sqrt(np.bincount(index, value**2) / np.maximum(n - 1, 1))
        whole = sample.z - mean if heavy else value
        return cls(value / np.maximum(sd, 1e-9)[index], whole / np.maximum(sd, 1.0)[index])


def time_order(sample: Sample, time: Floats) -> Ints | slice:
    """Recorded order, which survives clocks that restart, unless the rows have plainly been shuffled."""
    times, same = time[sample.row], np.diff(sample.series) == 0
    shuffled = (same & (np.diff(times) < 0)).sum() > 0.3 * same.sum()
    return np.lexsort((times, sample.series)) if shuffled else slice(None)


def neighbour_sums(sample: Sample, z: Floats, partner: Floats, least_rows: int) -> Floats:
    """Over neighbouring rows, in time order: the pairs, z times partner across a pair, and within a row."""
    paired, own = (sample.series[1:] == sample.series[:-1]) / 2, z * partner
    across, within = (z[:-1] * partner[1:] + partner[:-1] * z[1:]) * paired, (own[:-1] + own[1:]) * paired
    n, *sums = sample.by_subject(None, np.append(across, 0.0), np.append(within, 0.0))
    return deal(np.stack([n - 1, *sums]) * (n >= least_rows))


def lag_correlation(totals: Floats) -> Floats:
    return totals[1] / totals[2]


def magnitude_sums(sample: Sample, scaled: Floats, least_rows: int) -> Floats:
    """Over subjects with enough rows: rows, Σ|z|, Σ|z| times the mean |z| of its other rows, and Σz²."""
    n, total, squares = sample.by_subject(None, np.abs(scaled), scaled**2)
    return deal(
        np.stack([n, total, (total**2 - squares) / np.maximum(n - 1, 1), squares]) * (n >= least_rows)
    )


def subject_heterogeneity(totals: Floats) -> Floats:
    """The squared coefficient of variation of the subjects' own residual SDs."""
    return totals[2] * totals[0] / totals[1] ** 2 - 1


def heterogeneity_error(totals: Floats, subjects: float) -> float:
    """Its standard error where subjects are alike."""
    rows, absolute, _, squares = totals
    return float((squares * rows / absolute**2 - 1) * np.sqrt(2 * subjects / (rows * (rows - subjects))))


def heterogeneity_from_fitting(counts: Floats, variance: float) -> float:
    """What fitted effects alone add to `subject_heterogeneity`, given the shrunken variance that they leave.

    They correlate a subject's residuals, and shrink those of sparser subjects further.
    """
    lost = (1 - min(variance, 1.0)) * counts.mean()
    left = np.maximum(1 - lost / counts, 0.1)
    correlation = np.average(0.6 * (1 - left) / (left * (counts - 1)), weights=counts)
    unevenness = np.average(left, weights=counts) / np.average(np.sqrt(left), weights=counts) ** 2 - 1
    return float(correlation + unevenness)


def run_starts(series: Ints, z: Floats, size: float, length: int) -> Mask:
    """Where `length` residuals in a row of one subject begin, all beyond `size`."""
    starts = large = np.abs(z) > size
    for step in range(1, length):
        starts = starts & np.roll(large & (series == np.roll(series, step)), -step)
    starts[max(len(z) - length + 1, 0) :] = False
    return starts
