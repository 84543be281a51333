"""An endpoint's place in a run's own code. What is asked of it is probed once."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats, Mask
from ruvcheck.core.cure import Cut, Grouping
from ruvcheck.core.errors import Unusable
from ruvcheck.ir import flow
from ruvcheck.ir.folding import folded, guarded, joined_by
from ruvcheck.ir.tree import Assign, Expression, Kind, Symbol, assigned, call, replaced, symbols
from ruvcheck.ir.variance import derivative
from ruvcheck.programs.nonmem.cures.site import (
    REMARK,
    Conditions,
    OwnError,
    Site,
    Statement,
    label,
    number,
    time_after_dose,
)
from ruvcheck.programs.nonmem.cures.tracing import Trace
from ruvcheck.programs.nonmem.evaluation.individuals import FAMILIAR, Evaluation, beside_y
from ruvcheck.programs.nonmem.language.code_records import Code
from ruvcheck.programs.nonmem.language.vocabulary import as_fortran, symbol
from ruvcheck.programs.nonmem.outputs.control import Control
from ruvcheck.programs.nonmem.outputs.dataset import read_items

_MOST_TESTS = 20


@dataclass(frozen=True)
class RunSite(Site):
    found: Evaluation
    model: Code
    control: Control
    items: tuple[str, ...]
    """The data items that tell endpoints apart."""

    @cached_property
    def own(self) -> Mask:
        own = np.zeros(len(self.found.rows), bool)
        own[self.endpoint.record] = True
        return own & self.found.rows

    @cached_property
    def _declared(self) -> set[str]:
        """The code may name no item that NM-TRAN supplies."""
        record = self.control.get("INPUT")
        return {
            name
            for item in (read_items(record) if record else [])
            if not item.dropped
            for name in item.labels
        }

    @cached_property
    def _cases(self) -> list[dict[str, float]]:
        """One compartment may be 2, -2 and 0."""
        frame = self.found.data.frame.select(self.items)
        return frame.filter(self.own).unique(maintain_order=True).to_dicts() if self.items else [{}]

    @cached_property
    def _selected(self) -> Mask:
        data = self.found.data
        cases = (
            [data.observed, *(data.column(item) == x for item, x in case.items())] for case in self._cases
        )
        return np.asarray(np.any([np.all(case, axis=0) for case in cases], axis=0))

    def selection(self) -> tuple[list[Statement], Conditions]:
        if not self.endpoint.transform.identity:
            raise Unusable("the residuals are on a scale that the options gave, and not the run")
        others = (self._selected & self.found.censoring.unexplained).any()
        if others and (self.endpoint.censored.any() or self.model.density):
            raise Unusable("some rows have a likelihood other than that of M3")
        if not np.array_equal(self.endpoint.censored, self.found.censoring.censored[self.endpoint.record]):
            raise Unusable("the run's code does not treat the censored rows by M3")
        cases = [tuple(f"{item}.EQ.{number(x)}" for item, x in case.items()) for case in self._cases]
        cases = [case + ("F_FLAG.EQ.0",) * bool(others) for case in cases]
        # Pharmpy cannot read a Y that is set under a test of DVID and of something else.
        if len(cases) == 1 and not (self._zeros or others or "DVID" in self.items):
            return [], cases[0]
        lines: list[Statement] = [
            (case, f"CHOSEN@ = {int(bool(case) or cases == [()])}") for case in dict.fromkeys([(), *cases])
        ]
        if self._zeros:
            lines += [
                ((), f"{REMARK}zeros before any dose keep their error: they are better left out"),
                (self._zeros, "CHOSEN@ = 0"),
            ]
        return lines, ("CHOSEN@.EQ.1",)

    @cached_property
    def _zeros(self) -> Conditions:
        """Of the observations that were set aside as zeros, and that no cure was scored on."""
        rows = self._selected & ~self.found.censoring.unexplained
        aside, is_zero = rows & ~self.own, rows & (self.found.data.column("DV") == 0)
        if not aside.any():
            return ()
        if np.array_equal(aside, is_zero & (self.found.values["Y"] == 0)):
            return "DV.EQ.0", f"{self._prediction}.EQ.0"
        if np.array_equal(aside, is_zero):
            return ("DV.EQ.0",)
        raise Unusable("no data item of the run sets the endpoint's rows apart")

    def observed(self) -> Conditions:
        data = self.found.data
        for item in sorted(self._declared & {"MDV", "EVID", "AMT"}, reverse=True):
            if np.array_equal(data.column(item) == 0, data.observed):
                return (f"{item}.EQ.0",)
        return () if data.observed.all() else super().observed()

    def name(self, usual: str) -> str:
        own = sorted(name for name in assigned(self.model.error) if re.fullmatch(r"IWRE(S\d*)?", name))
        if usual == "IWRES" and own:
            return usual if usual in own else own[0]
        if any(
            option.value and option.word.upper() == usual
            for table in self.control.all("TABLE")
            for option in table.options
        ):
            return f"{usual}@"
        return f"{usual}@" if usual in self._declared | assigned(self.model.pk + self.model.des) else usual

    def flags(self) -> list[Statement]:
        return [((), "F_FLAG = 0")] * (self.model.density and not self.endpoint.censored.any())

    def prediction(self) -> tuple[list[Statement], str]:
        if (text := self._prediction) in assigned(self.model.error):
            return [], text
        if text.isidentifier() or not self.observed():
            return [((), f"IPRED@ = {text}")], "IPRED@"
        return [((), "IPRED@ = 0"), (self.observed(), f"IPRED@ = {text}")], "IPRED@"

    @cached_property
    def _prediction(self) -> str:
        values = self.found.values
        names = sorted({"IPRED", "IPRE", *beside_y(self.model)} & set(values))
        names.sort(key=lambda name: not name.startswith("IPRE"))
        names = [name for name in names if name not in self._noisy and self._is_set_on_censored_rows(name)]
        ways: dict[str, Callable[[Floats], Floats]] = {
            "{}": lambda x: x,
            "LOG({})": np.log,
            "LOG10({})": np.log10,
        }
        for (text, way), name in product(ways.items(), names):
            with np.errstate(all="ignore"):
                if np.allclose(way(values[name][self.own]), values["Y"][self.own], rtol=1e-9, atol=0):
                    return text.format(name)
        formulas = {as_fortran(_without_errors(value)) for value, _ in self._definitions}
        if len(formulas) > 1:
            raise Unusable("no one variable or formula holds the endpoint's prediction")
        return formulas.pop()

    def _is_set_on_censored_rows(self, name: str) -> bool:
        rows, values = self.own & self.found.censoring.censored, self.found.values
        return not (rows.any() and name in values) or np.array_equal(
            values[name][rows], self._as_run[name][rows]
        )

    @cached_property
    def _as_run(self) -> dict[str, Floats]:
        return dict(self.found.bound.survey(self.found.eta))

    @cached_property
    def _noisy(self) -> set[str]:
        return flow.dependents(flow.dependencies(self.model.error, through_tests=False), Kind.ERROR)

    @cached_property
    def _definitions(self) -> list[tuple[Expression, tuple[Expression, ...]]]:
        """Each formula with an EPS that the endpoint's Y may get, in variables that last, with its tests."""
        known = {
            item: x for item, x in self._cases[0].items() if all(case[item] == x for case in self._cases)
        }
        trace, code = Trace(self.model.error, known), list(guarded(self.model.error))

        def setting(name: str, lines: frozenset[int]) -> list[tuple[Assign, tuple[Expression, ...]]]:
            return [
                (s, t)
                for s, t in code
                if s.target == name and s.line in lines and symbols(s.value) & self._noisy
            ]

        def expanded(node: Expression, line: int) -> Expression:
            def meaning(name: Symbol) -> Expression:
                origins = trace.reads[line].get(name)
                if origins is None or name.kind is Kind.ERROR:
                    return name
                if name in self._noisy and len(setters := setting(name, origins)) == 1 == len(origins - {0}):
                    return expanded(setters[0][0].value, setters[0][0].line)
                changes = origins != trace.origins.get(name, origins)
                if name in self._noisy or changes or not self._is_set_on_censored_rows(name):
                    raise Unusable(f"{name} at line {line} has no one value that new code could use")
                return name

            return replaced(folded(node, known), meaning)

        found = setting("Y", trace.origins.get("Y", frozenset()))
        if not found or (len(found) > 1 and self.endpoint.censored.any()):
            raise Unusable("no one line of the code gives the endpoint's residual error")
        return [
            (expanded(s.value, s.line), tuple(expanded(test, s.line) for test in tests) if place else ())
            for place, (s, tests) in enumerate(found)
        ]

    def own_error(self) -> list[OwnError]:
        estimates, ways = self.found.bound.estimates, []
        errors = [sorted(s for s in symbols(value) if s.kind is Kind.ERROR) for value, _ in self._definitions]
        unit = all(len(some) == 1 and estimates.is_unit(some[0].number) for some in errors)
        for (value, tests), some in zip(self._definitions, errors, strict=True):
            slopes = {eps: _without_errors(derivative(value, eps)) for eps in some}
            noise = _sum([call("*", slope, eps) for eps, slope in slopes.items()])
            sd = slopes[some[0]] if unit else call("sqrt", self._variance(slopes))
            texts = as_fortran(sd, within="*"), None if unit else as_fortran(noise)
            ways += [OwnError(conditions, *texts) for conditions in _alternatives(tests)]
        return ways

    def _variance(self, slopes: dict[Symbol, Expression]) -> Expression:
        terms: list[Expression] = []
        for (a, one), (b, other) in product(slopes.items(), repeat=2):
            if self.found.bound.estimates.values.get(name := f"SIGMA({a.number},{b.number})") or a == b:
                square = call("**", one, 2.0) if a == b else call("*", call("*", 2.0, one), other)
                terms.append(call("*", 1.0 if a == b and one == 1.0 else square, symbol(name)))
        return _sum(terms)

    def limit(self) -> tuple[str, int]:
        """The variable or data item that holds it, or else its one value."""
        found, rows = self.found, self.own & self.found.censoring.censored
        limit, flag = found.censoring.limit[rows], int(self._as_run["F_FLAG"][rows].max())
        items = flow.inputs(self.model.statements) & set(found.data.frame.columns)
        columns = {name: x for name, x in self._as_run.items() if FAMILIAR.fullmatch(name)}
        columns |= {
            name: found.data.column(name) for name in sorted(items - {"DV", *found.censoring.changed})
        }
        with np.errstate(all="ignore"):
            for name, column in columns.items():
                for text, values in ((name, column), (f"LOG({name})", np.log(column))):
                    if np.allclose(values[rows], limit, rtol=1e-4, atol=0):
                        return text, flag
        if np.ptp(limit) == 0:
            return number(limit[0], 8), flag
        if np.allclose(found.data.column("DV")[rows], limit, rtol=1e-4, atol=0):
            return "DV", flag
        raise Unusable("no variable or data item holds the limit of quantification")

    def time(self) -> str:
        return self._variable(self.columns.get("time", "TIME"))

    def _variable(self, column: str) -> str:
        if label(column, "") not in self._declared | assigned(self.model.statements):
            raise Unusable(f"{column} is neither a data item of the run nor a variable of its code")
        return column.upper()

    def clock(self, cut: Cut) -> tuple[list[Statement], str]:
        tad, data = self.endpoint.tad, self.found.data
        if cut.axis == "time" or tad is None:
            return [], self.time()
        if "tad" in self.columns:
            return [], self._variable(self.columns["tad"])
        if self.endpoint.time is not None and np.array_equal(tad, self.endpoint.time):
            return [], self.time()
        if "TIME" not in self._declared or _skips_doses(self.control):
            raise Unusable(
                "the error code does not see the dose records, so it cannot tell the time after dose"
            )
        resets, additional = "EVID" in self._declared, bool(data.column("ADDL").any())
        if not np.array_equal(self._time_after_dose[self.endpoint.record] < cut.at, tad < cut.at):
            raise Unusable("series of additional doses overlap: add the time after dose to the data, as TAD")
        return time_after_dose("EVID.EQ.1.OR.EVID.EQ.4" if resets else "AMT.GT.0", resets, additional), "TAD@"

    @cached_property
    def _time_after_dose(self) -> Floats:
        """What the lines of `time_after_dose` give."""
        data = self.found.data
        time, evid, extra, interval = map(data.column, ("TIME", "EVID", "ADDL", "II"))
        dosed = np.isin(evid, (1, 4)) if "EVID" in self._declared else data.column("AMT") > 0
        new = (np.diff(data.individual, prepend=-1) != 0) | (evid >= 3)
        start, dose, series = (
            np.maximum.accumulate(np.where(marked, np.arange(len(time)), -1))
            for marked in (new, dosed, (extra > 0) & (interval > 0))
        )
        with np.errstate(all="ignore"):
            given = np.minimum(np.trunc((time - time[series]) / interval[series] - 1e-9), extra[series])
            last = np.where((series >= start) & (given > 0), time[series] + given * interval[series], -np.inf)
        return time - np.maximum(last, np.where(dose >= start, time[dose], -np.inf))

    def group_item(self, grouping: Grouping) -> str:
        name, dropped = grouping.column, self.found.data.dropped
        if any(isinstance(level, str) for level in grouping.levels):
            raise Unusable(f"{name} holds text, which NM-TRAN cannot read: give it as numbers")
        if name not in dropped.columns:
            return self._variable(name)
        # NM-TRAN reads an empty cell as 0.
        zero = grouping.levels[0] < 0 if grouping.continuous else 0 in grouping.levels[1:]  # type: ignore[operator]
        unsure = zero and dropped[name].filter(pl.Series(self.own)).has_nulls()
        if unsure or name in assigned(self.model.statements) or not dropped[name].dtype.is_numeric():
            raise Unusable(f"$INPUT drops {name}, and cannot take it as it is")
        return name


def _without_errors(node: Expression) -> Expression:
    return folded(node, {name: 0.0 for name in symbols(node) if name.kind is Kind.ERROR})


def _sum(terms: list[Expression]) -> Expression:
    return folded(reduce(lambda a, b: call("+", a, b), terms), {})


def _alternatives(tests: tuple[Expression, ...]) -> list[Conditions]:
    """NM-TRAN has no brackets around tests, so each OR is multiplied out."""
    choices = [joined_by("or", test) for test in tests if test != 1.0]
    if np.prod([len(options) for options in choices]) > _MOST_TESTS:
        raise Unusable("the tests around the residual error are too many to repeat")
    return [
        tuple(as_fortran(part) for test in chosen for part in joined_by("and", test))
        for chosen in product(*choices)
    ]


def _skips_doses(control: Control) -> bool:
    record = control.get("ERROR")
    return bool(
        record
        and re.search(r"CALLFL\s*=\s*[01]|\([A-Z ]*\b(OBS|ONCE)[A-Z ]*\)\s*$", record.text, re.I | re.M)
    )
