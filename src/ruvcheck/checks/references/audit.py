"""Is a supplied column really (y − f)/sd? In real runs it is often off scale, or has its sign reversed."""

from dataclasses import dataclass

import numpy as np

from ruvcheck.checks.observed import Observed
from ruvcheck.core.arrays import Floats
from ruvcheck.core.distributions import residual_quantile, variance_tail

TOO_SMALL, TOO_LARGE = 0.25, 4.0


@dataclass(frozen=True)
class Audit:
    sign: float = 1.0
    off_scale: float | None = None
    """The column's variance over what it should be, where that is plainly wrong."""
    misdeclared: bool = False
    """The data side with the table's own residuals, against the declared error model."""


def audit(observed: Observed, shift: Floats | None) -> Audit:
    endpoint, z = observed.endpoint, observed.sample.z
    if endpoint.rival and shift is not None and observed.sd is not None:
        # A fit leaves the pooled ratio near 1 under its own error model.
        products = z * (z + observed.used(shift))
        declared, own = (
            products.mean(),
            np.mean(products * observed.used(observed.sd / endpoint.rival[1]) ** 2),
        )
        return Audit(misdeclared=bool(abs(np.log(abs(own))) < abs(np.log(abs(declared)))))
    if endpoint.residual != "supplied":
        return Audit(misdeclared=bool(endpoint.rival) and float(z.var()) > 1)
    sign = 1.0
    if observed.error is not None:
        agreement = observed.used(observed.error) * z
        sign = -1.0 if (agreement < 0).sum() > (agreement > 0).sum() else 1.0
    if len(z) < 2:
        return Audit(sign)

    centred, df = z - z.mean(), len(z) - 1
    variance = float(np.einsum("i,i", centred, centred)) / df
    if endpoint.t_df is not None and endpoint.t_df <= 4:
        variance = _quantile_variance(z, endpoint.t_df)
    # A few wild rows raise the variance too, but a wrong scale widens the middle half as well.
    if (
        variance > TOO_LARGE
        and variance_tail(variance, df) < 1e-5
        and _quantile_variance(z, endpoint.t_df) > 1.5
    ):
        return Audit(sign, variance)
    if shift is not None:
        ratio = variance + sign * float(np.einsum("i,i", centred, observed.used(shift))) / df
        # A negative ratio beside a sound variance is noise in the shift, and says nothing of the column.
        ratio = max(ratio, variance)
        if ratio < TOO_SMALL and variance_tail(ratio, df) > 1 - 1e-4:
            return Audit(sign, ratio)
    return Audit(sign)


def _quantile_variance(z: Floats, t_df: float | None) -> float:
    low, high = np.quantile(z, [0.25, 0.75])
    return float((high - low) / (2 * residual_quantile(0.75, t_df))) ** 2
