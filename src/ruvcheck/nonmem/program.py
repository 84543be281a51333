"""A model cut down to what reaches its prediction, and laid out for the engine."""

import ast
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from ruvcheck.models.engine import System
from ruvcheck.nonmem.code import flow
from ruvcheck.nonmem.code.lower import Lowering, field, is_known
from ruvcheck.nonmem.code.tree import (
    FAILED,
    Block,
    assign,
    assigned,
    equals,
    function_name,
    names,
    nodes,
    rewritten,
)
from ruvcheck.nonmem.code.variance import VARIANCE, with_variance
from ruvcheck.nonmem.estimates import Estimates
from ruvcheck.nonmem.model import Model
from ruvcheck.nonmem.places import place_names
from ruvcheck.nonmem.predpp import Kinetics

OBSERVED = "#OBSERVED"
"""The item that numbers the compartment behind F."""
PHI, LOG, LOG10 = "#PHI", "#LOG", "#LOG10_"
"""Prefixes of the results that hold each argument of PHI, and each logarithm, on the way to Y."""
_CAPTURED = {"PHI": PHI} | {
    prefix + name: mark for name, mark in (("LOG", LOG), ("LOG10", LOG10)) for prefix in ("", "D", "P")
}
_SETTINGS = {
    "bioavailability": "F{}",
    "lag": "ALAG{}",
    "modelled_rate": "R{}",
    "duration": "D{}",
    "initial": "A_0({})",
}

_MAX_MODEL_TIMES = 500


class Blocks(NamedTuple):
    pk: Block
    des: Block
    error: Block

    @property
    def all(self) -> Block:
        return self.pk + self.des + self.error


class Memory(NamedTuple):
    """Where values outlive a record, so that no call of the code may be skipped."""

    pk_items: list[int] | None
    """The items on which the kinetics depend; None if they also depend on earlier calls."""
    in_error: bool
    anywhere: bool


@dataclass(frozen=True)
class Program:
    system: System
    items: list[str]
    parameters: list[str]
    effects: list[int]
    """The numbers of the ETAs that vary and matter."""
    results: list[str]
    """Y at EPS of 0, its variance, F_FLAG, and then the rest."""
    graph: flow.Graph
    memory: Memory


def build_program(
    model: Model,
    estimates: Estimates,
    items: Collection[str],
    observed: list[int],
    shown: list[str],
    steady: bool,
) -> Program:
    """`observed` lists the compartments that F may stand for, and `shown` further variables to report."""
    kinetics, defined = model.kinetics, assigned(model.pk) | set(items)
    error, captured = _with_captures(_prediction(kinetics, observed, defined) + model.error)
    error = with_variance(error, _sigma_elements(estimates))
    results = ["Y", VARIANCE, "F_FLAG", *captured, *shown]
    results += sorted(name for name in assigned(error) if name.startswith("Y#"))
    whole = Blocks([*model.pk, *kinetics.constants, *_handover(kinetics, defined)], model.des, error)
    graph = _graph(whole, kinetics.n)
    blocks = _cut_down(whole, graph, results, kinetics.n)
    places = place_names(blocks.all, estimates, items, kinetics.n)
    calls_at_doses = "DOSTIM" in places.of and model.pk_calls == -2
    trial = {f"A({i + 1})": field("trial", i) for i in range(kinetics.n)}
    system = System(
        hooks={
            "parameters": Lowering(places.of, model.protect).hook(blocks.pk),
            "derivatives": Lowering(places.of | trial, model.protect).hook(blocks.des),
            "observe": Lowering(places.of, model.protect).hook(blocks.error),
        },
        solver="linear" if kinetics.solver == "nonlinear" and flow.is_linear(blocks.des) else kinetics.solver,
        n=kinetics.n,
        depot=kinetics.depot,
        n_eta=len(places.effects),
        n_items=len(places.items),
        n_results=len(results),
        n_variables=places.n_variables,
        n_model_times=places.n_model_times,
        n_guards=sum(name.startswith("#guard(") for name in places.of),
        has_steady_state=steady,
        has_output=f"A({kinetics.n + 1})" in places.of,
        calls_at_doses=calls_at_doses,
    )
    memory = _memory(blocks, places.items, calls_at_doses)
    return Program(system, places.items, places.parameters, places.effects, results, graph, memory)


def _graph(blocks: Blocks, n: int) -> flow.Graph:
    """An amount depends on its derivative, and the output compartment on them all."""
    graph = {**flow.dependencies(blocks.all)}
    slopes = {f"A({i})": {f"DADT({i})"} & set(graph) for i in range(1, n + 1)}
    return graph | slopes | {f"A({n + 1})": set().union(*slopes.values())}


