"""The page of a refit: what was added, each step, and the strata before and after."""

from collections.abc import Iterator

from ruvcheck.core.prose import figure
from ruvcheck.core.records import Step
from ruvcheck.report.documents import compared, compose, tabular
from ruvcheck.report.documents.blocks import Block, Cell, Code, Heading, Paragraph, Report, Verdict
from ruvcheck.report.kinds import capitalised
from ruvcheck.report.refit_result import Refit
from ruvcheck.report.wording import refit as wording
from ruvcheck.report.wording.candidates import gain

_CAPTION = (
    "Each candidate has all parameters estimated again. The fall is in the objective function that the "
    "fitting program would print. The gain is in the marginal −2 log-likelihood, and decides."
)


def describe(refit: Refit, in_full: bool = True) -> Report:
    status = min(
        (e.status for e in refit.after.endpoints), key=["findings", "alarm", "undecided", "clear"].index
    )
    blocks: list[Block] = [
        Verdict(status, wording.headline(refit), f"{refit.name} · {refit.method}"),
        Paragraph(" ".join([wording.start(refit), *refit.notes])),
        Heading("Selection") if refit.steps else Heading("Estimates"),
    ]
    for number, step in enumerate(refit.steps, 1):
        blocks += _step(refit, number, step)
    rows: list[tabular.Row] = [
        {"Parameter": name, "Estimate": figure(x, 4)} for name, x in refit.final.parameters.items()
    ]
    blocks += (
        [tabular.table("The final model's estimates", {"Parameter": "l", "Estimate": "r"}, rows)]
        if rows
        else []
    )
    for name, code in refit.final.code.items() if in_full else ():
        blocks += [
            Code(program + f", endpoint {name}" * refit.has_several_endpoints, text)
            for program, text in code.items()
        ]
    blocks += [
        Heading("Before and after" if refit.final.code else "The refitted model"),
        *compared.endpoints(refit.comparison),
    ]
    blocks += compose.provenance([refit.after], [refit.name]) if in_full else []
    return Report.of("Residual error model refitted", refit.name, blocks)


def _step(refit: Refit, number: int, step: Step) -> Iterator[Block]:
    rows: list[tabular.Row] = [
        {
            "Candidate": Cell(capitalised(wording.label(one, refit.has_several_endpoints)), step.chose(one)),
            "Fall": tabular.MISSING if one.fall is None else gain(one.fall),
            "Gain": tabular.MISSING if one.gain is None else gain(one.gain),
            "Estimates": one.candidate.estimates if one.candidate else "",
            "Outcome": wording.outcome(one, step),
        }
        for one in step.candidates
    ]
    columns = {"Candidate": "t", "Fall": "r", "Gain": "r", "Estimates": "t", "Outcome": "l"}
    caption = " ".join([*[_CAPTION] * (number == 1), *wording.remarks(step)])
    yield tabular.table(
        f"Step {number}, from an objective function of {step.objective:.2f}", columns, rows, caption
    )
