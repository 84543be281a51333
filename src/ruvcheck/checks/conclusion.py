"""What the findings come to: the status, which of them leads, and what to do next."""

import math

from ruvcheck.checks.case import Case, Ledger
from ruvcheck.core import tuning
from ruvcheck.core.assessment import Conclusion, Fact
from ruvcheck.core.records import ALARMS, SPREAD_KINDS, Contender, Group, Period, Stratum

_PATTERNS = (
    "group_variance",
    "time_variance",
    "subject_variance",
    "autocorrelation",
    "heavy_tails",
    "skewness",
)


def conclude(
    case: Case,
    overall: Group,
    strata: tuple[Stratum, ...],
    ledger: Ledger,
    candidates: tuple[Contender, ...],
    periods: tuple[Period, ...],
    withheld: Fact | None,
    replay_failed: bool,
) -> Conclusion:
    kinds, warned = {finding.kind for finding in ledger.findings}, {c.kind for c in ledger.cautions}
    if kinds and candidates:
        return _with_candidates(case, ledger.findings, warned, candidates, periods)
    structural = _offset_dominates(ledger.findings, strata)
    patterns = tuple(kind for kind in _PATTERNS if kind in kinds)
    steps = _steps(kinds, warned, patterns, structural)
    if kinds:
        return Conclusion("findings", _faults(case, ledger.findings, structural), patterns, steps, None)
    if obstacle := withheld or _obstacle(case, overall, strata, ledger):
        return Conclusion("undecided", (obstacle,), (), steps, None)
    status = "alarm" if replay_failed or warned.intersection(ALARMS) else "clear"
    return Conclusion(status, (_without_finding(case, overall, strata),), (), steps, _allowed(strata))


def _with_candidates(
    case: Case,
    findings: list[Fact],
    warned: set[str],
    candidates: tuple[Contender, ...],
    periods: tuple[Period, ...],
) -> Conclusion:
    """The best supported candidate leads, but an offset that it does not explain is looked at first."""
    lead = candidates[0] if candidates[0].supported else None
    left = [finding for finding in findings if not lead or finding.kind not in lead.explains]
    kinds = {finding.kind for finding in left}
    steps = _mending({finding.kind for finding in findings}, warned)
    steps += ["structure_first"] * ("mean_offset" in kinds)
    points = _faults(case, left, "mean_offset" in kinds)
    if lead:
        points = tuple(Fact.of("offset") if point.kind == "offset_alone" else point for point in points)
        points = (Fact.of("cause", shown=[f for f in findings if lead.is_shown_by(f, periods)]), *points)
        steps.append(
            "cure_or_structure" if lead.name in ("time", "ar1") and "mean_offset" not in kinds else "cure"
        )
    curable = {kind for candidate in candidates for kind in candidate.explains} | {"mean_offset"}
    steps += ["no_cure"] * bool(kinds - curable) + ["refit"] * bool(lead)
    return Conclusion(
        "findings", points, tuple(kind for kind in _PATTERNS if kind in kinds), tuple(steps), None
    )


def _mending(kinds: set[str], warned: set[str]) -> list[str]:
    steps: list[str] = [kind for kind in ("no_dose", "estimation") if kind in warned]
    return steps + ["predose_zeros"] * ("predose_zeros" in warned and "variance_underestimated" in kinds)


def _offset_dominates(findings: list[Fact], strata: tuple[Stratum, ...]) -> bool:
    """Whether the means account for more of the misfit than the spread, each in units of likelihood."""
    offsets = [
        finding.size.estimate for finding in findings if finding.kind == "mean_offset" and finding.size
    ]
    if not offsets or not any(finding.kind in SPREAD_KINDS for finding in findings):
        return bool(offsets)
    ratios = [max(s.observation.ratio.estimate, 0.2) for s in strata if s.observation.ratio]
    return max(offset**2 for offset in offsets) > max((r - 1 - math.log(r) for r in ratios), default=0)


