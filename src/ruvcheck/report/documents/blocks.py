"""The one description of a report. All text in it is plain, and each renderer keeps it so."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

Spec = dict[str, Any]
"""A Vega-Lite specification, or a part of one."""

STATUS = {"findings": "Findings", "clear": "No finding", "alarm": "Alarm", "undecided": "No verdict"}
_LINE = 122  # characters of a table across a page
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Without the characters that XML, and so SVG and Word, cannot hold."""
    return _UNPRINTABLE.sub("\ufffd", text)


def shortened(text: str, most: int) -> str:
    """For a label in a figure, where tables give the whole text."""
    line = printable(" ".join(text.split()))
    return line if len(line) <= most else f"{line[: most // 2]}…{line[-((most - 1) // 2) :]}"


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 1


@dataclass(frozen=True)
class Verdict:
    status: str
    text: str
    facts: str

    @property
    def label(self) -> str:
        return STATUS[self.status]


@dataclass(frozen=True)
class Paragraph:
    text: str
    quiet: bool = False


@dataclass(frozen=True)
class Items:
    """A list. Each entry is a lead, which may be empty, and its text."""

    entries: tuple[tuple[str, str], ...]
    numbered: bool = False


@dataclass(frozen=True)
class Code:
    label: str
    text: str


@dataclass(frozen=True)
class Cell:
    text: str
    strong: bool = False
    link: str | None = None


@dataclass(frozen=True, kw_only=True)
class Table:
    title: str
    caption: str = ""
    header: tuple[str, ...]
    rows: tuple[tuple[Cell, ...], ...]
    align: str
    """A letter for each column: l a label, r a number, c a code, t text."""
    weighting: str | None = None
    """Set where the page shows this block only under that weighting."""
    number: int = 0

    @property
    def widths(self) -> list[float]:
        """Each column's share of a paper page. Where room is short, the longest texts wrap."""
        needs = []
        for index, (name, kind) in enumerate(zip(self.header, self.align, strict=True)):
            longest = max(len(row[index].text) for row in self.rows) * (0.9 if kind in "rc" else 1)
            needs.append(2.5 + max(longest, 1.25 * max(map(len, name.split()))))
        wraps = [kind in "tl" for kind in self.align]
        for most in range(_LINE, 14, -1):
            given = [min(need, most) if wrap else need for need, wrap in zip(needs, wraps, strict=True)]
            if sum(given) <= _LINE:
                break
        return [width / sum(given) for width in given]


@dataclass(frozen=True, kw_only=True)
class Figure:
    name: str
    title: str
    caption: str
    spec: Spec
    source: str
    """The run and the endpoint, for a figure that stands alone."""
    endpoint: int = 0
    weighting: str | None = None
    number: int = 0

    @property
    def titled(self) -> Spec:
        return {**self.spec, "title": {"text": shortened(self.title, 100), "subtitle": self.source}}


@dataclass(frozen=True, kw_only=True)
class Picker:
    """On the page only: a figure whose data set "profile" is filled with the rows of the chosen subject."""

    spec: Spec
    profiles: tuple[tuple[str, dict[str, list[Any]]], ...]
    """Each subject, with its columns."""
    first: str
    caption: str
    endpoint: int = 0


Block = Heading | Verdict | Paragraph | Items | Code | Table | Figure | Picker


def is_alternative(block: Block) -> bool:
    """Whether a block only takes another's place when the reader switches the weighting."""
    return isinstance(block, (Table, Figure)) and block.weighting not in (None, "observation")


@dataclass(frozen=True, kw_only=True)
class Report:
    title: str
    subject: str
    """What the report is about: a run's name."""
    blocks: tuple[Block, ...]

    @classmethod
    def of(cls, title: str, subject: str, blocks: Iterable[Block]) -> "Report":
        """With figures and tables numbered. An alternative shares the number of what it replaces."""
        counts: Counter[type] = Counter()
        numbered = []
        for block in blocks:
            if isinstance(block, (Table, Figure)):
                counts[type(block)] += not is_alternative(block)
                block = replace(block, number=counts[type(block)])
            numbered.append(block)
        return cls(title=title, subject=subject, blocks=tuple(numbered))

    @property
    def on_paper(self) -> tuple[Block, ...]:
        """Without what needs a reader's choice."""
        return tuple(b for b in self.blocks if not isinstance(b, Picker) and not is_alternative(b))
