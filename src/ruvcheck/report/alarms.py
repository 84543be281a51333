"""What undermines the rest of a report, and so comes before it."""

from collections.abc import Iterable, Sequence

from ruvcheck.core.records import ALARMS, FAULTS_OF_FIT, Remark
from ruvcheck.report.result import EndpointResult

MOST_IN_VERDICT = 3
_TITLES = {
    "no_dose": "No dose",
    "estimation": "Estimation",
    "error_term": "Error term",
    "missing_residuals": "Missing residuals",
    "residual_scale": "Residual scale",
}
_DECIDING = ("borderline", "set_aside", "censored", "rounded_ids", "predose_zeros", "placeholders")
"""Cautions that say which files and rows the verdict is about."""
_NO_REPLAY = "the model could not be replayed"
_BRIEFS = {
    "residual_scale": "the table's residual column is not the model's",
    "small_stratum": "a stratum has few observations",
    "uneven_strata": "the strata differ much in size",
    "one_observation": "one observation carries a stratum or a finding",
    "one_subject": "one subject carries a stratum or a finding",
    "bin_sensitive": "a finding depends on the strata's edges",
    "weighting_sensitive": "weighting by subject changes the conclusion",
    "dominated": "a few subjects supply much of the data",
    "sparse_subjects": "many subjects have few samples",
    "informative_sampling": "some kinds of subject were sampled more",
    "residual_run": "a subject has a run of large residuals",
    "censored": "a limit of quantification cuts the data",
    "unconverged_modes": "some replayed subjects did not converge",
    "borderline": "the verdict is too close to call",
}


def briefs(cautions: Iterable[Remark]) -> list[str]:
    """Each caution in a few words, without repeats."""
    return list(dict.fromkeys(c.brief or _BRIEFS.get(c.kind, c.kind.replace("_", " ")) for c in cautions))


def without_replay(reason: str) -> str:
    return f"{reason.rstrip('.')}. Your own re-evaluated --simulations would give it."


def alarms(endpoint: EndpointResult) -> list[tuple[str, str]]:
    """Titles, with their messages."""
    found = [(_TITLES[kind], c.message) for kind in ALARMS for c in endpoint.cautions if c.kind == kind]
    if why := endpoint.no_replay:
        found.append(("No replay", without_replay(why)))
    return found


def brief_alarms(cautions: Sequence[Remark], no_replay: str | None) -> list[str]:
    return briefs(c for c in cautions if c.kind in ALARMS) + [_NO_REPLAY] * bool(no_replay)


def alarms_for_verdict(status: str, cautions: Sequence[Remark], no_replay: str | None) -> list[str]:
    """No alarm leaves a clear verdict as it is, and a fault of the fit comes before any other verdict."""
    if status == "alarm":
        return brief_alarms(cautions, no_replay)
    return briefs(c for c in cautions if c.kind in FAULTS_OF_FIT)


def alarms_beyond_verdict(endpoint: EndpointResult) -> list[str]:
    named = alarms_for_verdict(endpoint.status, endpoint.cautions, endpoint.no_replay)[:MOST_IN_VERDICT]
    return [alarm for alarm in brief_alarms(endpoint.cautions, endpoint.no_replay) if alarm not in named]


def deciding_cautions(endpoint: EndpointResult) -> list[Remark]:
    return [caution for kind in _DECIDING for caution in endpoint.cautions if caution.kind == kind]


def other_cautions(endpoint: EndpointResult) -> list[Remark]:
    """All but the alarms, those that decide most first."""
    return deciding_cautions(endpoint) + [c for c in endpoint.cautions if c.kind not in (*ALARMS, *_DECIDING)]


def other_advice(endpoint: EndpointResult) -> str | None:
    """What would sharpen the verdict, unless an alarm has said so."""
    return None if endpoint.no_replay else endpoint.sharpen
