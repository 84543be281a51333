"""Joining a second table (--data) by subject, by row or by a key. The fit's rows never change."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Ints
from ruvcheck.core.errors import InputError
from ruvcheck.core.prose import counted
from ruvcheck.tables import names
from ruvcheck.tables.assembly.alignment import align, design_of
from ruvcheck.tables.fit import Fit
from ruvcheck.tables.formats import cells, files
from ruvcheck.tables.formats.identify import read_table
from ruvcheck.tables.messages import about, listing, shown
from ruvcheck.tables.options import ReadOptions
from ruvcheck.tables.roles.naming import by_name, provisional_roles
from ruvcheck.tables.roles.rows import Records
from ruvcheck.tables.roles.times import time_after_dose

_NEVER_JOINED_BY_SUBJECT = ("evid", "mdv", "amt", "addl", "ii", "cmt", "endpoint", "cens", "time", "dv")


def join_data(frame: pl.DataFrame, options: ReadOptions, fit: Fit) -> tuple[pl.DataFrame, Fit]:
    """The frame with the data's columns that it lacks."""
    path = Path(options.data).expanduser() if files.is_path(options.data) else None
    with about(path or "the data"):
        mine = Records(frame, provisional_roles(frame, options, fit), fit)
        theirs = _records(read_table(path or options.data).frame, mine, options)
        source, data, notes = _matching_rows(mine, theirs, options.data_key)
        if (source < 0).all():
            raise InputError("matches no row of the fit: check the subjects' labels, or give --data-key")
    held = {names.key(column) for column in frame.columns}
    twins = [theirs.roles.get(role) for role in ("subject", "time", "dv") if role in mine.roles]
    new = [c for c in data.columns if names.key(c) not in held and c not in frame and c not in twins]
    joined = gathered(data.select(new), source)
    if "subject" in mine.roles and (lost := (source < 0) & mine.observed).any():
        who = mine.subjects.gather(np.unique(mine.subject[lost])).to_list()
        notes.append(f"The joined data lack rows of {counted(len(who), 'subject')} ({listing(who)}).")
    fit = replace(
        fit,
        inputs=(*fit.inputs, *([path] if path else [])),
        roles={**fit.roles, **({"subject": mine.roles["subject"]} if "subject" in mine.roles else {})},
        covariates=None
        if fit.covariates is None
        else (*fit.covariates, *filter(names.may_be_covariate, new)),
        notes=(*fit.notes, *notes),
    )
    return frame.hstack(joined) if new else frame, fit


def gathered(frame: pl.DataFrame, source: Ints) -> pl.DataFrame:
    """The frame's rows at `source`, and nulls where that is -1."""
    return frame.select(pl.all().gather(pl.Series(source).replace(-1, None)))


def _records(data: pl.DataFrame, mine: Records, options: ReadOptions) -> Records:
    alike = {role: names.spelled(data.columns, mine.roles.get(role, "")) for role in ("subject", "time")}
    if options.subject:
        alike["subject"] = names.spelled(data.columns, options.subject) or alike["subject"]
    roles = by_name(data.columns, {role: column for role, column in alike.items() if column})
    keys = [names.spelled(data.columns, theirs) for _, theirs in _pairs(options.data_key or "")]
    labels = [column for column in (roles.get("subject"), *keys) if column and column != roles.get("time")]
    return Records(cells.tidy(data, keep=labels), roles, Fit(name="data"))


def _pairs(key: str) -> list[tuple[str, str]]:
    """The fit's and the data's name of each column in a key such as ID=USUBJID,TIME."""
    return [(part.partition("=")[0], part.rpartition("=")[2]) for part in key.split(",") if part.strip()]


def _matching_rows(mine: Records, theirs: Records, key: str | None) -> tuple[Ints, pl.DataFrame, list[str]]:
    """The data's row for each of the fit's (or -1), the columns that can be joined, and notes."""
    data = theirs.frame
    has_row = all(names.spelled(records.frame.columns, "row") for records in (mine, theirs))
    by_position = key is not None and key.lower() == "row" and not has_row
    if key and not by_position:
        return _by_key(mine, data, _pairs(key)), data, []
    if not by_position and "subject" in mine.roles and "subject" in theirs.roles:
        _refuse_rounded(mine, mine.column("subject"), theirs.column("subject"))
        by_label = replace(mine.fit, subject_runs=False, rounded_ids=False)
        return _by_subject_or_row(replace(mine, fit=by_label), theirs)
    if not by_position and "row" in mine.roles and mine.roles["row"] in data:
        return _by_key(mine, data, [(mine.roles["row"], mine.roles["row"])]), data, []
    if data.height != mine.frame.height:
        raise InputError(
            f"has {counted(data.height, 'row')} and the fit {mine.frame.height:,}, so they cannot be "
            "joined by row: name the columns that they share with --data-key"
        )
    return np.arange(data.height), data, [] if by_position else ["The data were joined row by row."]


