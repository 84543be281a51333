"""The methods paragraph, which says what was done to this endpoint and nothing else."""

from ruvcheck.core.prose import counted, listed
from ruvcheck.core.records import WEIGHTINGS
from ruvcheck.core.tuning import MAX_BLOCKS, STUDIES
from ruvcheck.report.data_frames import summaries
from ruvcheck.report.result import EndpointResult, Result

_SCALES = {"logged": "log", "boxcox": "Box-Cox", "yeojohnson": "Yeo-Johnson"}
_REFERENCES = {
    "draws": "Residuals were evaluated at draws from each subject's conditional distribution and averaged "
    "within subject, so that the targets are a mean of 0 and a variance of 1.",
    "table": "To allow for shrinkage, the ratio of observed to model variance was estimated as the "
    "covariance of the individual with the population residual, both in units of the model's residual SD, "
    "whose target is 1 in strata fixed before the fit. For positive predictions on their own scale, the "
    "step from PRED to IPRED was taken as IPRED·log(IPRED/PRED).",
    "bound": "Since shrinkage lowers the spread of individual residuals, only a variance above 1 could be a "
    "finding, and the means of strata were described and not tested.",
    "unit": "Residuals were compared with a mean of 0 and a variance of 1, which holds where individual "
    "effects were not fitted to them.",
    "none": "Raw residuals keep their units and have no target, so they were described and not tested.",
}
_ONE_SIDED = ("variance", "autocorrelation", "spread between subjects", "heavy tails")
"""Tests that can lack a p-value though they ran: where the estimate lies on the side that is no evidence."""
_WIDENED = {
    "replay": ", and were at least as wide as the replayed studies imply",
    "table": ", and were widened for the skew and the bias of the ratio",
}


def _is_individual(endpoint: EndpointResult) -> bool:
    """Whether the residuals are standardized about individual predictions, and so subject to shrinkage."""
    return endpoint.residual_kind in ("supplied", "rebuilt") and not endpoint.traits.unshrunk


def paragraph(result: Result, endpoint: EndpointResult) -> str:
    counts = (
        f"{counted(endpoint.n_observations, 'observation')} from {counted(endpoint.n_subjects, 'subject')}"
    )
    sentences = [
        f"The residual error model of endpoint {endpoint.name} ({counts}) was assessed with ruvcheck "
        f"{result.version}.",
        _residuals(endpoint),
        _censoring(endpoint),
        _strata(endpoint),
        _replay(endpoint, result.seed) if endpoint.traits.replayed else _REFERENCES[endpoint.reference],
        *_evidence(endpoint, len(result.endpoints)),
    ]
    if endpoint.candidates:
        sentences.append(
            f"{counted(len(endpoint.candidates), 'other error model')} were compared with it on the marginal "
            "likelihood, by importance sampling, with the error parameters and the means and variances of "
            "the random effects estimated again and the other parameters held."
        )
    elif endpoint.suggestion:
        sentences.append("The suggested error model is a screen for starting values, and was not refitted.")
    return " ".join(filter(None, sentences))


def _residuals(endpoint: EndpointResult) -> str:
    scale = (
        "" if endpoint.scale == "none" else f", on the {_SCALES.get(endpoint.scale, endpoint.scale)} scale"
    )
    if endpoint.traits.raw:
        return f"Raw residuals came from {endpoint.residual_source}{scale}."
    defined = ", (observation − individual prediction) / model residual SD," * _is_individual(endpoint)
    text = f"Standardized residuals{defined} came from {endpoint.residual_source}{scale}."
    if endpoint.t_df is not None:
        text += f" Errors were Student-t with {endpoint.t_df:g} degrees of freedom"
        text += ", so spread was compared by the squared interquartile range." if endpoint.t_df <= 4 else "."
    return text


def _censoring(endpoint: EndpointResult) -> str:
    count = endpoint.excluded.get("censored")
    if not count:
        return ""
    how = ""
    if not (endpoint.traits.replayed or endpoint.traits.raw):
        how = "; strata that the limit cuts were judged only as far as their truncation could be allowed for"
    elif endpoint.replay and endpoint.replay.modes:
        how = ", and replicates were censored by the same rule"
    return f"Censored observations ({count:,}) were left out of the summaries{how}."


def _strata(endpoint: EndpointResult) -> str:
    where = "over all observations"
    if len(endpoint.strata) > 1:
        where = f"in {len(endpoint.strata)} strata of {endpoint.stratified_by}"
    targets = [WEIGHTINGS[name] for name in summaries(endpoint.overall)]
    return (
        f"The mean of the residuals, and their variance about it, were computed {where}, with weights that "
        f"describe, in turn, {listed(targets)}."
    )


def _replay(endpoint: EndpointResult, seed: int) -> str:
    account = endpoint.replay
    if account is None:
        return ""
    text = f"The reference came from {account.replicates} supplied simulations, each evaluated again."
    if account.modes:
        text = (
            f"For reference, each subject was simulated {account.replicates} times from the fitted model, "
            "and its individual effects were estimated again with the population parameters held fixed."
        )
    text += (
        f" Subjects' replicates were recombined at random into {STUDIES:,} studies (seed {seed}), which gave "
        "the distribution of each statistic under a correct model"
    )
    return text + (
        ", adjusted for the estimation of the population parameters." if account.conditioned else "."
    )


def _evidence(endpoint: EndpointResult, endpoints: int) -> list[str]:
    if endpoint.traits.raw:
        return []
    limits, sentences = endpoint.thresholds, []
    if endpoint.n_subjects > 1:
        wider = _WIDENED.get(endpoint.reference, "")
        units = f"{MAX_BLOCKS} blocks of subjects" if endpoint.n_subjects > MAX_BLOCKS else "subjects"
        sentences.append(f"Intervals (95%) came from a jackknife over {units}{wider}.")
    if endpoint.status == "undecided":
        return [*sentences, "The results are descriptions only."]
    shared = f", shared among {endpoints} endpoints" * (endpoints > 1)
    ratio, mean = limits["ratio"], limits["mean"]
    sizes = f"a variance ratio outside {1 / ratio:.3g} to {ratio:g}, or an offset beyond ±{mean:g} SD"
    if endpoint.traits.excess_only:
        sizes = f"a variance above {ratio:g}, or an overall offset beyond ±{1.5 * mean:g} SD"
    elif endpoint.traits.through_pred:
        sizes += ", with more room where fitting itself biases these estimates"
    sentences.append(
        "A finding was made under observation weights, and needed both evidence at the level of subjects "
        f"and a size that matters: for the mean and the variance, {sizes}. The tests' levels were set to aim "
        f"at a false-alarm rate of at most {100 * limits['false_alarm']:g}% for all together{shared}."
    )
    run = [check for check in endpoint.checks if check.outcome != "not run"]
    if tests := [check.name for check in run if check.p_value is not None or check.name in _ONE_SIDED]:
        sentences.append(f"The tests covered {listed(tests, len(tests))}.")
    again = ["with other choices of strata"] * bool(endpoint.binnings)
    again += ["without the most influential observation and subject"]
    if endpoint.findings:
        sentences.append(f"Findings on the strata were examined again {listed(again)}.")
    return sentences
