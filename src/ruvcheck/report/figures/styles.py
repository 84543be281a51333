"""How each kind of thing is drawn. Things of one figure differ in shape or lightness, not only in hue."""

from dataclasses import dataclass, replace

from ruvcheck.report.documents.blocks import Spec

INK, GREY, BLUE, ORANGE = "#1d2733", "#66717e", "#1c5d8f", "#c2490a"
PALE, PALE_BLUE = "#e9ecef", "#d5e4f1"
_DASHES = "M-1,0L-0.3,0M0.3,0L1,0"

CONFIG = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    # Labels for screen readers would put users' text inside expressions. Captions and tables serve instead.
    "aria": False,
    "view": {"stroke": None},
    "concat": {"spacing": 22},
    "title": {"anchor": "start", "color": INK, "fontSize": 14, "subtitleColor": GREY, "offset": 12},
    "axis": {
        "labelColor": "#46515e",
        "labelFontSize": 11,
        "titleColor": INK,
        "titleFontSize": 11.5,
        "titleFontWeight": "normal",
        "titlePadding": 7,
        "domainColor": "#9aa3ad",
        "tickColor": "#9aa3ad",
        "tickSize": 4,
        "grid": False,
    },
    "legend": {
        "orient": "bottom",
        "labelColor": INK,
        "labelFontSize": 11,
        "labelLimit": 280,
        "columnPadding": 16,
        "rowPadding": 4,
        "symbolStrokeWidth": 1.4,
        "offset": 12,
    },
}


@dataclass(frozen=True)
class Style:
    """A Vega-Lite mark, and its words in the key, if it has any."""

    mark: Spec
    label: str | None = None

    def named(self, label: str | None) -> "Style":
        return replace(self, label=label)

    def but(self, **mark: object) -> "Style":
        return replace(self, mark={**self.mark, **mark})

    @property
    def colour(self) -> str:
        return str(self.mark.get("stroke") or self.mark["fill"])

    @property
    def symbol(self) -> dict[str, object]:
        """How it looks in the key."""
        mark, kind = self.mark, self.mark["type"]
        if kind in ("rule", "line"):
            shape, size = _DASHES if "strokeDash" in mark else "stroke", 300
        elif kind == "point":
            shape, size = mark["shape"], max(mark["size"], 36)
        else:
            shape, size = "square", 150
        paint = {part: mark.get(part) or "transparent" for part in ("fill", "stroke")}
        return {"shape": shape, "size": size, **paint}


def dot(colour: str, shape: str = "circle", size: int = 56, hollow: bool = False) -> Style:
    paint = {"fill": "white" if hollow else colour, "stroke": colour, "strokeWidth": 1.3, "opacity": 1}
    return Style({"type": "point", "shape": shape, "size": size, **paint})


def rule(colour: str, width: float = 1, dashed: bool = False) -> Style:
    dash = {"strokeDash": [4, 3]} if dashed else {}
    return Style({"type": "rule", "stroke": colour, "strokeWidth": width, **dash})


def line(colour: str, width: float = 1.6, dashed: bool = False) -> Style:
    return rule(colour, width, dashed).but(type="line")


def patch(colour: str) -> Style:
    return Style({"type": "rect", "fill": colour})


def words(colour: str, **mark: object) -> Style:
    return Style({"type": "text", "fill": colour, "fontSize": 10.5, **mark})


def cloud(count: int) -> Style:
    """Points that grow smaller and fainter as they grow many."""
    size, opacity = (30, 0.8) if count < 150 else (18, 0.5) if count < 1000 else (11, 0.35)
    return dot(BLUE, size=size).but(opacity=opacity, strokeWidth=0)


TARGET = rule(INK)
GUIDE = rule(GREY, dashed=True)
RING = dot(ORANGE, size=170).but(fill="transparent", strokeWidth=1.6)
SERIES = (
    dot(BLUE),
    dot(INK, "square", 46, hollow=True),
    dot("#2f8f7a", "diamond", 70),
    dot("#7a4fa3", "cross", 70),
    dot(BLUE, hollow=True),
    dot(INK, "square", 46),
    dot("#2f8f7a", "diamond", 70, hollow=True),
    dot("#7a4fa3", "cross", 70, hollow=True),
)
