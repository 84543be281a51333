"""A report as a Word document, in Word's own styles so that its parts can be pasted into another."""

from io import BytesIO
from typing import Any

import docx
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Mm, Pt, RGBColor

from ruvcheck.core.version import __version__
from ruvcheck.report.documents import blocks
from ruvcheck.report.documents.blocks import Block, Report, printable
from ruvcheck.report.documents.images import Images

_INK, _GREY, _BLUE, _ORANGE = "1D2733", "5A6572", "1C5D8F", "B3430A"
_WIDTH = Mm(170)
# Size, colour, bold, and the points of space before and after.
_STYLES = {
    "Normal": (10, _INK, False, 0, 6),
    "Title": (18, _INK, True, 0, 10),
    "Heading 1": (13, _INK, True, 16, 6),
    "Heading 2": (11, _INK, True, 12, 4),
    "Heading 3": (10, _INK, True, 10, 4),
    "Caption": (8.5, _GREY, False, 10, 4),
    "Footer": (8, _GREY, False, 0, 0),
    "Verdict": (12.5, _INK, True, 0, 3),
    "Note": (9, _GREY, False, 0, 6),
    "Step": (10, _INK, False, 0, 4),
    "Table Text": (8, _INK, False, 2, 2),
    "Code": (8, _INK, False, 0, 8),
}


def as_docx(report: Report, images: Images) -> bytes:
    document = _blank(report)
    document.add_paragraph(report.title, "Note")
    document.add_paragraph(printable(report.subject), "Title")
    for block in report.on_paper:
        _add(document, block, images)
    file = BytesIO()
    document.save(file)
    return file.getvalue()


def _blank(report: Report) -> Any:
    document: Any = docx.Document()
    properties = document.core_properties
    properties.title = printable(f"{report.subject}: {report.title.lower()}")[-255:]
    properties.author = properties.comments = ""
    for name, (size, colour, bold, before, after) in _STYLES.items():
        if name not in document.styles:
            document.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH).base_style = document.styles["Normal"]
        style = document.styles[name]
        for inherited in style.element.xpath(".//w:rFonts | .//w:pBdr"):  # the template's theme
            inherited.getparent().remove(inherited)
        font, spacing = style.font, style.paragraph_format
        font.name, font.size, font.bold = "Consolas" if name == "Code" else "Arial", Pt(size), bold
        font.color.rgb = RGBColor.from_string(colour)
        spacing.space_before, spacing.space_after, spacing.line_spacing = Pt(before), Pt(after), 1.08
    step = document.styles["Step"].paragraph_format
    step.left_indent, step.first_line_indent = Mm(6), Mm(-6)
    section = document.sections[0]
    section.page_width, section.page_height = Mm(210), Mm(297)
    section.left_margin = section.right_margin = section.top_margin = section.bottom_margin = Mm(20)
    footer = section.footer.paragraphs[0]
    footer.add_run(printable(f"{report.subject} · ruvcheck {__version__} · page "))
    _field(footer, "PAGE", "1")
    return document


def _element(tag: str, **attributes: object) -> Any:
    return OxmlElement(f"w:{tag}", {qn(f"w:{name}"): str(value) for name, value in attributes.items()})


def _run(paragraph: Any, text: str, bold: bool | None = None, colour: str | None = None) -> Any:
    run = paragraph.add_run(printable(text))
    run.bold = bold
    if colour:
        run.font.color.rgb = RGBColor.from_string(colour)
    return run


def _field(paragraph: Any, instruction: str, shown: str, **look: Any) -> None:
    """A number that Word keeps up to date."""
    field = _element("fldSimple", instr=instruction)
    field.append(_run(paragraph, shown, **look).element)
    paragraph._p.append(field)


