"""Figures of the summaries: by stratum, weighting, group, period and choice of bins."""

from collections.abc import Iterator, Mapping, Sequence

from ruvcheck.core import prose
from ruvcheck.core.records import WEIGHTINGS, Bin, Group, Level, Summary
from ruvcheck.report.data_frames import summaries
from ruvcheck.report.documents.blocks import Figure, shortened
from ruvcheck.report.figures import axes
from ruvcheck.report.figures.axes import Axis
from ruvcheck.report.figures.judged import UNCORRECTED, Series, judged_panels, reading
from ruvcheck.report.figures.panels import Panel, assembled
from ruvcheck.report.figures.sheet import Sheet
from ruvcheck.report.figures.styles import INK, ORANGE, PALE, patch, words
from ruvcheck.report.result import EndpointResult


def with_all(overall: Group, strata: Sequence[Group], weighting: str = "observation") -> list[Summary]:
    """The strata and then the whole, unless one stratum is the whole."""
    return [getattr(group, weighting) for group in ([*strata, overall] if len(strata) > 1 else [overall])]


def stratum_panels(sheet: Sheet, series: Sequence[Series]) -> list[Panel]:
    if len(sheet.endpoint.strata) == 1:
        return judged_panels(series, None, [["all"]])
    return judged_panels(series, sheet.stratifier, [*sheet.stratum_labels, ["all"]], pooled=True)


def _what(sheet: Sheet) -> str:
    return "Mean and SD" if sheet.raw else "Mean and variance ratio"


def by_stratum(sheet: Sheet, level: Level | None = None, name: str = "strata") -> Iterator[Figure]:
    """One figure for each weighting. Good: every bar reaches the line, and the points show no slope."""
    endpoint, whole = sheet.endpoint, level or sheet.endpoint
    title = _what(sheet) + (f" by stratum of {sheet.stratifier}" if len(whole.strata) > 1 else "")
    title += f", where {endpoint.grouped_by} is {level.name}" if level else ""
    for weighting in summaries(whole.overall):
        cells = with_all(whole.overall, whole.strata, weighting)
        panels = stratum_panels(
            sheet, [Series(weighting, endpoint, cells, weighting == "observation" and level is None)]
        )
        if not panels:
            continue
        if weighting == "observation" and level is None:
            _note_trend(sheet, panels)
        caption = f"For {WEIGHTINGS[weighting]}. {reading(endpoint)}"
        if any(UNCORRECTED in panel.keyed for panel in panels):
            caption += " Open circles are the plain mean and variance, before any allowance for fitting."
        weighted = title if weighting == "observation" else f"{title} ({weighting} weights)"
        yield sheet.figure(name, weighted, caption, assembled(panels), weighting)


def _note_trend(sheet: Sheet, panels: list[Panel]) -> None:
    if any(finding.kind == "variance_trend" and finding.marked for finding in sheet.endpoint.findings):
        panels[-1].spec["title"] |= {"text": "Spread: its trend is a finding", "color": ORANGE}


def weighting(sheet: Sheet) -> Iterator[Figure]:
    """Good: the weightings agree."""
    endpoint = sheet.endpoint
    series = [
        Series(
            WEIGHTINGS[name].capitalize(),
            endpoint,
            with_all(endpoint.overall, endpoint.strata, name),
            name == "observation",
        )
        for name in summaries(endpoint.overall)
    ]
    if panels := stratum_panels(sheet, series):
        caption = f"Each weighting describes its own target, and none is favoured. {reading(endpoint)}"
        yield sheet.figure("weighting", "Observation against subject weighting", caption, assembled(panels))


def by_run(sheet: Sheet, runs: Mapping[str, EndpointResult]) -> Iterator[Figure]:
    """Runs on the same strata, under each weighting. Good: the later run lies nearer the lines."""
    for name in summaries(sheet.endpoint.overall):
        series = [
            Series(
                f"{number}: {shortened(label, 40)}",
                run,
                with_all(run.overall, run.strata, name),
                name == "observation",
            )
            for number, (label, run) in enumerate(runs.items(), 1)
        ]
        if panels := stratum_panels(sheet, series):
            caption = (
                f"For {WEIGHTINGS[name]}, with the runs in order from the left. {reading(sheet.endpoint)}"
            )
            yield sheet.figure("runs", f"{_what(sheet)} of each run", caption, assembled(panels), name)


