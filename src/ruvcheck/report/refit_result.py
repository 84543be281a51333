"""What a refit returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from ruvcheck.core import storage
from ruvcheck.core.errors import InputError
from ruvcheck.core.records import FinalModel, Step
from ruvcheck.report import output
from ruvcheck.report.comparison_result import Comparison
from ruvcheck.report.output import Place
from ruvcheck.report.result import Result

_COLUMNS = {
    "step": pl.Int64,
    **dict.fromkeys(("endpoint", "name"), pl.String),
    **dict.fromkeys(("objective", "fall", "gain"), pl.Float64),
    **dict.fromkeys(("converged", "supported"), pl.Boolean),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Refit:
    """What `refit` returns."""

    name: str
    program: str
    version: str
    command: str
    method: str
    reported_objective: float | None
    """The program's own."""
    objective: float
    """Ours, at the estimates given."""
    refitted_objective: float
    converged: bool
    """Of the run's own model, with all parameters estimated again."""
    steps: tuple[Step, ...]
    final: FinalModel
    notes: tuple[str, ...]
    comparison: Comparison = field(metadata=storage.NOT_STORED)
    """The refitted model and the final one on the same strata; the first alone if nothing was added."""
    next_model: Callable[[Path], str] | None = field(default=None, metadata=storage.NOT_STORED)
    """The final model's file, as it is to stand at a path."""

    @property
    def before(self) -> Result:
        return self.comparison.results[0]

    @property
    def after(self) -> Result:
        """The verdict on the final model."""
        return self.comparison.results[-1]

    @property
    def has_several_endpoints(self) -> bool:
        return len(self.before.endpoints) > 1

    def table(self) -> pl.DataFrame:
        """A row for each step and candidate."""
        rows = [{"step": n, **vars(one)} for n, step in enumerate(self.steps, 1) for one in step.candidates]
        return pl.DataFrame([[row[name] for name in _COLUMNS] for row in rows], _COLUMNS, orient="row")

    def to_dict(self) -> dict[str, Any]:
        """What `--json` writes. "before" and "after" are as `Result.to_dict` gives them."""
        return storage.document(self) | {"before": self.before.to_dict(), "after": self.after.to_dict()}

    def write(
        self, *, out: Place | None = None, html: Place | None = None, json: Place | None = None
    ) -> None:
        """Write the final model, the page and the JSON, as far as they are given a place: all or none."""
        files = [] if json is None else [(json, storage.as_json(self.to_dict()))]
        if out is not None:
            if self.next_model is None:
                raise InputError(
                    f"{self.name}: has no model file to write again; the result has the code to paste"
                )
            files.append((out, self.next_model(Path(out))))
        if html is not None:
            from ruvcheck.report.documents.page import page
            from ruvcheck.report.documents.refitted import describe

            files.append((html, page(describe(self))))
        output.write_files(files, [source.path for source in self.before.inputs])

    def _repr_html_(self) -> str:
        from ruvcheck.report.documents.page import fragment
        from ruvcheck.report.documents.refitted import describe

        return fragment(describe(self, in_full=False))

    def __repr__(self) -> str:
        from ruvcheck.report.terminal.refitted import refitted
        from ruvcheck.report.terminal.screen import Screen

        return refitted(self, Screen())
