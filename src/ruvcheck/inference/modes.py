"""Conditional modes of the random effects, for a whole batch of lanes at once.

The search runs on whitened effects u (η = L·u with LL' = OMEGA), by Fisher scoring with a secant
correction and step halving. Lanes leave the batch as they converge.
"""

import math
from dataclasses import dataclass, fields
from functools import reduce

import numpy as np

from ruvcheck.core.arrays import Floats, Mask
from ruvcheck.core.population import Lanes, PopulationModel

MAX_ITERATIONS = 60
_LONGEST_STEP = 2.0  # in population SDs


@dataclass(frozen=True)
class Modes:
    """`f`, `scale` and `f_variance` are flat; the rest have a value for each lane."""

    eta: Floats
    f: Floats
    scale: Floats
    f_variance: Floats
    """Conditional variance of each prediction."""
    covariance: Floats
    """Conditional covariance of the effects."""
    loss: Floats
    """What the search minimises: the negative log of the conditional density."""
    objective: Floats
    """The first-order conditional approximation of −2 log-likelihood, less its constants."""
    converged: Mask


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


@dataclass
class _Point:
    """The best effects so far. The first three fields are flat, with the observations last."""

    f: Floats
    scale: Floats
    slope: Floats
    u: Floats
    loss: Floats
    gradient: Floats
    information: Floats

    def adopt(self, trial: "_Point", accepted: Mask, rows: Mask, lane: np.ndarray, flat: np.ndarray) -> None:
        lane, flat = lane[accepted], flat[rows]
        for field in fields(self)[:3]:
            getattr(self, field.name)[..., flat] = getattr(trial, field.name)[..., rows]
        for field in fields(self)[3:]:
            getattr(self, field.name)[lane] = getattr(trial, field.name)[accepted]


class _Problem:
    def __init__(self, model: PopulationModel, lanes: Lanes, y: Floats, censored: Mask) -> None:
        self.model, self.y, self.censored = model, y, censored
        self.root = np.linalg.cholesky(model.omega)
        self.step = math.sqrt(model.precision)
        at_zero = np.zeros((len(lanes.subject), len(self.root)))
        self.fixed_scale = None if model.interaction else model.at(lanes, at_zero)[1]

    def evaluate(self, lanes: Lanes, flat: np.ndarray, u: Floats) -> _Point:
        count = len(self.root)
        shifted = (u + self.step * np.eye(count + 1, count, -1)[:, None]) @ self.root.T
        predicted = self.model.at(lanes.repeated(count + 1), np.concatenate(shifted))
        f, scale = (values.reshape(count + 1, -1) for values in predicted)
        used = scale[0] if self.fixed_scale is None else self.fixed_scale[flat]
        slope = (f[1:] - f[0]) / self.step
        loss = row_loss(self.model, lanes, self.y[flat], self.censored[flat], f[0], used)
        directions = [(slope / used, loss.by_f, loss.f_information)]
        if self.fixed_scale is None:
            directions.append(
                ((scale[1:] - used) / (used * self.step), loss.by_log_scale, loss.scale_information)
            )

        gradient = u + lanes.total(reduce(np.add, (along * pull for along, pull, _ in directions))).T
        information = np.tile(np.eye(count), (len(u), 1, 1))
        for i in range(count):
            products = reduce(
                np.add, (along[: i + 1] * (along[i] * weight) for along, _, weight in directions)
            )
            information[:, i, : i + 1] += lanes.total(products).T
            information[:, :i, i] = information[:, i, :i]
        total = lanes.total(loss.value) + (u * u).sum(axis=1) / 2
        # Beyond 1e13 the prior's share is lost to rounding, and the matrix may be singular.
        failed = ~(np.isfinite(total + gradient.sum(axis=1)) & (np.einsum("lii->l", information) < 1e13))
        total[failed], gradient[failed], information[failed] = np.inf, 0.0, np.eye(count)
        return _Point(f[0].copy(), scale[0].copy(), slope, u, total, gradient, information)


def find_modes(
    model: PopulationModel,
    lanes: Lanes,
    y: Floats,
    censored: Mask,
    start: Floats | None = None,
    tolerance: float = 1e-4,
) -> Modes:
    """Maximise each lane's conditional density, given flat `y` and `censored`.

    A lane has converged when its next step is under `tolerance` conditional SDs.
    """
    with np.errstate(all="ignore"):
        problem = _Problem(model, lanes, y, censored)
        u = np.zeros((len(lanes.subject), len(problem.root)))
        if start is not None:
            u = start @ np.linalg.inv(problem.root).T
        best, converged = _search(problem, lanes, u, tolerance)
        covariance = np.linalg.inv(best.information)
        f_variance = np.zeros_like(best.f)
        for i, slope in enumerate(best.slope):
            f_variance += slope * np.einsum("nj,jn->n", lanes.spread(covariance[:, i]), best.slope)
        return Modes(
            eta=best.u @ problem.root.T,
            f=best.f,
            scale=best.scale,
            f_variance=f_variance,
            covariance=problem.root @ covariance @ problem.root.T,
            loss=best.loss,
            objective=2 * best.loss + np.linalg.slogdet(best.information)[1],
            converged=converged,
        )


def _search(problem: _Problem, lanes: Lanes, u: Floats, tolerance: float) -> tuple[_Point, Mask]:
    lane, flat = np.arange(len(u)), np.arange(len(problem.y))
    best = problem.evaluate(lanes, flat, u)
    step, remaining = _newton_step(best.information, best.gradient)
    going = remaining > tolerance
    for _ in range(MAX_ITERATIONS):
        if not going.any():
            break
        lane, flat, lanes = lane[going], flat[lanes.spread(going)], lanes.take(going)
        trial = problem.evaluate(lanes, flat, best.u[lane] + step[lane])
        accepted = trial.loss <= best.loss[lane]
        curvature = _secant(trial.information, step[lane], trial.gradient - best.gradient[lane])
        best.adopt(trial, accepted, lanes.spread(accepted), lane, flat)
        step[lane] /= 3
        better = lane[accepted]
        step[better], remaining[better] = _newton_step(curvature[accepted], trial.gradient[accepted])
        length = np.sqrt(np.einsum("li,lij,lj->l", step[lane], best.information[lane], step[lane]))
        # A step this short that still fails has met the noise in the predictions, or a kink.
        stuck = ~accepted & (length < tolerance)
        remaining[lane[stuck]] = 0.0
        going = remaining[lane] > tolerance
    return best, np.isfinite(best.loss) & (remaining <= max(tolerance, 0.05))


def _newton_step(curvature: Floats, gradient: Floats) -> tuple[Floats, Floats]:
    """The step, and its full length in conditional SDs."""
    step = -np.linalg.solve(curvature, gradient[..., None])[..., 0]
    length = np.sqrt(np.abs((step * gradient).sum(axis=1)))
    return step / np.maximum(np.linalg.norm(step, axis=1) / _LONGEST_STEP, 1)[:, None], length


def _secant(information: Floats, step: Floats, change: Floats) -> Floats:
    """One BFGS update, which supplies the curvature that expected information misses along the last step."""
    expected_change = np.einsum("lij,lj->li", information, step)
    expected, actual = (step * expected_change).sum(axis=1), (step * change).sum(axis=1)
    gained = change[:, :, None] * change[:, None] / actual[:, None, None]
    lost = expected_change[:, :, None] * expected_change[:, None] / expected[:, None, None]
    usable = (actual > 0.1 * expected) & (actual < 10 * expected)
    return np.where(usable[:, None, None], information + gained - lost, information)
