import numpy as np
import polars as pl
import pytest
from pytest import approx
from verdicts import linear
from verdicts.linear import evaluated, judged, kinds, study

import ruvcheck


def ratios(result):
    return [stratum.observation.ratio.estimate for stratum in result.strata]


@pytest.fixture(scope="module")
def sparse():
    return study(3000, 3)


def test_the_best_reference_is_chosen(sparse):
    cases = {
        "table": (sparse, {}),
        "bound": (sparse.drop("PRED"), {}),
        "unit": (sparse.rename({"IWRES": "CWRES"}), {}),
        "replay": (sparse.head(300), {"model": linear.model()}),
    }
    for name, (frame, options) in cases.items():
        result = ruvcheck.diagnose(frame, **options).endpoint()
        assert (result.reference, result.stratified_by) == (
            name,
            "PRED" if name in ("table", "unit") else "IPRED",
        )
    assert "Add PRED" in ruvcheck.diagnose(sparse.drop("PRED")).endpoint().sharpen


@pytest.mark.parametrize("reference", ["table", "replay"])
def test_shrinkage_is_allowed_for(sparse, reference):
    result = judged(sparse, reference)
    assert result.overall.observation.variance < 0.55
    assert ratios(result) == approx([1] * 5, abs=0.15)
    assert not result.findings
    assert "variance_overestimated" in kinds(judged(sparse, "unit").findings)


def test_the_table_ratio_is_its_formula():
    frame = study()
    z, pred, ipred = (frame[name].to_numpy() for name in ("IWRES", "PRED", "IPRED"))
    by_hand = np.cov(z, z + np.log(ipred / pred) * ipred)[0, 1]
    assert judged(frame, "table").overall.observation.ratio.estimate == approx(by_hand)


def test_replay_expects_the_closed_form_shrinkage():
    # With one effect of variance 1 and two rows of variance 1, E[z²] = 1 − 1/3.
    rng = np.random.default_rng(0)
    dv = rng.normal(size=(500, 1)) + rng.normal(size=(500, 2))
    ipred = np.repeat(dv.sum(axis=1) / 3, 2)
    frame = pl.DataFrame({"ID": np.repeat(np.arange(500), 2), "DV": dv.ravel(), "IPRED": ipred})
    error = ruvcheck.ErrorModel("additive", add_sd=1)
    model = ruvcheck.Model(lambda eta, data: eta[:, 0], omega=[1], error=error, fixed="all")
    result = ruvcheck.diagnose(frame, model=model).endpoint()
    expected = result.overall.observation.expected
    assert (expected.mean, expected.variance) == approx((0, 2 / 3), abs=0.015)
    assert (result.replay.unconverged, result.replay.conditioned) == (0, False)


def test_replay_is_seeded():
    first, again, other = (judged(study(), "replay", seed=seed) for seed in (5, 5, 6))
    assert first == again
    assert ratios(other) != ratios(first)
    assert ratios(other) == approx(ratios(first), abs=0.05)


@pytest.mark.parametrize("fixed", ["error", ()])
def test_a_wrong_fixed_scale_shows_even_if_it_is_called_estimated(fixed):
    result = judged(study(sd=0.7), "replay", model=linear.model(0.7, fixed=fixed))
    assert ("variance_underestimated", None) in [
        (finding.kind, finding.stratum) for finding in result.findings
    ]
    assert (result.suggestion.form, result.suggestion.add_sd) == ("additive", approx(1, rel=0.1))
    assert result.suggestion.gain > 50


def test_a_model_that_misses_ipred_is_not_trusted():
    def wrong(eta, data):
        return linear.predict(eta, data) + 3 * (data["ID"] == 17) * (data["TIME"] > 5)

    model = ruvcheck.Model(wrong, omega=linear.OMEGA, error=ruvcheck.ErrorModel("additive", add_sd=1))
    result = ruvcheck.diagnose(study(), model=model).endpoint()
    assert result.reference == "table"
    assert "does not reproduce IPRED: at subject 17" in result.sharpen


@pytest.mark.parametrize("omega", [[-1, 1], [[1, 2], [2, 1]], [[1, 0.5], [0, 1]], [], "wide", [0, 0]])
def test_omega_must_be_a_covariance(omega):
    with pytest.raises(ruvcheck.InputError, match="positive definite"):
        ruvcheck.Model(linear.predict, omega=omega, error=ruvcheck.ErrorModel("additive", add_sd=1))


def test_one_model_serves_two_endpoints():
    frame = study().with_columns(DVID=pl.int_range(pl.len()) % 2 + 1)
    errors = {name: ruvcheck.ErrorModel("additive", add_sd=1) for name in ("1", "2")}
    model = ruvcheck.Model(linear.predict, omega=linear.OMEGA, error=errors)
    result = ruvcheck.diagnose(frame, model=model)
    assert [(e.name, e.reference, e.n_observations) for e in result.endpoints] == [
        ("1", "replay", 400),
        ("2", "replay", 400),
    ]
    one = ruvcheck.diagnose(frame, model=model, endpoint="2")
    assert [(e.name, e.reference) for e in one.endpoints] == [("2", "replay")]


