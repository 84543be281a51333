"""Which error model to fit next. A screen for starting values, to be confirmed by refitting."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ruvcheck.checks.case import Case, of_overall_scale
from ruvcheck.checks.observed import thinned
from ruvcheck.core import tuning
from ruvcheck.core.arrays import Floats
from ruvcheck.core.assessment import Fact
from ruvcheck.core.error_model import ErrorModel, sd_per_scale
from ruvcheck.core.records import Candidate, Group, Suggestion
from ruvcheck.core.study import Endpoint, Study
from ruvcheck.stats.error_fits import Fitted, fit_to_errors, with_both_terms

_VANISHED = 0.02
_SIGNIFICANT_GAIN = 3.84

CodeWriter = Callable[[Study, Endpoint, ErrorModel], dict[str, str]]
"""Gives an error model as text for each program."""


def measured(endpoint: Endpoint, f: Floats) -> tuple[Floats, Floats]:
    """For predictions on the fitted scale: their size as measured, and the fitted scale's slope there."""
    if not endpoint.logged and endpoint.transform.identity:
        return np.abs(f), np.broadcast_to(1.0, f.shape)

    def inverse(values: Floats) -> Floats:
        return np.exp(values * endpoint.log_unit) if endpoint.logged else endpoint.transform.inverse(values)

    return np.abs(inverse(f)), 2e-5 / (inverse(f + 1e-5) - inverse(f - 1e-5))


def suggest(
    case: Case, overall: Group, findings: list[Fact], write_code: CodeWriter
) -> tuple[Suggestion, Floats] | None:
    """The suggestion, and the SD that it gives each row on the fitted scale. None without DV and IPRED."""
    observed, endpoint = case.observed, case.observed.endpoint
    if endpoint.ipred is None or observed.error is None:
        return None
    level, slope = measured(endpoint, endpoint.transform(endpoint.ipred))
    size, square = observed.used(level), observed.used(observed.error / slope) ** 2
    usable = (size > 0) & np.isfinite(square)
    if usable.sum() < 10 or not square[usable].any():
        return None
    fits = fit_to_errors(size[usable], square[usable], endpoint.t_df)
    fits = [replace(fit, error=_unshrunk(fit.error, case, overall)) for fit in fits]

    model = observed.study.model
    if model is not None and endpoint.model_row is not None:
        from ruvcheck.inference.error_refit import refit

        guesses = [with_both_terms(fit.error, size[usable]) for fit in fits]
        fits = refit(model, observed.study.eta, endpoint.model_row, lambda f: measured(endpoint, f), guesses)
    wrong_scale = any(map(of_overall_scale, findings))

    def faulted(fit: Fitted) -> bool:
        return not wrong_scale and _is_current(case, fit.error, level, slope)

    best, other = _ranked(fits, model is not None, faulted)
    undecidable = model is None and faulted(best)
    if undecidable and best.error.form != "combined2":
        best = replace(fits[2], error=with_both_terms(fits[2].error, size[usable]))
    elif undecidable:
        best, other = other, best
    error = _rounded(best.error, endpoint.t_df)
    candidate = _candidate(best, model is not None)
    suggestion = Suggestion(
        **vars(candidate),
        outlook=_outlook(case, candidate.gain, undecidable or faulted(best)),
        alternative=_candidate(other, model is not None) if np.isfinite(other.objective) else None,
        code=write_code(observed.study, endpoint, error),
    )
    return suggestion, error.scale(level) * slope * sd_per_scale(endpoint.t_df)


def _unshrunk(error: ErrorModel, case: Case, overall: Group) -> ErrorModel:
    """DV − IPRED understates the error by as much as the raw variance falls short of the ratio."""
    summary = overall.observation
    if not summary.ratio or not summary.variance or case.reference.by_quantiles:
        return error
    factor = float(np.sqrt(np.clip(summary.ratio.estimate / summary.variance, 1, 25)))
    return replace(
        error, add_sd=error.add_sd and error.add_sd * factor, prop_sd=error.prop_sd and error.prop_sd * factor
    )


def _is_current(case: Case, error: ErrorModel, level: Floats, slope: Floats) -> bool:
    """Whether a candidate's SDs have, within 10%, the shape that the model's have already."""
    if case.observed.sd is None:
        return False
    change = thinned(np.log(error.sd(level) * slope / case.observed.sd))
    change = change[np.isfinite(change)]
    return bool((np.abs(change - change.mean()) > 0.1).mean() < 0.05)


def _ranked(
    fits: list[Fitted], modes_refound: bool, faulted: Callable[[Fitted], bool]
) -> tuple[Fitted, Fitted]:
    """The best and the alternative. Power must win clearly, since combined is the likelier truth."""
    additive, proportional, combined, power = fits
    simple = min(additive, proportional, key=lambda fit: fit.objective)
    # The form that has just been faulted is no suggestion, so a second term need then gain next to nothing.
    needed = _VANISHED if faulted(simple) else tuning.PER_TERM
    usual = combined if combined.objective < simple.objective - needed else simple
    lead = usual.objective - power.objective
    if modes_refound:
        power_wins = lead > max(tuning.POWER_LEAD, 0.2 * (simple.objective - power.objective))
    else:
        power_wins = lead > tuning.POWER_LEAD and faulted(usual)
    return (power, usual) if power_wins else (usual, power)


def _rounded(error: ErrorModel, t_df: float | None) -> ErrorModel:
    add_sd, prop_sd, power = (
        value and float(f"{value:.3g}") for value in (error.add_sd, error.prop_sd, error.power)
    )
    return replace(error, add_sd=add_sd, prop_sd=prop_sd, power=power, t_df=t_df)


def _candidate(fit: Fitted, with_gain: bool) -> Candidate:
    error = _rounded(fit.error, None)
    return Candidate(
        form=error.form,
        add_sd=error.add_sd or 0.0,
        prop_sd=error.prop_sd or 0.0,
        power=error.power,
        gain=-fit.objective if with_gain and np.isfinite(fit.objective) else None,
    )


def _outlook(case: Case, gain: float | None, unchanged: bool) -> str:
    if gain is not None:
        if gain > _SIGNIFICANT_GAIN:
            return "gain"
        return "no_better" if unchanged else "little_gain"
    if unchanged:
        return "needs_refit"
    return "shrunken" if case.reference.traits.excess_only else "unknown"