def _by_subject_or_row(mine: Records, theirs: Records) -> tuple[Ints, pl.DataFrame, list[str]]:
    data, known = theirs.frame, np.flatnonzero(theirs.subject >= 0)
    first = np.full(len(theirs.subjects) + 1, -1)
    first[theirs.subject[known[::-1]]] = known[::-1]
    by_subject = np.append(first[cells.matched(mine.subjects, theirs.subjects)], -1)[mine.subject]
    if len(known) == len(theirs.subjects):
        return by_subject, data, []
    if (source := by_row(mine, theirs)) is not None:
        tad = time_after_dose(theirs) if not mine.doses.any() and "tad" not in theirs.roles else None
        return source, data if tad is None else data.with_columns(TAD=tad), []
    if "time" not in theirs.roles:
        twice = theirs.subjects[int(np.bincount(theirs.subject[known]).argmax())]
        raise InputError(
            f"has several rows for subject {shown(twice)}, so joining it would change the row count: "
            "give one row for each subject or for each row of the fit, or name a key with --data-key"
        )
    of_rows = {theirs.roles.get(role) for role in _NEVER_JOINED_BY_SUBJECT}
    as_first = gathered(data, first[theirs.subject])
    steady = [
        c
        for c in data.columns
        if c not in of_rows and data[c].gather(known).equals(as_first[c].gather(known))
    ]
    if steady == [theirs.roles["subject"]]:
        raise InputError(
            "does not line up with the fit's rows, so joining it would change the row count: "
            "name the columns that identify a row with --data-key"
        )
    varying = listing([column for column in data.columns if column not in steady])
    note = f"The data's rows do not line up with the fit's. To join {varying} too, give --data-key."
    return by_subject, data.select(steady), [note]


def by_row(mine: Records, theirs: Records) -> Ints | None:
    """The data's row for each of the fit's, where each subject's records, or observations, line up."""
    base, other = design_of(mine), design_of(theirs, mine.subjects)
    fitted, dv = other.subject >= 0, theirs.numbers("dv")
    measured = theirs.observed if dv is None else theirs.observed & np.isfinite(dv)
    for my_rows in (mine.subject >= 0, mine.observed):
        for their_rows in (fitted, fitted & theirs.observed, fitted & measured, fitted & ~theirs.doses):
            if found := align(base.at(np.flatnonzero(my_rows)), other.at(np.flatnonzero(their_rows))):
                source = np.full(mine.frame.height, -1)
                source[found[1]] = found[0]
                return source
    return None


def _refuse_rounded(records: Records, mine: pl.Series, theirs: pl.Series) -> None:
    """A key that the fit's table has rounded would match the wrong rows of the data."""
    if not (digits := records.digits_cut_from(mine)):
        return
    exact = pl.Series(cells.numbers(theirs.unique())).drop_nans().unique()
    if (exact.round_sig_figs(digits) != exact).any():
        raise InputError(
            f"cannot be joined by {shown(mine.name)}, which the fit's table has rounded to {digits} digits, "
            "so that it is not unique: write the table with FORMAT=s1PE15.8, give the run's listing, "
            "or give --data-key row if the rows correspond one to one"
        )


def _by_key(records: Records, data: pl.DataFrame, pairs: list[tuple[str, str]]) -> Ints:
    frame = records.frame
    mine, theirs = (_keys(table, [pair[side] for pair in pairs]) for side, table in enumerate((frame, data)))
    for own, other in pairs:
        columns = names.spelled(frame.columns, own), names.spelled(data.columns, other)
        _refuse_rounded(records, frame[columns[0] or own], data[columns[1] or other])
    rows = np.flatnonzero(theirs.is_not_null().to_numpy())
    theirs = theirs.drop_nulls()
    if (repeated := theirs.is_duplicated() & theirs.is_in(mine.implode())).any():
        raise InputError(
            f"has several rows for the key {shown(theirs.filter(repeated)[0])}, so joining it would "
            "change the row count: add a column to --data-key, or remove the repeats"
        )
    single = theirs.is_first_distinct()
    return np.append(rows[single.to_numpy()], -1)[cells.matched(mine, theirs.filter(single))]


def _keys(table: pl.DataFrame, wanted: list[str]) -> pl.Series:
    parts = {}
    for name in wanted:
        if (column := names.spelled(table.columns, name)) is None:
            raise InputError(f"--data-key {shown(name)} is not among {listing(table.columns, 40)}")
        parts[column] = cells.as_labels(table[column]).str.replace(r"^(-?\d+\.\d*[1-9])0+$", "${1}")
    return pl.DataFrame(parts).select(pl.concat_str(pl.all(), separator=", ")).to_series()