def test_replay_from_the_users_own_simulations_agrees_with_ours():
    frame, rng = study(), np.random.default_rng(1)
    copies = []
    for number in range(1, 21):
        eta = (rng.normal(size=(100, 2)) * np.sqrt(linear.OMEGA))[frame["ID"].to_numpy() - 1]
        dv = linear.predict(eta, {"TIME": frame["TIME"].to_numpy()}) + rng.normal(size=len(frame))
        copies.append(evaluated(frame.with_columns(DV=dv)).with_columns(REP=number))
    theirs = ruvcheck.diagnose(frame, simulations=pl.concat(copies)).endpoint()
    assert (theirs.reference, theirs.replay.replicates) == ("replay", 20)
    assert ratios(theirs) == approx(ratios(judged(frame, "replay")), abs=0.08)


def test_draws_restore_the_targets_and_are_not_extra_observations():
    frame, rng = study(400, 3), np.random.default_rng(1)
    draws = [evaluated(frame, rng=rng).with_columns(DRAW=number) for number in range(1, 9)]
    result = judged(frame, "draws", draws=pl.concat(draws))
    summary = result.overall.observation
    assert (result.n_observations, summary.variance) == (1200, approx(frame["IWRES"].var()))
    assert summary.ratio.estimate == approx(pl.concat(draws)["IWRES"].var(), rel=0.005)
    assert (
        summary.ratio.high - summary.ratio.low > 0.99 * 2 * 1.96 * np.sqrt(2 / 1200) * summary.ratio.estimate
    )
    assert not result.findings


def test_strata_of_dv_are_only_described_except_under_replay(sparse):
    frame = study(400).filter(pl.col("TIME") < 11)
    described = ruvcheck.diagnose(frame, stratify_by="DV").endpoint()
    assert (described.status, described.findings) == ("undecided", ())
    assert judged(frame, "replay", stratify_by="DV").status == "clear"
    assert ruvcheck.diagnose(sparse, stratify_by="IPRED").endpoint().reference == "bound"


@pytest.mark.parametrize("factor", [0.1, 3.0])
def test_a_column_off_scale_is_no_fault_of_the_error_model(factor):
    result = ruvcheck.diagnose(study().with_columns(pl.col("IWRES") * factor)).endpoint()
    assert (result.findings, kinds(result.cautions), result.status) == ((), {"residual_scale"}, "undecided")
    assert ("Fixed parameters" in result.cautions[0].message) == (factor > 1)


def test_a_reversed_column_is_judged_the_right_way_round():
    frame = study(
        disturb=lambda errors, frame, rng: errors + 1.5 * (np.abs(frame["TIME"].to_numpy() - 5) < 1)
    )
    sound, reverse = judged(frame, "table"), judged(frame.with_columns(-pl.col("IWRES")), "table")
    assert [f.message for f in reverse.findings] == [f.message for f in sound.findings] != []
    assert "sign reversed" in next(c.message for c in reverse.cautions if c.kind == "residual_scale")


def unfitted(size, t_df=None, scale=1.0):
    rng = np.random.default_rng(0)
    ipred = rng.uniform(1, 10, size)
    errors = rng.normal(size=size) if t_df is None else rng.standard_t(t_df, size)
    return pl.DataFrame(
        {
            "ID": np.arange(size) // 5,
            "TIME": np.arange(size) % 5,
            "IPRED": ipred,
            "DV": ipred + scale * errors,
        }
    )


@pytest.mark.parametrize("t_df", [1, 2, 3, 4])
def test_heavy_t_errors_are_judged_by_their_quantile_spread(t_df):
    options = {"error": "additive", "add_sd": 1, "t_df": t_df}
    right, wide = (judged(unfitted(4000, t_df, scale), "unit", **options) for scale in (1, 1.5))
    assert not right.findings
    assert (right.overall.observation.ratio.estimate, wide.overall.observation.ratio.estimate) == approx(
        (1, 2.25), rel=0.1
    )
    assert "variance_underestimated" in kinds(wide.findings)
    assert ("no variance" in right.overall.description) == (t_df <= 2)


def test_truncated_moments_undo_a_known_limit():
    kept = unfitted(20_000).filter(pl.col("DV") > 2.5)
    options = {"error": "additive", "add_sd": 1}
    assert {"mean_offset", "variance_overestimated"} <= kinds(
        judged(kept, "unit", lloq="none", **options).findings
    )
    result = judged(kept, "unit", lloq=2.5, **options)
    lowest = result.strata[0].observation
    assert (lowest.mean > 0.4, lowest.offset.estimate, lowest.ratio.estimate) == (
        True,
        approx(0, abs=0.05),
        approx(1, abs=0.08),
    )
    assert (result.findings, kinds(result.cautions) - {"informative_sampling"}) == ((), {"censored"})


