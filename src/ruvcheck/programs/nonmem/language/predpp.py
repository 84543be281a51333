"""PREDPP's library of models: each ADVAN and TRANS as compartments and equations."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ruvcheck.core.errors import Unusable
from ruvcheck.ir.model import Mammillary
from ruvcheck.ir.tree import Assign, Block, Expression, call
from ruvcheck.programs.nonmem.language.parse import parse_expression
from ruvcheck.programs.nonmem.language.vocabulary import symbol
from ruvcheck.programs.nonmem.outputs.control import Control, Record

MAX_COMPARTMENTS = 150
_MAMMILLARY = {1: (1, 0), 2: (1, 1), 3: (2, 0), 4: (2, 1), 11: (3, 0), 12: (3, 1)}
"""The number of disposition compartments and of depots."""
_DIFFERENTIAL = (6, 8, 9, 13, 14, 15, 16, 17, 18)

# k10, k12, k21, k13 and k31. {c}, {p} and {q} are the numbers of the central and peripheral compartments.
_BACK = "((AOB * BETA + ALPHA) / (AOB + 1))"
_K10 = "(ALPHA * BETA * GAMMA / K{p}{c} / K{q}{c})"
_SUM = "(ALPHA + BETA + GAMMA)"
_K13 = (
    f"((ALPHA * BETA + ALPHA * GAMMA + BETA * GAMMA + K{{q}}{{c}} * (K{{q}}{{c}} - {_SUM})"
    f" - {_K10} * K{{p}}{{c}}) / (K{{p}}{{c}} - K{{q}}{{c}}))"
)
_FROM_EXPONENTS = "ALPHA * BETA / {0}, ALPHA + BETA - {0} - ALPHA * BETA / {0}, {0}"
_TRANSLATIONS = {
    (1, 1): "K",
    (1, 2): "CL / V",
    (2, 1): "K, K{c}{p}, K{p}{c}",
    (2, 3): "CL / V, Q / V, Q / (VSS - V)",
    (2, 4): "CL / V{c}, Q / V{c}, Q / V{p}",
    (2, 5): _FROM_EXPONENTS.format(_BACK),
    (2, 6): _FROM_EXPONENTS.format("K{p}{c}"),
    (3, 1): "K, K{c}{p}, K{p}{c}, K{c}{q}, K{q}{c}",
    (3, 4): "CL / V{c}, Q{p} / V{c}, Q{p} / V{p}, Q{q} / V{c}, Q{q} / V{q}",
    (3, 6): f"{_K10}, {_SUM} - {_K10} - {_K13} - K{{p}}{{c}} - K{{q}}{{c}}, K{{p}}{{c}}, {_K13}, K{{q}}{{c}}",
}


@dataclass(frozen=True)
class Kinetics:
    """Compartments count from 1, and n + 1 is the output compartment. The default describes $PRED."""

    n: int = 0
    default_dose: int = 1
    default_observation: int = 1
    initially_off: tuple[int, ...] = ()
    names: dict[str, int] = field(default_factory=dict)
    closed_form: Mammillary | None = None
    advan: int = 0
    line: int = 0

    def equations(self, defined: Iterable[str]) -> Block:
        """The differential equations that ADVAN5, 7 and 10 imply."""
        if self.advan == 10:
            return [Assign(symbol("DADT(1)"), parse_expression("-VM * (A(1) / (KM + A(1)))"), self.line)]
        totals: dict[int, Expression] = {}
        for name in sorted(defined) if self.advan in (5, 7) else ():
            for source, target in self._route(name):
                flow = call("*", symbol(name), symbol(f"A({source})"))
                for number, sign in (source, "-"), (target, "+"):
                    totals[number] = call(sign, totals.get(number, 0.0), flow)
        return [
            Assign(symbol(f"DADT({i})"), total, self.line) for i, total in totals.items() if 1 <= i <= self.n
        ]

    def _route(self, name: str) -> list[tuple[int, int]]:
        """The compartments that K12 or K1T2 joins, if it is a rate constant."""
        found = re.fullmatch(r"K(\d{1,6})(?:T(\d{1,3}))?", name)
        if found is None:
            return []
        digits = found[1]
        splits = (
            [(digits, found[2])] if found[2] else [(digits[:i], digits[i:]) for i in range(1, len(digits))]
        )
        routes = [(int(a), int(b)) for a, b in splits if b == str(int(b)) and a == str(int(a))]
        return [(a, b) for a, b in routes if 1 <= a <= self.n and b <= self.n + 1 and a != b][:1]

    def scale(self, compartment: int) -> list[str]:
        """The names that may give a compartment's scale."""
        central = compartment == self.default_observation and self.advan in (*_MAMMILLARY, 10)
        return [f"S{compartment}", *(["SC"] * central), *(["S0", "SO"] * (compartment > self.n))]


