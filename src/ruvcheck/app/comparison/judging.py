"""Judging every run on the first run's strata, under one reference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruvcheck.app import api
from ruvcheck.app.comparison.changes import change_between, on_shared_strata
from ruvcheck.app.comparison.objectives import difference_between
from ruvcheck.app.comparison.pairing import Match, pair_endpoints
from ruvcheck.app.judging import judge_each
from ruvcheck.core.errors import InputError
from ruvcheck.core.prose import counted, listed
from ruvcheck.core.settings import Settings
from ruvcheck.core.study import Study
from ruvcheck.report.comparison_result import Comparison
from ruvcheck.report.result import EndpointResult, Result

if TYPE_CHECKING:
    from ruvcheck.programs.python.user import Model

_SHARED_REFERENCES = ("draws", "table", "bound")
_CONCENTRATIONS = ("IPRED", "PRED", "DV")


def compare(
    *sources: Any,
    names: Sequence[str] | None = None,
    models: "Sequence[Model | None] | None" = None,
    progress: Callable[[float], None] | None = None,
    **options: Any,
) -> Comparison:
    """Judge two or more runs of the same data on the first run's strata, under one reference.

    Each source is a path or a frame, as for `diagnose`, whose other keywords apply to every run. `names`
    and `models` have an entry for each source.

        compare("run1.lst", "run2.lst")
        compare(before, after, names=["proportional", "combined"], models=[first, second])
    """
    command = api.call_text("compare", sources, options)
    return compare_sources(sources, options, command, progress, names, models)


def compare_sources(
    sources: Sequence[Any],
    options: dict[str, Any],
    command: str,
    progress: Callable[[float], None] | None = None,
    names: Sequence[str] | None = None,
    models: "Sequence[Model | None] | None" = None,
) -> Comparison:
    if len(sources) < 2:
        raise InputError("compare takes two or more runs, each as its own argument")
    if any(isinstance(source, Result) for source in sources):
        raise InputError("compare takes the runs' paths or frames, not results: it must form the strata anew")
    if "model" in options:
        raise InputError("compare takes models=, with a model or None for each run")
    for keyword, given in (("names", names), ("models", models)):
        if given is not None and (not isinstance(given, (list, tuple)) or len(given) != len(sources)):
            raise InputError(f"{keyword} takes a list with an entry for each of the {len(sources)} runs")
    reading, settings = api.split_options(options)
    each = zip(sources, models or [None] * len(sources), strict=True)
    studies = [api.read_study(source, reading, model) for source, model in each]
    labels = _distinct([str(name) for name in names] if names else _names_of(sources, studies))
    return compare_studies(labels, studies, settings, command, progress)


def compare_studies(
    labels: list[str],
    studies: list[Study],
    settings: Settings,
    command: str,
    progress: Callable[[float], None] | None,
) -> Comparison:
    runs = _Runs(labels, studies, _paired(labels, studies), command, progress)
    results, notes = runs.judged(settings)
    differences = [
        difference_between(studies[0], *later) for later in zip(studies[1:], runs.pairs[1:], strict=True)
    ]
    changes = tuple(
        change_between(before, result.endpoints[index], name, None if index else difference)
        for index, before in enumerate(results[0].endpoints)
        for name, result, difference in zip(labels[1:], results[1:], differences, strict=True)
    )
    return Comparison(
        names=tuple(labels),
        command=command,
        notes=(*runs.notes_on_data(results), *notes),
        changes=changes,
        results=tuple(results),
    )


def _names_of(sources: Sequence[Any], studies: list[Study]) -> list[str]:
    """The shortest ends of the paths that tell the runs apart."""
    paths = [Path(s).absolute().parts if isinstance(s, (str, PathLike)) else () for s in sources]
    names = [
        study.name if path else f"run {n}"
        for n, (study, path) in enumerate(zip(studies, paths, strict=True), 1)
    ]
    for depth in range(1, max(map(len, paths))):
        if len(set(names)) == len({path or name for path, name in zip(paths, names, strict=True)}):
            break
        names = ["/".join(path[-depth:]) or name for path, name in zip(paths, names, strict=True)]
    return names


def _distinct(names: list[str]) -> list[str]:
    return [f"{name} ({n + 1})" if name in names[:n] else name for n, name in enumerate(names)]


def _paired(names: list[str], studies: list[Study]) -> list[dict[str, Match]]:
    """For each run, its match for each endpoint that all runs share."""
    first = studies[0]
    pairs = [{endpoint.name: Match(endpoint.name) for endpoint in first.endpoints}]
    for name, study in zip(names[1:], studies[1:], strict=True):
        found = pair_endpoints(first, study)
        pairs = [{key: pair[key] for key in pairs[0] if key in found} for pair in (*pairs, found)]
        if not pairs[0]:
            raise InputError(
                f"{names[0]} ({_size(first)}) and {name} ({_size(study)}) are not runs of the same data, "
                "so they share no strata: check each alone, or use ruvcheck batch"
            )
    return pairs


def _size(study: Study) -> str:
    rows = sum(len(endpoint.z) for endpoint in study.endpoints)
    return f"{counted(rows, 'observation')}, {counted(len(study.subjects), 'subject')}"


@dataclass(frozen=True)
class _Runs:
    names: list[str]
    studies: list[Study]
    pairs: list[dict[str, Match]]
    command: str
    progress: Callable[[float], None] | None

    def judged(self, settings: Settings) -> tuple[list[Result], tuple[str, ...]]:
        """Under the best reference that all runs allow. Failing that, each under its own."""
        attempts = [settings]
        if settings.reference == "auto":
            attempts += [replace(settings, reference=name) for name in _SHARED_REFERENCES]
        if settings.edges is None and settings.strata is None:
            attempts += [replace(attempt, strata=1) for attempt in (*attempts[1:], settings)]
        unlike: list[Result] | None = None
        refusals = []
        for attempt in attempts:
            try:
                results = self._on_first_strata(attempt)
            except InputError as refusal:
                refusals.append(refusal)
                continue
            if len({tuple(map(_terms, result.endpoints)) for result in results}) == 1:
                return results, _note_on_step(settings, attempt)
            unlike = unlike or results
        if unlike is None:
            raise refusals[0]
        return unlike, ("The runs allow no common reference, so no finding counts as cured.",)

    def _on_first_strata(self, settings: Settings) -> list[Result]:
        first = self._judge(0, settings)
        axes = {endpoint.stratified_by for endpoint in first.endpoints}
        axis = axes.pop() if len(axes) == 1 and settings.strata != 1 else settings.stratify_by
        results = [first]
        for index, pair in enumerate(self.pairs[1:], 1):
            edges = {pair[e.name].name: _edges(e, pair[e.name]) for e in first.endpoints}
            results.append(
                self._judge(index, settings, replace(settings, strata=None, edges=edges, stratify_by=axis))
            )
        return results

    def _judge(self, index: int, *settings: Settings) -> Result:
        """Under the first settings, as it would be alone; and shown on the strata of the last."""

        def progress(share: float) -> None:
            if self.progress:
                self.progress((index + share) / len(self.studies))

        results = judge_each(self.studies[index], list(settings), self.command, progress)
        shared = (
            replace(
                on_shared_strata(results[0].endpoint(match.name), results[-1].endpoint(match.name)), name=name
            )
            for name, match in self.pairs[index].items()
        )
        return replace(results[0], endpoints=tuple(shared))

    def notes_on_data(self, results: list[Result]) -> list[str]:
        notes = []
        for name, study, pair, result in zip(self.names, self.studies, self.pairs, results, strict=True):
            paired = {match.name for match in pair.values()}
            if unpaired := [e.name for e in study.endpoints if e.name not in paired]:
                notes.append(f"Endpoint {listed(unpaired)} of {name} is not in every run, and is left out.")
            if not all(match.same_values for match in pair.values()):
                notes.append(
                    f"{name} is not of the same data as {self.names[0]}: the design is the same, but DV "
                    "differs. A change may come from the data, not from the model."
                )
            for scale in {match.scale for match in pair.values()} - {""}:
                notes.append(
                    f"{name} holds {scale} of the first run's observations; its edges are moved to match."
                )
            before, after = (sum(e.n_observations for e in r.endpoints) for r in (results[0], result))
            if before != after:
                notes.append(f"{name} has {counted(after, 'observation')}, and {self.names[0]} {before:,}.")
            if study.no_replay:
                notes.append(f"No replay of {name}: {study.no_replay.rstrip('.')}.")
        return notes


def _terms(endpoint: EndpointResult) -> tuple[str, str | None]:
    """What two runs must share for their findings to be compared."""
    return endpoint.reference, endpoint.stratified_by if len(endpoint.strata) > 1 else None


def _edges(endpoint: EndpointResult, match: Match) -> list[float]:
    edges = [math.inf if stratum.upper is None else stratum.upper for stratum in endpoint.strata[:-1]]
    return match.rescaled(edges) if endpoint.stratified_by in _CONCENTRATIONS else edges


def _note_on_step(wanted: Settings, used: Settings) -> tuple[str, ...]:
    notes = []
    if used.reference != wanted.reference:
        notes.append(
            f"The runs allow different references, so all are judged against {used.reference}, the best that "
            "they share. Checked alone, a run may show more."
        )
    if used.strata != wanted.strata:
        notes.append("The runs share no prediction to form strata on, so each is judged as a whole.")
    return tuple(notes)
