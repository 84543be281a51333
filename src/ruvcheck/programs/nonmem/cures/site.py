"""What new error code needs to know of the place where it goes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ruvcheck.core.cure import Cut, Grouping
from ruvcheck.core.study import Endpoint

Conditions = tuple[str, ...]
"""Tests that all hold."""
Statement = tuple[Conditions, str]
NEVER = "1E30"
REMARK = "; ruvcheck: "
"""Begins a comment that goes when its code goes."""


class OwnError(NamedTuple):
    """The run's own residual error, where `conditions` hold."""

    conditions: Conditions
    sd: str
    noise: str | None = None
    """The error itself, unless it is `sd` times an EPS of variance 1."""


@dataclass(frozen=True)
class Site:
    """That of a model whose code is not at hand. In all code, @ ends a new name that is yet to be chosen."""

    endpoint: Endpoint
    columns: Mapping[str, str]
    """As in `Study`."""

    @property
    def log_unit(self) -> float:
        """The natural logarithm of the base, if DV holds logarithms; otherwise 0."""
        return self.endpoint.log_unit * self.endpoint.logged

    def selection(self) -> tuple[list[Statement], Conditions]:
        """Any lines that pick out the endpoint, and its conditions."""
        return [], ()

    def observed(self) -> Conditions:
        return ("MDV.EQ.0",)

    def name(self, usual: str) -> str:
        """Of W or IWRES."""
        return usual

    def prediction(self) -> tuple[list[Statement], str]:
        if not self.log_unit:
            return [((), "IPRED = F")], "IPRED"
        return [((), "IPRED = 0"), (("F.GT.0",), f"IPRED = {log_function(self.log_unit)}(F)")], "IPRED"

    def own_error(self) -> list[OwnError]:
        return [OwnError((), "YOUR_SD")]

    def flags(self) -> list[Statement]:
        """Lines that leave F_FLAG above 0 on censored rows alone."""
        if not self.endpoint.censored.any():
            return []
        flagged = f"{label(self.columns.get('cens'), 'CENS')}.NE.0"
        return [((), "F_FLAG = 0"), ((flagged,), "F_FLAG = 1")]

    def limit(self) -> tuple[str, int]:
        """The limit of the censored rows in the units of DV, and their F_FLAG."""
        limit = self.endpoint.limit
        values = np.zeros(0) if limit is None else np.unique(limit[self.endpoint.censored])
        return number(values[0]) if len(values) == 1 and np.isfinite(values[0]) else "LLOQ", 1

    def time(self) -> str:
        return "TIME"

    def clock(self, cut: Cut) -> tuple[list[Statement], str]:
        if cut.axis == "time":
            return [], self.time()
        if "tad" in self.columns:
            return [], label(self.columns["tad"], "TAD")
        dosed = "EVID.EQ.1.OR.EVID.EQ.4" if "evid" in self.columns else "AMT.GT.0"
        return time_after_dose(dosed, "evid" in self.columns, {"addl", "ii"} <= set(self.columns)), "TAD@"

    def group_item(self, grouping: Grouping) -> str:
        return label(grouping.column, "GROUP")


def time_after_dose(dosed: str, resets: bool, additional: bool) -> list[Statement]:
    """No row is early before the first dose, and a sample at an additional dose's time is a trough."""
    new = ("NEWIND.NE.2" + ".OR.EVID.GE.3" * resets,)
    lines: list[Statement] = [(new, f"TDOSE@ = -{NEVER}")]
    lines += [(new, "TFIRST@ = 0"), (new, "NEXTRA@ = 0"), (new, "TAU@ = 1")] * additional
    lines.append(((dosed,), "TDOSE@ = TIME"))
    if additional:
        series, last = ("ADDL.GT.0", "II.GT.0"), "TFIRST@ + NGIVEN@*TAU@"
        lines += [(series, "TFIRST@ = TIME"), (series, "NEXTRA@ = ADDL"), (series, "TAU@ = II")]
        lines += [
            ((), "NGIVEN@ = INT((TIME - TFIRST@)/TAU@ - 1E-9)"),
            (("NGIVEN@.GT.NEXTRA@",), "NGIVEN@ = NEXTRA@"),
            (("NGIVEN@.GT.0", f"{last}.GT.TDOSE@"), f"TDOSE@ = {last}"),
        ]
    return [*lines, ((), "TAD@ = TIME - TDOSE@")]


def label(column: str | None, otherwise: str) -> str:
    """The column's name, if NM-TRAN can take it."""
    return column.upper() if column and re.fullmatch(r"[A-Za-z]\w{0,19}", column, re.ASCII) else otherwise


def log_function(unit: float) -> str:
    return "LOG" if unit == 1 else "LOG10"


def number(value: float, digits: int = 15) -> str:
    return f"{value:.{digits}g}".upper()
