"""The verdict in plain words, how far it reaches, and what to do next."""

import math

from ruvcheck.checks.case import Case
from ruvcheck.core import prose, tuning
from ruvcheck.core.records import ALARMS, FAULTS_OF_FIT, Group, Remark, Stratum, Suggestion

SPREAD_KINDS = ("variance_underestimated", "variance_overestimated", "variance_trend")

_PATTERNS = {
    "group_variance": "spread differs between groups",
    "time_variance": "spread changes over time",
    "subject_variance": "spread differs between subjects",
    "autocorrelation": "residuals are autocorrelated",
    "heavy_tails": "the tails are heavy",
}
_STEPS = {
    "group_variance": "Give each group its own residual error parameters.",
    "time_variance": "Let the residual SD depend on time after dose, as during absorption.",
    "subject_variance": "Try a random effect on the residual SD.",
    "autocorrelation": "Check the shape of the profiles; if it is right, try correlated (AR1) errors.",
    "heavy_tails": "Check the largest residuals for data errors; if they are sound, try Student-t errors.",
}
_MENDING = {
    "no_dose": "Mend the data set and fit again, before any change to the error model.",
    "estimation": "Get the estimation to converge, as from these estimates, and check again.",
}
_METHODS = {
    "replay": "Judged against replay: what this model shows when its study is simulated and re-evaluated. "
    "Shrinkage pulls the ratio towards 1, so it shows a misfit without sizing it.",
    "draws": "Judged on draws from each subject's conditional distribution, where the targets are 0 and 1.",
    "table": "Judged from the table: the ratio allows for shrinkage through PRED. It is noisier than replay, "
    "can be negative, and also reacts to a wrong OMEGA.",
    "bound": "Judged against a bound: shrinkage lowers spread, so only an excess can be a finding.",
    "unit": "Judged against 0 and 1, which holds where no fitted effects have shrunk the residuals.",
    "none": "Raw residuals keep their units and have no target.",
}
_REPLAY = "the model (a NONMEM run's listing, or model= from Python) or --simulations"


def method(case: Case) -> str:
    return _METHODS[case.reference.name]


def sharpen(case: Case) -> str | None:
    """What input would give a better reference."""
    traits, study, endpoint = case.reference.traits, case.observed.study, case.observed.endpoint
    if traits.replayed:
        return None
    if study.no_replay:
        return f"No replay: {prose.without_replay(study.no_replay)}"
    if traits.raw:
        return "Give a standardized residual, --sd or --error for a verdict."
    missing = [role.upper() for role in ("dv", "pred", "ipred") if getattr(endpoint, role) is None]
    if traits.excess_only and missing:
        return f"Add {prose.listed(missing)} to allow for shrinkage. For the sharper replay, give {_REPLAY}."
    return f"For the sharper replay, give {_REPLAY}."


def offset_dominates(findings: list[Remark], strata: tuple[Stratum, ...]) -> bool:
    """Whether the means account for more of the misfit than the spread, each in units of likelihood."""
    offsets = [
        finding.size.estimate for finding in findings if finding.kind == "mean_offset" and finding.size
    ]
    if not offsets or not any(finding.kind in SPREAD_KINDS for finding in findings):
        return bool(offsets)
    ratios = [max(s.observation.ratio.estimate, 0.2) for s in strata if s.observation.ratio]
    return max(offset**2 for offset in offsets) > max((r - 1 - math.log(r) for r in ratios), default=0)


def obstacle(case: Case, overall: Group, strata: tuple[Stratum, ...], cautions: list[Remark]) -> str | None:
    """Why the lack of a finding would say nothing for the model."""
    if overall.n_observations < case.limits.stratum_observations or overall.n_subjects < 3:
        return "the data are too few"
    if case.unseen.all():
        return "the limit of quantification cuts every stratum"
    expected = overall.observation.expected
    if case.reference.traits.replayed and expected and (expected.variance or 0) < tuning.LEAST_VARIANCE:
        return "shrinkage is all but complete"
    for caution in cautions:
        if caution.kind in ("one_observation", "one_subject") and caution.stratum is not None:
            stratum = strata[caution.stratum]
            who, ratio = stratum.influential_observation, stratum.observation.ratio
            if who and ratio and ratio.estimate > tuning.SWAMPED:
                where = case.at(caution.stratum)
                return f"subject {who.subject} swamps the variance{where}; check row {who.row}"
    return None


def _hint(case: Case, groups: tuple[Group, ...]) -> str | None:
    """A ratio whose whole interval lies beyond the margin, yet short of a finding among so many tests."""
    margin, unseen = case.limits.ratio, case.unseen.any()
    for index, group in enumerate(groups, -1):
        ratio = group.observation.ratio
        if ratio is None or ratio.low is None or ratio.high is None:
            continue
        if ratio.low > margin or (
            ratio.high < 1 / margin and not case.reference.traits.excess_only and not unseen
        ):
            return f"the variance ratio{case.at(index) if index >= 0 else ''} is {prose.interval(ratio)}"
    return None


