"""Who supplies the rows, and what their number goes with."""

import math

import numpy as np
import polars as pl

from ruvcheck.checks.case import Case, Ledger
from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.assessment import Fact
from ruvcheck.core.records import Sampling
from ruvcheck.stats.association import compare_halves, denser_subjects, rank_association

_LEVEL = 0.02


def judge_sampling(case: Case, by: str | None, ledger: Ledger) -> Sampling:
    counts = case.whole_subjects.n[0]
    present = np.flatnonzero(counts)
    sampling = _distribution(counts[present], case.limits.subject_observations)
    total, uneven = len(present), len(sampling.counts) > 1
    dominated = sampling.effective_subjects < case.limits.effective_share * total
    ledger.warn_if("share of rows", Fact.of("dominated"), dominated)
    many = uneven and sampling.sparse_subjects >= 0.25 * total
    ledger.warn_if("sparse subjects", Fact.of("sparse_subjects"), many)
    if uneven and total >= 6:
        _informative(case, present, by, ledger)
    else:
        ledger.skip("informative sampling", "few_subjects" if uneven else "equal_counts")
    return sampling


def _distribution(counts: Floats, stable: float) -> Sampling:
    histogram = np.bincount(counts.astype(int))
    ordered = np.sort(counts)
    densest = int((counts >= 1.5 * counts.mean()).sum()) or math.ceil(len(counts) / 10)
    median = float(ordered[len(counts) // 2] + ordered[(len(counts) - 1) // 2]) / 2
    return Sampling(
        counts=tuple(np.flatnonzero(histogram).tolist()),
        subjects=tuple(histogram[histogram > 0].tolist()),
        median=median,
        densest_subjects=densest,
        densest_share=float(ordered[-densest:].sum() / counts.sum()),
        effective_subjects=float(counts.sum() ** 2 / (counts**2).sum()),
        sparse_subjects=int((counts < stable).sum()),
    )


def _informative(case: Case, present: Ints, by: str | None, ledger: Ledger) -> None:
    observed = case.observed
    # Censored rows were sampled too, and a loss to the limit has a caution of its own.
    planned = np.bincount(observed.subject, minlength=observed.subjects)[present].astype(float)
    if np.ptp(planned) == 0:
        ledger.skip("informative sampling", "equal_plans")
        return
    traits = _traits(case, present, by)
    links = _residual_links(case, present, planned)
    for name, values in traits.items():
        association = rank_association(planned, values)
        if association and abs(association[0]) > case.limits.association:
            links.append((Fact.of("covariate", name=name, correlation=association[0]), association[1]))
    found = [link for link, p in links if p < _LEVEL / (len(traits) + 2)]
    compared = Fact.of("informative_sampling", covariates=list(traits)[:-1], links=found)
    ledger.warn_if("informative sampling", compared, bool(found))


def _traits(case: Case, present: Ints, by: str | None) -> dict[str | None, pl.Series]:
    """What was known of each subject at its first observation: covariates, and under None its response."""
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
    return dict([*traits.items(), (None, pl.Series(response))])


def _residual_links(case: Case, present: Ints, planned: Floats) -> list[tuple[Fact, float]]:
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
        links.append((Fact.of("mean", dense=dense_mean, sparse=sparse_mean), p))
    sparse_square, dense_square, p = compare_halves(square, dense)
    shrinkage = (
        reference.traits.excess_only or reference.traits.raw
    ) and sparse_square < dense_square < limits.ratio * unit**2
    if not shrinkage and max(sparse_square, dense_square) > limits.ratio * min(sparse_square, dense_square):
        links.append((Fact.of("magnitude", dense=dense_square, sparse=sparse_square), p))
    return links
