"""The mean and spread of residuals in cells (strata, times or groups), for every version of a study."""

from dataclasses import dataclass, replace

import numpy as np

from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.distributions import residual_quantile, t_density, t_quantile
from ruvcheck.stats.sample import Sample, deal


@dataclass(frozen=True)
class Cells:
    moments: Floats
    """Σw, Σwz, Σwp, Σwzp and Σw², with p the partner of z: shape (5, cells, versions)."""
    rows: Floats
    """Observed rows: shape (cells, blocks)."""
    context: Floats
    """Sums over each cell's planned rows of 1, the chance of censoring, sd/|IPRED| and log²(IPRED/PRED)."""
    by_quantiles: bool = False

    def merge(self, matrix: Floats) -> "Cells":
        return replace(
            self, moments=matrix @ self.moments, rows=matrix @ self.rows, context=self.context @ matrix.T
        )

    def pooled(self) -> "Cells":
        return self.merge(np.ones((1, len(self.rows))))

    def others(self) -> "Cells":
        """For each cell, all the others together."""
        return self.merge(1 - np.eye(len(self.rows)))

    @property
    def subjects(self) -> Floats:
        return (self.rows > 0).sum(axis=1).astype(float)

    @property
    def whole_subjects(self) -> Floats:
        return np.array([self.rows.any(axis=0).sum()], float)

    @property
    def size(self) -> Floats:
        """The number of equally weighted rows that would be as precise."""
        return self.moments[0, :, 0] ** 2 / self.moments[4, :, 0]

    @property
    def censored_share(self) -> Floats:
        return self.context[1] / np.maximum(self.context[0], 1)

    @property
    def relative_sd(self) -> Floats:
        return self.context[2] / np.maximum(self.context[0], 1)

    @property
    def nonlinearity(self) -> Floats:
        return self.context[3] / np.maximum(self.context[0], 1)

    @property
    def excess_nonlinearity(self) -> Floats:
        """The root mean square of log(IPRED/PRED), beyond the 0.5 that approximations bear."""
        return np.sqrt(np.maximum(self.nonlinearity - 0.25, 0))

    @property
    def mean(self) -> Floats:
        return self.moments[1] / self.moments[0]

    @property
    def spread(self) -> Floats:
        """The covariance of z with its partner, which by default is z itself."""
        weight, z, partner, product, squared_weight = self.moments
        if self.by_quantiles:
            return np.exp(partner / weight)
        free = weight - squared_weight / weight
        return np.where(free > 1e-9 * weight, (product - z * partner / weight) / free, np.nan)

    def spread_about(self, centre: Floats, weights: Floats) -> Floats:
        """The spread about each cell's `centre`, averaged over cells with each row of `weights`."""
        weight, z, partner, product, _ = self.moments
        if self.by_quantiles:
            return np.exp((weights @ partner) / (weights @ weight))
        return (weights @ (product - centre * (z + partner - centre * weight))) / (weights @ weight)


def _terms(sample: Sample) -> tuple[Floats | None, ...]:
    if sample.partner is None:
        return None, sample.z, sample.z**2
    return None, sample.z, sample.partner, sample.z * sample.partner


def in_order(sums: Floats) -> Floats:
    """Sums as `Cells.moments` has them. For equal weights Σw² is the count."""
    return sums[[0, 1, -2, -1, 0]]


def block_sums(sample: Sample, label: Ints, cells: int) -> Floats:
    """Sums by cell, copy and block, with every row weighted alike."""
    return sample.by_block(*_terms(sample), label=label, cells=cells)


def subject_sums(sample: Sample, label: Ints, cells: int) -> Floats:
    return sample.by_subject(*_terms(sample), label=label, cells=cells)


def subject_moments(sums: Floats, subject_weight: Floats) -> Floats:
    """Moments by block, from `subject_sums`, with each subject's weight shared among its rows in a cell."""
    row_weight = subject_weight / np.maximum(sums[0], 1)
    moments = in_order(np.stack([deal(term * row_weight) for term in sums]))
    moments[4] = deal(sums[0] * row_weight**2)
    return moments


def quantile_partner(sample: Sample, label: Ints, cells: int, t_df: float) -> Floats:
    """Values whose mean in each stratum is the log of (interquartile range / that of t)².

    Each row adds its influence on that estimate, so that the sums can be resampled like any others.
    """
    quartile = t_quantile(0.75, t_df)
    influence = np.full(cells, 1 / (quartile * t_density(quartile, t_df)))
    for cell in np.unique(label).tolist() if sample.copies > 1 else ():
        influence[cell] = max(influence[cell], _quartile_influence(sample.z[label == cell]))
    index = sample.copy * cells + label
    order = np.argsort(index, kind="stable")
    partner = np.empty(len(index))
    for rows in np.split(order, np.flatnonzero(np.diff(index[order])) + 1):
        z = sample.z[rows]
        low, high = np.quantile(z, [0.25, 0.75], method="hazen")
        outside = (z < low) | (z > high)
        scale = max((high - low) / (2 * residual_quantile(0.75, t_df)), 1e-6)
        partner[rows] = 2 * np.log(scale) + influence[label[rows[0]]] * (outside - outside.mean())
    return partner


def _quartile_influence(z: Floats) -> float:
    """Fitted effects pile residuals up at 0. That thins them at the quartiles, which makes those noisier."""
    low, inner_low, inner_high, high = np.quantile(z, [0.2, 0.3, 0.7, 0.8])
    return float(10 * np.log((high - low) / (inner_high - inner_low))) if inner_high > inner_low else 0.0
