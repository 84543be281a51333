"""The few tail probabilities that a verdict needs.

Importing scipy.special would add half to the time of a whole small job, so these scalars are computed here.
"""

import math
from functools import lru_cache
from statistics import NormalDist

normal_quantile = NormalDist().inv_cdf


def normal_tail(x: float) -> float:
    return math.erfc(x / math.sqrt(2)) / 2


def t_density(x: float, df: float) -> float:
    log_norm = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(df * math.pi) / 2
    return math.exp(log_norm - (df + 1) / 2 * math.log1p(x * x / df))


def t_tail(x: float, df: float) -> float:
    """P(T > x), or NaN where there are no degrees of freedom."""
    if math.isnan(x) or not df > 0:
        return math.nan
    if x < 0:
        return 1 - t_tail(-x, df)
    if x > 1e100:
        return 0.0
    inside, scale = df / (df + x * x), x * t_density(x, df)
    if inside < (df + 2) / (df + 5):
        return scale / df * _beta_fraction(df / 2, 0.5, inside)
    return 0.5 - scale * _beta_fraction(0.5, df / 2, 1 - inside)


def _beta_fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of the incomplete beta function (DLMF 8.17.22), by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for index in range(1, 2000):
        m = index // 2
        term = (-(a + m) * (a + b + m) if index % 2 else m * (b - m)) * x / ((a + index - 1) * (a + index))
        upper, lower = 1 + term / upper, 1 / (1 + term * lower)
        value *= upper * lower
        if abs(upper * lower - 1) < 1e-13:
            break
    return 1 / value


@lru_cache(maxsize=4096)
def t_quantile(p: float, df: float) -> float:
    if not df > 0:
        return math.nan
    if p < 0.5:
        return -t_quantile(1 - p, df)
    # The tail is convex, so Newton's method climbs to the root from the normal quantile without overshoot.
    x = normal_quantile(p)
    for _ in range(200):
        step = (t_tail(x, df) - (1 - p)) / t_density(x, df)
        x += step
        if step < 1e-10 * max(x, 1):
            break
    return x


def variance_tail(ratio: float, df: float) -> float:
    """P(χ²/df > ratio): the incomplete gamma function, by its series or its fraction (DLMF 8.7.1, 8.9.2)."""
    if math.isnan(ratio) or not 0 < df < math.inf:
        return math.nan
    if not 0 < ratio < 1e100:
        return float(ratio <= 0)
    a, x = df / 2, ratio * df / 2
    scale = math.exp(a * math.log(x) - x - math.lgamma(a))
    if x < a + 1:
        term = total = 1 / a
        while term > 1e-15 * total:
            a += 1
            term *= x / a
            total += term
        return 1 - scale * total
    value, upper, lower = x + 1 - a, x + 1 - a, 0.0
    for m in range(1, 100_000):
        term, base = m * (a - m), x + 2 * m + 1 - a
        upper, lower = base + term / upper, 1 / (base + term * lower)
        value *= upper * lower
        if abs(upper * lower - 1) < 1e-14:
            break
    return scale / value


def poisson_tail(count: int, mean: float) -> float:
    """P(X ≥ count), through its relation to χ²."""
    return 1 - variance_tail(mean / count, 2 * count) if count else 1.0


def residual_quantile(p: float, t_df: float | None) -> float:
    """A quantile of the standardized residual under the error distribution."""
    if t_df is None:
        return normal_quantile(p)
    return t_quantile(p, t_df) * (math.sqrt(1 - 2 / t_df) if t_df > 2 else 1)
