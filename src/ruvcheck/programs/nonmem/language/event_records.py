"""The data set's records as PREDPP's events."""

import numpy as np

from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.errors import Unusable
from ruvcheck.engine.kernels import lane
from ruvcheck.engine.schedule import DOSING_ITEMS, BadRecord, Schedule, schedule
from ruvcheck.programs.nonmem.language.code_records import Code
from ruvcheck.programs.nonmem.language.equations import OBSERVED
from ruvcheck.programs.nonmem.language.predpp import Kinetics
from ruvcheck.programs.nonmem.outputs.dataset import DataSet


def compartments(data: DataSet, kinetics: Kinetics) -> Ints:
    """The number of the compartment that each record doses, observes or switches."""
    number, evid = np.abs(data.column("CMT")), data.column("EVID")
    dosed = (evid == 1) | (evid == 4)
    number = np.where(np.isin(number, (100, 1000)) & (number > kinetics.n), kinetics.n + 1, number)
    number = np.where(
        (number == 0) | (evid == 3),
        np.where(dosed, kinetics.default_dose, kinetics.default_observation),
        number,
    )
    if (wrong := ~(number <= kinetics.n + 1 - dosed) | (number != np.floor(number))).any():
        at = int(wrong.argmax())
        raise Unusable(
            f"{data.where(at)}: CMT is {number[at]:g}, but the model has {kinetics.n} compartments"
        )
    return number.astype(np.int64)


def supplied_items(data: DataSet, kinetics: Kinetics) -> dict[str, Floats]:
    """What NONMEM and PREDPP tell the code about each record, beside its data."""
    place = np.arange(data.frame.height)
    within = place - data.first[data.individual]
    new_individual = np.where(within > 0, 2, np.minimum(place, 1))
    items = {
        "NEWIND": new_individual,
        "NEWL2": 2
        - ((np.diff(data.column("L2"), prepend=np.nan) != 0) | (within == 0) | ("L2" not in data.frame)),
        "NIREC": data.individual + 1,
        "NDREC": within + 1,
        "LIREC": np.bincount(data.individual)[data.individual],
    }
    if kinetics.n:
        evid, predicted = data.column("EVID"), np.abs(data.column("PCMT"))
        predicted = np.where(
            (predicted >= 1) & (predicted <= kinetics.n + 1), predicted, kinetics.default_observation
        )
        items["A_0FLG"] = (within == 0) | (evid == 3) | (evid == 4)
        items[OBSERVED] = np.where(evid == 0, compartments(data, kinetics), np.floor(predicted))
    return {name: values.astype(float) for name, values in items.items()}


def event_schedule(data: DataSet, model: Code) -> Schedule:
    kinetics = model.kinetics
    if not kinetics.n:
        return schedule(data.individual, {}, np.zeros(data.frame.height, np.int64))
    number = compartments(data, kinetics)
    try:
        plan = schedule(data.individual, {name: data.column(name) for name in DOSING_ITEMS}, number - 1)
    except BadRecord as bad:
        raise Unusable(f"{data.where(bad.record)}: {bad}") from None
    records = plan.records
    records[:, lane.EMPTY] = _switches(
        data, number, {*kinetics.initially_off, kinetics.n + 1}, records[:, lane.RESET]
    )
    if model.pk_calls >= 0:
        new_time = (np.diff(records[:, lane.TIME], prepend=np.nan) != 0) & (model.pk_calls == 0)
        records[:, lane.FRESH] = (
            new_time | (records[:, lane.RESET] != 0) | np.isin(data.column("CALL"), (2, 3))
        )
    return plan


def _switches(data: DataSet, number: Ints, initially_off: set[int], resets: Floats) -> Floats:
    """A compartment is emptied when it is switched off, and again when it is next switched on."""
    given, evid = data.column("CMT"), data.column("EVID")
    switchable = np.isin(number, [*initially_off, *number[given < 0]])
    empty, period, off, current = np.zeros(len(number)), np.cumsum(resets), set(), 0
    for at in np.flatnonzero(
        switchable & ((given < 0) | ((evid == 2) & (given > 0)) | (evid == 1) | (evid == 4))
    ):
        if period[at] != current:
            current, off = period[at], set(initially_off)
        if given[at] < 0:
            empty[at] = lane.EMPTY_AFTER
            off.add(number[at])
        elif number[at] in off:
            empty[at] = lane.EMPTY_BEFORE
            off.remove(number[at])
    return empty
