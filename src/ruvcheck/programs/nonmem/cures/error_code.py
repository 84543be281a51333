"""A suggested error model as abbreviated code, in the run's own names and numbering."""

import re
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from ruvcheck.core.arrays import Floats, Mask
from ruvcheck.core.error_model import ErrorModel
from ruvcheck.core.prose import PARAMETERS_APART
from ruvcheck.core.study import Endpoint
from ruvcheck.engine.bound_model import Columns
from ruvcheck.ir import flow
from ruvcheck.ir.tree import Kind, assigned, assignments, symbols, written
from ruvcheck.ir.variance import VARIANCE
from ruvcheck.programs.nonmem.cures.edit import Statement, spliced, words, written_out
from ruvcheck.programs.nonmem.evaluation.individuals import FAMILIAR, Evaluation, beside_y
from ruvcheck.programs.nonmem.language.code_records import Code, error_kind
from ruvcheck.programs.nonmem.language.vocabulary import as_fortran
from ruvcheck.programs.nonmem.outputs.control import Control

_MEANINGS = {"add_sd": "additive SD", "prop_sd": "proportional SD", "power": "power"}
_PRIOR_COUNTS = {"THETA": "NTHETA", "SIGMA": "NEPS"}


@dataclass(frozen=True)
class ErrorCode:
    found: Evaluation
    model: Code
    """As the run has it."""
    control: Control
    items: tuple[str, ...]
    """The data items that tell endpoints apart."""

    def __call__(self, endpoint: Endpoint, error: ErrorModel) -> str:
        own = np.zeros(len(self.found.rows), bool)
        own[endpoint.record] = True
        own &= self.found.rows
        private = self._private_parameters(own)
        terms = {term: value for term in _MEANINGS if (value := getattr(error, term)) is not None}
        numbers, freed = self._theta_numbers(list(terms), private, own, endpoint.logged)
        eps, sigma = self._eps(private)
        theta = {term: f"THETA({number})" for term, number in numbers.items()}
        in_order = sorted(terms, key=numbers.__getitem__)
        return "\n".join(
            [
                self._block(own, error, theta, eps, endpoint.log_unit * endpoint.logged, set(private)),
                "",
                PARAMETERS_APART,
                *(self._theta_line(term, numbers[term], terms[term]) for term in in_order),
                *self._raised("THETA", max(numbers.values())),
                *(f"; {name} is no longer used: FIX it" for name in freed),
                *(f"; {name} is no longer used: make its $OMEGA 0 FIX" for name in self._private_etas(own)),
                *([] if self.model.density else [*sigma, *self._raised("SIGMA", eps)]),
            ]
        )

    def _block(
        self, own: Mask, error: ErrorModel, theta: dict[str, str], eps: int, logged: float, private: set[str]
    ) -> str:
        """The whole of $ERROR or $PRED, to take the place of the run's. `logged` is the log unit, or 0."""
        prediction, (selection, when) = self._prediction(own), self._selection(own)
        f = prediction if prediction in ("IPRED", "IPRE") else self._free_name("IPRED")
        w = self._free_name("W")
        sd = f"{w} = {_formula(error, theta, f, logged)}"
        new: list[Statement] = [(when, f"{f} = {prediction}")] * (f != prediction)
        if logged or ("add_sd" in theta and "power" not in theta):
            new.append((when, sd))
        else:
            # A dose record's prediction may be 0, which is no divisor and has no fractional power.
            at_zero = theta.get("add_sd", "1")
            new += [(when, f"{w} = {at_zero}"), ((*when, f"{f}.{'GT' if error.power else 'NE'}.0"), sd)]
        new += [(when, f"IRES = DV - {f}"), (when, f"IWRES = IRES/{w}")]
        record = self.control.get(error_kind(self.control))
        likelihood = self._y_statements(own, when, f, w, eps)
        if record is None or likelihood is None:
            advice = "; Put these in place of the lines for the residual SD, and use it in your likelihood."
            y = [] if self.model.density else [(when, f"Y = {f} + {w}*EPS({eps}) ; where F_FLAG is 0")]
            return "\n".join([advice, *selection, *written_out(new + y)])
        sets = {w, "Y", "IRES", "IWRES"}
        obsolete = set() if when else sets | self._error_variables(private, w)
        lines = [*selection, *written_out(new + likelihood)]
        return spliced(record, self.model.error, lines, sets | {f}, obsolete)

    def _free_name(self, name: str) -> str:
        """The usual name, unless it is a data item or $PK has it."""
        taken = {*self.found.data.frame.columns, *assigned(self.model.pk + self.model.des)}
        return f"{name}_RUV" if name in taken else name

    def _error_variables(self, private: set[str], w: str) -> set[str]:
        """Those of the present error model that no table asks for."""
        graph = flow.dependencies(self.model.error)
        feeding_y = (
            flow.dependents(graph, *private, w, Kind.ERROR) & flow.closure(graph, ["Y", "IWRES"]) & set(graph)
        )
        return feeding_y - words([record.text for record in self.control.all("TABLE")])

    def _y_statements(
        self, own: Mask, when: tuple[str, ...], f: str, w: str, eps: int
    ) -> list[Statement] | None:
        """None where Y is a likelihood other than that of M3."""
        censoring, measured = self.found.censoring, f"Y = {f} + {w}*EPS({eps})"
        if self.model.density or censoring.unexplained.any():
            return None
        if not (censored := own & censoring.censored).any():
            return [(when, measured)]
        if (limit := self._limit(censored)) is None:
            return None
        below = f"PHI(({limit} - {f})/{w})"
        flag = int(self.found.bound.survey(self.found.eta)["F_FLAG"][censored].max())
        return [
            ((*when, "F_FLAG.EQ.0"), measured),
            ((*when, f"F_FLAG.EQ.{flag}"), f"Y = {below}" if flag == 1 else f"Y = -2*LOG({below})"),
        ]

    def _limit(self, censored: Mask) -> str | None:
        """The variable or data item that holds the limit of quantification, or else its one value."""
        limit, data = self.found.censoring.limit[censored], self.found.data
        items = flow.inputs(self.model.statements) & set(data.frame.columns)
        columns = {name: values for name, values in self.found.values.items() if FAMILIAR.fullmatch(name)}
        columns |= {name: data.column(name) for name in sorted(items - {"DV", *self.found.censoring.changed})}
        with np.errstate(all="ignore"):
            for name, column in columns.items():
                for text, values in ((name, column), (f"LOG({name})", np.log(column))):
                    if np.allclose(values[censored], limit, rtol=1e-4, atol=0):
                        return text
        if np.ptp(limit) == 0:
            return f"{limit[0]:.6g}".upper()
        return "DV" if np.allclose(data.column("DV")[censored], limit, rtol=1e-4, atol=0) else None

    def _theta_line(self, term: str, number: int, value: float) -> str:
        initial = f"{value:.3g}" if term == "power" else f"(0, {max(value, 1e-6):.3g})"
        state = self._new_place("THETA") if number > self._count("THETA") else "replaces the present one"
        return f"$THETA {initial} ; THETA({number}), {_MEANINGS[term]}: {state}"

    def _before_prior(self, kind: str) -> int | None:
        """How many parameters are the model's own, where $PRIOR counts those that follow as the prior's."""
        prior = self.control.get("PRIOR")
        stated = prior.value(_PRIOR_COUNTS[kind], 4) if prior else None
        return int(stated) if stated and stated.isdecimal() else None

    def _count(self, kind: str) -> int:
        return self._before_prior(kind) or self.found.bound.estimates.count(kind)

    def _new_place(self, kind: str) -> str:
        if self.control.get("PRIOR"):
            return f"new, after the model's own {self._count(kind)} and before the prior's records"
        return "new, after the last"

    def _raised(self, kind: str, highest: int) -> list[str]:
        stated = self._before_prior(kind)
        return (
            [f"; In $PRIOR, raise to {_PRIOR_COUNTS[kind]}={highest}"] if stated and highest > stated else []
        )

    def _selection(self, own: Mask) -> tuple[list[str], tuple[str, ...]]:
        """Any lines that pick out the endpoint, and its conditions. One compartment may be 2, -2 and 0."""
        if not self.items:
            return [], ()
        rows = self.found.data.frame.select(self.items).filter(own).unique(maintain_order=True).rows()
        cases = [tuple(f"{item}.EQ.{x:g}" for item, x in zip(self.items, row, strict=True)) for row in rows]
        if len(cases) == 1:
            return [], cases[0]
        return ["CHOSEN = 0", *written_out([(case, "CHOSEN = 1") for case in cases])], ("CHOSEN.EQ.1",)

    def _prediction(self, own: Mask) -> str:
        values, f = self.found.values, self.found.values["Y"][own]
        candidates = sorted(
            {"IPRED", "IPRE", *beside_y(self.model)} & set(values),
            key=lambda name: not name.startswith("IPRE"),
        )
        with np.errstate(all="ignore"):
            written_as = {name: values[name] for name in candidates}
            for function, log in (("LOG", np.log), ("LOG10", np.log10)):
                written_as |= {f"{function}({name})": log(values[name]) for name in candidates}
        for text, column in written_as.items():
            if np.allclose(column[own], f, rtol=1e-9, atol=0):
                return text
        with_eps = [s.value for s, _ in assignments(self.model.error) if "Y" in written(s) and s.line]
        formula = next(
            (value for value in with_eps if any(name.kind is Kind.ERROR for name in symbols(value))),
            with_eps[0],
        )
        return re.sub(r"EPS\(\d+\)", "0", as_fortran(formula))

    def _private_parameters(self, own: Mask) -> dict[str, Floats]:
        """Those that move this endpoint's variance and nothing else, each with its effect on it."""
        bound = self.found.bound
        private: dict[str, Floats] = {}
        for index, name in enumerate(bound.program.parameters):
            parameter = bound.parameters.values
            parameter[index] += 0.01 * abs(parameter[index]) or 0.01
            if (change := self._private_change(self.found.probe(parameters=parameter), own)) is not None:
                private[name] = change
        return private

    def _private_etas(self, own: Mask) -> list[str]:
        found, effects = self.found, self.found.bound.program.effects
        return [
            effect
            for effect, step in zip(effects, 0.1 * np.eye(len(effects)), strict=True)
            if self._private_change(replace(found, eta=found.eta + step).values, own) is not None
        ]

    def _private_change(self, moved: Columns, own: Mask) -> Floats | None:
        values, rows = self.found.values, self.found.rows
        change = moved[VARIANCE] - values[VARIANCE]
        same = np.array_equal(moved["Y"][rows], values["Y"][rows])
        return change[own] if same and change[own].any() and not change[rows & ~own].any() else None

    def _theta_numbers(
        self, terms: list[str], private: dict[str, Floats], own: Mask, logged: bool
    ) -> tuple[dict[str, int], list[str]]:
        """A term keeps the THETA that had its part, or takes a spare one, or a new one."""
        spare, numbers = [name for name in private if name.startswith("THETA")], {}
        for name in list(spare):
            per_sd = private[name] / self.found.scale[own]
            constant = any(np.ptp(change) < 0.02 * np.abs(change).max() for change in (private[name], per_sd))
            term = "add_sd" if constant != logged else "prop_sd"
            if term in terms and term not in numbers:
                numbers[term] = int(name[6:-1])
                spare.remove(name)
        new = count(self._count("THETA") + 1)
        for term in terms:
            if term not in numbers:
                numbers[term] = int(spare.pop(0)[6:-1]) if spare else next(new)
        return numbers, spare

    def _eps(self, private: dict[str, Floats]) -> tuple[int, list[str]]:
        """An EPS whose variance is fixed at 1, and the $SIGMA lines that make it so."""
        estimates = self.found.bound.estimates
        diagonal = {k: f"SIGMA({k},{k})" for k in range(1, self._count("SIGMA") + 1)}
        mine = [k for k, name in diagonal.items() if name in private]
        unit = [
            k
            for k, name in diagonal.items()
            if estimates.values[name] == 1 and name not in estimates.estimated
        ]
        eps = next(iter([k for k in mine if k in unit] or mine or unit), len(diagonal) + 1)
        state = (
            "as it is" if eps in unit else "replaces the present one" if mine else self._new_place("SIGMA")
        )
        others = [f"; EPS({k}) is no longer used: make its $SIGMA 0 FIX" for k in mine if k != eps]
        return eps, [f"$SIGMA 1 FIX ; EPS({eps}): {state}", *others]


def _formula(error: ErrorModel, theta: dict[str, str], name: str, logged: float) -> str:
    """On the log scale the SD is that of the measured scale over the prediction."""
    if logged not in (0, 1):
        return f"({_formula(error, theta, f'{name}*LOG(10.0)', 1)})/LOG(10.0)"
    f, add, growing = f"EXP({name})" if logged else name, theta.get("add_sd"), theta.get("prop_sd")
    if logged:
        add = add and f"{add}/{f}"
        growing = f"{growing}*{f}**({theta['power']} - 1)" if "power" in theta else growing
    elif growing:
        growing += f"*{f}" + (f"**{theta['power']}" if "power" in theta else "")
    parts = [part for part in (add, growing) if part]
    if error.form != "combined2":
        return " + ".join(parts)
    return (
        "SQRT("
        + " + ".join(f"{part}**2" if part in theta.values() else f"({part})**2" for part in parts)
        + ")"
    )
