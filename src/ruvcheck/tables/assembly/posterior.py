"""Posterior draws of the prediction and the residual SD, from Stan or PyMC, set beside their data set."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.error_model import TERMS, ErrorModel, sd_per_scale
from ruvcheck.core.errors import InputError
from ruvcheck.core.prose import counted
from ruvcheck.tables.fit import Fit, Stack
from ruvcheck.tables.formats import cells, files, limits
from ruvcheck.tables.formats.frames import as_frame
from ruvcheck.tables.formats.identify import HDF5, read_table
from ruvcheck.tables.messages import about, extra, listing, parsing, shown
from ruvcheck.tables.options import ReadOptions
from ruvcheck.tables.roles.naming import missing, provisional_roles
from ruvcheck.tables.roles.rows import Records

PREDICTION, SD = "posterior prediction", "posterior SD"
_MOST_DRAWS = 200
_MOST_VALUES = 5_000_000
_ELEMENT = re.compile(r"(.+?)(?:[.\[]([\d.,]+)\]?)?")


def with_posterior(frame: pl.DataFrame, options: ReadOptions, fit: Fit) -> tuple[pl.DataFrame, Fit]:
    """The data with the first draw's prediction and SD, and the fit with evenly spaced draws of both."""
    source, data = options.posterior, Records(frame, provisional_roles(frame, options, fit), fit)
    if "subject" not in data.roles:
        raise missing("subject", "name it with --subject", frame.columns, fit)
    wanted = [str(options.posterior_pred), *(name.strip() for name in str(options.posterior_sd).split(","))]
    paths = _paths(source)
    with about(paths[0] if paths else "the posterior"):
        n_draws = max(10, min(_MOST_DRAWS, _MOST_VALUES // frame.height))
        chains = [
            _variables(part, wanted, math.ceil(n_draws / max(1, len(paths)))) for part in paths or [source]
        ]
        if len({chain[0].shape[1] for chain in chains}) > 1:
            raise InputError(f"the files differ in the length of {wanted[0]}: give the chains of one fit")
        prediction, *terms = (np.concatenate(arrays) for arrays in zip(*chains, strict=True))
        rows = _rows_for(data, prediction.shape[1], wanted[0])
        sd = _sd(
            prediction,
            [_on_rows(term, name, data, rows) for term, name in zip(terms, wanted[1:], strict=True)],
            options,
        )
    first = np.full((2, frame.height), np.nan)
    first[:, rows] = prediction[0], sd[0]
    design = frame.select(list(dict.fromkeys(data.roles.values())))[np.tile(rows, len(sd))]
    stacked = design.with_columns(pl.Series(PREDICTION, prediction.ravel()), pl.Series(SD, sd.ravel()))
    note = f"{counted(len(sd), 'posterior draw')} are judged. The summaries are of the first."
    if options.t_df:
        note += (
            f" {options.posterior_sd} was taken as the {options.t_divisor or 'scale'} of the t distribution."
        )
    return frame.with_columns(pl.Series(PREDICTION, first[0]), pl.Series(SD, first[1])), replace(
        fit,
        program="posterior draws",
        inputs=(*fit.inputs, *paths),
        roles={**fit.roles, "ipred": PREDICTION, "sd": SD},
        sd_source=f"{wanted[0]} and {options.posterior_sd} in the posterior",
        draws=Stack(stacked, np.repeat(np.arange(len(sd)), len(rows)), "the posterior"),
        notes=(*fit.notes, note),
    )


def _paths(source: Any) -> list[Path]:
    items = source if isinstance(source, (list, tuple)) else [source]
    paths = [path for item in items if files.is_path(item) for path in files.matching(item)]
    if len(paths) == 1 and paths[0].is_dir():
        inside = files.files_in(paths[0])
        return [path for path in inside if re.search(rb"^\x89HDF|\blp__,", files.read_head(path))] or paths
    return paths


def _variables(source: Any, wanted: list[str], n_draws: int) -> list[Floats]:
    """Each wanted variable, with a row for each of at most `n_draws` draws."""
    if not isinstance(source, Path):
        source = getattr(source, "posterior", source)
        if isinstance(source, Mapping):
            return _from_arrays(source.get("posterior", source), wanted, n_draws)
        frame = as_frame(source)
        return _from_columns(frame[_spaced(frame.height, n_draws)], wanted)
    head = files.read_head(source)
    if head.startswith(HDF5):
        with parsing("a netCDF file"), extra("h5netcdf", "netcdf").File(str(source.resolve()), "r") as file:
            return _from_arrays(file.groups.get("posterior", file).variables, wanted, n_draws)
    if re.search(rb"(?m)^\W?lp__\W?,", head) or head.startswith(b"#"):
        return _from_columns(_cmdstan(files.read_bytes(source), n_draws), wanted)
    frame = cells.tidy(read_table(source).frame)
    return _from_columns(frame[_spaced(frame.height, n_draws)], wanted)


def _spaced(n_available: int, n_wanted: int) -> Ints:
    if not n_available:
        raise InputError("holds no draws: did the sampler finish?")
    return np.linspace(0, n_available - 1, min(n_available, n_wanted)).round().astype(np.int64)


def _cmdstan(data: bytes, n_draws: int) -> pl.DataFrame:
    """Some draws of a chain. Saved warm-up draws stand above the line that ends the adaptation."""
    above, _, below = data.rpartition(b"# Adaptation terminated")
    warm_up, lines = (
        [line for line in part.splitlines() if line.strip() and line[:1] != b"#"] for part in (above, below)
    )
    header = (warm_up or lines or [b""])[0]
    lines = lines if warm_up else lines[1:]
    chosen = [lines[place] for place in _spaced(len(lines), n_draws)]
    with parsing("a CmdStan CSV file"):
        return pl.read_csv(b"\n".join([header, *chosen]), infer_schema=False)


def _from_columns(frame: pl.DataFrame, wanted: list[str]) -> list[Floats]:
    """Variables whose elements are columns, as in cHat.1 or cHat[1]."""
    elements: dict[str, list[tuple[list[int], str]]] = {}
    for column in frame.columns:
        if parts := _ELEMENT.fullmatch(column):
            elements.setdefault(parts[1], []).append(
                ([int(i) for i in re.findall(r"\d+", parts[2] or "")], column)
            )
    arrays = []
    for name in wanted:
        found = sorted(_named(elements, name))
        if len(found[0][0]) > 1:
            raise _not_a_vector(name)
        arrays.append(np.column_stack([cells.numbers(frame[column]) for _, column in found]))
    return arrays


def _from_arrays(variables: Mapping[str, Any], wanted: list[str], n_draws: int) -> list[Floats]:
    """Variables with axes (chain, draw, observation), or without the first. A scalar lacks the last."""
    found = [_named(variables, name) for name in wanted]
    with parsing("arrays of draws"):
        found = [array if hasattr(array, "shape") else np.asarray(array) for array in found]
        *leading, n_values = found[0].shape
        for name, array in zip(wanted, found, strict=True):
            if (
                len(leading) not in (1, 2)
                or list(array.shape[: len(leading)]) != leading
                or array.ndim > len(leading) + 1
            ):
                raise _not_a_vector(name)
            limits.check_shape(n_draws * max(n_values, array.shape[-1]), 1)
        places = list(zip(*np.unravel_index(_spaced(math.prod(leading), n_draws), leading), strict=True))
        return [np.array([np.ravel(array[tuple(map(int, at))]) for at in places], float) for array in found]


def _named(variables: Mapping[str, Any], name: str) -> Any:
    if name not in variables:
        raise InputError(f"has no variable {shown(name)}: it has {listing(list(variables), 30)}")
    return variables[name]


def _not_a_vector(name: str) -> InputError:
    return InputError(f"{shown(name)} must be one number, or a vector over the observations, in each draw")


def _rows_for(data: Records, length: int, name: str) -> Ints:
    """The data's rows that a vector runs over: every record, the observations, or those with a value."""
    dv = data.numbers("dv")
    choices = [data.subject >= 0, data.observed, ~data.doses, data.observed & (dv is None or np.isfinite(dv))]
    for rows in choices:
        if rows.sum() == length:
            return np.flatnonzero(rows)
    raise InputError(
        f"{shown(name)} has {counted(length, 'value')} in each draw, but the data have "
        f"{counted(data.frame.height, 'row')} and {counted(int(data.observed.sum()), 'observation')}: "
        "name a variable with one value for each"
    )


def _on_rows(term: Floats, name: str, data: Records, rows: Ints) -> Floats:
    if term.shape[1] in (1, len(rows)):
        return term
    every = np.full((len(term), data.frame.height), np.nan)
    every[:, _rows_for(data, term.shape[1], name)] = term
    return every[:, rows]


def _sd(prediction: Floats, terms: list[Floats], options: ReadOptions) -> Floats:
    factor = 1.0 if options.t_divisor == "sd" else sd_per_scale(options.t_df)
    form = str(options.error).lower() if options.error else None
    needed = TERMS.get(form, ()) if form else ("sd",)
    if len(terms) != len(needed) or (form and any(term.shape[1] > 1 for term in terms)):
        raise InputError(
            f"--posterior-sd names one SD or, with --error, a number for each term of {', '.join(TERMS)}"
        )
    if form is None:
        return np.broadcast_to(terms[0], prediction.shape) * factor
    models = (
        ErrorModel(form, **dict(zip(needed, values, strict=True))) for values in np.hstack(terms).tolist()
    )
    return np.array([model.scale(f) for model, f in zip(models, prediction, strict=True)]) * factor
