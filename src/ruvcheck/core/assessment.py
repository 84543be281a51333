"""What the checks return: values without words. `report/wording/` makes a result of them."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import polars as pl

from ruvcheck.core import records
from ruvcheck.core.records import Interval, Remark
from ruvcheck.core.settings import Thresholds
from ruvcheck.core.study import Endpoint, Study
from ruvcheck.core.traits import TRAITS, Traits


class Fact(NamedTuple):
    """Something that a check saw: a finding, a caution, a measurement, or a reason not to run."""

    kind: str
    evidence: SimpleNamespace
    """The numbers, flags and names that its sentence needs. The other fields are as in `Remark`."""
    stratum: int | None = None
    period: int | None = None
    group: str | None = None
    size: Interval | None = None
    survival: float | None = None
    marked: bool = True

    @classmethod
    def of(cls, kind: str, **values: Any) -> "Fact":
        """Keywords that name no field are the evidence."""
        own = {name: values.pop(name) for name in cls._fields if name in values}
        return cls(kind, SimpleNamespace(**values), **own)


class Conclusion(NamedTuple):
    status: str
    points: tuple[Fact, ...]
    """What the verdict says, the leading point first."""
    patterns: tuple[str, ...]
    """The kinds of finding that those points may explain."""
    steps: tuple[str, ...]
    """The kinds of next step, in order."""
    allowed: tuple[float, float] | None
    """Without a finding: the least and the greatest variance ratio that the intervals leave room for."""


class Assessment(NamedTuple):
    """One endpoint as judged. Fields are as in `EndpointResult`, but the records' sentences are empty."""

    study: Study
    endpoint: Endpoint
    limits: Thresholds
    reference: str
    by_quantiles: bool
    has_variance: bool
    off_scale: bool
    conclusion: Conclusion
    findings: tuple[Fact, ...]
    cautions: tuple[Fact | Remark, ...]
    """The readers' cautions come with their own words."""
    checks: tuple[tuple[records.Check, Fact], ...]
    """Each with what it measured, or why it was not run."""
    notes: tuple[Fact, ...]
    suggestion: records.Suggestion | None
    candidates: tuple[records.Contender, ...]
    needs_replicates: bool
    """Whether the status hangs on a test that other replicates might decide otherwise."""
    excluded: dict[str, int]
    no_replay: str | None
    stratified_by: str | None
    grouped_by: str | None
    overall: records.Group
    strata: tuple[records.Stratum, ...]
    groups: tuple[records.Level, ...]
    periods: tuple[records.Period, ...]
    binnings: tuple[records.Binning, ...]
    sampling: records.Sampling
    quantiles: tuple[records.Quantile, ...]
    replay: records.ReplayAccount | None
    shrinkage: records.Shrinkage | None
    subjects: pl.DataFrame
    rows: Callable[[], pl.DataFrame]

    @property
    def traits(self) -> Traits:
        return TRAITS[self.reference]
