"""Times as numbers, and time after dose."""

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats, Ints, Mask
from ruvcheck.tables.formats import cells
from ruvcheck.tables.roles.rows import Records

_OVERLAPPING_SERIES = 8
_CLOCK = r"^(\d+):(\d\d)(?::(\d\d(?:\.\d*)?))?$"


def in_hours(column: pl.Series) -> pl.Series:
    """Clock times, durations and ISO dates with times as hours. Other columns only lose infinite values."""
    if column.dtype == pl.String and column.str.contains(":", literal=True).any():
        parts = column.str.extract_groups(_CLOCK).struct.unnest().cast(pl.Float64)
        hours = parts[:, 0] + parts[:, 1] / 60 + parts[:, 2].fill_null(0) / 3600
        if hours.null_count() == column.null_count():
            return hours.alias(column.name)
        spelled = column.str.replace("T", " ").str.replace(r"( \d+:\d\d)Z?$", "${1}:00").str.strip_suffix("Z")
        stamps = spelled.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
        column = stamps if stamps.null_count() == column.null_count() else column
    if column.dtype == pl.Time:
        return column.cast(pl.Int64) / 3.6e12
    if column.dtype in (pl.Date, pl.Datetime):
        column = column.cast(pl.Datetime("us"))
        column = column - column.min()
    if column.dtype.is_float() and (endless := column.is_infinite()).any():
        return column.set(endless.fill_null(False), None)
    return column.dt.total_milliseconds() / 3.6e6 if column.dtype == pl.Duration else column


def time_after_dose(records: Records) -> Floats | None:
    """Each record's time since its subject's last dose, NaN before the first. None if nothing tells it."""
    if (given := records.numbers("tad")) is not None:
        return given
    time = records.numbers("time")
    if time is None or not records.doses.any():
        return None
    order = _dosing_order(records, time)
    time, is_dose, subject = time[order], records.doses[order], records.subject[order]
    starts = np.diff(subject, prepend=-2) != 0
    if (evid := records.numbers("evid")) is not None:
        starts |= (evid[order] == 3) | (evid[order] == 4)
    start = _latest(starts)
    dose = _latest(is_dose)
    last = np.where(dose >= start, time[dose], np.nan)
    if "addl" in records.roles and "ii" in records.roles:
        extra, interval = (cells.numbers(records.column(role))[order] for role in ("addl", "ii"))
        last = np.fmax(
            last, _last_additional(time, is_dose & (extra > 0) & (interval > 0), extra, interval, start)
        )
    tad = np.empty(len(time))
    with np.errstate(invalid="ignore"):
        tad[order] = np.where(time >= last, time - last, np.nan)
    return tad


def _dosing_order(records: Records, time: Floats) -> Ints | slice:
    """Records by subject, and by time too unless they are in NONMEM's order, where time may start again."""
    evid = records.numbers("evid")
    if records.fit.subject_runs:
        return slice(None)
    if evid is not None and ((evid == 3) | (evid == 4)).any():
        return np.argsort(records.subject, kind="stable")
    step = np.diff(records.subject)
    in_order = ((step > 0) | ((step == 0) & (time[1:] >= time[:-1]))).all()
    return slice(None) if in_order else np.lexsort((time, records.subject))


def _latest(marked: Mask) -> Ints:
    """For each row, the last marked row at or before it, or -1."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), -1))


def _last_additional(time: Floats, has_series: Mask, extra: Floats, interval: Floats, start: Ints) -> Floats:
    """The time of the last ADDL dose. A sample at a dose's own time is a trough, so that dose is skipped."""
    latest, last = _latest(has_series), np.full(len(time), np.nan)
    rows, series = np.arange(len(time)), latest
    for _ in range(_OVERLAPPING_SERIES):
        own = series >= start[rows]
        rows, series = rows[own], series[own]
        with np.errstate(invalid="ignore"):
            given = np.ceil((time[rows] - time[series]) / interval[series] - 1e-9) - 1
        last[rows] = np.fmax(last[rows], time[series] + np.clip(given, 0, extra[series]) * interval[series])
        series = np.where(series > 0, latest[series - 1], -1)
    return last
