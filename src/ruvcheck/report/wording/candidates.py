"""The candidates by name, with their estimates, and as the cause of a misfit."""

from dataclasses import replace

from ruvcheck.core import prose
from ruvcheck.core.records import Contender

_LABELS = {
    "additive": "an additive error",
    "proportional": "a proportional error",
    "combined": "a combined error",
    "power": "a power error",
    "time": "a separate SD before {over} {cut}",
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
    "time": "SD × {early_ratio} before {cut}",
    "subject": "SD of the log SD {subject_sd}",
    "student_t": "{t_df} degrees of freedom",
    "ar1": "half-life {half_life}",
}
_CAUSES = {
    "group": "the residual SD differs by {over}",
    "subject": "the residual SD differs between subjects",
    "student_t": "the errors have heavy tails",
    "ar1": "a subject's errors are correlated in time",
}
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
        estimates = "SD " + ", ".join(f"× {numbers[term]} at {term.removeprefix('ratio ')}" for term in groups)
    else:
        estimates = _ESTIMATES[candidate.name].format_map(numbers)
    label = _SCALES[candidate.scale] if candidate.scale else _LABELS[candidate.name]
    return replace(candidate, label=label.format(over=candidate.over, cut=numbers["cut"]), estimates=estimates)


def formula(form: str, values: dict[str, float]) -> str:
    return "SD = " + _FORMULAS[form].format_map({term: prose.figure(value) for term, value in values.items()})


def gain(value: float) -> str:
    return f"{value:.1f}".replace("-0.0", "0.0") if abs(value) < 20 else f"{value:,.0f}"


def cause(candidate: Contender) -> str:
    """What is wrong, and what its cure gains."""
    return f"{_fault(candidate)}: {candidate.label} would lower the objective function by about {gain(candidate.gain)}"


def _fault(candidate: Contender) -> str:
    if candidate.name == "time":
        return f"the residual SD is {'larger' if candidate.parameters['early_ratio'] > 1 else 'smaller'} early on"
    if candidate.name in _CAUSES:
        return _CAUSES[candidate.name].format(over=candidate.over)
    ends = {"low": candidate.low_ratio, "high": candidate.high_ratio}
    ways = {end: "small" if ratio > 1 else "large" for end, ratio in ends.items() if not 1 / _NOTABLE < ratio < _NOTABLE}
    if not ways:
        return "the errors are skewed" if candidate.scale else "the residual SD has the wrong shape"
    if len(ways) == 2 and ways["low"] == ways["high"]:
        return f"the model's residual SD is too {ways['low']} at both low and high predictions"
    return "the model's residual SD is " + " and ".join(f"too {way} at {end}" for end, way in ways.items()) + " predictions"


def standing(candidate: Contender) -> str:
    if candidate.supported:
        return "supported"
    if candidate.df < 0 and candidate.gain > 2 * candidate.df:
        return "as good, and simpler"
    if candidate.gain < -2:
        return "worse"
    return "too slight to matter" if candidate.p_value < 0.001 and not candidate.matters else "not supported"
