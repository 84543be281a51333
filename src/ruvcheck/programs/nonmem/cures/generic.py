"""An error model in NONMEM's language, where the run's own code is not at hand."""

from ruvcheck.core.error_model import ErrorModel
from ruvcheck.core.prose import PARAMETERS_APART


def error_code(error: ErrorModel, values: dict[str, str], logged: bool) -> str:
    """A dose record's F may be 0, which has no logarithm and is no divisor."""
    a, b, c = (f"THETA({term.upper()})" for term in ("add_sd", "prop_sd", "power"))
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
