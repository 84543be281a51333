"""A mean and a variance ratio against the reference, slot by slot: for strata, periods, groups and runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ruvcheck.core import prose
from ruvcheck.core.records import Judged, Summary
from ruvcheck.report.figures import axes
from ruvcheck.report.figures.axes import Axis
from ruvcheck.report.figures.panels import HALF, Panel, Row
from ruvcheck.report.figures.styles import (
    BLUE,
    GREY,
    GUIDE,
    ORANGE,
    PALE,
    PALE_BLUE,
    RING,
    SERIES,
    TARGET,
    Style,
    dot,
    patch,
    rule,
    words,
)
from ruvcheck.report.result import EndpointResult

_BAND = patch(PALE_BLUE).named("95% of correct studies")
_MARGIN = patch(PALE).named("Too small to matter")
_FINDING = dot(ORANGE, "diamond", 120).named("Finding")
UNCORRECTED = dot(GREY, size=30, hollow=True).named("Uncorrected")
_ENDS = ("low", "high", "band_low", "band_high")
_TIPS = {"place": "Place", "text": "Estimate"}


@dataclass(frozen=True)
class Series:
    """One figure for each slot, all from one endpoint under one weighting."""

    name: str
    endpoint: "EndpointResult"
    cells: Sequence[Judged | None]
    tested: bool = True
    """Whether findings were made on these cells, as they are under observation weights alone."""


def is_finding(endpoint: EndpointResult, cell: Judged, measure: str) -> bool:
    """Whether a finding rests on this cell's "offset" or "ratio"."""
    return any(
        (finding.kind == "mean_offset") == (measure == "offset") and endpoint.cell_of(finding) is cell
        for finding in endpoint.findings
    )


def judged_panels(
    series: Sequence[Series], title: str | None, labels: Sequence[Sequence[str]], pooled: bool = False
) -> list[Panel]:
    """The mean, then the spread, each where there is something to draw. `pooled`: the last slot is "all"."""
    x, panels = axes.slots(title, labels, HALF), []
    raw = series[0].endpoint.traits.raw
    names = {"offset": "Mean", "ratio": "Spread"}
    for measure, name in names.items():
        rows = [_rows(part, measure, labels, index, len(series)) for index, part in enumerate(series)]
        if not any(rows):
            continue
        panel = Panel(name, x, _axis(measure, series, [row for part in rows for row in part]))
        _reference(panel, measure, series, rows)
        if pooled:
            panel.draw(GUIDE.but(strokeDash=[1, 3]), [{"x": len(labels) - 1.5}], x="x")
        if len(series) == 1:
            _alone(panel, rows[0], "Value" if raw else "Against the reference", len(labels) <= 7)
        else:
            for index, (part, own) in enumerate(zip(series, rows, strict=True)):
                _among_others(panel, own, SERIES[index % len(SERIES)].named(part.name))
        panels.append(panel)
    return panels


def _rows(series: Series, measure: str, labels: Sequence[Sequence[str]], index: int, count: int) -> list[Row]:
    width, rows, raw = 0.8 / count, [], series.endpoint.traits.raw
    for slot, cell in enumerate(series.cells):
        if cell is None:
            continue
        plain = "mean" if measure == "offset" else "sd" if raw else "variance"
        stands: Any = getattr(cell, plain) if isinstance(cell, Summary) else None
        size, band = getattr(cell, measure), getattr(cell, f"{measure}_band")
        if size is None and (stands is None or not raw):
            continue
        estimate, x = size.estimate if size else stands, slot - 0.4 + width * (index + 0.5)
        write = prose.figure if raw else prose.signed if measure == "offset" else prose.times
        rows.append(
            {
                "place": " ".join(labels[slot]),
                "x": x,
                "left": x - width / 2,
                "right": x + width / 2,
                "beside": x - 0.22,
                "estimate": estimate,
                "low": size and size.low,
                "high": size and size.high,
                "stands": stands if size and stands is not None and abs(stands - estimate) > 0.005 else None,
                "band_low": band and band.low,
                "band_high": band and band.high,
                "finding": series.tested and is_finding(series.endpoint, cell, measure),
                "value": write(estimate),
                "text": prose.interval(size, measure == "offset") if size else write(estimate),
            }
        )
    return rows


