"""From a source to a result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from difflib import get_close_matches
from os import PathLike
from typing import TYPE_CHECKING, Any

from ruvcheck.app.judging import judge
from ruvcheck.app.sources import read_study
from ruvcheck.core import storage
from ruvcheck.core.errors import InputError
from ruvcheck.core.settings import Settings
from ruvcheck.report.result import Result
from ruvcheck.tables.options import ReadOptions

if TYPE_CHECKING:
    from ruvcheck.programs.python.user import Model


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
    command = call_text("diagnose", [source], {"model": model, **options} if model else options)
    return judge(read_study(source, reading, model), settings, command, progress)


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


def call_text(function: str, sources: Sequence[Any], options: Mapping[str, Any]) -> str:
    """The call, for the record. Frames and mappings are named by their type: they may hold patient data."""

    def shown(value: Any) -> str:
        value = str(value) if isinstance(value, PathLike) else value
        text = (
            repr(value) if isinstance(value, (str, int, float, list, tuple)) else f"<{type(value).__name__}>"
        )
        return text if len(text) < 500 else f"<{type(value).__name__}>"

    arguments = [*map(shown, sources), *(f"{name}={shown(value)}" for name, value in options.items())]
    return f"ruvcheck.{function}({', '.join(arguments)})"
