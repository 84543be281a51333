"""What undermines the rest of a report, and so comes before it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ruvcheck.core.prose import NO_REPLAY, briefs, without_replay
from ruvcheck.core.records import ALARMS, FAULTS_OF_FIT, Remark

if TYPE_CHECKING:
    from ruvcheck.report.result import EndpointResult

MOST_IN_VERDICT = 3
_TITLES = {
    "no_dose": "No dose",
    "estimation": "Estimation",
    "error_term": "Error term",
    "missing_residuals": "Missing residuals",
    "residual_scale": "Residual scale",
}
_DECIDING = ("set_aside", "censored", "rounded_ids", "predose_zeros", "placeholders")
"""Cautions that say which files and rows the verdict is about."""


def alarms(endpoint: "EndpointResult") -> list[tuple[str, str]]:
    """Titles, with their messages."""
    found = [(_TITLES[kind], c.message) for kind in ALARMS for c in endpoint.cautions if c.kind == kind]
    if why := endpoint.no_replay:
        found.append(("No replay", without_replay(why)))
    return found


def brief_alarms(cautions: Sequence[Remark], no_replay: str | None) -> list[str]:
    return briefs(c for c in cautions if c.kind in ALARMS) + [NO_REPLAY] * bool(no_replay)


def alarms_for_verdict(status: str, cautions: Sequence[Remark], no_replay: str | None) -> list[str]:
    """No alarm leaves a clear verdict as it is, and a fault of the fit comes before any other verdict."""
    if status == "alarm":
        return brief_alarms(cautions, no_replay)
    return briefs(c for c in cautions if c.kind in FAULTS_OF_FIT)


def alarms_beyond_verdict(endpoint: "EndpointResult") -> list[str]:
    named = alarms_for_verdict(endpoint.status, endpoint.cautions, endpoint.no_replay)[:MOST_IN_VERDICT]
    return [alarm for alarm in brief_alarms(endpoint.cautions, endpoint.no_replay) if alarm not in named]


def deciding_cautions(endpoint: "EndpointResult") -> list[Remark]:
    return [caution for kind in _DECIDING for caution in endpoint.cautions if caution.kind == kind]


def other_cautions(endpoint: "EndpointResult") -> list[Remark]:
    """All but the alarms, those that decide most first."""
    return deciding_cautions(endpoint) + [c for c in endpoint.cautions if c.kind not in (*ALARMS, *_DECIDING)]


def other_advice(endpoint: "EndpointResult") -> str | None:
    """What would sharpen the verdict, unless an alarm has said so."""
    return None if endpoint.no_replay else endpoint.sharpen
