"""What depends on what, and what outlives a record."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from ruvcheck.ir.tree import (
    Apply,
    Assign,
    Block,
    Expression,
    Kind,
    Symbol,
    assigned,
    assignments,
    parts,
    read,
    rewritten,
    symbols,
    written,
)

Graph = Mapping[str, set[Symbol]]
CONSTANT, AFFINE, NONLINEAR = range(3)


def dependencies(block: Block, through_tests: bool = True) -> dict[str, set[Symbol]]:
    """The symbols that each variable is computed from, wherever in the block that happens."""
    graph: dict[str, set[Symbol]] = defaultdict(set)
    for statement, tests in assignments(block):
        # One element stands in for the rest of its array, or the graph would grow with the array's square.
        first, *others = sorted(written(statement))
        graph[first] |= read(statement).union(*map(symbols, tests if through_tests else ()))
        for element in others:
            graph[element].add(first)
    return dict(graph)


def closure(graph: Mapping[str, Collection[str]], start: Iterable[str]) -> set[str]:
    found, waiting = set(), list(start)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += graph.get(name, ())
    return found


def dependents(graph: Graph, *sources: Kind | str) -> set[str]:
    """The symbols that are among `sources`, or of a kind that is, and all that are computed from them."""
    users: dict[str, set[str]] = defaultdict(set)
    for name, used in graph.items():
        for symbol in used:
            users[symbol].add(name)
    wanted = set(sources)
    return closure(users, (s for used in graph.values() for s in used if s in wanted or s.kind in wanted))


def sliced(block: Block, needed: set[str]) -> Block:
    return rewritten(block, lambda statement: [statement] if written(statement) & needed else [])


def reaching(block: Block, wanted: Iterable[str]) -> Block:
    return sliced(block, closure(dependencies(block), wanted))


def inputs(block: Block) -> set[Symbol]:
    return set().union(*dependencies(block).values())


@dataclass
class Carried:
    """Variables of a block that may be read while they still hold a value from an earlier record."""

    kept: set[Symbol] = field(default_factory=set)
    recursive: set[Symbol] = field(default_factory=set)
    """Those that are assigned again after such a read, so that a second call may give another result."""
    certain: set[Symbol] = field(default_factory=set)
    """Variables that every path assigns."""


def carried(block: Block) -> Carried:
    found, own = Carried(), assigned(block)

    def visit(statements: Block, certain: set[Symbol]) -> set[Symbol]:
        for node in statements:
            if isinstance(node, Assign):
                found.kept |= (read(node) - certain) & own
                found.recursive |= written(node) & found.kept
                if isinstance(node.target, Symbol):
                    certain.add(node.target)
            else:
                found.kept |= (symbols(node.test) - certain) & own
                certain = visit(node.body, set(certain)) & visit(node.otherwise, set(certain))
        return certain

    found.certain = visit(block, set())
    return found


def is_linear(dynamics: Block) -> bool:
    """Whether the slopes are affine in the states, with coefficients that do not involve time."""
    if carried(dynamics).kept:
        return False
    degrees: dict[Symbol, int] = {}
    for _ in range(len(assigned(dynamics)) * NONLINEAR + 1):
        before = dict(degrees)
        for statement, tests in assignments(dynamics):
            switched = any(_degree(test, degrees) for test in tests)
            degree = NONLINEAR if switched else _degree(statement.value, degrees)
            degrees |= {symbol: max(degree, degrees.get(symbol, CONSTANT)) for symbol in written(statement)}
        if degrees == before:
            break
    return all(degree < NONLINEAR for symbol, degree in degrees.items() if symbol.kind is Kind.SLOPE)


def _degree(node: Expression, degrees: dict[Symbol, int]) -> int:
    if isinstance(node, Symbol):
        return {Kind.STATE: AFFINE, Kind.TIME: NONLINEAR}.get(node.kind, degrees.get(node, CONSTANT))
    inner = [_degree(part, degrees) for part in parts(node)]
    match node:
        case Apply("+" | "-" | "negative"):
            return max(inner)
        case Apply("*"):
            return min(sum(inner), NONLINEAR)
        case Apply("/") if inner[1] == CONSTANT:
            return inner[0]
    return NONLINEAR if any(inner) else CONSTANT
