"""Aligned columns that fit the screen."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from ruvcheck.report.terminal.screen import Screen


@dataclass(frozen=True)
class Styled:
    text: str
    style: str = ""


@dataclass(frozen=True)
class Column:
    head: str
    cells: Sequence[Styled | str]
    over: str = ""
    """A heading that spans the neighbouring columns that share it."""
    spare: int = 0
    """Where the screen is too narrow, the highest goes first, and 0 never."""
    side: str = ">"

    def safe_cells(self, screen: Screen) -> list[Styled]:
        cells = (Styled(cell) if isinstance(cell, str) else cell for cell in self.cells)
        return [Styled(screen.safe(cell.text), cell.style) for cell in (Styled(self.head, "faint"), *cells)]

    def width(self, screen: Screen) -> int:
        return max(_printed_width(cell.text) for cell in self.safe_cells(screen))


def width_of(table: Sequence[Column], screen: Screen, gap: int = 1) -> int:
    return sum(column.width(screen) + gap for column in table) - gap


def drawn(table: Sequence[Column], screen: Screen) -> list[str]:
    while width_of(table, screen) > screen.width and (spare := max(column.spare for column in table)):
        table = [column for column in table if column.spare < spare]
    gap = 2 if width_of(table, screen, 2) <= screen.width else 1
    rows = zip(*(_padded(column, screen) for column in table), strict=True)
    lines = [(" " * gap).join(row).rstrip() for row in rows]
    spans = []
    for over, columns in groupby(table, lambda column: column.over):
        width = width_of(list(columns), screen, gap)
        spans.append(screen.clip(over, width).center(width, screen.safe("─") if over else " "))
    heading = (" " * gap).join(spans).rstrip()
    return [screen.paint(heading, "faint"), *lines] if heading else lines


def _padded(column: Column, screen: Screen) -> list[str]:
    width, padded = column.width(screen), []
    for cell in column.safe_cells(screen):
        text, space = screen.paint(cell.text, cell.style), " " * (width - _printed_width(cell.text))
        padded.append(text + space if column.side == "<" else space + text)
    return padded


def _printed_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text
    )
