"""Reports. One description (`blocks`) goes to several renderers, which draw and never compute."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ruvcheck.report import output
from ruvcheck.report.output import Place

if TYPE_CHECKING:
    from ruvcheck.report.result import Result


def write(
    result: "Result",
    *,
    html: Place | None = None,
    pdf: Place | None = None,
    docx: Place | None = None,
    json: Place | None = None,
    export: Place | None = None,
) -> None:
    """Write every format that is given a place, or none of them. The keyword sets the format."""
    inputs = [source.path for source in result.inputs]
    check(inputs, html=html, pdf=pdf, docx=docx, json=json, export=export)
    files: list[tuple[Place, str | bytes]] = []
    if json is not None:
        from ruvcheck.core.storage import as_json

        files.append((json, as_json(result.to_dict())))
    if any(place is not None for place in (html, pdf, docx, export)):
        files += _rendered(result, html, pdf, docx, export)
    output.write_files(files, inputs, export)


def check(
    inputs: Iterable[Place],
    *,
    html: Place | None = None,
    pdf: Place | None = None,
    docx: Place | None = None,
    json: Place | None = None,
    export: Place | None = None,
) -> None:
    """Refuse, before any work is done, what `write` would refuse: a missing extra or an unusable place."""
    for extra, place in (("pdf", pdf), ("docx", docx)):
        if place is not None:
            output.require_extra(extra)
    output.check_outputs([html, pdf, docx, json], inputs, export)


def _rendered(
    result: "Result", html: Place | None, pdf: Place | None, docx: Place | None, export: Place | None
) -> list[tuple[Place, str | bytes]]:
    from ruvcheck.report.documents.compose import describe
    from ruvcheck.report.documents.images import Images

    report, images = describe(result), Images()
    files: list[tuple[Place, str | bytes]] = []
    if html is not None:
        from ruvcheck.report.documents.page import page

        files.append((html, page(report)))
    if pdf is not None:
        from ruvcheck.report.documents.pdf import as_pdf

        files.append((pdf, as_pdf(report, images)))
    if docx is not None:
        from ruvcheck.report.documents.word import as_docx

        files.append((docx, as_docx(report, images)))
    if export is not None:
        from ruvcheck.report.documents.export import exported

        files += [(Path(export, name), content) for name, content in exported(result, report, images)]
    return files
