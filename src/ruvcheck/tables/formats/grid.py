"""A table as it comes out of a file, and how its header and title lines are told from its rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Ints, Mask
from ruvcheck.core.errors import InputError
from ruvcheck.core.prose import counted
from ruvcheck.tables import names
from ruvcheck.tables.fit import Fit
from ruvcheck.tables.formats.cells import MISSING
from ruvcheck.tables.messages import listing

TITLE = re.compile(r"\W*TABLE\W+NO\.?\W*(\d*)", re.IGNORECASE)
HEADER_ROWS = 200
"""The header is looked for within this many rows that are not blank."""
_PAGE_ROWS = 900
_NUMBER = re.compile(r"[+−-]?[.,]?\d[\d.,]*([eEdD]?[+-]?\d+)?")


@dataclass(frozen=True)
class Grid:
    frame: pl.DataFrame
    nonmem: bool = False
    """The file is laid out as NONMEM writes tables."""
    block: Ints | None = None
    """Each row's sub-problem, counted from 0, where there are several."""
    fit: Fit | None = None
    """What the file itself says of the fit, where it holds more than a table."""
    notes: tuple[str, ...] = ()

    def blocks(self) -> list[pl.DataFrame]:
        """The frame of each sub-problem."""
        starts = [] if self.block is None else (np.flatnonzero(np.diff(self.block)) + 1).tolist()
        return [self.frame[a:b] for a, b in pairwise([0, *starts, self.frame.height])]


def is_number(cell: str) -> bool:
    return len(cell) < 100 and _NUMBER.fullmatch(cell.strip()) is not None


def find_header(rows: Sequence[Sequence[str]]) -> int | None:
    """The row that names the columns: of the rows that are mostly words, the one with most usual names."""
    best, best_score = None, (0, 0)
    for index, row in enumerate(rows):
        filled = [cell for cell in row if cell.strip().lower() not in MISSING]
        n_words = sum(not is_number(cell) for cell in filled)
        if 2 * n_words <= len(filled) or TITLE.match(" ".join(filled)):
            continue
        known = names.count_known(filled)
        score = (known if known > 1 else 0, n_words)
        # Under the header, only usual names can outbid it: rows of data may be mostly words too.
        if score > best_score and (
            best is None or score[0] > best_score[0] or not _has_data(rows[best:index])
        ):
            best, best_score = index, score
    return best


def _has_data(rows: Sequence[Sequence[str]]) -> bool:
    return any(sum(map(is_number, row)) > 1 for row in rows[1:])


def from_cells(body: pl.DataFrame, header: Sequence[str], nonmem: bool) -> Grid:
    """The table in a grid of text, less its blank rows, units, comments, totals and repeated headings."""
    spelled = dict(zip(names.distinct(header), map(str.strip, header), strict=True))
    body = body.rename(dict(zip(body.columns, spelled, strict=True)))
    body = body.drop(
        c for c, name in spelled.items() if not name and not (body[c].str.strip_chars() != "").any()
    )
    keep, titles, n_commented = _rows_of_data(body, {c: name for c, name in spelled.items() if name})
    totals = _totals(body)
    keep[totals] = False
    first, second = np.append(np.flatnonzero(keep[:HEADER_ROWS]), [-1, -1])[:2].tolist()
    if second > 0 and _is_units(body.row(first), body.row(second)):
        keep[first] = False
    table = finished(body if keep.all() else body.filter(keep), np.cumsum(keep)[titles].tolist(), nonmem)
    notes = [f"Left out as comments: {counted(n_commented, 'row')} of numbers after a #."] * bool(n_commented)
    if len(totals):
        labels = listing(body.to_series(0).gather(totals).unique(maintain_order=True).to_list())
        notes.append(f"Left out as summaries: {counted(len(totals), 'row')} ({labels}).")
    return replace(table, notes=tuple(notes))


