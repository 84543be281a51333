"""Put a fitted study through ruvcheck, with its defaults, as its user would."""

from typing import Any

import numpy as np

import ruvcheck
from benchmarks.validation.misfits import CAUSES, CORRECT, VARIANCE_MISFITS
from benchmarks.validation.studies import FittedStudy, fitted_study

REFERENCES = ("replay", "draws", "table", "bound", "unit")
SPREAD = {"variance_underestimated", "variance_overestimated", "variance_trend"}


def diagnose(study: FittedStudy, reference: str) -> ruvcheck.EndpointResult:
    """Each reference gets the least input that earns it. `unit` is tried on CWRES."""
    error = ruvcheck.ErrorModel(**study.error_model)
    frame = study.as_saved(study.frame.drop("^ETA.*$"))
    options: dict[str, Any] = {"by": "GROUP", "lloq": study.limit if study.design.states_limit else None}
    if reference == "replay":
        fixed = () if study.error_estimated else "error"
        options["model"] = ruvcheck.Model(study.predict, omega=study.omega, error=error, fixed=fixed)
    elif reference == "unit":
        options["iwres"] = "CWRES"
    else:
        frame = frame.drop("CWRES", *["PRED"] * (reference == "bound"))
        options |= {"t_df": error.t_df, "t_divisor": error.t_df and "sd"}
        if reference == "draws":
            options |= {"draws": study.as_saved(study.draws()), "draw": "DRAW"}
    return ruvcheck.diagnose(frame, **options).endpoint()


def trial(
    design: str, misfit: str, fraction: float, seed: int, references: tuple[str, ...]
) -> list[dict[str, Any]]:
    """A row for each reference, and one for each peer where the study has its full size."""
    study = fitted_study(design, misfit, fraction, seed)
    case = {"design": design, "misfit": misfit, "fraction": fraction, "seed": seed}
    rows = [
        {**case, "method": name, **_outcome(study, diagnose(study, name), misfit, fraction)}
        for name in references
    ]
    if misfit in CAUSES:
        return rows
    peers = study.peers
    tests = {"refit": (peers.refit, 0.05)}
    if fraction == 1:
        tests["strata against 1"] = (peers.strata_against_one, 0.05)
        tests["npde"] = (peers.npde, 0.05)
        tests |= {f"CWRES {level}": (peers.cwres_screen, level) for level in (0.001, 0.05)}
    for name, (p, level) in tests.items():
        if p is not None:
            rows.append({**case, "method": name, "any": p < level, "spread": p < level})
    return rows


def _outcome(
    study: FittedStudy, result: ruvcheck.EndpointResult, misfit: str, fraction: float
) -> dict[str, Any]:
    kinds = {finding.kind for finding in result.findings}
    outcome = {
        "used": result.reference,
        "any": bool(kinds),
        "spread": bool(kinds & SPREAD),
        "structure_first": result.structure_first,
        "kinds": sorted(kinds),
        "cautions": sorted({caution.kind for caution in result.cautions}),
    }
    if misfit in CAUSES:
        outcome["first"] = bool(result.cause and result.cause.name == misfit)
        outcome["gain"] = next((one.gain for one in result.candidates if one.name == misfit), None)
    ratios = [stratum.observation.ratio for stratum in result.strata]
    correct, sized = misfit == CORRECT, result.reference == "replay" and fraction == 1
    if correct or (
        sized and misfit in VARIANCE_MISFITS and study.seed % 4 == 0
    ):  # a target costs more than all the rest
        edges = [stratum.upper for stratum in result.strata[:-1]]
        targets = np.ones(len(ratios)) if correct else study.coverage_target(edges)
        pairs = zip(ratios, targets.tolist(), strict=True)
        outcome["covered"] = [r.low <= target <= r.high for r, target in pairs if r and r.low is not None]
    suggestion, truth = result.suggestion, study.true_error
    if suggestion and misfit == "missing_additive":
        add_sd = truth.prop_sd if truth.log_scale else truth.add_sd  # there it is a/f
        outcome["suggested"] = (
            suggestion.form.startswith("combined") and 0.5 <= suggestion.add_sd / add_sd <= 2
        )
    return outcome
