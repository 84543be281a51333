"""Tables that stack several versions of a study: sub-problems, simulated replicates or conditional draws."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Ints
from ruvcheck.core.errors import InputError
from ruvcheck.tables import names
from ruvcheck.tables.fit import Fit, Stack
from ruvcheck.tables.formats import cells, files
from ruvcheck.tables.formats.grid import Grid
from ruvcheck.tables.formats.identify import read_table
from ruvcheck.tables.messages import about, listing, shown
from ruvcheck.tables.options import ReadOptions
from ruvcheck.tables.roles.naming import named_roles, provisional_roles
from ruvcheck.tables.roles.rows import Records

_OBSERVED = ("0", "obs", "observed", "original")
_SUBJECTS_TO_JUDGE = 20
_MODE = ("mode", "ebe", "map")


def unstack(frame: pl.DataFrame, options: ReadOptions, fit: Fit) -> tuple[pl.DataFrame, Fit, Stack | None]:
    """The study's own rows, the fit with any draws, and any replicates. Versions are never pooled."""
    named, roles = named_roles(frame.columns, options), provisional_roles(frame, options, fit)
    replicates = None
    is_told = named.get("replicate") or fit.roles.get("replicate")
    if "replicate" in roles and (is_told or _is_stacked(frame, roles)):
        frame, replicates = _split_replicates(frame, roles["replicate"], options.subproblem, fit)
        if replicates is not None and not is_told and not replicates.copy.any():
            raise InputError(
                f"has two values of {shown(roles['replicate'])}, each with the whole design: say --replicate "
                "none if they are one study, or judge one with --subproblem"
            )
    elif options.subproblem not in (None, "1"):
        raise InputError("holds one study only: drop --subproblem")
    if "draw" in roles and (named.get("draw") or fit.roles.get("draw") or _is_stacked(frame, roles, "draw")):
        frame, fit = _split_draws(frame, roles, fit)
    return frame, fit, replicates


def _is_stacked(frame: pl.DataFrame, roles: dict[str, str], role: str = "replicate") -> bool:
    """Whether a column with a usual name numbers versions of a study, not assay repeats or blood draws."""
    sizes = frame.group_by(roles[role]).agg(_rows=pl.len())["_rows"].to_numpy()
    if "subject" not in roles or len(sizes) < 2:
        return False
    design = {roles[key] for key in ("subject", "time") if key in roles}
    n_points, largest = frame.select(*design).n_unique(), int(sizes.max())
    if "time" in roles:
        repeats_design = n_points <= 1.5 * largest and n_points < frame.height
    else:
        repeats_design = sizes.min() == largest and (
            largest > n_points or names.key(roles[role]) not in ("rep", "repl", "draw")
        )
    if not repeats_design or "ipred" not in roles:
        return bool(repeats_design)
    return frame.select(*design | {roles["ipred"]}).n_unique() > largest


def refuse_repeats(records: Records) -> None:
    """The same observations with other residuals are several fits of one study, such as two models."""
    residual = next((role for role in ("iwres", "cwres", "ipred") if role in records.roles), None)
    if residual is None or not {"time", "dv"} <= records.roles.keys():
        return
    rows = np.flatnonzero(records.observed & (records.subject < _SUBJECTS_TO_JUDGE))
    observation = {
        records.roles[role] for role in ("subject", "time", "dv", "endpoint") if role in records.roles
    }
    sample = records.frame.select(*observation | {records.roles[residual]})[rows].drop_nulls()
    fits = sample.unique().group_by(*observation).agg(_fits=pl.len())["_fits"].to_numpy()
    if sample[records.roles["dv"]].n_unique() >= 10 and np.mean(fits > 1) > 0.9:
        raise InputError(
            "holds each observation more than once, with different residuals, so it stacks several fits: "
            "name the column that tells them apart with --replicate, and choose one with --subproblem"
        )


