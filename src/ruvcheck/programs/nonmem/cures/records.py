"""$THETA, $OMEGA and $SIGMA with new initial values, and otherwise as the user wrote them."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ruvcheck.core.arrays import Floats
from ruvcheck.core.cure import bounds_of
from ruvcheck.programs.nonmem.cures.site import number
from ruvcheck.programs.nonmem.cures.statements import MEANINGS, Term
from ruvcheck.programs.nonmem.outputs import initials
from ruvcheck.programs.nonmem.outputs.control import Control, Record, parse_control
from ruvcheck.programs.nonmem.outputs.estimates import Estimates

RECORDS = {"THETA": "THETA", "ETA": "OMEGA", "EPS": "SIGMA"}
UNUSED = "no longer used"
_DIGITS = 6
_NEARLY_SINGULAR = 1e-4
"""The least eigenvalue of a correlation matrix that stays positive definite when it is rounded."""


class _Change(NamedTuple):
    span: tuple[int, int]
    text: str
    comment: str | None = None
    renamed: bool = False


class Plan(NamedTuple):
    """As in `Rewritten`."""

    terms: Mapping[str, Term] = {}
    renamed: Collection[str] = ()
    unused: Collection[str] = ()
    held: Collection[str] = ()

    def changes(self, name: str, value: initials.Value, text: str) -> list[_Change]:
        comment = UNUSED if name in self.unused else self.terms[name].meaning if name in self.terms else None
        change = _Change(value.span, text, comment, name in self.unused or name in self.renamed)
        return [change, _Change(value.fix_span, "")] if value.fix_span else [change]


def initial(term: Term, digits: int = _DIGITS) -> str:
    if term.kind == "THETA":
        return _theta(term.value, *bounds_of(term.term), digits)
    return "1 FIX" if term.kind == "EPS" else number(term.value**2, digits)


def _theta(value: float, lower: float, upper: float, digits: int = _DIGITS) -> str:
    """NONMEM refuses a start of 0, or one on a bound."""
    for bound, side in ((lower, 1), (upper, -1)):
        margin = min(abs(bound) * 10.0 ** (2 - digits) or 1e-12, (upper - lower) / 4)
        if math.isfinite(bound) and side * (value - bound) < margin:
            value = bound + side * (margin if bound else min(1e-6, (upper - lower) / 4))
    value = value or min(1e-6, upper / 2)
    texts = (number(value, precision) for precision in range(digits, 18))
    text = next((text for text in texts if lower < float(text) < upper), number(value))
    if math.isfinite(upper):
        return f"({number(lower)}, {text}, {number(upper)})"
    return f"({number(lower)}, {text})" if math.isfinite(lower) else text


@dataclass(frozen=True)
class Declarations:
    control: Control
    estimates: Estimates

    @cached_property
    def records(self) -> dict[str, list[Record]]:
        """By kind. They stand in for $MSFI, and for records that cannot be read."""
        control = self.control if self.estimates.initial else parse_control(self._from_estimates())
        return {kind: control.all(record) for kind, record in RECORDS.items()}

    def _from_estimates(self) -> str:
        estimates, lines = self.estimates, ["$PROBLEM"]

        def fixed(name: str) -> str:
            return " FIX" * (name not in estimates.estimated)

        thetas = (f"THETA({n + 1})" for n in range(estimates.count("THETA")))
        lines += [f"$THETA {number(estimates.values[name])}{fixed(name)}" for name in thetas]
        for kind in ("OMEGA", "SIGMA"):
            matrix = estimates.matrix(kind)
            ends = [end for end in range(1, len(matrix) + 1) if not matrix[end:, :end].any()]
            for start, end in zip([0, *ends], ends, strict=False):
                values = _triangle(matrix[start:end, start:end]) + fixed(f"{kind}({end},{end})")
                same = (
                    kind == "OMEGA"
                    and start > 0
                    and estimates.repeats[start] == estimates.repeats[2 * start - end]
                )
                lines.append(f"${kind} BLOCK({end - start}) {'SAME' if same else values}")
        return "\n".join(lines) + "\n"

    @cached_property
    def _thetas(self) -> list[tuple[Record, initials.Value]]:
        return [
            (record, value) for record in self.records["THETA"] for value in initials.values(_masked(record))
        ]

    def count(self, kind: str) -> int:
        return len(self._thetas) if kind == "THETA" else len(self._alone[kind])

    @cached_property
    def _alone(self) -> dict[str, list[bool]]:
        """Whether each ETA and EPS has an estimated variance of its own, and no covariance."""
        found = {kind: initials.all_blocks(self.records[kind]) for kind in ("ETA", "EPS")}
        return {
            kind: [
                len(block.value) == 1 == sum(other is block for other in blocks)
                and bool(block.estimated.all())
                for block in blocks
                for _ in block.value
            ]
            for kind, blocks in found.items()
        }

    def is_reusable(self, name: str) -> bool:
        kind, _, index = name[:-1].partition("(")
        return int(index) <= self.count(kind) and (kind == "THETA" or self._alone[kind][int(index) - 1])

    @cached_property
    def units(self) -> list[str]:
        return [f"EPS({n})" for n in range(1, self.count("EPS") + 1) if self.estimates.is_unit(n)]

    @cached_property
    def left_over(self) -> set[str]:
        """The parameters that an earlier cure left unused."""
        code = "".join(record.text for record in self.control.records).upper().replace(" ", "")
        names = []
        for kind, records in self.records.items():
            for place, record in enumerate(records):
                if UNUSED in record.source and not initials.settings(record).keys() & {"SAME", "BLO"}:
                    before = records[:place]
                    first = len(
                        (initials.thetas(before)[0] if kind == "THETA" else initials.covariance(before)).value
                    )
                    ends = enumerate((value.span[1] for value in initials.values(_masked(record))), first + 1)
                    names += [
                        f"{kind}({n})"
                        for n, end in ends
                        if re.match(rf" FIX *; {UNUSED}", record.source[end:])
                    ]
        return {name for name in names if not re.search(rf"(?<!TH){re.escape(name)}", code)}

    def written(self, kind: str, values: Floats, plan: Plan) -> list[str]:
        """A text for each record of that kind, and a last one with the new records."""
        texts, first = [], 0
        for place, record in enumerate(self.records[kind], 1):
            if kind == "THETA":
                changes = self._theta_changes(record, values, first, plan)
                first += sum(own is record for own, _ in self._thetas)
            else:
                end = len(initials.covariance(self.records[kind][:place]).value)
                changes = self._covariance_changes(kind, record, values[first:end, first:end], first, plan)
                first = end
            texts.append(_changed(record, changes))
        new = (
            term
            for name, term in plan.terms.items()
            if term.kind == kind and int(name[len(kind) + 1 : -1]) > first
        )
        return [*texts, "".join(f"${RECORDS[kind]} {initial(term)} ; {term.meaning}\n" for term in new)]

    def _theta_changes(self, record: Record, estimates: Floats, first: int, plan: Plan) -> list[_Change]:
        changes = []
        for index, value in enumerate((value for own, value in self._thetas if own is record), first):
            name, fixed = f"THETA({index + 1})", value.fixed or value.bounds[0] == value.bounds[1]
            if name in plan.terms:
                text = initial(plan.terms[name])
            elif fixed and not value.repeated:
                continue
            elif fixed or name in plan.unused or name in plan.held:
                text = f"{number(estimates[index], _DIGITS)} FIX"
            else:
                text = _theta(estimates[index], *value.bounds)
            changes += plan.changes(name, value, text)
        return changes

    def _covariance_changes(
        self, kind: str, record: Record, matrix: Floats, first: int, plan: Plan
    ) -> list[_Change]:
        masked, names = _masked(record), [f"{kind}({first + n + 1})" for n in range(len(matrix))]
        settings, values = initials.settings(masked), initials.values(masked)
        if "SAME" in settings:
            return []
        if "BLO" not in settings or self.is_reusable(names[0]):
            variances, changes = iter(zip(names, np.diag(matrix), strict=True)), []
            for value in values:
                for name, variance in (next(variances) for _ in value.numbers):
                    is_sd = bool(value.words & {"SD", "STA", "CHO"})
                    variance = plan.terms[name].value ** 2 if name in plan.terms else variance
                    text = number(math.sqrt(variance) if is_sd else variance, _DIGITS)
                    if name in plan.unused or (kind == "EPS" and name in plan.terms):
                        text = f"{int(name in plan.terms)} FIX"
                    elif (value.fixed or name in plan.held) and name not in plan.terms:
                        text += " FIX"
                    text += " SD" * bool(value.inner & {"SD", "STA"})
                    if not value.fixed or value.repeated or name in plan.terms:
                        changes += plan.changes(name, value, text)
            return changes
        options = initials.options(masked)
        if options & {"FIX", "UNI"}:
            return []
        scaled, fix = _as_declared(matrix, options), " FIX" * all(name in plan.unused for name in names)
        if pair := re.search(r"\bVAL[A-Z]*\s*\([^()]*\)", masked.text.upper()):
            return [_Change(pair.span(), _triangle(scaled) + fix)]
        numbers = (number(x, _DIGITS) for x in scaled[np.tril_indices(len(scaled))])
        changes = [_Change(value.span, next(numbers)) for value in values for _ in value.numbers]
        inner = {"SD", "STA", "COR", "CHO"} & set().union(*(value.inner for value in values))
        spelled = "".join(
            " " + {"STA": "SD", "COR": "CORRELATION", "CHO": "CHOLESKY"}.get(x, x) for x in sorted(inner)
        )
        return [*changes[:-1], changes[-1]._replace(text=changes[-1].text + spelled + fix)]


def _masked(record: Record) -> Record:
    """Its text is its source, with blanks for the name and the comments."""
    return replace(record, text=re.sub(r"^\$\w+|;.*", lambda found: " " * len(found[0]), record.source))


def _as_declared(matrix: Floats, options: set[str]) -> Floats:
    sd = np.sqrt(np.diag(matrix))
    correlation = matrix / np.outer(sd, sd)
    if (least := np.linalg.eigvalsh(correlation)[0]) < _NEARLY_SINGULAR:
        correlation *= (1 - _NEARLY_SINGULAR) / (1 - least)
        np.fill_diagonal(correlation, 1.0)
    covariance = correlation * np.outer(sd, sd)
    if "CHO" in options:
        return np.linalg.cholesky(covariance)
    declared = correlation if "COR" in options else covariance
    np.fill_diagonal(declared, sd if options & {"SD", "STA"} else sd**2)
    return declared


def _triangle(matrix: Floats) -> str:
    rows = (" ".join(number(x, _DIGITS) for x in row[: n + 1]) for n, row in enumerate(matrix))
    return "\n  ".join(rows)


def _changed(record: Record, changes: list[_Change]) -> str:
    """A value with a new meaning gets a line to itself, and a comment before any of the user's."""
    text, values = record.source, initials.values(_masked(record))
    for (start, end), group in groupby(sorted(changes, key=lambda one: -one.span[0]), lambda one: one.span):
        same, line = list(group), (text.rfind("\n", 0, start) + 1, text.index("\n", end))
        rest, _, old = text[end : line[1]].partition(";")
        follows, precedes = any(line[0] <= value.span[0] < start for value in values), re.search(r"\d", rest)
        new = " ".join(one.text for one in same)
        if not (follows or precedes or same[1:]):
            ours = old.strip().startswith((UNUSED, *MEANINGS.values()))
            if same[0].comment and (same[0].renamed or ours or not old):
                old = old.partition("; was: ")[2] if ours else old.strip()
                new, end = f"{new}{rest.rstrip()} ; {same[0].comment}{f'; was: {old}' * bool(old)}", line[1]
        elif any(one.renamed for one in same):
            new = "\n  " * follows + "\n  ".join(one.text + f" ; {one.comment}" * one.renamed for one in same)
            start -= follows and text[start - 1] == " "
            new += "\n " * bool(rest.strip() or old)
        text = text[:start] + new + text[end:]
    return text
