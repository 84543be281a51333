"""$THETA, $OMEGA and $SIGMA: the initial values, and which of them are estimated."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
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
class _Value:
    numbers: list[float]
    words: set[str] = field(default_factory=set)
    """The first three letters of each option."""


def thetas(records: list[Record]) -> tuple[Initials, Floats]:
    """With the lower and the upper bound of each."""
    values = [value for record in records for value in _values(record)]
    bounded = [
        [-math.inf, *v.numbers, math.inf] if len(v.numbers) < 2 else [*v.numbers, math.inf] for v in values
    ]
    lower, value, upper = np.array([numbers[:3] for numbers in bounded]).reshape(-1, 3).T
    free = np.array([not {"FIX", "UNI"} & v.words for v in values], dtype=bool)
    return Initials(value, free & (lower != upper)), np.column_stack([lower, upper])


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


def _values(record: Record) -> list[_Value]:
    values: list[_Value] = []
    leading: set[str] = set()
    for group, times, number, word, stray in _VALUE.findall(
        re.sub(f"{_SETTING}|{_LABEL}|&", " ", record.text.upper())
    ):
        if stray:
            raise record.fault(f"cannot be read at {stray!r}")
        if word:
            (values[-1].words if values else leading).add(word[:3])
            continue
        # In (0,,10) NONMEM searches for the initial value.
        inside = re.findall(rf"({_NUMBER}|,\s*(?=,))|([A-Z]+)", group or number)
        numbers = [math.nan if "," in text else fortran_number(text) for text, _ in inside if text]
        if not numbers or len(values) + int(times or 1) > MAX_PARAMETERS**2 // 20:
            raise record.fault("has empty brackets or too many values")
        values += [
            _Value(numbers, {word[:3] for _, word in inside} | leading) for _ in range(int(times or 1))
        ]
    return values


def _blocks(record: Record, previous: Initials | None) -> Iterator[Initials]:
    settings = {
        name: re.findall(_NUMBER, inside) for name, inside in re.findall(_SETTING, record.text.upper())
    }
    given = {name: [fortran_number(text) for text in numbers] for name, numbers in settings.items()}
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
        for value in _values(record):
            yield from (_scaled(np.array([[number]]), value.words) for number in value.numbers)


def _block(record: Record, size: int, pair: list[float]) -> Initials:
    words = {
        word[:3]
        for word in re.findall(r"[A-Z]{2,}", re.sub(f"{_SETTING}|{_LABEL}", " ", record.text.upper()))
    }
    if len(pair) == 2:
        return _scaled(np.where(np.eye(size, dtype=bool), *pair), words)
    numbers = [number for value in _values(record) for number in value.numbers]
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
            before = (_values(Record(record.kind, text[: match.start()], record.line)) for match in written)
            found |= {
                match[0].strip("= \t\n"): start + len(values)
                for match, values in zip(written, before, strict=True)
            }
    return found
