"""Does a model from Python give the table's IPRED? Only then is it the model that was fitted."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ruvcheck.core.arrays import Floats, Mask
from ruvcheck.core.population import PopulationModel
from ruvcheck.inference.modes import find_modes

_MODE_TOLERANCE = 0.1  # in residual SDs: other programs stop their search sooner or later than ours
_ETA_TOLERANCE = 1e-3
_OTHER_MODES = 0.05  # the share of subjects for whom two searches may end in different local modes


@dataclass(frozen=True)
class Reproduction:
    model: PopulationModel
    """With the way of finding modes that comes nearest to IPRED."""
    eta: Floats
    f: Floats
    worst_row: int | None
    """None where the model passes."""


def reproduce(
    model: PopulationModel, ipred: Floats, sd: Floats, interaction: bool | None, given: Floats | None
) -> Reproduction:
    """`ipred` and `sd` are the table's, on the fitted scale. `given` are its effects, where it has them."""
    lanes, seen = model.subjects, ~model.censored

    printed = next((10.0**-d for d in range(6) if np.array_equal(ipred[seen].round(d), ipred[seen])), 0.0)

    def misses(f: Floats, tolerance: Floats = _MODE_TOLERANCE * sd) -> Floats:
        return np.where(seen, np.fmin(np.abs(f - ipred) / (tolerance + printed), 1e6), 0.0)

    def missed(f: Floats) -> Mask:
        return np.maximum.reduceat(misses(f), lanes.first) > 1

    implied = _implied_effects(model, ipred, sd) if given is None else given
    attempts = []
    interactions = [True, False] if interaction is None else [interaction]
    for with_interaction, m3 in product(interactions, [True, False] if model.censored.any() else [False]):
        way = replace(model, interaction=with_interaction, censored_in_likelihood=m3)
        modes = find_modes(way, lanes, model.y, model.censored, implied, 1e-3)
        attempts.append((float(np.minimum(misses(modes.f), 3).mean()), way, modes))
        if attempts[-1][0] < 0.02:
            break
    _, way, modes = min(attempts, key=lambda attempt: attempt[0])

    at_implied = model.at(lanes, implied)[0]
    if given is not None:
        miss = misses(at_implied, _ETA_TOLERANCE * (np.abs(ipred) + sd))
        return Reproduction(way, given, at_implied, int(miss.argmax()) if miss.max() > 1 else None)
    elsewhere = missed(modes.f)
    if elsewhere.mean() <= _OTHER_MODES and not (elsewhere & missed(at_implied)).any():
        return Reproduction(way, modes.eta, modes.f, None)
    return Reproduction(way, modes.eta, modes.f, int(misses(modes.f).argmax()))


def _implied_effects(model: PopulationModel, ipred: Floats, sd: Floats) -> Floats:
    """The effects that come nearest to IPRED itself, from which a search ends in the fit's own local mode."""
    lanes = model.subjects
    eta = find_modes(model, lanes, ipred, model.censored, None, 0.1).eta

    sharp = model.with_scale(lambda lanes, *_: sd[lanes.row] / 20)
    return find_modes(replace(sharp, t_df=None), lanes, ipred, model.censored, eta, 0.05).eta