def _rows_of_data(body: pl.DataFrame, header: dict[str, str]) -> tuple[Mask, Ints, int]:
    """Which rows are data, where the titles are, and how many rows of data have been commented out."""
    keep, columns = (
        body.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy(writable=True),
        list(header),
    )
    # A row of data mostly has a number first or last. Only the other rows need a closer look.
    plain = body[columns[0]].str.contains(r"^\s*-?\d") | body[columns[-1]].str.contains(
        r"^\s*-?\d[\d.,eE+-]*\s*$"
    )
    if len(columns) < 4:  # a title can reach the last of these
        plain &= ~body[columns[0]].str.contains("(?i)table")
    odd = np.flatnonzero(keep & ~plain.fill_null(False).to_numpy())
    if not len(odd):
        return keep, odd, 0
    line = pl.concat_str(pl.all().fill_null(""), separator=" ").str.strip_chars()
    kinds = body[odd].select(
        title=line.str.contains(f"(?i)^{TITLE.pattern}"),
        header=pl.all_horizontal(pl.col(c).str.strip_chars().eq_missing(header[c]) for c in columns[:2]),
        comment=line.str.contains(r"^(#+(\s|$)|[-=_ |:+`]*$)"),
        commented=line.str.contains(r"^#+\s+-?\d[\d.,]*\s.*\d[.,]\d"),
    )
    keep[odd[kinds.to_numpy().any(axis=1)]] = False
    return keep, odd[kinds["title"].to_numpy()], int(kinds["commented"].sum())


def _totals(body: pl.DataFrame) -> Ints:
    """Rows such as Total and Mean. Max could be a dog, so its like count only in a footer under those."""
    first_column = body.to_series(0)
    rows = first_column.str.contains(
        r"(?i)^\s*(grand |sub-?)?(totals?|sum|mean|average|median)\W*$"
    ).arg_true()
    design = [c for role in ("subject", "time") if (c := names.usual(body.columns[1:], role))]
    if len(rows) and names.usual(body.columns, "subject") in design:
        # Total is also a kind of concentration, beside Free. Its rows have a subject and a time.
        is_data = pl.all_horizontal(pl.first().is_duplicated(), pl.col(design).str.strip_chars() != "")
        rows = rows.filter(~body[rows].select(is_data.fill_null(False)).to_series())
    if rows.is_empty() or len(first_column) - rows[-1] > 10:
        return rows.to_numpy().astype(np.int64)
    footer = first_column[rows[-1] :].str.contains(r"(?i)^\s*(n|count|sd|stdev|cv|var\w*|min|max)\W*$")
    return np.concatenate([rows.to_numpy(), footer.arg_true().to_numpy() + rows[-1]]).astype(np.int64)


def _is_units(row: Sequence[str | None], below: Sequence[str | None]) -> bool:
    """Whether a row has no number, but words above the next row's numbers."""
    return not any(is_number(cell or "") for cell in row) and any(
        (cell or "").strip().lower() not in MISSING and is_number(under or "")
        for cell, under in zip(row, below, strict=True)
    )


def finished(frame: pl.DataFrame, title_rows: Sequence[int], nonmem: bool) -> Grid:
    """The table, without exact repeats of a column, and with its sub-problems told apart."""
    if frame.is_empty():
        raise InputError("has a header but no rows: did the run finish?")
    for name in frame.columns:
        first = name.rpartition("_")[0]
        if name[-2:] in ("_2", "_3") and first in frame and frame[name].equals(frame[first]):
            frame = frame.drop(name)
    starts = _subproblem_starts(frame, sorted({row for row in title_rows if 0 < row < frame.height}))
    block = np.searchsorted(starts, np.arange(frame.height), side="right") if starts else None
    return Grid(frame, nonmem or bool(title_rows), block)


def _subproblem_starts(frame: pl.DataFrame, title_rows: list[int]) -> list[int]:
    """The titles at which the study starts again. The others only head a new page."""
    subject, time = (names.usual(frame.columns, role) for role in ("subject", "time"))
    if subject is None:
        return [row for before, row in pairwise([0, *title_rows]) if row - before != _PAGE_ROWS]
    design = frame.select(column for column in (subject, time) if column)
    first = design.row(0)
    constant = design.row(-1) == first and design.n_unique() == 1
    return [row for row in title_rows if constant or design.row(row) == first != design.row(row - 1)]
