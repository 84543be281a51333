"""What a comparison returns."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from ruvcheck.core import storage
from ruvcheck.core.records import Change
from ruvcheck.report import output
from ruvcheck.report.output import Place
from ruvcheck.report.result import EndpointResult, Result


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison:
    """What `compare` returns. Every result has the first run's endpoints, in its order and by its names."""

    names: tuple[str, ...]
    command: str
    notes: tuple[str, ...]
    """How far the runs can be compared."""
    changes: tuple[Change, ...]
    """One for each endpoint and later run, against the first run."""
    results: tuple[Result, ...]

    def table(self) -> pl.DataFrame:
        """A row for each endpoint, run and stratum, under observation weights. The whole has no stratum."""
        rows = [
            {"endpoint": endpoint.name, "run": name, **row}
            for endpoints in zip(*(result.endpoints for result in self.results), strict=True)
            for name, endpoint in zip(self.names, endpoints, strict=True)
            for row in _table_rows(endpoint)
        ]
        return pl.DataFrame(rows, infer_schema_length=None).cast({pl.Null: pl.Float64})

    def to_dict(self) -> dict[str, Any]:
        """What `--json` writes. Each of its results is as `Result.to_dict` gives it."""
        return storage.document(replace(self, results=())) | {"results": [r.to_dict() for r in self.results]}

    def write(self, *, html: Place | None = None, json: Place | None = None) -> None:
        """Write the page, the JSON, or both: all or none. No run's input is overwritten."""
        files = [] if json is None else [(json, storage.as_json(self.to_dict()))]
        if html is not None:
            from ruvcheck.report.documents.compared import describe
            from ruvcheck.report.documents.page import page

            files.append((html, page(describe(self))))
        output.write_files(files, [source.path for result in self.results for source in result.inputs])

    def _repr_html_(self) -> str:
        from ruvcheck.report.documents.compared import describe
        from ruvcheck.report.documents.page import fragment

        return fragment(describe(self, in_full=False))

    def __repr__(self) -> str:
        from ruvcheck.report.terminal.screen import Screen
        from ruvcheck.report.terminal.side_by_side import side_by_side

        return side_by_side(self, Screen())


def _table_rows(endpoint: EndpointResult) -> list[dict[str, Any]]:
    groups = [(index, stratum.label, stratum) for index, stratum in enumerate(endpoint.strata)]
    return [
        {
            "stratum": index,
            "label": label,
            "n_observations": group.n_observations,
            "mean": group.observation.mean,
            "variance": group.observation.variance,
            **{
                name: getattr(group.observation.ratio, part, None)
                for name, part in (("ratio", "estimate"), ("ratio_low", "low"), ("ratio_high", "high"))
            },
            "findings": ", ".join(finding.kind for finding in endpoint.findings if finding.stratum == index),
        }
        for index, label, group in [*groups, (None, "all", endpoint.overall)]
    ]
