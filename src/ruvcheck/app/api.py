"""From a source to a result."""

import hashlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, fields, replace
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ruvcheck.app.cures import code_by_program
from ruvcheck.app.sources import read_study
from ruvcheck.checks.assess import assess
from ruvcheck.core import storage
from ruvcheck.core.errors import InputError
from ruvcheck.core.records import Input
from ruvcheck.core.settings import Settings
from ruvcheck.core.study import Study
from ruvcheck.core.version import __version__
from ruvcheck.inference.replay import Simulation, default_replicates, replay
from ruvcheck.report.result import Result
from ruvcheck.report.wording.endpoint import in_words
from ruvcheck.tables.options import ReadOptions

if TYPE_CHECKING:
    from ruvcheck.programs.python.user import Model

_MOST_FAILED_MODES = 0.2


def diagnose(
    source: Any,
    *,
    model: "Model | None" = None,
    progress: Callable[[float], None] | None = None,
    **options: Any,
) -> Result:
    """Judge the residual error model of a fit.

    `source` is a table, a run's file or folder, or a polars, pandas or Arrow frame. `model` is a
    `ruvcheck.Model`, for replay where the source holds no model of its own. `progress` is called with the
    share of a replay that is done. The other keywords are the command's options, with _ for -:

        diagnose("run1.lst")
        diagnose(frame, subject="USUBJID", edges=[1, 5, 20], by="STUDY")
        diagnose("sdtab1", error="combined2", add_sd=0.1, prop_sd=0.15)

    Input that cannot be used raises `InputError`.
    """
    reading, settings = split_options(options)
    return judge(read_study(source, reading, model), settings, call_text(source, options, model), progress)


def load(path: str | PathLike[str]) -> Result:
    """A result that `--json` or `Result.save` wrote: its tables and findings, without the observations."""
    result: Result = storage.read_document(path, Result)
    return result


def split_options(options: Mapping[str, Any]) -> tuple[ReadOptions, Settings]:
    reading, judging = ({part.name for part in fields(kind)} for kind in (ReadOptions, Settings))
    for name in options.keys() - reading - judging:
        near = get_close_matches(name, reading | judging, 1)
        raise InputError(f"unknown option {name!r}" + (f": did you mean {near[0]!r}?" if near else ""))
    given = {name: value for name, value in options.items() if value is not None}
    return (
        ReadOptions(**{name: value for name, value in given.items() if name in reading}),
        Settings(**{name: value for name, value in given.items() if name in judging}),
    )


def judge(
    study: Study, settings: Settings, command: str, progress: Callable[[float], None] | None = None
) -> Result:
    names = [endpoint.name for endpoint in study.endpoints]
    if isinstance(settings.edges, Mapping) and settings.edges and not settings.edges.keys() & set(names):
        raise InputError(f"{study.name}: edges names none of the endpoints: {', '.join(names)}")
    # Undefined statistics, as of an empty stratum, are NaN on purpose and become None in the result.
    with np.errstate(all="ignore"), ThreadPoolExecutor(1) as beside:
        digests = beside.map(_digest, study.inputs)
        study, simulation = _replayed(study, settings, progress)
        endpoints = tuple(
            in_words(assess(study, endpoint, settings, simulation, code_by_program))
            for endpoint in study.endpoints
        )
    return Result(
        name=study.name,
        program=study.program,
        version=__version__,
        command=command,
        seed=int(settings.seed),
        thresholds={name: float(value) for name, value in asdict(settings.limits).items()},
        inputs=tuple(
            Input(path=str(path), sha256=digest) for path, digest in zip(study.inputs, digests, strict=True)
        ),
        estimation=study.estimation,
        notes=study.notes,
        endpoints=endpoints,
    )


def _replayed(
    study: Study, settings: Settings, progress: Callable[[float], None] | None
) -> tuple[Study, Simulation | None]:
    """The user's own simulations, where given, take the place of ours."""
    model = study.model
    if (
        model is None
        or settings.reference not in ("auto", "replay")
        or any(e.replicates for e in study.endpoints)
    ):
        return study, None
    simulation = replay(
        model, study.eta, settings.replicates or default_replicates(model), settings.seed, progress
    )
    if simulation.unconverged > _MOST_FAILED_MODES * simulation.modes:
        why = f"{simulation.unconverged:,} of {simulation.modes:,} replayed modes did not converge"
        return replace(study, no_replay=why), None
    endpoints = tuple(
        endpoint
        if endpoint.model_row is None
        else replace(endpoint, replicates=simulation.copies_of(endpoint, endpoint.model_row))
        for endpoint in study.endpoints
    )
    return replace(study, endpoints=endpoints), simulation


def _digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def call_text(source: Any, options: Mapping[str, Any], model: "Model | None" = None) -> str:
    """The call, for the record. Frames and mappings are named by their type: they may hold patient data."""

    def shown(value: Any) -> str:
        value = str(value) if isinstance(value, PathLike) else value
        text = (
            repr(value) if isinstance(value, (str, int, float, list, tuple)) else f"<{type(value).__name__}>"
        )
        return text if len(text) < 500 else f"<{type(value).__name__}>"

    keywords = {**({"model": model} if model else {}), **options}
    return (
        f"ruvcheck.diagnose({', '.join([shown(source), *(f'{k}={shown(v)}' for k, v in keywords.items())])})"
    )
