"""The summaries of the whole endpoint and of its strata, as records."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ruvcheck.checks.case import Case, judged_at, number
from ruvcheck.checks.findings.verdicts import Verdicts
from ruvcheck.core.arrays import Floats
from ruvcheck.core.labels import stratum_labels
from ruvcheck.core.records import Group, Interval, ResidualSd, Stratum, Summary
from ruvcheck.stats.summaries import SubjectCells, Weighted


def summarise(case: Case, verdicts: dict[str, Verdicts]) -> tuple[Group, tuple[Stratum, ...]]:
    (overall,) = _groups(case, case.whole_subjects, verdicts, whole=True)
    bounds = [None, *case.edges.tolist(), None]
    labels = stratum_labels(case.observed.axis.name, case.edges.tolist())
    strata = tuple(
        Stratum(
            **group,
            lower=bounds[index],
            upper=bounds[index + 1],
            label=labels[index],
            residual_sd=_residual_sd(case, index, group["observation"].ratio),
        )
        for index, group in enumerate(_groups(case, case.by_subject, verdicts, whole=False))
    )
    return Group(**overall), strata


def _groups(
    case: Case, cells: SubjectCells, verdicts: dict[str, Verdicts], whole: bool
) -> list[dict[str, Any]]:
    weighted = {name: cells.weighted(case.weights[name]) for name in verdicts}
    rows, subjects = cells.n.sum(axis=1), np.count_nonzero(cells.n, axis=1)
    within, between = cells.within.sum(axis=1), cells.between()
    main = verdicts["observation"]
    censored_share = (main.whole if whole else main.cells).censored_share
    groups = []
    for index in range(len(rows)):
        summaries = {
            name: _summary(weighted[name], index, _judged(case, verdicts[name], index, whole))
            for name in verdicts
        }
        groups.append(
            {
                "n_observations": int(rows[index]),
                "n_subjects": int(subjects[index]),
                "ss_within": float(within[index]),
                "ss_between": float(between[index]),
                "custom": None,
                **summaries,
                "censored_share": float(censored_share[index]),
            }
        )
    return groups


def _judged(case: Case, verdicts: Verdicts, index: int, whole: bool) -> dict[str, Any]:
    if case.reference.traits.raw:
        return {}
    pair = (verdicts.overall_offset, verdicts.overall_ratio) if whole else (verdicts.offsets, verdicts.ratios)
    judged = judged_at(*pair, index)
    if judged["expected"] and not case.reference.has_variance:
        judged["expected"] = replace(judged["expected"], variance=None)
    return judged


def _summary(weighted: Weighted, index: int, judged: dict[str, Any]) -> Summary:
    mean, variance, spread = weighted.mean[index], weighted.variance[index], weighted.spread_part[index]
    return Summary(
        mean=number(mean),
        variance=number(variance),
        sd=number(np.sqrt(variance)),
        mean_square=number(spread + mean**2),
        spread_part=number(spread),
        offset_part=number(mean**2),
        mean_abs=number(weighted.mean_abs[index]),
        rms=number(np.sqrt(spread + mean**2)),
        mean_rms=number(weighted.mean_rms[index]),
        **judged,
    )


def _residual_sd(case: Case, index: int, ratio: Interval | None) -> ResidualSd | None:
    if case.sd_means is None:
        return None
    ipred, variance = (float(values[index]) for values in case.sd_means)
    if not math.isfinite(ipred + variance):
        return None
    observed = None
    if ratio is not None:
        low, high = (None if r is None else math.sqrt(max(r, 0) * variance) for r in (ratio.low, ratio.high))
        observed = Interval(math.sqrt(max(ratio.estimate, 0) * variance), low, high)
    return ResidualSd(ipred=ipred, model=math.sqrt(variance), observed=observed)


def with_suggested_sd(case: Case, strata: tuple[Stratum, ...], sd: Floats) -> tuple[Stratum, ...]:
    suggested = np.sqrt(case.stratum_means(sd**2))
    return tuple(
        replace(
            stratum, residual_sd=stratum.residual_sd and replace(stratum.residual_sd, suggested=number(value))
        )
        for stratum, value in zip(strata, suggested, strict=True)
    )
