"""Figures of single residuals: within strata, over time, and against the reference's quantiles."""

from collections.abc import Iterator

import polars as pl

from ruvcheck.report.documents.blocks import Figure, shortened
from ruvcheck.report.figures import axes
from ruvcheck.report.figures.panels import HALF, WIDE, Panel, assembled
from ruvcheck.report.figures.sheet import Sheet
from ruvcheck.report.figures.styles import (
    BLUE,
    GUIDE,
    INK,
    ORANGE,
    PALE_BLUE,
    RING,
    TARGET,
    cloud,
    dot,
    line,
    patch,
    rule,
    words,
)

_MOST_LABELS = 10


def within_strata(sheet: Sheet) -> Iterator[Figure]:
    """Good: even clouds about 0, none of them set by one point or one subject."""
    if sheet.points is None:
        return
    strata = sheet.endpoint.strata
    rank = (pl.col("x").rank("random", seed=0) - 0.5) / pl.len()
    points = sheet.points.with_columns(
        place=(pl.col("stratum") + 0.7 * (rank.over("stratum") - 0.5)).round(3)
    )
    labels = [
        [" ".join(lines), f"(n = {stratum.n_observations:,})"]
        for lines, stratum in zip(sheet.stratum_labels, strata, strict=True)
    ]
    x = axes.slots(sheet.stratifier if len(strata) > 1 else None, labels, WIDE)
    panel = Panel(None, x, sheet.residual_axis(points["z"]), WIDE, 260)
    if not sheet.raw:
        panel.level(GUIDE, -1, 1)
        panel.level(rule(GUIDE.colour), 0)
    who = [s.influential_subject and s.influential_subject.subject for s in strata]
    theirs = points["subject"].eq_missing(pl.Series(who, dtype=pl.String).gather(points["stratum"]))
    panel.points(cloud(len(points)), sheet.rows(points.filter(~theirs), "place"), "place", "z", sheet.tips)
    marked = dot(INK, "square", 16).named("Most influential subject")
    panel.points(marked, sheet.rows(points.filter(theirs), "place"), "place", "z", sheet.tips)
    _moments(sheet, panel)
    _influential(sheet, panel, points)
    caption = "Within a stratum, points stand in order of the stratifier. " * (len(strata) > 1)
    caption += "A ring is labelled with its subject. " * (len(strata) <= _MOST_LABELS)
    caption = (caption + "Dashed lines are at ±1." * (not sheet.raw)).strip()
    yield sheet.figure(
        "residuals", "Residuals within each stratum", caption + sheet.sample_note, assembled([panel])
    )


def _moments(sheet: Sheet, panel: Panel) -> None:
    boxes = [
        {
            "left": slot - 0.4,
            "right": slot + 0.4,
            "mean": own.mean,
            "low": own.mean - sd,
            "high": own.mean + sd,
        }
        for slot, stratum in enumerate(sheet.endpoint.strata)
        if (own := stratum.observation).mean is not None and (sd := own.sd or 0.0) >= 0
    ]
    box = patch("transparent").but(fill=None, stroke=INK, strokeWidth=1).named("Mean ± SD")
    panel.draw(box, boxes, x="left", x2="right", y="low", y2="high")
    panel.draw(rule(INK, 2), boxes, x="left", x2="right", y="mean")


def _influential(sheet: Sheet, panel: Panel, points: pl.DataFrame) -> None:
    named = [s.influential_observation.row for s in sheet.endpoint.strata if s.influential_observation]
    rows = sheet.rows(points.filter(pl.col("row").is_in(named)), "place")
    panel.draw(RING.named("Most influential observation"), rows, sheet.tips, x="place", y="z")
    for row in rows if len(sheet.endpoint.strata) <= _MOST_LABELS else ():
        beyond = "" if panel.y.low <= row["z"] <= panel.y.high else f" ({row['z']:.3g})"
        side = -1 if row["place"] > round(row["place"]) else 1
        style = words(
            ORANGE, align="left" if side > 0 else "right", dx=10 * side, dy=-12 * (row["z"] < panel.y.low)
        )
        label = shortened(row["subject"], 14) + beyond
        panel.draw(style, [{**row, "label": label}], x="place", y="z", text="label")


def over_time(sheet: Sheet) -> Iterator[Figure]:
    """Good: an even cloud about 0."""
    points = sheet.points
    if points is None:
        return
    titles = {"time": "Time", "tad": "Time after dose"}
    names = [name for name in titles if name in points and points[name].drop_nulls().n_unique() > 1]
    if len(names) == 2 and not ((points["time"] - points["tad"]).abs() > 1e-4 * points["time"].abs()).any():
        del names[1]
    panels = []
    for name in names:
        x = axes.fenced(titles[name], points[name], reach=3)
        panel = Panel(None, x, sheet.residual_axis(points["z"]), WIDE if len(names) == 1 else HALF)
        if not sheet.raw:
            panel.level(GUIDE, -1.96, 1.96)
            panel.level(TARGET, 0)
        panel.points(cloud(len(points)), sheet.rows(points, name), name, "z", sheet.tips)
        panels.append(panel)
    if panels:
        title = "Residuals over " + " and ".join(titles[name].lower() for name in names)
        caption = "" if sheet.raw else "Dashed lines are at ±1.96, which hold 95% of a standard normal."
        yield sheet.figure("time", title, (caption + sheet.sample_note).strip(), assembled(panels))


def quantiles(sheet: Sheet) -> Iterator[Figure]:
    """Good: the points stay inside the band."""
    endpoint = sheet.endpoint
    plain = [vars(point) for point in endpoint.quantiles]
    if len({row["expected"] for row in plain}) < 2:
        return
    gaps = [row | {end: row[end] - row["expected"] for end in ("observed", "low", "high")} for row in plain]
    x, panels = axes.spanning("Quantile of the reference", [row["expected"] for row in plain]), []
    for title, rows, flat in (("Observed quantile", plain, False), ("Observed less expected", gaps, True)):
        band = [row[end] for row in rows for end in ("low", "high")]
        far = (x.high - x.low) * (0.75 if flat else 1)
        seen = [row["observed"] for row in rows if min(band) - far <= row["observed"] <= max(band) + far]
        panel = Panel(None, x, axes.spanning(title, band + seen))
        area = patch(PALE_BLUE).but(type="area").named("95% range of the reference")
        panel.draw(area, rows, x="expected", y="low", y2="high")
        if flat:
            panel.level(TARGET, 0)
        else:
            panel.draw(line(INK, 1), rows, x="expected", y="expected")
        tips = {"probability": "Probability", "observed": title}
        panel.points(dot(BLUE, size=16), rows, "expected", "observed", tips)
        panels.append(panel)
    shape = "normal" if endpoint.t_df is None else "Student-t"
    against = {
        "replay": "The reference is the replayed studies.",
        "unit": f"The reference is the {shape} distribution of the model.",
        "draws": f"The residuals of the first draw, against the model's {shape} distribution.",
    }.get(
        endpoint.reference,
        f"The reference is a {shape} distribution through the quartiles, so only shape is compared.",
    )
    caption = f"{against} The range holds point by point, so a few may stray outside it."
    yield sheet.figure("qq", "Quantiles against the reference", caption, assembled(panels))
