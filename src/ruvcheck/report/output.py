"""Writing files whole or not at all, and never over an input."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from ruvcheck.core.errors import InputError

Place = str | os.PathLike[str]
Content = str | bytes | Iterator[str]
"""Text is written as UTF-8. In pieces, it is never held whole."""

_OUTPUT = re.compile(
    rb"\s*(<!doctype html|<html|<svg|\{|%PDF)|\x89PNG|\xef\xbb\xbf(path,endpoint,status,|endpoint,)"
    rb"|ID,SAMPLING,TIME,DV,PRED,IPRED,IWRES\n",
    re.IGNORECASE,
)
"""How a page, a figure, JSON, a PDF, our tables and the demo's study begin."""
_EXTRAS = {"pdf": "typst", "docx": "docx", "dask": "distributed"}


def require_extra(extra: str) -> None:
    """Refuse where an extra ("pdf", "docx" or "dask") is not installed."""
    if find_spec(_EXTRAS[extra]) is None:
        raise InputError(f'the {extra} extra is not installed: pip install "ruvcheck[{extra}]"')


def check_outputs(
    outputs: Iterable[Place | None], inputs: Iterable[Place] = (), export: Place | None = None
) -> None:
    """Refuse outputs that cannot be written, that are an input, or that share a path. Nothing is changed.

    `export` is the folder of an export, which need not exist yet. The tables that go there count as outputs.
    """
    paths = [Path(path) for path in outputs if path is not None]
    if export is not None:
        from ruvcheck.report.data_frames import NAMES

        paths += [Path(export, f"{name}.csv") for name in NAMES]
    _check(paths, inputs, export)


def write_file(path: Place, content: Content, inputs: Iterable[Place] = ()) -> None:
    write_files([(path, content)], inputs)


def write_files(
    files: Mapping[Path, Content] | Iterable[tuple[Place, Content]],
    inputs: Iterable[Place] = (),
    folder: Place | None = None,
) -> None:
    """Write every file, or leave everything as it was. `folder` is made if it does not exist."""
    pairs = [
        (Path(path), content) for path, content in (files.items() if isinstance(files, Mapping) else files)
    ]
    _check([path for path, _ in pairs], inputs, folder)
    with ExitStack() as undo:
        for missing in reversed(_missing_folders(folder)):
            with _reported(missing):
                missing.mkdir(exist_ok=True)
            undo.callback(_quietly, missing.rmdir)
        staged = [(path, _stage(path, content, undo)) for path, content in pairs]
        replaced = [_commit(path, new, undo, len(staged) > 1) for path, new in staged if new]
        undo.pop_all()
    for old in filter(None, replaced):
        _quietly(old.unlink)


def _check(paths: list[Path], inputs: Iterable[Place], folder: Place | None) -> None:
    to_make = _missing_folders(folder)
    if folder is not None:
        _check_folder(Path(folder), to_make[-1].parent if to_make else _real(folder))
    sources = {_identity(source): source for source in inputs if os.path.isfile(source)}  # noqa: PTH113
    seen: set[object] = {_identity(missing) for missing in to_make}
    for path in paths:
        with _reported(path):
            identity = _identity(path)
            if identity in sources:
                raise InputError(
                    f"{path}: would overwrite the input {sources[identity]}; choose another place"
                )
            if _may_be_input(path):
                raise InputError(
                    f"{path}: holds data, text or a model, and may be an input; "
                    "choose another place, or remove it first"
                )
            if identity in seen:
                raise InputError(f"{path}: two outputs would be written there; give each its own path")
            if path.is_dir():
                raise InputError(f"{path}: is a folder; give the name of a file")
            if path.exists() and not os.access(path, os.W_OK):
                raise InputError(f"{path}: is read-only; choose another place")
            if not _is_device(path) and _real(path).parent not in to_make:
                _check_folder(path, _real(path).parent)
        seen.add(identity)


def _may_be_input(path: Path) -> bool:
    """Which files a run needs is known only if it can be read, so every file that could be one is kept.

    That leaves files of the kinds that ruvcheck writes, and those too short to hold a table or a model.
    """
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(1 << 16)
    if head.startswith(b"PK"):
        import zipfile

        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return "word/document.xml" not in archive.namelist()
    return not _OUTPUT.match(head) and (len(head.strip().splitlines()) > 1 or b"\0" in head)


def _check_folder(output: Path, folder: Path) -> None:
    with _reported(output):
        if not folder.exists():
            raise InputError(
                f"{output}: the folder {folder} does not exist; make it, or choose another place"
            )
        if not folder.is_dir():
            raise InputError(f"{output}: {folder} is a file, not a folder; choose another place")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{output}: no permission to write in {folder}; choose another place")


def _real(path: Place) -> Path:
    return Path(os.path.realpath(path))


def _identity(path: Place) -> object:
    """Equal for two names of one file, through links of either kind."""
    with suppress(OSError):
        status = Path(path).stat()
        if status.st_ino:
            return status.st_dev, status.st_ino
    return os.path.normcase(_real(path))


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _missing_folders(folder: Place | None) -> list[Path]:
    """From the innermost outwards."""
    if folder is None:
        return []
    return [part for part in (_real(folder), *_real(folder).parents) if not os.path.lexists(part)]


def _stage(path: Path, content: Content, undo: ExitStack) -> Path | None:
    """The temporary file that holds the content. A pipe or a device is written to at once."""
    with _reported(path):
        if _is_device(path):
            _write(path, content)
            return None
        new = _beside(path)
        undo.callback(_quietly, new.unlink)
        _write(new, content)
        if path.exists():
            _quietly(shutil.copymode, path, new)
    return new


def _write(path: Path, content: Content) -> None:
    with path.open("wb") as file:
        for piece in [content] if isinstance(content, (str, bytes)) else content:
            file.write(piece.encode(errors="replace") if isinstance(piece, str) else piece)


def _commit(path: Path, new: Path, undo: ExitStack, keep_old: bool) -> Path | None:
    """Move `new` into place. In a set, the old file is kept aside until all the others are in place too."""
    target, old = _real(path), None
    with _reported(path):
        if keep_old and target.exists():
            old = target.rename(_beside(path))
            undo.callback(_quietly, old.replace, target)
        new.replace(target)
        if keep_old and old is None:
            undo.callback(_quietly, target.unlink)
    return old


def _beside(path: Path) -> Path:
    return _real(path).with_name(f".ruvcheck-{os.urandom(6).hex()}.tmp")


def _quietly(action: Callable[..., object], *arguments: object) -> None:
    with suppress(OSError):
        action(*arguments)


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cure = "close it if it is open, or choose another place"
        raise InputError(f"{path}: cannot be written ({error.strerror}); {cure}") from error
