"""The marginal likelihood and the refit, against closed forms and an independent fitter."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import integrate, optimize, special, stats
from verdicts import linear

import ruvcheck
from benchmarks.validation.fitter import fit as independent_fit
from benchmarks.validation.studies import fitted_study
from ruvcheck.app.sources import read_study
from ruvcheck.checks.candidates.contest import Contest
from ruvcheck.core.cure import Cure, Cut, Grouping
from ruvcheck.core.population import Parameter
from ruvcheck.core.settings import Settings
from ruvcheck.inference.coordinates import moved
from ruvcheck.inference.cured import cured, parts_of
from ruvcheck.inference.fit import evaluate, fit
from ruvcheck.inference.simulation import simulate
from ruvcheck.stats.spherical import t_points
from ruvcheck.tables.options import ReadOptions

FRAME = linear.study(20, 6)


def bound(frame=FRAME, model=None, **options):
    return read_study(frame, ReadOptions(**options), model or linear.model())


def sampled(study, cure):
    name = study.endpoints[0].name
    with np.errstate(all="ignore"):
        return (
            Contest(study, {}, study.eta, name, Settings())
            .marginal([(cure, None)], 2, 0)
            .at(cure, None)
            .objective
        )


def exact(errors, shift=(0, 0), omega=linear.OMEGA):
    """`errors` gives a subject's residual covariance. Less the constant, as NONMEM has it."""
    total = 0.0
    for own in FRAME.partition_by("ID"):
        design = np.column_stack([np.ones(len(own)), (own["TIME"].to_numpy() - 5) / 3])
        covariance = design * omega @ design.T + errors(own)
        total += stats.multivariate_normal(own["PRED"].to_numpy() + design @ shift, covariance).logpdf(
            own["DV"]
        )
    return -2 * total - len(FRAME) * np.log(2 * np.pi)


def correlated(own, half_life=0.7):
    time = own["TIME"].to_numpy()
    return 0.5 ** (np.abs(time[:, None] - time) / half_life)


NORMAL = {
    "as it is": (Cure(), lambda own: np.eye(len(own))),
    "time": (
        Cure(cut=Cut("time", 3.0), values={"early_ratio": 1.7}),
        lambda own: np.diag(np.where(own["TIME"] < 3, 1.7**2, 1)),
    ),
    "group": (
        Cure(grouping=Grouping("STUDY", (0.0, 1.0)), values={"ratio STUDY=1": 0.6}),
        lambda own: np.eye(len(own)) * (0.36 if own["STUDY"][0] else 1),
    ),
    "ar1": (Cure(values={"half_life": 0.7}), correlated),
}


@pytest.mark.parametrize(("cure", "errors"), NORMAL.values(), ids=NORMAL)
def test_every_likelihood_of_a_linear_model_is_the_exact_one(cure, errors):
    study = bound()
    cures = {study.endpoints[0].name: cure}
    assert sampled(study, cure) == approx(exact(errors), abs=0.05)
    for laplace in (False, True):
        estimate = evaluate(replace(study.model, laplace=laplace), parts_of(study), cures, None)
        assert estimate.objective == approx(exact(errors), abs=0.01)


