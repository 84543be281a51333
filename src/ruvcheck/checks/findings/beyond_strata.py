"""Autocorrelation, spread that differs between subjects, and heavy tails."""

import math
from dataclasses import replace

import numpy as np

from ruvcheck.checks.case import Case, Ledger, interval_at
from ruvcheck.checks.cautions import large_runs
from ruvcheck.checks.references.base import Evidence, difference
from ruvcheck.core import tuning
from ruvcheck.core.arrays import Floats
from ruvcheck.core.assessment import Fact
from ruvcheck.core.distributions import poisson_tail, residual_quantile, t_tail
from ruvcheck.stats import patterns
from ruvcheck.stats.patterns import Centred
from ruvcheck.stats.resampling import Test
from ruvcheck.stats.sample import deal

_LEAST_TAIL_EXCESS = 0.002
_NAMES = ("autocorrelation", "spread between subjects", "heavy tails", large_runs.NAME)


def judge_patterns(case: Case, ledger: Ledger) -> None:
    if not case.reference.share or len(case.observed.sample.z) < 20:
        for name in _NAMES:
            ledger.skip(name, "few_observations" if case.reference.share else "descriptions_only")
        return
    centred = Centred.of(case.strata.sample, case.strata.label, case.count, case.reference.by_quantiles)
    time = case.observed.endpoint.time
    order = None if time is None else patterns.time_order(case.strata.sample, time)
    correlation = _autocorrelation(case, centred, order, ledger)
    _subject_variance(case, centred, correlation, ledger)
    _heavy_tails(case, centred, ledger)
    large_runs.judge_runs(case, centred.capped, slice(None) if order is None else order, ledger)


def _totals(case: Case, sums: Floats) -> tuple[Floats, Floats]:
    """The totals, and the number of subjects behind them."""
    resampler = case.reference.resampler
    return resampler.totals(sums), np.count_nonzero(resampler.observed(sums[0]), axis=-1).astype(float)


def _least_rows(case: Case) -> int:
    """Fitted effects tie a sparse subject's residuals together, in ways that a table cannot undo."""
    return 5 if case.reference.traits.shrunken else 2


def _is_decorrelated(case: Case) -> bool:
    """Some programs divide CWRES by the SD alone, which leaves a subject's effect in all of them."""
    endpoint = case.observed.endpoint
    return case.reference.traits.replayed or endpoint.decorrelated


def _excess(test: Test, margin: float) -> Evidence:
    evidence = difference(test, margin)
    return replace(evidence, p=test.p_high).untested(~evidence.rising)


def _autocorrelation(case: Case, centred: Centred, order: np.ndarray | slice | None, ledger: Ledger) -> float:
    """Returns the correlation beyond the reference, or 0 where it cannot be told."""
    name, reference = "autocorrelation", case.reference
    if order is None or case.observed.endpoint.correlated:
        ledger.skip(name, "no_time" if order is None else "declared_correlation")
        return 0.0
    if not _is_decorrelated(case):
        ledger.skip(name, "not_decorrelated")
        return 0.0
    sample, from_table = case.strata.sample, reference.traits.through_pred
    # The identity behind the table reference holds between rows too, where its target is 0.
    z, partner = (centred.capped, sample.partner) if from_table else (centred.scaled, None)
    least_rows = _least_rows(case)
    sums = patterns.neighbour_sums(sample, z[order], (z if partner is None else partner)[order], least_rows)
    totals, subjects = _totals(case, sums)
    if totals[0, 0, 0] < 20 or not totals[2, 0, 0] > 0:
        ledger.skip(name, "few_pairs", least_rows=least_rows)
        return 0.0
    values = patterns.lag_correlation(totals)
    test = reference.resampler.test(values, subjects, least_se=totals[0, :, 0] ** -0.5)
    # Fitted effects pull the correlation below 0, by an amount that only replay can tell exactly.
    evidence = (_excess if reference.traits.shrunken else difference)(test, case.limits.autocorrelation)
    measured = Fact.of("autocorrelation", correlation=test.observed[0], expected=test.centre[0])
    _note(case, ledger, name, measured, evidence, values)
    return float(np.nan_to_num(test.gap[0]))