def _cut_down(blocks: Blocks, graph: flow.Graph, results: list[str], n: int) -> Blocks:
    """What the results need, with the statements that hand values to the engine."""
    settings = (name for name in assigned(blocks.pk) if name.startswith("#"))
    needed = flow.closure(graph, [*results, *settings, FAILED])
    slopes = [f"DADT({i + 1})" for i in range(n)]
    des = _with_guards(_reaching(blocks.des, needed & {*slopes, FAILED}))
    des += [
        assign(f"#slope({i})", ast.Name(name) if name in needed else 0.0) for i, name in enumerate(slopes)
    ]
    error = flow.sliced(blocks.error, needed)
    error += [assign(f"#result({i})", ast.Name(name)) for i, name in enumerate(results)]
    # $ERROR may read what $DES defines, as it stands at the record's time.
    error = _reaching(blocks.des, flow.inputs(error)) + error
    seen = flow.inputs(error)
    watched = [assign(f"#watched({i})", 1.0) for i in range(n) if f"A({i + 1})" in seen]
    return Blocks(flow.sliced(blocks.pk, needed) + watched, des, error)


def _with_guards(des: Block) -> Block:
    """Tells the solver how far each test that depends on T, and not on the amounts, is from changing."""
    graph, numbers = flow.dependencies(des, through_tests=False), count()
    timed, moving = flow.dependents(graph, "T") | {"T"}, flow.dependents(graph, r"A\(\d+\)")

    def guarded(block: Block) -> Iterator[ast.stmt]:
        for node in block:
            if isinstance(node, ast.If):
                for test in nodes(node.test):
                    if isinstance(test, ast.Compare) and names(test) & timed and not names(test) & moving:
                        gap = ast.BinOp(test.left, ast.Sub(), test.comparators[0])
                        yield assign(f"#guard({next(numbers)})", gap)
                node = ast.If(node.test, list(guarded(node.body)), list(guarded(node.orelse)))
            yield node

    return list(guarded(des))


def _memory(blocks: Blocks, items: list[str], calls_at_doses: bool) -> Memory:
    pk, des, error = (flow.carried(block) for block in blocks)
    pk_reads, later = flow.inputs(blocks.pk), assigned(blocks.des + blocks.error) - {FAILED}
    feedback = any(name.startswith("A(") for name in pk_reads) or later & (pk_reads | assigned(blocks.pk))
    repeatable = not (pk.recursive or des.kept or feedback or calls_at_doses)
    driving = pk_reads | flow.inputs(blocks.des)
    return Memory(
        pk_items=[i for i, name in enumerate(items) if name in driving] if repeatable else None,
        in_error=bool(error.kept or assigned(blocks.error) & pk_reads),
        anywhere=bool(pk.kept or error.kept) or not repeatable,
    )


def _reaching(block: Block, wanted: set[str]) -> Block:
    return flow.sliced(block, flow.closure(flow.dependencies(block), wanted))


def _sigma_elements(estimates: Estimates) -> list[tuple[int, int]]:
    size = estimates.count("SIGMA")
    pairs = ((i, j) for i in range(1, size + 1) for j in range(1, i + 1))
    return [(i, j) for i, j in pairs if estimates.values.get(f"SIGMA({i},{j})")]


def _first(names: list[str], defined: set[str], default: float) -> ast.expr:
    return next((ast.Name(name) for name in names if name in defined), ast.Constant(default))


def _handover(kinetics: Kinetics, defined: set[str]) -> Iterator[ast.stmt]:
    for setting, pattern in _SETTINGS.items():
        for i in range(kinetics.n):
            if (name := pattern.format(i + 1)) in defined or setting == "bioavailability":
                yield assign(f"#{setting}({i})", _first([name], defined, 1.0))
    if kinetics.n:
        yield assign(
            f"#bioavailability({kinetics.n})", _first([f"F{kinetics.n + 1}", "F0", "FO"], defined, 1.0)
        )
    times = [i for i in range(_MAX_MODEL_TIMES) if f"MTIME({i + 1})" in defined]
    for i in range(max(times, default=-1) + 1):
        yield assign(f"#model_time({i})", _first([f"MTIME({i + 1})"], defined, 0.0))


def _prediction(kinetics: Kinetics, observed: list[int], defined: set[str]) -> Block:
    block: Block = []
    for number in observed:
        scaled = assign(
            "F", ast.BinOp(ast.Name(f"A({number})"), ast.Div(), _first(kinetics.scale(number), defined, 1.0))
        )
        block.append(ast.If(equals(OBSERVED, number), [scaled], []) if block else scaled)
    return block


def _with_captures(error: Block) -> tuple[Block, list[str]]:
    needed = flow.closure(flow.dependencies(error), ["Y"])
    captured: list[str] = []

    def capture(statement: ast.Assign) -> Block:
        block = []
        for node in nodes(statement.value) if assigned([statement]) & needed else ():
            name = function_name(node) or ""
            if isinstance(node, ast.Call) and is_known(node) and name in _CAPTURED:
                captured.append(f"{_CAPTURED[name]}{len(captured)}")
                block.append(assign(captured[-1], node.args[0] if name == "PHI" else node, statement.lineno))
        return [*block, statement]

    block = rewritten(error, capture)
    return [assign(name, math.nan) for name in captured] + block, captured
