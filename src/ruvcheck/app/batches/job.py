"""One run of a batch: what a worker is asked, and what it answers."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ruvcheck.report.result import EndpointResult

NO_ENDPOINT: dict[str, Any] = {
    **dict.fromkeys(("endpoint", "reference", "n_observations", "n_subjects", "verdict", "suggestion")),
    "status": "error",
    "findings": (),
    "cautions": (),
    "alarms": (),
    "other_alarms": (),
    "deciding": (),
    "caveats": (),
}


@dataclass(frozen=True)
class Job:
    path: str
    options: dict[str, Any]
    command: str
    report: str | None
    """Where its page goes."""
    folder: str
    """What relative paths start from."""


@dataclass(frozen=True)
class Outcome:
    error: str | None = None
    rows: list[dict[str, Any]] = field(default_factory=lambda: [NO_ENDPOINT])
    """One for each endpoint."""
    document: str = ""
    """The result as JSON text, which is compact and needs no polars."""
    inputs: dict[str, str | None] = field(default_factory=dict)
    """The SHA-256 of each file that was read."""
    lasting: bool = False
    """Whether only a change to its files could change the result."""


def carry_out(job: Job) -> Outcome:
    from ruvcheck import report
    from ruvcheck.app import api
    from ruvcheck.core import storage
    from ruvcheck.report import alarms

    os.chdir(job.folder)
    started = time.time()
    reading, settings = api.split_options(job.options)
    study = api.read_study(job.path, reading)
    result = api.judge(study, settings, job.command)
    if job.report:
        report.write(result, html=job.report)
    rows = [
        {
            **{name: getattr(endpoint, name, None) for name in NO_ENDPOINT},
            "endpoint": endpoint.name,
            "findings": [finding.kind for finding in endpoint.findings],
            "cautions": [caution.kind for caution in endpoint.cautions],
            "alarms": alarms.brief_alarms(endpoint.cautions, endpoint.no_replay),
            "other_alarms": alarms.alarms_beyond_verdict(endpoint),
            "deciding": alarms.briefs(alarms.deciding_cautions(endpoint)),
            "caveats": alarms.briefs(alarms.other_cautions(endpoint)),
            "suggestion": _suggested(endpoint),
        }
        for endpoint in result.endpoints
    ]
    # A run may still be writing its files, or its data set may yet be copied in.
    settled = not any(started <= Path(path).stat().st_mtime <= time.time() for path in study.inputs)
    inputs = {source.path: source.sha256 for source in result.inputs}
    return Outcome(None, rows, storage.as_json(result.to_dict()), inputs, settled and not study.lacks_data)


def _suggested(endpoint: "EndpointResult") -> str | None:
    if (cause := endpoint.cause) and (cause.scale or not cause.form):
        return cause.label
    return endpoint.suggestion.formula if endpoint.suggestion else None
