"""Axes, with ranges that one wild value cannot ruin."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ruvcheck.core.prose import figure
from ruvcheck.report.documents.blocks import Spec

_CHARACTER = 6.0  # pixels
_LOG_STEPS = ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7))


@dataclass(frozen=True)
class Axis:
    title: str | None
    low: float = -math.inf
    high: float = math.inf
    log: bool = False
    guide: Spec = field(default_factory=dict)
    """Vega-Lite's axis properties."""

    @property
    def fixed(self) -> bool:
        """Without a range of its own, an axis takes that of the data."""
        return math.isfinite(self.low)

    def channel(self) -> Spec:
        scale: Spec = {"zero": False, "nice": False, "padding": 12}
        if self.fixed:
            scale = {"domain": [self.low, self.high], "clamp": True, "nice": False, "zero": False}
        guide = {"title": self.title, "tickCount": 6, "labelOverlap": True, "labelSeparation": 4}
        if self.log:
            scale = {"type": "log", **{key: value for key, value in scale.items() if key != "zero"}}
            ticks = _log_ticks(self.low, self.high)
            guide |= _labelled(ticks, [figure(tick) for tick in ticks])
        elif max(abs(self.low), abs(self.high)) < 1e-4 or 1e7 < max(abs(self.low), abs(self.high)) < math.inf:
            guide["format"] = ".3~e"
        return {"type": "quantitative", "scale": scale, "axis": guide | self.guide}


def _log_ticks(low: float, high: float) -> list[float]:
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in _LOG_STEPS:
        ticks = [tick for power in decades for step in steps if low <= (tick := step * 10.0**power) <= high]
        if len(ticks) >= 4:
            break
    return ticks[:: 1 + len(ticks) // 9]


def _labelled(values: Sequence[float], labels: Sequence[str]) -> Spec:
    # Vega reads a string such as "if" or "constructor" as a name, so each gets a prefix to cut off.
    texts, places = json.dumps([f" {label}" for label in labels]), json.dumps(list(values))
    lookup = f"split(slice({texts}[indexof({places}, datum.value)], 1), '\\n')"
    return {"values": list(values), "labelExpr": lookup, "tickCount": len(values) + 1}


def spanning(title: str | None, values: Iterable[float | None], log: bool = False, pad: float = 0.06) -> Axis:
    """An axis that holds all the values."""
    known = [math.log(value) if log else value for value in values if value is not None] or [0.0]
    low, high = min(known), max(known)
    room = pad * (high - low) if high - low > 1e-9 * abs(high) else 0.5 * abs(high) or 1.0
    low, high = low - room, high + room
    return Axis(title, math.exp(low), math.exp(high), log) if log else Axis(title, low, high)


def without_wild(values: Iterable[float | None], reach: float = 1.0) -> list[float]:
    """The least and the greatest value, short of a few that lie far beyond all the others."""
    ordered = np.sort(np.array(list(values), float))
    ordered = ordered[np.isfinite(ordered)]
    if len(ordered) >= 5:
        few = 1 + len(ordered) // 50
        low, high = ordered[few], ordered[-1 - few]
        # A handful of values says little about where the rest would lie.
        room = reach * (high - low) * (1 + 20 / len(ordered))
        if room > 0:
            ordered = ordered[(ordered >= low - room) & (ordered <= high + room)]
    return [float(ordered[0]), float(ordered[-1])] if len(ordered) else []


def fenced(title: str, values: Iterable[float | None], *always: float, reach: float = 1.0) -> Axis:
    return spanning(title, [*without_wild(values, reach), *always])


def counting(title: str, low: float, high: float) -> Axis:
    """With ticks at whole numbers alone."""
    few = (
        {"values": list(range(math.ceil(low), math.floor(high) + 1))} if high - low < 7 else {"tickCount": 4}
    )
    return Axis(title, low, high, guide={"format": ",d", **few})


def slots(title: str | None, labels: Sequence[Sequence[str]], width: int) -> Axis:
    """Categories at 0, 1, 2 and so on. A label is a few lines, or one slanted line where those do not fit."""
    room = width / len(labels)
    guide: Spec = {"ticks": False, "labelPadding": 6, "labelOverlap": False, "labelFlush": False}
    shown = ["\n".join(lines) for lines in labels]
    if _CHARACTER * max(len(part) for lines in labels for part in lines) > room + 2:
        shown = [" ".join(lines) for lines in labels]
        guide |= {"labelAngle": -45 if room > 20 else -90, "labelAlign": "right", "labelBaseline": "middle"}
        guide |= {"labelOverlap": room < 11, "labelLimit": 220}
    return Axis(title, -0.5, len(labels) - 0.5, guide=guide | _labelled(range(len(labels)), shown))


def downwards(labels: Sequence[str]) -> Axis:
    """Categories as rows, the first at 0 and the others at −1, −2 and so on."""
    guide = {"ticks": False, "domain": False, "labelPadding": 6, "labelOverlap": False, "labelFlush": False}
    places = [-index for index in range(len(labels))]
    return Axis(None, 0.5 - len(labels), 0.5, guide=guide | _labelled(places, labels))
