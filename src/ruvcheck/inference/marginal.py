"""The marginal likelihood of an endpoint's cures, by importance sampling.

The structural model is evaluated once, at draws about each subject's mode. A cure only reweights them, and so
does a change in the mean or the variance of an effect, which stands in for estimating everything again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.cure import Cure, Cures
from ruvcheck.core.population import Lanes, PopulationModel
from ruvcheck.inference.coordinates import moved_cure
from ruvcheck.inference.cured import Part, Predicted, cured, with_errors
from ruvcheck.inference.likelihood import given_earlier, log_share, row_values
from ruvcheck.inference.modes import axes_of, find_modes
from ruvcheck.stats.minimise import minimise
from ruvcheck.stats.spherical import normal_points

_STEP, _ITERATIONS = 1e-4, 30
_MOST_MOVED = 20
_RIDGE = 2.0
"""Keeps an effect's mean and log SD within reach of the draws where the data say little about them."""
_SIDE = 0.3
"""The step in a subject's log SD over which its loss is matched."""


@dataclass(frozen=True)
class Draws:
    """Arrays have the draws on their first axis, and then the lanes or their flat observations."""

    lanes: Lanes
    eta: Floats
    """The modes."""
    u: Floats
    axes: Ints
    log_weight: Floats
    """Of each draw, less the prior's density."""
    f: Floats
    scale: Floats


def draw(
    plain: PopulationModel,
    parts: Mapping[str, Part],
    cures: Cures,
    lanes: Lanes,
    start: Floats,
    count: int,
    seed: Sequence[int],
) -> Draws:
    """About the modes under these cures. One seed gives like draws, whose errors cancel between cures."""
    plain, effects = replace(plain.roughly(), interaction=True, censored_in_likelihood=True), len(plain.omega)
    model = cured(plain, parts, cures)
    start = np.pad(start[:, :effects], ((0, 0), (0, len(model.omega) - effects)))
    y, censored = model.y[lanes.row], model.censored[lanes.row]
    modes = find_modes(model, lanes, y, censored, start, 0.05, 0.3)

    root, axes = np.linalg.cholesky(plain.omega), axes_of(plain, lanes)[0]
    along = np.linalg.inv(root)[axes]
    centre = np.einsum("lke,le->lk", along, modes.eta[:, :effects])
    covariance = along @ modes.covariance[:, :effects, :effects] @ along.swapaxes(1, 2)
    width = np.linalg.cholesky(covariance + 1e-12 * np.eye(axes.shape[1]))
    points, log_weight = normal_points(count, *axes.shape, np.random.default_rng(seed))
    u = centre + (points.swapaxes(0, 1) @ width.swapaxes(1, 2)).swapaxes(0, 1)
    log_weight += (points**2).sum(axis=2) / 2 + np.log(np.einsum("lkk->lk", width)).sum(axis=1)
    eta = (u.swapaxes(0, 1) @ root.T[axes]).swapaxes(0, 1)
    f, scale = (a.reshape(len(u), -1) for a in plain.at(lanes.repeated(len(u)), np.concatenate(eta)))
    return Draws(lanes, modes.eta[:, :effects], u, axes, log_weight, f, scale)


@dataclass(frozen=True)
class Rows:
    """One endpoint's observations among the draws."""

    plain: PopulationModel
    predicted: Predicted
    lane: Ints
    lanes: int
    truncated: bool

    @classmethod
    def of(cls, plain: PopulationModel, part: Part, draws: Draws, truncated: bool) -> "Rows":
        lanes = draws.lanes
        own = slice(None) if part.own.all() else np.flatnonzero(part.own[lanes.row])
        f, scale = (np.ascontiguousarray(values[:, own]) for values in (draws.f, draws.scale))
        predicted, count = Predicted(part, lanes.row[own], f, scale), len(lanes.subject)
        model = replace(plain, censored_in_likelihood=True)
        return cls(model, predicted, lanes.spread(np.arange(count))[own], count, truncated)

    @cached_property
    def _first(self) -> Ints:
        return np.flatnonzero(np.diff(self.lane, prepend=-1))

    def by_lane(self, values: Floats) -> Floats:
        sums = np.zeros((*values.shape[:-1], self.lanes))
        sums[..., self.lane[self._first]] = np.add.reduceat(values, self._first, axis=-1)
        return sums

    def model(self, cure: Cure) -> PopulationModel:
        model = with_errors(self.plain, self.predicted.part, cure)
        if model.correlation is None:
            return model
        # Here the other endpoints' rows do not stand between.
        return replace(model, correlation=(model.correlation[0], np.minimum(model.correlation[1], 1)))

    def standardized(self, cure: Cure) -> Floats:
        """NaN where censored."""
        model, row = self.model(cure), self.predicted.row
        y, censored = model.y[row], model.censored[row]
        f, scale = given_earlier(model, row, y, censored, *self.predicted.under(cure))
        return np.where(censored, np.nan, (y - f) / scale)

    def loss(self, cure: Cure) -> Floats:
        """Each draw's negative log-likelihood, by lane."""
        model, row = self.model(cure), self.predicted.row
        y, censored = model.y[row], model.censored[row]
        f, scale = given_earlier(model, row, y, censored, *self.predicted.under(cure))

        def at(scale: Floats) -> Floats:
            values = row_values(model, row, y, censored, f, scale)
            if self.truncated:
                values += log_share((f - model.limit[row]) / scale, model.degrees(row))
            return self.by_lane(values)

        loss = at(scale)
        if sd := cure.values.get("subject_sd"):
            loss = _over_subject_effect(at(scale * np.exp(-_SIDE)), loss, at(scale * np.exp(_SIDE)), sd)
        return loss


