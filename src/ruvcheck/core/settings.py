"""Options of the analysis, and the named thresholds behind findings and cautions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from numbers import Integral, Real

from ruvcheck.core.errors import InputError
from ruvcheck.core.option import numbers, option

REFERENCES = ("replay", "draws", "table", "bound", "unit")
MAX_STRATA = 50
MAX_GROUPS = 50
MAX_REPLICATES = 2000


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """What counts as a size that matters, and when a caution is raised. See docs/findings.md."""

    false_alarm: float = 0.05
    ratio: float = 1.25
    mean: float = 0.2
    autocorrelation: float = 0.15
    subject_cv: float = 0.2
    tail_factor: float = 2.0
    stratum_observations: float = 20
    stratum_subjects: float = 5
    uneven_factor: float = 4.0
    bin_survival: float = 0.5
    effective_share: float = 0.7
    subject_observations: float = 3
    association: float = 0.3
    censored_share: float = 0.01
    run_length: float = 3
    run_size: float = 2.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise InputError(f"the threshold {name} must be a finite number, not negative: got {value!r}")
        if self.ratio < 1 or not 0 < self.false_alarm < 1 or not 2 <= self.run_length <= 20:
            raise InputError(
                "thresholds need ratio ≥ 1, false_alarm between 0 and 1, and run_length from 2 to 20"
            )


def _assignments(text: str) -> dict[str, float]:
    pairs = (part.split("=") for part in text.split(","))
    return {name.strip().replace("-", "_"): float(value) for name, value in pairs}


@dataclass(frozen=True, kw_only=True)
class Settings:
    strata: int | None = option("number of strata (default: up to 5, with 20 rows in each)", "N", int)
    edges: Sequence[float] | Mapping[str, Sequence[float]] | None = option(
        "edges between strata, which are lower < x <= upper", "A,B,...", numbers
    )
    stratify_by: str | None = option("form strata on this column, not on a prediction", "COLUMN")
    by: str | None = option(
        "compare groups: study, assay, occasion, or quartiles of a continuous column", "COLUMN"
    )
    reference: str = option(f"what to judge against: auto, {', '.join(REFERENCES)}", "NAME", default="auto")
    replicates: int | None = option(
        "replicates of each subject in a replay (default: by study size)", "N", int
    )
    seed: int = option("seed of the replay", "N", int, default=1)
    thresholds: Mapping[str, float] | None = option(
        "change named thresholds, as in ratio=1.5,mean=0.3", "NAME=X,...", _assignments
    )

    def __post_init__(self) -> None:
        if self.reference not in ("auto", *REFERENCES):
            raise InputError(
                f"unknown reference {self.reference!r}: choose from auto, {', '.join(REFERENCES)}"
            )
        for name, kind, what in (
            ("by", str, "a column"),
            ("stratify_by", str, "a column"),
            ("thresholds", Mapping, "a dict"),
        ):
            if not isinstance(value := getattr(self, name), (kind, type(None))):
                raise InputError(f"{name} takes {what}: got {type(value).__name__}")
        _check_whole("--strata", self.strata, 1, MAX_STRATA)
        _check_whole("--replicates", self.replicates, 5, MAX_REPLICATES)
        _check_whole("--seed", self.seed, 0, 2**63 - 1)
        if self.strata is not None and self.edges is not None:
            raise InputError("give --strata or --edges, not both")
        if self.edges is not None:
            for edges in self.edges.values() if isinstance(self.edges, Mapping) else [self.edges]:
                _check_edges(edges)
        known = [field.name for field in fields(Thresholds)]
        if unknown := set(self.thresholds or ()) - set(known):
            raise InputError(f"unknown threshold {min(unknown)!r}: choose from {', '.join(known)}")
        _ = self.limits

    @property
    def limits(self) -> Thresholds:
        return Thresholds(**(self.thresholds or {}))

    def edges_of(self, endpoint: str) -> Sequence[float] | None:
        return self.edges.get(endpoint) if isinstance(self.edges, Mapping) else self.edges


def _check_whole(flag: str, value: object, least: int, most: int) -> None:
    if value is not None and not (isinstance(value, Integral) and least <= int(value) <= most):
        raise InputError(f"{flag} takes a whole number from {least} to {most}: got {value!r}")


def _check_edges(edges: Sequence[float]) -> None:
    if not hasattr(edges, "__len__") or not all(
        isinstance(edge, Real) and math.isfinite(edge) for edge in edges
    ):
        raise InputError("--edges takes finite numbers, as in 1,5,20; the outer strata are open already")
    if any(low >= high for low, high in pairwise(edges)):
        raise InputError(
            f"--edges must be in increasing order: got {','.join(f'{edge:g}' for edge in edges)}"
        )
    if len(edges) >= MAX_STRATA:
        raise InputError(f"--edges makes {len(edges) + 1} strata, and the limit is {MAX_STRATA}")
