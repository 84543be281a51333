"""The figure of how many observations each subject has, and whether its summaries go with that."""

from collections import Counter
from collections.abc import Iterator

from ruvcheck.report.documents.blocks import Figure
from ruvcheck.report.figures import axes
from ruvcheck.report.figures.axes import Axis
from ruvcheck.report.figures.panels import THIRD, Panel, assembled
from ruvcheck.report.figures.sheet import Sheet, rounded, thinned
from ruvcheck.report.figures.styles import BLUE, TARGET, cloud, dot, patch

_MOST_BARS = 40


def counts(sheet: Sheet) -> Iterator[Figure]:
    """Good: neither the mean nor the RMS goes with the count, beyond what shrinkage explains."""
    every = sheet.endpoint.subjects.select("subject", "n_observations", "mean", "rms")
    measures = [every[name].to_numpy() for name in every.columns[1:]]
    shown = rounded(every[thinned(sheet.most_points // 2, *measures)])
    low, high = axes.without_wild(shown["n_observations"], 3)
    room = max(0.06 * (high - low), 0.9 if high > low else 1.6)
    x = axes.counting("Observations of a subject", low - room, high + room)
    tips = {"subject": "Subject", "n_observations": "Observations", "mean": "Mean", "rms": "RMS"}
    panels = [_histogram(sheet, x)]
    for name, title, target in (("mean", "Subject's mean", 0), ("rms", "Subject's RMS", 1)):
        y = sheet.standard_axis(title, shown[name], target - 0.9, target + 0.9)
        panels.append(panel := Panel(None, x, y, THIRD, 180))
        if not sheet.raw:
            panel.level(TARGET, target)
        panel.points(cloud(len(shown)), shown.to_dicts(), "n_observations", name, tips)
    caption = "Each point is a subject. The summaries of a subject with few observations are unstable."
    if len(shown) < len(every):
        caption += f" Drawn are {len(shown):,} of {len(every):,}: the most extreme and a random sample."
    title = "Observations per subject, and each subject's mean and RMS"
    yield sheet.figure("sampling", title, caption, assembled(panels, 3))


def _histogram(sheet: Sheet, x: Axis) -> Panel:
    record, step = sheet.endpoint.sampling, 1 + int(x.high - x.low) // _MOST_BARS
    heights: Counter[int] = Counter()
    for count, subjects in zip(record.counts, record.subjects, strict=True):
        heights[(count - record.counts[0]) // step * step + record.counts[0]] += subjects
    bars = [
        {"left": start - 0.5 + 0.1 * step, "right": start - 0.5 + 0.9 * step, "zero": 0, "subjects": height}
        for start, height in heights.items()
    ]
    panel = Panel(None, x, axes.counting("Subjects", 0, 1.05 * max(heights.values())), THIRD, 180)
    panel.draw(patch(BLUE), bars, {"subjects": "Subjects"}, x="left", x2="right", y="zero", y2="subjects")
    panel.points(dot(BLUE), [bar for bar in bars if not x.low <= bar["left"] <= x.high], "left", "subjects")
    return panel
