"""Whether our predictions are NONMEM's."""

import re
from dataclasses import dataclass

import numpy as np

from ruvcheck.core.arrays import Floats, Mask
from ruvcheck.engine.bound_model import Columns
from ruvcheck.inference.verify import Witness
from ruvcheck.ir import flow
from ruvcheck.ir.tree import assigned
from ruvcheck.ir.variance import VARIANCE
from ruvcheck.programs.nonmem.evaluation.run_model import RunModel
from ruvcheck.programs.nonmem.language.code_records import Code
from ruvcheck.programs.nonmem.language.vocabulary import RANDOM
from ruvcheck.programs.nonmem.outputs.control import Control
from ruvcheck.programs.nonmem.outputs.table_files import Rounding, Tabled


def witnesses(model: Code, tabled: Tabled, sampling: bool) -> dict[str, str]:
    """The tabled columns that show individual predictions, each with the variable that it must equal."""
    graph = flow.dependencies(model.statements, through_tests=False)
    own = assigned(model.error) | ({"F"} if model.kinetics.n else set())
    usable = {name for name in tabled.frame.columns if name in tabled} - tabled.per_individual
    usable -= set() if model.keeps_y else {"Y", "CIPRED", "CIPREDI"}
    behind = (flow.closure(graph, ["Y"]) & flow.dependents(graph, *RANDOM)) - flow.dependents(graph, "DV")
    # After an EM method the built-in prediction is at the conditional mean.
    built_in = set() if sampling else usable & {"CIPRED", "CIPREDI"}
    for names in (usable & own & {"IPRED", "IPRE"}, usable & {"Y"}, built_in, usable & own & behind):
        if names:
            return {name: "Y" if name in built_in else name for name in sorted(names)}
    return {}


@dataclass(frozen=True)
class TableCheck:
    bound: RunModel
    tabled: Tabled
    rows: Mask
    """The measured observations."""
    solver_digits: float

    def mismatch(self, columns: dict[str, str], eta: Floats, eta_is_mode: bool = False) -> str | None:
        """The worst difference beyond rounding, in words. A mode found anew is only near NONMEM's."""
        ours = self.bound.survey(eta)
        for column, variable in columns.items():
            if self._differing(column, variable, ours, 0.0, eta_is_mode).any():
                rounding = self._rounding_effect(variable, eta, ours[variable])
                if (wrong := self._differing(column, variable, ours, rounding, eta_is_mode)).any():
                    return self._described(column, ours[variable], wrong)
        return None

    def _differing(
        self, column: str, variable: str, ours: Columns, extra: Floats | float, eta_is_mode: bool
    ) -> Mask:
        theirs, individual = self.tabled[column], self.bound.data.individual
        rows = self.rows & np.isfinite(theirs)
        if column.startswith("CI"):
            # NONMEM writes zeros for an individual with a censored row.
            rows &= theirs != 0
        if not rows.any():
            return rows
        with np.errstate(all="ignore"):
            on_scale = np.allclose(ours[variable][rows], ours["Y"][rows], rtol=1e-9, atol=0)
            sd = (
                np.sqrt(ours[VARIANCE])
                if on_scale
                else 0.1 * np.abs(theirs) + 1e-4 * np.abs(theirs[rows]).max()
            )
        table = Witness(
            values=theirs,
            sd=sd,
            rounding=self.tabled.rounding[column].of(theirs) + extra,
            rows=rows,
            subject=individual,
            solver_digits=self.solver_digits,
        )
        if eta_is_mode:
            return table.against_modes(ours[variable], vouched="PRED" in self.tabled)
        return table.against_given(ours[variable])

    def _rounding_effect(self, variable: str, eta: Floats, base: Floats) -> Floats:
        bound, total = self.bound, np.zeros(len(base))
        steps = np.diag([bound.estimates.rounding.get(name, 0.0) for name in bound.program.parameters])
        moved = [(eta, bound.parameters.values + step) for step in steps if step.any()]
        for axis, number in zip(np.eye(eta.shape[1]), bound.program.effects, strict=True):
            rounding = self.tabled.rounding.get(f"ETA{number.number}", Rounding())
            moved.append((eta + axis * rounding.of(eta), bound.parameters.values))
        for at, parameter in moved:
            with np.errstate(invalid="ignore"):
                total += np.abs(bound.survey(at, parameters=parameter)[variable] - base)
        return 1.5 * np.nan_to_num(total, posinf=0.0)

    def _described(self, column: str, ours: Floats, wrong: Mask) -> str:
        theirs = self.tabled[column]
        with np.errstate(all="ignore"):
            size = np.nan_to_num(np.abs(ours - theirs) / (np.abs(ours) + np.abs(theirs)), nan=2.0)
        at = int(np.where(wrong, size, -1).argmax())
        return (
            f"the model as read does not reproduce the tabled {column} in {wrong.sum():,} of "
            f"{self.rows.sum():,} observations "
            f"({self.bound.data.where(at)}: {ours[at]:.5g} against {theirs[at]:.5g})"
        )


def solver_digits(control: Control, model: Code) -> float:
    """The digits that the run asked of its differential-equation solver; infinite if it has none."""
    if not control.get("DES") and model.kinetics.advan != 10:
        return np.inf
    record = control.get("SUBROUTINES")
    found = re.search(r"\bTOL[\s=]*(\d{1,2})", record.text.upper()) if record else None
    return max(float(found[1]), 3.0) if found else 5.0


def shrinkage_gap(z: Floats, printed: list[float]) -> tuple[float, float]:
    """The residuals' shrinkage, and how many points it lies outside those that the listing prints."""
    ours = 100 * (1 - float(np.sqrt(np.mean(z[np.isfinite(z)] ** 2))))
    # NONMEM prints 100 for an EPS that is fixed at 0, and no less than 0.
    printed = [value for value in printed if value < 100]
    if not printed or (ours < 0 and min(printed) < 1e-6):
        return ours, 0.0
    return ours, max(min(printed) - ours, ours - max(printed), 0.0)
