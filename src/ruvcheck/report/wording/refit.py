"""What a refit did, in words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ruvcheck.core import prose
from ruvcheck.core.population import PopulationModel
from ruvcheck.core.records import Attempt, Step
from ruvcheck.core.study import Study
from ruvcheck.report.wording import candidates
from ruvcheck.report.wording.verdict import DISGUISE

if TYPE_CHECKING:
    from ruvcheck.report.refit_result import Refit

_OBSTACLES = {
    "vanishes": "supported, but FOCE loses it",
    "no_code": "supported, but has no code for this run",
}


def method(model: PopulationModel) -> str:
    return ("Laplace" if model.laplace else "FOCE") + " with interaction" * model.interaction


def notes(read: Study, own: PopulationModel, final: PopulationModel, own_by_final: float | None) -> list[str]:
    """`own_by_final` is the objective function of the run's own model under the final one's method."""
    said = []
    if read.method in ("first order", "sampling"):
        said.append(
            f"The run used {read.estimation}, so its objective function is not that of {method(own)}."
        )
    if own_by_final is not None:
        said.append(
            f"The final model needs {method(final)}. By that method the run's own model has "
            f"{own_by_final:.2f}, so only the fall from there is the error model's."
        )
    return said


def on_structure(steps: Sequence[Step], has_offset: bool) -> list[str]:
    if has_offset:
        return ["The fitted means are still off: mend the structural model before you take these cures over."]
    return [DISGUISE] * any(step.chosen in ("time", "ar1") for step in steps)


def of_step(step: Step) -> Step:
    worded = (
        replace(one, candidate=one.candidate and candidates.in_words(one.candidate))
        for one in step.candidates
    )
    return replace(step, candidates=tuple(worded))


def label(attempt: Attempt, several: bool) -> str:
    return (
        attempt.candidate.label if attempt.candidate else attempt.name
    ) + f" for {attempt.endpoint}" * several


def outcome(attempt: Attempt, step: Step) -> str:
    if attempt.candidate is None:
        return "in the model already, or ruled out by the data"
    if not attempt.converged:
        return "did not converge"
    if attempt.obstacle:
        return _OBSTACLES[attempt.obstacle]
    return "chosen" if step.chose(attempt) else candidates.standing(attempt.candidate)


def headline(refit: "Refit") -> str:
    start, end = refit.refitted_objective, refit.final.objective
    chosen = [one for step in refit.steps for one in step.candidates if step.chose(one)]
    if chosen:
        added = prose.listed((label(one, refit.has_several_endpoints) for one in chosen), 20)
        return f"With {added}, the objective function falls by {start - end:.1f}, to {end:.2f}."
    if refit.steps:
        return f"No candidate is supported, so the error model stays. Its objective function is {end:.2f}."
    return f"The model's own refit has an objective function of {end:.2f}."


def start(refit: "Refit") -> str:
    """The run's own model, as reported, as given and as refitted."""
    reported = (
        ""
        if refit.reported_objective is None
        else f" ({refit.program} reported {refit.reported_objective:.2f})"
    )
    text = (
        f"By {refit.method}, the objective function is {refit.objective:.2f} at the estimates given"
        f"{reported}, and {refit.refitted_objective:.2f} with all estimated again."
    )
    return text if refit.converged else f"{text} That search did not converge, so the falls may be too large."


def remarks(step: Step) -> list[str]:
    """Where the conditional objective function and the marginal likelihood part ways."""
    said = []
    if step.by_objective != step.chosen:
        said.append(
            f"By the fall in objective function alone, {step.by_objective or 'nothing'} would be chosen. "
            "That is an approximation, and the gain in marginal likelihood decides."
        )
    if others := [one.name for one in step.candidates if one.other_method]:
        said.append(f"A change of method is part of the fall for {prose.listed(dict.fromkeys(others))}.")
    return said
