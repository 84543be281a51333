"""Delimited text in any common layout, as a table of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from ruvcheck.core.errors import InputError
from ruvcheck.tables import names
from ruvcheck.tables.formats import limits
from ruvcheck.tables.formats.grid import HEADER_ROWS, TITLE, Grid, find_header, from_cells, is_number
from ruvcheck.tables.messages import parsing

BLANKS = " "
_SEPARATORS = ("\t", ";", ",", "|", BLANKS)
_FIELD = r'"[^"]*"|\S+'
_SAMPLE_BYTES = limits.MIB
_ROWS_TO_JUDGE = 12


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str] | None
    offset: int
    """The byte at which the rows start."""
    rows: list[list[str]]
    """The first few of them."""
    titled: bool
    """A NONMEM title stands above them."""
    quoted: bool
    """They start with a quote."""


def find_layout(data: bytes) -> Layout:
    """The separator and header under which the first rows of UTF-8 text make the most regular table."""
    lines, ends, end = [], [], 0
    for line in io.BytesIO(data[:_SAMPLE_BYTES]):
        end += len(line)
        if line.strip(b' \t\r\n,;"'):
            lines.append(line.decode(errors="replace").strip("\r\n"))
            ends.append(end)
            if len(lines) == HEADER_ROWS or _enough(lines):
                break
    if not lines:
        raise InputError("is empty: did the run finish?")
    if sum(line.count("\0") for line in lines) > len(lines) / 2:
        raise InputError("is not a table, or is UTF-16 with no byte-order mark: save it as CSV in UTF-8")
    present = [s for s in _SEPARATORS if s == BLANKS or any(s in line for line in lines)]
    layouts = [_layout(lines, ends, separator) for separator in present]
    return max(layouts, key=_regularity)


def _enough(lines: list[str]) -> bool:
    """The last few lines look like rows of data, so the header lies above them."""
    last = lines[-_ROWS_TO_JUDGE:]
    return len(last) == _ROWS_TO_JUDGE and all(
        re.match(r'[\s",;]*-?\d|[^#].*\d[.,]\d', line) for line in last
    )


def _layout(lines: list[str], ends: list[int], separator: str) -> Layout:
    rows = [split(line, separator) for line in lines]
    found = find_header(rows)
    if found is None:
        start = next((i for i, line in enumerate(lines) if not TITLE.match(line)), len(lines))
    else:
        start = found + 1
    titled = any(TITLE.match(line) for line in lines[:start])
    quoted = all(line.startswith('"') for line in lines[start:])
    header = None if found is None else rows[found]
    return Layout(separator, header, ends[start - 1] if start else 0, rows[start:], titled, quoted)


def split(line: str, separator: str) -> list[str]:
    if separator == BLANKS:
        return [field.strip('"') for field in re.findall(_FIELD, line)]
    with parsing("delimited text"):
        return next(csv.reader([line.replace("\r", "")], delimiter=separator, skipinitialspace=True))


def _regularity(layout: Layout) -> tuple[bool, bool, int, int]:
    rows = layout.rows[:_ROWS_TO_JUDGE]
    width = _usual_width(rows) if rows else len(layout.header or ())
    header = layout.header or []
    fits = width > 1 and (not header or abs(len(header) - width) <= 1)
    known = names.count_known(header)
    return fits and known > 1, fits or known > 1, known, sum(is_number(c) for row in rows for c in row) > 0


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def read_delimited(data: bytes, labels: Sequence[str] | None = None) -> Grid:
    """The table in UTF-8 text. `labels` name the columns of a file that has no header."""
    layout = find_layout(data)
    header = header_of(layout, labels)
    if len(header) == 1 and b'"' in data and names.count_known(re.split(r"[\s,;]+", header[0])) > 1:
        # A spreadsheet that held each line in one cell has put each in quotes.
        return read_delimited(data.replace(b'"', b""), labels)
    limits.check_shape(data.count(b"\n"), len(header))

    if not layout.rows:
        raise InputError("has a header but no rows: did the run finish?")
    first_line = data.count(b"\n", 0, layout.offset) + 1
    if layout.separator == BLANKS:
        cells = _split_at_blanks(data[layout.offset :], len(header), first_line)
    else:
        cells = _split_at(data, layout.separator, len(header), first_line)
    return from_cells(cells, header, layout.titled or is_nonmem(layout))


def header_of(layout: Layout, labels: Sequence[str] | None = None) -> list[str]:
    width = _usual_width(layout.rows) if layout.rows else 0
    if layout.header is not None:
        # R's write.table gives its row names no heading.
        shifted = width == len(layout.header) + 1 and all(row[-1].strip() for row in layout.rows)
        # Between commas, one cell too many is more likely a decimal comma, unless R's quotes are there.
        numbered = len({row[0] for row in layout.rows}) == len(layout.rows)
        is_row_names = shifted and numbered and (layout.quoted or layout.separator != ",")
        return ["", *layout.header] if is_row_names else layout.header
    if labels is None:
        raise InputError(
            "has no column names: add a header line. For a NONMEM table written with NOHEADER or NOLABEL, "
            "give the run's listing instead, or write the $TABLE with ONEHEADER"
        )
    if layout.rows and width != len(labels):
        raise InputError(f"has {width} columns where its $TABLE record lists {len(labels)}")
    return list(labels)


def is_nonmem(layout: Layout) -> bool:
    """Whether the first row is all in Fortran's exponent form, as NONMEM writes it."""
    first = layout.rows[0] if layout.rows else [""]
    return all(re.fullmatch(r"\s*(-?\d\.\d+E[+-]\d\d|NaN)\s*", cell) for cell in first)


def _split_at(data: bytes, separator: str, width: int, first_line: int) -> pl.DataFrame:
    if b'"' in data and b' "' in data:  # polars takes a quote as such only at the very start of a field
        data = re.sub(b"(" + re.escape(separator.encode()) + rb') +(?="[^"\n]*"[^"])', rb"\1", data)
    schema = {str(place): pl.String for place in range(width + 1)}
    with parsing("delimited text"):
        cells = pl.read_csv(
            data,
            has_header=False,
            skip_lines=first_line - 1,
            separator=separator,
            schema=schema,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )
    spilled = cells[str(width)].str.strip_chars() != ""
    if spilled.any():
        raise _ragged(first_line + (spilled.arg_max() or 0), "more", width)
    return cells.drop(str(width))


def _split_at_blanks(body: bytes, width: int, first_line: int) -> pl.DataFrame:
    lines = pl.Series(body.decode().split("\n"))
    fields = lines.str.extract_all(_FIELD)
    # With blanks between fields, a short row cannot tell which of its cells is missing.
    ragged = (fields.list.len() != width) & lines.str.contains(r'^\s*"*[+-]?\d|^\s*\S+\s+[+-]?[\d.]+\s')
    if ragged.any():
        row = ragged.arg_max() or 0
        raise _ragged(first_line + row, len(fields[row]), width)
    cell = (pl.first().list.get(i, null_on_oob=True).str.strip_chars('"').alias(str(i)) for i in range(width))
    return fields.to_frame().select(cell)


def _ragged(line: int, found: object, width: int) -> InputError:
    return InputError(
        f"line {line} has {found} cells where the header has {width}: "
        "look there for a stray separator, a missing value, or a file that was cut short"
    )
