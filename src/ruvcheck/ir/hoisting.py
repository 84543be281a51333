"""Moves what does not change along a solution out of the dynamics, which run thousands of times."""

from collections import Counter

from ruvcheck.ir.flow import carried
from ruvcheck.ir.tree import (
    Apply,
    Assign,
    Block,
    Expression,
    Kind,
    Symbol,
    assignments,
    call,
    mapped,
    rewritten,
    symbols,
    written,
)


def hoisted(dynamics: Block) -> tuple[Block, Block]:
    """The statements to run once for each stretch of time, and the dynamics that then remain."""
    writes = Counter(symbol for statement, _ in assignments(dynamics) for symbol in written(statement))
    moving, kept = set(writes), carried(dynamics).kept
    once: Block = []
    held: dict[str, Symbol] = {}

    def is_fixed(node: Expression) -> bool:
        return not any(s in moving or s.kind in (Kind.STATE, Kind.TIME) for s in symbols(node))

    def lifted(node: Expression) -> Expression:
        if not isinstance(node, Apply):
            return node
        if is_fixed(node):
            if repr(node) not in held:
                held[repr(node)] = Symbol(f"held {len(held)}")
                once.append(Assign(held[repr(node)], node))
            return held[repr(node)]
        if node.function == "/" and is_fixed(node.arguments[1]):
            return call("*", lifted(node.arguments[0]), lifted(call("/", 1.0, node.arguments[1])))
        return mapped(node, lifted)

    remaining: Block = []
    for node in dynamics:
        if isinstance(node, Assign) and isinstance(target := node.target, Symbol):  # noqa: SIM102
            if (
                target.kind is Kind.VARIABLE
                and writes[target] == 1
                and target not in kept
                and is_fixed(node.value)
            ):
                once.append(node)
                moving.remove(target)
                continue
        remaining += rewritten([node], lambda s: [s._replace(value=lifted(s.value))], lifted)
    return once, remaining
