"""A run's model evaluated at its individuals' effects."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ruvcheck.arrays import Floats, Mask
from ruvcheck.models.engine import PRECISION
from ruvcheck.models.modes import Modes
from ruvcheck.models.population import PopulationModel
from ruvcheck.nonmem.censoring import Censoring
from ruvcheck.nonmem.code.tree import assigned, assignments, read, written
from ruvcheck.nonmem.code.variance import VARIANCE
from ruvcheck.nonmem.dataset import DataSet
from ruvcheck.nonmem.evaluator import Columns, Evaluator
from ruvcheck.nonmem.method import Method
from ruvcheck.nonmem.model import Model

FAMILIAR = re.compile(r"IPRED?|\w*(LOQ|LOD|LIMIT)\d*")
"""The user's likely names for the prediction and its lower limit, which a suggestion should reuse."""


@dataclass(frozen=True)
class Evaluation:
    evaluator: Evaluator
    eta: Floats
    censoring: Censoring

    no_replay: str | None = None
    notes: list[str] = field(default_factory=list)
    certain: bool = False
    """Whether the model has been shown to be the run's without the help of its tables."""
    stale_effects: bool = False

    @property
    def data(self) -> DataSet:
        return self.evaluator.data

    @property
    def t_df(self) -> float | None:
        return self.evaluator.model.t_df

    @cached_property
    def values(self) -> Columns:
        return self.probe()

    def probe(self, items: Columns | None = None, parameter: Floats | None = None) -> Columns:
        """The results with censored rows predicted like any other, and with further changes."""
        return self.evaluator.survey(self.eta, {**self.censoring.changed, **(items or {})}, parameter)

    @cached_property
    def scale(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.sqrt(self.values[VARIANCE])

    @cached_property
    def rows(self) -> Mask:
        """The observations that have a prediction and a residual SD, censored ones included."""
        return self.data.observed & ~self.censoring.unexplained & (self.scale != 0)

    @property
    def measured(self) -> Mask:
        return self.rows & ~self.censoring.censored

    @property
    def z(self) -> Floats:
        return (self.data.column("DV") - self.values["Y"])[self.measured] / self.scale[self.measured]

    @cached_property
    def feeds_back(self) -> bool:
        """Whether observations enter the predictions or their SDs, as in an autoregressive model."""
        if "DV" not in self.evaluator.program.items:
            return False
        dv = self.censoring.changed.get("DV", self.data.column("DV"))
        moved = self.probe({"DV": np.where(self.measured, dv + 1e-3 * self.scale, dv)})
        rows = self.measured & (moved["F_FLAG"] == 0)
        pairs = ((moved[name][rows], self.values[name][rows]) for name in ("Y", VARIANCE))
        return not all(np.allclose(*pair, rtol=1e-9, atol=0, equal_nan=True) for pair in pairs)

    @cached_property
    def shared_error(self) -> float:
        """The largest correlation between neighbours in an L2 group, which share their EPSs."""
        rows, sigma = np.flatnonzero(self.measured), self.evaluator.estimates.matrix("SIGMA")
        grouped = (np.diff(self.data.column("L2")[rows]) == 0) & (np.diff(self.data.individual[rows]) == 0)
        if "L2" not in self.data.frame or not grouped.any():
            return 0.0
        slopes = [self.values.get(f"Y#{k + 1}", np.zeros(len(self.rows)))[rows] for k in range(len(sigma))]
        h = np.array(slopes) / self.scale[rows]
        return float(np.abs(np.einsum("in,ij,jn->n", h[:, :-1], sigma, h[:, 1:])[grouped]).max())

    def population(self, method: Method) -> PopulationModel:
        evaluator, rows = self.evaluator, self.rows
        effects, estimates = np.array(evaluator.program.effects, int) - 1, evaluator.estimates
        block = np.ix_(effects, effects)
        predict, estimated = evaluator.predictor(rows, self.censoring.changed)
        individual = self.data.individual[rows]
        return PopulationModel(
            predict=predict,
            omega=_positive_definite(estimates.matrix("OMEGA")[block]),
            starts=np.flatnonzero(np.diff(individual, prepend=-1, append=-1)),
            y=self.data.column("DV")[rows],
            censored=self.censoring.censored[rows],
            limit=np.nan_to_num(self.censoring.limit[rows], nan=-np.inf),
            censored_in_likelihood=bool(np.isfinite(self.censoring.limit).any()),
            t_df=self.t_df,
            interaction=method.interaction or evaluator.model.density,
            estimated=estimated,
            omega_estimated=estimates.matrix("OMEGA", dict.fromkeys(estimates.estimated, 1.0))[block] > 0,
            precision=PRECISION[evaluator.program.system.solver],
            costly=evaluator.program.system.solver == "nonlinear",
        )

    @cached_property
    def individuals(self) -> np.ndarray:
        """Those who are the population model's subjects."""
        return np.unique(self.data.individual[self.rows])

    def at(self, modes: Modes, note: str) -> "Evaluation":
        eta = self.eta.copy()
        eta[self.individuals] = modes.eta
        return replace(self, eta=eta, notes=[note])


def _positive_definite(omega: Floats) -> Floats:
    """Rounding can push a correlation of nearly 1 beyond it."""
    sd = np.sqrt(np.diag(omega))
    values, vectors = np.linalg.eigh(omega / np.outer(sd, sd))
    return (
        omega
        if (values > 1e-8).all()
        else (vectors * np.maximum(values, 1e-8)) @ vectors.T * np.outer(sd, sd)
    )


def beside_y(model: Model) -> list[str]:
    """The variables from which Y is put together, among which is the user's name for the prediction."""
    direct = {
        name
        for statement, _ in assignments(model.error)
        if "Y" in written(statement)
        for name in read(statement)
    }
    return sorted(direct & (assigned(model.statements) | {"F"}) - {"Y"})
