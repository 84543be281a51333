"""Finished runs on disk, so that a batch resumes."""

import hashlib
import json
import os
import sys
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ruvcheck.app.batches.job import NO_ENDPOINT, Job, Outcome
from ruvcheck.core.errors import InputError
from ruvcheck.core.version import __version__
from ruvcheck.report import output

_KEPT_SECONDS = 30 * 24 * 3600
_OWN_OUTPUTS = (".html", ".json", ".pdf", ".docx")
_FILE_OPTIONS = ("data", "simulations", "draws", "posterior")


def default_folder() -> Path:
    home = Path("~").expanduser()
    usual = {"win32": os.environ.get("LOCALAPPDATA"), "darwin": home / "Library/Caches"}.get(sys.platform)
    return Path(os.environ.get("XDG_CACHE_HOME") or usual or home / ".cache", "ruvcheck", "batch")


class Store:
    """An entry is keyed on the run, its options, the version and a row's fields, and holds while files do."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self._folder = default_folder() if folder is None else Path(folder)
        # Runs share data sets and folders, and each is read once.
        self._digest, self._listing = cache(_digest), cache(_by_stem)
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            if folder is not None:
                raise InputError(f"{folder}: cannot keep finished runs there ({error.strerror})") from error
        if folder is None:
            self._forget_old()

    def recall(self, job: Job) -> Outcome | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            entry = json.loads(self._place(job).read_bytes())
            outcome = Outcome(**entry["outcome"])
            files = {**outcome.inputs, **entry["report"]}
            if entry["beside"] == self._beside(job) and all(self._digest(p) == d for p, d in files.items()):
                return outcome
        return None

    def keep(self, job: Job, outcome: Outcome) -> None:
        """A store that cannot be written costs time on the next batch, and nothing else."""
        if not outcome.lasting or not all(map(_is_told_by_repr, job.options.values())):
            return
        report = {job.report: _digest(job.report)} if job.report else {}
        with suppress(InputError, OSError):
            entry = {"outcome": vars(outcome), "beside": self._beside(job), "report": report}
            output.write_file(self._place(job), json.dumps(entry))

    def _place(self, job: Job) -> Path:
        key = (__version__, job.folder, job.path, sorted(job.options.items()), job.report, list(NO_ENDPOINT))
        return self._folder / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:40]}.json"

    def _beside(self, job: Job) -> list[str]:
        """The names of the files that the run might read, so that a new one counts as a change."""
        path = Path(job.path).absolute()
        names = list(self._listing(path.parent).get(path.stem, ()))
        folders = [path, path.with_suffix("")]
        for name in _FILE_OPTIONS:
            if isinstance(given := job.options.get(name), (str, os.PathLike)):
                folders.append(Path(given))
                names += [match.name for match in Path(given).parent.glob(Path(given).name or ".*")]
        names += [str(inner) for folder in set(folders) if folder.is_dir() for inner in folder.rglob("*")]
        return sorted(name for name in names if not name.endswith(_OWN_OUTPUTS))

    def _forget_old(self) -> None:
        with suppress(OSError):
            for entry in self._folder.glob("*.json"):
                if entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    entry.unlink()


def _digest(path: str) -> str | None:
    if not Path(path).is_file():
        return None
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _by_stem(folder: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    for path in folder.iterdir():
        names[path.stem].append(path.name)
    return names


def _is_told_by_repr(value: Any) -> bool:
    """A frame's or an array's text leaves rows out, and so cannot be a key."""
    plain = (str, int, float, os.PathLike, list, tuple, dict, type(None))
    return isinstance(value, plain) or is_dataclass(value)
