"""Numbers as they are written in messages."""

import math
from collections.abc import Iterable

from ruvcheck.core.records import Interval

PARAMETERS_APART = (
    "; ======== The block ends here. Do not paste what follows with it. ========\n"
    "; Records are numbered by their place, so put each one where its comment says."
)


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
