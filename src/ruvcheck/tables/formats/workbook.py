"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from typing import Any

import fastexcel
import polars as pl

from ruvcheck.core.errors import InputError
from ruvcheck.tables import names
from ruvcheck.tables.formats import files, limits
from ruvcheck.tables.formats.delimited import read_delimited
from ruvcheck.tables.formats.grid import HEADER_ROWS, TITLE, Grid, find_header, from_cells
from ruvcheck.tables.messages import listing, parsing, shown

_MOST_CELLS = 100_000_000


def read_workbook(data: bytes, sheet: str | None) -> Grid:
    """The named sheet, or else the only one that holds residuals, or else the one most like a data set."""
    if data.startswith(files.ZIP):
        _check_size(data)
    with parsing("a workbook"):
        book = fastexcel.read_excel(data)
        cells = _cells(book, _chosen(book, sheet))
    if cells.width == 1:  # text that was pasted in without being split
        return read_delimited("\n".join(cells.to_series().fill_null("")).encode())
    rows = _top_rows(cells)
    header = find_header(rows)
    if header is None:
        raise InputError("has no column names: add a header row" if rows else "is empty")
    titled = any(TITLE.match(" ".join(row)) for row in rows[:header])
    return from_cells(cells[header + 1 :], rows[header], titled)


def _check_size(data: bytes) -> None:
    """A sheet is unpacked whole, into a grid that reaches its farthest cell."""
    sizes = files.zip_members(io.BytesIO(data))
    limit = limits.unpacked_limit(len(data), limits.OBJECT_BYTES)
    limits.check_bytes(sum(sizes.values()), limit, "unpacked, the workbook")
    with parsing("a workbook"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        reaches = [_reach(archive, name) for name in sizes if name.startswith("xl/worksheets/")]
    for letters, rows in reaches:
        columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
        if columns * rows > _MOST_CELLS:
            raise InputError(
                f"has a sheet that reaches cell {letters.decode()}{rows}, over the limit of "
                f"{_MOST_CELLS:,} cells: clear stray cells, or save it as CSV"
            )


def _reach(archive: zipfile.ZipFile, sheet: str) -> tuple[bytes, int]:
    """A sheet's last column and row. The extent that it declares may be absent or out of date."""
    last_column, last_row = b"Z", 0
    with archive.open(sheet) as xml:
        while block := xml.read(files.BLOCK_BYTES):
            wide = set(re.findall(rb'<c r="([A-Z]{2,3})\d', block))
            last_column = max([last_column, *wide], key=lambda letters: (len(letters), letters))
            last_row = max([last_row, *map(int, re.findall(rb'<row r="(\d{1,9})"', block))])
    return last_column, last_row


def _chosen(book: Any, sheet: str | None) -> str:
    sheets = book.sheet_names
    if sheet is not None:
        if found := names.spelled(sheets, sheet, loosely=False):
            return found
        if sheet.isdecimal() and 1 <= int(sheet) <= len(sheets):
            return sheets[int(sheet) - 1]
        raise InputError(f"has no sheet {shown(sheet)}: choose from {listing(sheets, 20)}")
    if len(sheets) == 1:
        return sheets[0]
    loaded = {name: _load(book, name, "string", n_rows=HEADER_ROWS) for name in sheets}
    headers = {name: _header(part.to_polars()) for name, part in loaded.items() if part.visible == "visible"}
    fits = [name for name, header in headers.items() if names.has_residuals(header)]
    if len(fits) > 1:
        raise InputError(f"has residuals on several sheets ({listing(fits)}): choose one with --sheet")
    return fits[0] if fits else max(headers, key=lambda s: (names.count_known(headers[s]), len(headers[s])))


def _header(cells: pl.DataFrame) -> list[str]:
    rows = _top_rows(cells)
    header = find_header(rows)
    return [] if header is None else rows[header]


def _top_rows(cells: pl.DataFrame) -> list[list[str]]:
    return [[cell or "" for cell in row] for row in cells.head(HEADER_ROWS).iter_rows()]


def _load(book: Any, sheet: str, dtype: str, n_rows: int | None = None) -> Any:
    return book.load_sheet(sheet, header_row=None, dtypes=dtype, n_rows=n_rows)


def _cells(book: Any, sheet: str) -> pl.DataFrame:
    """A sheet as text. Read as text, its numbers are cut to nine decimals, so they are read again."""
    text, exact = (_load(book, sheet, dtype).to_polars() for dtype in ("string", "float"))
    return pl.DataFrame(
        number.cast(pl.String).zip_with(
            (cell.cast(pl.Float64, strict=False) != number).fill_null(False), cell
        )
        for cell, number in zip(text.iter_columns(), exact.iter_columns(), strict=True)
    )
