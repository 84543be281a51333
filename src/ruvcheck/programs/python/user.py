"""A fitted model, as the user describes it from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ruvcheck.core.arrays import Floats
from ruvcheck.core.error_model import ErrorModel
from ruvcheck.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted population model, for replay.

    `predict` is a `Compartments`, or a function `predict(eta, data)` that works row by row: `eta` has shape
    (rows, effects), `data["TIME"]` is that column of the table for the same rows, and it returns their
    untransformed predictions. `omega` is the covariance matrix of the effects, or their variances.

    `error` is the fitted error model, or one for each endpoint by name. `fixed` names what the fit did not
    estimate from these data: "typical", "omega", "error" or one of its terms such as "add_sd", or "all".
    `interaction` says whether the modes were found with the SD at the individual's effects; by default
    whichever reproduces IPRED is taken. `etas` names the table's columns of effects, where it has them.
    """

    predict: Any
    _: KW_ONLY
    omega: Any
    error: ErrorModel | Mapping[str, ErrorModel]
    fixed: str | Sequence[str] = ()
    interaction: bool | None = None
    etas: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not (callable(self.predict) or hasattr(self.predict, "bind")):
            raise InputError("Model takes a function predict(eta, data), or a Compartments")
        errors = self.error.values() if isinstance(self.error, Mapping) else [self.error]
        if not errors or not all(isinstance(error, ErrorModel) for error in errors):
            raise InputError("error takes an ErrorModel, or a dict of them by endpoint")
        if len({error.t_df for error in errors}) > 1:
            raise InputError("the endpoints of one model must share their t_df")
        object.__setattr__(self, "fixed", (self.fixed,) if isinstance(self.fixed, str) else tuple(self.fixed))
        if unknown := set(self.fixed) - {"all", "typical", "omega", "error", "add_sd", "prop_sd", "power"}:
            raise InputError(
                f"fixed has {min(unknown)!r}: use all, typical, omega, error, add_sd, prop_sd or power"
            )
        object.__setattr__(self, "omega", _covariance(self.omega))
        for what, count in (
            ("effects", getattr(self.predict, "n_effects", None)),
            ("etas", self.etas and len(self.etas)),
        ):
            if count and count != len(self.omega):
                raise InputError(f"omega has {len(self.omega)} effects, but {what} names {count}")

    def estimates(self, *names: str) -> bool:
        return not {"all", *names} & set(self.fixed)


def _covariance(given: Any) -> Floats:
    try:
        omega = np.atleast_1d(np.array(given, float))
        omega = np.diag(omega) if omega.ndim == 1 else omega
        varies = np.diag(omega) != 0
        sound = omega.ndim == 2 and np.allclose(omega, omega.T) and varies.any() and not omega[~varies].any()
        sound = sound and np.linalg.eigvalsh(omega[np.ix_(varies, varies)]).min() > 0
    except (ValueError, TypeError, IndexError):
        sound = False
    if not sound:
        raise InputError("omega must be a positive definite covariance matrix, or a list of variances")
    return omega
