"""Typed values and the LLVM instructions that combine them."""

import ast
import struct
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

REAL, WHOLE, TRUTH = "double", "i64", "i1"
REALS, WHOLES = "double[]", "i64[]"
"""Pointers, named by what they point to."""

INTRINSICS = {
    name: f"llvm.{name}.f64"
    for name in ("exp", "log", "log10", "sqrt", "sin", "cos", "pow", "floor", "ceil", "trunc", "fabs")
}
C_FUNCTIONS = ("tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "erfc", "lgamma", "fmod")
BINARY_FUNCTIONS = ("pow", "fmod")

_CASTS = {"int": WHOLE, "float": REAL, "bool": TRUTH}
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_COMPARISONS = {
    ast.Lt: ("olt", "slt"),
    ast.LtE: ("ole", "sle"),
    ast.Gt: ("ogt", "sgt"),
    ast.GtE: ("oge", "sge"),
    ast.Eq: ("oeq", "eq"),
    ast.NotEq: ("une", "ne"),
}


class Value(NamedTuple):
    kind: str
    text: str

    @property
    def typed(self) -> str:
        return f"{llvm_type(self.kind)} {self.text}"


def llvm_type(kind: str) -> str:
    return "ptr" if kind.endswith("[]") else kind


def constant(number: float) -> Value:
    if isinstance(number, bool):
        return Value(TRUTH, str(number).lower())
    if isinstance(number, int):
        return Value(WHOLE, str(number))
    return Value(REAL, "0x" + struct.pack(">d", number).hex())


class Instructions:
    """The text of one function's body."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.serial: Iterator[int] = count()

    def put(self, kind: str, instruction: str) -> Value:
        name = f"%v{next(self.serial)}"
        self.lines.append(f"{name} = {instruction}")
        return Value(kind, name)

    def convert(self, value: Value, kind: str) -> Value:
        if value.kind == kind:
            return value
        if kind == TRUTH:
            return self.compare(ast.NotEq(), value, constant(0))
        if kind == WHOLE and value.kind == REAL:
            return self.put(WHOLE, f"call i64 @llvm.fptosi.sat.i64.f64({value.typed})")
        how = {(WHOLE, REAL): "sitofp", (TRUTH, REAL): "uitofp", (TRUTH, WHOLE): "zext"}[value.kind, kind]
        return self.put(kind, f"{how} {value.typed} to {kind}")

    def alike(self, a: Value, b: Value) -> tuple[Value, Value]:
        kind = REAL if REAL in (a.kind, b.kind) else WHOLE
        return self.convert(a, kind), self.convert(b, kind)

    def arithmetic(self, operator: ast.operator, a: Value, b: Value) -> Value:
        if isinstance(operator, ast.Pow):
            return self.function("pow", [a, b])
        if isinstance(operator, ast.Div):
            return self.put(REAL, f"fdiv {self.convert(a, REAL).typed}, {self.convert(b, REAL).text}")
        a, b = self.alike(a, b)
        name = _ARITHMETIC[type(operator)]
        return self.put(a.kind, f"{'f' + name if a.kind == REAL else name + ' nsw'} {a.typed}, {b.text}")

    def compare(self, operator: ast.cmpop, a: Value, b: Value) -> Value:
        if a.text.isdecimal() and b.text.isdecimal() and isinstance(operator, ast.Gt | ast.Eq):
            return constant(int(a.text) > int(b.text) if isinstance(operator, ast.Gt) else a == b)
        a, b = self.alike(a, b)
        real, whole = _COMPARISONS[type(operator)]
        return self.put(TRUTH, f"{'fcmp ' + real if a.kind == REAL else 'icmp ' + whole} {a.typed}, {b.text}")

    def select(self, test: Value, a: Value, b: Value) -> Value:
        a, b = self.alike(a, b)
        return self.put(a.kind, f"select {self.convert(test, TRUTH).typed}, {a.typed}, {b.typed}")

    def function(self, name: str, arguments: list[Value]) -> Value:
        if name in _CASTS:
            return self.convert(arguments[0], _CASTS[name])
        if name in ("min", "max"):
            a, b = arguments
            return self.select(self.compare(ast.Lt() if name == "min" else ast.Gt(), b, a), b, a)
        name = "fabs" if name == "abs" else name
        listed = ", ".join(self.convert(argument, REAL).typed for argument in arguments)
        return self.put(REAL, f"call double @{INTRINSICS.get(name, name)}({listed})")

    def offset(self, array: Value, index: Value) -> Value:
        return self.put(array.kind, f"getelementptr inbounds i64, {array.typed}, {index.typed}")


def declarations() -> list[str]:
    lines = ["declare i64 @llvm.fptosi.sat.i64.f64(double)"]
    for name in (*INTRINSICS, *C_FUNCTIONS):
        arguments = "double, double" if name in BINARY_FUNCTIONS else "double"
        lines.append(f"declare double @{INTRINSICS.get(name, name)}({arguments}) nounwind memory(none)")
    return lines
