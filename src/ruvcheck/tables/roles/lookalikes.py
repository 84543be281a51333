"""Columns that bear a role's usual name without playing it, such as W for weight and T for treatment.

Only columns that were found by name are doubted. What the user or the fitting program names is trusted.
"""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats
from ruvcheck.tables import names
from ruvcheck.tables.formats import cells
from ruvcheck.tables.roles.censoring import flags
from ruvcheck.tables.roles.rows import Records

_ENOUGH_ROWS = 10
_SAMPLE_ROWS = 5000
_SURELY_DV = ("dv", "lndv", "logdv", "ldv")


def better_subject(frame: pl.DataFrame) -> str | None:
    """The subject's column, where the one with the best name only numbers rows, or restarts in each study."""
    found = names.candidates(frame.columns, "subject")
    if len(found) < 2:
        return None
    count = {column: frame[column].n_unique() for column in found}
    usable = [c for c in found[1:] if not frame[c].has_nulls() and 1 < count[c] < frame.height]
    if count[found[0]] < frame.height:
        usable = [c for c in usable if names.key(c) == "usubjid" and count[c] > count[found[0]]]
    return next(iter(usable), None)


def settle_roles(records: Records, given: Mapping[str, str | None]) -> list[str]:
    """Correct the roles that do not bear on which records are observations. Returns the columns set free."""
    roles, freed = records.roles, []
    _swap_flag_and_limit(records, given)
    for role, is_lookalike in _TESTS.items():
        while role in roles and role not in given and is_lookalike(records):
            freed.append(roles.pop(role))
            taken = {*freed, *roles.values()}
            if other := names.usual([c for c in records.frame.columns if c not in taken], role):
                roles[role] = other
    if "endpoint" not in given:
        roles.pop("endpoint", None)
        if column := _endpoint_column(records):
            roles["endpoint"] = column
    return freed


def _observed(records: Records, role: str) -> Floats:
    return cells.numbers(records.column(role))[records.observed]


def _of_subjects(records: Records, role: str) -> bool:
    """Whether a column has one value for each subject, in a study with enough repeats to show it."""
    has_repeats = records.observed.sum() >= len(records.subjects) + _ENOUGH_ROWS
    return bool(has_repeats) and records.is_of_subjects(cells.numbers(records.column(role)))


def _beside_deviations(records: Records, role: str) -> tuple[Floats, Floats]:
    """A sample of a column's values and of DV − IPRED, where both are known and not 0."""
    if not {"dv", "ipred", role} <= records.roles.keys():
        return np.empty(0), np.empty(0)
    step = max(1, records.frame.height // _SAMPLE_ROWS)
    values, dv, ipred = (_observed(records, name)[::step] for name in (role, "dv", "ipred"))
    known = np.abs(values * (dv - ipred)) > 0
    return values[known], (dv - ipred)[known]


def _has_any(records: Records, roles: Collection[str]) -> bool:
    return any(role in records.roles for role in roles)


def _is_no_time(records: Records) -> bool:
    return names.key(records.roles["time"]) == "t" and _of_subjects(records, "time")


def _is_no_dv(records: Records) -> bool:
    """A dose level called CONC, or a category called Response. Beside no residual, DV is needed as it is."""
    if names.key(records.roles["dv"]) in _SURELY_DV or not _has_any(records, ("iwres", "cwres", "npde")):
        return False
    return bool(np.isnan(_observed(records, "dv")).all()) or _of_subjects(records, "dv")


def _is_no_residual(records: Records) -> bool:
    if names.key(records.roles["iwres"]) != "z":
        return False
    z, deviation = _beside_deviations(records, "iwres")
    if len(z) >= _ENOUGH_ROWS:
        return bool(0.1 < np.mean(z * deviation > 0) < 0.9)
    return _has_any(records, ("cwres", "npde")) and _of_subjects(records, "iwres")


def _is_no_sd(records: Records) -> bool:
    """Whole numbers, or a value for each subject, may be a flag, a study day or a weight as well as an SD."""
    values = _observed(records, "sd")
    values = values[np.isfinite(values)]
    if not len(values) or np.mean(values > 0) <= 0.5:
        return True
    whole, varies = bool((values == np.round(values)).all()), np.ptp(values) > 0
    if not (whole or (varies and _of_subjects(records, "sd"))):
        return False
    sd, deviation = _beside_deviations(records, "sd")
    if not len(sd) or (values.min(), values.max()) == (0, 1):
        return True
    size = np.median(np.abs(deviation / sd))
    if "iwres" in records.roles:
        z = _beside_deviations(records, "iwres")[0]
        return not (len(z) and np.isclose(size, np.median(np.abs(z)), rtol=0.05))
    if whole and _has_any(records, ("cwres", "npde")):
        return True
    return bool(varies and len(sd) >= _ENOUGH_ROWS and not 0.25 < size < 2)


def _is_no_flag(records: Records) -> bool:
    """A time to event is censored for a whole subject, whose concentrations are as high as anyone's."""
    if "dv" not in records.roles or not names.key(records.roles["cens"]).startswith("cens"):
        return False
    flagged, dv = _observed(records, "cens") > 0, _observed(records, "dv")
    held, measured = (dv[rows & np.isfinite(dv)] for rows in (flagged, ~flagged))
    if not (len(held) and len(measured) and _of_subjects(records, "cens")):
        return False
    return bool(len(np.unique(held)) > 3 and held.max() > np.median(measured))


_TESTS: dict[str, Callable[[Records], bool]] = {
    "time": _is_no_time,
    "dv": _is_no_dv,
    "iwres": _is_no_residual,
    "sd": _is_no_sd,
    "cens": _is_no_flag,
}


def _swap_flag_and_limit(records: Records, given: Collection[str]) -> None:
    """LOQ and BLQ each name a flag in some data sets and a limit in others."""
    roles = records.roles
    for role in "cens", "limit":
        if role in roles and role not in given:
            column = records.column(role).filter(records.observed)
            found = flags(column)
            varies = found is not None and not found.all()
            if role == "cens" and not varies and column.dtype.is_numeric() and column.n_unique() <= 3:
                roles.setdefault("limit", roles.pop(role))
            elif role == "limit" and varies and "cens" not in roles and column.max() == 1:
                roles["cens"] = roles.pop(role)


def _endpoint_column(records: Records) -> str | None:
    """The first usual column that splits the observations. CMT does so only where nothing else does."""
    usual, naming = names.candidates(records.frame.columns, "endpoint"), []
    for name in usual + names.candidates(records.frame.columns, "cmt"):
        index, labels = cells.factorize(records.frame[name].filter(records.observed))
        if len(labels) == 1 and name in usual and (index >= 0).all():
            naming.append(name)
        # CMT is also short for comment. A column that differs on most rows numbers the observations.
        is_comment = name not in usual and np.mean(index < 0) > 0.5
        if not 1 < len(labels) <= max(10, len(index) // 2) or is_comment:
            continue
        if not (names.key(name) in ("obsid", "observationid") and _numbers_samples(records, name, labels)):
            return name
    return next(iter(naming), None)


def _numbers_samples(records: Records, name: str, labels: pl.Series) -> bool:
    pairs = pl.DataFrame({"subject": records.subject, "label": records.frame[name]}).filter(records.observed)
    return len(labels) > 2 and pairs.n_unique() == pairs.height
