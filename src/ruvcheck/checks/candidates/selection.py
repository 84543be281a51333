"""Forward selection: each candidate is refitted in full, and the marginal likelihood picks among them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ruvcheck.checks.candidates.contest import Contest, p_value
from ruvcheck.checks.candidates.ranking import Entry, Ranking
from ruvcheck.checks.candidates.size import KINDS, size_of
from ruvcheck.core.records import Attempt, Step
from ruvcheck.core.settings import Settings
from ruvcheck.core.study import Study
from ruvcheck.inference.cured import parts_of, with_cures
from ruvcheck.inference.fit import Estimate, evaluate, fit, in_use

_MOST_STEPS = 8
"""For each endpoint: every feature once, and two changes of form."""
_WORTH_DRAWS = 3.0
"""A refitted candidate that gains or falls by this much gets draws of its own."""

Mapper = Callable[[Callable[..., "_Tried"], Iterable[tuple[Ranking, Entry, float]]], Iterable["_Tried"]]


class _Tried(NamedTuple):
    attempt: Attempt
    estimate: Estimate
    merit: float
    merit_by_fall: float
    """-inf where the fall in the objective function would not support it."""


@dataclass(frozen=True)
class Selection:
    """`study` holds the model before any cures. `each` maps a function over a step's candidates."""

    study: Study
    settings: Settings
    names: Sequence[str]
    each: Mapper
    tick: Callable[[], None]

    def study_at(self, estimate: Estimate) -> Study:
        return with_cures(replace(self.study, model=estimate.plain), estimate.cures, estimate.modes.eta)

    def steps(self, current: Estimate, every_name: bool) -> Iterator[tuple[Step, Estimate]]:
        """With `every_name`, the first step also lists those that cannot be tried."""
        for number in range(_MOST_STEPS * len(self.study.endpoints)):
            study, jobs, untried = self.study_at(current), [], []
            for endpoint in parts_of(self.study):
                ranking = Ranking(study, endpoint, self.settings, self.names)
                before = self._marginal(current, endpoint) if ranking.entries else math.nan
                jobs += [(ranking, entry, before) for entry in ranking.entries]
                absent = [name for name in self.names if all(entry.name != name for entry in ranking.entries)]
                untried += [
                    Attempt(name=name, endpoint=endpoint) for name in absent if every_name and not number
                ]
            if not jobs and not untried:
                return
            tried = list(self.each(lambda job, start=current: self._try(start, *job), jobs))
            tried.sort(key=lambda one: (not one.attempt.supported, -one.merit))
            chosen = next((one for one in tried if one.attempt.supported and one.attempt.converged), None)
            by_fall = max(
                (one for one in tried if one.merit_by_fall > -math.inf),
                key=lambda one: one.merit_by_fall,
                default=None,
            )
            step = Step(
                objective=current.objective,
                candidates=(*(one.attempt for one in tried), *untried),
                chosen=chosen.attempt.name if chosen else None,
                endpoint=chosen.attempt.endpoint if chosen else None,
                by_objective=by_fall.attempt.name if by_fall else None,
            )
            current = chosen.estimate if chosen else current
            yield step, current
            if not chosen:
                return

    def _marginal(self, estimate: Estimate, endpoint: str) -> float:
        """For the whole study. The same draws serve every model, so much of their error cancels."""
        study = replace(self.study, model=estimate.plain)
        contest = Contest(study, estimate.cures, estimate.modes.eta, endpoint, self.settings)
        return contest.settled(contest.written_out().cure, None, 2)[1].objective

    def _try(self, current: Estimate, ranking: Ranking, entry: Entry, before: float) -> _Tried:
        endpoint, parts = ranking.contest.endpoint, ranking.contest.parts
        with np.errstate(all="ignore"):
            cures = {**current.cures, endpoint: entry.cure}
            estimate = fit(evaluate(current.plain, parts, cures, current.modes.eta), parts, self.tick)
            fall = current.objective - estimate.objective
            if max(fall, entry.score.gain) > _WORTH_DRAWS and math.isfinite(fall):
                # Estimates from an approximation may be poorer than those that the ranking started from.
                gain = np.fmax(before - self._marginal(estimate, endpoint), entry.score.gain)
                entry = ranking.entry(entry.score._replace(gain=float(gain)))
        if entry.name in KINDS:  # the refit may have shrunk it to nothing
            best = entry.score.best._replace(cure=estimate.cures[endpoint])
            size = size_of(entry.name, entry.score.marginal.rows, best, best.cure, self.settings.limits)
            entry = entry._replace(size=size)
        record = ranking.record(entry._replace(cure=estimate.cures[endpoint]))
        attempt = Attempt(
            name=entry.name,
            endpoint=endpoint,
            objective=estimate.objective if math.isfinite(fall) else None,
            fall=fall if math.isfinite(fall) else None,
            gain=record.gain,
            converged=estimate.converged,
            supported=entry.supported,
            laplace=estimate.model.laplace,
            parameters=record.parameters | own_parameters(estimate),
            candidate=record,
        )
        sampled, level = fall * ranking.contest.sampled, ranking.contest.level(entry.name)
        p = p_value(entry.score.proposal, sampled)
        would_do = entry.size.matters and estimate.converged and p < level
        would_do = would_do and (entry.supported or ranking.contest.p_if_truncated(entry.score) < level)
        by_fall = entry.score._replace(gain=sampled).merit if would_do else -math.inf
        return _Tried(attempt, estimate, entry.score.merit, by_fall)


def own_parameters(estimate: Estimate) -> dict[str, float]:
    """The estimates, under the run's names, of all but the cures' terms."""
    plain = estimate.plain
    values = {plain.parameters[index].name: plain.parameters[index].value for index in in_use(estimate)}
    numbers = 1 + np.arange(len(plain.omega)) if plain.effect_numbers is None else plain.effect_numbers
    elements = zip(*np.nonzero(np.tril(plain.omega_estimated)), strict=True)
    return values | {f"OMEGA({numbers[i]},{numbers[j]})": float(plain.omega[i, j]) for i, j in elements}