def _steps(kinds: set[str], warned: set[str], patterns: tuple[str, ...], structural: bool) -> tuple[str, ...]:
    """The fit is mended first, and the patterns wait for the means and the spread."""
    mending = _mending(kinds, warned)
    if "no_dose" in warned:
        return tuple(mending)
    main = ["error_model"] if kinds.intersection(SPREAD_KINDS) else []
    if structural:
        main.insert(0, "structure_first")
    elif "mean_offset" in kinds:
        main.append("structure_after")
    if main and patterns:
        return (*mending, *main, "check_again")
    return (*mending, *main, *patterns)


def _faults(case: Case, findings: list[Fact], structural: bool) -> tuple[Fact, ...]:
    """Of the means and of the spread, the leading one first."""
    spread = _spread_fault(case, findings)
    if not any(finding.kind == "mean_offset" for finding in findings):
        return (spread,) if spread else ()
    if spread is None:
        return (Fact.of("offset_alone"),)
    return (Fact.of("offset"), spread) if structural else (spread, Fact.of("offset"))


def _spread_fault(case: Case, findings: list[Fact]) -> Fact | None:
    """The ranges in which the model's variance is too small or too large. No range means overall."""
    ranges: dict[str, list[str]] = {}
    for kind, fault in (("variance_underestimated", "small"), ("variance_overestimated", "large")):
        strata = {finding.stratum for finding in findings if finding.kind == kind}
        if None in strata or len(strata) == case.count:
            ranges[fault] = []
        elif strata:
            each = (_range(index, strata, case.count) for index in range(case.count) if index in strata)
            ranges[fault] = list(dict.fromkeys(each))
    if ranges:
        return Fact.of("spread", ranges=ranges)
    for finding in findings:
        if finding.kind == "variance_trend":
            rising = finding.evidence.rising
            return Fact.of("trend", small="high" if rising else "low", large="low" if rising else "high")
    return None


def _range(index: int, alike: set[int | None], count: int) -> str:
    """A stratum is low or high where its finding reaches that end."""
    if alike >= set(range(index + 1)):
        return "low"
    return "high" if alike >= set(range(index, count)) else "middle"


def _obstacle(case: Case, overall: Group, strata: tuple[Stratum, ...], ledger: Ledger) -> Fact | None:
    """Why the lack of a finding would say nothing for the model."""
    if overall.n_observations < case.limits.stratum_observations or overall.n_subjects < 3:
        return Fact.of("too_few")
    if case.unseen.all():
        return Fact.of("all_cut")
    expected = overall.observation.expected
    if case.reference.traits.replayed and expected and (expected.variance or 0) < tuning.LEAST_VARIANCE:
        return Fact.of("all_shrunk")
    for caution in ledger.cautions:
        if caution.kind in ("one_observation", "one_subject") and caution.stratum is not None:
            stratum = strata[caution.stratum]
            who, ratio = stratum.influential_observation, stratum.observation.ratio
            if who and ratio and ratio.estimate > tuning.SWAMPED:
                return Fact.of("swamped", stratum=caution.stratum, who=who)
    return None


def _without_finding(case: Case, overall: Group, strata: tuple[Stratum, ...]) -> Fact:
    """A hint is a ratio whose interval lies beyond the margin, yet short of a finding among so many tests."""
    margin, excess_only, unseen = case.limits.ratio, case.reference.traits.excess_only, case.unseen.any()
    for index, group in ((None, overall), *enumerate(strata)):
        ratio = group.observation.ratio
        if ratio is None or ratio.low is None or ratio.high is None:
            continue
        if ratio.low > margin or (ratio.high < 1 / margin and not excess_only and not unseen):
            return Fact.of("hint", stratum=index, ratio=ratio)
    return Fact.of("no_excess" if excess_only else "clear_where_seen" if unseen else "clear")


def _allowed(strata: tuple[Stratum, ...]) -> tuple[float, float] | None:
    """No finding is no proof: how large a misfit the intervals leave room for."""
    ratios = [stratum.observation.ratio for stratum in strata if stratum.observation.ratio]
    lows, highs = [r.low for r in ratios if r.low is not None], [r.high for r in ratios if r.high is not None]
    return (max(min(lows), 0), max(highs)) if lows and highs else None
