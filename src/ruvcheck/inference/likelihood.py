"""What each observation adds to the negative log-likelihood."""

import math
from dataclasses import dataclass

import numpy as np

from ruvcheck.core.arrays import Floats, Mask
from ruvcheck.core.population import Lanes, PopulationModel


@dataclass(frozen=True)
class RowLoss:
    """Each observation's negative log-likelihood, with derivatives in f/scale and in log scale."""

    value: Floats
    by_f: Floats
    by_log_scale: Floats
    f_information: Floats
    scale_information: Floats

    def scale_pull(self, leverage: Floats) -> Floats:
        """The score of the log scale once the effects are integrated out, given Var(f)/scale²."""
        return self.f_information * leverage - self.by_log_scale


def row_loss(
    model: PopulationModel, lanes: Lanes, y: Floats, censored: Mask, f: Floats, scale: Floats
) -> RowLoss:
    z = (y - f) / scale
    square = z * z
    if (nu := model.t_df) is None:
        weight, value, scale_information = np.ones_like(z), square / 2, 2.0
    else:
        weight, value = (nu + 1) / (nu + square), (nu + 1) / 2 * np.log1p(square / nu)
        scale_information = 2 * nu / (nu + 3)
    parts = [value + np.log(scale), -weight * z, 1 - weight * square, weight]
    parts.append(np.full_like(z, scale_information))
    if censored.any():
        cut = (model.limit[lanes.row[censored]] - f[censored]) / scale[censored]
        below = _below_limit(cut, nu) if model.censored_in_likelihood else [np.zeros(1)] * len(parts)
        for part, replacement in zip(parts, below, strict=True):
            part[censored] = replacement
    return RowLoss(*parts)


def _below_limit(cut: Floats, nu: float | None) -> list[Floats]:
    from scipy import special

    if nu is None:
        log_share, log_density = special.log_ndtr(cut), -(cut**2 + math.log(2 * math.pi)) / 2
        pull = cut
    else:
        log_share = np.log(special.stdtr(nu, cut))
        log_density = -(nu + 1) / 2 * np.log1p(cut**2 / nu) - special.betaln(nu / 2, 0.5) - math.log(nu) / 2
        pull = (nu + 1) * cut / (nu + cut**2)
    hazard = np.exp(log_density - log_share)
    curvature = np.clip(hazard * (pull + hazard), 0, 1)
    return [-log_share, hazard, hazard * cut, curvature, curvature * cut**2]
