"""A cure in nlmixr2's language."""

import json
import math
import re

import numpy as np

from ruvcheck.core.cure import Cure, Cut, Grouping, bounds_of
from ruvcheck.core.errors import Unusable
from ruvcheck.core.study import Endpoint, Study
from ruvcheck.core.transforms import Transform
from ruvcheck.ir.formula import plain_text, sd_formula

_AS_MEASURED = {
    "additive": "add({add_sd})",
    "proportional": "prop({prop_sd})",
    "combined1": "add({add_sd}) + prop({prop_sd}) + combined1()",
    "combined2": "add({add_sd}) + prop({prop_sd}) + combined2()",
    "power": "pow({prop_sd}, {power})",
}
_ON_SCALE = {
    "none": "add({sd})",
    "log": "lnorm({sd})",
    "boxcox": "add({sd}) + boxCox({lambda})",
    "yeojohnson": "add({sd}) + yeoJohnson({lambda})",
    "logit": "logitNorm({sd}, {low}, {high})",
}
_SLOPES = {
    "boxcox": "*cp**({lambda} - 1)",
    "yeojohnson": "*(1 + abs(cp))**(({lambda} - 1)*(2*(cp >= 0) - 1))",
    "logit": "*(1/(cp - ({low})) + 1/({high} - cp))",
}


class _Names(dict[str, str]):
    """Declares each parameter as it is first named."""

    def __init__(self, cure: Cure, h: Transform) -> None:
        super().__init__(low=f"{h.bounds[0]:g}", high=f"{h.bounds[1]:g}")
        self.given, self.starts = {"lambda": h.lam or 0.0, **cure.values}, list[str]()

    def __missing__(self, term: str) -> str:
        plain = {"sd": "res.sd", "t_df": "nu"}.get(term, term.replace("_", "."))
        self[term] = plain if term.isidentifier() else f"ratio.{len(self.starts) + 1}"
        (lower, upper), value = bounds_of(term), self.given[term]
        inside = min(max(value, lower + 0.01), upper - 1) if term == "t_df" else value
        numbers = [f"{x:.3g}" for x in (lower, inside, upper) if math.isfinite(x)]
        start = f"c({', '.join(numbers)})" if len(numbers) > 1 else numbers[0]
        self.starts.append(f"{self[term]} <- {start}" + f" # {plain_text(term)}" * (not term.isidentifier()))
        return self[term]


def error_code(study: Study, endpoint: Endpoint, cure: Cure, h: Transform) -> str:
    """Where none of nlmixr2's own forms is the cure, the SD is a variable of the model."""
    if "half_life" in cure.values:
        raise Unusable("nlmixr2 5.0 has no correlated errors")
    has_t = "t_df" in cure.values or endpoint.t_df
    if has_t and endpoint.censored.any():
        raise Unusable("nlmixr2 has t errors only for uncensored observations")
    names, form, lines = _Names(cure, h), cure.form, list[str]()
    sd = sd_formula(form, names.__getitem__, _size(endpoint, form), h.name == "log") if form else "YOUR_SD"
    if form and form != "constant":
        sd += _SLOPES.get(h.name, "").format_map(names)
    factors = "".join(_factors(study, endpoint, cure, names, lines))
    if form in _AS_MEASURED and h.identity and not factors:
        error = _AS_MEASURED[form].format_map(names)
    else:
        names["sd"] = sd + factors
        if not re.fullmatch(r"[a-z.]+", names["sd"]):
            lines.append(f"w <- {names['sd'].replace('**', '^')}")
            names["sd"] = "w"
        error = _ON_SCALE[h.name].format_map(names)
    if has_t:
        names.starts += [] if "t_df" in cure.values else [f"nu <- fix({endpoint.t_df:g})"]
        error += f" + dt({names['t_df'] if 't_df' in cure.values else 'nu'})"
    advice = ["# Replace YOUR_SD by the formula of your present residual SD."] * (not form)
    advice += ["# DV and cp are as measured, and not their logarithms."] * endpoint.logged
    return "\n".join([*advice, "# in ini()", *names.starts, "# in model()", *lines, f"cp ~ {error}"])


def _size(endpoint: Endpoint, form: str) -> str:
    negative = not endpoint.logged and endpoint.ipred is not None and (endpoint.ipred < 0).any()
    return "abs(cp)" if negative and form != "combined2" else "cp"


def _factors(study: Study, endpoint: Endpoint, cure: Cure, names: _Names, lines: list[str]) -> list[str]:
    """Adds the lines that they need."""
    factors = []
    if cure.cut:
        early = f"{_clock(study, endpoint, cure.cut, lines)} < {cure.cut.at:.15g}"
        lines += ["r.time <- 1", f"if ({early}) r.time <- {names['early_ratio']}"]
        factors.append("*r.time")
    if cure.grouping:
        column, tests = _column(cure.grouping.column, "GROUP"), _tests(cure.grouping)
        lines += [f"# Name the column {plain_text(cure.grouping.column)} {column}."] * (
            column != cure.grouping.column
        )
        lines.append("r.group <- 1")
        lines += [f"if ({column} {test}) r.group <- {names[term]}" for term, test in tests.items()]
        factors.append("*r.group")
    if sd := cure.values.get("subject_sd"):
        names.starts.append(f"eta.sd ~ {sd**2:.3g}")
        factors.append("*exp(eta.sd)")
    return factors


def _clock(study: Study, endpoint: Endpoint, cut: Cut, lines: list[str]) -> str:
    """Under ADDL, tad() is right in a fit's table but not in its objective function, so it is not used."""
    tad, time = endpoint.tad, endpoint.time
    if cut.axis == "time" or (tad is not None and time is not None and np.array_equal(tad, time)):
        return "time"
    column = study.columns.get("tad", "")
    if study.program != "nlmixr2" and _column(column, "") == column != "":
        return column
    lines.append("# Add TSLD to the data: the time since the last dose, and a large number before the first.")
    return "TSLD"


def _tests(grouping: Grouping) -> dict[str, str]:
    relation, levels = (">", grouping.levels) if grouping.continuous else ("==", grouping.levels[1:])
    texts = (json.dumps(x, ensure_ascii=False) if isinstance(x, str) else f"{x:.15g}" for x in levels)
    return {term: f"{relation} {text}" for term, text in zip(grouping.terms, texts, strict=True)}


def _column(name: str, otherwise: str) -> str:
    is_free = re.fullmatch(r"[A-Za-z][\w.]*", name, re.ASCII) and name not in ("w", "cp", "if", "else", "tad")
    return name if is_free else otherwise
