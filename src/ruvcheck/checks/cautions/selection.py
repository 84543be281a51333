"""Who supplies the rows, and what their number goes with."""

import math

import numpy as np
import polars as pl

from ruvcheck.checks.case import Case, Ledger
from ruvcheck.checks.cautions.weighting import WEIGHTING_NOTE
from ruvcheck.core import prose
from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.records import WEIGHTINGS, Remark, Sampling
from ruvcheck.stats.association import compare_halves, denser_subjects, rank_association

_LEVEL = 0.02


def judge_sampling(case: Case, by: str | None, ledger: Ledger) -> Sampling:
    counts = case.whole_subjects.n[0]
    present = np.flatnonzero(counts)
    sampling = _distribution(counts[present], case.limits.subject_observations)
    total, uneven = len(present), len(sampling.counts) > 1

    densest = sampling.densest_subjects
    who = (
        f"densest of {total:,} subjects supplies"
        if densest == 1
        else f"{densest:,} densest subjects of {total:,} supply"
    )
    share = f"the {who} {sampling.densest_share:.0%} of the rows"
    effective = f"effective number of subjects {prose.figure(sampling.effective_subjects)}"
    dominated = sampling.effective_subjects < case.limits.effective_share * total
    message = f"Pooled figures mostly describe a few subjects: {share} ({effective})."
    ledger.note(
        "share of rows",
        f"{share}; {effective}",
        [Remark(kind="dominated", message=message)] * dominated,
        "caution",
    )

    stable = case.limits.subject_observations
    sparse = f"{sampling.sparse_subjects:,} of {total:,} subjects have under {stable:g} observations"
    message = f"{sparse}: their own summaries are unstable, yet each counts fully by subject."
    many = uneven and sampling.sparse_subjects >= 0.25 * total
    ledger.note(
        "sparse subjects", sparse, [Remark(kind="sparse_subjects", message=message)] * many, "caution"
    )

    if uneven and total >= 6:
        _informative(case, present, by, ledger)
    else:
        ledger.skip(
            "informative sampling", "needs 6 subjects" if uneven else "every subject has the same count"
        )
    return sampling


def _distribution(counts: Floats, stable: float) -> Sampling:
    histogram = np.bincount(counts.astype(int))
    ordered = np.sort(counts)
    densest = max(int((counts >= 1.5 * counts.mean()).sum()), 0) or math.ceil(len(counts) / 10)
    median = float(ordered[len(counts) // 2] + ordered[(len(counts) - 1) // 2]) / 2
    spread = (
        f"{ordered[0]:g} to {ordered[-1]:g} (median {median:g})"
        if ordered[0] < ordered[-1]
        else f"{median:g}"
    )
    targets = "; ".join(f"by {name}, {WEIGHTINGS[name]}" for name in ("observation", "subject"))
    return Sampling(
        counts=tuple(np.flatnonzero(histogram).tolist()),
        subjects=tuple(histogram[histogram > 0].tolist()),
        median=median,
        densest_subjects=densest,
        densest_share=float(ordered[-densest:].sum() / counts.sum()),
        effective_subjects=float(counts.sum() ** 2 / (counts**2).sum()),
        sparse_subjects=int((counts < stable).sum()),
        description=f"Observations per subject: {spread}. Summaries describe, {targets}. {WEIGHTING_NOTE}",
    )


def _informative(case: Case, present: Ints, by: str | None, ledger: Ledger) -> None:
    observed = case.observed
    # Censored rows were sampled too, and a loss to the limit has a caution of its own.
    planned = np.bincount(observed.subject, minlength=observed.subjects)[present].astype(float)
    if np.ptp(planned) == 0:
        ledger.skip("informative sampling", "counts differ only through censoring")
        return
    traits = _traits(case, present, by)
    links = _residual_links(case, present, planned)
    for name, values in traits.items():
        association = rank_association(planned, values)
        if association and abs(association[0]) > case.limits.association:
            links.append((f"{name} (rank correlation {association[0]:.2f})", association[1]))
    found = [text for text, p in links if p < _LEVEL / (len(traits) + 2)]
    message = (
        f"The number of observations of a subject goes with {prose.listed(found)}. "
        "Weighting changes the target, and does not correct such selection."
    )
    detail = f"counts compared with {prose.listed(['the mean residual', 'its magnitude', *traits], 10)}"
    ledger.note(
        "informative sampling",
        detail,
        [Remark(kind="informative_sampling", message=message)] * bool(found),
        "caution",
    )


def _traits(case: Case, present: Ints, by: str | None) -> dict[str, pl.Series]:
    """What was known of each subject at its first observation."""
    observed = case.observed
    study, endpoint, sample = observed.study, observed.endpoint, observed.sample
    first = sample.row[np.searchsorted(sample.subject, present)]
    records = pl.Series(endpoint.record[first])
    traits = {name: study.table[name].gather(records) for name in study.covariates}
    if by is not None and by.lower() not in map(str.lower, traits):
        traits[by] = pl.Series(observed.groups(by)[1][first]).cast(pl.String)
    if endpoint.dv is not None and endpoint.pred is not None and case.reference.traits.has_target:
        # Against PRED, so that a different schedule alone does not pass for a different response.
        dv, pred = endpoint.dv[first], endpoint.pred[first]
        response = dv - pred if endpoint.logged else (dv - pred) / (np.abs(dv) + np.abs(pred))
    else:
        response = endpoint.z[first]
    return {**traits, "the first response": pl.Series(response)}


def _residual_links(case: Case, present: Ints, planned: Floats) -> list[tuple[str, float]]:
    """Dense against sparse subjects. Shrinkage alone makes them differ, so the reference is allowed for."""
    reference, limits = case.reference, case.limits
    n, z, *_, product = case.strata.by_subject_pooled[:, 0][..., present]
    per_row = [values / np.maximum(n, 1) for values in (z, product)]
    if reference.by_quantiles:
        per_row[1] = np.exp(case.strata.by_subject_pooled[2, 0][..., present] / np.maximum(n, 1) / 2)
    mean, square = (reference.resampler.observed(values) for values in per_row)
    dense = denser_subjects(planned)
    if reference.traits.replayed:
        mean = mean - per_row[0][1:].mean(axis=0)
        expected = per_row[1][1:].mean(axis=0)
        square = square / np.where(dense, expected[dense].mean(), expected[~dense].mean())
    unit = float(np.sqrt(square.mean())) if reference.traits.raw else 1.0

    links = []
    sparse_mean, dense_mean, p = compare_halves(mean, dense)
    if abs(dense_mean - sparse_mean) > 1.5 * limits.mean * unit:
        means = f"{prose.signed(dense_mean)} if dense, {prose.signed(sparse_mean)} if sparse"
        links.append((f"its mean residual ({means})", p))
    sparse_square, dense_square, p = compare_halves(square, dense)
    shrinkage = (
        reference.traits.excess_only or reference.traits.raw
    ) and sparse_square < dense_square < limits.ratio * unit**2
    if not shrinkage and max(sparse_square, dense_square) > limits.ratio * min(sparse_square, dense_square):
        sizes = f"{prose.times(dense_square)} if dense, {prose.times(sparse_square)} if sparse"
        links.append((f"the magnitude of its residuals (mean square {sizes})", p))
    return links
