"""The cause is named, and the verdict agrees with itself."""

import json

import numpy as np
import polars as pl
import pytest
from pytest import approx
from verdicts import linear
from verdicts.linear import judged, kinds

import ruvcheck
from benchmarks.validation.judge import diagnose
from benchmarks.validation.sizes import CAUSE_SIZES
from benchmarks.validation.studies import fitted_study
from ruvcheck.checks.candidates import contest
from ruvcheck.core import tuning
from ruvcheck.report.terminal.screen import Screen
from ruvcheck.report.terminal.summary import summary

KINDS = {
    "time": "time_variance",
    "group": "group_variance",
    "subject": "subject_variance",
    "student_t": "heavy_tails",
    "ar1": "autocorrelation",
}


def noisy_early(errors, frame, rng):
    return errors * np.where(frame["TIME"] < 2.5, 2.5, 1)


@pytest.fixture(scope="module")
def early():
    frame = linear.study(disturb=noisy_early, sd=1.5)
    return ruvcheck.diagnose(frame, model=linear.model(1.5))


@pytest.mark.parametrize("name", CAUSE_SIZES)
def test_a_planted_cause_leads_the_verdict_and_is_a_finding_of_its_kind(name):
    result = diagnose(
        fitted_study("rich" if "rich" in CAUSE_SIZES[name] else "six_times", name, seed=1), "replay"
    )
    assert result.cause == result.candidates[0]
    assert (result.cause.name, result.status) == (name, "findings")
    assert result.cause.label in result.verdict
    assert KINDS.get(name, result.cause.explains[0]) in kinds(result.findings) & set(result.cause.explains)
    assert "NONMEM" in result.code


def test_the_cut_and_its_ratio_are_found_and_stored(early, tmp_path):
    cause = early.endpoint().cause
    assert (cause.name, cause.over, cause.df) == ("time", "time", 1)
    assert cause.parameters == approx({"cut": 2.5, "early_ratio": 2.5}, rel=0.15)
    early.save(tmp_path / "result.json")
    stored = json.loads((tmp_path / "result.json").read_text())["endpoints"][0]["candidates"]
    assert {"name", "gain", "df", "supported", "parameters", "explains", "code"} <= stored[0].keys()
    assert ruvcheck.load(tmp_path / "result.json").endpoint().candidates == early.endpoint().candidates
    assert early.tables["candidates"]["name"].to_list() == [one["name"] for one in stored]


def test_the_symptoms_of_one_cause_stand_under_it(early):
    endpoint = early.endpoint()
    assert {"time_variance", "variance_underestimated", "heavy_tails"} <= kinds(endpoint.findings)
    assert set(endpoint.cause.explains) == kinds(endpoint.findings)
    assert "wrong structural model" in " ".join(endpoint.next_steps)
    screen = summary(early, Screen()).splitlines()
    assert len(screen) <= 24
    assert any(line.startswith(endpoint.cause.label) for line in screen[:8])


def test_a_second_cause_is_left_unexplained():
    def both(errors, frame, rng):
        return noisy_early(errors, frame, rng) * np.where(frame["STUDY"] == 1, 1.5, 1)

    result = judged(linear.study(disturb=both, sd=1.9), "replay", model=linear.model(1.9))
    assert result.cause.name == "time"
    assert "group_variance" in kinds(result.findings) - set(result.cause.explains)
    assert "Left unexplained: spread differs between groups" in result.verdict


def test_an_offset_goes_to_the_structural_model_first_and_has_its_mark():
    def bump(errors, frame, rng):
        return errors + 1.5 * frame["TIME"].is_between(4, 6).to_numpy()

    frame = linear.study(disturb=bump, sd=1.15)
    result = ruvcheck.diagnose(frame, model=linear.model(1.15), strata=1)
    assert result.endpoint().structure_first
    rows = [line for line in summary(result, Screen()).splitlines() if line.startswith("time 4")]
    assert len(rows) == 1
    assert "*" in rows[0]


def test_a_large_study_is_sampled_and_its_gain_is_that_of_the_whole(early, monkeypatch):
    monkeypatch.setattr(contest, "MOST_ROWS", 400)
    frame = linear.study(disturb=noisy_early, sd=1.5)
    assert judged(frame, "replay", model=linear.model(1.5)).cause.gain == approx(
        early.endpoint().cause.gain, rel=0.3
    )


def test_a_gain_from_a_change_too_slight_to_matter_is_no_finding():
    def slight(errors, frame, rng):
        return errors * np.where(frame["STUDY"] == 1, 1.04, 0.96)

    result = judged(linear.study(1200, disturb=slight), "replay", model=linear.model(), replicates=5)
    group = next(one for one in result.candidates if one.name == "group")
    assert group.gain > 12
    assert not (group.matters or result.findings)


@pytest.mark.parametrize("reference", ["replay", "table", "bound"])
def test_no_finding_has_an_interval_that_holds_no_effect_and_no_ratio_is_negative(reference):
    sizes = []
    for design, misfit in (
        ("small", "missing_additive"),
        ("troughs", "heavy_tails"),
        ("log_additive", "wrong_power"),
    ):
        for seed in range(2 if reference == "replay" else 12):
            result = diagnose(fitted_study(design, misfit, seed=seed), reference)
            as_ratio = ("estimated", "time_variance", "group_variance", *["trend"] * (reference == "replay"))
            sizes += [(f.size, float(f.kind.endswith(as_ratio))) for f in result.findings if f.size]
            assert all(s.observation.ratio.low >= 0 <= s.observation.ratio.estimate for s in result.strata)
    assert sizes
    assert [size for size, none in sizes if size.low <= none <= size.high] == []


def test_a_ratio_from_a_table_stops_at_zero():
    time = np.tile([1.0, 2, 3, 4], 10)
    z = np.random.default_rng(0).normal(0, 0.9, 40)
    frame = pl.DataFrame({"ID": np.arange(40) // 4, "IWRES": z, "PRED": time - 100})
    frame = frame.with_columns(IPRED=pl.col("PRED") + pl.col("IWRES") * np.where(time > 2, 2, -1.5))
    result = ruvcheck.diagnose(frame.with_columns(DV=pl.col("IPRED") + pl.col("IWRES"))).endpoint()
    assert result.strata[0].observation.ratio.estimate == 0


def test_a_candidate_near_its_level_is_called_borderline_under_any_seed():
    frame = linear.study(
        40, disturb=lambda errors, frame, rng: errors * np.where(frame["STUDY"] == 1, 1.3, 1), sd=1.15
    )
    model = linear.model(1.15)
    p = next(one.p_value for one in judged(frame, "replay", model=model).candidates if one.name == "group")
    limits = {"false_alarm": 0.05 * p / tuning.CANDIDATE_LEVELS["group"]}
    for seed in (1, 2, 3):
        assert "borderline" in kinds(
            judged(frame, "replay", model=model, seed=seed, thresholds=limits).cautions
        )


def test_a_fixed_combined_error_of_the_wrong_size_is_rescaled():
    study = fitted_study("rich", "fixed_too_low", size=0.4)
    cause, fixed = diagnose(study, "replay").cause, study.fit.model.error
    assert (cause.name, cause.df) == ("combined", 1)
    assert cause.parameters == approx({"add_sd": 1.4 * fixed.add_sd, "prop_sd": 1.4 * fixed.prop_sd}, rel=0.1)
