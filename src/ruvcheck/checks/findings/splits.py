"""Does the spread differ over time, or between the user's groups?"""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from ruvcheck.checks.case import Case, Ledger, interval_at, judged_at
from ruvcheck.checks.findings.verdicts import weighted_verdicts
from ruvcheck.checks.groups import summarise
from ruvcheck.checks.observed import Observed
from ruvcheck.checks.partition import Partition
from ruvcheck.checks.references.base import Evidence
from ruvcheck.core import tuning
from ruvcheck.core.arrays import Floats
from ruvcheck.core.assessment import Fact
from ruvcheck.core.records import Level, Period
from ruvcheck.stats import strata
from ruvcheck.stats.moments import Cells


def judge_time(case: Case, ledger: Ledger) -> tuple[Period, ...]:
    observed = case.observed
    time, tad = observed.endpoint.time, observed.endpoint.tad
    single_dose = time is not None and tad is not None and not (np.abs(time - tad) > 1e-6).any()
    axes = {"time": time, "time after dose": None if single_dose else tad}
    present = {name: values for name, values in axes.items() if values is not None}
    periods: list[Period] = []
    for name, values in present.items():
        ordered = np.sort(observed.used(values))
        ordered = ordered[: np.searchsorted(ordered, np.inf)]
        edges = strata.quantile_edges(ordered, strata.default_count(len(ordered)))
        if len(edges):
            periods += _judge_axis(case, name, values, ordered, edges, 1 / len(present), len(periods), ledger)
    if not periods:
        ledger.skip("spread and mean over time", "few_times")
    return tuple(periods)


def _judge_axis(
    case: Case,
    name: str,
    values: Floats,
    ordered: Floats,
    edges: Floats,
    share: float,
    before: int,
    ledger: Ledger,
) -> list[Period]:
    """`before` counts the periods of the axes already judged."""
    reference = case.reference
    cells = Partition.of(reference, case.planned, values, edges).cells
    offsets, ratios = reference.offsets(cells), reference.ratios(cells)
    parts = np.split(ordered, strata.positions(ordered, edges)[1:-1])
    periods = [
        Period(
            axis=name,
            first=float(part[0]),
            median=float(part[len(part) // 2]),
            last=float(part[-1]),
            n_observations=len(part),
            **(judged_at(offsets, ratios, index) if reference.traits.has_target else {}),
        )
        for index, part in enumerate(parts)
    ]
    level = share * reference.level("time ratio")
    located = [Fact.of("time_variance", period=before + i) for i in range(len(periods))]
    _judge_contrast(case, f"spread over {name}", located, cells, ratios, level, ledger)

    level = share * reference.level("time mean")
    directions = offsets.directions(level)
    ledger.weigh(offsets.shortfall(level))
    findings = []
    worst = int(np.argmax(np.nan_to_num(np.abs(directions * offsets.estimate))))
    if directions[worst] and (size := interval_at(offsets, worst)):
        findings.append(Fact.of("mean_offset", period=before + worst, size=size, rising=size.estimate > 0))
    p = float(np.fmin.reduce(offsets.p))
    if np.isnan(p) or not reference.share:
        ledger.skip(f"mean over {name}", "untestable_means", reference=reference.name)
    else:
        tested = Fact.of("periods_tested", count=len(parts), p=p, level=level)
        ledger.find(f"mean over {name}", tested, findings, p)
    return periods


def judge_groups(case: Case, column: str, ledger: Ledger) -> tuple[Level, ...]:
    names, code = case.observed.groups(column)
    reference, name = case.reference, f"spread by {column}"
    if len(names) < 2:
        ledger.skip(name, "one_group", column=column)
    else:
        between = np.arange(0.5, len(names) - 1, dtype=np.float64)
        cells = Partition.of(reference, case.planned, code.astype(np.float64), between).cells
        located = [Fact.of("group_variance", group=level) for level in names]
        _judge_contrast(case, name, located, cells, reference.ratios(cells), reference.level("group"), ledger)
    present = np.bincount(case.observed.used(code), minlength=len(names)) > 0
    if absent := [level for level, has_rows in zip(names, present, strict=True) if not has_rows]:
        emptied = Fact.of("censored", absent=absent)
        ledger.warn(f"groups of {column}", emptied, [emptied])
    return tuple(_level(case, level, code == index) for index, level in enumerate(names) if present[index])


def _level(case: Case, name: str, rows: np.ndarray) -> Level:
    """A group is summarised on the endpoint's strata. Only the comparison of groups spends the budget."""
    whole, sample = case.observed, case.reference.sample
    observed = Observed(whole.study, whole.endpoint, whole.axis, among=rows)
    reference = replace(case.reference, sample=sample.take(rows[sample.row]), share=0.0)
    part = Case(observed, reference, case.planned.within(rows), case.edges, summaries_only=True)
    overall, by_stratum = summarise(part, weighted_verdicts(part))
    return Level(name=name, overall=overall, strata=by_stratum)


def _judge_contrast(
    case: Case, name: str, located: list[Fact], cells: Cells, ratios: Evidence, level: float, ledger: Ledger
) -> None:
    """A finding needs a cell that differs from the others, and that itself departs from the reference.

    Under the bound reference shrinkage may differ between cells, so that cell must show an excess.
    `located` has the kind and the place of a finding in each cell.
    """
    reference = case.reference
    if not reference.share:
        ledger.skip(name, "descriptions_only")
        return
    contrasts = reference.contrasts(cells)
    # A jackknife overstates a low contrast, and the more so the more cells there are to find one in.
    confirming = 0.05 if reference.traits.replayed or len(located) == 2 else tuning.CONFIRMING_LEVEL
    departs = (ratios.p < confirming) & (ratios.rising == contrasts.rising) & ratios.is_apart
    if reference.traits.excess_only:
        departs &= ratios.matters & (ratios.p < level)
    found = np.flatnonzero(departs & (contrasts.directions(level) != 0))
    ledger.weigh(np.where(departs, 0, 1) + contrasts.shortfall(level))
    findings = []
    if len(found):
        # In units of likelihood, as one noisy cell makes all the others look quiet.
        worst = int(
            found[np.argmax(ratios.estimate[found] - np.log(np.maximum(ratios.estimate[found], 0.25)))]
        )
        others = reference.ratios(cells.others()).estimate[worst]
        if size := interval_at(ratios, worst):
            evidence = SimpleNamespace(rising=contrasts.rising[worst], others=others)
            findings.append(located[worst]._replace(size=size, evidence=evidence))
    p = float(np.fmin.reduce(contrasts.p))
    ledger.find(name, Fact.of("cells_contrasted", count=len(located), p=p, level=level), findings, p)