def test_an_unknown_limit_gives_no_finding_in_its_stratum():
    frame = unfitted(20_000).with_columns(
        CENS=(pl.col("DV") < 2.5).cast(int), IWRES=pl.col("DV") - pl.col("IPRED")
    )
    result = judged(frame.drop("DV"), "unit")
    assert result.excluded == {"censored": frame["CENS"].sum()}
    assert result.strata[0].observation.variance < 0.8
    assert not result.findings
    assert "no finding is made there" in result.cautions[0].message


@pytest.mark.parametrize("reference", ["table", "replay"])
def test_the_suggestion_recovers_a_missing_term(reference):
    frame = study(
        200, disturb=lambda errors, frame, rng: errors * np.hypot(0.5, 0.035 * frame["PRED"].to_numpy())
    )
    suggestion = judged(frame, reference).suggestion
    assert suggestion.form == "combined2"
    assert (suggestion.add_sd, suggestion.prop_sd) == approx((0.5, 0.035), rel=0.25)
    assert (suggestion.alternative.form, suggestion.gain is None) == ("power", reference == "table")
    assert ("confirm it by refitting" in suggestion.message) == (reference == "table")
    assert all(
        f"{suggestion.prop_sd:g}" in suggestion.code[program] for program in ("NONMEM", "Monolix", "nlmixr2")
    )


def test_a_limit_that_cuts_every_stratum_leaves_no_verdict():
    frame = unfitted(500).select("ID", IWRES=pl.col("DV") - pl.col("IPRED"), CENS=pl.int_range(500) % 20 == 0)
    assert ruvcheck.diagnose(frame).endpoint().status == "undecided"
    assert "variance_underestimated" in kinds(
        ruvcheck.diagnose(frame.with_columns(pl.col("IWRES") * 1.8)).findings
    )


def test_offsets_of_strata_are_not_an_overall_excess_of_variance():
    frame = unfitted(1000).with_columns(pl.col("DV") + 2 * (pl.col("IPRED") <= 3))
    result = judged(frame, "unit", error="additive", add_sd=1, edges=[3, 6])
    assert result.overall.observation.ratio.low > 1.3
    assert kinds(result.findings) == {"mean_offset"}


def test_rows_dropped_before_the_fit_are_noticed_and_allowed_for():
    kept = evaluated(study(300).filter(pl.col("DV") > 16))
    assert judged(kept, "replay", strata=10, lloq="none").findings
    inferred = judged(kept, "replay", strata=10)
    assert not inferred.findings
    assert "a limit of 16" in next(c.brief for c in inferred.cautions if c.kind == "censored")
    assert not judged(kept, "replay", strata=10, lloq=16).findings


def test_a_subject_that_the_fit_left_short_of_its_mode_is_judged_at_the_mode():
    frame = study()
    stalled = frame.with_columns(pl.col("IPRED") + 4 * (pl.col("ID") == 9))
    result = judged(stalled, "replay")
    assert "subject 9" in result.notes[0]
    assert result.overall.observation.ratio.estimate == approx(
        judged(frame, "replay").overall.observation.ratio.estimate, abs=1e-3
    )


def test_a_model_that_fails_still_lends_its_t_distribution():
    error = ruvcheck.ErrorModel("additive", add_sd=5, t_df=6)
    result = ruvcheck.diagnose(
        study(), model=ruvcheck.Model(linear.predict, omega=[0.1, 0.1], error=error)
    ).endpoint()
    assert (result.reference, result.t_df) == ("table", 6)


def test_a_function_that_fails_gets_one_line():
    model = ruvcheck.Model(
        lambda eta, data: data["DOSE"], omega=[1], error=ruvcheck.ErrorModel("additive", add_sd=1)
    )
    with pytest.raises(ruvcheck.InputError, match="no column DOSE"):
        ruvcheck.diagnose(study(), model=model)


def test_an_effect_below_zero_is_not_taken_for_a_logarithm():
    frame = unfitted(2000).select("ID", IPRED=pl.col("IPRED") - 5, e=pl.col("DV") - pl.col("IPRED"))
    frame = frame.with_columns(DV=pl.col("IPRED") + pl.col("e") * (0.09 + 0.04 * pl.col("IPRED") ** 2).sqrt())
    suggestion = judged(frame, "unit", error="additive", add_sd=0.6).suggestion
    assert (suggestion.add_sd, suggestion.prop_sd) == approx((0.3, 0.2), rel=0.15)
