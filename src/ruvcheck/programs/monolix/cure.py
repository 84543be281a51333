"""An error model in Mlxtran."""

_FORMS = {
    "additive": "constant(a)",
    "exponential": "constant(a)",
    "proportional": "proportional(b)",
    "combined2": "combined2(a, b)",
    "power": "combined1c(a, b, c)",
}
_LETTERS = {"add_sd": "a", "prop_sd": "b", "power": "c"}


def error_code(form: str, values: dict[str, str]) -> str:
    fixed = ["a = {value=0, method=FIXED}"] * (form == "power")
    distribution = "logNormal" if form == "exponential" else "normal"
    return "\n".join(
        [
            "; In [LONGITUDINAL]: list these parameters under input, and keep your own names for y and Cc.",
            "DEFINITION:",
            f"y = {{distribution={distribution}, prediction=Cc, errorModel={_FORMS[form]}}}",
            "<PARAMETER>",
            *fixed,
            *(f"{_LETTERS[term]} = {{value={value}, method=MLE}}" for term, value in values.items()),
        ]
    )
