"""Expressions simplified by what is known, and the conditions under which a statement runs."""

import operator
from collections.abc import Callable, Iterator, Mapping

from ruvcheck.ir.tree import Apply, Assign, Block, Expression, Symbol, call, mapped

_OPERATORS: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "negative": operator.neg,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "not": operator.not_,
}
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "==", "and": "or", "or": "and"}


def folded(node: Expression, known: Mapping[str, float]) -> Expression:
    if isinstance(node, Symbol):
        return known.get(node, node)
    node = mapped(node, lambda part: folded(part, known))
    match node:
        case Apply(name, arguments) if name in _OPERATORS and all(isinstance(x, float) for x in arguments):
            return float(_OPERATORS[name](*arguments))
        case Apply("*" | "/" | "and", (0.0, _)) | Apply("*" | "and", (_, 0.0)):
            return 0.0
        case Apply("exp", (0.0,)) | Apply("or", (1.0, _) | (_, 1.0)):
            return 1.0
        case Apply("+" | "or", (0.0, other)) | Apply("+" | "-" | "or", (other, 0.0)):
            return other
        case Apply("*" | "and", (1.0, other)) | Apply("*" | "/" | "and", (other, 1.0)):
            return other
    return node


def guarded(
    block: Block, tests: tuple[Expression, ...] = ()
) -> Iterator[tuple[Assign, tuple[Expression, ...]]]:
    """Each assignment in order, with the tests that all hold where it runs."""
    for node in block:
        if isinstance(node, Assign):
            yield node, tests
        else:
            yield from guarded(node.body, (*tests, *joined_by("and", node.test)))
            yield from guarded(node.otherwise, (*tests, *joined_by("and", _opposite(node.test))))


def joined_by(joint: str, test: Expression) -> list[Expression]:
    if isinstance(test, Apply) and test.function == joint:
        return [part for argument in test.arguments for part in joined_by(joint, argument)]
    return [test]


def _opposite(test: Expression) -> Expression:
    match test:
        case Apply("and" | "or" as joint, parts):
            return call(_OPPOSITES[joint], *map(_opposite, parts))
        case Apply(relation, sides) if relation in _OPPOSITES:
            return call(_OPPOSITES[relation], *sides)
    return call("not", test)
