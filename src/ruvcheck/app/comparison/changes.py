"""What became of one run's findings in another run, on the same strata."""

import math
from dataclasses import replace

from ruvcheck.app.comparison.objectives import Difference
from ruvcheck.core.prose import counted, listed
from ruvcheck.core.records import Change, Group, Remark
from ruvcheck.report.result import EndpointResult
from ruvcheck.report.wording.candidates import gain

_STILL_AS_LARGE = 0.75


def change_between(
    before: EndpointResult, after: EndpointResult, run: str, difference: Difference | None = None
) -> Change:
    remaining = tuple(f for f in after.findings if any(_same(f, old) for old in before.findings))
    gone = [old for old in before.findings if not any(_same(f, old) for f in after.findings)]
    cured = tuple(old for old in gone if _can_show(before, after, old) and _shrank(before, after, old))
    unsettled = tuple(old for old in gone if old not in cured)
    new = tuple(finding for finding in after.findings if finding not in remaining)
    if after.status == "undecided":
        message = f"{run} cannot be judged, so it cures nothing. {after.verdict}"
    elif before.status == "undecided":
        message = f"The first run cannot be judged; {run} has {counted(len(new), 'finding')}."
    elif not before.findings:
        has = counted(len(new), "new finding") if new else "no finding, like the first run"
        message = f"{run} has {has}."
    else:
        total = len(before.findings)
        share = f"{len(cured) or 'none'} of {counted(total, 'finding')}"
        if total == 1:
            share = "the finding" if cured else "nothing"
        clauses = [f"cures {f'all {total} findings' if len(cured) == total > 1 else share}"]
        clauses += [f"leaves {len(unsettled)} unsettled"] * bool(unsettled)
        clauses += [f"has {counted(len(new), 'new finding')}"] * bool(new)
        message = f"{run} {listed(clauses)}."
    return Change(
        endpoint=before.name,
        run=run,
        message=f"{message} {_objective(difference)}" if difference else message,
        objective_change=difference.change if difference else None,
        cured=cured,
        unsettled=unsettled,
        remaining=remaining,
        new=new,
    )


def _objective(difference: Difference) -> str:
    change, added, is_ours = difference
    text = "By FOCE with interaction at each run's estimates, its" if is_ours else "Its"
    text += f" objective function is {gain(abs(change))} {'lower' if change < 0 else 'higher'}"
    if added:
        text += f", with {counted(abs(added), 'parameter')} {'more' if added > 0 else 'fewer'}"
    return f"{text}." if difference.separates else f"{text}: these data cannot separate the two models."


def on_shared_strata(alone: EndpointResult, shared: EndpointResult) -> EndpointResult:
    """The verdict that a run has alone, with the tables of other strata. Those mark only what both show."""
    if alone is shared or alone.reference != shared.reference:
        return shared
    here = [
        f for f in shared.findings if f.stratum is not None and any(_near(f, own) for own in alone.findings)
    ]
    elsewhere = [
        own if own.stratum is None else replace(own, stratum=None, marked=False)
        for own in alone.findings
        if not any(_near(finding, own) for finding in here)
    ]
    same = (
        "status",
        "verdict",
        "next_steps",
        "structure_first",
        "candidates",
        "suggestion",
        "allowed",
        "checks",
    )
    return replace(shared, findings=(*here, *elsewhere), **{name: getattr(alone, name) for name in same})


def _near(one: Remark, other: Remark) -> bool:
    return (
        one.kind == other.kind
        and None not in (one.stratum, other.stratum)
        and abs((one.stratum or 0) - (other.stratum or 0)) < 2
    )


def _same(one: Remark, other: Remark) -> bool:
    """A finding on the whole covers the same finding in any stratum."""
    places = {one.stratum, other.stratum}
    return one.kind == other.kind and (len(places) == 1 or None in places)


def _can_show(before: EndpointResult, after: EndpointResult, finding: Remark) -> bool:
    if after.status == "undecided" or after.reference != before.reference:
        return False
    ran = {check.name for check in after.checks if check.outcome != "not run"}
    behind = [check.name for check in before.checks if finding.kind in check.kinds]
    if finding.stratum is None:
        return ran.issuperset(behind)
    # Outside replay, a stratum that a limit cuts is judged in part at best.
    cut = [
        any(c.kind == "censored" and c.stratum == finding.stratum for c in run.cautions)
        for run in (before, after)
    ]
    judged = _group(after, finding).observation.ratio
    return bool(judged and judged.low is not None) and (after.traits.replayed or cut != [False, True])


def _shrank(before: EndpointResult, after: EndpointResult, finding: Remark) -> bool:
    """Losing significance is no cure."""
    of_spread = finding.kind.endswith("estimated")
    if not finding.marked:
        return True
    if not of_spread and (finding.kind != "mean_offset" or finding.stratum is None):
        return True
    summaries = [_group(run, finding).observation for run in (before, after)]
    old, new = (summary.ratio if of_spread else summary.offset for summary in summaries)
    if old is None or new is None:
        return False
    sizes = [math.log(max(size.estimate, 0.01)) if of_spread else size.estimate for size in (old, new)]
    return sizes[0] * sizes[1] < _STILL_AS_LARGE * sizes[0] ** 2


def _group(endpoint: EndpointResult, finding: Remark) -> Group:
    return endpoint.overall if finding.stratum is None else endpoint.strata[finding.stratum]