def verdict(
    case: Case, groups: tuple[Group, ...], undecided: str | None, findings: list[Remark], structural: bool
) -> str:
    """`groups` are the whole endpoint, then its strata."""
    if undecided:
        return f"No verdict on the error model: {undecided}."
    if not findings:
        if hint := _hint(case, groups):
            return f"No finding, but a hint that these data do not establish: {hint}."
        if case.reference.traits.excess_only:
            return (
                "No sign of excess spread. Too little spread cannot be told from shrinkage with this input."
            )
        cut = ", outside the strata that the limit of quantification cuts" * bool(case.unseen.any())
        return f"No evidence against the residual error model{cut}."
    kinds = {finding.kind for finding in findings}
    means = ["the fitted means are off"] * ("mean_offset" in kinds)
    spread = _spread_clause(case, findings)
    main = [*means, *spread] if structural else [*spread, *means]
    patterns = [text for kind, text in _PATTERNS.items() if kind in kinds]
    first, *rest = main or patterns
    sentences = [first[0].upper() + first[1:] + ", which is not a variance problem" * (main == means != [])]
    sentences += [f"Also, {prose.listed(rest)}"] * bool(rest)
    if main and patterns:
        sentences.append(f"That may be why {prose.listed(patterns)}")
    return ". ".join(sentences) + "."


def qualified(verdict: str, cautions: list[Remark], no_replay: str | None, adverse: bool) -> str:
    """A fault of the fit comes before any finding, and no alarm leaves a clear verdict as it is."""
    faults = prose.listed(prose.briefs(c for c in cautions if c.kind in FAULTS_OF_FIT), 3)
    if adverse:
        return f"First, {faults}. As the fit stands: {verdict[0].lower()}{verdict[1:]}" if faults else verdict
    alarms = prose.briefs(c for c in cautions if c.kind in ALARMS) + [prose.NO_REPLAY] * bool(no_replay)
    return f"{verdict} But {prose.listed(alarms, 3)}." if alarms else verdict


def first_steps(cautions: list[Remark], findings: list[Remark]) -> list[str]:
    kinds = {caution.kind for caution in cautions}
    steps = [step for kind, step in _MENDING.items() if kind in kinds]
    if findings and "predose_zeros" in kinds:
        too_small = any(f.kind == "variance_underestimated" for f in findings)
        steps += ["If the fit kept the zeros before any dose, give them MDV=1 and fit again."] * too_small
    return steps


def _spread_clause(case: Case, findings: list[Remark]) -> list[str]:
    axis, places = case.observed.axis.name, {}
    for kind, fault in (("variance_underestimated", "too small"), ("variance_overestimated", "too large")):
        strata = {finding.stratum for finding in findings if finding.kind == kind}
        ranges = dict.fromkeys(
            _range(index, strata, case.count) for index in range(case.count) if index in strata
        )
        if None in strata or len(strata) == case.count:
            places[fault] = "overall"
        elif ranges:
            places[fault] = f"at {prose.listed(ranges)} {axis}"
    if places:
        return [
            "the model's residual variance is "
            + " and ".join(f"{fault} {at}" for fault, at in places.items())
        ]
    for finding in findings:
        if finding.kind == "variance_trend" and finding.size:
            rising = finding.size.estimate > (1 if case.reference.traits.replayed else 0)
            small, large = ("high", "low") if rising else ("low", "high")
            return [
                f"the model's residual variance is too small at {small} {axis}, relative to {large} {axis}"
            ]
    return []


def _range(index: int, alike: set[int | None], count: int) -> str:
    """A stratum is low or high where its finding reaches that end."""
    if alike >= set(range(index + 1)):
        return "low"
    return "high" if alike >= set(range(index, count)) else "middle"


def allowed(case: Case, strata: tuple[Stratum, ...]) -> str | None:
    """No finding is no proof: how large a misfit the intervals leave room for."""
    ratios = [stratum.observation.ratio for stratum in strata if stratum.observation.ratio]
    lows, highs = [r.low for r in ratios if r.low is not None], [r.high for r in ratios if r.high is not None]
    if not lows or not highs:
        return None
    reach = f"from {prose.times(max(min(lows), 0))} to {prose.times(max(highs))}"
    if case.reference.traits.excess_only:
        reach = f"{prose.times(max(highs))}, or more where shrinkage hides it"
    return f"No finding is not proof: the intervals still allow a stratum's variance ratio to be {reach}."


def next_steps(findings: list[Remark], suggestion: Suggestion | None, structural: bool) -> tuple[str, ...]:
    kinds = {finding.kind for finding in findings}
    spread = []
    if kinds & set(SPREAD_KINDS):
        spread = [
            suggestion.message if suggestion else "Add DV and IPRED to the table for a suggested error model."
        ]
    means = "Look at the structural model{}: no error model cures an offset in the fitted means."
    if structural:
        main = [means.format(" first"), *spread]
    else:
        main = [*spread, *[means.format(" if an offset remains")] * ("mean_offset" in kinds)]
    others = [text for kind, text in _STEPS.items() if kind in kinds]
    if main and others:
        return (*main, "Then check again: the other findings may be the same misfit, seen another way.")
    return (*main, *others)
