"""The candidates by name, with their estimates, and as the cause of a misfit."""

from dataclasses import replace

from ruvcheck.core import prose
from ruvcheck.core.cure import Cure
from ruvcheck.core.error_model import TERMS
from ruvcheck.core.records import Contender
from ruvcheck.core.study import Endpoint, Study

_LABELS = {
    "additive": "an additive error",
    "proportional": "a proportional error",
    "combined": "a combined error",
    "power": "a power error",
    "time": "a separate SD for {over} < {cut}",
    "group": "an SD for each {over}",
    "subject": "a random effect on the SD",
    "student_t": "Student-t errors",
    "ar1": "AR(1) errors",
}
_SCALES = {"log": "a log transform", "boxcox": "a Box-Cox transform", "none": "the untransformed scale"}
_FORMULAS = {
    "additive": "{add_sd}",
    "proportional": "{prop_sd}·f",
    "combined1": "{add_sd} + {prop_sd}·f",
    "combined2": "√({add_sd}² + ({prop_sd}·f)²)",
    "power": "{prop_sd}·f^{power}",
    "constant": "{sd}",
}
_ESTIMATES = {
    "time": "SD ratio = {early_ratio}",
    "subject": "ω = {subject_sd}",
    "student_t": "ν = {t_df}",
    "ar1": "half-life = {half_life}",
}
_CAUSES = {
    "group": "the residual SD differs by {over}",
    "subject": "the residual SD differs between subjects",
    "student_t": "the errors have heavy tails",
    "ar1": "a subject's errors are correlated in time",
}
_OWN_FORM = "an SD that is none of the named forms"
_NOTABLE = 1.15


def in_words(candidate: Contender) -> Contender:
    numbers = {term: prose.figure(value) for term, value in candidate.parameters.items()}
    numbers["cut"] = f"{candidate.parameters.get('cut', 0):.10g}"
    if candidate.scale == "log":
        estimates = f"SD = {numbers['prop_sd']} on the log scale"
    elif candidate.form:
        estimates = f"λ = {numbers['lambda']}, " if candidate.scale == "boxcox" else ""
        estimates += formula(candidate.form, candidate.parameters)
    elif candidate.name == "group":
        groups = (term for term in candidate.parameters)
        estimates = "SD ratio = " + ", ".join(
            f"{numbers[term]} at {term.removeprefix('ratio ')}" for term in groups
        )
    else:
        estimates = _ESTIMATES[candidate.name].format_map(numbers)
    label = _SCALES[candidate.scale] if candidate.scale else _LABELS[candidate.name]
    return replace(
        candidate, label=label.format(over=candidate.over, cut=numbers["cut"]), estimates=estimates
    )


def formula(form: str, values: dict[str, float]) -> str:
    return "SD = " + _FORMULAS[form].format_map({term: prose.figure(value) for term, value in values.items()})


def error_model(study: Study, endpoint: Endpoint) -> str | None:
    """A run's own, with any cures."""
    cure = study.cures.get(endpoint.name, Cure())
    error = next(one.error for one in (study.uncured or study).endpoints if one.name == endpoint.name)
    if cure.form or cure.scale:
        text = formula(cure.form, dict(cure.values)) if cure.form else _OWN_FORM
        if cure.scale == "boxcox":
            text += f" on a Box-Cox scale with λ = {prose.figure(cure.values['lambda'])}"
        elif endpoint.on_log_scale:
            text += " as measured, fitted on the log scale"
    elif error and (error.power is None or error.form == "power"):
        text = formula(error.form, {term: getattr(error, term) for term in TERMS[error.form]})
        text += (
            " on the log scale"
            if endpoint.on_log_scale
            else f" on the {error.transform} scale" * (not error.h.identity)
        )
    elif study.model:
        text = _OWN_FORM
    else:
        return None
    features = {
        _LABELS["time"].format(
            over=cure.cut and cure.cut.axis, cut=f"{cure.cut.at if cure.cut else 0:.10g}"
        ): cure.cut,
        _LABELS["group"].format(over=cure.grouping and cure.grouping.column): cure.grouping,
        _LABELS["subject"]: cure.values.get("subject_sd"),
        f"Student-t errors (ν = {prose.figure(endpoint.t_df or 0)})": endpoint.t_df,
        _LABELS["ar1"]: cure.values.get("half_life"),
    }
    added = [name for name, present in features.items() if present]
    return f"{text}, with {prose.listed(added)}" if added else text


def gain(value: float) -> str:
    return f"{value:.1f}".replace("-0.0", "0.0") if abs(value) < 20 else f"{value:,.0f}"


def cause(candidate: Contender) -> str:
    """What is wrong, and what its cure gains."""
    fall = f"{candidate.gain:,.0f}"
    return f"{_fault(candidate)}: {candidate.label} would lower the objective function by about {fall}"


def _fault(candidate: Contender) -> str:
    if candidate.name == "time":
        way = "larger" if candidate.parameters["early_ratio"] > 1 else "smaller"
        return f"the residual SD is {way} {'early on' if candidate.over == 'time' else 'soon after a dose'}"
    if candidate.name in _CAUSES:
        return _CAUSES[candidate.name].format(over=candidate.over)
    ends = {"low": candidate.low_ratio, "high": candidate.high_ratio}
    ways = {
        end: "small" if ratio > 1 else "large"
        for end, ratio in ends.items()
        if not 1 / _NOTABLE < ratio < _NOTABLE
    }
    if not ways:
        return "the errors are skewed" if candidate.scale else "the residual SD has the wrong shape"
    if len(ways) == 2 and ways["low"] == ways["high"]:
        return f"the model's residual SD is too {ways['low']} at both low and high predictions"
    return (
        "the model's residual SD is "
        + " and ".join(f"too {way} at {end}" for end, way in ways.items())
        + " predictions"
    )


def standing(candidate: Contender) -> str:
    if candidate.supported:
        return "supported"
    if candidate.df < 0 and candidate.gain > 2 * candidate.df:
        return "as good, and simpler"
    if candidate.gain < -2:
        return "worse"
    return "too slight to matter" if candidate.p_value < 0.001 and not candidate.matters else "not supported"
