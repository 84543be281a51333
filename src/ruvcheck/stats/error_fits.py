"""Starting values for other error models, by maximum likelihood with everything else held."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ruvcheck.core.arrays import Floats
from ruvcheck.core.error_model import TERMS, ErrorModel

_STEP = 1e-4


@dataclass(frozen=True)
class Fitted:
    error: ErrorModel
    objective: float
    """−2 log-likelihood, less its constants."""


def first_guesses(level: Floats, square: Floats, weight: Floats) -> list[ErrorModel]:
    """From positive predictions and their squared errors, on the measured scale."""
    add = float(np.sqrt(np.average(square, weights=weight)))
    prop = float(np.sqrt(np.average(np.sqrt(square) / level, weights=weight) ** 2 * np.pi / 2))
    typical = float(np.exp(np.average(np.log(level), weights=weight)))
    prop = min(prop, 3 * add / typical)
    return [
        ErrorModel("additive", add_sd=add),
        ErrorModel("proportional", prop_sd=prop),
        ErrorModel("combined2", add_sd=prop * typical / 3, prop_sd=prop * 0.7),
        ErrorModel("power", prop_sd=prop * typical**0.3, power=0.7),
    ]


def with_both_terms(error: ErrorModel, level: Floats) -> ErrorModel:
    """A start at which each term still counts for some rows, since one that has vanished cannot return."""
    if not (error.add_sd and error.prop_sd):
        return error
    low, high = np.sort(level)[[len(level) // 10, -1 - len(level) // 10]].tolist()
    return replace(
        error,
        add_sd=max(error.add_sd, error.prop_sd * low),
        prop_sd=max(error.prop_sd, error.add_sd / high / 2),
    )


def _moved(error: ErrorModel, step: Floats) -> ErrorModel:
    """SDs move on the log scale, and the exponent as it is."""
    terms = {term: getattr(error, term) for term in TERMS[error.form]}
    moves = zip(terms.items(), step.tolist(), strict=True)
    return replace(
        error,
        **{term: value + move if term == "power" else value * np.exp(move) for (term, value), move in moves},
    )


def improved(error: ErrorModel, level: Floats, pull: Floats, information: Floats) -> tuple[ErrorModel, float]:
    """A step of Fisher scoring, and its promised gain. `pull` is each row's score of its log scale."""
    scale, units = error.scale(level), np.eye(len(TERMS[error.form]))
    slopes = np.array([np.log(_moved(error, _STEP * unit).scale(level) / scale) / _STEP for unit in units])
    gradient = slopes @ pull
    curvature = (slopes * information) @ slopes.T
    # A term that is vanishing has no curvature left, and must not hold back the other.
    step = np.linalg.solve(curvature + 1e-3 * units, gradient)
    if not np.isfinite(step).all():
        return error, 0.0
    step = step / max(np.abs(step @ slopes).max(), 1.0) if error.form == "power" else np.clip(step, -1, 1)
    return _moved(error, step), float(abs(step @ gradient))


def fit_to_errors(level: Floats, square: Floats, t_df: float | None) -> list[Fitted]:
    """Each form fitted to squared errors at fixed, positive predictions."""
    weight = np.ones(len(level))
    if len(level) > 5000 and t_df is None:
        level, square, weight = _binned(level, square)

    def loss(scale: Floats) -> tuple[float, Floats]:
        z2 = square / scale**2
        misfit, pull = (
            (z2, z2) if t_df is None else ((t_df + 1) * np.log1p(z2 / t_df), (t_df + 1) * z2 / (t_df + z2))
        )
        return float(weight @ (misfit + 2 * np.log(scale))), weight * (pull - 1)

    return [_descend(error, level, weight, loss) for error in first_guesses(level, square, weight)]


def _descend(
    error: ErrorModel, level: Floats, weight: Floats, loss: Callable[[Floats], tuple[float, Floats]]
) -> Fitted:
    objective, pull = loss(error.scale(level))
    damping = 1.0
    for _ in range(100):
        trial, promise = improved(error, level, pull, 2 * damping * weight)
        if promise < 1e-3:
            break
        trial_objective, trial_pull = loss(trial.scale(level))
        if trial_objective <= objective:
            error, objective, pull, damping = trial, trial_objective, trial_pull, max(damping / 2, 1.0)
        else:
            damping *= 4
    return Fitted(error, objective)


def _binned(level: Floats, square: Floats) -> tuple[Floats, Floats, Floats]:
    """Bins 1% wide, within which an SD hardly changes, make the cost independent of the rows."""
    index = (np.log(level) * 100).astype(np.int64)
    index -= index.min()
    count = np.bincount(index)
    filled = count > 0
    level, square = (np.bincount(index, values)[filled] / count[filled] for values in (level, square))
    return level, square, count[filled].astype(np.float64)
