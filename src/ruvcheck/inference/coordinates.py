"""Bounded parameters as free coordinates, which are 0 at the start and in which a step of 1 is large."""

import math
from collections.abc import Sequence

import numpy as np

from ruvcheck.core.arrays import Floats
from ruvcheck.core.cure import Cure, bounds_of
from ruvcheck.core.population import Parameter, PopulationModel

_INSIDE = 1e-6
"""How far within its bounds a value starts, at least."""
_EXPONENTS = ("power", "lambda")


def moved(parameter: Parameter, x: float) -> float:
    value, lower, upper = parameter.value, parameter.lower, parameter.upper
    if math.isinf(lower) and math.isinf(upper):
        return (abs(value) or 0.1) * math.sinh(math.asinh(np.sign(value)) + x)
    if math.isinf(upper):
        return lower + (value - lower or _INSIDE) * math.exp(x)
    if math.isinf(lower):
        return upper - (upper - value or _INSIDE) * math.exp(x)
    odds = (value - lower or _INSIDE) / (upper - value or _INSIDE) * math.exp(x)
    return lower + (upper - lower) * odds / (1 + odds)


def moved_cure(cure: Cure, terms: Sequence[str], x: Floats) -> Cure:
    values = {
        term: float(cure.values[term]) + step / 2
        if term in _EXPONENTS
        else moved(Parameter(term, float(cure.values[term]), True, *bounds_of(term)), step)
        for term, step in zip(terms, x.tolist(), strict=True)
    }
    return cure.with_values(values)


class Covariance:
    """OMEGA by its Cholesky factor: a log scale for each row, and a step for each estimated covariance."""

    def __init__(self, model: PopulationModel) -> None:
        self.root, effects = np.linalg.cholesky(model.omega), np.arange(len(model.omega))
        self.source = effects if model.same_as is None else model.same_as
        self.present = (model.omega != 0) | model.omega_estimated
        self.free = np.nonzero(np.tril(model.omega_estimated) & (self.source == effects)[:, None])

    def __len__(self) -> int:
        return len(self.free[0])

    def moved(self, x: Floats) -> Floats:
        steps = np.zeros_like(self.root)
        steps[self.free] = x
        sd = np.linalg.norm(self.root, axis=1, keepdims=True)
        root = (self.root + np.tril(steps, -1) * sd / 2) * np.exp(np.diag(steps) / 2)[:, None]
        return (root @ root.T)[np.ix_(self.source, self.source)] * self.present