def _over_subject_effect(below: Floats, loss: Floats, above: Floats, sd: float) -> Floats:
    """With a normal effect v on the log SD integrated out, by Laplace's method.

    Under normal errors the loss is a·v + b·exp(−2v)/2 exactly, so three values of it give all the rest.
    """
    b = np.maximum(above + below - 2 * loss, 0) / (np.cosh(2 * _SIDE) - 1)
    a, precision = (above - below + b * np.sinh(2 * _SIDE)) / (2 * _SIDE), sd**-2
    v = np.log((b + precision / 2) / (np.abs(a) + precision / 2)) / 2
    for _ in range(3):
        pull = b * np.exp(-2 * v)
        v -= (a - pull + precision * v) / (2 * pull + precision)
    pull = b * np.exp(-2 * v)
    return loss + a * v + (pull - b + precision * v**2 + np.log1p(2 * pull / precision)) / 2


class Optimum(NamedTuple):
    cure: Cure
    shifts: Floats
    """Of the whitened effects: their means, and then their log SDs."""
    objective: float
    weights: Floats
    """Of the draws, summing to 1 in each lane."""
    loss: Floats


class Marginal:
    """−2 log-likelihood as a function of one endpoint's cure.

    `truncated` takes each row as given that it lies above its limit, as it must if lower ones were dropped.
    """

    def __init__(
        self,
        plain: PopulationModel,
        parts: Mapping[str, Part],
        cures: Cures,
        endpoint: str,
        draws: Draws,
        truncated: bool = False,
    ) -> None:
        self.draws, self.rows = draws, Rows.of(plain, parts[endpoint], draws, truncated)
        self.known = draws.log_weight - (draws.u**2).sum(axis=2) / 2
        for name in parts.keys() - {endpoint}:
            self.known -= Rows.of(plain, parts[name], draws, truncated).loss(cures.get(name, Cure()))
        if (unjudged := ~np.any([part.own for part in parts.values()], axis=0)[draws.lanes.row]).any():
            row, model = draws.lanes.row, self.rows.plain
            values = row_values(model, row, model.y[row], model.censored[row], draws.f, draws.scale)
            self.known -= draws.lanes.total(np.where(unjudged, values, 0.0))
        # The effects that reach the most subjects, and no more of them than the subjects can tell.
        lanes, effects = len(draws.axes), len(plain.omega)
        reached = np.bincount(draws.axes.ravel(), minlength=effects)
        moved = np.argsort(-reached, kind="stable")[: min(max(lanes // 4, 1), _MOST_MOVED)]
        place = (draws.axes[:, :, None] == moved).astype(float)
        self.present = place.sum(axis=1).T
        self.u = np.ascontiguousarray(np.einsum("dlk,lkm->mdl", draws.u, place))

    def at(self, cure: Cure, shifts: Floats, loss: Floats | None = None) -> Optimum:
        loss = self.rows.loss(cure) if loss is None else loss
        log_sd = shifts[len(self.u) :, None, None]
        prior = ((self.u**2 - self._standard(shifts) ** 2) / 2 - log_sd) * self.present[:, None]
        logs = np.nan_to_num(self.known - loss + prior.sum(axis=0), nan=-np.inf, neginf=-np.inf)
        weights = np.exp(logs - (peak := logs.max(axis=0)))
        total = weights.sum(axis=0)
        objective = float(-2 * (peak + np.log(total) + self._jacobian(cure)).sum() + _RIDGE * shifts @ shifts)
        return Optimum(cure, shifts, objective if np.isfinite(objective) else np.inf, weights / total, loss)

    def _jacobian(self, cure: Cure) -> Floats | float:
        each = self.rows.model(cure).log_jacobian if cure.scale else 0.0
        return each[self.draws.lanes.subject] if isinstance(each, np.ndarray) else each

    def _standard(self, shifts: Floats) -> Floats:
        mean, log_sd = shifts.reshape(2, -1, 1, 1)
        return (self.u - mean) * np.exp(-log_sd)

    def maximise(self, cure: Cure, terms: Sequence[str], against: Optimum | None = None) -> Optimum:
        """Over these terms of the cure, and the effects' shifts. A large gain needs fewer decimals."""
        count, start = len(terms), np.zeros(2 * len(self.u)) if against is None else against.shifts

        def trial(x: Floats, _: Optimum | None = None) -> Optimum:
            return self.at(moved_cure(cure, terms, x[:count]), start + x[count:] / 2)

        def slopes(x: Floats, here: Optimum) -> Floats:
            each = []
            for unit in _STEP * np.eye(count):
                near = moved_cure(cure, terms, x[:count] + unit)
                change = np.where(here.weights > 0, self.rows.loss(near) - here.loss, 0.0)
                jacobian = self._jacobian(near) - self._jacobian(here.cure)
                each.append(2 * ((here.weights * change).sum(axis=0) - jacobian) / _STEP)
            z, weights = self._standard(here.shifts), here.weights
            by_mean = -(weights * z).sum(axis=1) * np.exp(-here.shifts[len(z) :, None])
            by_shift = np.vstack([by_mean, 1 - (weights * z * z).sum(axis=1)]) * np.tile(self.present, (2, 1))
            return np.vstack([*each, by_shift + _RIDGE * here.shifts[:, None] / weights.shape[1]])

        def tolerance(objective: float) -> float:
            gain = 0.0 if against is None else against.objective - objective
            return max(0.03, 0.002 * gain, -0.01 * gain)

        x = np.zeros(count + len(start))
        return minimise(x, trial(x), trial, slopes, tolerance, _ITERATIONS).point
