"""The residual variance H·Σ·H', where H is the prediction's derivative in the errors."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from ruvcheck.core.errors import Unusable
from ruvcheck.ir.flow import dependencies, dependents
from ruvcheck.ir.tree import Apply, Assign, Block, Expression, Pick, Symbol, call, rewritten, symbols

VARIANCE = Symbol("#VARIANCE")
Covariance = tuple[Symbol, Symbol, Expression]
"""Two errors, and their covariance."""

_PARTIALS: dict[str, Callable[..., tuple[Expression, ...]]] = {
    "+": lambda a, b: (1.0, 1.0),
    "-": lambda a, b: (1.0, -1.0),
    "*": lambda a, b: (b, a),
    "/": lambda a, b: (call("/", 1.0, b), call("negative", call("/", call("/", a, b), b))),
    "**": lambda a, b: (
        call("*", b, call("**", a, call("-", b, 1.0))),
        call("*", call("**", a, b), call("log", a)),
    ),
    "min": lambda a, b: (call("<=", a, b), call(">", a, b)),
    "max": lambda a, b: (call(">=", a, b), call("<", a, b)),
    "negative": lambda x: (-1.0,),
    "nonzero": lambda x: (1.0,),
    "exp": lambda x: (call("exp", x),),
    "log": lambda x: (call("/", 1.0, x),),
    "log10": lambda x: (call("/", math.log10(math.e), x),),
    "sqrt": lambda x: (call("/", 0.5, call("sqrt", x)),),
    "abs": lambda x: (call("sign", 1.0, x),),
    "sin": lambda x: (call("cos", x),),
    "cos": lambda x: (call("negative", call("sin", x)),),
}


def slope(symbol: str, error: Symbol) -> Symbol:
    """The variable that holds a derivative in an error."""
    return Symbol(f"{symbol}#{error.number}")


def with_variance(block: Block, prediction: Symbol, covariances: Sequence[Covariance]) -> Block:
    """Also computes VARIANCE. `covariances` has each pair of errors once."""
    graph = dependencies(block, through_tests=False)
    moved = {error: dependents(graph, error) for error, _, _ in covariances}

    def differentiate(statement: Assign) -> Block:
        target, value, line = statement
        slopes: Block = [
            Assign(slope(target, error), _total(_terms(value, error, changed, line)), line)
            for error, changed in moved.items()
            if isinstance(target, Symbol) and target in changed
        ]
        return [*slopes, statement]

    result = [*rewritten(block, differentiate), Assign(VARIANCE, 0.0)]
    for one, other, covariance in covariances:
        if prediction in moved[one] and prediction in moved.get(other, ()):
            weight = call("*", 1.0 if one == other else 2.0, covariance)
            term = call("*", weight, call("*", slope(prediction, one), slope(prediction, other)))
            result.append(Assign(VARIANCE, call("+", VARIANCE, term)))
    return result


def derivative(node: Expression, error: Symbol) -> Expression:
    """Where no variable in the expression holds the error."""
    return _total(_terms(node, error, {error}, 0))


def _total(terms: list[Expression]) -> Expression:
    return reduce(lambda a, b: call("+", a, b), terms) if terms else 0.0


def _terms(node: Expression, error: Symbol, changed: set[str], line: int) -> list[Expression]:
    """The derivative in an error, as terms to be added."""
    if not symbols(node) & changed:
        return []
    if isinstance(node, Symbol):
        return [1.0 if node == error else slope(node, error)]
    if isinstance(node, Pick):
        return [Pick(tuple(_total(_terms(one, error, changed, line)) for one in node.options), node.number)]
    assert isinstance(node, Apply)
    if node.function not in _PARTIALS:
        raise Unusable(
            f"line {line} passes a residual error through {node.function}, which has no derivative here"
        )
    inner = [_terms(argument, error, changed, line) for argument in node.arguments]
    chain = zip(inner, _PARTIALS[node.function](*node.arguments), strict=True)
    return [call("*", _total(terms), partial) for terms, partial in chain if terms]
