"""The verdict in plain words, how far it reaches, and what to do next."""

from collections.abc import Sequence

from ruvcheck.core import prose
from ruvcheck.core.assessment import Assessment, Fact
from ruvcheck.core.labels import stratum_labels
from ruvcheck.core.records import Remark, Suggestion
from ruvcheck.report.alarms import MOST_IN_VERDICT, alarms_for_verdict
from ruvcheck.report.kinds import capitalised
from ruvcheck.report.wording import candidates, suggested
from ruvcheck.report.wording.findings import at, cell

_POINTS = {
    # Why there is no verdict.
    "raw": "raw residuals keep their units and have no target",
    "off_scale": "the residual {source} is off scale",
    "misdeclared": "the declared error model is not the one that was fitted",
    "selected": "strata of {axis} select on the residual itself, so a correct model looks wrong in them",
    "lone_subject": "one subject gives no evidence about a population",
    "too_few": "the data are too few",
    "all_cut": "the limit of quantification cuts every stratum",
    "all_shrunk": "shrinkage is all but complete",
    "swamped": "subject {who.subject} swamps the variance{where}; check row {who.row}",
    # Without a finding.
    "no_excess": "No sign of excess spread. Too little spread cannot be told from shrinkage with this input",
    "clear_where_seen": "No evidence against the residual error model, outside the strata that the limit of "
    "quantification cuts",
    "clear": "No evidence against the residual error model",
    # With findings.
    "offset": "the fitted means are off",
    "offset_alone": "the fitted means are off, which is not a variance problem",
    "trend": "the model's residual variance is too small at {small} {axis}, relative to {large} {axis}",
}
_PATTERNS = {
    "group_variance": "spread differs between groups",
    "time_variance": "spread changes over time",
    "subject_variance": "spread differs between subjects",
    "autocorrelation": "residuals are autocorrelated",
    "heavy_tails": "the tails are heavy",
    "skewness": "the errors are skewed",
}
_NO_CURE = "no error model cures an offset in the fitted means."
DISGUISE = "Errors that change or are correlated in time can be a wrong structural model: check the profiles."
_STEPS = {
    "no_dose": "Mend the data set and fit again, before any change to the error model.",
    "estimation": "Get the estimation to converge, as from these estimates, and check again.",
    "predose_zeros": "If the fit kept the zeros before any dose, give them MDV=1 and fit again.",
    "structure_first": f"Look at the structural model first: {_NO_CURE}",
    "structure_after": f"Look at the structural model if an offset remains: {_NO_CURE}",
    "error_model": "Add DV and IPRED to the table for a suggested error model.",
    "check_again": "Then check again: the other findings may be the same misfit, seen another way.",
    "refit": "ruvcheck refit estimates all parameters again, and writes the next model.",
    "group_variance": "Give each group its own residual error parameters.",
    "time_variance": "Let the residual SD depend on time after dose, as during absorption.",
    "subject_variance": "Try a random effect on the residual SD.",
    "autocorrelation": "Check the shape of the profiles; if it is right, try correlated (AR1) errors.",
    "heavy_tails": "Check the largest residuals for data errors; if they are sound, try Student-t errors.",
}


def sentence(assessed: Assessment, cautions: Sequence[Remark]) -> str:
    status, verdict = assessed.conclusion.status, _unqualified(assessed)
    alarms = prose.listed(alarms_for_verdict(status, cautions, assessed.no_replay), MOST_IN_VERDICT)
    if not alarms:
        return verdict
    if status == "alarm":
        return f"{verdict} But {alarms}."
    return f"First, {alarms}. As the fit stands: {verdict[0].lower()}{verdict[1:]}"


def next_steps(assessed: Assessment, suggestion: Suggestion | None) -> tuple[str, ...]:
    texts = {**_STEPS, "error_model": suggestion.message} if suggestion else {**_STEPS}
    for lead in assessed.candidates[:1]:
        texts["cure"] = f"Try {lead.label}, starting from {lead.estimates}."
        if suggestion and lead.form and not lead.scale:
            texts["cure"] = f"{suggested.advice(suggestion, assessed.endpoint)}."
        texts["cure_or_structure"] = f"{texts['cure']} {DISGUISE}"
        which = "alone cures the other findings" if lead.supported else "cures this"
        texts["no_cure"] = f"No candidate error model {which}: look at the profiles, and at the data."
    return tuple(texts[step] for step in assessed.conclusion.steps)


def allowed(assessed: Assessment) -> str | None:
    if assessed.conclusion.allowed is None:
        return None
    low, high = map(prose.times, assessed.conclusion.allowed)
    reach = f"from {low} to {high}"
    if assessed.traits.excess_only:
        reach = f"{high}, or more where shrinkage hides it"
    return f"No finding is not proof: the intervals still allow a stratum's variance ratio to be {reach}."


def _unqualified(assessed: Assessment) -> str:
    conclusion = assessed.conclusion
    points = [_point(assessed, point) for point in conclusion.points]
    patterns = [_PATTERNS[kind] for kind in conclusion.patterns]
    first, *rest = points or patterns
    if conclusion.status == "undecided":
        return f"No verdict on the error model: {first}."
    sentences = [capitalised(first)]
    if points and conclusion.points[0].kind == "cause":
        left = [f"Left unexplained: {'; '.join(rest + patterns)}"] if rest or patterns else []
        return ". ".join([*sentences, *_places(assessed, conclusion.points[0].evidence.shown), *left]) + "."
    if rest:
        sentences.append(f"Also, {prose.listed(rest)}")
    if points and patterns:
        sentences.append(f"That may be why {prose.listed(patterns)}")
    return ". ".join(sentences) + "."


def _places(assessed: Assessment, shown: list[Fact]) -> list[str]:
    """Where the residuals show a cause. Neighbouring strata are one range."""
    places = [cell(assessed, f) for f in shown if f.period is not None or f.group is not None]
    strata = sorted({finding.stratum for finding in shown if finding.stratum is not None})
    spans: list[list[int]] = []
    for index in strata:
        spans += [[index]] if not spans or spans[-1][-1] != index - 1 else []
        spans[-1].append(index)
    places += [_span(assessed, span[0], span[-1]) for span in spans]
    if not places and any(finding.kind == "variance_trend" for finding in shown):
        places = [f"as a trend over {assessed.stratified_by}"]
    return [f"The residuals show it {prose.listed(places)}"] if places else []


def _span(assessed: Assessment, first: int, last: int) -> str:
    edges = [edge for edge in (assessed.strata[first].lower, assessed.strata[last].upper) if edge is not None]
    labels = stratum_labels(assessed.stratified_by or "", edges)
    return f"at {labels[first > 0]}" if edges else "in every stratum"


def _point(assessed: Assessment, point: Fact) -> str:
    seen, axis, where = point.evidence, assessed.stratified_by, at(assessed, point.stratum)
    if point.kind == "cause":
        return candidates.cause(assessed.candidates[0])
    if point.kind == "hint":
        ratio = f"the variance ratio{where} is {prose.interval(seen.ratio)}"
        return f"No finding, but a hint that these data do not establish: {ratio}"
    if point.kind == "spread":
        faults = [
            f"too {fault} " + (f"at {prose.listed(ranges)} {axis}" if ranges else "overall")
            for fault, ranges in seen.ranges.items()
        ]
        return f"the model's residual variance is {' and '.join(faults)}"
    return _POINTS[point.kind].format(**vars(seen), axis=axis, where=where)
