"""A cure in Mlxtran."""

from ruvcheck.core.cure import FORM_TERMS, Cure
from ruvcheck.core.errors import Unusable
from ruvcheck.core.transforms import Transform

_FORMS = {
    "constant": "constant(a)",
    "additive": "constant(a)",
    "proportional": "proportional(b)",
    "combined1": "combined1(a, b)",
    "combined2": "combined2(a, b)",
    "power": "combined1(a, b, c)",
}
_LETTERS = {"sd": "a", "add_sd": "a", "prop_sd": "b", "power": "c"}
_DISTRIBUTIONS = {"none": "normal", "log": "logNormal", "logit": "logitNormal, min={:g}, max={:g}"}


def error_code(cure: Cure, h: Transform) -> str:
    """Monolix applies its formulas to the transformed prediction, so there only a constant SD is ours."""
    form, values = cure.form, cure.values
    if form == "proportional" and h.name == "log":
        form, values = "constant", {**values, "sd": values["prop_sd"]}
    other_scale = h.name not in _DISTRIBUTIONS or (form not in ("constant", None) and not h.identity)
    if other_scale or cure.cut or cure.grouping or values.keys() & {"subject_sd", "t_df"}:
        raise Unusable("Monolix has no such error model")
    starts = {_LETTERS[term]: values[term] for term in (FORM_TERMS[form] if form else ())}
    correlation = ""
    if "half_life" in values:
        starts["r"], correlation = 2 ** (-1 / values["half_life"]), ", autoCorrCoef=r"
    distribution = _DISTRIBUTIONS[h.name].format(*h.bounds)
    model = _FORMS[form] if form else "YOUR_ERROR_MODEL"
    return "\n".join(
        [
            "; In [LONGITUDINAL]: list these parameters under input, and keep your own names for y and Cc.",
            *["; Replace YOUR_ERROR_MODEL by your present one."] * (not form),
            "DEFINITION:",
            f"y = {{distribution={distribution}, prediction=Cc, errorModel={model}{correlation}}}",
            "<PARAMETER>",
            *["a = {value=0, method=FIXED}"] * (form == "power"),
            *(
                f"{name} = {{value={x:.{6 if name == 'r' else 3}g}, method=MLE}}"
                for name, x in starts.items()
            ),
        ]
    )
