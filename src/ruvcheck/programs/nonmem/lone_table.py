"""A NONMEM table that comes without its run."""

from dataclasses import replace

import numpy as np
import polars as pl

from ruvcheck.tables import names
from ruvcheck.tables.fit import Fit
from ruvcheck.tables.formats import cells
from ruvcheck.tables.formats.grid import Grid
from ruvcheck.tables.options import ReadOptions

SUBPROBLEM = "sub-problem"


def from_nonmem(table: Grid, fit: Fit, options: ReadOptions) -> tuple[pl.DataFrame, Fit]:
    """Runs of IDs are subjects, unless the table was sorted by time or another column names the subject."""
    time = names.usual(table.frame.columns, "time")
    start = cells.numbers(table.frame[time].head(10_000)) if time else np.zeros(1)
    is_sorted = bool((start[1:] >= start[:-1]).all() and start[-1] > start[0])
    by_runs = not is_sorted and names.key(options.subject or "id") == "id"
    fit = replace(fit, program="NONMEM", subject_runs=by_runs, rounded_ids=True)
    if table.block is None:
        return table.frame, fit
    return table.frame.with_columns(pl.Series(SUBPROBLEM, table.block + 1)), replace(
        fit, roles={"replicate": SUBPROBLEM}
    )
