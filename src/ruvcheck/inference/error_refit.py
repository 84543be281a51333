"""Fit other error models to one endpoint, finding the modes again under each.

With IPRED held fixed, a power model wrongly wins most cases of a missing additive term.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.error_model import ErrorModel
from ruvcheck.core.population import Lanes, PopulationModel
from ruvcheck.inference.modes import find_modes, row_loss
from ruvcheck.stats.error_fits import Fitted, improved

_MOST_SUBJECTS, _ROUNDS = 1000, 10

Measured = Callable[[Floats], tuple[Floats, Floats]]
"""From predictions on the fitted scale: their size on the measured scale, and the transform's slope there."""


def refit(
    model: PopulationModel, eta: Floats | None, rows: Ints, measured: Measured, guesses: list[ErrorModel]
) -> list[Fitted]:
    """Objectives are relative to that of the fitted model. All candidates share each batch of predictions."""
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
    wide = replace(model, predict=predict, starts=starts, limit=np.tile(model.limit, count))
    lanes = Lanes((chosen + subjects * np.arange(count)[:, None]).ravel(), starts)
    y, censored = np.tile(model.y[base.row], count), np.tile(model.censored[base.row], count)

    best = [Fitted(error, np.inf) for error in errors]
    start, sound = np.tile(current.eta, (count, 1)), np.isfinite(current.objective)
    for _ in range(_ROUNDS):
        modes = find_modes(wide, lanes, y, censored, start, 0.02)
        start = modes.eta
        change = (
            (modes.objective.reshape(count, -1) - current.objective)[:, sound].sum(axis=1)
            * subjects
            / len(chosen)
        )
        loss = row_loss(wide, lanes, y, censored, modes.f, modes.scale)
        leverage = np.minimum(loss.f_information * modes.f_variance / modes.scale**2, 1.0)
        level = measured(modes.f)[0].reshape(count, -1)
        pull = loss.scale_pull(modes.f_variance / modes.scale**2).reshape(count, -1)
        information = (loss.scale_information * np.maximum(1 - leverage, 0.2)).reshape(count, -1)
        promises = []
        for index, error in enumerate(errors):
            if change[index] < best[index].objective:
                best[index] = Fitted(error, float(change[index]))
            used = own[base.row] & (level[index] > 0) & np.isfinite(pull[index] + information[index])
            errors[index], promise = improved(
                error, level[index, used], pull[index, used], information[index, used]
            )
            # A form that is far behind need not be polished.
            promises.append(promise * (change[index] - 10 * promise < np.nanmin(change) + 10))
        if max(promises) < 0.05:
            break
    return best