def read_kinetics(control: Control) -> Kinetics:
    record = control.get("SUBROUTINES")
    if control.get("PRED"):
        return Kinetics()
    if record is None:
        raise Unusable("the run has neither $PRED nor $SUBROUTINES")
    advan, trans = (_number(record, word) for word in ("ADVAN", "TRANS"))
    if advan in _MAMMILLARY:
        return _mammillary(advan, trans, record)
    if advan == 10:
        return Kinetics(1, advan=advan, line=record.line)
    model = control.get("MODEL")
    if advan not in (5, 7, *_DIFFERENTIAL) or model is None:
        raise record.fault(f"has ADVAN{advan}, which is unknown or lacks its $MODEL")
    return _general(model, advan)


def _number(record: Record, word: str) -> int:
    found = re.search(rf"{word}[\s=]*(\d{{1,2}})", record.text.upper())
    return int(found[1]) if found else 1


def _mammillary(advan: int, trans: int, record: Record) -> Kinetics:
    size, depot = _MAMMILLARY[advan]
    if (size, trans) not in _TRANSLATIONS:
        raise record.fault(f"has TRANS{trans}, which ADVAN{advan} does not take")
    formulas = _TRANSLATIONS[size, trans].format(c=depot + 1, p=depot + 2, q=depot + 3).split(",")
    form = Mammillary([parse_expression(formula) for formula in formulas], symbol("KA") if depot else None)
    return Kinetics(
        size + depot, 1, depot + 1, (), {"DEPOT": 1, "CENTRAL": depot + 1}, form, advan, record.line
    )


def _general(model: Record, advan: int) -> Kinetics:
    text = model.text.upper()
    found = re.findall(r"""\bCOMP?[A-Z]*\b[\s=]*(?:\(([^()]*)\)|(?!COMP?\b)("[^"]*"|'[^']*'|\w+))?""", text)
    words = [re.findall(r""""[^"]*"|'[^']*'|[^\s,]+""", inside or bare) or [""] for inside, bare in found]
    declared = re.search(r"\bNC[A-Z]*[\s=]*(\d{1,6})", text)
    n = max(len(words), int(declared[1]) if declared else 0)
    if not 1 <= n <= MAX_COMPARTMENTS:
        raise model.fault(f"has {n} compartments: the limit is 1 to {MAX_COMPARTMENTS}")
    names = {own[0].strip("'\""): number for number, own in enumerate(words, 1) if own[0]}

    def having(prefix: str) -> list[int]:
        return [number for number, own in enumerate(words, 1) if any(word.startswith(prefix) for word in own)]

    dosable = (number for number in range(1, n + 1) if number not in having("NODO"))
    return Kinetics(
        n=n,
        default_dose=next(iter(having("DEFD")), names.get("DEPOT") or next(dosable, 1)),
        default_observation=next(iter(having("DEFO")), names.get("CENTRAL", 1)),
        initially_off=tuple(having("INITIALO")),
        names=names,
        advan=advan,
        line=model.line,
    )