def groups(sheet: Sheet) -> Iterator[Figure]:
    """Good: the groups stand level with one another."""
    endpoint = sheet.endpoint
    labels, column = [[shortened(level.name, 24)] for level in endpoint.groups], endpoint.grouped_by or ""
    for name in summaries(endpoint.overall) if labels else ():
        series = Series(
            name, endpoint, [getattr(level.overall, name) for level in endpoint.groups], name == "observation"
        )
        if panels := judged_panels([series], shortened(column, 40), labels):
            title, caption = f"{_what(sheet)} by {column}", f"For {WEIGHTINGS[name]}. {reading(endpoint)}"
            yield sheet.figure("groups", title, caption, assembled(panels), name)


def periods(sheet: Sheet) -> Iterator[Figure]:
    """Good: no period stands out."""
    endpoint = sheet.endpoint
    for axis, name in (("time", "periods"), ("time after dose", "periods_after_dose")):
        cells = [period for period in endpoint.periods if period.axis == axis]
        labels = [
            [prose.figure(p.first), *[f"to {prose.figure(p.last)}"] * (p.last > p.first)] for p in cells
        ]
        if cells and (panels := judged_panels([Series(axis, endpoint, cells)], axis.capitalize(), labels)):
            yield sheet.figure(name, f"{_what(sheet)} over {axis}", reading(endpoint), assembled(panels))


def binnings(sheet: Sheet) -> Iterator[Figure]:
    """Good: a finding stands at the same place in every row."""
    choices = sheet.endpoint.binnings
    if not choices or sheet.raw:
        return
    panels = [
        _binning_panel(sheet, "offset", "Mean offset"),
        _binning_panel(sheet, "ratio", "Variance ratio"),
    ]
    trends = sum(binning.trend for binning in choices)
    caption = "Each row judges the residuals again in other bins. A sound finding, dark, stands in most rows."
    caption += f" The trend in variance is a finding in {trends} of {len(choices)} rows." * bool(trends)
    yield sheet.figure("binnings", "Findings across choices of bins", caption, assembled(panels))


def _binning_panel(sheet: Sheet, measure: str, title: str) -> Panel:
    choices, width = sheet.endpoint.binnings, 300
    x = Axis(f"Share of observations, in order of {sheet.stratifier}", 0, 1, guide={"format": "%"})
    y = axes.downwards([binning.name for binning in choices])
    if measure == "ratio":
        y.guide["labels"] = False
    panel = Panel(title, x, y, width, 25 * len(choices))
    cells = [
        {"top": 0.46 - place, "bottom": -0.46 - place, "y": -place, **_cell(part, measure, width)}
        for place, binning in enumerate(choices)
        for part in binning.bins
    ]
    for found, fill, ink, name in ((False, PALE, INK, None), (True, ORANGE, "white", "Finding")):
        own = [cell for cell in cells if cell["finding"] == found]
        style = patch(fill).but(stroke="white", strokeWidth=1.5).named(name)
        panel.draw(style, own, {"value": title}, x="start", x2="end", y="top", y2="bottom")
        weight = "bold" if found else "normal"
        panel.draw(words(ink, fontWeight=weight), own, x="middle", y="y", text="label")
    return panel


def _cell(part: Bin, measure: str, width: int) -> dict[str, object]:
    size, write = getattr(part, measure), prose.signed if measure == "offset" else prose.times
    value = write(size.estimate) if size else "–"
    return {
        "start": part.start,
        "end": part.end,
        "middle": (part.start + part.end) / 2,
        "value": value,
        "label": value if (part.end - part.start) * width > 6 * len(value) else None,
        "finding": any((kind == "mean_offset") == (measure == "offset") for kind in part.findings),
    }
