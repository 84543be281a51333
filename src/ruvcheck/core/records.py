"""The parts of a result. They hold plain values, and a number that is undefined is None.

Checks leave the sentences empty, and `report/wording/` fills them in.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ruvcheck.core.assessment import Fact

SPREAD_KINDS = ("variance_underestimated", "variance_overestimated", "variance_trend")
MAIN_KINDS = (*SPREAD_KINDS, "mean_offset")
"""The kinds of finding that the strata can give."""
FAULTS_OF_FIT = ("no_dose", "estimation", "error_term")
ALARMS = (*FAULTS_OF_FIT, "missing_residuals", "residual_scale")
"""The kinds of caution that bear on the whole verdict."""
WEIGHTINGS = {
    "observation": "a random recorded observation",
    "subject": "a random subject",
    "custom": "the target population of the given weights",
}


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval at the level of subjects, which one subject alone does not have."""

    estimate: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Band:
    """Where an offset or a ratio lies in 95% of replayed, correct studies."""

    low: float
    high: float


@dataclass(frozen=True)
class Moments:
    mean: float | None
    variance: float | None


@dataclass(frozen=True, kw_only=True)
class Judged:
    """A mean and a spread against the reference."""

    expected: Moments | None = None
    offset: Interval | None = None
    """Observed less expected mean."""
    ratio: Interval | None = None
    """Observed over model variance."""
    offset_band: Band | None = None
    ratio_band: Band | None = None


@dataclass(frozen=True, kw_only=True)
class Summary(Judged):
    """The residuals as they stand, under one weighting. mean_square = spread_part + offset_part."""

    mean: float | None
    variance: float | None
    sd: float | None
    mean_square: float | None
    spread_part: float | None
    offset_part: float | None
    mean_abs: float | None
    rms: float | None
    mean_rms: float | None
    """The weighted mean of the subjects' own RMS values."""


@dataclass(frozen=True, kw_only=True)
class Group:
    n_observations: int
    n_subjects: int
    ss_within: float
    ss_between: float
    observation: Summary
    subject: Summary
    custom: Summary | None
    censored_share: float
    """The share of planned rows that are censored, or would be expected under the limit."""
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class Influence:
    """One observation or one subject, and its stratum's summary without it."""

    subject: str
    time: float | None
    row: int
    """Counted from 1 among the source's data rows. For a subject, its largest residual in the stratum."""
    z: float
    without: Moments


@dataclass(frozen=True, kw_only=True)
class ResidualSd:
    """A stratum's residual SDs on the fitted scale, as root mean squares."""

    ipred: float
    model: float
    observed: Interval | None
    """The model's SD times the root of the stratum's ratio."""
    suggested: float | None = None


@dataclass(frozen=True, kw_only=True)
class Stratum(Group):
    """Holds lower < x ≤ upper. None is an open end."""

    lower: float | None
    upper: float | None
    label: str
    influential_observation: Influence | None = None
    influential_subject: Influence | None = None
    residual_sd: ResidualSd | None = None


@dataclass(frozen=True, kw_only=True)
class Level:
    """One value of the `by` column, on the endpoint's strata."""

    name: str
    overall: Group
    strata: tuple[Stratum, ...]


@dataclass(frozen=True, kw_only=True)
class Period(Judged):
    """The observations of one stretch of time."""

    axis: str
    """"time" or "time after dose"."""
    first: float
    median: float
    last: float
    n_observations: int


@dataclass(frozen=True, kw_only=True)
class Remark:
    """A finding or a caution. `stratum` counts from 0, and is None where it concerns no one stratum."""

    kind: str
    stratum: int | None = None
    period: int | None = None
    """For a finding over time: its place among the endpoint's periods, from 0."""
    group: str | None = None
    """For a finding on a group: its name."""
    message: str
    size: Interval | None = None
    survival: float | None = None
    """The share of other binnings in which a finding stands."""
    marked: bool = True
    """False for a finding that no stratum or period of these tables shows, as one from the likelihood."""
    brief: str | None = None
    """A caution in a few words, for a line that names several."""


@dataclass(frozen=True, kw_only=True)
class Check:
    """What one check measured, whether or not anything came of it."""

    name: str
    outcome: str
    """"clear", "finding", "caution" or "not run"."""
    detail: str = ""
    kinds: tuple[str, ...] = ()
    """Of the findings or cautions that it raised."""
    p_value: float | None = None


