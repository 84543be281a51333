"""The largest input that is read. Each limit lies well above real fits, and is checked before the work."""

from ruvcheck.core.errors import InputError

MIB = 2**20

FILE_BYTES = 4096 * MIB
"""A file, on disk or unpacked. Ten million rows of 30 NONMEM columns take 3.4 GiB."""
OBJECT_BYTES = 1024 * MIB
"""A workbook or R file, unpacked. These are held in memory whole."""
PROJECT_BYTES = 16 * MIB
"""A model or project file."""
PACKING_RATIO = 250
"""Unpacked over packed size, for more than `FREELY_UNPACKED_BYTES`. Real tables stay under 50."""
FREELY_UNPACKED_BYTES = 64 * MIB
ROWS = 100_000_000
CELLS = 1_000_000_000
COLUMNS = 20_000
ENDPOINTS = 200


def check_bytes(size: int, limit: int = FILE_BYTES, what: str = "the file") -> None:
    if size > limit:
        raise InputError(f"{what} is over the limit of {limit // MIB:,} MiB: save fewer rows or columns")


def unpacked_limit(packed_size: int, limit: int = FILE_BYTES) -> int:
    return min(limit, max(FREELY_UNPACKED_BYTES, PACKING_RATIO * packed_size))


def check_shape(rows: int, columns: int) -> None:
    for count, limit, what in (
        (columns, COLUMNS, "columns"),
        (rows, ROWS, "rows"),
        (rows * columns, CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(f"the table has {count:,} {what}, over the limit of {limit:,}: save fewer")
