"""Numbers as they are written in messages."""

import math
from collections.abc import Iterable

from ruvcheck.core.records import Interval, Remark, Shrinkage

PARAMETERS_APART = (
    "; ======== The block ends here. Do not paste what follows with it. ========\n"
    "; Records are numbered by their place, so put each one where its comment says."
)
NO_REPLAY = "the model could not be replayed"
_BRIEFS = {
    "residual_scale": "the table's residual column is not the model's",
    "small_stratum": "a stratum has few observations",
    "uneven_strata": "the strata differ much in size",
    "one_observation": "one observation carries a stratum or a finding",
    "one_subject": "one subject carries a stratum or a finding",
    "bin_sensitive": "a finding depends on the strata's edges",
    "weighting_sensitive": "weighting by subject changes the conclusion",
    "dominated": "a few subjects supply much of the data",
    "sparse_subjects": "many subjects have few samples",
    "informative_sampling": "some kinds of subject were sampled more",
    "residual_run": "a subject has a run of large residuals",
    "censored": "a limit of quantification cuts the data",
    "unconverged_modes": "some replayed subjects did not converge",
}


def briefs(cautions: Iterable[Remark]) -> list[str]:
    """Each caution in a few words, without repeats."""
    return list(dict.fromkeys(c.brief or _BRIEFS.get(c.kind, c.kind.replace("_", " ")) for c in cautions))


def figure(value: float, digits: int = 3) -> str:
    """A few significant digits, without an exponent in the range of everyday measurements."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:.0f}" if 10**digits <= abs(rounded) < 1e7 else f"{rounded:.{digits}g}"


def signed(value: float) -> str:
    return f"{value + 0.0:+.2f}".replace("-0.00", "+0.00") if abs(value) < 1000 else f"{value:+.3g}"


def times(value: float) -> str:
    return f"{value:.2f}" if 0.095 <= abs(value) < 10 or value == 0 else figure(value, 2 + (abs(value) > 1))


def interval(size: Interval, sign: bool = False) -> str:
    write = signed if sign else times
    if size.low is None or size.high is None:
        return write(size.estimate)
    return f"{write(size.estimate)} (95% interval {write(size.low)} to {write(size.high)})"


def p_value(p: float, level: float | None = None) -> str:
    """With the level that a finding needs, where a reader might otherwise expect one."""
    if math.isnan(p):
        return "no test possible"
    short = f" (a finding needs {level:.2g})" if level is not None and level <= p < 0.05 else ""
    return ("p < 0.001" if p < 0.001 else f"p = {min(p, 1):.2g}") + short


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], most: int = 5) -> str:
    names = list(items)
    if len(names) > most:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def without_replay(reason: str) -> str:
    return f"{reason.rstrip('.')}. Your own re-evaluated --simulations would give it."


def shrinkage(size: Shrinkage) -> str:
    return f"ε shrinkage is {size.sd:.0f}% as an SD (1 − RMS), {size.variance:.0f}% as a variance (1 − RMS²)."
