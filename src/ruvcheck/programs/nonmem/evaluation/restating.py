"""The plain model under code that takes DV into Y: for a change of scale, a correlation, or a density.

This is a guess from the code's structure. It counts only once cures give back the code's own likelihood.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ruvcheck.core.errors import Unusable
from ruvcheck.ir import flow
from ruvcheck.ir.folding import guarded
from ruvcheck.ir.tree import (
    Apply,
    Assign,
    Block,
    Expression,
    Kind,
    Symbol,
    assigned,
    call,
    mapped,
    nodes,
    read,
    rewritten,
    symbols,
)
from ruvcheck.programs.nonmem.language.code_records import Code
from ruvcheck.programs.nonmem.language.vocabulary import CORRL2, DV, F_FLAG, RANDOM, Y, symbol
from ruvcheck.programs.nonmem.outputs.estimates import Estimates

CORRELATIONS = [Symbol(f"#{name}") for name in ("LAGGED", "LAST", "TOTAL", "INDEX")]


class Residual(NamedTuple):
    """(h(DV) − centre)/scale, where `formula` is h(prediction) and h may be the identity."""

    centre: Expression
    scale: Expression
    prediction: Expression
    formula: Expression | None


class Residuals:
    """The standardized residuals in a model's error code."""

    def __init__(self, model: Code) -> None:
        self.graph = flow.dependencies(model.statements, through_tests=False)
        self.statements = [statement for statement, _ in guarded(model.error)]
        self.observed, self.random = (flow.dependents(self.graph, *sources) for sources in ([DV], RANDOM))

    def nearest(self, place: int) -> Residual | None:
        """To the statement at this place, looking back first."""
        order = [*range(place, -1, -1), *range(place + 1, len(self.statements))]
        return next((found for at in order for found in self._within(at)), None)

    def _defined(self, node: Expression, place: int) -> Expression:
        earlier = (s.value for s in reversed(self.statements[:place]) if s.target == node)
        return next(earlier, node) if isinstance(node, Symbol) else node

    def _within(self, place: int) -> Iterator[Residual]:
        for node in nodes(self.statements[place].value):
            if not (isinstance(node, Apply) and node.function == "/"):
                continue
            above, scale = self._defined(node.arguments[0], place), node.arguments[1]
            if not (isinstance(above, Apply) and above.function == "-"):
                continue
            for seen, centre in (above.arguments, above.arguments[::-1]):
                is_seen = symbols(seen) & self.observed and not symbols(seen) & self.random
                if not is_seen or not symbols(centre) & self.random or symbols(centre) & self.observed:
                    continue
                if self._defined(seen, place) == DV:
                    yield Residual(centre, scale, centre, None)
                else:
                    formula = self._defined(centre, place)
                    yield Residual(centre, scale, _differing(self._defined(seen, place), formula)[1], formula)


def with_unit_error(estimates: Estimates) -> tuple[Symbol, Estimates]:
    """A further EPS, of variance 1, for code that has none to go with its scale."""
    eps = estimates.count("SIGMA") + 1
    return symbol(f"EPS({eps})"), replace(estimates, values=estimates.values | {f"SIGMA({eps},{eps})": 1.0})


def restated(model: Code, estimates: Estimates) -> tuple[Code, Estimates] | None:
    """None where no Y takes in DV through a standardized residual, and CORRL2 is not set."""
    if CORRL2 in assigned(model.error):
        error = rewritten(model.error, lambda s: [] if s.target == CORRL2 else [s])
        return replace(model, error=error, restated=True, joint=True), estimates
    residuals, code = Residuals(model), list(guarded(model.error))
    noisy = flow.dependents(residuals.graph, Kind.ERROR) - {Y}
    with_phi = {s.target for s, _ in code if any(map(_is_phi, nodes(s.value)))} - {Y}
    changes: dict[int, Block] = {}
    found: list[Residual] = []
    (eps, extended), density, needs_eps = with_unit_error(estimates), False, False
    every = [(place, s, tests) for place, (s, tests) in enumerate(code) if s.target == Y]
    for (place, statement, tests), before in zip(every, [None, *every], strict=False):
        behind = flow.closure(residuals.graph, read(statement) - {Y})
        is_censoring = behind & with_phi or any(map(_is_phi, nodes(statement.value)))
        if DV not in behind or is_censoring or not (residual := residuals.nearest(place)):
            continue
        found.append(residual)
        if not read(statement) & noisy:
            density = True
            changes |= {id(s): [] for s, own in code if s.target == F_FLAG and s.line and own == tests}
        if before and set(before[2]) <= set(tests) and _is_plain(before[1], residual, noisy, residuals):
            changes[id(statement)] = []
        else:
            y = call("+", residual.prediction, call("*", residual.scale, eps))
            changes[id(statement)], needs_eps = [Assign(F_FLAG, 0.0), Assign(Y, y, statement.line)], True
    if not found:
        return None
    error = rewritten(
        model.error, lambda s: changes.get(id(s), [s._replace(value=_plain_phi(s.value, found))])
    )
    return replace(model, error=error, density=density, restated=True), extended if needs_eps else estimates


def with_correlations_shown(model: Code) -> Code:
    """For each record: the last two values of CORRL2(·,1) that it sets, their sum, and the last index."""
    lagged, last, total, index = CORRELATIONS

    def shown(statement: Assign) -> Block:
        if statement.target != CORRL2:
            return [statement]
        match statement.value:
            case Apply(_, (number, 1.0, value)):
                sums = Assign(total, call("+", total, value))
                return [Assign(lagged, last), Assign(last, value), sums, Assign(index, number)]
        raise Unusable("CORRL2 is set for another block of SIGMA than the first")

    return replace(
        model, error=[*(Assign(name, 0.0) for name in CORRELATIONS), *rewritten(model.error, shown)]
    )


def reach_y(model: Code) -> set[str]:
    """The symbols that Y is computed from."""
    return flow.closure(flow.dependencies(model.statements), [Y])


def _is_plain(statement: Assign, residual: Residual, noisy: set[str], residuals: Residuals) -> bool:
    """Whether this Y is the prediction with that residual's error."""
    used = read(statement)
    errors = {name for name in used if name in noisy}
    has_scale = used & symbols(residual.scale) or any(name.kind is not Kind.ERROR for name in errors)
    return bool(errors and has_scale and not used & residuals.observed)


def _is_phi(node: Expression) -> bool:
    return isinstance(node, Apply) and node.function == "phi"


def _plain_phi(node: Expression, residuals: Sequence[Residual]) -> Expression:
    """With M3's limit standardized on the scale of DV, and by itself alone."""
    for part in nodes(node) if _is_phi(node) else ():
        match part:
            case Apply("/", (Apply("-", (limit, centre)), scale)):
                for residual in (one for one in residuals if one[:2] == (centre, scale)):
                    limit = limit if residual.formula is None else _differing(limit, residual.formula)[0]
                    return call("phi", call("/", call("-", limit, residual.prediction), scale))
    return mapped(node, lambda part: _plain_phi(part, residuals))


def _differing(one: Expression, other: Expression) -> tuple[Expression, Expression]:
    """x and y, from h(x) and h(y)."""
    if isinstance(one, Apply) and isinstance(other, Apply) and one.function == other.function:
        pairs = [(a, b) for a, b in zip(one.arguments, other.arguments, strict=False) if a != b]
        if len(pairs) == 1:
            return _differing(*pairs[0])
    return one, other
