"""A refit in the terminal: each step, the final estimates, and the strata before and after."""

from ruvcheck.core.prose import figure
from ruvcheck.core.records import Step
from ruvcheck.report.refit_result import Refit
from ruvcheck.report.terminal.columns import Column, drawn
from ruvcheck.report.terminal.screen import STATUS_STYLES, Screen
from ruvcheck.report.terminal.side_by_side import alarm_lines, strata_abreast
from ruvcheck.report.wording import refit as wording
from ruvcheck.report.wording.candidates import gain

_MOST_CANDIDATES = 4


def refitted(refit: Refit, screen: Screen, verbose: bool = False) -> str:
    lines = screen.wrap(f"{refit.name} ({refit.program}), refitted", "faint")
    lines += [*alarm_lines(refit.comparison, screen), *screen.wrap(wording.headline(refit), "strong")]
    for text in (wording.start(refit), *refit.notes):
        lines += screen.wrap(text)
    for number, step in enumerate(refit.steps, 1):
        lines += ["", *_step(refit, number, step, screen, verbose)]
    estimates = ", ".join(f"{name}={figure(value, 4)}" for name, value in refit.final.parameters.items())
    lines += ["", *screen.wrap(estimates, lead="Final estimates: ")] if estimates else []
    for endpoints in zip(*(result.endpoints for result in refit.comparison.results), strict=True):
        last = endpoints[-1]
        name = f", endpoint {last.name}" * refit.has_several_endpoints
        lines += ["", *screen.wrap(f"The final model{name}: {last.verdict}", STATUS_STYLES[last.status])]
        lines += screen.wrap(last.next_steps[0], lead="Next: ") if last.next_steps else []
        lines += strata_abreast(refit.comparison.names, endpoints, screen)
    return "\n".join(lines)


def _step(refit: Refit, number: int, step: Step, screen: Screen, verbose: bool) -> list[str]:
    """The best few, and any that failed."""
    shown = [
        one
        for place, one in enumerate(step.candidates)
        if verbose or place < _MOST_CANDIDATES or not one.converged
    ]
    table = [
        Column(
            f"Step {number}",
            [screen.clip(wording.label(one, refit.has_several_endpoints), 44) for one in shown],
            side="<",
        ),
        Column("fall", ["-" if one.fall is None else gain(one.fall) for one in shown]),
        Column("gain", ["-" if one.gain is None else gain(one.gain) for one in shown]),
        Column("", [wording.outcome(one, step) for one in shown], side="<"),
        Column(
            "estimates",
            [one.candidate.estimates if one.candidate else "" for one in shown],
            side="<",
            spare=1,
        ),
    ]
    hidden = len(step.candidates) - len(shown)
    remarks = [f"{hidden} more did worse: see --verbose."] * bool(hidden) + wording.remarks(step)
    return [*drawn(table, screen), *(screen.wrap(" ".join(remarks), "faint") if remarks else [])]
