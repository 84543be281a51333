"""The runs in files and folders, each once."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ruvcheck.app.fits import find_fits
from ruvcheck.core.errors import InputError
from ruvcheck.programs.nonmem.outputs.locate import find_run, find_runs
from ruvcheck.tables import names
from ruvcheck.tables.formats import files
from ruvcheck.tables.formats.delimited import find_layout
from ruvcheck.tables.formats.identify import holds_residuals
from ruvcheck.tables.options import ReadOptions

_WORKING_COPY = re.compile(r"NM_run\d+|__pycache__|node_modules")
"""PsN runs each model in a folder of the first kind, and copies its results out."""
_RESULT_NAME = re.compile(r"sdtab.*|.*\.lst", re.IGNORECASE)


def find_all(paths: Iterable[str | os.PathLike[str]], options: ReadOptions) -> list[Path]:
    """A file that is named counts whatever it holds, so that it gets its error."""
    found: dict[object, Path] = {}
    for given in (match for path in paths for match in _expanded(Path(path).expanduser())):
        for path in _below(given, options, set()) if given.is_dir() else [given]:
            found.setdefault(_identity(path), path)
    return list(found.values())


def _expanded(path: Path) -> list[Path]:
    """Windows shells leave patterns to the program."""
    if path.exists() or not re.search(r"[*?]", str(path)):
        return [path]
    anchor = Path(path.anchor)
    return files.in_natural_order(list(anchor.glob(str(path.relative_to(anchor))))) or [path]


def _identity(path: Path) -> str:
    run = None if path.is_dir() else find_run(path)
    return os.path.normcase(os.path.realpath(run.path if run else path))


def _below(folder: Path, options: ReadOptions, visited: set[str]) -> Iterator[Path]:
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    try:
        runs = find_runs(folder)
    except OSError:
        yield folder
        return
    fits = find_fits(folder)
    yield from runs
    if folder in fits:
        yield folder
        return
    yield from files.in_natural_order([*fits, *_overlooked(folder, runs, fits, options)])
    for inner in files.folders_in(folder):
        if not _WORKING_COPY.fullmatch(inner.name):
            yield from _below(inner, options, visited)


def _overlooked(folder: Path, runs: list[Path], fits: list[Path], options: ReadOptions) -> Iterator[Path]:
    """Tables that only the options make sense of, and damaged results, which must not go unnoticed."""
    known = {*runs, *fits}
    patterns = {_pattern(path) for path in known}
    suffixes = set() if runs else {path.suffix.lower() for path in fits} - {""}
    for path in files.files_in(folder):
        if path in known:
            continue
        if _RESULT_NAME.fullmatch(path.name) or _pattern(path) in patterns:
            yield path
        elif path.suffix.lower() in suffixes:
            header = _header(path)
            lacking = len(header) < 2 or names.usual(header, "ipred") or _is_named(header, options)
            # One that has residuals and is no fit is a second copy of another.
            if lacking and not holds_residuals(path):
                yield path
        elif _names_residuals(options) and _is_named(_header(path), options):
            yield path


def _pattern(path: Path) -> str:
    return re.sub(r"\d+", "0", path.name)


def _header(path: Path) -> list[str]:
    with suppress(InputError):
        return find_layout(files.as_utf8(files.read_head(path, None))).header or []
    return []


def _names_residuals(options: ReadOptions) -> bool:
    return bool(options.named_columns or options.declared_error or options.raw)


def _is_named(header: list[str], options: ReadOptions) -> bool:
    def has(role: str) -> bool:
        named = options.named_columns.get(role)
        return bool(names.spelled(header, named) if named else names.usual(header, role))

    return _names_residuals(options) and has("subject") and (has("iwres") or has("ipred"))
