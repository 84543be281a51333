"""Which observations are censored, and under what limit of quantification."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats, Ints, Mask
from ruvcheck.core.errors import InputError
from ruvcheck.core.prose import counted
from ruvcheck.tables.formats import cells
from ruvcheck.tables.messages import shown
from ruvcheck.tables.options import ReadOptions
from ruvcheck.tables.roles.rows import Records

_BELOW = r"(?i)^(<|≤|b\.?l\.?o?\.?q|bql|bllo?q|blo?d|lloq$|loq$|nq$|nd$|below)"
_YES = r"(?i)^(y|yes|t|true|x|left|blq|bql|bloq|censored)$"
_NO = r"(?i)^(n|no|f|false|none|uncensored)$"
_PRINTED = 1e-4
"""Two printings of one number may differ by this much, relatively."""


@dataclass(frozen=True)
class Censoring:
    censored: Mask
    limit: Floats | None
    notes: tuple[str, ...] = ()


def flags(column: pl.Series) -> Floats | None:
    """1 where a row is censored from below, -1 from above, else 0. None if the column holds no flags."""
    values = np.nan_to_num(cells.numbers(column))
    if column.dtype == pl.String:
        words = cells.words(column)
        if not (words.str.contains(_YES) | words.str.contains(_NO)).all():
            return None
        values += words.str.contains(_YES).fill_null(False).to_numpy()
    return np.sign(values) if (values == np.round(values)).all() and np.abs(values).max() < 10 else None


def flagged(records: Records, rows: Ints) -> tuple[Floats, Floats | None]:
    """The rows' flags, from their column and from words in DV, and the limits that DV spells, as in <0.5."""
    flag, spelled = np.zeros(len(rows)), None
    if "cens" in records.roles:
        found = flags(records.column("cens").gather(rows))
        if found is None:
            raise InputError(
                f"column {shown(records.roles['cens'])} should flag censored rows with 1 and others with 0: "
                "if it holds the limit, name it with --lloq"
            )
        flag = found
    if "dv" in records.roles and records.column("dv").dtype == pl.String:
        dv = records.column("dv").gather(rows)
        flag = np.where(dv.str.contains(_BELOW).fill_null(False).to_numpy(), 1.0, flag)
        spelled = cells.numbers(dv.str.extract(r"^[<≤]=?\s*([\d.,]+)$").str.replace(",", "."))
    return flag, spelled


def under(dv: Floats, limit: Floats) -> Mask:
    return dv < limit - _PRINTED * np.abs(limit)


def find_censoring(
    records: Records,
    options: ReadOptions,
    rows: Ints,
    flag: Floats,
    spelled: Floats | None,
    dv: Floats | None,
    logged: bool,
) -> Censoring:
    """A flagged row is censored, and so is one under a limit. A limit without such rows is only recorded."""
    censored, subject = flag != 0, records.subject[rows]
    stated = _stated_limit(records, options, rows)
    if stated is None and spelled is not None and np.isfinite(spelled).any():
        stated = spelled
    if dv is None:
        if options.lloq not in (None, "none") and not censored.any():
            raise InputError("--lloq needs the observations: name their column with --dv")
        return Censoring(censored, None if stated is None else _spread(stated, subject))
    if stated is None:
        return _from_dv(records, flag, dv, subject, logged, may_guess=options.lloq != "none")
    limit, notes = _spread(stated, subject), []
    if logged and _is_unlogged(limit, dv, censored):
        limit = np.log(limit) / records.fit.log_unit
        notes.append("DV is a logarithm and the limit of quantification was not, so the limit was logged.")
    below = under(dv, limit) & ~censored
    if (
        options.lloq is None
        and len(np.unique(dv[below])) > 2 * len(np.unique(limit[below]))
        and not censored.any()
    ):
        name = records.roles["limit"]
        note = f"Values under {name} look measured, so they count. To censor them, give --lloq {name}."
        return Censoring(censored, None, (note,))
    if not censored.any() and piles_up(dv[~below]):
        below |= ~under(-dv, -limit) & np.isfinite(dv) & np.isfinite(limit)
    if below.any():
        notes.append(
            f"{counted(int(below.sum()), 'row')} without a flag, at or under the limit, count as censored."
        )
    return Censoring(censored | below, limit, tuple(notes))


def _stated_limit(records: Records, options: ReadOptions, rows: Ints) -> Floats | None:
    if options.lloq is not None and not isinstance(options.lloq, str):
        return np.full(len(rows), float(options.lloq))
    limit = records.values("limit", rows)
    if limit is None:
        return None
    # NONMEM reads an empty cell as 0, which is no limit.
    is_filler = (limit == 0) & (records.roles["limit"] != records.fit.roles.get("limit"))
    limit = np.where(np.isfinite(limit) & ~is_filler, limit, np.nan)
    return limit if np.isfinite(limit).any() else None


def _spread(limit: Floats, subject: Ints) -> Floats:
    """Rows without a limit take the endpoint's where it has just one, and else their subject's."""
    known = np.isfinite(limit)
    if known.all() or np.ptp(limit[known]) == 0:
        return np.where(known, limit, limit[known][0])
    of_subject = np.full(subject.max() + 1, np.nan)
    np.fmin.at(of_subject, subject, limit)
    return np.where(known, limit, of_subject[subject])


def _is_unlogged(limit: Floats, dv: Floats, censored: Mask) -> bool:
    """Whether measured values reach well under the limit, and only its logarithm bounds them."""
    if not (limit[np.isfinite(limit)] > 0).all():
        return False
    measured, limit = dv[~censored], limit[~censored]
    return len(np.unique(measured[under(measured, limit)])) > max(2, 2 * under(measured, np.log(limit)).sum())


def _from_dv(
    records: Records, flag: Floats, dv: Floats, subject: Ints, logged: bool, may_guess: bool
) -> Censoring:
    censored, below = flag != 0, (flag > 0) & np.isfinite(dv)
    if below.any() and (records.fit.dv_is_limit or _is_limit(dv[below], dv[~censored], logged)):
        return Censoring(censored, _spread(np.where(below, dv, np.nan), subject))
    if "cens" in records.roles or not may_guess or not piles_up(dv) or (lowest := np.nanmin(dv)) == 0:
        return Censoring(censored, None)
    # No measurement piles up so: the limit, or half of it, was put in the place of values under it.
    piled, others = dv == lowest, dv[dv > lowest]
    limit = lowest if _is_limit(dv[piled], others, logged) else others.min()
    note = (
        f"{counted(int(piled.sum()), 'row')} share the lowest value, {lowest:g}, so they count as censored. "
        "If they were measured, give --lloq none."
    )
    return Censoring(censored | piled, np.full(len(dv), limit), (note,))


def _is_limit(held: Floats, measured: Floats, logged: bool) -> bool:
    """Whether censored rows hold one value just under the lowest measured one, unlike 0 or half the limit."""
    measured = measured[np.isfinite(measured)]
    if np.ptp(held) > 0 or not len(measured):
        return False
    return bool(0 <= measured.min() - held[0] < (0.5 if logged else 0.65 * abs(held[0])))


def piles_up(dv: Floats) -> bool:
    """Whether the lowest value recurs far more often than its neighbours do."""
    dv = dv[np.isfinite(dv)]
    at_lowest = int((dv == dv.min()).sum()) if len(dv) else 0
    if not 3 <= at_lowest < len(dv):
        return False
    return bool(at_lowest > 2.5 * np.unique(dv, return_counts=True)[1][1:11].max())
