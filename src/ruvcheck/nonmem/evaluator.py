"""A run's compiled model, bound to its data set and estimates."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ruvcheck.arrays import Floats, Mask
from ruvcheck.models.engine import Engine
from ruvcheck.models.population import Lanes, Predict
from ruvcheck.models.schedule import Schedule
from ruvcheck.nonmem.control import Unusable
from ruvcheck.nonmem.dataset import DataSet
from ruvcheck.nonmem.estimates import Estimates
from ruvcheck.nonmem.events import event_schedule, supplied_items
from ruvcheck.nonmem.model import Model
from ruvcheck.nonmem.program import OBSERVED, build_program

Columns = Mapping[str, Floats]
"""Named values for every record."""


class Evaluator:
    """Random effects are those of `program.effects`, with a row for each individual of the data set."""

    def __init__(self, model: Model, data: DataSet, estimates: Estimates, shown: list[str]) -> None:
        self.model, self.data, self.estimates = model, data, estimates
        numeric = (label for label in data.frame.columns if data.frame[label].dtype.is_numeric())
        self.items = {label: data.column(label) for label in numeric} | supplied_items(data, model.kinetics)
        observed = np.unique(self.items.get(OBSERVED, [])).astype(int).tolist()
        try:
            self.program = build_program(
                model, estimates, self.items, observed, shown, bool(data.column("SS").any())
            )
            self.engine = Engine(self.program.system)
        except RecursionError:
            raise Unusable("the code's expressions are nested too deeply") from None
        self.parameter = np.array([estimates.values[name] for name in self.program.parameters])
        self._plan = event_schedule(data, model, self._item_matrix({}))
        self._memory: dict[str, Floats | int] = {"memory": np.zeros(self.program.system.n_variables)}
        if self.program.memory.anywhere:
            self._remember()

    @property
    def at_zero(self) -> Floats:
        return np.zeros((len(self.data.first), len(self.program.effects)))

    def _item_matrix(self, changed: Columns) -> Floats:
        columns = [changed.get(name, self.items[name]) for name in self.program.items]
        return np.array(columns, dtype=float).reshape(-1, self.data.frame.height).T

    def _schedule(self, changed: Columns) -> Schedule:
        if not changed:
            return self._plan
        records = self._plan.records.copy()
        records[:, records.shape[1] - len(self.program.items) :] = self._item_matrix(changed)
        return replace(self._plan, records=records)

    def _remember(self) -> None:
        """Variables outlive an individual too. The first inherits from the last of the pass before."""
        size = self.program.system.n_variables
        memory = np.zeros((len(self.data.first) + 1, size))
        self._memory = {"memory": memory, "memory_stride": size}
        for _ in range(2):
            memory[0] = memory[-1]
            self._run(
                self._plan, np.arange(len(self.data.first)), self.at_zero, 1, self.parameter, chained=True
            )

    def _run(
        self,
        plan: Schedule,
        individuals: np.ndarray,
        eta: Floats,
        width: int,
        parameter: Floats,
        chained: bool = False,
    ) -> Floats:
        return self.engine.run(
            plan, individuals, eta, width, parameter=parameter, chained=chained, **self._memory
        )

    def survey(self, eta: Floats, changed: Columns | None = None, parameter: Floats | None = None) -> Columns:
        """All the program's results at every record, with any items `changed`."""
        results = self.program.results
        parameter = self.parameter if parameter is None else parameter
        values = self._run(self._schedule(changed or {}), np.arange(len(eta)), eta, len(results), parameter)
        return dict(zip(results, values, strict=True))

    def predictor(
        self, rows: Mask, changed: Columns, values: Floats | None = None
    ) -> tuple[Predict, tuple[str, ...]]:
        """Predicts these records, for the individuals who have any; and the parameters that it can nudge."""
        program, individuals = self.program, np.unique(self.data.individual[rows])
        plan = self._schedule(changed).reporting(rows, evaluate_others=program.memory.in_error)
        if program.memory.pk_items is not None and self.model.pk_calls < 0:
            plan = plan.thinned(program.memory.pk_items)
        estimated = [
            name
            for name in program.parameters
            if name in self.estimates.estimated and not name.startswith("OMEGA")
        ]

        def predict(lanes: Lanes, eta: Floats, nudge: int | None = None) -> tuple[Floats, Floats]:
            parameter = self.parameter if values is None else values
            parameter = parameter if nudge is None else self._nudged(estimated[nudge])
            f, variance = self._run(plan, individuals[lanes.subject], eta, 2, parameter)
            with np.errstate(invalid="ignore"):
                return f, np.sqrt(variance, out=variance)

        return predict, tuple(estimated)

    def _nudged(self, name: str) -> Floats:
        """A parameter that may be negative can lie near 0 by chance, so its size is no guide to a step."""
        parameter, at = self.parameter.copy(), self.program.parameters.index(name)
        signed = name.startswith("THETA") and self.estimates.bounds.get(name, (-1, 1))[0] < 0
        parameter[at] += max(1e-4 * abs(parameter[at]), 1e-6 if signed else 1e-12)
        return parameter