def _split_replicates(
    frame: pl.DataFrame, column: str, wanted: str | None, fit: Fit
) -> tuple[pl.DataFrame, Stack | None]:
    index, labels = cells.factorize(frame[column])
    every = labels.to_list()
    if wanted is not None:
        if (label := names.spelled(every, wanted, loosely=False)) is None:
            raise InputError(f"has no {shown(column)} {shown(wanted)}: choose from {listing(every)}")
        return frame.filter(index == every.index(label)), None
    if len(every) < 2:
        return frame, None
    observed = next((place for place, label in enumerate(every) if label.lower() in _OBSERVED), None)
    if observed is None:
        raise InputError(
            f"stacks {len(every):,} studies ({shown(column)} {listing(every, 3)}), which cannot be pooled: "
            "judge one with --subproblem, give simulations as --simulations beside the fit's own table, "
            "or say --replicate none if they are one study"
        )
    others = (index != observed) & (index >= 0)
    return frame.filter(index == observed), Stack(frame.filter(others), _renumbered(index[others]), fit.name)


def _split_draws(frame: pl.DataFrame, roles: dict[str, str], fit: Fit) -> tuple[pl.DataFrame, Fit]:
    label = cells.as_labels(frame[roles["draw"]])
    at_mode = label.str.to_lowercase().is_in(_MODE).fill_null(True)
    if at_mode.all():
        return frame, fit
    draws = frame.filter(~at_mode)
    copy = _numbered(draws, [roles[role] for role in ("chain", "draw") if role in roles])
    fit = replace(fit, draws=Stack(draws, copy, fit.name))
    if at_mode.any():
        return frame.filter(at_mode), fit
    note = "The table holds draws and no mode: the summaries are of the first draw, and all draws are judged."
    return draws.filter(copy == 0), replace(fit, notes=(*fit.notes, note))


def _numbered(frame: pl.DataFrame, columns: list[str]) -> Ints:
    code = np.zeros(frame.height, np.int64)
    for column in columns:
        index, labels = cells.factorize(frame[column])
        code = code * (len(labels) + 1) + index + 1
    return _renumbered(code)


def _renumbered(code: Ints) -> Ints:
    return np.unique(code, return_inverse=True)[1]


def stack_from(source: Any, role: str, column: str | None) -> Stack:
    """The versions in a file, pattern, folder, frame or list of those. `role` is "replicate" or "draw"."""
    name = f"the {role}s" if not files.is_path(source) else str(source)
    parts = [
        part for item in (source if isinstance(source, (list, tuple)) else [source]) for part in _parts(item)
    ]
    frames, copies, n_copies = [], [], 0
    for part in parts:
        with about(part if isinstance(part, Path) else name):
            frame, copy = _versions(read_table(part), role, column)
        frames.append(frame)
        copies.append(copy + n_copies)
        n_copies += int(copy.max(initial=-1)) + 1
    if not n_copies or any(frame.columns != frames[0].columns for frame in frames):
        with about(name):
            raise InputError(f"must hold tables of {role}s, all with the same columns")
    inputs = tuple(part for part in parts if isinstance(part, Path))
    return Stack(pl.concat(frames, how="vertical_relaxed"), np.concatenate(copies), name, inputs)


def _parts(source: Any) -> list[Any]:
    if not files.is_path(source):
        return [source]
    found = files.matching(source)
    if len(found) > 1 or not found[0].is_dir():
        return found
    return simeval_tables(found[0]) or files.files_in(found[0])


def simeval_tables(folder: Path) -> list[Path]:
    """The simulated and re-evaluated tables in a folder of PsN's simeval, or in its m1."""
    inner = folder / "m1"
    paths = files.files_in(inner if inner.is_dir() else folder)
    return [path for path in paths if re.fullmatch(r"sim_res_table-\d+\.dta(\.gz|\.zip)?", path.name)]


def _versions(table: Grid, role: str, named: str | None) -> tuple[pl.DataFrame, Ints]:
    frame = table.frame
    column = names.spelled(frame.columns, named) if named else names.usual(frame.columns, role)
    if column is None and not named and role == "draw":
        column = names.usual(frame.columns, "replicate")
    if column is None and named:
        raise InputError(f"has no column {shown(named)} for --{role}: it has {listing(frame.columns, 40)}")
    if table.block is not None and not named:
        return frame, table.block
    if column is None:
        return frame, np.zeros(frame.height, np.int64)
    label = cells.as_labels(frame[column]).str.to_lowercase()
    frame = frame.filter(~label.is_in(_OBSERVED if role == "replicate" else _MODE).fill_null(True))
    return frame, _numbered(frame, [name for name in (names.usual(frame.columns, "chain"), column) if name])
