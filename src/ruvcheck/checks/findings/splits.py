"""Does the spread differ over time, or between the user's groups?"""

from dataclasses import replace

import numpy as np

from ruvcheck.checks.case import Case, Ledger, interval_at, judged_at
from ruvcheck.checks.findings.verdicts import weighted_verdicts
from ruvcheck.checks.groups import summarise
from ruvcheck.checks.observed import Observed
from ruvcheck.checks.partition import Partition
from ruvcheck.checks.references.base import Evidence
from ruvcheck.core import prose, tuning
from ruvcheck.core.arrays import Floats
from ruvcheck.core.records import Level, Period, Remark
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
        ledger.skip("spread and mean over time", "needs 40 observations at different times")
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
    spans = [sorted({period.first, period.last}) for period in periods]
    places = [f"at {name} " + " to ".join(map(prose.figure, span)) for span in spans]
    level = share * reference.level("time ratio")
    located = [Remark(kind="time_variance", period=before + i, message="") for i in range(len(periods))]
    _judge_contrast(case, f"spread over {name}", located, cells, ratios, places, level, ledger)

    level = share * reference.level("time mean")
    directions = offsets.directions(level)
    findings = []
    worst = int(np.argmax(np.nan_to_num(np.abs(directions * offsets.estimate))))
    if directions[worst] and (size := interval_at(offsets, worst)):
        message = (
            f"Observations {places[worst]} lie {'above' if size.estimate > 0 else 'below'} the fitted means: "
            f"offset {prose.interval(size, sign=True)} SD. This is not a variance problem."
        )
        findings.append(Remark(kind="mean_offset", period=before + worst, message=message, size=size))
    p = float(np.fmin.reduce(offsets.p))
    if np.isnan(p) or not reference.share:
        ledger.skip(f"mean over {name}", f"the {reference.name} reference cannot judge it here")
    else:
        ledger.note(
            f"mean over {name}", f"{len(parts)} periods, {prose.p_value(p, level)}", findings, "finding", p
        )
    return periods


def judge_groups(case: Case, column: str, ledger: Ledger) -> tuple[Level, ...]:
    names, code = case.observed.groups(column)
    reference, name = case.reference, f"spread by {column}"
    if len(names) < 2:
        ledger.skip(name, f"{column} has one value")
    else:
        between = np.arange(0.5, len(names) - 1, dtype=np.float64)
        cells = Partition.of(reference, case.planned, code.astype(np.float64), between).cells
        places = [f"where {column} is {level}" for level in names]
        level = reference.level("group")
        located = [Remark(kind="group_variance", group=level, message="") for level in names]
        _judge_contrast(case, name, located, cells, reference.ratios(cells), places, level, ledger)
    present = np.bincount(case.observed.used(code), minlength=len(names)) > 0
    if absent := [level for level, has_rows in zip(names, present, strict=True) if not has_rows]:
        message = f"No uncensored observation is left where {column} is {prose.listed(absent)}."
        ledger.note(f"groups of {column}", message, [Remark(kind="censored", message=message)], "caution")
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
    case: Case,
    name: str,
    located: list[Remark],
    cells: Cells,
    ratios: Evidence,
    places: list[str],
    level: float,
    ledger: Ledger,
) -> None:
    """A finding needs a cell that differs from the others, and that itself departs from the reference.

    Under the bound reference shrinkage may differ between cells, so that cell must show an excess.
    `located` has the kind and the place of a finding in each cell.
    """
    reference = case.reference
    if not reference.share:
        ledger.skip(name, "there are descriptions only")
        return
    contrasts = reference.contrasts(cells)
    # A jackknife overstates a low contrast, and the more so the more cells there are to find one in.
    confirming = 0.05 if reference.traits.replayed or len(places) == 2 else tuning.CONFIRMING_LEVEL
    departs = (ratios.p < confirming) & (ratios.rising == contrasts.rising)
    if reference.traits.excess_only:
        departs &= ratios.matters & (ratios.p < level)
    found = np.flatnonzero(departs & (contrasts.directions(level) != 0))
    findings = []
    if len(found):
        worst = int(found[np.argmax(np.abs(np.log(np.maximum(ratios.estimate[found], 0.25))))])
        others = reference.ratios(cells.others()).estimate[worst]
        if size := interval_at(ratios, worst):
            message = (
                f"Spread {places[worst]} is {'larger' if contrasts.rising[worst] else 'smaller'} than "
                f"elsewhere: observed over model variance is {prose.interval(size)}, against "
                f"{prose.times(others)}."
            )
            findings.append(replace(located[worst], message=message, size=size))
    p = float(np.fmin.reduce(contrasts.p))
    caveat = "; a difference alone may be shrinkage" if reference.traits.excess_only else ""
    ledger.note(
        name,
        f"each of {len(places)} against the others, {prose.p_value(p, level)}{caveat}",
        findings,
        "finding",
        p,
    )
