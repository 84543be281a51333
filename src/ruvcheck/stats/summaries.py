"""Descriptive summaries of residuals, from one small table of subjects by cells."""

from dataclasses import dataclass

import numpy as np

from ruvcheck.core.arrays import Floats, Ints


@dataclass(frozen=True)
class Weighted:
    """Summaries under one weighting, with a value for each cell. NaN where undefined."""

    mean: Floats
    variance: Floats
    spread_part: Floats
    """The mean square less the squared mean."""
    mean_abs: Floats
    mean_rms: Floats


@dataclass(frozen=True)
class SubjectCells:
    """Each subject's residuals within each cell. Arrays of shape (cells, subjects), 0 where empty."""

    n: Floats
    mean: Floats
    within: Floats
    """Sum of squares about the subject's mean."""
    absolute: Floats

    @classmethod
    def of(cls, z: Floats, subject: Ints, subjects: int, label: Ints, cells: int) -> "SubjectCells":
        index = label * subjects + subject

        def total(values: Floats | None) -> Floats:
            return (
                np.bincount(index, values, cells * subjects)
                .reshape(cells, subjects)
                .astype(float, copy=False)
            )

        n = total(None)
        mean = total(z) / np.maximum(n, 1)
        return cls(n, mean, total((z - mean.ravel()[index]) ** 2), total(np.abs(z)))

    def pooled(self) -> "SubjectCells":
        n = self.n.sum(axis=0, keepdims=True)
        mean = (self.n * self.mean).sum(axis=0, keepdims=True) / np.maximum(n, 1)
        within = (self.within + self.n * (self.mean - mean) ** 2).sum(axis=0, keepdims=True)
        return SubjectCells(n, mean, within, self.absolute.sum(axis=0, keepdims=True))

    @property
    def rms(self) -> Floats:
        return np.sqrt(self.within / np.maximum(self.n, 1) + self.mean**2)

    def between(self) -> Floats:
        centre = _dot(self.n, self.mean) / np.maximum(self.n.sum(axis=1), 1)
        return _dot(self.n, (self.mean - centre[:, None]) ** 2)

    def intraclass_correlation(self) -> float:
        """Between two residuals of one subject in one cell."""
        rows, subjects = self.n.sum(), np.count_nonzero(self.n)
        within, between = self.within.sum(), self.between().sum()
        return float(np.nan_to_num(1 - within / (rows - subjects) / ((within + between) / (rows - 1))))

    def weighted(self, subject_weight: Floats | None) -> Weighted:
        """Each subject carries its weight, shared among its rows. None weights every row alike."""
        share = self.n if subject_weight is None else (self.n > 0) * subject_weight
        share = share / share.sum(axis=1, keepdims=True)
        row_share = share / np.maximum(self.n, 1)
        mean = _dot(share, self.mean)
        spread = _dot(row_share, self.within) + _dot(share, (self.mean - mean[:, None]) ** 2)
        spread[spread < 1e-28 * mean**2] = 0.0  # rounding
        free = 1 - _dot(share, row_share)
        variance = np.where(free > 1e-12, spread / free, np.nan)
        return Weighted(mean, variance, spread, _dot(row_share, self.absolute), _dot(share, self.rms))

    def without_each_subject(self) -> tuple[Floats, Floats]:
        """The observation-weighted mean and variance of each cell, leaving out each subject in turn."""
        count = self.n.sum(axis=1, keepdims=True)
        centre = _dot(self.n, self.mean)[:, None] / count
        gap, rest = self.mean - centre, count - self.n
        own = self.within + self.n * gap**2
        squares = own.sum(axis=1, keepdims=True) - own - (self.n * gap) ** 2 / rest
        return centre - self.n * gap / rest, np.where(rest > 1, np.maximum(squares, 0) / (rest - 1), np.nan)


def _dot(a: Floats, b: Floats) -> Floats:
    return np.einsum("ks,ks->k", a, b)
