"""The study designs. Times are in hours, doses in mg and concentrations in mg/L."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.validation.models import BOLUS, ORAL, TWO_COMPARTMENTS, Model, ResidualError, omega_of
from benchmarks.validation.simulation import Samples

Windows = tuple[tuple[float, float], ...]
"""One sample is taken at a random time in each window."""


@dataclass(frozen=True)
class Design:
    description: str
    model: Model
    subjects: int
    windows: Windows
    doses: tuple[float, ...] = (30.0, 100.0, 300.0)
    rich_share: float = 0.0
    """The share of subjects who are sampled at RICH_TIMES instead."""
    limit: float | None = None
    drops_censored: bool = False
    """Whether rows under the limit are deleted before the fit, or fitted with M3."""
    states_limit: bool = True
    """Whether ruvcheck is told the limit."""
    predose_zeros: bool = False
    """Whether the table has a row of zeros before each subject's dose."""
    fixed_typical: tuple[str, ...] = ()
    """Parameters that the samples say too little about, held at their true typical values."""

    def samples(self, fraction: float, rng: np.random.Generator) -> Samples:
        """The samples of one study with this fraction of the subjects."""
        subjects = round(self.subjects * fraction)
        rich = round(subjects * self.rich_share)
        windows = [RICH_TIMES] * rich + [self.windows] * (subjects - rich)
        subject = np.repeat(np.arange(subjects), [len(own) for own in windows])
        time = np.round(rng.uniform(*np.concatenate(windows).T), 2)
        dose = np.resize(self.doses, subjects)
        group = rng.permutation(subjects) % 2
        return Samples(subjects, subject, time, dose[subject], group[subject])

    @property
    def median_concentration(self) -> float:
        """The median over doses and sampling times, in the typical subject."""
        times, doses = np.mean(self.windows, axis=1), np.array(self.doses)[:, None]
        return float(np.median(self.model.predict(np.zeros(self.model.effects), times, doses)))


def at(*times: float) -> Windows:
    return tuple((time, time) for time in times)


def oral(error: ResidualError, correlation: float = 0.0) -> Model:
    """A drug with a half-life of 7 hours that peaks after 2."""
    return Model(ORAL, (4.0, 40.0, 1.2), omega_of(0.3, 0.25, 0.4, correlation=correlation), error)


def sparse_oral(error: ResidualError) -> Model:
    """The same drug without an effect on absorption, which three samples could not support."""
    return replace(oral(error), omega=omega_of(0.3, 0.25))


RICH_TIMES = at(0.5, 1, 2, 3, 4, 6, 8, 12, 18, 24)
SIX_TIMES = at(0.5, 1.5, 4, 8, 12, 24)
SCATTERED = ((0.3, 3.0), (3.0, 12.0), (12.0, 24.0))
WEEKLY_TROUGHS = tuple((168.0 * week - 2, 168.0 * week - 0.1) for week in (1, 2, 3, 4))

COMBINED = ResidualError(add_sd=0.03, prop_sd=0.15)
PROPORTIONAL = ResidualError(prop_sd=0.2)

DESIGNS = {
    "rich": Design("10 samples each", oral(COMBINED), 48, RICH_TIMES),
    "scattered": Design("3 samples at scattered times", oral(PROPORTIONAL), 120, SCATTERED),
    "three_times": Design("3 fixed times", sparse_oral(ResidualError(0.06, 0.15)), 120, at(1, 6, 24)),
    "six_times": Design(
        "6 fixed times, correlated effects, additive error",
        oral(ResidualError(add_sd=0.1), correlation=0.6),
        60,
        SIX_TIMES,
        doses=(100.0, 200.0),
    ),
    "troughs": Design(
        "4 troughs at steady state",
        Model(ORAL, (4.0, 100.0, 1.2), omega_of(0.35), PROPORTIONAL, interval=24.0),
        90,
        WEEKLY_TROUGHS,
        fixed_typical=("V", "KA"),
    ),
    "unbalanced": Design(
        "12 subjects with 10 samples among 108 with 2",
        oral(ResidualError(add_sd=0.02, prop_sd=0.15, summed=True)),
        120,
        ((0.5, 6.0), (6.0, 24.0)),
        rich_share=0.1,
    ),
    "small": Design("12 subjects with 10 samples", oral(PROPORTIONAL), 12, RICH_TIMES),
    "large": Design("2,000 subjects with 3 samples", sparse_oral(ResidualError(0.06, 0.15)), 2000, SCATTERED),
    "two_compartments": Design(
        "two compartments, 8 samples after a bolus",
        Model(
            TWO_COMPARTMENTS, (5.0, 20.0, 50.0, 10.0), omega_of(0.3, 0.25, 0.3), ResidualError(prop_sd=0.15)
        ),
        48,
        at(0.25, 0.75, 1.5, 3, 6, 12, 24, 36),
    ),
    "log_additive": Design(
        "additive error on the log scale, 5 samples after a bolus",
        Model(
            BOLUS,
            (4.0, 60.0),
            omega_of(0.3, 0.25, correlation=0.5),
            ResidualError(add_sd=0.2, log_scale=True),
        ),
        60,
        at(0.5, 2, 6, 12, 24),
    ),
    "student_t": Design(
        "t errors with 5 degrees of freedom", oral(ResidualError(prop_sd=0.12, t_df=5.0)), 60, SIX_TIMES
    ),
    "censored": Design(
        "20% under the limit, fitted with M3", oral(COMBINED), 72, at(0.5, 2, 6, 12, 24, 36), limit=0.155
    ),
    "truncated": Design(
        "10% under the limit, deleted before the fit",
        oral(PROPORTIONAL),
        72,
        SIX_TIMES,
        limit=0.18,
        drops_censored=True,
    ),
    "dropped": Design(
        "15% under the limit, deleted before the fit, and the limit not given",
        oral(PROPORTIONAL),
        72,
        SIX_TIMES,
        limit=0.27,
        drops_censored=True,
        states_limit=False,
    ),
    "dropped_combined": Design(
        "the same with a combined error",
        oral(COMBINED),
        48,
        RICH_TIMES,
        limit=0.28,
        drops_censored=True,
        states_limit=False,
    ),
    "predose_zeros": Design("a zero before each dose", oral(COMBINED), 48, SIX_TIMES, predose_zeros=True),
    "large_omega": Design(
        "between-subject SDs of 0.5 to 0.8, and a sample early in absorption",
        replace(oral(PROPORTIONAL), omega=omega_of(0.7, 0.5, 0.8)),
        60,
        at(0.1, 0.5, 2, 6, 12, 24),
    ),
    "large_omega_sparse": Design(
        "between-subject SDs of 0.6 and 0.8, with 3 samples",
        replace(oral(COMBINED), omega=omega_of(0.8, 0.6)),
        200,
        SCATTERED,
    ),
    "student_t3": Design(
        "t errors with 3 degrees of freedom", oral(ResidualError(prop_sd=0.1, t_df=3.0)), 60, SIX_TIMES
    ),
}
