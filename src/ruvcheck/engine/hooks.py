"""The IR as statements over the engine's workspace. Of a model's text, only numbers get through."""

import ast
import math
from collections.abc import Callable
from itertools import count

from ruvcheck.ir.tree import Apply, Assign, Block, Expression, If, Pick, Symbol, While, call

MAX_LOOP_TURNS = 100_000
_LOOP_GUARD = f"""
s.loops += 1
s.effort += 1
if s.loops > {MAX_LOOP_TURNS} or s.effort > s.allowance[0]:
    s.failed = 1
    break
"""
_FORMULAS = {
    "negative": "-{0}",
    "not": "not {0}",
    "round": "trunc({0} + (0.5 if {0} >= 0 else -0.5))",
    "sign": "abs({0}) * (1.0 if {1} >= 0 else -1.0)",
    "phi": "0.5 * erfc(-0.7071067811865476 * {0})",
    "nonzero": "{0} if abs({0}) > 2.8e-103 else 2.8e-103",
}
_DEEPEST = 20
"""Python's parser has a limit of its own, so deeper parts of an expression go into locals."""


def hook(block: Block, place: Callable[[Symbol], str]) -> list[ast.stmt]:
    """`place` gives the workspace's field, or a number, for every symbol."""
    return ast.parse("s.loops = 0").body + _Writer(place).block(block)


class _Writer:
    def __init__(self, place: Callable[[Symbol], str]) -> None:
        self.place, self.serial = place, count()
        self.pending: list[str] = []

    def block(self, block: Block) -> list[ast.stmt]:
        return [statement for node in block for statement in self.statement(node)]

    def statement(self, node: Assign | If | While) -> list[ast.stmt]:
        if isinstance(node, Assign):
            if isinstance(node.target, Pick) and self.first_of_array(node.target) is None:
                return self.block(_by_cases(node.target, node.value))
            line = f"{self.text(node.target)} = {self.text(node.value)}"
            return self.flush(line)
        test = ast.parse(self.text(node.test), mode="eval").body
        before = self.flush()
        if isinstance(node, If):
            return [*before, ast.If(test, self.block(node.body), self.block(node.otherwise))]
        turn = [
            *before,
            ast.If(test, [], [ast.Break()]),
            *ast.parse(_LOOP_GUARD).body,
            *self.block(node.body),
        ]
        return [ast.While(ast.Constant(True), turn, [])]

    def flush(self, *lines: str) -> list[ast.stmt]:
        text, self.pending = "\n".join([*self.pending, *lines]), []
        return ast.parse(text).body

    def held(self, text: str) -> str:
        """A local, so that a formula may use its argument twice."""
        local = f"t{next(self.serial)}"
        self.pending.append(f"{local} = float({text})")
        return local

    def text(self, node: Expression, depth: int = 0) -> str:
        if isinstance(node, Symbol):
            return self.place(node)
        if isinstance(node, Pick):
            return self.picked(node)
        if not isinstance(node, Apply):
            return f"({node!r})" if math.isfinite(node) else f"({math.copysign(node == node, node)} / 0.0)"
        if depth == _DEEPEST:
            return self.held(self.text(node))
        arguments = [self.text(argument, depth + 1) for argument in node.arguments]
        if node.function in _FORMULAS:
            return f"({_FORMULAS[node.function].format(*map(self.held, arguments))})"
        if node.function.isalnum() and node.function not in ("and", "or"):
            return f"{node.function}({', '.join(arguments)})"
        return f"({f' {node.function} '.join(arguments)})"

    def first_of_array(self, node: Pick) -> int | None:
        """Where the options begin, if they are variables that lie side by side."""
        places = [self.place(option) if isinstance(option, Symbol) else "" for option in node.options]
        first = places[0].removeprefix("s.variable[").removesuffix("]")
        if first.isdecimal() and places == [f"s.variable[{int(first) + i}]" for i in range(len(places))]:
            return int(first)
        return None

    def picked(self, node: Pick) -> str:
        number = self.held(self.text(node.number))
        if (first := self.first_of_array(node)) is not None:
            return f"s.variable[{first} + max(min(int({number}), {len(node.options)}), 1) - 1]"
        chosen = self.text(node.options[0])
        for place, option in enumerate(node.options[1:], 2):
            chosen = self.held(f"{self.text(option)} if {number} >= {place} else {chosen}")
        return chosen


def _by_cases(target: Pick, value: Expression) -> Block:
    number = call("max", call("min", call("trunc", target.number), float(len(target.options))), 1.0)
    cases = ((place, option) for place, option in enumerate(target.options, 1) if isinstance(option, Symbol))
    return [If(call("==", number, float(place)), [Assign(option, value)], []) for place, option in cases]
