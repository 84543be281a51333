"""$THETA, $OMEGA and $SIGMA: the initial values, and which of them are estimated."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ruvcheck.core.arrays import Floats, Mask
from ruvcheck.programs.nonmem.outputs.control import Record, fortran_number

MAX_PARAMETERS = 1000
_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[ED][+-]?\d+)?|INF(?:INITY)?)"
_SETTING = r"\b(BLO|DIA|SAME|VAL|NAM|NUM)[A-Z]*(?:\s*\(([^()]*)\)|\s*=\s*\d+)?"
_LABEL = r"\b[A-Z_]\w*\s*="
_VALUE = re.compile(rf"\(([^()]*)\)(?:\s*X\s*(\d{{1,9}}))?|({_NUMBER})|([A-Z]+)|([^\s,])")


class Initials(NamedTuple):
    value: Floats
    estimated: Mask


@dataclass
class Value:
    numbers: list[float]
    words: set[str]
    """The first three letters of each option."""
    inner: set[str]
    """Those of them that stand within its brackets."""
    span: tuple[int, int]
    """In the record's text. Values that are `repeated`, as by x3, share it."""
    repeated: bool
    fix_span: tuple[int, int] | None = None

    @property
    def fixed(self) -> bool:
        return bool(self.words & {"FIX", "UNI"})

    @property
    def bounds(self) -> tuple[float, float]:
        """Of a THETA."""
        lower = self.numbers[0] if len(self.numbers) > 1 else -math.inf
        return lower, self.numbers[2] if len(self.numbers) > 2 else math.inf


def thetas(records: list[Record]) -> tuple[Initials, Floats]:
    """With the lower and the upper bound of each."""
    every = [value for record in records for value in values(record)]
    start = np.array([value.numbers[len(value.numbers) > 1] for value in every])
    bounds = np.array([value.bounds for value in every]).reshape(-1, 2)
    free = np.array([not value.fixed for value in every], dtype=bool)
    return Initials(start, free & (bounds[:, 0] != bounds[:, 1])), bounds


def all_blocks(records: list[Record]) -> list[Initials]:
    """A block that is SAME is the very object before it."""
    blocks: list[Initials] = []
    for record in records:
        blocks += _blocks(record, blocks[-1] if blocks else None)
        if sum(len(block.value) for block in blocks) > MAX_PARAMETERS:
            raise record.fault(f"passes the limit of {MAX_PARAMETERS} random effects")
    return blocks


def repeated(records: list[Record]) -> list[int]:
    """For each effect, from 0: the one whose covariances it repeats through SAME, or itself."""
    origins: list[int] = []
    for previous, block in pairwise([None, *all_blocks(records)]):
        size = len(block.value) if block else 0
        origins += origins[-size:] if block is previous else range(len(origins), len(origins) + size)
    return origins


def covariance(records: list[Record]) -> Initials:
    blocks = all_blocks(records)
    size, start = sum(len(block.value) for block in blocks), 0
    whole = Initials(np.zeros((size, size)), np.zeros((size, size), dtype=bool))
    for block in blocks:
        own = slice(start, start := start + len(block.value))
        whole.value[own, own], whole.estimated[own, own] = block
    return whole


def symmetric(triangle: Floats) -> Floats:
    """From a lower triangle by rows."""
    size = math.isqrt(2 * len(triangle))
    matrix = np.zeros((size, size))
    matrix[np.tril_indices(size)] = triangle
    return matrix + np.tril(matrix, -1).T


def is_triangle(count: int) -> bool:
    size = math.isqrt(2 * count)
    return size * (size + 1) == 2 * count


