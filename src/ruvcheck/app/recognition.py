"""Which program wrote a table, told from its columns, and what follows from that."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from ruvcheck.core.errors import InputError
from ruvcheck.programs.nlmixr2.table import from_nlmixr2, is_nlmixr2
from ruvcheck.programs.nonmem.lone_table import from_nonmem
from ruvcheck.programs.phoenix.table import from_phoenix
from ruvcheck.programs.pumas.table import from_pumas, pumas_outputs
from ruvcheck.tables import names
from ruvcheck.tables.fit import Fit
from ruvcheck.tables.formats.grid import Grid
from ruvcheck.tables.options import ReadOptions


def recognise(table: Grid, path: Path | None, options: ReadOptions) -> tuple[pl.DataFrame, Fit]:
    """The table's records, and what their program tells about them."""
    frame, keys = table.frame, {names.key(column) for column in table.frame.columns}
    fit = Fit(name=path.name if path else "data frame", inputs=(path,) if path else ())
    if table.fit:
        return frame, replace(table.fit, name=fit.name, inputs=fit.inputs)
    if {"lp__", ".draw"} & set(frame.columns) and not names.usual(frame.columns, "subject"):
        raise InputError(
            "holds posterior draws: give the data set instead, this file as --posterior, "
            "and its variables as --posterior-pred and --posterior-sd"
        )
    if table.nonmem:
        return from_nonmem(table, fit, options)
    if {"ivar", "iwres"} <= keys or {"obsname", "iwres", "whichreset"} <= keys:
        return from_phoenix(frame, fit)
    if (outputs := pumas_outputs(frame.columns)) and not keys & {"iwres", "iwre"}:
        return from_pumas(frame, outputs, fit, options)
    if is_nlmixr2(frame.columns):
        return from_nlmixr2(frame, fit)
    if [names.key(column) for column in frame.columns[-3:]] == ["pred", "res", "wres"]:
        return frame, replace(fit, program="NONMEM", rounded_ids=True)  # saved again, without its title
    for program, marks in ("saemix", {"ppred", "ipred"}), ("nlme", {"fitted1"}), ("Pumas", {"wresapprox"}):
        if marks <= keys:
            return frame, replace(fit, program=program)
    return frame, fit
