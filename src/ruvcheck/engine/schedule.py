"""A study's records as the dosing engine reads them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ruvcheck.core.arrays import Floats, Ints, Mask
from ruvcheck.core.errors import InputError
from ruvcheck.engine.kernels import lane

MAX_ADDL = 100_000
DOSING_ITEMS = ("TIME", "EVID", "AMT", "RATE", "II", "ADDL", "SS")


@dataclass(frozen=True)
class Schedule:
    """`records` has a row for each record, in the columns of `kernels.lane`."""

    records: Floats
    subject: Ints
    """Counted from 0 and never decreasing."""
    n_subjects: int

    @cached_property
    def starts(self) -> Ints:
        return np.searchsorted(self.subject, np.arange(self.n_subjects + 1))

    @cached_property
    def compartments(self) -> tuple[float, float]:
        """The lowest and the highest, which the kernels use as indices unchecked."""
        return self.records[:, lane.CMT].min(), self.records[:, lane.CMT].max()

    @cached_property
    def reported(self) -> Ints:
        """How many results each subject gives."""
        return np.bincount(
            self.subject[self.records[:, lane.OBSERVE] == lane.REPORT], minlength=self.n_subjects
        )

    @property
    def has_steady_state(self) -> bool:
        return bool(self.records[:, lane.SS].any())

    @property
    def is_always_fresh(self) -> bool:
        """Whether the model's setup runs at every record."""
        return bool(self.records[:, lane.FRESH].all())

    def with_items(self, covariates: list[Floats]) -> "Schedule":
        return Schedule(
            np.column_stack([self.records[:, : lane.ITEMS], *covariates]), self.subject, self.n_subjects
        )

    def reporting(self, chosen: Mask, evaluate_others: bool = False) -> "Schedule":
        """Gives results for the chosen records alone, and stops at each subject's last one."""
        records = self.records.copy()
        records[:, lane.OBSERVE] = np.where(chosen, lane.REPORT, lane.EVALUATE * evaluate_others)
        last = np.full(self.n_subjects, -1)
        last[self.subject[chosen]] = np.flatnonzero(chosen)
        needed = np.arange(len(records)) <= last[self.subject]
        return Schedule(records[needed], self.subject[needed], self.n_subjects)

    def thinned(self, inputs: list[int], keep_changes: bool) -> "Schedule":
        """For parameters that depend on these items alone: computes them only where an item changes, and
        drops the records that do nothing but divide an interval. `keep_changes` is for values that hold
        from their record onwards."""
        records = self.records.copy()
        items = records[:, [lane.ITEMS + index for index in inputs]]
        changes = records[:, lane.RESET] != 0
        changes[1:] |= (items[1:] != items[:-1]).any(axis=1)
        needed = records[:, [lane.DOSE, lane.RESET, lane.EMPTY, lane.OBSERVE]].sum(axis=1) > 0
        needed[:-1] |= changes[1:]
        needed |= changes & keep_changes
        records[needed, lane.FRESH] = np.diff(np.cumsum(changes)[needed], prepend=0) > 0
        return Schedule(records[needed], self.subject[needed], self.n_subjects)


def schedule(subject: Ints, dosing: Mapping[str, Floats], compartment: Ints) -> Schedule:
    """Reports every record. `dosing` has any of DOSING_ITEMS, and `compartment` counts from 0."""
    time, evid, amt, rate, ii, addl, ss = (dosing.get(name, np.zeros(len(subject))) for name in DOSING_ITEMS)
    records = np.zeros((len(subject), lane.ITEMS))
    records[:, : lane.DOSE] = np.column_stack([time, compartment, amt, rate, ii, addl, ss])
    records[:, lane.DOSE] = (evid == 1) | (evid == 4)
    records[:, lane.RESET] = (evid == 3) | (evid == 4) | (np.diff(subject, prepend=-1) != 0)
    records[:, lane.FRESH], records[:, lane.OBSERVE] = 1.0, lane.REPORT
    _check(records)
    return Schedule(records, subject, int(subject[-1]) + 1)


class BadRecord(InputError):
    """A dosing record that cannot be carried out. The caller knows where `record` came from."""

    def __init__(self, problem: str, record: int) -> None:
        super().__init__(problem)
        self.record = record


def _check(records: Floats) -> None:
    time, _, amt, rate, ii, addl, ss, dose, reset = records[:, : lane.EMPTY].T
    dose = dose != 0
    modelled = (rate == lane.MODELLED_RATE) | (rate == lane.MODELLED_DURATION)
    faults = {
        "a time or dosing item is missing or not finite": ~np.isfinite(records[:, : lane.DOSE]).all(axis=1),
        "time goes backwards without a reset (EVID 3 or 4)": (time < np.roll(time, 1)) & (reset == 0),
        "AMT, II and ADDL cannot be negative": dose & ((amt < 0) | (ii < 0) | (addl < 0)),
        "RATE must be 0, positive, -1 or -2": dose & (rate < 0) & ~modelled,
        "ADDL must be a whole number": dose & (addl != np.round(addl)),
        f"ADDL is above the limit of {MAX_ADDL:,}": dose & (addl > MAX_ADDL),
        "additional and steady-state doses need II above 0": dose & (ii == 0) & (amt > 0) & (addl + ss > 0),
    }
    for problem, where in faults.items():
        if where.any():
            raise BadRecord(problem, int(where.argmax()))
