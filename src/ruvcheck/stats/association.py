"""Whether the number of observations of a subject goes with something else about it."""

import math

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats, Mask
from ruvcheck.core.distributions import t_tail, variance_tail


def denser_subjects(counts: Floats) -> Mask:
    """Those above the mean count: never all or none, where counts differ."""
    return counts > counts.mean()


def compare_halves(values: Floats, dense: Mask) -> tuple[float, float, float]:
    """The mean among sparse subjects, that among dense ones, and Welch's two-sided p-value."""
    halves = values[~dense], values[dense]
    sparse_mean, dense_mean = (float(half.mean()) for half in halves)
    if min(len(half) for half in halves) < 2:
        return sparse_mean, dense_mean, math.nan
    errors = np.array([half.var(ddof=1) / len(half) for half in halves])
    df = errors.sum() ** 2 / (errors**2 / [len(half) - 1 for half in halves]).sum()
    return sparse_mean, dense_mean, 2 * t_tail(abs(dense_mean - sparse_mean) / np.sqrt(errors.sum()), df)


def rank_association(counts: Floats, values: pl.Series) -> tuple[float, float] | None:
    """Strength and p-value: Spearman's correlation, or for few levels its Kruskal-Wallis counterpart."""
    frame = pl.DataFrame({"count": counts, "value": values}).drop_nulls().drop_nans()
    size, levels = len(frame), frame["value"].n_unique()
    if size < 6 or levels < 2 or frame["count"].n_unique() < 2:
        return None
    frame = frame.with_columns(pl.col("count").rank())
    rank = frame["count"].to_numpy()
    if 2 < levels <= min(12, size // 3) or not values.dtype.is_numeric():
        if levels > size // 3:
            return None
        between = frame.select(pl.col("count").mean().over("value")).to_series().to_numpy()
        explained = between.var() / rank.var()
        strength = math.sqrt(max(explained - (levels - 2) / (size - 1), 0))
        return strength, variance_tail((size - 1) * explained / (levels - 1), levels - 1)
    rho = float(np.corrcoef(rank, frame["value"].rank().to_numpy())[0, 1])
    return rho, 2 * t_tail(abs(rho) * math.sqrt((size - 2) / max(1 - rho**2, 1e-12)), size - 2)
