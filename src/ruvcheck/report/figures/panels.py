"""Layers, panels and whole figures, as plain Vega-Lite."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ruvcheck.report.documents.blocks import Spec
from ruvcheck.report.figures.axes import Axis
from ruvcheck.report.figures.styles import CONFIG, INK, Style, dot

Row = dict[str, Any]
WIDE, HALF, THIRD = 680, 305, 186
"""Widths of a panel that give a figure of one, two or three columns the same width."""

_SCHEMA = "https://vega.github.io/schema/vega-lite/v6.json"
_BEYOND = dot(INK, "triangle-up", 46).named("Beyond the axis")


class Panel:
    """One pair of axes, and what is drawn on them from back to front. An empty first layer holds the axes."""

    def __init__(self, title: str | None, x: Axis, y: Axis, width: int = HALF, height: int = 220) -> None:
        self.x, self.y = x, y
        self.keyed: list[Style] = []
        self.layers: list[Spec] = []
        if x.fixed:
            axes = {"x": {"field": "x", **x.channel()}, "y": {"field": "y", **y.channel()}}
            self.layers.append({"data": {"values": []}, "mark": {"type": "point"}, "encoding": axes})
        self.spec: Spec = {"width": width, "height": height, "layer": self.layers}
        if title:
            self.spec["title"] = {
                "text": title,
                "fontSize": 12,
                "frame": "group",
                "offset": 7,
                "limit": width,
            }

    def draw(
        self, style: Style, rows: Iterable[Row] | str, tips: Mapping[str, str] | None = None, **fields: str
    ) -> None:
        """`fields` maps channels to fields, and `tips` fields to their names. A string names a data set."""
        data: Spec = {"name": rows}
        if not isinstance(rows, str):
            complete = [row for row in rows if all(row[name] is not None for name in fields.values())]
            if not complete:
                return
            data = {"values": complete}
        encoding: Spec = {channel: {"field": name} for channel, name in fields.items()}
        for channel, axis in (("x", self.x), ("y", self.y)):
            if channel in encoding:
                encoding[channel] |= {"type": "quantitative"} if axis.fixed else axis.channel()
        if tips:
            encoding["tooltip"] = [{"field": name, "title": title} for name, title in tips.items()]
        self.layers.append({"data": data, "mark": style.mark, "encoding": encoding})
        self.keyed += [style] * bool(style.label)

    def level(self, style: Style, *heights: float) -> None:
        """Lines right across."""
        self.draw(style, [{"y": height} for height in heights], y="y")

    def points(
        self, style: Style, rows: Iterable[Row] | str, x: str, y: str, tips: Mapping[str, str] | None = None
    ) -> None:
        """A point beyond an axis becomes an arrowhead at its edge."""
        if isinstance(rows, str):
            self.draw(style, rows, tips, x=x, y=y)
            return
        sides: dict[str | None, list[Row]] = {None: []}
        for row in rows:
            if row[x] is not None and row[y] is not None:
                sides.setdefault(self._side(row[x], row[y]), []).append(row)
        for side, part in sides.items():
            arrow = dot(style.colour, f"triangle-{side}", 64)
            self.draw(arrow if side else style, part, tips, x=x, y=y)
        self.keyed += [_BEYOND] * (len(sides) > 1)

    def intervals(self, style: Style, rows: Sequence[Row], x: str) -> None:
        """Upright bars from low to high, with an arrowhead where one goes on beyond the axis."""
        known = [row for row in rows if row["low"] is not None and row["high"] is not None]
        self.draw(style, known, x=x, y="low", y2="high")
        for end, side in (("low", "down"), ("high", "up")):
            cut = [row for row in known if self._side(row[x], row[end]) == side]
            self.draw(dot(style.colour, f"triangle-{side}", 22), cut, x=x, y=end)

    def _side(self, x: float, y: float) -> str | None:
        if not self.y.low <= y <= self.y.high:
            return "up" if y > self.y.high else "down"
        if not self.x.low <= x <= self.x.high:
            return "right" if x > self.x.high else "left"
        return None


def assembled(panels: Sequence[Panel], columns: int = 2) -> Spec:
    """The panels in rows, over one key."""
    styles = list({style.label: style for panel in panels for style in panel.keyed}.values())
    first = panels[0].spec
    if styles:
        first = {**first, "layer": [*first["layer"], _key(styles)]}
    return {
        "$schema": _SCHEMA,
        "concat": [first, *(panel.spec for panel in panels[1:])],
        "columns": min(columns, len(panels)),
        "config": CONFIG,
    }


def _key(styles: Sequence[Style]) -> Spec:
    """A layer without data, whose scales make the legend."""
    labels = [str(style.label) for style in styles]
    fits = sum(40 + 5.6 * len(label) for label in labels) < WIDE + 40
    legend = {"title": None, "columns": len(labels) if fits else 3 if max(map(len, labels)) < 36 else 2}
    encoding = {
        channel: {
            "field": "key",
            "type": "nominal",
            "scale": {"domain": labels, "range": [style.symbol[channel] for style in styles]},
            "legend": legend,
        }
        for channel in ("shape", "size", "fill", "stroke")
    }
    encoding["size"]["type"] = "ordinal"
    encoding["size"]["scale"] |= {"type": "ordinal"}  # type: ignore[operator]
    return {"data": {"values": []}, "mark": {"type": "point", "opacity": 1}, "encoding": encoding}
