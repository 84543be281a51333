"""Individual profiles: a few in a figure, and any one that the reader of the page picks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from ruvcheck.report.documents.blocks import Figure, Picker, shortened
from ruvcheck.report.figures import axes
from ruvcheck.report.figures.axes import Axis
from ruvcheck.report.figures.panels import HALF, THIRD, Panel, Row, assembled
from ruvcheck.report.figures.sheet import Sheet, rounded, thinned
from ruvcheck.report.figures.styles import BLUE, GREY, GUIDE, INK, ORANGE, TARGET, dot, line

_MOST_IN_A_PROFILE, _MOST_ON_A_PAGE = 300, 50_000
_TIPS = {"time": "Time", "row": "Row", "dv": "DV", "ipred": "IPRED", "z": "Residual"}
_CURVES = {"pred": line(GREY, 1.2, dashed=True).named("PRED"), "ipred": line(INK, 1.4).named("IPRED")}
_POINTS = {
    "limit": dot(ORANGE, "triangle-down", 40, hollow=True).named("Censored, at its limit"),
    "dv": dot(BLUE, size=24).named("Observed"),
}


def featured(sheet: Sheet) -> Iterator[Figure]:
    """Good: observations scatter about the individual prediction, without runs on one side."""
    observations, subjects = sheet.endpoint.observations, _featured(sheet)
    if observations is None:
        return
    parts = _profiles(observations, subjects)
    panels = [_panel(sheet, subject, parts[subject]) for subject in subjects]
    caption = "Every subject."
    if sheet.endpoint.n_subjects > len(subjects):
        caption = "The four subjects with the largest sum of squared residuals, then two from the middle."
    yield sheet.figure("profiles", "Individual profiles", caption + _notes(sheet), assembled(panels, 3))


def picker(sheet: Sheet) -> Iterator[Picker]:
    """Any subject's profile, for as many subjects as the page has room for."""
    observations, first = sheet.endpoint.observations, _featured(sheet)
    if observations is None:
        return
    parts = _profiles(observations, [*first, *(who.subject for who in sheet.influential), *_fitting(sheet)])
    columns = parts[first[0]].columns
    x = Axis("Time") if "time" in columns else Axis("Row of the data", guide={"format": "~f"})
    panels = [Panel(None, x, Axis(sheet.residual_name), HALF, 200)]
    _residuals(sheet, panels[0], "profile", columns)
    if "dv" in columns:
        panels.insert(0, Panel(None, x, Axis(_measure(sheet)), HALF, 200))
        _fit(panels[0], "profile", columns, True)
    caption = "Pick a subject here, or click its point in a figure above. These axes hold every value."
    if len(parts) < sheet.endpoint.n_subjects:
        held = f"{len(parts):,} of {sheet.endpoint.n_subjects:,} subjects"
        caption += f" The page holds {held}: the most extreme and a random sample."
    yield Picker(
        spec=assembled(panels),
        profiles=tuple((name, part.to_dict(as_series=False)) for name, part in parts.items()),
        first=first[0],
        caption=caption + _notes(sheet),
        endpoint=sheet.index,
    )


