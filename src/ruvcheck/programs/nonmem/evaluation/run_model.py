"""A run's code, compiled and bound to its data set and estimates."""

import numpy as np

from ruvcheck.engine.bound_model import BoundModel
from ruvcheck.programs.nonmem.language.code_records import Code
from ruvcheck.programs.nonmem.language.equations import OBSERVED, equations
from ruvcheck.programs.nonmem.language.event_records import event_schedule, supplied_items
from ruvcheck.programs.nonmem.outputs.dataset import DataSet
from ruvcheck.programs.nonmem.outputs.estimates import Estimates


class RunModel(BoundModel):
    def __init__(self, code: Code, data: DataSet, estimates: Estimates, shown: list[str]) -> None:
        self.code, self.data, self.estimates = code, data, estimates
        numeric = (label for label in data.frame.columns if data.frame[label].dtype.is_numeric())
        items = {label: data.column(label) for label in numeric} | supplied_items(data, code.kinetics)
        observed = np.unique(items.get(OBSERVED, [])).astype(int).tolist()
        super().__init__(
            equations(code, estimates, items, observed, shown), event_schedule(data, code), items
        )
