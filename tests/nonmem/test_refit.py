"""`ruvcheck refit`, from a run to the next control stream."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from nonmem.made_up import fitted_records, objective_of, read, write_run
from pytest import approx

import ruvcheck
from ruvcheck.app.cli import main
from ruvcheck.inference import fit as fitting
from ruvcheck.inference.cured import parts_of

ADDITIVE = "IPRED = F\nW = THETA(4)\nY = IPRED + W*EPS(1)\nIWRES = (DV - IPRED)/W"
UNRUN = dict.fromkeys(("run1_lst", "run1_ext", "sdtab1", "patab1"))


@pytest.fixture(scope="module")
def records():
    return fitted_records(n=30)


@pytest.fixture
def lacking(tmp_path, records, monkeypatch):
    """A control stream without results, whose model lacks the proportional term."""
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path, records, ADDITIVE, **UNRUN)
    return "run1.mod"


def test_the_missing_term_is_added_and_the_next_model_starts_at_its_optimum(lacking, tmp_path, capsys):
    (tmp_path / "next").mkdir()
    assert main(["refit", lacking, "--out", "next/run2.mod", "--json", "fit.json", "--html", "fit.html"]) == 0
    printed, stored = capsys.readouterr().out, json.loads((tmp_path / "fit.json").read_text())
    first, last = stored["steps"][0], stored["steps"][-1]
    assert (stored["reported_objective"], last["chosen"]) == (None, None)
    assert first["chosen"] in ("combined", "power", "proportional")
    assert len(first["candidates"]) >= 7
    for one in first["candidates"]:
        assert one["fall"] == approx(stored["refitted_objective"] - one["objective"])
    assert stored["before"]["endpoints"][0]["findings"]
    assert "The final model: No evidence against" in printed
    assert "Step 2" in (tmp_path / "fit.html").read_text()

    again = ruvcheck.refit("next/run2.mod", only="none")
    assert again.objective == approx(stored["final"]["objective"], abs=0.01)
    assert again.final.objective == approx(again.objective, abs=0.05)
    assert "FILE=sdtab2" in (tmp_path / "next/run2.mod").read_text()


def test_a_run_is_refitted_from_its_own_objective(tmp_path, records):
    done = ruvcheck.refit(write_run(tmp_path, records), only=["AR1", "combined"])
    assert (done.reported_objective, done.objective) == approx((objective_of(records),) * 2, abs=0.01)
    assert done.final.objective == done.refitted_objective < done.objective
    tried = {one.name: one for one in done.steps[0].candidates}
    assert tried["ar1"].converged
    assert not tried["ar1"].supported
    assert tried["combined"].objective is None
    assert "in the model already" in repr(done)
    assert done.table()["name"].to_list() == ["ar1", "combined"]


def test_a_candidate_that_does_not_converge_is_reported_and_not_chosen(lacking, monkeypatch):
    monkeypatch.setattr(fitting, "_ITERATIONS", 1)
    done = ruvcheck.refit(lacking, only="combined")
    assert (done.steps[0].candidates[0].converged, done.steps[0].chosen) == (False, None)
    assert "did not converge" in repr(done)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--only", "ar2"], "--only takes none, or some of additive"),
        (["--only", "none,ar1"], "--only takes none"),
        (["--out", "run1.mod"], "would overwrite the input"),
        (["--out", "study.csv"], "may be an input"),
        (["--out", "nowhere/run2.mod"], "does not exist"),
    ],
)
def test_bad_words_change_nothing(lacking, tmp_path, capsys, words, complaint):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["refit", lacking, *words]) == 2
    assert complaint in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_table_cannot_be_refitted(records):
    with pytest.raises(ruvcheck.InputError, match="cannot be refitted, as it has no model"):
        ruvcheck.refit(records.drop("OBJI"))


def test_zeros_before_the_dose_do_not_drive_the_old_term_to_nothing(lacking, tmp_path, records):
    lines = (tmp_path / "study.csv").read_text().splitlines()
    doses = [line.split(",") for line in lines[1:]]
    rows = [own for row in doses for own in [[*row[:2], "0", "0", *row[4:]]] * (float(row[2]) > 0) + [row]]
    (tmp_path / "study.csv").write_text("\n".join([lines[0], *map(",".join, rows)]) + "\n")
    done = ruvcheck.refit(lacking, only="combined", out="run2.mod")
    assert done.steps[0].chosen == "combined"
    assert ruvcheck.refit("run2.mod", only="none").final.objective == approx(done.final.objective, abs=0.1)


def test_compare_names_the_models_and_says_when_the_data_cannot_separate_them(tmp_path, records):
    def run(name, **how):
        (tmp_path / name).mkdir()
        return write_run(tmp_path / name, records, **how)

    comparison = ruvcheck.compare(run("a"), run("b"))
    assert comparison.changes[0].objective_change == 0
    assert "cannot separate" in comparison.changes[0].message
    assert comparison.results[1].endpoint().error_model.startswith("SD = √(")


@pytest.mark.parametrize(
    ("name", "fall"), [("keizer-run2", 223.9), ("nonmemica-2002", 54.4), ("xtras-run3", 40.4)]
)
def test_a_combined_error_falls_as_far_as_in_nonmem(corpus, name, fall):
    done = ruvcheck.refit(corpus / "nonmem-more" / name, only="combined")
    assert done.steps[0].candidates[0].fall == approx(fall, abs=0.1)


def test_compare_gives_nonmems_fall_and_each_runs_own_verdict(corpus):
    runs = [corpus / "nonmem-more" / name for name in ("xtras-run3", "xtras-run4")]
    comparison = ruvcheck.compare(*runs)
    assert comparison.changes[0].objective_change == approx(-40.35, abs=0.01)
    assert "40 lower, with 1 parameter more." in comparison.changes[0].message
    alone, shared = ruvcheck.diagnose(runs[1]).endpoint(), comparison.results[1].endpoint()
    assert shared.strata[0].upper != alone.strata[0].upper
    assert shared.verdict == alone.verdict
    assert {finding.kind for finding in shared.findings} == {finding.kind for finding in alone.findings}


@pytest.mark.parametrize(
    "name", ["bauer-402-advan3", "bauer-504-infusion", "keizer-iv-wrong-w", "pheno-focei", "warfarin-advan2"]
)
def test_from_a_start_far_away_the_search_reaches_nonmems_optimum(corpus, name):
    study = read(corpus / "nonmem" / name)
    model, rng, parts = study.model, np.random.default_rng(0), parts_of(study)
    factors = [rng.choice([0.7, 1.3]) if parameter.estimated else 1 for parameter in model.parameters]
    start = replace(model.with_values(model.parameters.values * factors), omega=1.3 * model.omega)
    found = fitting.fit(fitting.evaluate(start, parts, {}, None), parts)
    assert (found.converged, found.objective) == (True, approx(study.objective, abs=0.1))


def rewrite(folder, old, new):
    text = (folder / "run1.mod").read_text()
    assert old in text
    (folder / "run1.mod").write_text(text.replace(old, new))


def test_a_model_without_random_effects_is_refitted_by_least_squares(lacking, tmp_path, records):
    rewrite(tmp_path, "*EXP(ETA(1))", "")
    rewrite(tmp_path, "*EXP(ETA(2))", "")
    done = ruvcheck.refit(lacking, only="combined,student_t")
    rows = done.before.endpoint().observations
    mean_square = ((rows["dv"] - rows["ipred"]) ** 2).mean()
    assert done.refitted_objective == approx(len(rows) * (1 + np.log(mean_square)), abs=0.05)
    assert done.steps[0].candidates[0].gain == approx(done.steps[0].candidates[0].fall, abs=0.1)


def test_a_block_of_sigma_stays_a_covariance_matrix(lacking, tmp_path):
    rewrite(tmp_path, "W*EPS(1)", "EPS(1) + F*EPS(2)")
    rewrite(tmp_path, "$SIGMA 1 FIX", "$SIGMA BLOCK(2) 0.01 0.001 0.02")
    done = ruvcheck.refit(lacking, only="none", out="run2.mod")
    sigma = done.final.parameters
    assert sigma["SIGMA(2,1)"] ** 2 <= 1.001 * sigma["SIGMA(1,1)"] * sigma["SIGMA(2,2)"]
    assert ruvcheck.refit("run2.mod", only="none").objective == approx(done.final.objective, abs=0.1)


def test_an_effect_on_the_sd_is_not_offered_twice_and_goes_with_its_error_model(lacking, tmp_path):
    rewrite(tmp_path, "V = THETA(2)*EXP(ETA(2))", "V = THETA(2)")
    rewrite(tmp_path, "W = THETA(4)", "W = THETA(4)*EXP(ETA(2))")
    done = ruvcheck.refit(lacking, only="combined,subject")
    assert [(one.name, one.objective is None) for one in done.steps[0].candidates] == [
        ("combined", False),
        ("subject", True),
    ]
    assert done.steps[0].chosen == "combined"
    assert "OMEGA(2,2)" not in done.final.parameters


def test_a_cure_that_cannot_be_written_is_reported_and_not_chosen(lacking, tmp_path, records):
    noisy = pl.col("ID") % 2 == 0
    wider = pl.when(noisy).then(pl.col("IPRED") + 4 * (pl.col("DV") - pl.col("IPRED"))).otherwise("DV")
    data = records.select(
        "ID",
        "TIME",
        "AMT",
        wider.alias("DV"),
        "WT",
        FLAG=pl.when(noisy).then(pl.lit("x")).otherwise(pl.lit("y")),
    )
    data.write_csv(tmp_path / "study.csv")
    rewrite(tmp_path, "WT FLAG", "WT ASSAY=DROP")
    step = ruvcheck.refit(lacking, only="group", by="ASSAY", out="run2.mod").steps[0]
    assert (step.candidates[0].supported, step.candidates[0].obstacle, step.chosen) == (True, "no_code", None)
