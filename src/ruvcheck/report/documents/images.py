"""Figures as SVG and PNG, drawn without a browser."""

import json
from functools import cache

from ruvcheck.report.documents.blocks import Figure, printable

PIXELS_PER_INCH = 240


class Images:
    """Draws each figure once, however many formats ask for it."""

    def __init__(self) -> None:
        self._svg, self._png = cache(_svg), cache(_png)

    def svg(self, figure: Figure, titled: bool = False) -> str:
        return self._svg(json.dumps(figure.titled if titled else figure.spec))

    def png(self, figure: Figure, titled: bool = False) -> bytes:
        return self._png(self.svg(figure, titled))


def _svg(spec: str) -> str:
    import vl_convert

    return printable(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))


def _png(svg: str) -> bytes:
    import vl_convert

    return vl_convert.svg_to_png(svg, ppi=PIXELS_PER_INCH)