@dataclass(frozen=True, kw_only=True)
class Bin(Judged):
    lower: float | None
    upper: float | None
    start: float
    """The share of observations that lie below this bin."""
    end: float
    findings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Binning:
    """The strata's findings under one choice of edges. An endpoint's first binning is the one in use."""

    name: str
    bins: tuple[Bin, ...]
    trend: bool


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The distribution of observations per subject."""

    counts: tuple[int, ...]
    """Each count that occurs, rising."""
    subjects: tuple[int, ...]
    """How many subjects have that count."""
    median: float
    densest_subjects: int
    densest_share: float
    effective_subjects: float
    sparse_subjects: int
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class Quantile:
    """A point of the QQ plot, with the 95% range of the reference."""

    probability: float
    observed: float
    expected: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """An error model with starting values. SDs are on the measured scale."""

    form: str
    add_sd: float | None
    prop_sd: float | None
    power: float | None
    gain: float | None
    """The expected drop in objective function. Needs the model."""
    formula: str = ""


@dataclass(frozen=True, kw_only=True)
class Suggestion(Candidate):
    outlook: str = "unknown"
    """What a refit promises: a "gain". Without the model: "needs_refit" as the form is the present one,
    "shrunken" starting values, or "unknown"."""
    message: str = ""
    alternative: Candidate | None
    code: dict[str, str]
    """Text to paste, by program."""


@dataclass(frozen=True, kw_only=True)
class Contender:
    """A change to the error model, scored on the marginal likelihood."""

    name: str
    gain: float
    """The fall in −2 log-likelihood."""
    df: int
    """Its parameters, less those that it replaces."""
    p_value: float
    """With any search paid for."""
    matters: bool
    """Whether it changes the error model by more than the thresholds."""
    supported: bool
    parameters: dict[str, float]
    form: str | None = None
    scale: str | None = None
    """Of a transform: "log", "boxcox", or "none" for the measured scale."""
    over: str | None = None
    """The clock of a cut in time, or the column of the groups."""
    low_ratio: float = 1.0
    high_ratio: float = 1.0
    """Of a form or a transform: its variance over the present one, in the outer tenths of IPRED."""
    explains: tuple[str, ...] = ()
    """Kinds of finding."""
    label: str = ""
    estimates: str = ""
    code: dict[str, str]
    """Text to paste, for each program that can express it."""

    def is_shown_by(self, finding: "Remark | Fact", periods: tuple[Period, ...]) -> bool:
        """Whether a finding that it explains lies where it changes the model."""
        if not finding.marked or finding.kind not in self.explains:
            return False
        if self.form:
            return finding.kind in SPREAD_KINDS
        if self.name == "time":
            return finding.period is not None and periods[finding.period].median < self.parameters["cut"]
        return self.name == "group" and finding.group is not None


@dataclass(frozen=True, kw_only=True)
class Shrinkage:
    """Epsilon shrinkage in percent."""

    sd: float
    """100·(1 − RMS of z), as NONMEM's EPSSHRINKSD."""
    variance: float
    """100·(1 − mean square of z), as its EPSSHRINKVR."""


@dataclass(frozen=True, kw_only=True)
class ReplayAccount:
    replicates: int
    modes: int
    """Searches for a mode, and below those that did not converge; 0 for the user's own simulations."""
    unconverged: int
    conditioned: bool
    """Whether the reference allows for the population parameters having been fitted to these data."""


@dataclass(frozen=True, kw_only=True)
class Input:
    path: str
    sha256: str | None


@dataclass(frozen=True, kw_only=True)
class Change:
    """One endpoint of a later run, against the first run."""

    endpoint: str
    run: str
    message: str
    cured: tuple[Remark, ...]
    """The first run's findings that the later run could have shown, and does not."""
    unsettled: tuple[Remark, ...]
    """The first run's findings that are gone without a cure: the later run cannot be judged on them, or its
    estimate is still at least three quarters as large."""
    remaining: tuple[Remark, ...]
    """As the later run has them."""
    new: tuple[Remark, ...]
    objective_change: float | None = None
    """From the first run's objective function, for all endpoints together, where the two are comparable."""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """A candidate with all parameters estimated again. Without a `candidate`, it could not be tried."""

    name: str
    endpoint: str
    objective: float | None = None
    fall: float | None = None
    """In the objective function, from that of the step's starting model."""
    gain: float | None = None
    """In the marginal −2 log-likelihood, which decides."""
    converged: bool = False
    supported: bool = False
    other_method: bool = False
    """Whether it needs Laplace's method or interaction, where the step's starting model does not."""
    obstacle: str | None = None
    """For one that is supported: it "vanishes" in the conditional fit, or the run has "no_code" for it."""
    parameters: dict[str, float] = field(default_factory=dict)
    """Its own terms, and then the model's other estimates."""
    candidate: Contender | None = None

    @property
    def can_be_chosen(self) -> bool:
        return self.supported and self.converged and not self.obstacle


@dataclass(frozen=True, kw_only=True)
class Step:
    objective: float
    """Of its starting model."""
    candidates: tuple[Attempt, ...]
    chosen: str | None
    endpoint: str | None
    by_objective: str | None
    """What the falls in the objective function alone would have chosen."""

    def chose(self, attempt: Attempt) -> bool:
        return (attempt.name, attempt.endpoint) == (self.chosen, self.endpoint)


@dataclass(frozen=True, kw_only=True)
class FinalModel:
    objective: float
    converged: bool
    parameters: dict[str, float]
    code: dict[str, dict[str, str]]
    """For each endpoint that has changed: its error model as text to paste, by program."""
