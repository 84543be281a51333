"""What each observation adds to the negative log-likelihood."""

import math
from dataclasses import dataclass

import numpy as np

from ruvcheck.core.arrays import Floats, Ints, Mask
from ruvcheck.core.population import NORMAL_DF, PopulationModel


@dataclass(frozen=True)
class RowLoss:
    """Derivatives of each observation's negative log-likelihood, in f/scale and in log scale."""

    by_f: Floats
    by_log_scale: Floats
    f_information: Floats
    scale_information: Floats

    def scale_pull(self, leverage: Floats) -> Floats:
        """The score of the log scale once the effects are integrated out, given Var(f)/scale²."""
        return self.f_information * leverage - self.by_log_scale


def given_earlier(
    model: PopulationModel, row: Ints, y: Floats, censored: Mask, f: Floats, scale: Floats
) -> tuple[Floats, Floats]:
    """Flat predictions and scales, given the earlier observation with which each error is correlated."""
    if model.correlation is None:
        return f, scale
    earlier = np.arange(len(row)) - model.correlation[1][row]
    rho = np.where(censored[earlier], 0.0, model.correlation[0][row]).astype(f.dtype)
    z = (y - f) / scale
    z[..., censored] = 0
    return f + rho * scale * z.take(earlier, axis=-1), scale * np.sqrt(1 - rho**2)


def row_values(
    model: PopulationModel, row: Ints, y: Floats, censored: Mask, f: Floats, scale: Floats
) -> Floats:
    """Less log(2π)/2 for a measured row, as in NONMEM. `f` and `scale` may have further axes in front."""
    value = (y - f) / scale
    value *= value
    if (nu := model.degrees(row)) is None:
        value /= 2
    else:
        value = (nu + 1) / 2 * np.log1p(value / nu) - _t_constant(nu)
    value += np.log(scale)
    if censored.any():
        cut = (model.limit[row[censored]] - f[..., censored]) / scale[..., censored]
        counts = model.censored_in_likelihood
        value[..., censored] = -log_share(cut, model.degrees(row[censored])) if counts else 0.0
    return value


def row_loss(
    model: PopulationModel, row: Ints, y: Floats, censored: Mask, f: Floats, scale: Floats
) -> RowLoss:
    z, nu = (y - f) / scale, model.degrees(row)
    weight = np.ones_like(z) if nu is None else (nu + 1) / (nu + z * z)
    parts = [
        -weight * z,
        1 - weight * z * z,
        weight,
        np.full_like(z, 2.0 if nu is None else 2 * nu / (nu + 3)),
    ]
    if censored.any():
        cut = (model.limit[row[censored]] - f[censored]) / scale[censored]
        below = _below_limit(cut, model.degrees(row[censored]))
        for part, replacement in zip(parts, below, strict=True):
            part[censored] = replacement if model.censored_in_likelihood else 0.0
    return RowLoss(*parts)


def _t_constant(nu: float | Floats) -> float | Floats:
    """The log of a t density's peak over the normal one's."""
    if isinstance(nu, np.ndarray):
        distinct, place = np.unique(nu, return_inverse=True)
        return np.array([_t_constant(one) for one in distinct.tolist()])[place]
    return 0.0 if nu >= NORMAL_DF else math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - math.log(nu / 2) / 2


def log_share(cut: Floats, nu: float | Floats | None) -> Floats:
    """Of the errors that lie below the cut."""
    from scipy import special

    return special.log_ndtr(cut) if nu is None else np.log(special.stdtr(nu, cut))


def _below_limit(cut: Floats, nu: float | Floats | None) -> list[Floats]:
    if nu is None:
        log_density, pull = -(cut**2) / 2, cut
    else:
        log_density = _t_constant(nu) - (nu + 1) / 2 * np.log1p(cut**2 / nu)
        pull = (nu + 1) * cut / (nu + cut**2)
    hazard = np.exp(log_density - log_share(cut, nu)) / math.sqrt(2 * math.pi)
    curvature = np.clip(hazard * (pull + hazard), 0, 1)
    return [hazard, hazard * cut, curvature, curvature * cut**2]
