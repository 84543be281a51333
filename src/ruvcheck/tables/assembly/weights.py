"""Prespecified subject weights, from a column or a mapping."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.errors import InputError
from ruvcheck.tables.formats import cells
from ruvcheck.tables.messages import listing
from ruvcheck.tables.roles.rows import Records


def subject_weights(records: Records, given: object, rows: Ints) -> Floats | None:
    """The weight on each of `rows`. A column needs a subject's weight on one of its records only."""
    if isinstance(given, Mapping):
        lowest = highest = _from_mapping(given, records.subjects)
    elif "weight" in records.roles:
        known = np.flatnonzero(records.subject >= 0)
        values, subject = records.values("weight", known), records.subject[known]
        # Dose rows often hold a filler, so they count only for subjects whose observations have no weight.
        lowest, highest = _range(values, subject, len(records.subjects), records.observed[known])
        spare = _range(values, subject, len(records.subjects), ~records.observed[known])
        lowest, highest = np.where(np.isnan(lowest), spare, (lowest, highest))
    else:
        return None
    judged = np.bincount(records.subject[rows], minlength=len(lowest)) > 0
    for fault, cure in (
        (np.isnan(lowest), "is missing for subject {}: give one for every subject, 0 to leave it out"),
        (
            (lowest < 0) | np.isinf(highest),
            "is negative or infinite for subject {}: give a finite one of 0 or more",
        ),
        (lowest < highest, "varies within subject {}: give one prespecified weight for each subject"),
    ):
        if (fault & judged).any():
            raise InputError("the weight " + cure.format(listing(records.subjects.filter(fault & judged), 5)))  # type: ignore[arg-type]
    if not lowest[judged].any():
        raise InputError("every subject's weight is 0: give at least one a weight above 0")
    return lowest[records.subject[rows]]


def _range(values: Any, subject: Ints, n_subjects: int, use: Any) -> tuple[Floats, Floats]:
    lowest, highest = np.full((2, n_subjects), np.nan)
    np.fmin.at(lowest, subject[use], values[use])
    np.fmax.at(highest, subject[use], values[use])
    return lowest, highest


def _from_mapping(given: Mapping[Any, float], subjects: pl.Series) -> Floats:
    try:
        weights = np.array([*given.values(), np.nan], float)
    except (TypeError, ValueError):
        raise InputError("weights must map each subject to a number") from None
    labels = cells.as_labels(pl.Series([str(label) for label in given], dtype=pl.String))
    if not labels.is_unique().all():
        raise InputError("weights name a subject twice: give one weight for each subject")
    return weights[cells.matched(subjects, labels)]
