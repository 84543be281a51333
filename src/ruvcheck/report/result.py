"""The result: one frozen description that every renderer draws from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ruvcheck.core import records, storage
from ruvcheck.core.errors import InputError
from ruvcheck.core.records import Judged, Remark
from ruvcheck.core.traits import TRAITS, Traits

if TYPE_CHECKING:
    from altair import ConcatChart

_OF_CELLS = ("mean_offset", "variance_underestimated", "variance_overestimated")
_FORMATS = {".json": "json", ".html": "html", ".htm": "html", ".pdf": "pdf", ".docx": "docx"}


@dataclass(frozen=True, kw_only=True, repr=False)
class EndpointResult:
    """The verdict on one endpoint, with everything behind it."""

    name: str
    status: str
    """"findings"; "undecided" where the input allows descriptions only; "alarm" where there is no finding,
    but something is wrong with the fit or its input; or "clear"."""
    verdict: str
    next_steps: tuple[str, ...]
    structure_first: bool | None = None
    """Whether those steps put the structural model before the error model. None in an older result."""
    n_observations: int
    n_subjects: int
    excluded: dict[str, int]
    reference: str
    method: str
    """What the reference is, in a sentence."""
    sharpen: str | None
    """What input would give a better reference."""
    no_replay: str | None
    """Why a model that was at hand could not be replayed."""
    allowed: str | None
    """Without a finding: how large a misfit the intervals still allow."""
    residual_kind: str = "supplied"
    """"supplied" or "rebuilt" for individual residuals; otherwise "cwres", "npde" or "raw"."""
    residual_source: str
    scale: str
    """The transform's name, "none", or "logged" where DV and the predictions are logarithms already."""
    t_df: float | None
    error_model: str | None = None
    """The one that was judged, in words, where it is known."""
    stratified_by: str | None
    grouped_by: str | None
    overall: records.Group
    strata: tuple[records.Stratum, ...]
    findings: tuple[Remark, ...]
    cautions: tuple[Remark, ...]
    suggestion: records.Suggestion | None
    candidates: tuple[records.Contender, ...] = ()
    """With the model: other error models, the best first."""
    checks: tuple[records.Check, ...]
    groups: tuple[records.Level, ...]
    periods: tuple[records.Period, ...]
    binnings: tuple[records.Binning, ...]
    sampling: records.Sampling
    quantiles: tuple[records.Quantile, ...]
    replay: records.ReplayAccount | None
    shrinkage: records.Shrinkage | None = None
    notes: tuple[str, ...]
    subjects: pl.DataFrame = field(compare=False)
    """A row for each subject: subject, n_observations, mean, variance, mean_abs and rms."""
    rows: Callable[[], pl.DataFrame] | None = field(default=None, compare=False, metadata=storage.NOT_STORED)
    run: str = field(default="", compare=False, metadata=storage.NOT_STORED)
    thresholds: dict[str, float] = field(default_factory=dict, compare=False, metadata=storage.NOT_STORED)
    """With `run`, copied from the result that holds this endpoint, so that it can draw itself."""

    @property
    def traits(self) -> Traits:
        return TRAITS[self.reference]

    @property
    def cause(self) -> records.Contender | None:
        """The best supported candidate."""
        return next((candidate for candidate in self.candidates if candidate.supported), None)

    @property
    def code(self) -> dict[str, str]:
        """The error model to try next, as text to paste, by program."""
        return best.code if (best := self.cause or self.suggestion) else {}

    def is_explained(self, finding: records.Remark) -> bool:
        return self.cause is not None and finding.kind in self.cause.explains

    def cell_of(self, finding: Remark) -> Judged | None:
        """The summary whose offset or ratio a finding rests on. None for a trend or a pattern."""
        if not finding.marked:
            return None
        if finding.period is not None:
            return self.periods[finding.period]
        if finding.group is not None:
            return next((g.overall.observation for g in self.groups if g.name == finding.group), None)
        if finding.kind not in _OF_CELLS:
            return None
        return (self.overall if finding.stratum is None else self.strata[finding.stratum]).observation

    @cached_property
    def observations(self) -> pl.DataFrame | None:
        """A row for each observation, censored ones included. None in a stored result.

        Columns: subject, row, z, x (the stratifier), stratum and censored; and where they are known, time,
        tad, dv, pred, ipred, limit, sd and group.
        """
        return None if self.rows is None else self.rows()

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """The tables by name: "strata", "findings", "subjects" and others."""
        from ruvcheck.report.data_frames import tables

        return tables([self])

    @property
    def figures(self) -> Mapping[str, "ConcatChart"]:
        """The figures by name, as Altair charts. Each is built anew when asked for."""
        from ruvcheck.report.figures import Charts

        return Charts([self])

    def _repr_html_(self) -> str:
        from ruvcheck.report.documents.compose import brief
        from ruvcheck.report.documents.page import fragment

        return fragment(brief([self]))

    def __repr__(self) -> str:
        return f"<{self.name}: {self.verdict}>"


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """What `diagnose` returns. Each endpoint is judged alone."""

    name: str
    program: str
    version: str
    """Of ruvcheck."""
    command: str
    """The command, or the call, that gives this result."""
    seed: int
    thresholds: dict[str, float]
    inputs: tuple[records.Input, ...]
    estimation: str | None = None
    """The method, and the step, that the estimates come from."""
    notes: tuple[str, ...]
    endpoints: tuple[EndpointResult, ...]

    def __post_init__(self) -> None:
        held = tuple(replace(part, run=self.name, thresholds=self.thresholds) for part in self.endpoints)
        object.__setattr__(self, "endpoints", held)

    @property
    def findings(self) -> tuple[Remark, ...]:
        return tuple(finding for endpoint in self.endpoints for finding in endpoint.findings)

    @property
    def cautions(self) -> tuple[Remark, ...]:
        return tuple(caution for endpoint in self.endpoints for caution in endpoint.cautions)

    def endpoint(self, name: str | None = None) -> EndpointResult:
        """The endpoint of that name, or the only one."""
        matches = [endpoint for endpoint in self.endpoints if name is None or endpoint.name == str(name)]
        if len(matches) != 1:
            raise InputError(f"name one of the endpoints: {', '.join(e.name for e in self.endpoints)}")
        return matches[0]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` writes."""
        return storage.document(self)

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """The tables by name, each with the rows of all endpoints and an endpoint column."""
        from ruvcheck.report.data_frames import tables

        return tables(self.endpoints)

    @property
    def figures(self) -> Mapping[str, "ConcatChart"]:
        """The figures as Altair charts, by name: "strata", or "ENDPOINT/strata" among several endpoints."""
        from ruvcheck.report.figures import Charts

        return Charts(self.endpoints)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result (.json) or its report (.html, .pdf or .docx), as the suffix says."""
        from ruvcheck.report import write

        if (kind := _FORMATS.get(Path(path).suffix.lower())) is None:
            raise InputError(f"{path}: the suffix sets the format; use .json, .html, .pdf or .docx")
        write(self, **{kind: path})

    def export(self, folder: str | PathLike[str]) -> None:
        """Write every figure as SVG and PNG, and every table as CSV."""
        from ruvcheck.report import write

        write(self, export=folder)

    def _repr_html_(self) -> str:
        from ruvcheck.report.documents.compose import brief
        from ruvcheck.report.documents.page import fragment

        return fragment(brief(self.endpoints, self.notes))

    def __repr__(self) -> str:
        return "\n".join(
            [f"ruvcheck result for {self.name}", *(f"  {e.name}: {e.verdict}" for e in self.endpoints)]
        )
