"""A report as PDF, set by Typst. The report goes in as data, so that none of its text is markup."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ruvcheck.core.version import __version__
from ruvcheck.report.documents.blocks import Block, Figure, Report, printable
from ruvcheck.report.documents.images import Images

_TEMPLATE = Path(__file__).parents[1] / "templates" / "report.typ"


def as_pdf(report: Report, images: Images) -> bytes:
    import typst

    content = {
        "title": report.title,
        "subject": report.subject,
        "version": __version__,
        "blocks": [_plain(block, images) for block in report.on_paper],
    }
    data = printable(json.dumps(content, ensure_ascii=False))
    document: bytes = typst.compile(str(_TEMPLATE), sys_inputs={"report": data})
    return document


def _plain(block: Block, images: Images) -> dict[str, Any]:
    if isinstance(block, Figure):
        return {"kind": "Figure", **asdict(replace(block, spec={})), "svg": images.svg(block)}
    derived = {name: getattr(block, name) for name in ("label", "widths") if hasattr(block, name)}
    return {"kind": type(block).__name__, **asdict(block), **derived}
