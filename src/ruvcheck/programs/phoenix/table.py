"""The residuals that Phoenix NLME writes."""

import re
from dataclasses import replace
from itertools import takewhile

import polars as pl

from ruvcheck.tables import names
from ruvcheck.tables.fit import Fit
from ruvcheck.tables.formats import cells


def from_phoenix(frame: pl.DataFrame, fit: Fit) -> tuple[pl.DataFrame, Fit]:
    scenario = names.spelled(frame.columns, "Scenario")
    roles: dict[str, str | None] = {"replicate": scenario} if scenario else {}
    # Weight is the inverse variance here.
    own = [
        c for c in frame.columns if names.may_be_covariate(c) and names.key(c) not in ("scenario", "weight")
    ]
    levels = _subject_levels(frame, own)
    if len(levels) > 1:
        labels = pl.DataFrame([cells.as_labels(frame[column]) for column in levels])
        frame = frame.with_columns(
            labels.select(_subject=pl.concat_str(pl.all(), separator="/", ignore_nulls=True))
        )
    if levels:
        roles["subject"] = levels[0] if len(levels) == 1 else "_subject"
    return frame, replace(
        fit, program="Phoenix NLME", roles=roles, covariates=tuple(c for c in own if c not in levels[-1:])
    )


def _subject_levels(frame: pl.DataFrame, own: list[str]) -> list[str]:
    """The columns that together spell a subject: ID1 to ID5 or their like, and sort columns before those."""
    columns = frame.columns
    ids = [c for c in columns if re.fullmatch(r"id[1-5]", names.key(c))] + names.candidates(
        columns, "subject"
    )[:1]
    leading = list(takewhile(lambda c: c in own + ids or names.key(c) in ("scenario", "column1"), columns))
    levels = [c for c in columns if c in ids or (c in own and c in leading)]
    n_labels = {c: cells.as_labels(frame[c].unique()).drop_nulls().n_unique() for c in levels}
    return [c for c in levels if n_labels[c] > 1] or [c for c in levels if n_labels[c]][-1:]
