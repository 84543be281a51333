"""What a batch returns. Only its table is in memory: the runs' results lie in a temporary file."""

import json
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any

from ruvcheck.report import output
from ruvcheck.report.output import Place

if TYPE_CHECKING:
    import polars as pl

    from ruvcheck.report.result import Result

COLUMNS = (
    *("path", "endpoint", "status", "reference", "n_observations", "n_subjects"),
    *("findings", "cautions", "verdict", "suggestion", "error", "report", "alarms", "caveats"),
)


class Spool:
    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, text: str) -> Callable[[], str]:
        """Gives the function that fetches the text again."""
        return partial(self._get, self._file.seek(0, 2), self._file.write(zlib.compress(text.encode(), 1)))

    def _get(self, start: int, size: int) -> str:
        with self._lock:
            self._file.seek(start)
            return zlib.decompress(self._file.read(size)).decode()


@dataclass(frozen=True, kw_only=True)
class Run:
    path: str
    error: str | None
    reused: bool
    """Whether an earlier batch had checked it already."""
    inputs: tuple[str, ...] = field(repr=False)
    rows: tuple[dict[str, Any], ...] = field(repr=False)
    document: Callable[[], str] = field(repr=False, compare=False)

    @property
    def result(self) -> "Result | None":
        """As `ruvcheck.load` would give it, or None after an error."""
        from ruvcheck.core.storage import restore
        from ruvcheck.report.result import Result

        return None if self.error else restore(Result, json.loads(self.document()))

    def to_dict(self) -> dict[str, Any]:
        stored = {"endpoints": []} if self.error else json.loads(self.document())
        return {"path": self.path, "error": self.error, **stored}


@dataclass(frozen=True, repr=False)
class Batch:
    """What `batch` returns: the runs, in the order in which they were found."""

    runs: tuple[Run, ...]

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [row for run in self.runs for row in run.rows]

    @property
    def inputs(self) -> set[str]:
        return {path for run in self.runs for path in (run.path, *run.inputs)}

    def table(self) -> "pl.DataFrame":
        """A row for each endpoint of each run, or for its error: what `--csv` writes."""
        import polars as pl

        joints = {"findings": ", ", "cautions": ", ", "alarms": "; ", "caveats": "; "}
        rows = [
            row | {name: joint.join(dict.fromkeys(row[name])) for name, joint in joints.items()}
            for row in self.rows
        ]
        return pl.DataFrame(
            rows, {name: pl.Int64 if name.startswith("n_") else pl.String for name in COLUMNS}
        )

    def to_dict(self) -> dict[str, Any]:
        """What `--json` writes."""
        return {"runs": [run.to_dict() for run in self.runs]}

    def json_pieces(self) -> Iterator[str]:
        """The same as JSON text, one run at a time."""
        yield '{"runs": ['
        for index, run in enumerate(self.runs):
            yield ", " * (index > 0) + json.dumps(run.to_dict(), allow_nan=False)
        yield "]}\n"

    def write(self, *, csv: Place | None = None, json: Place | None = None) -> None:
        """Write the table, the results, or both. No run's input is overwritten."""
        files: list[tuple[Place, output.Content]] = [] if json is None else [(json, self.json_pieces())]
        if csv is not None:
            from ruvcheck.report.documents.export import as_csv

            files.append((csv, as_csv(self.table())))
        output.write_files(files, self.inputs)

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

    def __repr__(self) -> str:
        from ruvcheck.report.terminal.overview import overview
        from ruvcheck.report.terminal.screen import Screen

        return overview(self, Screen())