def _subject_variance(case: Case, centred: Centred, correlation: float, ledger: Ledger) -> None:
    name, reference = "spread between subjects", case.reference
    if not _is_decorrelated(case) or reference.heavy_tailed:
        ledger.skip(name, "tails_mimic" if reference.heavy_tailed else "not_decorrelated")
        return
    least_rows = _least_rows(case)
    totals, subjects = _totals(case, patterns.magnitude_sums(case.strata.sample, centred.scaled, least_rows))
    if subjects[0] < 5 or not totals[1, 0, 0] > 0:
        ledger.skip(name, "few_rich_subjects", least_rows=least_rows)
        return
    allowance, own = 0.0, case.whole_subjects
    if reference.traits.shrunken:
        rich = own.n >= least_rows
        variance = float(np.average(own.rms[rich] ** 2, weights=own.n[rich]))
        allowance = patterns.heterogeneity_from_fitting(own.n[rich], variance)
    values = patterns.subject_heterogeneity(totals)
    test = reference.resampler.test(values, subjects, allowance, noise=1.0)
    if not reference.traits.replayed:
        # Unlike subjects inflate the jackknife's error, so the test takes the error of like ones.
        like = np.fmin(test.se, 1.1 * patterns.heterogeneity_error(totals[:, 0, 0], subjects[0]))
        test = replace(test, p_high=np.array([t_tail(float(test.gap[0] / like[0]), float(test.df[0]))]))
    # Residuals that go together have sizes that go together, with no difference between subjects.
    correlation = max(correlation, own.intraclass_correlation(), 0.0)
    evidence = _excess(test, case.limits.subject_cv**2 + tuning.CORRELATION_AS_SPREAD * correlation**2)
    gap, low, high = (
        math.sqrt(max(value[0], 0)) for value in (evidence.estimate, evidence.low, evidence.high)
    )
    sized = replace(evidence, estimate=np.array([gap]), low=np.array([low]), high=np.array([high]))
    _note(case, ledger, name, Fact.of("subject_variance", cv=gap, low=low, high=high), sized, values)


def _heavy_tails(case: Case, centred: Centred, ledger: Ledger) -> None:
    """Counts residuals so far out that a correct study of this size seldom has one."""
    reference, sample = case.reference, case.strata.sample
    if reference.biased_means:
        ledger.skip("heavy tails", "skewed")
        return
    share = min(max(0.25 / len(case.observed.sample.z), 1e-4), 0.005)
    cut = residual_quantile(1 - share / 2, reference.t_df)
    n, beyond = sums = sample.by_subject(None, (np.abs(centred.capped) > cut).astype(float))
    totals, subjects = _totals(case, deal(sums))
    values = totals[1] / totals[0]
    test = reference.resampler.test(values, subjects, share, noise=1.0)
    if not reference.traits.replayed:
        # So few rows defeat a t test, so the subjects that have one are counted.
        struck, chance = np.count_nonzero(beyond), -np.expm1(n * math.log1p(-share)).sum()
        p = poisson_tail(round(struck / sample.copies), chance / sample.copies)
        test = replace(test, p_high=np.array([p]))
    expected = max(float(test.centre[0]), 0.0)
    evidence = _excess(test, max((case.limits.tail_factor - 1) * expected, _LEAST_TAIL_EXCESS))
    measured = Fact.of("heavy_tails", share=test.observed[0], cut=cut, expected=expected)
    _note(case, ledger, "heavy tails", measured, evidence, values)


def _note(case: Case, ledger: Ledger, name: str, measured: Fact, evidence: Evidence, values: Floats) -> None:
    """`values` are the statistic in each version of the study, which shows whether one subject carries it."""
    observed, found = case.observed, evidence.directions(case.reference.level(measured.kind))[0]
    findings = [measured._replace(size=interval_at(evidence, 0))] if found else []
    ledger.weigh(evidence.shortfall(case.reference.level(measured.kind)))
    ledger.find(name, measured, findings, float(evidence.p[0]))
    if found and evidence.expected is not None and observed.subjects == case.reference.resampler.blocks:
        gaps = found * (values[0, : 1 + observed.subjects] - evidence.expected[0])
        if np.nanmin(gaps[1:]) < gaps[0] / 2:
            who = observed.label_of(observed.first_row[np.nanargmin(gaps[1:])])
            ledger.cautions.append(Fact.of("one_subject", subject=who, check=name))
