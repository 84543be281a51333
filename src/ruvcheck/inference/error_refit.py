"""Fit other error models to one endpoint, finding the modes again under each.

With IPRED held fixed, a power model wrongly wins most cases of a missing additive term.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.error_model import ErrorModel
from ruvcheck.core.population import Lanes, PopulationModel
from ruvcheck.inference.likelihood import row_loss
from ruvcheck.inference.modes import find_modes
from ruvcheck.stats.error_fits import Fitted, improved

_MOST_SUBJECTS, _ROUNDS = 1000, 10

Measured = Callable[[Floats], tuple[Floats, Floats]]
"""From predictions on the fitted scale: their size on the measured scale, and the transform's slope there."""


def refit(
    model: PopulationModel, eta: Floats | None, rows: Ints, measured: Measured, guesses: list[ErrorModel]
) -> list[Fitted]:
    """Objectives are relative to that of the fitted model. All candidates share each batch of predictions."""
    model, tolerance = model.roughly(), max(0.02, 0.015 * len(model.omega))
    subjects, count = len(model.starts) - 1, len(guesses)
    chosen = np.sort(np.random.default_rng(0).permutation(subjects)[:_MOST_SUBJECTS])
    base = model.subjects.take(chosen)
    current = find_modes(
        model, base, model.y[base.row], model.censored[base.row], None if eta is None else eta[chosen], 0.01
    )
    own = np.zeros(len(model.y), bool)
    own[rows] = True

    # Candidate k of subject i is subject k·subjects + i of a model that many times as large.
    errors, size = list(guesses), len(model.y)

    def predict(lanes: Lanes, parameters: Floats, eta: Floats) -> tuple[Floats, Floats]:
        real = Lanes(lanes.subject % subjects, model.starts)
        f, scale = model.predict(real, parameters, eta)
        level, slope = measured(f)
        candidate = np.where(own[real.row] & (level > 0), real.spread(lanes.subject // subjects), -1)
        scale = scale.copy()
        for index, error in enumerate(errors):
            mine = candidate == index
            scale[mine] = error.scale(level[mine]) * slope[mine]
        return f, scale

    starts = np.append((model.starts[:-1] + size * np.arange(count)[:, None]).ravel(), size * count)
    reach = None if model.reach is None else np.tile(model.reach, (count, 1))
    wide = replace(model, predict=predict, starts=starts, limit=np.tile(model.limit, count), reach=reach)

    best = [Fitted(error, np.inf) for error in errors]
    start, sound = np.tile(current.eta, (count, 1, 1)), np.isfinite(current.objective)
    going = np.arange(count)
    for _ in range(_ROUNDS):
        lanes = Lanes((chosen + subjects * going[:, None]).ravel(), starts)
        y, censored = np.tile(model.y[base.row], len(going)), np.tile(model.censored[base.row], len(going))
        modes = find_modes(wide, lanes, y, censored, np.concatenate(start[going]), tolerance)
        start[going] = modes.eta.reshape(len(going), *current.eta.shape)
        gaps = modes.objective.reshape(len(going), -1) - current.objective
        change = gaps[:, sound].sum(axis=1) * subjects / len(chosen)
        loss = row_loss(wide, lanes.row, y, censored, modes.f, modes.scale)
        leverage = np.minimum(loss.f_information * modes.f_variance / modes.scale**2, 1.0)
        level = measured(modes.f)[0].reshape(len(going), -1)
        pull = loss.scale_pull(modes.f_variance / modes.scale**2).reshape(len(going), -1)
        information = (loss.scale_information * np.maximum(1 - leverage, 0.2)).reshape(len(going), -1)
        promise = np.zeros(len(going))
        for k, index in enumerate(going.tolist()):
            if change[k] < best[index].objective:
                best[index] = Fitted(errors[index], float(change[k]))
            used = own[base.row] & (level[k] > 0) & np.isfinite(pull[k] + information[k])
            errors[index], promise[k] = improved(
                errors[index], level[k, used], pull[k, used], information[k, used]
            )
        # A form that is far behind need not be polished, nor a large gain to its last digit.
        lead = min(fit.objective for fit in best)
        going = going[(promise > max(0.05, -0.005 * lead)) & (change - 10 * promise < lead + 10)]
        if not len(going):
            break
    return best
