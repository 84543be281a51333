"""Which column of a table plays which role."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats
from ruvcheck.core.errors import InputError
from ruvcheck.tables import names
from ruvcheck.tables.fit import Fit
from ruvcheck.tables.formats.cells import numbers
from ruvcheck.tables.messages import listing, shown
from ruvcheck.tables.options import COLUMN_OPTIONS, ReadOptions, flag

TABLE_RECORD = "$TABLE ID TIME DV MDV EVID PRED IPRED IWRES NOPRINT ONEHEADER FILE=sdtab1"
_SAMPLE_ROWS = 2000
_OPTIONAL = ("time", "tad", "pred", "cens", "limit", "endpoint", "draw", "replicate")


def by_name(columns: list[str], given: Mapping[str, str | None]) -> dict[str, str]:
    """The roles that are given, and the rest by their usual names."""
    roles = {role: column for role, column in given.items() if column is not None}
    free = [column for column in columns if column not in roles.values()]
    for role in names.ROLES:
        if role not in given and (column := names.usual(free, role)):
            roles[role] = column
    return roles


def named_roles(columns: list[str], options: ReadOptions) -> dict[str, str | None]:
    """The columns that the user named, as far as they are there. "none" turns a role off."""
    found = {role: names.spelled(columns, name) for role, name in options.named_columns.items()}
    off = [role for role, name in options.named_columns.items() if name == "none" and role in _OPTIONAL]
    return dict.fromkeys(off) | {role: column for role, column in found.items() if column}


def provisional_roles(frame: pl.DataFrame, options: ReadOptions, fit: Fit) -> dict[str, str]:
    """Roles by name alone, for a table that may yet gain columns."""
    return by_name(frame.columns, {**fit.roles, **named_roles(frame.columns, options)})


def given_roles(columns: list[str], options: ReadOptions, fit: Fit) -> dict[str, str | None]:
    """The program's roles, overruled by the user's. A named column that is absent is an error."""
    named = named_roles(columns, options)
    elsewhere = {"draw": options.draws, "replicate": options.simulations}
    for role, name in options.named_columns.items():
        if role not in named and elsewhere.get(role) is None:
            there = listing(columns, 40)
            raise InputError(f"has no column {shown(name)} for {flag(COLUMN_OPTIONS[role])}: it has {there}")
    return {**fit.roles, **named}


def find_roles(frame: pl.DataFrame, options: ReadOptions, fit: Fit) -> dict[str, str]:
    """The column of each role in a tidy frame."""
    given = given_roles(frame.columns, options, fit)
    roles = by_name(frame.columns, given)
    if "subject" not in roles:
        raise missing("subject", "name it with --subject", frame.columns, fit)
    _refuse_twins(frame.columns, roles, given)
    rebuilt = not options.iwres and (options.declared_error or given.get("sd"))
    if "ipred" not in given and not rebuilt and (partner := _partner(frame.columns, roles.get("iwres", ""))):
        roles["ipred"] = partner
    if "dv" not in given:
        roles.pop("dv", None)
        if dv := _find_dv(frame.head(_SAMPLE_ROWS), roles, fit):
            roles = {role: column for role, column in roles.items() if column != dv} | {"dv": dv}
    return roles


def _partner(columns: list[str], residual: str) -> str | None:
    """The prediction that a residual goes with, where a table has one at the mode and one at the mean."""
    key = names.key(residual)
    for column in names.candidates(columns, "ipred"):
        if key.startswith("ciwres") and names.key(column).startswith("ci"):
            return column
        if key.startswith("indwres") and names.key(column).endswith(key.removeprefix("indwres")):
            return column
    return None


def missing(what: str, cure: str, columns: list[str], fit: Fit | None) -> InputError:
    if fit and fit.program == "NONMEM":
        cure += f". Or give the whole run with its data set, or add this line to the model: {TABLE_RECORD}"
    return InputError(f"has no {what} column (it has {listing(columns, 40)}): {cure}")


def _refuse_twins(columns: list[str], roles: dict[str, str], given: Mapping[str, object]) -> None:
    for role in ("iwres", "ipred"):
        if role not in given and (twin := f"{roles.get(role)}_2") in columns:
            raise InputError(
                f"has two different columns named {roles[role]}: "
                f"choose with --{role} {roles[role]} for the first or --{role} {twin} for the second"
            )


def _find_dv(sample: pl.DataFrame, roles: dict[str, str], fit: Fit) -> str | None:
    """The column that the residuals were taken from, or else the one with the best usual name."""
    # An amount may be what was measured, as in urine.
    free = [c for c in sample.columns if c not in roles.values() or names.key(c) == "amount"]
    # SAS numbers its rows as Obs, and in NONMEM Y is a prediction.
    named = [c for c in names.candidates(free, "dv") if names.key(c) != "obs" or not counts_rows(sample[c])]
    named = [c for c in named if names.key(c) != "y" or fit.program != "NONMEM"]
    if [names.key(column) for column in named] == ["dv"]:
        return named[0]
    for prediction, residual in ("ipred", "ires"), ("ipred", "iwres"), ("pred", "res"):
        if prediction in roles and residual in roles:
            f, r = numbers(sample[roles[prediction]]), numbers(sample[roles[residual]])
            found = [c for c in dict.fromkeys(named + free) if _deviates_as(numbers(sample[c]), f, r)]
            if found and (found[0] in named or len(found) == 1):
                return found[0]
    return named[0] if named else None


def counts_rows(column: pl.Series) -> bool:
    start = numbers(column.head(50))
    return len(start) > 10 and bool((np.diff(start) == 1).all())


def _deviates_as(values: Floats, prediction: Floats, residual: Floats) -> bool:
    rows = np.isfinite(values) & np.isfinite(prediction) & np.isfinite(residual) & (residual != 0)
    above = residual[rows] > 0
    if min(above.sum(), (~above).sum()) < 3:
        return False
    return bool(np.mean((values[rows] > prediction[rows]) == above) > 0.98)
