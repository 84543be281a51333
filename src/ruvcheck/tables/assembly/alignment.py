"""Matching the rows of two tables of one study. Subject and time are no key, so rows go by position."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.tables.formats import cells
from ruvcheck.tables.roles.rows import Records

_PRINTED_TIME = 1e-3


@dataclass(frozen=True)
class Design:
    """Some rows of a table, with what identifies them."""

    rows: Ints
    subject: Ints
    time: Floats | None = None
    copy: Ints | None = None

    def at(self, rows: Ints) -> "Design":
        time, copy = (None if values is None else values[rows] for values in (self.time, self.copy))
        return Design(self.rows[rows], self.subject[rows], time, copy)  # type: ignore[arg-type]

    def ordered(self, by_time: bool) -> "Design":
        keys = [key for key in (self.time if by_time else None, self.subject, self.copy) if key is not None]
        return self.at(np.lexsort(keys))


def align(base: Design, other: Design, n_copies: int = 1) -> tuple[Ints, Ints] | None:
    """Rows of `other` and the row of `base` that each repeats, or None unless each copy repeats them all."""
    if not len(base.rows) or len(other.rows) != n_copies * len(base.rows):
        return None
    timed = base.time is not None and other.time is not None
    for by_time in (False, True) if timed else (False,):
        mine, theirs = base.ordered(by_time), other.ordered(by_time)
        if _same(mine, theirs, n_copies):
            return theirs.rows, np.tile(mine.rows, n_copies)
    return None


def _same(mine: Design, theirs: Design, n_copies: int) -> bool:
    if not (theirs.subject.reshape(n_copies, -1) == mine.subject).all():
        return False
    if theirs.copy is not None and np.ptp(theirs.copy.reshape(n_copies, -1), axis=1).any():
        return False
    if mine.time is None or theirs.time is None:
        return True
    times = theirs.time.reshape(n_copies, -1)
    return bool(np.isclose(times, mine.time, rtol=_PRINTED_TIME, atol=_PRINTED_TIME, equal_nan=True).all())


def design_of(records: Records, subjects: pl.Series | None = None) -> Design:
    """All of a table's records. Their subjects are numbered as in `subjects`, another table's labels."""
    subject = records.subject
    if subjects is not None:
        subject = np.append(cells.matched(records.subjects, subjects), -1)[subject]
    return Design(np.arange(records.frame.height), subject, records.numbers("time"), records.copy)


def align_some(base: Design, other: Design) -> tuple[Ints, Ints] | None:
    """As `align`, for copies that may each lack some rows. The rest are matched by their times."""
    if base.time is None or other.time is None or other.copy is None or not len(other.rows):
        return None
    times = np.unique(base.time)
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, other.time)
    mine = base.subject * len(times) + np.searchsorted(times, base.time)
    theirs = other.subject * len(times) + nearest
    order = np.argsort(mine, kind="stable")
    place = np.searchsorted(mine[order], theirs) + cells.occurrence(
        theirs * (other.copy.max() + 1) + other.copy
    )
    if place.max() >= len(mine) or (mine[order[place]] != theirs).any():
        return None
    on_time = np.allclose(times[nearest], other.time, rtol=_PRINTED_TIME, atol=_PRINTED_TIME)
    return (other.rows, base.rows[order[place]]) if on_time else None
