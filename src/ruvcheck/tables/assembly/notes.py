"""What users should know of how a table's subjects and observations were told."""

from collections.abc import Iterator

import numpy as np

from ruvcheck.core.errors import InputError
from ruvcheck.core.prose import counted
from ruvcheck.core.records import Remark
from ruvcheck.tables import names
from ruvcheck.tables.formats import cells
from ruvcheck.tables.messages import listing
from ruvcheck.tables.roles.rows import ALL_ZERO, UNFITTED, Records


def notes_on(records: Records) -> list[str]:
    notes, subjects = [], records.subjects
    has_observations = np.bincount(records.subject[records.observed], minlength=len(subjects)) > 0
    if not has_observations.all():
        who = subjects.filter(~has_observations).to_list()
        notes.append(
            f"Not counted, for having no observation: {counted(len(who), 'subject')} ({listing(who)})."
        )
    if UNFITTED in records.others:
        notes.append(
            "Some rows have a DV but none of NONMEM's residuals, so they were not fitted as measured. "
            "If they are censored, give --cens or --lloq, or the run's listing."
        )
    if ALL_ZERO in records.others and "evid" not in records.roles and not records.doses.any():
        notes.append(
            "With no EVID, MDV or AMT column, rows with the zeros that a dose row has were taken as doses. "
            "That can drop a true zero: add MDV to the table."
        )
    if (study := _study_that_splits_subjects(records)) is not None:
        notes.append(
            f"Some subjects appear under several values of {study}. If each study numbers its own, "
            "give --subject a column that is unique."
        )
    if _is_split_by_route(records):
        notes.append(
            "Endpoints were split by CMT, though no subject has two. If they are one quantity, "
            "give --endpoint-column none."
        )
    if (
        records.fit.subject_runs
        and records.merged is None
        and (n_recurring := int(subjects.str.ends_with(")").sum()))
    ):
        notes.append(
            f"IDs recur. As in NONMEM, each of {counted(n_recurring, 'later run')} is a subject of its own."
        )
    return notes


def _study_that_splits_subjects(records: Records) -> str | None:
    studies = [c for c in records.frame.columns if names.key(c) in ("study", "studyid", "stud", "trial")]
    if not studies or records.fit.subject_runs or records.frame[studies[0]].has_nulls():
        return None
    return None if records.is_of_subjects(cells.factorize(records.frame[studies[0]])[0]) else studies[0]


def _is_split_by_route(records: Records) -> bool:
    if names.key(records.roles.get("endpoint", "")) != "cmt" or len(records.endpoints[1]) < 2:
        return False
    return records.is_of_subjects(records.endpoints[0])


def rounded_ids(records: Records, named: bool) -> Iterator[Remark]:
    """`named` is whether the user chose the subject's column, and so vouches for it."""
    if not (digits := records.digits_cut_from(records.column("subject"))):
        return
    rounded = f"IDs above {10**digits - 1} are rounded to {digits} digits in this table"
    cure = "give the run's listing, or write the table with FORMAT=s1PE15.8"
    if "time" not in records.roles and not named:
        raise InputError(
            f"{rounded}, and without TIME merged subjects cannot be parted: {cure}. "
            f"If none have merged, give --subject {records.roles['subject']}"
        )
    brief = "rounded IDs were parted where time starts again"
    if records.merged is None:
        brief = "rounded IDs may have merged subjects"
    yield Remark(kind="rounded_ids", brief=brief, message=f"{rounded}, and {brief}: {cure}.")
