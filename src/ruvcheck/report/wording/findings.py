"""The sentence of each finding."""

from ruvcheck.core import prose
from ruvcheck.core.assessment import Assessment, Fact
from ruvcheck.core.records import Interval
from ruvcheck.report.wording import candidates, details


def message(assessed: Assessment, fact: Fact) -> str:
    if not fact.marked:
        return f"By the likelihood, {candidates.cause(assessed.candidates[fact.evidence.candidate])}."
    match fact.kind, fact.size:
        case "autocorrelation", Interval() as size:
            return (
                f"Neighbouring residuals of a subject have correlation {details.correlation(assessed, fact)}:"
                f" a difference of {prose.interval(size, sign=True)}. A misfit"
                " of the profile's shape does this, as do correlated errors."
            )
        case "subject_variance", _:
            return f"Spread differs by subject: {details.text(assessed, fact)}."
        case "heavy_tails", _:
            return f"The tails are heavy: {details.text(assessed, fact)}."
        case _, None:
            return ""
        case "mean_offset", Interval() as size:
            return _offset(assessed, fact, size)
        case "variance_underestimated" | "variance_overestimated", Interval() as size:
            return _variance(assessed, fact, size)
        case "variance_trend", Interval() as size:
            replayed = assessed.traits.replayed
            return (
                f"The ratio of observed to model {_spread(assessed)} "
                f"{'rises' if fact.evidence.rising else 'falls'} with {assessed.stratified_by}: "
                f"{'fold change' if replayed else 'change in ratio'} from the low end to the high end "
                f"{prose.interval(size, sign=not replayed)}."
            )
        case "time_variance" | "group_variance", Interval() as size:
            return (
                f"Spread {cell(assessed, fact)} is {'larger' if fact.evidence.rising else 'smaller'} than "
                f"elsewhere: observed over model variance is {prose.interval(size)}, against "
                f"{prose.times(fact.evidence.others)}."
            )
    raise KeyError(fact.kind)


def at(assessed: Assessment, stratum: int | None) -> str:
    """Where something is, to follow a word in a sentence."""
    return "" if stratum is None or len(assessed.strata) == 1 else f" at {assessed.strata[stratum].label}"


def title(assessed: Assessment, kind: str, stratum: int | None, of_variance: str = "variance finding") -> str:
    """A finding's name, for use inside a sentence."""
    what = {"mean_offset": "offset", "variance_trend": "trend in variance"}.get(kind, of_variance)
    return f"the {what}{at(assessed, stratum)}"


def _offset(assessed: Assessment, fact: Fact, size: Interval) -> str:
    who = f"{_opening(assessed, fact)}, observations"
    if fact.period is not None:
        who = f"Observations {cell(assessed, fact)}"
    return (
        f"{who} lie {'above' if fact.evidence.rising else 'below'} the fitted means: offset "
        f"{prose.interval(size, sign=True)} SD. This is not a variance problem."
    )


def _variance(assessed: Assessment, fact: Fact, size: Interval) -> str:
    text = (
        f"{_opening(assessed, fact)}, the model's variance is too "
        f"{'small' if fact.evidence.rising else 'large'}: observed over model {_spread(assessed)} is "
        f"{prose.interval(size)}."
    )
    if fact.stratum is None and assessed.endpoint.residual == "supplied" and not assessed.traits.unshrunk:
        return f"{text} A fit sets this near 1, so look at the residual column and at fixed parameters."
    return text


def _spread(assessed: Assessment) -> str:
    return "squared quantile spread" if assessed.by_quantiles else "variance"


def _opening(assessed: Assessment, fact: Fact) -> str:
    return "Overall" if fact.stratum is None else f"At {assessed.strata[fact.stratum].label}"


def cell(assessed: Assessment, fact: Fact) -> str:
    """A finding's period or group."""
    if fact.period is None:
        return f"where {assessed.grouped_by} is {fact.group}"
    period = assessed.periods[fact.period]
    return f"at {period.axis} " + " to ".join(map(prose.figure, sorted({period.first, period.last})))
