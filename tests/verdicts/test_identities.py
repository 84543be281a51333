import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import ruvcheck
from ruvcheck.core import distributions
from ruvcheck.stats.strata import label, quantile_edges

ROWS = st.lists(
    st.tuples(
        st.integers(1, 6), st.floats(0.01, 3) | st.floats(-3, -0.01), st.sampled_from([0.5, 1.0, 2.0, 7.0])
    ),
    min_size=2,
    max_size=60,
)


def diagnosed(rows, **options):
    frame = pl.DataFrame(rows, ["ID", "IWRES", "IPRED"], orient="row")
    return frame, ruvcheck.diagnose(frame, **options)


@given(ROWS)
def test_every_weighting_is_one_formula(rows):
    weights = {subject: subject / 2 for subject in range(1, 7)}
    frame, result = diagnosed(rows, edges=[1], weights=weights)
    endpoint = result.endpoint()
    parts = (frame, frame.filter(pl.col("IPRED") <= 1), frame.filter(pl.col("IPRED") > 1))
    for part, group in zip(parts, (endpoint.overall, *endpoint.strata), strict=True):
        assert (group.n_observations, group.n_subjects) == (len(part), part["ID"].n_unique())
        if len(part) < 2:
            assert group.observation.variance is None
            continue
        z, own = part["IWRES"].to_numpy(), part.select(pl.len().over("ID")).to_series().to_numpy()
        by_name = {"observation": np.ones(len(z)), "subject": 1 / own, "custom": part["ID"].to_numpy() / own}
        for name, weight in by_name.items():
            summary = getattr(group, name)
            assert summary.mean == approx(np.average(z, weights=weight), abs=1e-9)
            assert summary.variance == approx(np.cov(z, aweights=weight), abs=1e-9)
            assert summary.mean_square == approx(np.average(z**2, weights=weight))
            assert summary.mean_abs == approx(np.average(np.abs(z), weights=weight))


@given(ROWS)
def test_the_mean_square_and_the_sum_of_squares_split(rows):
    frame, result = diagnosed(rows)
    group, size = result.endpoint().overall, len(frame)
    pooled = group.observation
    assert pooled.mean_square == approx((size - 1) / size * pooled.variance + pooled.mean**2)
    assert group.ss_within + group.ss_between == approx((size - 1) * pooled.variance, abs=1e-9)
    within = frame.select(((pl.col("IWRES") - pl.col("IWRES").mean().over("ID")) ** 2).sum()).item()
    assert group.ss_within == approx(within, abs=1e-9)
    assert group.subject.mean_rms <= group.subject.rms + 1e-12


@given(ROWS, st.floats(-2, 2))
def test_a_shift_moves_the_mean_and_leaves_the_variance(rows, shift):
    before = diagnosed(rows)[1].endpoint().overall.subject
    after = diagnosed([(s, z + shift + 10, f) for s, z, f in rows])[1].endpoint().overall.subject
    assert (after.mean, after.variance) == approx((before.mean + shift + 10, before.variance), abs=1e-9)


@given(ROWS, st.sampled_from(["bound", "unit"]), st.sampled_from([None, 1.5, 3, 8]))
def test_any_small_table_gives_strict_json(rows, reference, t_df):
    document = diagnosed(rows, reference=reference, t_df=t_df, strata=3)[1].to_dict()
    assert json.loads(json.dumps(document, allow_nan=False)) == document
    assert "nan" not in json.dumps(document).replace("nance", "")


@given(st.lists(st.integers(0, 12), min_size=1, max_size=80), st.integers(1, 8))
def test_quantile_strata_are_never_empty_and_keep_ties_together(values, count):
    ordered = np.sort(np.array(values, float))
    edges = quantile_edges(ordered, count)
    strata = label(ordered, edges)
    assert strata.tolist() == np.searchsorted(edges, ordered, "left").tolist()
    assert len(set(strata.tolist())) == len(edges) + 1 <= count
    assert len(edges) > 0 or count == 1 or len(set(values)) == 1


@pytest.mark.parametrize("df", [1, 1.5, 2, 5, 30, 996, 1e5])
def test_t_probabilities_match_scipy(df):
    for x in (-4, -0.3, 0, 0.01, 1, 1.8, 3, 40):
        assert distributions.t_tail(x, df) == approx(stats.t.sf(x, df), rel=1e-7)
    for p in (1e-5, 0.25, 0.75, 0.975):
        assert distributions.t_quantile(p, df) == approx(stats.t.ppf(p, df), rel=1e-6)


@pytest.mark.parametrize("df", [10, 19, 500])
def test_chi_square_tails_are_close_where_they_decide(df):
    for p in (0.001, 0.05):
        assert distributions.variance_tail(stats.chi2.isf(p, df) / df, df) == approx(p, rel=1e-8)
        assert 1 - distributions.variance_tail(stats.chi2.ppf(p, df) / df, df) == approx(p, rel=1e-6)


def test_the_interval_of_a_mean_is_the_t_interval_of_subject_means_when_balanced():
    z = np.random.default_rng(0).normal(size=(6, 1)) + np.random.default_rng(1).normal(size=(6, 3))
    frame = pl.DataFrame({"ID": np.repeat(np.arange(6), 3), "IWRES": z.ravel()})
    offset = ruvcheck.diagnose(frame).endpoint().overall.observation.offset
    assert (offset.low, offset.high) == approx(
        tuple(stats.ttest_1samp(z.mean(axis=1), 0).confidence_interval())
    )


def test_intervals_hold_with_six_correlated_subjects():
    rng, covered = np.random.default_rng(2), []
    for _ in range(200):
        z = np.sqrt(0.3) * rng.normal(size=(6, 1)) + np.sqrt(0.7) * rng.normal(size=(6, 3))
        frame = pl.DataFrame({"ID": np.repeat(np.arange(6), 3), "IWRES": z.ravel()})
        summary = ruvcheck.diagnose(frame, reference="unit").endpoint().overall.observation
        covered.append(
            [summary.offset.low < 0 < summary.offset.high, summary.ratio.low < 1 < summary.ratio.high]
        )
    assert (np.mean(covered, axis=0) > 0.92).all()


def test_intervals_with_100000_subjects_have_their_theoretical_width():
    z = np.random.default_rng(3).normal(size=100_000)
    result = ruvcheck.diagnose(pl.DataFrame({"ID": np.arange(len(z)), "IWRES": z})).endpoint()
    for summary in (result.overall.observation, result.overall.subject):
        assert summary.offset.high - summary.offset.low == approx(2 * 1.96 / np.sqrt(len(z)), rel=0.07)
        assert summary.ratio.high - summary.ratio.low == approx(2 * 1.96 * np.sqrt(2 / len(z)), rel=0.07)