LEVEL = 10.0
ONE_EFFECT = pl.DataFrame({"ID": np.arange(60) // 4, "TIME": np.arange(60) % 4 + 1.0}).with_columns(
    DV=LEVEL
    + np.repeat(np.random.default_rng(0).normal(size=15), 4)
    + np.random.default_rng(1).standard_t(5, 60)
)
ONE_EFFECT = ONE_EFFECT.with_columns(IPRED=LEVEL + (pl.col("DV").mean().over("ID") - LEVEL) * 4 / 5)
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(40)


def over_sd(density, sd):
    return lambda y, f: WEIGHTS @ density(y, f, np.exp(sd * NODES)[:, None]).prod(axis=1) / WEIGHTS.sum()


DENSITIES = {
    "student_t": (Cure(values={"t_df": 4.0}), lambda y, f: stats.t.pdf(y, 4, f).prod()),
    "subject": (Cure(values={"subject_sd": 0.4}), over_sd(stats.norm.pdf, 0.4)),
    "subject and t": (
        Cure(values={"subject_sd": 0.4, "t_df": 4.0}),
        over_sd(lambda y, f, sd: stats.t.pdf(y, 4, f, sd), 0.4),
    ),
    "power": (
        Cure(form="power", values={"prop_sd": 0.3, "power": 0.6}),
        lambda y, f: stats.norm.pdf(y, f, 0.3 * f**0.6).prod(),
    ),
    "log": (
        Cure(form="proportional", scale="log", values={"prop_sd": 0.13}),
        lambda y, f: stats.lognorm.pdf(y, 0.13, scale=f).prod(),
    ),
    "boxcox": (
        Cure(form="constant", scale="boxcox", values={"sd": 0.4, "lambda": 0.5}),
        lambda y, f: (
            stats.norm.pdf(special.boxcox(y, 0.5), special.boxcox(f, 0.5), 0.4) / np.sqrt(y)
        ).prod(),
    ),
}


def by_quadrature(density, frame):
    grid = np.linspace(-6, 6, 121)
    each = (own["DV"].to_numpy() for own in frame.partition_by("ID"))
    logs = (
        np.log(integrate.trapezoid([density(y, LEVEL + eta) for eta in grid] * stats.norm.pdf(grid), grid))
        for y in each
    )
    return -2 * sum(logs)


def of_one_effect():
    return ruvcheck.Model(
        lambda eta, _: LEVEL + eta[:, 0], omega=[1.0], error=ruvcheck.ErrorModel("additive", add_sd=1)
    )


@pytest.mark.parametrize(("cure", "density"), DENSITIES.values(), ids=DENSITIES)
def test_sampling_agrees_with_quadrature(cure, density):
    expected = by_quadrature(density, ONE_EFFECT) - 60 * np.log(2 * np.pi)
    assert sampled(bound(ONE_EFFECT, of_one_effect()), cure) == approx(expected, abs=0.25)


def test_a_censored_row_counts_by_its_chance_of_lying_under_the_limit():
    study, limit = bound(ONE_EFFECT, of_one_effect()), 8.5
    censored = study.model.y < limit
    study = replace(study, model=replace(study.model, censored=censored, limit=np.full(60, limit)))

    def density(y, f, sd):
        return np.where(y < limit, stats.norm.cdf(limit, f, sd), stats.norm.pdf(y, f, sd))

    expected = by_quadrature(over_sd(density, 0.3), ONE_EFFECT) - (~censored).sum() * np.log(2 * np.pi)
    assert censored.sum() > 5
    assert sampled(study, Cure(values={"subject_sd": 0.3})) == approx(expected, abs=0.25)


def test_simulated_errors_have_the_correlation_of_their_gap():
    study = bound(ONE_EFFECT, of_one_effect())
    model = cured(study.model, parts_of(study), {study.endpoints[0].name: Cure(values={"half_life": 2.0})})
    lanes = model.subjects.repeated(1000)
    y, _, eta = simulate(model, lanes, np.random.default_rng(0))
    covariance = np.cov((y - model.at(lanes, eta)[0]).reshape(-1, 4).T)
    np.testing.assert_allclose(covariance[0], 0.5 ** (np.arange(4) / 2), atol=0.03)


def test_a_refit_of_a_linear_model_reaches_the_maximum_of_the_likelihood():
    def objective(x):
        sd, half_life, *omega = np.exp(x[2:])
        return exact(lambda own: sd**2 * correlated(own, half_life), x[:2], np.array(omega))

    best = optimize.minimize(objective, [0, 0, 0, -2, 1, 0], options={"gtol": 1e-2})
    study = bound()
    parts, cures = (
        parts_of(study),
        {study.endpoints[0].name: Cure(values={"half_life": np.exp(best.x[3] + 1)})},
    )
    found = fit(evaluate(study.model, parts, cures, None), parts)
    assert found.converged
    assert found.objective == approx(best.fun, abs=0.05)
    assert np.diag(found.plain.omega) == approx(np.exp(best.x[4:]), rel=0.05)


def test_a_refit_falls_as_far_as_that_of_the_independent_fitter():
    study = fitted_study("rich", "combined")
    start = replace(study.fit.model, error=study.true_error)
    theirs = independent_fit(
        replace(study.scenario.fitted, start=start, error_terms=("add_sd", "prop_sd")), study.data
    )
    model = ruvcheck.Model(study.predict, omega=study.omega, error=ruvcheck.ErrorModel(**study.error_model))
    ours = ruvcheck.refit(study.frame, model=model, only="combined")
    assert ours.steps[0].candidates[0].fall == approx(study.fit.objective - theirs.objective, abs=0.1)
    assert ours.final.parameters["add_sd"] == approx(theirs.model.error.add_sd, rel=0.03)


@given(
    st.floats(-5, 5),
    st.sampled_from([np.inf, 0.0, 0.01, 3.0]),
    st.sampled_from([np.inf, 0.5, 1e6]),
    st.floats(-8, 8),
)
def test_a_parameter_starts_where_it_is_and_stays_within_its_bounds(value, below, above, x):
    parameter = Parameter("", value, True, value - below, value + above)
    assert moved(parameter, 0.0) == approx(value, abs=1e-5)
    assert parameter.lower < moved(parameter, x) < parameter.upper


def test_the_errors_of_many_like_subjects_do_not_add_up():
    """A narrow ridge has the same direction in every subject, which must not meet the same points."""
    points = t_points(48, 4000, 2, np.random.default_rng(0))
    share = (np.abs(np.arctan(points[..., 1] / points[..., 0])) < 0.02).mean()
    assert share == approx(0.04 / np.pi, rel=0.1)


def test_a_model_on_the_log_scale_has_the_objective_function_of_the_measured_one():
    error = ruvcheck.ErrorModel("additive", add_sd=0.13, transform="log")
    model = ruvcheck.Model(lambda eta, _: LEVEL * np.exp(eta[:, 0] / 10), omega=[1.0], error=error)
    mode = (pl.col("DV") / LEVEL).log().mean().over("ID") / (1 + 0.13**2 / 4 / 0.01)
    done = ruvcheck.refit(ONE_EFFECT.with_columns(IPRED=LEVEL * mode.exp()), model=model, only="none")
    logs = np.log(ONE_EFFECT["DV"].to_numpy())
    density = stats.multivariate_normal([np.log(LEVEL)] * 4, 0.01 + 0.13**2 * np.eye(4)).logpdf(
        logs.reshape(-1, 4)
    )
    assert done.objective == approx(-2 * (density.sum() - logs.sum()) - 60 * np.log(2 * np.pi), abs=0.01)
