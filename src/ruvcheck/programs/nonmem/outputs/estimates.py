"""The final estimates and the saved random effects, from the most exact file that has them."""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ruvcheck.core.arrays import Floats
from ruvcheck.core.errors import InputError, Unusable
from ruvcheck.programs.nonmem.outputs import initials
from ruvcheck.programs.nonmem.outputs.control import Control, Record, fortran_number
from ruvcheck.programs.nonmem.outputs.listing import NO_ESTIMATION, Listing
from ruvcheck.tables.formats.files import read_text

KINDS = ("THETA", "OMEGA", "SIGMA")
INITIALS = "the initials"
_FINAL, _FIXED, _EXIT = "-1000000000", "-1000000006", "-1000000007"
_LABEL = re.compile(r"[A-Z_]\w*(?:\([\d, ]*\))?")
_THREE_DIGITS, _SIX_DIGITS = 5e-3, 5e-6

Named = dict[str, float]
"""Keyed as the code names them: THETA(1), and OMEGA(2,1) for the lower triangle."""


@dataclass(frozen=True)
class Estimates:
    values: Named
    estimated: set[str]
    bounds: dict[str, tuple[float, float]]
    """Of the THETAs."""
    rounding: Named = field(default_factory=dict)
    """How far each value may be from the one that NONMEM used."""
    source: str = ""
    objective: float = np.nan
    """The final value of the objective function."""
    initial: Named = field(default_factory=dict)
    stale_ext: bool = False
    """The .ext file is not the listing's."""
    exit_code: int = 0
    """Of the estimation, from the .ext file. It is 0 after a successful one."""
    repeats: list[int] = field(default_factory=list)
    """For each ETA, from 0: the one whose covariances it repeats through SAME, or itself."""

    def count(self, kind: str) -> int:
        numbers = (int(name[6:-1].split(",")[0]) for name in self.values if name.startswith(kind))
        return max(numbers, default=0)

    def is_unit(self, eps: int) -> bool:
        """Whether this EPS has its variance fixed at 1."""
        name = f"SIGMA({eps},{eps})"
        return self.values.get(name) == 1 and name not in self.estimated

    def matrix(self, kind: str, values: Named | None = None) -> Floats:
        values = self.values if values is None else values
        return initials.symmetric(
            np.array([values.get(name, 0.0) for name in _names(kind, self.count(kind))])
        )


def is_variance(name: str) -> bool:
    return not name.startswith("THETA") and len(set(name[6:-1].split(","))) == 1


def _names(kind: str, size: int) -> list[str]:
    if kind == "THETA":
        return [f"THETA({i})" for i in range(1, size + 1)]
    return [f"{kind}({i},{j})" for i in range(1, size + 1) for j in range(1, i + 1)]


def _named(kind: str, numbers: Floats) -> Named:
    """From THETAs, a matrix, or its lower triangle."""
    if kind != "THETA" and numbers.ndim == 1:
        numbers = initials.symmetric(numbers if initials.is_triangle(len(numbers)) else numbers[:0])
    flat = numbers if kind == "THETA" else numbers[np.tril_indices(len(numbers))]
    return dict(zip(_names(kind, len(numbers)), flat.astype(float).tolist(), strict=True))


def read_estimates(
    control: Control,
    listing: Listing,
    ext: Path | None,
    xml: Path | None,
    evaluation: bool,
    to_refit: bool = False,
) -> Estimates:
    """In an evaluation run nothing counts as estimated, unless it is read `to_refit`."""
    start, free, bounds = _declared(control)
    printed = _joined({kind: listing.estimates(kind) for kind in KINDS})
    final, fixed, exit_codes = _from_ext(ext, control.problem)
    objective = final.pop("OBJ", np.nan)
    # NONMEM writes some 17 digits, so a round value was filled in by hand or by another program.
    objective = np.nan if objective == round(objective, 1) else objective
    if ext and not (final or printed or evaluation):
        raise InputError(
            f"the run stopped before its final estimates, or is still running: {ext.name} has none"
        )
    # A file left by an earlier run of the same name disagrees with the listing.
    stale = bool(final) and (abs(objective - listing.objective) > 0.002 or not _agree(final, printed))
    if stale:
        final, fixed, exit_codes, objective = {}, {}, {}, np.nan
    objective = listing.objective if np.isnan(objective) else objective
    sources = [
        (final, _SIX_DIGITS, "the .ext file"),
        ({} if final or xml is None else _from_xml(read_text(xml)), 0.0, "the .xml file"),
        (
            {name: start[name] for name in printed or start if name in start} if evaluation else {},
            0.0,
            INITIALS,
        ),
        (printed, _THREE_DIGITS, "the listing"),
    ]
    for values, digits, source in sources:
        if values and _agree(values, printed):
            exact = {name: x for name, x in start.items() if name not in free and name in values}
            exact = {name: x for name, x in exact.items() if abs(values[name] - x) <= 0.011 * abs(x)}
            if not start:
                free = {name for name, x in values.items() if x != 0 and not fixed.get(name)}
            rounding = {name: digits * _magnitude(x) for name, x in values.items() if name not in exact}
            estimated = set() if evaluation and not to_refit else free & set(values)
            same = _repeats(control.all("OMEGA") if start else [], values)
            code = int(next(iter(exit_codes.values()), 0))
            return Estimates(
                values | exact, estimated, bounds, rounding, source, objective, start, stale, code, same
            )
    raise Unusable("neither an .ext file nor the listing has final estimates (did the run finish?)")