def _featured(sheet: Sheet) -> list[str]:
    table = sheet.endpoint.subjects
    if len(table) <= 6:
        return table["subject"].to_list()
    ranked = table.sort(pl.col("rms") ** 2 * pl.col("n_observations"), descending=True, maintain_order=True)
    middle = max(len(table) // 2, 4)
    return ranked["subject"].gather([0, 1, 2, 3, middle, middle + 1]).to_list()


def _fitting(sheet: Sheet) -> pl.Series:
    """The subjects that fit on the page, where each costs its rows and about three more."""
    table = sheet.endpoint.subjects
    cost = int(table["n_observations"].clip(upper_bound=_MOST_IN_A_PROFILE).sum()) + 3 * len(table)
    most = max(int(len(table) * _MOST_ON_A_PAGE / sheet.count / cost), 6)
    return table["subject"].gather(thinned(most, table["rms"].to_numpy(), table["mean"].to_numpy()))


def _profiles(observations: pl.DataFrame, subjects: list[str]) -> dict[str, pl.DataFrame]:
    """The rows of each subject. A censored row shows its limit, never a value."""
    rows = observations.filter(pl.col("subject").is_in(subjects))
    if "dv" in rows:
        rows = rows.with_columns(dv=pl.when(~pl.col("censored")).then("dv"))
    if "limit" in rows:
        rows = rows.with_columns(limit=pl.when("censored").then("limit"))
    names = [name for name in dict.fromkeys([*_TIPS, *_CURVES, *_POINTS]) if name in rows]
    rows = rounded(rows.select("subject", *(name for name in names if rows[name].count())))
    parts = rows.partition_by("subject", as_dict=True, include_key=False)
    return {str(name): _within_limit(part) for (name,), part in parts.items()}


def _within_limit(profile: pl.DataFrame) -> pl.DataFrame:
    if len(profile) <= _MOST_IN_A_PROFILE:
        return profile
    return profile[thinned(_MOST_IN_A_PROFILE, profile["z"].fill_null(0).to_numpy())]


def _notes(sheet: Sheet) -> str:
    long = sheet.endpoint.sampling.counts[-1] > _MOST_IN_A_PROFILE
    return f" A long profile is drawn from {_MOST_IN_A_PROFILE} of its rows, the extremes among them." * long


def _measure(sheet: Sheet) -> str:
    """An endpoint is often named by its number alone."""
    name = shortened(sheet.endpoint.name, 24)
    return name if any(map(str.isalpha, name)) else f"DV, endpoint {name}"


def _panel(sheet: Sheet, subject: str, profile: pl.DataFrame) -> Panel:
    if "time" in profile:
        x = replace(axes.spanning("Time", profile["time"]), guide={"tickCount": 4})
    else:
        x = axes.counting("Row of the data", min(profile["row"]) - 0.5, max(profile["row"]) + 0.5)
    y = _measured_axis(sheet, profile) if "dv" in profile else sheet.residual_axis(profile["z"])
    panel = Panel(f"Subject {shortened(subject, 20)}", x, replace(y, guide={"tickCount": 4}), THIRD, 130)
    if "dv" in profile:
        _fit(panel, profile.to_dicts(), profile.columns, profile[:, 0].n_unique() == 1)
    else:
        _residuals(sheet, panel, profile.to_dicts(), profile.columns)
    return panel


def _measured_axis(sheet: Sheet, profile: pl.DataFrame) -> Axis:
    """It holds the individual predictions, and all else that is not wildly far from them."""
    known = {name: profile[name].drop_nulls().to_list() for name in (*_CURVES, *_POINTS) if name in profile}
    values = [value for column in known.values() for value in column]
    held = [*known.get("ipred", []), *axes.without_wild(known["dv"])]
    far = 4 * max(map(abs, held), default=0) or np.inf
    return axes.spanning(_measure(sheet), [value for value in values if abs(value) <= far], pad=0.08)


def _fields(columns: list[str]) -> tuple[str, dict[str, str]]:
    """What a profile runs along, and what a point tells."""
    return columns[0], {name: title for name, title in _TIPS.items() if name in columns}


def _fit(panel: Panel, rows: list[Row] | str, columns: list[str], dotted: bool) -> None:
    """`dotted` marks the predictions too, since a line through one time alone would not show."""
    x, tips = _fields(columns)
    for name in filter(columns.__contains__, _CURVES):
        panel.draw(_CURVES[name], rows, x=x, y=name)
        if dotted:
            panel.draw(dot(_CURVES[name].colour, size=5), rows, x=x, y=name)
    for name in filter(columns.__contains__, _POINTS):
        panel.points(_POINTS[name], rows, x, name, tips)


def _residuals(sheet: Sheet, panel: Panel, rows: list[Row] | str, columns: list[str]) -> None:
    if not sheet.raw:
        panel.level(GUIDE, -1.96, 1.96)
        panel.level(TARGET, 0)
    x, tips = _fields(columns)
    panel.draw(line(BLUE, 0.7), rows, x=x, y="z")
    panel.points(dot(BLUE, size=24), rows, x, "z", tips)
