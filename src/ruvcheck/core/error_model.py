"""Residual error models: the standard deviation of an observation, given its prediction."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ruvcheck.core.arrays import Floats
from ruvcheck.core.errors import InputError
from ruvcheck.core.transforms import Transform

TERMS = {
    "additive": ("add_sd",),
    "proportional": ("prop_sd",),
    "combined1": ("add_sd", "prop_sd"),
    "combined2": ("add_sd", "prop_sd"),
    "power": ("prop_sd", "power"),
}


@dataclass(frozen=True)
class ErrorModel:
    """A residual error model. `add_sd` (a) and `prop_sd` (b) are standard deviations, never variances.

    The forms are additive (a), proportional (b·|f|), combined1 (a + b·|f|), combined2 (√(a² + b²f²))
    and power (b·|f|^c). `power` (c) may also be given with a combined form, where |f|^c replaces |f|.
    Under Student-t errors (`t_df`) the formula gives the scale of the t distribution.

    With a `transform`, residuals are taken on the transformed scale. The f in the formula is the
    untransformed prediction, as in nlmixr2, unless `of_transformed` is set, as in Monolix.
    """

    form: str
    _: KW_ONLY
    add_sd: float | None = None
    prop_sd: float | None = None
    power: float | None = None
    t_df: float | None = None
    transform: str = "none"
    transform_lambda: float | None = None
    transform_bounds: tuple[float, float] = (0.0, 1.0)
    of_transformed: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "form", self.form.lower())
        if self.form == "combined":
            raise InputError("say which combined model: combined1 is a + b·|f|, combined2 is √(a² + b²f²)")
        if self.form not in TERMS:
            raise InputError(f"unknown error model {self.form!r}: choose from {', '.join(TERMS)}")
        for term in ("add_sd", "prop_sd", "power"):
            self._check_term(term)
        if not (self.add_sd or self.prop_sd):
            raise InputError("the error model has zero variance: give a standard deviation above 0")
        check_t_df(self.t_df)
        object.__setattr__(self, "transform", self.h.name)

    def _check_term(self, term: str) -> None:
        value, flag = getattr(self, term), "--" + term.replace("_", "-")
        if value is None:
            if term in TERMS[self.form]:
                raise InputError(f"the {self.form} error model needs {flag}")
        elif term not in TERMS[self.form] and not (term == "power" and self.form.startswith("combined")):
            raise InputError(f"the {self.form} error model has no {flag}: drop it or choose another form")
        elif not math.isfinite(value) or (value < 0 and term != "power"):
            raise InputError(f"{flag} must be a finite number, and an SD cannot be negative: got {value}")

    @property
    def h(self) -> Transform:
        return Transform(self.transform, self.transform_lambda, self.transform_bounds)

    def scale(self, prediction: Floats) -> Floats:
        """The formula's value at untransformed predictions."""
        size = np.abs(self.h(prediction) if self.of_transformed else prediction)
        with np.errstate(all="ignore"):
            growing = (self.prop_sd or 0.0) * (size if self.power is None else size**self.power)
            constant = self.add_sd or 0.0
            return np.sqrt(constant**2 + growing**2) if self.form == "combined2" else constant + growing

    def sd(self, prediction: Floats) -> Floats:
        """What residuals are divided by: the standard deviation, or the scale where t has none."""
        return self.scale(prediction) * sd_per_scale(self.t_df)


def sd_per_scale(t_df: float | None) -> float:
    """The SD of a t variable of scale 1. It is 1 for normal errors, and for ν ≤ 2, which has no SD."""
    return math.sqrt(t_df / (t_df - 2)) if t_df is not None and t_df > 2 else 1.0


def check_t_df(t_df: float | None) -> None:
    if t_df is not None and not 0 < t_df < math.inf:
        raise InputError(f"--t-df must be a finite number above 0: got {t_df}")


def named_form(f: Floats, scale: Floats, t_df: float | None) -> ErrorModel | None:
    """The error model that gives these scales, except where the code guards against a prediction of 0."""
    size, scale = np.abs(f[f != 0]), scale[f != 0]
    if not len(size) or not np.isfinite([size**2 / scale**2, 1 / scale**2]).all():
        return None
    one = np.ones(len(size))

    def coefficients(terms: list[Floats], target: Floats, weight: Floats | float) -> list[float]:
        design = np.array(terms).T * np.atleast_1d(weight)[:, None]
        lengths = np.abs(design).max(axis=0) + 1e-300
        return (np.linalg.lstsq(design / lengths, target * weight)[0] / lengths).tolist()

    squares = np.sqrt(np.abs(coefficients([one, size**2], scale**2, scale**-2))).tolist()
    sums = np.abs(coefficients([one, size], scale, 1 / scale)).tolist()
    level, power = coefficients([one, np.log(size)], np.log(scale), 1.0)
    forms = {
        "additive": {"add_sd": float(scale[0])},
        "proportional": {"prop_sd": float(scale[0] / size[0])},
        "combined2": {"add_sd": squares[0], "prop_sd": squares[1]},
        "combined1": {"add_sd": sums[0], "prop_sd": sums[1]},
        "power": {"prop_sd": float(np.exp(min(level, 700))), "power": power},
    }
    models = (ErrorModel(form, t_df=t_df, **terms) for form, terms in forms.items() if any(terms.values()))
    return next((model for model in models if np.allclose(model.scale(size), scale, rtol=1e-6, atol=0)), None)
