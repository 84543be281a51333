"""The change in objective function between two runs, where it means something."""

import math
from dataclasses import replace
from typing import NamedTuple

from ruvcheck.app.comparison.pairing import Match
from ruvcheck.core.distributions import variance_tail
from ruvcheck.core.study import Study

_LEVEL = 0.05


class Difference(NamedTuple):
    change: float
    added: int | None
    """Estimated parameters, where both models are known."""
    is_ours: bool = False

    @property
    def separates(self) -> bool:
        """Whether the better run is better by more than its extra parameters would give by chance."""
        extra = (self.added or 0) * (1 if self.change < 0 else -1)
        df = max(extra, 1)
        return variance_tail(abs(self.change) / df, df) < _LEVEL


def difference_between(first: Study, later: Study, pairs: dict[str, Match]) -> Difference | None:
    """As reported, if by one method. Otherwise by FOCE with interaction at each run's estimates."""
    rows = [[(len(e.z), int(e.censored.sum())) for e in study.endpoints] for study in (first, later)]
    if sorted(rows[0]) != sorted(rows[1]) or any(m.scale or not m.same_values for m in pairs.values()):
        return None
    counts = [_estimated(study) for study in (first, later)]
    added = None if counts[0] is None or counts[1] is None else counts[1] - counts[0]
    is_alike = first.estimation == later.estimation and first.method != "sampling"
    if first.objective is not None and later.objective is not None and (is_alike or first.uncured):
        return Difference(later.objective - first.objective, added)
    change = _ours(later) - _ours(first)
    return Difference(change, added, True) if math.isfinite(change) else None


def _estimated(study: Study) -> int | None:
    if (plain := (study.uncured or study).model) is None:
        return None
    from ruvcheck.inference.coordinates import Covariance
    from ruvcheck.inference.cured import parts_of
    from ruvcheck.inference.fit import evaluate, in_use

    own = in_use(evaluate(plain, parts_of(study.uncured or study), study.cures, study.eta))
    return len(own) + len(Covariance(plain)) + sum(len(cure.values) for cure in study.cures.values())


def _ours(study: Study) -> float:
    if study.model is None:
        return math.nan
    from ruvcheck.inference.fit import evaluate

    return evaluate(replace(study.model, interaction=True), {}, {}, study.eta).objective