def values(record: Record) -> list[Value]:
    found: list[Value] = []
    leading: set[str] = set()
    text = re.sub(f"{_SETTING}|{_LABEL}|&", lambda match: " " * len(match[0]), record.text.upper())
    for match in _VALUE.finditer(text):
        group, times, number, word, stray = match.groups("")
        if stray:
            raise record.fault(f"cannot be read at {stray!r}")
        if word:
            (found[-1].words if found else leading).add(word[:3])
            if found and word.startswith("FIX"):
                found[-1].fix_span = match.span()
            continue
        # In (0,,10) NONMEM searches for the initial value.
        inside = re.findall(rf"({_NUMBER}|,\s*(?=,))|([A-Z]+)", group or number)
        numbers = [math.nan if "," in text else fortran_number(text) for text, _ in inside if text]
        if not numbers or len(found) + int(times or 1) > MAX_PARAMETERS**2 // 20:
            raise record.fault("has empty brackets or too many values")
        inner = {word[:3] for _, word in inside if word}
        found += [
            Value(numbers, inner | leading, inner, match.span(), bool(times)) for _ in range(int(times or 1))
        ]
    return found


def settings(record: Record) -> dict[str, list[float]]:
    """BLOCK(2), SAME, VALUES(a,b) and the like, by their first letters."""
    pairs = re.findall(_SETTING, record.text.upper())
    return {name: list(map(fortran_number, re.findall(_NUMBER, inside))) for name, inside in pairs}


def options(record: Record) -> set[str]:
    """The first three letters of each other word."""
    text = re.sub(f"{_SETTING}|{_LABEL}", " ", record.text.upper())
    return {word[:3] for word in re.findall(r"[A-Z]{2,}", text)}


def _blocks(record: Record, previous: Initials | None) -> Iterator[Initials]:
    given = settings(record)
    size = (given.get("SAME") if "SAME" in given else given.get("BLO")) or [1.0]
    if not 1 <= size[0] <= MAX_PARAMETERS:
        raise record.fault(f"needs a size from 1 to {MAX_PARAMETERS}")
    if "SAME" in given:
        if previous is None:
            raise record.fault("is SAME as no earlier block")
        yield from [previous] * int(size[0])
    elif "BLO" in given:
        yield _block(record, int(size[0]), given.get("VAL", []))
    else:
        for value in values(record):
            yield from (_scaled(np.array([[number]]), value.words) for number in value.numbers)


def _block(record: Record, size: int, pair: list[float]) -> Initials:
    words = options(record)
    if len(pair) == 2:
        return _scaled(np.where(np.eye(size, dtype=bool), *pair), words)
    numbers = [number for value in values(record) for number in value.numbers]
    if len(numbers) != size * (size + 1) // 2:
        raise record.fault(f"has {len(numbers)} values for a block of {size}")
    return _scaled(symmetric(np.array(numbers)), words)


def _scaled(matrix: Floats, words: set[str]) -> Initials:
    with np.errstate(all="ignore"):
        sd = np.diag(matrix) if words & {"SD", "STA"} else np.sqrt(np.abs(np.diag(matrix)))
        if "CHO" in words:
            value = np.tril(matrix) @ np.tril(matrix).T
        else:
            value = matrix * np.outer(sd, sd) if "COR" in words else matrix.copy()
            np.fill_diagonal(value, sd**2)
    return Initials(value, (value != 0) & (not words & {"FIX", "UNI"}))


def labels(records: list[Record]) -> dict[str, int]:
    """The number of each parameter that is named, as in $THETA CL=(0,1) or NAMES(CL,V)."""
    found: dict[str, int] = {}
    for index, record in enumerate(records):
        text = re.sub(r"\bNUM\w*\s*=", "", record.text.upper())
        listed = re.search(r"\bNAMES\s*\(([^()]*)\)", text)
        written = list(re.finditer(_LABEL, text))
        if not (listed or written):
            continue
        earlier = records[:index]
        start = len((thetas(earlier)[0] if record.kind == "THETA" else covariance(earlier)).value) + 1
        if listed or "BLO" in text:
            named = re.findall(r"\w+", listed[1] if listed else " ".join(match[0] for match in written))
            found |= {name: number for number, name in enumerate(named, start)}
        else:
            before = (values(Record(record.kind, text[: match.start()], record.line)) for match in written)
            found |= {
                match[0].strip("= \t\n"): start + len(earlier)
                for match, earlier in zip(written, before, strict=True)
            }
    return found
