"""A hand-written Student-t or normal density, turned into a prediction and its scale."""

from dataclasses import replace

import numpy as np

from ruvcheck.core.arrays import Floats
from ruvcheck.core.errors import Unusable
from ruvcheck.ir import flow
from ruvcheck.ir.tree import (
    Assign,
    Block,
    Kind,
    Symbol,
    assigned,
    assignments,
    call,
    rewritten,
    written,
)
from ruvcheck.ir.variance import VARIANCE
from ruvcheck.programs.nonmem.evaluation.restating import Residuals, with_unit_error
from ruvcheck.programs.nonmem.evaluation.run_model import RunModel
from ruvcheck.programs.nonmem.language.code_records import Code
from ruvcheck.programs.nonmem.language.vocabulary import F_FLAG, Y
from ruvcheck.programs.nonmem.outputs.dataset import DataSet
from ruvcheck.programs.nonmem.outputs.estimates import Estimates
from ruvcheck.programs.nonmem.outputs.method import Method

_DENSITY, _KIND = Symbol("#DENSITY"), Symbol("#KIND")
_PROBES = (0.0, 1.0, -3.0)


def is_hand_written(model: Code, method: Method) -> bool:
    code = [statement for statement, _ in assignments(model.error) if statement.line]
    has_eps = any(name.kind is Kind.ERROR for name in flow.inputs(model.error))
    return method.likelihood or (not has_eps and any("F_FLAG" in written(s) for s in code))


def as_error_model(
    model: Code, method: Method, data: DataSet, estimates: Estimates
) -> tuple[Code, Estimates]:
    """Takes f and the scale from (DV − f)/scale in the code, and tests the density's shape around them."""
    line = max((s.line for s, _ in assignments(model.error) if "Y" in written(s)), default=0)
    refusal = Unusable(
        f"Y at line {line} is a hand-written likelihood, and not a Student-t or normal density"
    )
    residuals = Residuals(model)
    residual = residuals.nearest(len(residuals.statements) - 1)
    if residual is None or residual.formula is not None or "DV" in assigned(model.error):
        raise refusal
    eps, estimates = with_unit_error(estimates)
    y = call("+", residual.prediction, call("*", residual.scale, eps))
    ordinary: Block = [Assign(F_FLAG, 0.0), Assign(Y, y, line)]
    kept: Block = [Assign(_DENSITY, Y), Assign(_KIND, F_FLAG)]
    probed = replace(model, error=model.error + kept + ordinary)
    peak, near, far = _log_densities(RunModel(probed, data, estimates, [_DENSITY, _KIND]), method)
    if not len(peak) or not np.isfinite([peak, near, far]).all() or np.ptp(peak) > 1e-5:
        raise refusal
    t_df = _degrees_of_freedom(float((peak - near)[0]))
    if not all(np.allclose(peak - at, _fall(z, t_df), rtol=1e-4) for at, z in ((near, 1), (far, 3))):
        raise refusal
    # The lines that computed the density no longer reach Y.
    unused = rewritten(model.error, lambda s: [] if written(s) & {"Y", "F_FLAG"} else [s])
    return replace(model, error=unused + ordinary, t_df=t_df if t_df < 1e4 else None, density=True), estimates


def _log_densities(bound: RunModel, method: Method) -> list[Floats]:
    """Of the standardized residual at each probe, for the observations that have a scale."""
    centre, logs = bound.survey(bound.at_zero), []
    rows = bound.data.observed & (centre[VARIANCE] > 0)
    with np.errstate(all="ignore"):
        scale = np.sqrt(centre[VARIANCE])
        for z in _PROBES:
            at = bound.survey(bound.at_zero, {"DV": centre["Y"] + z * scale})
            is_log = method.minus_twice_log | (at[_KIND] == 2)
            logs.append((np.where(is_log, -at[_DENSITY] / 2, np.log(at[_DENSITY])) + np.log(scale))[rows])
    return logs


def _fall(z: float, t_df: float) -> float:
    return (t_df + 1) / 2 * float(np.log1p(z * z / t_df))


def _degrees_of_freedom(fall_at_one: float) -> float:
    low, high = 1e-2, 1e8
    for _ in range(60):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if _fall(1, middle) > fall_at_one else (low, middle)
    return float(f"{low:.6g}")
