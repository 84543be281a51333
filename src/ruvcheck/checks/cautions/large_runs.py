"""Subjects with a brief run of large residuals, which their mean and RMS would hide."""

import numpy as np

from ruvcheck.checks.case import Case, Ledger
from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.assessment import Fact
from ruvcheck.core.distributions import residual_quantile
from ruvcheck.stats.patterns import run_starts

NAME = "runs of large residuals"
_CHANCE = 0.02


def judge_runs(case: Case, z: Floats, order: Ints | slice, ledger: Ledger) -> None:
    """The size that counts as large grows with the study, so that a clean one seldom has any such run."""
    observed, length = case.observed, int(case.limits.run_length)
    windows = max(float(np.maximum(case.whole_subjects.n - length + 1, 0).sum()), 1.0)
    chance = (_CHANCE / windows) ** (1 / length)
    size = max(case.limits.run_size, residual_quantile(1 - chance / 2, case.reference.t_df))
    sample = case.strata.sample
    starts = np.flatnonzero(run_starts(sample.series, z[order], size, length))
    rows = _beyond_the_reference(case, sample.row[order][starts], sample.copy[starts])

    first = sorted({int(observed.subject[row]): row for row in rows.tolist()[::-1]}.values())
    time = observed.endpoint.time
    runs = [(observed.label_of(row), None if time is None else time[row]) for row in first]
    ledger.warn_if(NAME, Fact.of("residual_run", starts=runs, length=length, cut=size), bool(runs))


def _beyond_the_reference(case: Case, rows: Ints, copy: Ints) -> Ints:
    """Of the rows at which a run starts in any copy, those that speak of the observed study."""
    copies = case.strata.sample.copies
    if not case.reference.traits.replayed:
        return np.flatnonzero(np.bincount(rows) > copies / 2)  # among draws, a run must show in most
    own = rows[copy == 0]
    usual = len(set(copy[copy > 0].tolist())) > 0.1 * (copies - 1)
    return own[:0] if usual and len(own) <= 3 * len(rows) / copies else own
