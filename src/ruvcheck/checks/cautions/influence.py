"""The observation and the subject that move each stratum most, and whether a finding rests on them."""

from dataclasses import replace

import numpy as np

from ruvcheck.checks.case import Case, Ledger, number
from ruvcheck.checks.findings.verdicts import Key, Verdicts
from ruvcheck.core.arrays import Floats, Ints, Mask
from ruvcheck.core.assessment import Fact
from ruvcheck.core.records import Influence, Moments, Stratum


def judge_influence(
    case: Case, verdicts: Verdicts, strata: tuple[Stratum, ...], ledger: Ledger
) -> tuple[Stratum, ...]:
    """Returns the strata with their most influential observation and subject named."""
    z = case.observed.sample.z
    distance = np.abs(z - np.array([stratum.observation.mean or 0.0 for stratum in strata])[case.label])
    outliers = _farthest(case, distance)
    means, variances = case.by_subject.without_each_subject()
    named, of_rows, of_subjects = list(strata), [], []
    for index, stratum in enumerate(strata):
        if (variance := stratum.observation.variance) is None:
            continue
        outlier, subject = outliers[index], None
        observation = _influence(case, outlier, _without_row(stratum, z[outlier]))
        told = _caution(case, verdicts, index, variance, observation, outlier, whole_subject=False)
        of_rows += told
        if stratum.n_subjects > 1:
            change = np.nan_to_num(np.abs(variances[index] - variance))
            who = int(np.argmax(np.where(case.by_subject.n[index] > 0, change, -1)))
            rows = np.arange(*np.searchsorted(case.observed.sample.subject, [who, who + 1]))
            largest = rows[np.argmax(np.where(case.label[rows] == index, distance[rows], -1))]
            subject = _influence(
                case, largest, Moments(number(means[index, who]), number(variances[index, who]))
            )
            # A subject adds nothing where its one observation has been named already.
            if not (told and largest == outlier):
                of_subjects += _caution(case, verdicts, index, variance, subject, largest, whole_subject=True)
        named[index] = replace(stratum, influential_observation=observation, influential_subject=subject)
    for what, cautions in (("observation", of_rows), ("subject", of_subjects)):
        ledger.warn(f"influential {what}", Fact.of("influence", unit=what), cautions)
    return tuple(named)


def _farthest(case: Case, distance: Floats) -> Ints:
    """Each stratum's first row at the greatest distance."""
    greatest = np.zeros(case.count)
    np.maximum.at(greatest, case.label, distance)
    ties = np.flatnonzero(distance == greatest[case.label])[::-1]
    rows = np.zeros(case.count, np.int64)
    rows[case.label[ties]] = ties
    return rows


def _without_row(stratum: Stratum, z: float) -> Moments:
    n, mean, variance = (
        stratum.n_observations,
        stratum.observation.mean or 0.0,
        stratum.observation.variance or 0.0,
    )
    squares = max((n - 1) * variance - (z - mean) ** 2 * n / (n - 1), 0.0)
    return Moments(float((n * mean - z) / (n - 1)), float(squares / (n - 2)) if n > 2 else None)


def _influence(case: Case, position: int, without: Moments) -> Influence:
    observed = case.observed
    row, time = int(observed.sample.row[position]), observed.endpoint.time
    return Influence(
        subject=observed.label_of(row),
        time=None if time is None else number(time[row]),
        row=int(observed.endpoint.record[row]) + 1,
        z=float(observed.sample.z[position]),
        without=without,
    )


def _caution(
    case: Case,
    verdicts: Verdicts,
    index: int,
    variance: float,
    who: Influence,
    position: int,
    *,
    whole_subject: bool,
) -> list[Fact]:
    rest = who.without.variance
    # Where shrinkage leaves next to no variance, an ordinary residual halves it, and that is no news.
    ordinary = abs(who.z - (who.without.mean or 0)) < 2 and case.reference.traits.has_target
    halved = rest is not None and rest < variance / 2 and not (ordinary or case.reference.by_quantiles)
    # A trend or an overall finding has no stratum, and rests most on the outer ones.
    outer = index in (0, case.count - 1)
    at_stake = [key for key in verdicts.found if key[1] == index or (key[1] is None and outer)]
    lost: list[Key] = []
    if at_stake:
        own, judged = case.observed.sample, case.fine.sample
        left_out = (
            judged.subject == own.subject[position] if whole_subject else judged.row == own.row[position]
        )
        lost = _lost(case, at_stake, left_out)
    if not (halved or lost):
        return []
    kind = "one_subject" if whole_subject else "one_observation"
    return [Fact.of(kind, stratum=index, who=who, variance=variance, halved=halved, lost=lost)]


def _lost(case: Case, at_stake: list[Key], left_out: Mask) -> list[Key]:
    if case.reference.traits.replayed:
        left_out = left_out & (case.fine.sample.copy == 0)
    remaining = Verdicts.of_rows(case, case.edges, case.fine.cells_without(np.flatnonzero(left_out)))
    return [key for key in at_stake if not remaining.holds(key)]
