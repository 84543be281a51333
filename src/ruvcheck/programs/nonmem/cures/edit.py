"""Changes to a block of abbreviated code that leave the rest of it as the user wrote it."""

import re
import textwrap
from itertools import groupby

from ruvcheck.ir.tree import Block, assignments, written
from ruvcheck.programs.nonmem.outputs.control import Record

Statement = tuple[tuple[str, ...], str]
"""The conditions under which it runs, and its text."""

_OPENS = re.compile(r"\s*(IF\b.*\bTHEN|DO\s*WHILE\b.*)\s*", re.I | re.S)
_CLOSES = re.compile(r"\s*END\s*(IF|DO)\s*", re.I)
_EMPTY_IF = re.compile(r"^[ \t]*IF\b.*\bTHEN\n([ \t]*ELSE(\s*IF\b.*)?\n)*[ \t]*END[ \t]*IF\n", re.I | re.M)


def written_out(statements: list[Statement]) -> list[str]:
    """Never nests one IF in another, where NM-TRAN lets no random variable be set."""
    lines = []
    for conditions, group in groupby(statements, key=lambda statement: statement[0]):
        texts, test = [text for _, text in group], f"IF ({'.AND.'.join(conditions)})"
        if not conditions:
            lines += texts
        elif len(texts) == 1:
            lines.append(f"{test} {texts[0]}")
        else:
            lines += [f"{test} THEN", *(f"  {text}" for text in texts), "ENDIF"]
    return lines


def spliced(record: Record, code: Block, new: list[str], sets: set[str], obsolete: set[str]) -> str:
    """The record with `new` after the last line that sets any of `sets`. `code` is the record, parsed.

    Lines that set `obsolete` variables go, unless one that stays would miss them.
    """
    targets = {s.line: written(s) for s, _ in assignments(code) if s.line}
    lines, depth, place, waiting = _lines(record), 0, 0, False
    for index, (number, text) in enumerate(lines):
        depth += bool(_OPENS.fullmatch(text)) - bool(_CLOSES.fullmatch(text))
        waiting = waiting or bool(targets.get(number, set()) & (sets | obsolete))
        if waiting and depth == 0:
            place, waiting = index + 1, False
    before, after = [text for _, text in lines[:place]], [text for _, text in lines[place:]]
    kept = [text for number, text in lines[:place] if not targets.get(number, set()) & obsolete]
    kept = _without_empty_ifs(kept)
    if obsolete and not (words(kept) & obsolete or words(after) & (obsolete - sets)):
        before = kept
    elif before:
        before.append("; The lines below overrule those above.")
    return "\n".join([f"${record.kind}", *before, *new, *after])


def words(lines: list[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(lines).upper()))


def _lines(record: Record) -> list[tuple[int, str]]:
    """Each statement with the number of its last line."""
    first, _, rest = record.text.partition("\n")
    lines: list[tuple[int, str]] = []
    for number, text in enumerate([first.strip(), *textwrap.dedent(rest).split("\n")], record.line):
        if text.strip():
            start = lines.pop()[1] + "\n" if lines and lines[-1][1].endswith("&") else ""
            lines.append((number, start + text.rstrip()))
    return lines


def _without_empty_ifs(lines: list[str]) -> list[str]:
    text, count = "".join(f"{line}\n" for line in lines), 1
    while count:
        text, count = _EMPTY_IF.subn("", text)
    return text.splitlines()
