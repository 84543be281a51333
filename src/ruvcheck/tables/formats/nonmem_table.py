"""NONMEM table files, in any layout."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from ruvcheck.core.errors import InputError
from ruvcheck.tables import names
from ruvcheck.tables.formats import files, limits
from ruvcheck.tables.formats.cells import tidy
from ruvcheck.tables.formats.delimited import (
    BLANKS,
    Layout,
    find_layout,
    header_of,
    is_nonmem,
    read_delimited,
    split,
)
from ruvcheck.tables.formats.grid import TITLE, Grid, finished
from ruvcheck.tables.messages import about

T = TypeVar("T")


def read_nonmem_table(path: Path, labels: Sequence[str] | None = None) -> Grid:
    """One table file: split by blanks, commas or tabs, with or without title and labels, plain or packed.

    `labels` name the columns where the file does not (NOHEADER, NOLABEL). Columns are Float64 unless they
    hold words. A repeated column is dropped if it is an exact copy, and is otherwise renamed (DV_2).
    Sub-problems stay in one frame: `Grid.block` and `Grid.blocks()` tell them apart.
    """
    with about(path):
        table = read_text_table(path, labels=labels)
    return Grid(tidy(table.frame), True, table.block)


def read_text_table(path: Path, member: str | None = None, labels: Sequence[str] | None = None) -> Grid:
    """Any table in text. One that is just as NONMEM wrote it is read straight into numbers."""
    head = files.read_head(path, member)
    if head.isascii() and re.search(rb"TABLE NO|\dE[+-]\d\d", head[:4096]) and b"\n" in head.strip():
        layout = find_layout(head[: head.rindex(b"\n") + 1])
        if layout.rows and (layout.titled or is_nonmem(layout)):
            table = _read_numbers(_whole_lines(path, member, layout.offset), layout, labels)
            if table is not None:
                return table
    return read_delimited(files.as_utf8(files.read_bytes(path, member)), labels)


def _whole_lines(path: Path, member: str | None, offset: int) -> Iterator[bytes]:
    rest = lines = b""
    for block in files.blocks(path, member):
        end = block.rfind(b"\n") + 1 or len(block)
        lines, rest, offset = b"".join((rest, memoryview(block)[offset:end])), block[end:], 0
        yield lines
    if rest.strip():
        # NONMEM's lines are all of one length.
        lengths = {len(line.rstrip()) for line in lines[-files.HEAD_BYTES :].splitlines()[-8:]}
        if len(lengths) == 1 and len(rest.rstrip()) < min(lengths) and rest.startswith(b" "):
            raise InputError("ends in the middle of a row: was the run, or the copying, cut short?")
        yield rest


def _read_numbers(blocks: Iterator[bytes], layout: Layout, labels: Sequence[str] | None) -> Grid | None:
    """The table, or None if it holds anything but numbers, titles and repeats of the labels."""
    header = header_of(layout, labels)
    if not all(name.strip() for name in header):
        return None
    parts, title_rows, height = [], [], 0
    for found in _two_at_a_time(partial(_numbers_in, layout=layout, width=len(header)), blocks):
        if found is None:
            return None
        part, titles = found
        parts.append(part)
        title_rows += [height + row for row in titles]
        height += part.height
        limits.check_shape(height, len(header))
    frame = pl.concat(parts)
    frame.columns = names.distinct(header)
    return finished(frame, title_rows, nonmem=True)


def _two_at_a_time(work: Callable[[bytes], T], blocks: Iterator[bytes]) -> Iterator[T]:
    """Results in order. The next block is read while two are parsed, and a lone block starts no thread."""
    start = list(islice(blocks, 3))
    if len(start) < 3:
        yield from map(work, start)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(2) as pool:
        pending = deque(pool.submit(work, block) for block in start)
        for block in blocks:
            yield pending.popleft().result()
            pending.append(pool.submit(work, block))
        yield from (future.result() for future in pending)


def _numbers_in(block: bytes, layout: Layout, width: int) -> tuple[pl.DataFrame, list[int]] | None:
    """A block's rows of numbers, and how many of them stand above each title."""
    part = _parse(block, layout.separator, width)
    spare = part.drop_in_place(str(width))
    ragged = [column.is_null().to_numpy() for column in part.iter_columns() if column.has_nulls()]
    if spare.null_count() < len(spare):
        ragged.append(spare.is_not_null().to_numpy())
    if not ragged:
        return part, []
    odd, titles = np.logical_or.reduce(ragged), []
    ends = np.concatenate(
        [[0], np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")), [len(block)] * 2]
    )
    for skipped, row in enumerate(np.flatnonzero(odd).tolist()):
        line = block[ends[row] : ends[row + 1]].decode(errors="replace").strip()
        if TITLE.match(line):
            titles.append(row - skipped)
        elif line and not _repeats_labels(line, layout, after_title=row - skipped in titles[-1:]):
            return None
    return part.filter(~odd), titles


def _parse(block: bytes, separator: str, width: int) -> pl.DataFrame:
    """A row for each line, null where a cell is no number. A spare column catches rows that are too long."""
    if separator == BLANKS:
        # The blank that ends each field becomes a comma; polars skips the blanks that lead a number.
        text = np.frombuffer(block, np.uint8).copy()
        ends_field = (text[1:] == ord(" ")) & (text[:-1] > ord(" "))
        text[1:] += ends_field.view(np.uint8) * np.uint8(ord(",") - ord(" "))
        # A comma that was there before must not split a field.
        block, separator = (block.replace(b",", b"x") if b"," in block else text.tobytes()), ","
    return pl.read_csv(
        block or b"\n",
        has_header=False,
        separator=separator,
        quote_char=None,
        schema={str(place): pl.Float64 for place in range(width + 1)},
        ignore_errors=True,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        encoding="utf8-lossy",
    )


def _repeats_labels(line: str, layout: Layout, after_title: bool) -> bool:
    found, header = (
        [cell.strip() for cell in row] for row in (split(line, layout.separator), layout.header or ())
    )
    if found != header and after_title and names.count_known(found) > 1:
        raise InputError("holds several tables with different columns: write each $TABLE to its own FILE")
    return found == header
