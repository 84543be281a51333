"""The suggested error model, as a formula and as advice."""

from dataclasses import replace

from ruvcheck.core.error_model import TERMS
from ruvcheck.core.records import Candidate, Suggestion
from ruvcheck.core.study import Endpoint
from ruvcheck.report.wording import candidates

_SCREEN = "This is a screen: confirm it by refitting."
_OUTLOOKS = {
    "gain": "{advice}; the objective function should fall by about {gain}.",
    "needs_refit": "{advice}. IPRED was fitted under the present form, so only a refit can tell what another "
    "gains.",
    "shrunken": "{advice}, which shrinkage has left too low. " + _SCREEN,
    "unknown": "{advice}. " + _SCREEN,
}


def in_words(suggestion: Suggestion, endpoint: Endpoint) -> Suggestion:
    formula, other = _formula(suggestion), suggestion.alternative
    message = _OUTLOOKS[suggestion.outlook].format(
        advice=advice(suggestion, endpoint), formula=formula, gain=f"{suggestion.gain or 0:,.0f}"
    )
    alternative = other and replace(other, formula=_formula(other))
    return replace(suggestion, formula=formula, message=message, alternative=alternative)


def advice(candidate: Candidate, endpoint: Endpoint) -> str:
    name = {"combined2": "a combined", "additive": "an additive"}.get(candidate.form, f"a {candidate.form}")
    text = f"Try {name} error model, starting from {_formula(candidate)}"
    if endpoint.on_log_scale and candidate.form == "proportional":
        text = f"Try an additive error on the log scale, starting from SD = {candidate.prop_sd:g}"
        text += " in natural logarithms" * (endpoint.log_unit != 1)
    elif endpoint.logged or not endpoint.transform.identity:
        text += " on the measured scale"
    return text if endpoint.t_df is None else f"{text}, as the scale of t"


def _formula(candidate: Candidate) -> str:
    return candidates.formula(
        candidate.form, {term: getattr(candidate, term) for term in TERMS[candidate.form]}
    )
