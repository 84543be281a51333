"""What a group's numbers look like, short of any finding. The mean comes before the spread."""

import math

from ruvcheck.checks.references.base import Reference
from ruvcheck.core.prose import counted, figure, signed, times
from ruvcheck.core.records import Summary


def describe(
    reference: Reference, summary: Summary, n_observations: int, n_subjects: int, found: set[str]
) -> str:
    if summary.mean is None:
        return "No observations."
    if reference.traits.raw or reference.off_scale:
        spread = "" if summary.sd is None else f" and SD {figure(summary.sd)}"
        units = "a column that is off scale" if reference.off_scale else "the observations"
        return f"Mean {figure(summary.mean)}{spread}, in the units of {units}, with no target."
    parts = [
        _mean(reference, summary, summary.mean, "mean_offset" in found),
        _spread(reference, summary, found),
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
    if n_observations < reference.limits.stratum_observations:
        parts.append(f"{counted(n_observations, 'observation')}: too few to conclude much about spread.")
    elif n_subjects < reference.limits.stratum_subjects:
        parts.append(f"{counted(n_subjects, 'subject')}: too few to conclude much.")
    return " ".join(parts)


def _mean(reference: Reference, summary: Summary, mean: float, found: bool) -> str:
    text, offset = f"Mean {signed(mean)}", summary.offset.estimate if summary.offset else mean
    if reference.traits.replayed and summary.expected and summary.expected.mean is not None:
        text += f", where this model would show {signed(summary.expected.mean)}"
    elif abs(offset - mean) > 0.005:
        text += f", or {signed(offset)} as judged"
    if abs(offset) <= reference.limits.mean:
        return f"{text}: centred."
    text += (
        f": a {'positive' if offset > 0 else 'negative'} offset, a matter of the fitted means, not of spread"
    )
    return (
        f"{text}." if found or not reference.shrunken else f"{text}, though fitting alone can shift a mean."
    )


def _spread(reference: Reference, summary: Summary, found: set[str]) -> str:
    if summary.variance is None or summary.ratio is None:
        return "One value has no spread."
    ratio = summary.ratio.estimate
    text = (
        f"Observed variance is {figure(summary.variance)} times the target of 1, "
        f"SD {figure(math.sqrt(summary.variance))} times"
    )
    if not reference.has_variance:
        text = "A t distribution with ν ≤ 2 has no variance to compare with"
    if reference.by_quantiles:
        text += f"; the squared interquartile range is {times(ratio)} times the model's"
    elif reference.traits.replayed and summary.expected and summary.expected.variance is not None:
        text += f"; this model would show {times(summary.expected.variance)}, so the ratio is {times(ratio)}"
    elif abs(ratio - summary.variance) > 0.005:
        allowing = {"table": "allowing for shrinkage", "draws": "on the draws"}.get(
            reference.name, "untruncated"
        )
        text += f"; {allowing}, the ratio is {times(ratio)}"

    established = "" if found - {"mean_offset"} else ", but not established"
    if ratio > reference.limits.ratio:
        return f"{text}: consistent with underestimated variance{established}."
    if ratio >= 1 / reference.limits.ratio:
        return f"{text}: in line with the model."
    if reference.traits.excess_only:
        return (
            f"{text}: consistent with overestimated variance, but this cannot be told from shrinkage without "
            "DV, PRED and IPRED, or the model."
        )
    return f"{text}: consistent with overestimated variance{established}."