def _axis(measure: str, series: Sequence[Series], rows: list[Row]) -> Axis:
    """It holds every estimate but a wild one, and their intervals up to a limit."""

    def held(sane: tuple[float, float], limit: tuple[float, float]) -> list[float]:
        points = [row[name] for row in rows for name in ("estimate", "stands") if row[name] is not None]
        ends = [row[name] for row in rows for name in _ENDS if row[name] is not None]
        shown = [value for value in points if sane[0] <= value <= sane[1]]
        return shown + [min(max(value, limit[0]), limit[1]) for value in points + ends]

    traits, limits = [part.endpoint.traits for part in series], series[0].endpoint.thresholds
    if any(each.raw for each in traits):
        values = axes.without_wild([row["estimate"] for row in rows], 3)
        return axes.spanning(
            "Mean raw residual" if measure == "offset" else "SD of raw residuals", [0, *values]
        )
    if measure == "offset":
        margin = max(2 * limits["mean"], 0.2)
        values = [-margin, margin, *held((-5, 5), (-1.5, 1.5))]
        return axes.spanning("Offset from the reference, in SDs", values)
    title, margin = "Variance ratio, observed / model", 1.3 * limits["ratio"]
    if any(each.through_pred for each in traits):
        return axes.spanning(title, [0, margin, *held((-4, 25), (-1, 4))])
    return axes.spanning(title, [1 / margin, margin, *held((0.005, 200), (0.1, 10))], log=True)


def _reference(panel: Panel, measure: str, series: Sequence[Series], rows: list[list[Row]]) -> None:
    traits, limits = [part.endpoint.traits for part in series], series[0].endpoint.thresholds
    if any(each.raw for each in traits):
        return
    excess_only = any(each.excess_only for each in traits)
    if any(each.replayed for each in traits):
        every = [row for part in rows for row in part]
        panel.draw(_BAND, every, x="left", x2="right", y="band_low", y2="band_high")
    elif measure == "ratio":
        low = panel.y.low if excess_only else 1 / limits["ratio"]
        style = _MARGIN.named("Cannot be a finding") if excess_only else _MARGIN
        panel.draw(style, [{"low": low, "high": limits["ratio"]}], y="low", y2="high")
    elif not excess_only:
        panel.draw(_MARGIN, [{"low": -limits["mean"], "high": limits["mean"]}], y="low", y2="high")
    panel.level(TARGET, 0 if measure == "offset" else 1)


def _alone(panel: Panel, rows: list[Row], name: str, with_values: bool) -> None:
    panel.points(UNCORRECTED, rows, "beside", "stands", {"place": "Place", "stands": "Uncorrected"})
    for found, style in ((False, dot(BLUE).named(name)), (True, _FINDING)):
        part = [row for row in rows if row["finding"] == found]
        panel.intervals(rule(style.colour, 1.6), part, "x")
        panel.points(style, part, "x", "estimate", _TIPS)
        told = [
            row
            for row in part
            if (found and with_values) or not panel.y.low <= row["estimate"] <= panel.y.high
        ]
        label = words(style.colour, align="left", dx=7, dy=-7, fontWeight="bold" if found else "normal")
        panel.draw(label, told, x="x", y="estimate", text="value")


def _among_others(panel: Panel, rows: list[Row], style: Style) -> None:
    panel.intervals(rule(style.colour, 1.3), rows, "x")
    panel.points(style, rows, "x", "estimate", _TIPS)
    panel.draw(RING.named("Finding"), [row for row in rows if row["finding"]], _TIPS, x="x", y="estimate")


def reading(endpoint: EndpointResult) -> str:
    """How to read the panels, for a caption."""
    if endpoint.traits.raw:
        return "Raw residuals keep their units and have no target."
    limits = endpoint.thresholds
    margins = f"within ±{limits['mean']:g} and from {1 / limits['ratio']:.3g} to {limits['ratio']:g}"
    shading = {
        "replay": "Shaded is where 95% of replayed, correct studies lie; a finding needs stronger evidence.",
        "bound": f"Shrinkage can explain a low ratio, so only one above {limits['ratio']:g} can count.",
        "table": f"Shaded, {margins}, is too small to matter; the tests leave a little more room.",
    }.get(endpoint.reference, f"Shaded, {margins}, is too small to matter.")
    bars = "Bars are 95% intervals at the level of subjects. " * (endpoint.n_subjects > 1)
    return bars + shading + " These are descriptions only." * (endpoint.status == "undecided")
