"""Figures of the size of the residuals: the parts of the mean square, and the SD over concentration."""

import math
from collections.abc import Iterator

from ruvcheck.core import prose
from ruvcheck.core.records import WEIGHTINGS, ResidualSd
from ruvcheck.report.data_frames import summaries
from ruvcheck.report.documents.blocks import Figure
from ruvcheck.report.figures import axes
from ruvcheck.report.figures.panels import HALF, WIDE, Panel, Row, assembled
from ruvcheck.report.figures.sheet import Sheet
from ruvcheck.report.figures.stratum_figures import with_all
from ruvcheck.report.figures.styles import BLUE, GUIDE, INK, ORANGE, dot, line, patch, rule, words


def mean_square(sheet: Sheet) -> Iterator[Figure]:
    """Good: next to nothing of a bar is offset."""
    endpoint = sheet.endpoint
    bars: dict[str, list[Row]] = {
        name: [
            {
                "x": slot,
                "left": slot - 0.3,
                "right": slot + 0.3,
                "zero": 0,
                "spread": cell.spread_part,
                "offset": cell.offset_part,
                "total": cell.mean_square,
                "value": prose.figure(cell.mean_square),
            }
            for slot, cell in enumerate(with_all(endpoint.overall, endpoint.strata, name))
            if cell.mean_square is not None
        ]
        for name in summaries(endpoint.overall)
    }
    totals = sorted(bar["total"] for part in bars.values() for bar in part)
    if not totals:
        return
    target = 0 if sheet.raw else 1
    wild = 25 * max(totals[(len(totals) - 1) // 2], target) or math.inf
    top = 1.12 * max(target, *(total for total in totals if total <= wild)) or 1
    several = len(endpoint.strata) > 1
    labels = [*sheet.stratum_labels, ["all"]] if several else [["all"]]
    x, y = axes.slots(sheet.stratifier if several else None, labels, HALF), axes.Axis("Mean square", 0, top)
    panels = [Panel(f"For {WEIGHTINGS[name]}", x, y, height=180) for name in bars]
    for panel, rows in zip(panels, bars.values(), strict=True):
        _bars(panel, rows, sheet.raw, len(labels) <= 10)
    caption = (
        "The mean square is the spread about the stratum's mean plus the square of that mean. "
        "Only the first part bears on the residual variance."
    )
    yield sheet.figure("mean_square", "Mean square, split into spread and offset", caption, assembled(panels))


def _bars(panel: Panel, rows: list[Row], raw: bool, with_values: bool) -> None:
    tips, sides = {"spread": "Spread", "offset": "Squared mean"}, {"x": "left", "x2": "right"}
    panel.draw(patch("#a9c6df").named("Spread about the mean"), rows, tips, **sides, y="zero", y2="spread")
    panel.draw(patch(INK).named("Squared mean"), rows, tips, **sides, y="spread", y2="total")
    if not raw:
        panel.level(GUIDE, 1)
    if with_values:
        panel.draw(words(INK, dy=-7), rows, x="x", y="total", text="value")
    cut = [row for row in rows if row["total"] > panel.y.high]
    panel.draw(
        dot(INK, "triangle-up", 46, hollow=True).but(yOffset=7).named("Beyond the axis"),
        cut,
        x="x",
        y="total",
    )


def residual_sd(sheet: Sheet) -> Iterator[Figure]:
    """Good: the model's line runs through the bars."""
    endpoint = sheet.endpoint
    sds = [stratum.residual_sd for stratum in endpoint.strata if stratum.residual_sd]
    if not any(sd.observed for sd in sds):
        return
    levels = [sd.ipred for sd in sds]
    positive = min(levels) > 0 and endpoint.scale != "logged"
    log = positive and max(levels) > 20 * min(levels)
    x = axes.spanning("Mean IPRED of the stratum", levels, log, 0.08)
    relative = positive and endpoint.scale == "none"
    title = "Residual SD" if endpoint.scale == "none" else "Residual SD, on the fitted scale"
    panels = [_sd_panel(title, x, [_sd_row(sd, 1) for sd in sds], HALF if relative else WIDE, False)]
    if relative:
        rows = [_sd_row(sd, 100 / sd.ipred) for sd in sds]
        panels.append(_sd_panel("Residual SD, % of IPRED", x, rows, HALF, True))
    caption = "The observed SD is the model's times the root of the variance ratio, with its 95% interval."
    caption += {
        "bound": " Shrinkage has lowered it.",
        "replay": " Shrinkage pulls it towards the model's.",
    }.get(endpoint.reference, "")
    if endpoint.suggestion:
        caption += f" The suggested model is {endpoint.suggestion.formula}."
    yield sheet.figure("residual_sd", "Model SD against observed SD", caption, assembled(panels))


def _sd_row(sd: ResidualSd, factor: float) -> Row:
    values = {"model": sd.model, "suggested": sd.suggested}
    for name, part in (("observed", "estimate"), ("low", "low"), ("high", "high")):
        values[name] = getattr(sd.observed, part, None)
    return {"ipred": sd.ipred, **{name: value and value * factor for name, value in values.items()}}


def _sd_panel(title: str, x: axes.Axis, rows: list[Row], width: int, relative: bool) -> Panel:
    curves = [row[name] for row in rows for name in ("model", "suggested") if row[name] is not None]
    # Next to a prediction of 0 a relative SD grows without bound.
    wild = min(6 * max(curves), max(150, 6 * min(curves))) if relative else 6 * max(curves)
    top = max(value for value in (*curves, *(row["observed"] or 0 for row in rows)) if value <= wild)
    top = max(top, min(max(row["high"] or 0 for row in rows), 1.6 * top))
    panel = Panel(None, x, axes.Axis(title, 0, 1.06 * top or 1), width)
    for name, style in (("model", line(INK)), ("suggested", line(ORANGE, 1.8, dashed=True))):
        label = {"model": "Fitted model", "suggested": "Suggested model"}[name]
        if len(rows) > 1:
            panel.draw(style.named(label), rows, x="ipred", y=name)
        else:
            panel.level(style.but(type="rule").named(label), rows[0][name])
    panel.intervals(rule(BLUE, 1.6), rows, "ipred")
    tips = {"ipred": "IPRED", "observed": "Observed", "model": "Model"}
    panel.points(dot(BLUE).named("Observed"), rows, "ipred", "observed", tips)
    return panel
