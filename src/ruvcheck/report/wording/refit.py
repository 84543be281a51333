"""What a refit did, in words."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ruvcheck.core import prose
from ruvcheck.core.population import PopulationModel
from ruvcheck.core.records import Attempt, Step
from ruvcheck.core.study import Study
from ruvcheck.report.wording import candidates

if TYPE_CHECKING:
    from ruvcheck.report.refit_result import Refit


def method(model: PopulationModel) -> str:
    return ("Laplace" if model.laplace else "FOCE") + " with interaction" * model.interaction


def notes(read: Study, own: PopulationModel, final: PopulationModel) -> tuple[str, ...]:
    said = []
    if read.method in ("first order", "sampling"):
        said.append(
            f"The run used {read.estimation}, so its objective function is not that of {method(own)}."
        )
    if method(final) != method(own):
        said.append(f"The final model needs {method(final)}, and its objective function is that method's.")
    return tuple(said)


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
    if (others := [one.name for one in step.candidates if one.laplace]) and len(others) < sum(
        one.candidate is not None for one in step.candidates
    ):
        said.append(
            f"The fall for {prose.listed(dict.fromkeys(others))} is by Laplace's method, which it needs."
        )
    return said
