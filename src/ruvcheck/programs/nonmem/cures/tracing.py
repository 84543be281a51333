"""Which lines of a block of code give its variables their values, on records of one kind."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain

from ruvcheck.ir.folding import folded
from ruvcheck.ir.tree import (
    Assign,
    Block,
    Expression,
    Symbol,
    While,
    assigned,
    assignments,
    read,
    symbols,
    written,
)

Origins = dict[str, frozenset[int]]
"""For each variable, the lines that may have set it last."""
UNSET = frozenset([-1])


class Trace:
    """`known` are the data items of such records."""

    def __init__(self, block: Block, known: Mapping[str, float]) -> None:
        self.reads: dict[int, Origins] = {}
        """By line. A line that cannot run is absent."""
        self.skipped: dict[int, Origins] = {}
        """For such a line, what keeps it from running."""
        self.origins: Origins = {}
        self._visit(block, self.origins, dict(known), {})

    def _visit(self, block: Block, origins: Origins, known: dict[str, float], tested: Origins) -> None:
        def used(node: Expression) -> tuple[Expression, Origins]:
            names = symbols(node)
            simple = folded(node, known) if names & known.keys() else node
            return simple, {
                name: origins.get(name, UNSET) for name in symbols(simple) | (names & known.keys())
            }

        for node in block:
            if isinstance(node, Assign):
                value, reads = used(node.value)
                if not isinstance(node.target, Symbol):
                    reads = {name: origins.get(name, UNSET) for name in read(node)}
                self.reads[node.line] = _merged(self.reads.get(node.line, {}), tested, reads)
                for name in written(node):
                    kept = frozenset() if name is node.target else origins.get(name, UNSET)
                    origins[name] = kept | {node.line}
                    known.pop(name, None)
                if isinstance(value, float) and isinstance(node.target, Symbol):
                    known[node.target] = value
            elif isinstance(node, While):
                for name in assigned(node.body):
                    known.pop(name, None)
                for _ in range(2):
                    self._branches([node.body, []], origins, known, _merged(tested, used(node.test)[1]))
            else:
                test, reads = used(node.test)
                ways = [node.body, node.otherwise]
                if isinstance(test, float):
                    for statement, _ in assignments(ways.pop(bool(test))):
                        self.skipped[statement.line] = _merged(tested, reads)
                self._branches(ways, origins, known, _merged(tested, reads))

    def _branches(
        self, ways: list[Block], origins: Origins, known: dict[str, float], tested: Origins
    ) -> None:
        ends = [(dict(origins), dict(known)) for _ in ways]
        for way, end in zip(ways, ends, strict=True):
            self._visit(way, *end, tested)
        (one, sure), (other, also) = ends[0], ends[-1]
        origins |= {name: one.get(name, UNSET) | other.get(name, UNSET) for name in one.keys() | other.keys()}
        known.clear()
        known |= {name: value for name, value in sure.items() if also.get(name) == value}

    def behind(self, names: Iterable[str], lines: Iterable[int], carried: Origins) -> set[int]:
        """These lines, and all that they and the final values of these variables rest on.

        `carried` has the lines that may have set a variable on an earlier record.
        """
        waiting, found = [*lines, *(line for name in names for line in self.origins.get(name, ()))], set()
        while waiting:
            if (line := waiting.pop()) not in found:
                found.add(line)
                for name, origins in self.reads.get(line, {}).items():
                    waiting += origins | carried.get(name, frozenset()) if origins >= UNSET else origins
        return found - UNSET

    def inputs(self, lines: Iterable[int]) -> set[str]:
        return {name for line in lines for name in self.reads.get(line, ())}


def in_use(
    traces: Sequence[Trace], names: Collection[str], lines: Collection[int], carried: Origins
) -> set[int]:
    """What is `behind` them on any kind of record, and what keeps all that from running on the others."""
    found, last = set(lines), -1
    while len(found) > last:
        last = len(found)
        for trace in traces:
            tests = (origins for line in found for origins in trace.skipped.get(line, {}).values())
            found |= trace.behind(names, [*lines, *chain(*tests)], carried)
    return found


def _merged(*several: Origins) -> Origins:
    merged: Origins = {}
    for origins in several:
        for name, lines in origins.items():
            merged[name] = merged.get(name, lines) | lines
    return merged
