"""Simulating observations, from a population model or from a truth that departs from one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchmarks.validation.models import Floats, Ints, Mask, Model


@dataclass(frozen=True)
class Samples:
    """Who is sampled when: one row a sample, in order of subject and time."""

    subjects: int
    subject: Ints
    time: Floats
    dose: Floats
    group: Ints

    @cached_property
    def starts(self) -> Ints:
        """Subject i owns rows starts[i]:starts[i + 1], which may be none."""
        return np.searchsorted(self.subject, np.arange(self.subjects + 1))

    def where(self, kept: Mask) -> "Samples":
        return Samples(self.subjects, self.subject[kept], self.time[kept], self.dose[kept], self.group[kept])

    def repeated(self, times: int) -> "Samples":
        """The same samples on `times` as many subjects."""
        subject = (self.subject + self.subjects * np.arange(times)[:, None]).ravel()
        time, dose = np.tile(self.time, times), np.tile(self.dose, times)
        return Samples(self.subjects * times, subject, time, dose, np.tile(self.group, times))

    def blocks(self) -> list[Ints]:
        """Row numbers in arrays of shape (subjects, samples), one for each count of samples."""
        counts = np.diff(self.starts)
        return [self.starts[:-1][counts == n, None] + np.arange(n) for n in np.unique(counts[counts > 0])]

    def predictions(self, model: Model, eta: Floats) -> Floats:
        """Each row's concentration, for one row of `eta` a subject."""
        return model.predict(eta[self.subject], self.time, self.dose)


@dataclass(frozen=True)
class Observations:
    """A data set. A censored row's `dv` is the limit of quantification."""

    samples: Samples
    dv: Floats
    censored: Mask

    def quantified(self) -> "Observations":
        kept = ~self.censored
        return Observations(self.samples.where(kept), self.dv[kept], self.censored[kept])


@dataclass(frozen=True)
class Truth:
    """What generates the data: a model, and departures from it that no fit here allows for."""

    model: Model
    lag: float = 0.0
    group_ratio: float = 1.0
    """The residual SD of group 1 over that of group 0."""
    early_ratio: float = 1.0
    """The residual SD in the earliest third of the samples over that in the rest."""
    subject_spread: float = 0.0
    """The SD between subjects of the logarithm of the residual SD."""
    autocorrelation: float = 0.0
    """The correlation of a subject's consecutive errors."""
    half_life: float = 0.0
    """Or the time over which that correlation halves."""


def simulate(truth: Truth, samples: Samples, limit: float | None, rng: np.random.Generator) -> Observations:
    dv = simulate_replicates(truth, samples, 1, rng)[0]
    if limit is None:
        return Observations(samples, dv, np.zeros(len(dv), dtype=bool))
    return Observations(samples, np.maximum(dv, limit), dv < limit)


def simulate_replicates(truth: Truth, samples: Samples, replicates: int, rng: np.random.Generator) -> Floats:
    """Uncensored concentrations, of shape (replicates, rows)."""
    model, error = truth.model, truth.model.error
    standard = rng.standard_normal((replicates, samples.subjects, model.effects))
    eta = standard @ np.linalg.cholesky(model.omega).T
    prediction = np.empty((replicates, len(samples.time)))
    for rows in samples.blocks():
        own_eta = eta[:, samples.subject[rows[:, :1]]]
        prediction[:, rows] = model.predict(own_eta, samples.time[rows] - truth.lag, samples.dose[rows])
    noise = _unit_errors(truth, samples, replicates, rng) * _spread_factors(truth, samples, replicates, rng)
    return error.untransformed(error.transformed(prediction) + error.scale(prediction) * noise)


def _unit_errors(truth: Truth, samples: Samples, replicates: int, rng: np.random.Generator) -> Floats:
    shape, t_df, carried = (replicates, len(samples.time)), truth.model.error.t_df, truth.autocorrelation
    errors = rng.standard_t(t_df, shape) if t_df else rng.standard_normal(shape)
    if carried or truth.half_life:
        for rows in samples.blocks():
            for earlier, later in zip(rows.T[:-1], rows.T[1:], strict=True):
                if truth.half_life:
                    carried = 0.5 ** ((samples.time[later] - samples.time[earlier]) / truth.half_life)
                errors[:, later] = carried * errors[:, earlier] + np.sqrt(1 - carried**2) * errors[:, later]
    return errors


def _spread_factors(truth: Truth, samples: Samples, replicates: int, rng: np.random.Generator) -> Floats:
    early = samples.time <= np.quantile(samples.time, 1 / 3)
    factors = truth.group_ratio ** (samples.group - 0.5) * np.where(early, truth.early_ratio, 1.0)
    if truth.subject_spread:
        by_subject = rng.lognormal(0, truth.subject_spread, (replicates, samples.subjects))
        return factors * by_subject[:, samples.subject]
    return factors
