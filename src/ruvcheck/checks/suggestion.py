"""Which form of the SD to fit next: the best supported candidate, or else a screen at fixed predictions."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ruvcheck.checks.case import Case, of_overall_scale
from ruvcheck.checks.findings.causes import CodeWriter
from ruvcheck.checks.observed import thinned
from ruvcheck.core import tuning
from ruvcheck.core.arrays import Floats
from ruvcheck.core.assessment import Fact
from ruvcheck.core.cure import Cure
from ruvcheck.core.error_model import TERMS, ErrorModel, sd_per_scale
from ruvcheck.core.records import Candidate, Contender, Group, Suggestion
from ruvcheck.core.study import Endpoint
from ruvcheck.stats.error_fits import Fitted, fit_to_errors, with_both_terms

_VANISHED = 0.02

Suggested = tuple[Suggestion, Floats]
"""With the SD that it gives each row on the fitted scale."""


def from_candidates(endpoint: Endpoint, candidates: tuple[Contender, ...]) -> Suggested | None:
    forms = [one for one in candidates if one.form and not one.scale]
    if not forms or not forms[0].supported:
        return None
    (error, best), *others = (
        (error := ErrorModel(one.form or "", **one.parameters), _candidate(error, one.gain))  # type: ignore[arg-type]
        for one in forms
    )
    alternative = others[0][1] if others and forms[1].supported else None
    suggestion = Suggestion(**vars(best), outlook="gain", alternative=alternative, code=forms[0].code)
    return suggestion, _sd(endpoint, error)


def screen(case: Case, overall: Group, findings: list[Fact], write_code: CodeWriter) -> Suggested | None:
    """None without DV and IPRED."""
    observed, endpoint = case.observed, case.observed.endpoint
    if endpoint.ipred is None or observed.error is None:
        return None
    level = _level(endpoint)
    size, square = observed.used(np.abs(level)), observed.used(observed.error / endpoint.slope(level)) ** 2
    usable = (size > 0) & np.isfinite(square)
    if usable.sum() < 10 or not square[usable].any():
        return None
    fits = fit_to_errors(size[usable], square[usable], endpoint.t_df)
    fits = [replace(fit, error=_unshrunk(fit.error, case, overall)) for fit in fits]
    wrong_scale = any(map(of_overall_scale, findings))

    def faulted(fit: Fitted) -> bool:
        return not wrong_scale and _is_current(case, fit.error)

    best, other = _ranked(fits, faulted)
    undecidable = faulted(best)
    if undecidable and best.error.form != "combined2":
        best = replace(fits[2], error=with_both_terms(fits[2].error, size[usable]))
    elif undecidable:
        best, other = other, best
    cure = Cure(
        form=best.error.form, values={term: getattr(best.error, term) for term in TERMS[best.error.form]}
    )
    shrunken = case.reference.traits.excess_only
    suggestion = Suggestion(
        **vars(_candidate(best.error)),
        outlook="needs_refit" if undecidable else "shrunken" if shrunken else "unknown",
        alternative=_candidate(other.error) if np.isfinite(other.objective) else None,
        code=write_code(observed.study, endpoint, cure),
    )
    return suggestion, _sd(endpoint, best.error)


def _level(endpoint: Endpoint) -> Floats:
    assert endpoint.ipred is not None
    return endpoint.measured(endpoint.ipred) if endpoint.logged else endpoint.ipred


def _sd(endpoint: Endpoint, error: ErrorModel) -> Floats:
    return error.scale(level := _level(endpoint)) * endpoint.slope(level) * sd_per_scale(endpoint.t_df)


def _unshrunk(error: ErrorModel, case: Case, overall: Group) -> ErrorModel:
    """DV − IPRED understates the error by as much as the raw variance falls short of the ratio."""
    summary = overall.observation
    if not summary.ratio or not summary.variance or case.reference.by_quantiles:
        return error
    factor = float(np.sqrt(np.clip(summary.ratio.estimate / summary.variance, 1, 25)))
    return replace(
        error, add_sd=error.add_sd and error.add_sd * factor, prop_sd=error.prop_sd and error.prop_sd * factor
    )


def _is_current(case: Case, error: ErrorModel) -> bool:
    """Whether a candidate's SDs have, within 10%, the shape that the model's have already."""
    if case.observed.sd is None:
        return False
    change = thinned(np.log(_sd(case.observed.endpoint, error) / case.observed.sd))
    change = change[np.isfinite(change)]
    return bool((np.abs(change - change.mean()) > 0.1).mean() < 0.05)


def _ranked(fits: list[Fitted], faulted: Callable[[Fitted], bool]) -> tuple[Fitted, Fitted]:
    """The best and the alternative. Power must win clearly, since combined is the likelier truth."""
    additive, proportional, combined, power = fits
    simple = min(additive, proportional, key=lambda fit: fit.objective)
    # The form that has just been faulted is no suggestion, so a second term need then gain next to nothing.
    needed = _VANISHED if faulted(simple) else tuning.PER_TERM
    usual = combined if combined.objective < simple.objective - needed else simple
    power_wins = usual.objective - power.objective > tuning.POWER_LEAD and faulted(usual)
    return (power, usual) if power_wins else (usual, power)


def _candidate(error: ErrorModel, gain: float | None = None) -> Candidate:
    add_sd, prop_sd, power = (x and float(f"{x:.3g}") for x in (error.add_sd, error.prop_sd, error.power))
    return Candidate(form=error.form, add_sd=add_sd or 0.0, prop_sd=prop_sd or 0.0, power=power, gain=gain)
