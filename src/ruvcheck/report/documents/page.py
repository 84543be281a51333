"""A report as HTML: a page that needs nothing else, or a fragment for a notebook."""

import json
import zlib
from base64 import b64encode
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ruvcheck.core.records import WEIGHTINGS
from ruvcheck.core.version import __version__
from ruvcheck.report.bundle import bundle
from ruvcheck.report.documents.blocks import Figure, Picker, Report, Table
from ruvcheck.report.documents.images import Images

TEMPLATES = Path(__file__).parents[1] / "templates"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.globals["asset"] = lambda name: (TEMPLATES / name).read_text(encoding="utf-8")
    return environment


def page(report: Report) -> str:
    """Figures are drawn by the browser, from the specifications that the page holds."""
    drawn = {
        place: _drawing(block)
        for place, block in enumerate(report.blocks)
        if isinstance(block, (Figure, Picker))
    }
    used = {block.weighting for block in report.blocks if isinstance(block, (Figure, Table))}
    template = _environment().get_template("page.html")
    return template.render(
        report=report,
        version=__version__,
        weightings={name: target for name, target in WEIGHTINGS.items() if name in used},
        drawings=_packed(drawn) if drawn else None,
        bundle=bundle,
    )


def _packed(content: object) -> str:
    return b64encode(zlib.compress(json.dumps(content, separators=(",", ":")).encode(), 3)).decode()


def _drawing(block: Figure | Picker) -> dict[str, Any]:
    return {"spec": block.spec, **({"profiles": block.profiles} if isinstance(block, Picker) else {})}


def fragment(report: Report) -> str:
    """Figures are finished images, so that it shows without scripts: in an untrusted notebook, or offline."""
    images = Images()

    def image(figure: Figure) -> str:
        return "data:image/svg+xml;base64," + b64encode(images.svg(figure).encode()).decode()

    return _environment().get_template("fragment.html").render(report=report, image=image)
