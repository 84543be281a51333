"""From a study to its result: replay, the candidates, the checks, and the words."""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ruvcheck.app.cures import code_by_program
from ruvcheck.checks.assess import assess
from ruvcheck.core import tuning
from ruvcheck.core.assessment import Assessment
from ruvcheck.core.errors import InputError
from ruvcheck.core.records import Input
from ruvcheck.core.settings import Settings
from ruvcheck.core.study import Study
from ruvcheck.core.version import __version__
from ruvcheck.inference.replay import Progress, Simulation, default_replicates, replay
from ruvcheck.report.result import Result
from ruvcheck.report.wording.endpoint import in_words

if TYPE_CHECKING:
    from ruvcheck.checks.candidates.ranking import Ranking

_MOST_FAILED_MODES = 0.2


class _Evidence(NamedTuple):
    study: Study
    simulation: Simulation | None = None
    rankings: Mapping[str, "Ranking"] = {}

    def assessed(self, settings: Settings) -> list[Assessment]:
        study = self.study
        if simulation := self.simulation:
            endpoints = (
                e if e.model_row is None else replace(e, replicates=simulation.copies_of(e, e.model_row))
                for e in study.endpoints
            )
            study = replace(study, endpoints=tuple(endpoints))
        return [
            assess(study, endpoint, settings, simulation, self.rankings.get(endpoint.name), code_by_program)
            for endpoint in study.endpoints
        ]


def judge(study: Study, settings: Settings, command: str, progress: Progress | None = None) -> Result:
    return judge_each(study, [settings], command, progress)[0]


def judge_each(study: Study, each: list[Settings], command: str, progress: Progress | None) -> list[Result]:
    """Under settings that differ in their strata alone, from one replay."""
    names, settings = [endpoint.name for endpoint in study.endpoints], each[0]
    if isinstance(settings.edges, Mapping) and settings.edges and not settings.edges.keys() & set(names):
        raise InputError(f"{study.name}: edges names none of the endpoints: {', '.join(names)}")
    # Undefined statistics, as of an empty stratum, are NaN on purpose and become None in the result.
    with np.errstate(all="ignore"), ThreadPoolExecutor(1) as beside:
        digests = beside.map(_digest, study.inputs)
        evidence = _gathered(study, settings, progress)
        first = evidence.assessed(settings)
        in_doubt = any(part.needs_replicates for part in first)
        if in_doubt and (more := _with_more_replicates(evidence, settings, progress)):
            evidence, first = more, more.assessed(settings)
        worded = [tuple(map(in_words, parts)) for parts in (first, *map(evidence.assessed, each[1:]))]
    result = Result(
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
        endpoints=(),
    )
    return [replace(result, endpoints=endpoints) for endpoints in worded]


def _gathered(study: Study, settings: Settings, progress: Progress | None) -> _Evidence:
    """The user's own simulations, where given, take the place of ours."""
    if (model := study.model) is None or settings.reference not in ("auto", "replay"):
        return _Evidence(study)
    simulation = None
    with ThreadPoolExecutor(1) as beside:
        # Each leaves a core idle at times, which the other can use.
        early = beside.submit(_rankings, study, settings) if model.reentrant else None
        if not any(endpoint.replicates for endpoint in study.endpoints):
            replicates = settings.replicates or default_replicates(model)
            simulation = replay(model, study.eta, replicates, settings.seed, progress)
    if simulation and simulation.unconverged > _MOST_FAILED_MODES * simulation.modes:
        why = f"{simulation.unconverged:,} of {simulation.modes:,} replayed modes did not converge"
        return _Evidence(replace(study, no_replay=why))
    return _Evidence(study, simulation, early.result() if early else _rankings(study, settings))


@np.errstate(all="ignore")
def _rankings(study: Study, settings: Settings) -> dict[str, "Ranking"]:
    from ruvcheck.checks.candidates.ranking import Ranking

    modelled = (endpoint.name for endpoint in study.endpoints if endpoint.model_row is not None)
    return {name: Ranking(study, name, settings) for name in modelled}


def _with_more_replicates(
    evidence: _Evidence, settings: Settings, progress: Progress | None
) -> _Evidence | None:
    """So that a verdict near a threshold does not hang on the seed."""
    model, first = evidence.study.model, evidence.simulation
    if model is None or first is None:
        return None
    count = (
        0 if settings.replicates else int(np.clip(tuning.MORE_REPLICATES - len(first.z), 0, 2 * len(first.z)))
    )
    more = (
        first.joined(replay(model, evidence.study.eta, count, [settings.seed, 2], progress))
        if count
        else first
    )
    return evidence._replace(simulation=replace(more, effort=tuning.MORE_STUDIES))


def _digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
