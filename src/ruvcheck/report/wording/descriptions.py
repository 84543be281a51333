"""What a group's numbers look like, short of any finding. The mean comes before the spread."""

import math
from dataclasses import replace

from ruvcheck.core.assessment import Assessment, Fact
from ruvcheck.core.prose import counted, figure, signed, times
from ruvcheck.core.records import MAIN_KINDS, WEIGHTINGS, Group, Level, Sampling, Summary

WEIGHTING_NOTE = (
    "Weighting changes the target; neither weighting corrects selection or explains "
    "why observations are missing."
)


def of_endpoint(assessed: Assessment) -> Level:
    whole = Level(name=assessed.endpoint.name, overall=assessed.overall, strata=assessed.strata)
    return of_level(assessed, whole, *(f for f in assessed.findings if f.kind in MAIN_KINDS))


def of_level(assessed: Assessment, level: Level, *findings: Fact) -> Level:
    """With the descriptions filled in. A single stratum has the findings of the whole."""

    def text(group: Group, stratum: int | None) -> str:
        return _describe(
            assessed, group, {f.kind for f in findings if (f.stratum, f.period) == (stratum, None)}
        )

    strata = tuple(
        replace(stratum, description=text(stratum, index if len(level.strata) > 1 else None))
        for index, stratum in enumerate(level.strata)
    )
    return replace(
        level, overall=replace(level.overall, description=text(level.overall, None)), strata=strata
    )


def of_sampling(sampling: Sampling) -> Sampling:
    least, most, spread = sampling.counts[0], sampling.counts[-1], f"{sampling.median:g}"
    if least < most:
        spread = f"{least:g} to {most:g} (median {spread})"
    targets = "; ".join(f"by {name}, {WEIGHTINGS[name]}" for name in ("observation", "subject"))
    text = f"Observations per subject: {spread}. Summaries describe, {targets}. {WEIGHTING_NOTE}"
    return replace(sampling, description=text)


def _describe(assessed: Assessment, group: Group, found: set[str]) -> str:
    summary, n_observations, n_subjects = group.observation, group.n_observations, group.n_subjects
    if summary.mean is None:
        return "No observations."
    if assessed.traits.raw or assessed.off_scale:
        spread = "" if summary.sd is None else f" and SD {figure(summary.sd)}"
        units = "a column that is off scale" if assessed.off_scale else "the observations"
        return f"Mean {figure(summary.mean)}{spread}, in the units of {units}, with no target."
    parts = [
        _mean(assessed, summary, summary.mean, "mean_offset" in found),
        _spread(assessed, summary, found),
    ]
    if (
        summary.offset_part
        and summary.mean_square
        and summary.offset_part > max(summary.mean_square / 2, 0.25)
    ):
        parts.append(
            f"The mean square, {figure(summary.mean_square)}, is mostly the squared mean "
            f"({figure(summary.offset_part)}) and is not a variance."
        )
    if n_observations < assessed.limits.stratum_observations:
        parts.append(f"{counted(n_observations, 'observation')}: too few to conclude much about spread.")
    elif n_subjects < assessed.limits.stratum_subjects:
        parts.append(f"{counted(n_subjects, 'subject')}: too few to conclude much.")
    return " ".join(parts)


def _mean(assessed: Assessment, summary: Summary, mean: float, found: bool) -> str:
    text, offset = f"Mean {signed(mean)}", summary.offset.estimate if summary.offset else mean
    if assessed.traits.replayed and summary.expected and summary.expected.mean is not None:
        text += f", where this model would show {signed(summary.expected.mean)}"
    elif abs(offset - mean) > 0.005:
        text += f", or {signed(offset)} as judged"
    if abs(offset) <= assessed.limits.mean:
        return f"{text}: centred."
    text += (
        f": a {'positive' if offset > 0 else 'negative'} offset, a matter of the fitted means, not of spread"
    )
    return (
        f"{text}."
        if found or not assessed.traits.shrunken
        else f"{text}, though fitting alone can shift a mean."
    )


def _spread(assessed: Assessment, summary: Summary, found: set[str]) -> str:
    if summary.variance is None or summary.ratio is None:
        return "One value has no spread."
    ratio = summary.ratio.estimate
    text = (
        f"Observed variance is {figure(summary.variance)} times the target of 1, "
        f"SD {figure(math.sqrt(summary.variance))} times"
    )
    if not assessed.has_variance:
        text = "A t distribution with ν ≤ 2 has no variance to compare with"
    if assessed.by_quantiles:
        text += f"; the squared interquartile range is {times(ratio)} times the model's"
    elif assessed.traits.replayed and summary.expected and summary.expected.variance is not None:
        text += f"; this model would show {times(summary.expected.variance)}, so the ratio is {times(ratio)}"
    elif abs(ratio - summary.variance) > 0.005:
        allowing = "on the draws" if assessed.traits.drawn else "untruncated"
        if assessed.traits.through_pred:
            allowing = "allowing for shrinkage"
        text += f"; {allowing}, the ratio is {times(ratio)}"

    established = "" if found - {"mean_offset"} else ", but not established"
    if ratio > assessed.limits.ratio:
        return f"{text}: consistent with underestimated variance{established}."
    if ratio >= 1 / assessed.limits.ratio:
        return f"{text}: in line with the model."
    if assessed.traits.excess_only:
        return (
            f"{text}: consistent with overestimated variance, but this cannot be told from shrinkage without "
            "DV, PRED and IPRED, or the model."
        )
    return f"{text}: consistent with overestimated variance{established}."
