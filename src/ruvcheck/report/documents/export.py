"""The pieces of a report, as files for the user's own documents."""

import re
from collections.abc import Iterator
from io import BytesIO

import polars as pl

from ruvcheck.report.documents.blocks import Figure, Report
from ruvcheck.report.documents.images import Images
from ruvcheck.report.result import Result

_FORMULA, _NUMBER = r"^\s*[=+\-@]|^[\t\r]", r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def exported(result: Result, report: Report, images: Images) -> Iterator[tuple[str, str | bytes]]:
    """File names and their contents."""
    for name, table in result.tables.items():
        yield f"{name}.csv", as_csv(table)
    for figure in report.blocks:
        if isinstance(figure, Figure):
            stem = _prefix(result, figure.endpoint) + figure.name
            yield f"{stem}.svg", images.svg(figure, titled=True)
            yield f"{stem}.png", images.png(figure, titled=True)


def _prefix(result: Result, index: int) -> str:
    """The number keeps apart endpoints that differ only in case, or in what a file name cannot hold."""
    if len(result.endpoints) == 1:
        return ""
    name = re.sub(r"\W+", "_", result.endpoints[index].name).strip("_")[:40]
    return f"{index + 1}-{name}-"


def as_csv(table: pl.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe. Excel needs the BOM."""
    text = pl.col(pl.String)
    risky = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    file = BytesIO()
    table.with_columns(pl.when(risky).then(text.str.replace("^", "'")).otherwise(text)).write_csv(
        file, include_bom=True
    )
    return file.getvalue()