def _add(document: Any, block: Block, images: Images) -> None:
    match block:
        case blocks.Heading():
            document.add_heading(printable(block.text), block.level)
        case blocks.Verdict():
            tone = {"findings": _ORANGE, "alarm": _ORANGE, "clear": _BLUE}.get(block.status, _GREY)
            _run(_leading(document, "Note"), block.label.upper(), True, tone)
            _run(_leading(document, "Verdict"), block.text)
            _run(document.add_paragraph(style="Note"), block.facts)
        case blocks.Paragraph():
            _run(document.add_paragraph(style="Note" if block.quiet else "Normal"), block.text)
        case blocks.Items():
            _items(document, block)
        case blocks.Code():
            _run(_leading(document, "Note"), block.label, True)
            _run(document.add_paragraph(style="Code"), block.text)
        case blocks.Table():
            _caption(_leading(document, "Caption"), "Table", block)
            _table(document, block)
        case blocks.Figure():
            _picture(document, block, images)


def _leading(document: Any, style: str) -> Any:
    """A paragraph that stays on the page of what follows."""
    paragraph = document.add_paragraph(style=style)
    paragraph.paragraph_format.keep_with_next = True
    return paragraph


def _items(document: Any, items: blocks.Items) -> None:
    for number, (lead, text) in enumerate(items.entries, 1):
        if lead:
            paragraph = document.add_paragraph()
            _run(paragraph, f"{lead}: ", True)
            _run(paragraph, text)
        elif items.numbered:  # Word's own numbered style would count on from one endpoint to the next
            _run(document.add_paragraph(style="Step"), f"{number}.\t{text}")
        else:
            _run(document.add_paragraph(style="List Bullet"), text)


def _caption(paragraph: Any, word: str, block: blocks.Table | blocks.Figure) -> None:
    _run(paragraph, f"{word} ", True, _INK)
    _field(paragraph, f"SEQ {word} \\* ARABIC", str(block.number), bold=True, colour=_INK)
    _run(paragraph, f". {block.title}. ", True, _INK)
    _run(paragraph, block.caption)


def _picture(document: Any, figure: blocks.Figure, images: Images) -> None:
    holder = _leading(document, "Caption")
    picture = holder.add_run().add_picture(BytesIO(images.png(figure)))
    scale = min(_WIDTH / picture.width, 0.64)
    picture.width, picture.height = int(picture.width * scale), int(picture.height * scale)
    picture._inline.docPr.set("descr", printable(figure.title))
    caption = document.add_paragraph(style="Caption")
    caption.paragraph_format.space_before, caption.paragraph_format.space_after = Pt(0), Pt(10)
    _caption(caption, "Figure", figure)


def _table(document: Any, table: blocks.Table) -> None:
    rows = [tuple(map(blocks.Cell, table.header)), *table.rows]
    made, style = document.add_table(0, len(table.header)), document.styles["Table Text"]
    made.autofit = False
    margins = _element("tblCellMar")
    margins.extend(_element(side, w=50, type="dxa") for side in ("left", "right"))
    made._tbl.tblPr.find(qn("w:tblLook")).addprevious(margins)
    for column, share in zip(made.columns, table.widths, strict=True):
        column.width = int(share * _WIDTH)
    for index, cells in enumerate(rows):
        row, last = made.add_row(), index == len(rows) - 1
        row._tr.get_or_add_trPr().extend(map(_element, ["cantSplit", *["tblHeader"] * (index == 0)]))
        for box, cell, kind in zip(row.cells, cells, table.align, strict=True):
            box._tc.get_or_add_tcPr().append(_borders(index == 0, last))
            paragraph = box.paragraphs[0]
            paragraph._p.style = style.style_id
            paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT if kind == "r" else None
            paragraph.paragraph_format.keep_with_next = not last and (len(rows) < 16 or index == 0)
            run = _run(
                paragraph, cell.text, index == 0 or cell.strong or None, _ORANGE if cell.strong else None
            )
            run.font.size = Pt(6) if kind == "c" and index else None
    document.add_paragraph(style="Table Text")


def _borders(first: bool, last: bool) -> Any:
    borders = _element("tcBorders")
    if first:
        borders.append(_element("top", val="single", sz=8, color=_INK))
    colour = _INK if first or last else "D9DEE4"
    borders.append(_element("bottom", val="single", sz=8 if last else 4, color=colour))
    return borders