def initial_estimates(control: Control) -> Estimates:
    """Of a control stream that has not been run. Raises Unusable where they cannot be read."""
    if record := control.get("MSFI"):
        raise record.fault("takes the initial estimates from a binary file: give $THETA, $OMEGA and $SIGMA")
    start, free, bounds = _read_declared(control)
    start |= {name: sum(bounds[name]) / 2 for name in bounds if np.isnan(start[name])}
    repeats = initials.repeated(control.all("OMEGA"))
    return Estimates(start, free, bounds, source=INITIALS, initial=start, repeats=repeats)


def _repeats(records: list[Record], values: Named) -> list[int]:
    """Without $OMEGA to go by, variances that agree in every digit were estimated as one."""
    variances = np.diag(Estimates(values, set(), {}).matrix("OMEGA")).tolist()
    if len(declared := initials.repeated(records)) >= len(variances):
        return declared
    return [variances.index(x) if x else index for index, x in enumerate(variances)]


def _agree(values: Named, printed: Named) -> bool:
    return all(abs(values.get(name, x) - x) <= 0.011 * abs(x) for name, x in printed.items())


def _magnitude(x: float) -> float:
    return 10.0 ** np.floor(np.log10(abs(x))) if x and np.isfinite(x) else 0.0


def _joined(parts: dict[str, Floats | None]) -> Named:
    return {
        name: x
        for kind, found in parts.items()
        if found is not None
        for name, x in _named(kind, found).items()
    }


def _declared(control: Control) -> tuple[Named, set[str], dict[str, tuple[float, float]]]:
    """The initial values, the names of those not fixed, and the bounds; none if unreadable."""
    with contextlib.suppress(Unusable):
        if not control.get("MSFI"):
            return _read_declared(control)
    return {}, set(), {}


def _read_declared(control: Control) -> tuple[Named, set[str], dict[str, tuple[float, float]]]:
    theta, bounds = initials.thetas(control.all("THETA"))
    parts = {"THETA": theta} | {kind: initials.covariance(control.all(kind)) for kind in KINDS[1:]}
    free = _joined({kind: part.estimated.astype(float) for kind, part in parts.items()})
    return (
        _joined({kind: part.value for kind, part in parts.items()}),
        {name for name, flag in free.items() if flag},
        dict(zip(_names("THETA", len(bounds)), map(tuple, bounds.tolist()), strict=True)),
    )


def _last_block(path: Path | None, problem: int) -> tuple[list[str], list[str]]:
    """The labels and rows of the problem's last estimation step, in an .ext or .phi file."""
    text = read_text(path) if path else ""
    for block in reversed(text.split("TABLE NO.")[1:] or ["\n" + text]):
        title, header, *rows = [*block.split("\n"), ""]
        number = re.search(r"Problem=(\d{1,9})", title)
        if (not number or int(number[1]) == problem) and not NO_ESTIMATION.search(title):
            return _LABEL.findall(re.sub(r"\b(THETA|ETA|PHI)(\d+)", r"\1(\2)", header.upper())), rows
    return [], []


def _cells(row: str, count: int) -> list[float]:
    """Empty for a row that is cut short or is not numbers."""
    try:
        numbers = [fortran_number(cell) for cell in row.replace(",", " ").split()]
    except ValueError:
        return []
    return numbers if len(numbers) == count else []


def _from_ext(path: Path | None, problem: int) -> tuple[Named, Named, Named]:
    labels, rows = _last_block(path, problem)
    names = [label.replace(" ", "") for label in labels]
    # ORDER may ask for the upper triangle.
    names = [
        re.sub(r"(\d+),(\d+)", lambda m: ",".join(sorted(m.groups(), key=int)[::-1]), name) for name in names
    ]

    def row(iteration: str) -> Named:
        cells = _cells(
            next((row for row in rows[-20:] if row.lstrip().startswith(iteration)), ""), len(names)
        )
        wanted = r"OBJ|THETA\(\d{1,3}\)|(OMEGA|SIGMA)\(\d{1,3},\d{1,3}\)"
        return {name: x for name, x in zip(names, cells, strict=False) if re.fullmatch(wanted, name)}

    return row(_FINAL), row(_FIXED), row(_EXIT)


def _from_xml(text: str) -> Named:
    problem = text.partition("</nm:problem>")[0]
    parts = {kind: problem.rpartition(f"<nm:{kind.lower()}>") for kind in KINDS}
    inside = {
        kind: rest.partition(f"</nm:{kind.lower()}>")[0] for kind, (_, found, rest) in parts.items() if found
    }
    cells = {kind: re.findall(r">([^<>\s]+)<", body) for kind, body in inside.items()}
    return _joined({kind: np.array(_cells(" ".join(found), len(found))) for kind, found in cells.items()})


def read_phi(path: Path | None, problem: int, n_individuals: int) -> dict[str, Floats]:
    """Columns ETA(n), or PHI(n) = MU + ETA, with a value for each individual. Empty if any row is amiss."""
    labels, rows = _last_block(path, problem)
    cells = [_cells(row, len(labels)) for row in rows if row.strip()]
    if len(cells) != n_individuals or not all(cells):
        return {}
    columns = zip(labels, np.array(cells).T, strict=True)
    found = {label: column for label, column in columns if label.startswith(("ETA(", "PHI("))}
    # FO leaves zeros here.
    return found if any(column.any() for column in found.values()) else {}
