"""For each tuned rule, a study that is judged rightly with it and wrongly without it."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from verdicts import linear

import ruvcheck
from benchmarks.validation import designs
from benchmarks.validation.judge import diagnose
from benchmarks.validation.studies import fitted_study
from ruvcheck.app.sources import read_study
from ruvcheck.checks import suggestion
from ruvcheck.checks.candidates.contest import Score
from ruvcheck.checks.candidates.proposals import Proposal
from ruvcheck.checks.candidates.ranking import Ranking
from ruvcheck.checks.findings import causes
from ruvcheck.core import tuning
from ruvcheck.core.settings import Settings
from ruvcheck.stats.error_fits import Fitted
from ruvcheck.tables.options import ReadOptions

RIGHT = {
    "correct": set(),
    "heavy_tails": {"heavy_tails"},
    "autocorrelation": {"autocorrelation"},
}


def kinds(endpoint):
    """Of the findings in the residuals."""
    return {finding.kind for finding in endpoint.findings if finding.marked}


@pytest.mark.parametrize(
    ("rule", "off", "reference", "design", "misfit", "seed"),
    [
        ("UNKNOWN_DESIGN", 1, "replay", "dropped", "correct", 8),
        ("TABLE_PER_PROPORTIONAL", 0, "table", "scattered", "correct", 82),
        ("TABLE_MEAN_ROOM", 0, "table", "large_omega", "correct", 108),
        ("TABLE_LOW_SKEW", 0, "table", "scattered", "correct", 46),
        ("CWRES_PER_NONLINEARITY", 0, "unit", "large_omega", "correct", 17),
        ("CWRES_HEAVY_SHORTFALL", 0, "unit", "student_t3", "correct", 0),
        ("CWRES_LOW_VARIANCE", 0, "unit", "student_t3", "correct", 8),
        ("CORRELATION_AS_SPREAD", 0, "table", "rich", "autocorrelation", 24),
        ("CONFIRMING_LEVEL", 0.05, "table", "small", "correct", 110),
    ],
)
def test_on_a_fitted_study(monkeypatch, rule, off, reference, design, misfit, seed):
    study = fitted_study(design, misfit, seed=seed)
    assert kinds(diagnose(study, reference)) == RIGHT[misfit]
    monkeypatch.setattr(tuning, rule, off)
    assert kinds(diagnose(study, reference)) != RIGHT[misfit]


@pytest.mark.parametrize(
    ("rule", "off", "design", "misfit", "seed", "cause"),
    [
        ("HELD_SHARE", 0, "troughs", "additive", 0, "additive"),
        ("RARER", {}, "three_times", "missing_additive", 2, "combined"),
        ("THIN", 1e-9, "three_times", "additive", 0, "additive"),
    ],
)
def test_on_the_cause_of_a_fitted_study(monkeypatch, rule, off, design, misfit, seed, cause):
    study = fitted_study(design, misfit, seed=seed)
    assert diagnose(study, "replay").cause.name == cause
    monkeypatch.setattr(tuning, rule, off)
    assert diagnose(study, "replay").cause.name != cause


@pytest.mark.parametrize(
    ("rule", "off", "name"),
    [("HEAVY_DF", 1e9, "student_t"), ("CHANGED_ROWS", 0, "power"), ("SKEW", 0, "transform")],
)
def test_a_candidate_that_changes_next_to_nothing_does_not_matter(monkeypatch, rule, off, name):
    def matters():
        result = linear.judged(linear.study(300), "replay", replicates=5)
        return next(one.matters for one in result.candidates if one.name == name)

    assert not matters()
    monkeypatch.setattr(tuning, rule, off)
    assert matters()


def test_heavy_tails_are_not_found_as_a_wrong_variance_too(monkeypatch):
    study = fitted_study("rich", "heavy_tails", seed=1)
    assert kinds(diagnose(study, "replay")) <= {"heavy_tails"}
    monkeypatch.setattr(tuning, "NOISIER", 1e9)
    assert "variance_overestimated" in kinds(diagnose(study, "replay"))


def test_a_trend_at_one_end_is_seen(monkeypatch):
    study = fitted_study("rich", "missing_additive", seed=7)
    assert "variance_trend" in kinds(diagnose(study, "replay"))
    monkeypatch.setattr(tuning, "END_WIDTHS", (1e3,))
    assert "variance_trend" not in kinds(diagnose(study, "replay"))


def test_a_right_fixed_error_model_is_not_faulted_by_one_of_many_forms(monkeypatch):
    frame = linear.study(60, seed=64)
    assert not linear.judged(frame, "replay").findings
    monkeypatch.setattr(tuning, "FIXED_TRIES", 1)
    assert linear.judged(frame, "replay").findings


def test_a_gain_that_chance_would_give_ranks_no_further_term_first(monkeypatch):
    forms = (("additive", 0, 20.0), ("combined", 1, 22.5))
    simple, larger = (Score(Proposal(name, None, df), None, None, gain) for name, df, gain in forms)
    assert simple.merit > larger.merit
    monkeypatch.setattr(tuning, "PER_PARAMETER", 2)
    assert simple.merit < larger.merit


def test_with_many_effects_a_gain_that_may_be_noise_is_checked_on_more_draws(monkeypatch):
    rng, subjects, rows = np.random.default_rng(0), 1000, 6
    design = rng.standard_normal((rows, 5)) / 3
    errors = rng.standard_normal((subjects, rows)) * np.where(np.arange(subjects) % 2, 1.04, 0.96)[:, None]
    y = rng.standard_normal((subjects, 5)) @ design.T + errors
    fitted = y @ np.linalg.solve(design @ design.T + np.eye(rows), design @ design.T)
    subject, time = np.divmod(np.arange(y.size), rows)
    frame = pl.DataFrame(
        {"ID": subject, "TIME": time, "SITE": subject % 2, "DV": y.ravel(), "IPRED": fitted.ravel()}
    )
    error = ruvcheck.ErrorModel("additive", add_sd=1)
    model = ruvcheck.Model(
        lambda eta, data: (eta * design[data["TIME"]]).sum(axis=1), omega=[1] * 5, error=error
    )

    def draws():
        study = read_study(frame, ReadOptions(), model)
        with np.errstate(all="ignore"):
            return len(
                Ranking(
                    study, study.endpoints[0].name, Settings(thresholds={"ratio": 1.1}), ["group"]
                ).lead.score.best.weights
            )

    checked = draws()
    monkeypatch.setattr(tuning, "GAIN_PER_NOISE", 0)
    assert checked > 3 * draws()


def test_an_sd_far_from_its_optimum_counts_as_fixed(monkeypatch):
    frame, model = linear.study(sd=0.7), linear.model(0.7)
    assert linear.judged(frame, "replay", model=model).cause.name == "additive"
    monkeypatch.setattr(tuning, "OFF_OPTIMUM", 1e9)
    assert linear.judged(frame, "replay", model=model).cause is None


def test_an_offset_within_its_noise_counts_as_explained(monkeypatch):
    z = np.resize([1.2, -0.8], 40)
    assert causes._is_centred(z, 0.2)
    monkeypatch.setattr(tuning, "CENTRED_ERRORS", 0)
    assert not causes._is_centred(z, 0.2)


def test_a_verdict_near_its_threshold_gets_more_replicates_and_a_caution(monkeypatch):
    frame = linear.study(disturb=lambda errors, frame, rng: errors + 0.4 * (frame["PRED"] > 34).to_numpy())
    offset = linear.judged(frame, "replay").strata[-1].observation.offset.estimate
    near = linear.judged(frame, "replay", thresholds={"mean": abs(offset), "false_alarm": 0.5, "ratio": 3})
    assert (near.replay.replicates, "borderline" in linear.kinds(near.cautions)) == (100, True)
    monkeypatch.setattr(tuning, "BORDERLINE", 1)
    monkeypatch.setattr(tuning, "MORE_REPLICATES", 0)
    near = linear.judged(frame, "replay", thresholds={"mean": abs(offset), "false_alarm": 0.5, "ratio": 3})
    assert (near.replay.replicates, "borderline" in linear.kinds(near.cautions)) == (50, False)


def test_opposite_offsets_are_no_excess_of_spread(monkeypatch):
    rng = np.random.default_rng(0)
    pred = np.repeat([1.0, 2, 3, 4, 5], 200)
    z = rng.standard_normal(1000) + np.where(pred > 2, 0.6, -0.9)
    frame = pl.DataFrame({"ID": np.tile(np.arange(200), 5), "PRED": pred, "NPDE": z}).sort("ID", "PRED")
    assert "variance_underestimated" not in kinds(ruvcheck.diagnose(frame).endpoint())
    monkeypatch.setattr(tuning, "OFFSET_SHARE", 1)
    assert "variance_underestimated" in kinds(ruvcheck.diagnose(frame).endpoint())


def test_large_effects_under_an_additive_error_are_no_excess(monkeypatch):
    model = replace(designs.oral(designs.ResidualError(add_sd=0.05)), omega=designs.omega_of(0.8, 0.7, 0.8))
    # The name seeds the study.
    monkeypatch.setitem(designs.DESIGNS, "w3", designs.Design("", model, 150, designs.SIX_TIMES))
    study = fitted_study("w3", seed=8)
    assert not kinds(diagnose(study, "table"))
    monkeypatch.setattr(tuning, "TABLE_UPWARD_BIAS", 0)
    assert kinds(diagnose(study, "table"))


def test_one_wild_observation_leaves_no_clear_verdict(monkeypatch):
    z = np.random.default_rng(1).standard_normal(200)
    z[7] = 25
    frame = pl.DataFrame({"ID": np.arange(200) // 5, "PRED": np.tile([1.0, 2, 3, 4, 5], 40), "NPDE": z})
    assert ruvcheck.diagnose(frame).endpoint().status == "undecided"
    monkeypatch.setattr(tuning, "SWAMPED", np.inf)
    assert ruvcheck.diagnose(frame).endpoint().status != "undecided"


def test_no_verdict_where_the_effects_absorb_every_residual(monkeypatch):
    y = np.random.default_rng(0).normal(10, 1, 200)
    frame = pl.DataFrame({"ID": np.arange(200), "DV": y, "IPRED": 10 + (y - 10) / 1.0004})
    model = ruvcheck.Model(
        lambda eta, data: 10 + eta[:, 0], omega=[1.0], error=ruvcheck.ErrorModel(form="additive", add_sd=0.02)
    )
    assert ruvcheck.diagnose(frame, model=model).endpoint().status == "undecided"
    monkeypatch.setattr(tuning, "LEAST_VARIANCE", 1e-300)
    assert ruvcheck.diagnose(frame, model=model).endpoint().status != "undecided"


@pytest.mark.parametrize(
    ("rule", "objectives", "right", "wrong"),
    [
        ("PER_TERM", (50, 0, -1, 0), "proportional", "combined2"),
        ("POWER_LEAD", (50, 10, 0, -4), "combined2", "power"),
    ],
)
def test_a_small_gain_buys_no_further_term(monkeypatch, rule, objectives, right, wrong):
    terms = {"additive": {"add_sd": 1}, "proportional": {"prop_sd": 0.1}}
    terms |= {"combined2": {"add_sd": 1, "prop_sd": 0.1}, "power": {"prop_sd": 0.1, "power": 0.7}}
    errors = [ruvcheck.ErrorModel(form=form, **values) for form, values in terms.items()]
    fits = list(map(Fitted, errors, objectives))
    assert (
        suggestion._ranked(fits, lambda fit: fit is fits[2] and rule == "POWER_LEAD")[0].error.form == right
    )
    monkeypatch.setattr(tuning, rule, 0)
    assert (
        suggestion._ranked(fits, lambda fit: fit is fits[2] and rule == "POWER_LEAD")[0].error.form == wrong
    )


def test_a_subject_left_in_a_poor_mode_is_judged_at_the_better_one(monkeypatch):
    """Near −1 and 1 the predictions are almost alike, and the first subject's IPRED is at the wrong one."""

    def predict(eta, data):
        return 10 + eta[:, 0] ** 2 + 0.3 * eta[:, 0] * np.asarray(data["TIME"])

    rng, time = np.random.default_rng(0), np.tile(np.linspace(-1, 1, 6), 40)
    y = predict(np.repeat([1.0, *rng.normal(size=39)], 6)[:, None], {"TIME": time}) + rng.normal(0, 0.1, 240)
    grid = np.linspace(-4, 4, 16001)
    curves = predict(grid[:, None, None], {"TIME": time[:6]})
    loss = ((y.reshape(40, 1, 6) - curves) ** 2).sum(axis=2) / 0.01 + grid**2
    loss[0, grid > 0] = np.inf
    frame = pl.DataFrame(
        {"ID": np.arange(240) // 6, "TIME": time, "DV": y, "IPRED": curves[loss.argmin(axis=1)].ravel()}
    )
    model = ruvcheck.Model(predict, omega=[1.0], error=ruvcheck.ErrorModel(form="additive", add_sd=0.1))
    mended = ruvcheck.diagnose(frame, model=model).endpoint().overall.observation.ratio.estimate
    monkeypatch.setattr(tuning, "OTHER_MODE", np.inf)
    assert ruvcheck.diagnose(frame, model=model).endpoint().overall.observation.ratio.estimate > mended + 0.1


def test_the_ratio_from_a_table_has_room_to_fall_where_effects_are_large(monkeypatch):
    study = fitted_study("large_omega")
    wide = diagnose(study, "table").strata[0].observation.ratio
    monkeypatch.setattr(tuning, "TABLE_PER_NONLINEARITY", 0)
    assert diagnose(study, "table").strata[0].observation.ratio.high < wide.high - 0.02
