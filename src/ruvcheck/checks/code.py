"""A suggested error model as text to paste into each fitting program."""

from ruvcheck.core.error_model import TERMS, ErrorModel
from ruvcheck.core.prose import PARAMETERS_APART
from ruvcheck.core.study import Endpoint, Study

_MONOLIX = {
    "additive": "constant(a)",
    "exponential": "constant(a)",
    "proportional": "proportional(b)",
    "combined2": "combined2(a, b)",
    "power": "combined1c(a, b, c)",
}
_LETTERS = {"add_sd": "a", "prop_sd": "b", "power": "c"}


def formula(error: ErrorModel) -> str:
    a, b, c = (f"{value or 0:g}" for value in (error.add_sd, error.prop_sd, error.power))
    forms = {
        "additive": a,
        "proportional": f"{b}·f",
        "combined2": f"√({a}² + ({b}·f)²)",
        "power": f"{b}·f^{c}",
    }
    return f"SD = {forms[error.form]}"


def programs(study: Study, endpoint: Endpoint, error: ErrorModel) -> dict[str, str]:
    values = {term: f"{getattr(error, term):g}" for term in TERMS[error.form]}
    nonmem = (
        study.nonmem_code(endpoint, error)
        if study.nonmem_code
        else _nonmem(error, values, endpoint.on_log_scale)
    )
    if endpoint.on_log_scale and error.form == "proportional":
        form, values = "exponential", {"add_sd": values["prop_sd"]}
    else:
        form = error.form
    return {
        "NONMEM": nonmem,
        "Monolix": _monolix(form, values),
        "nlmixr2": _nlmixr2(form, values, error.t_df),
    }


def _nonmem(error: ErrorModel, values: dict[str, str], logged: bool) -> str:
    """A dose record's F may be 0, which has no logarithm and is no divisor."""
    a, b, c = (f"THETA({term.upper()})" for term in _LETTERS)
    forms = {
        "additive": (a, f"{a}/FPOS"),
        "proportional": (f"{b}*FPOS", b),
        "combined2": (f"SQRT({a}**2 + ({b}*FPOS)**2)", f"SQRT(({a}/FPOS)**2 + {b}**2)"),
        "power": (f"{b}*FPOS**{c}", f"{b}*FPOS**({c} - 1)"),
    }
    positive = logged or error.form == "power"
    guard = ["IF (F.LT.1E-10) FPOS = 1E-10"] if positive else ["IF (F.EQ.0) FPOS = 1E-10"]
    lines = [
        f"; Replace {' and '.join(term.upper() for term in values)} by the next free THETA numbers.",
        "$ERROR",
        "FPOS = F",
        *guard,
        "IPRED = LOG(FPOS)" if logged else "IPRED = F",
        f"W = {forms[error.form][logged]}",
        "IWRES = (DV - IPRED)/W",
        "Y = IPRED + W*EPS(1)" if error.t_df is None else "; W is the scale in your Student-t likelihood.",
        "",
        PARAMETERS_APART,
        *(
            f"$THETA {value if term == 'power' else f'(0, {value})'} ; {term.upper()}"
            for term, value in values.items()
        ),
    ]
    return "\n".join(lines + ["$SIGMA 1 FIX"] * (error.t_df is None))


def _monolix(form: str, values: dict[str, str]) -> str:
    fixed = ["a = {value=0, method=FIXED}"] * (form == "power")
    distribution = "logNormal" if form == "exponential" else "normal"
    return "\n".join(
        [
            "; In [LONGITUDINAL]: list these parameters under input, and keep your own names for y and Cc.",
            "DEFINITION:",
            f"y = {{distribution={distribution}, prediction=Cc, errorModel={_MONOLIX[form]}}}",
            "<PARAMETER>",
            *fixed,
            *(f"{_LETTERS[term]} = {{value={value}, method=MLE}}" for term, value in values.items()),
        ]
    )


def _nlmixr2(form: str, values: dict[str, str], t_df: float | None) -> str:
    forms = {
        "additive": "add(add.sd)",
        "exponential": "lnorm(add.sd)",
        "proportional": "prop(prop.sd)",
        "combined2": "add(add.sd) + prop(prop.sd) + combined2()",
        "power": "pow(prop.sd, power)",
    }
    starts = [f"{term.replace('_', '.')} <- {value}" for term, value in values.items()]
    line = f"cp ~ {forms[form]}"
    if t_df is not None:
        starts.append(f"nu <- fix({t_df:g})")
        line += " + dt(nu)"
    return "\n".join(["# in ini()", *starts, "# in model()", line])
