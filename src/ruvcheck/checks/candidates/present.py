"""The error model that an endpoint has now, in terms that the marginal likelihood can vary."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ruvcheck.core.arrays import Floats
from ruvcheck.core.cure import FORM_TERMS, Cure
from ruvcheck.core.error_model import TERMS
from ruvcheck.core.population import PopulationModel
from ruvcheck.inference.cured import SIZE, Part


class Present(NamedTuple):
    cure: Cure
    own_terms: int
    """The estimated parameters of its SD, which another form would replace."""


def present(plain: PopulationModel, parts: Mapping[str, Part], name: str, cure: Cure, eta: Floats) -> Present:
    """A named form that was estimated is written out, and any other SD may change in size alone."""
    if cure.form:
        return Present(cure, len(FORM_TERMS[cure.form]))
    count, endpoint = _own_terms(plain, parts, name, eta), parts[name].endpoint
    if (error := endpoint.error) and count == len(TERMS[error.form]):
        values = {term: getattr(error, term) for term in TERMS[error.form]}
        if endpoint.on_log_scale and error.form == "additive":
            return Present(
                cure.with_form("proportional", {"prop_sd": values["add_sd"] * endpoint.log_unit}), count
            )
        is_measured = endpoint.transform.identity and not endpoint.logged
        if is_measured and all(values.values()) and (error.power is None or error.form == "power"):
            return Present(cure.with_form(error.form, values), count)
    return Present(cure.with_values({SIZE: 1.0} if count else {}), count)


def has_effect_on_sd(plain: PopulationModel, part: Part, eta: Floats) -> bool:
    if part.endpoint.error:
        return False
    plain = plain.roughly()
    before = np.array(plain.at(plain.subjects, eta))[:, part.own]
    after = (
        np.array(plain.at(plain.subjects, eta + step))[:, part.own]
        for step in 0.01 * np.eye(len(plain.omega))
    )
    return any((np.abs(moved - before) > 0).any(axis=1).tolist() == [False, True] for moved in after)


def _own_terms(plain: PopulationModel, parts: Mapping[str, Part], name: str, eta: Floats) -> int:
    """Parameters that move this endpoint's SDs, and no prediction or other endpoint."""
    plain, count = plain.roughly(), 0
    f, scale = plain.at(plain.subjects, eta)
    for index in (index for index, parameter in enumerate(plain.parameters) if parameter.estimated):
        moved_f, moved_scale = plain.predict(plain.subjects, plain.parameters.nudged(index), eta)
        moved = np.abs(moved_scale - scale) > 0
        reached = [other for other, part in parts.items() if moved[part.own].any()]
        count += reached == [name] and not (np.abs(moved_f - f) > 0).any()
    return count
