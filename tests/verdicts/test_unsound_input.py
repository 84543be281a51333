"""Rows that are no evidence, rounded keys, and residuals that cannot bear a finding."""

import numpy as np
import polars as pl
import pytest
from nonmem.made_up import table_text
from verdicts.linear import kinds

import ruvcheck
from benchmarks.validation.studies import fitted_study
from ruvcheck.app import demo
from ruvcheck.core.errors import InputError


@pytest.fixture(scope="module")
def fit():
    """A correct model's table."""
    return demo.REFITTED.table(demo.simulate()).drop("SAMPLING")


def judged(source, **options):
    return ruvcheck.diagnose(source, **options).endpoint()


def summaries(result):
    return [(stratum.upper, stratum.observation) for stratum in result.strata]


def with_zeros(fit, **values):
    zeros = fit.unique("ID").with_columns(pl.exclude("ID") * 0).with_columns(**values)
    return pl.concat([zeros, fit]).sort("ID", maintain_order=True)


def tabled(tmp_path, frame):
    (tmp_path / "sdtab1").write_text(table_text(frame))
    return tmp_path / "sdtab1"


def test_zeros_before_the_dose_change_nothing_but_the_count(fit):
    plain, padded = judged(fit), judged(with_zeros(fit))
    assert (summaries(padded), padded.status) == (summaries(plain), "clear")
    assert padded.excluded == {"zero before any dose": 100}
    assert "bias a fit that kept them" in padded.cautions[0].message


@pytest.mark.parametrize(
    ("columns", "dose_row"),
    [
        (("CWRES", "PRED"), {}),
        (("CWRES", "PRED"), {"PRED": 3.0}),
        (("IWRES", "IPRED"), {}),
        (("IWRES", "IPRED"), {"IPRED": 3.0, "IWRES": -10.0}),
    ],
)
def test_dose_rows_are_found_without_event_columns_or_dv(tmp_path, fit, columns, dose_row):
    table = with_zeros(fit, **dose_row).with_columns(CWRES="IWRES").select("ID", "TIME", *columns)
    result = judged(tabled(tmp_path, table))
    assert (result.n_observations, result.excluded) == (len(fit), {"dose or MDV=1": 100})


def test_bolus_rows_are_found_in_a_plain_table(fit):
    assert summaries(judged(with_zeros(fit, IPRED=3.0, PRED=3.0, IWRES=-9.0))) == summaries(judged(fit))


def test_a_subject_without_a_dose_comes_before_any_error_model(fit):
    first = pl.col("ID") == 1
    table = fit.with_columns(
        pl.when(first).then(0.0).otherwise(pl.col(name)).alias(name) for name in ("PRED", "IPRED")
    )
    result = judged(table.with_columns(IWRES=pl.when(first).then(pl.col("DV") / 0.5).otherwise("IWRES")))
    assert "subject 1 has observations but no dose" in result.verdict
    assert result.status != "clear" and result.suggestion is None and "Mend the data" in result.next_steps[0]


def test_a_declared_term_that_adds_nothing_has_collapsed(fit):
    options = {"error": "combined2", "add_sd": 0.2}
    assert "error_term" in kinds(judged(fit.drop("IWRES"), prop_sd=1e-9, **options).cautions)
    assert "error_term" not in kinds(judged(fit.drop("IWRES"), prop_sd=0.05, **options).cautions)


def test_rounded_ids_are_parted_where_time_starts_again(tmp_path, fit):
    table = fit.with_columns(pl.col("ID") + 101_000)
    result = judged(tabled(tmp_path, table))
    assert result.n_subjects == 100 and "rounded_ids" in kinds(result.cautions)
    with pytest.raises(InputError, match="cannot be parted"):
        judged(tabled(tmp_path, table.drop("TIME")))


@pytest.mark.parametrize("key", ["NUM", "ID"])
def test_a_rounded_key_joins_nothing(tmp_path, fit, key):
    data = fit.with_row_index("NUM", 1).with_columns(pl.col(key) + 123_000, SEX=pl.col("ID") % 2)
    table = tabled(tmp_path, data.drop("SEX", *["ID"] * (key == "NUM")))
    with pytest.raises(InputError, match=f"{key}, which the fit's table has rounded"):
        judged(table, data=data.select("NUM", "ID", "SEX"), by="SEX")
    by_position = judged(table, data=data.select("ID", "SEX"), data_key="row", by="SEX")
    assert len(by_position.groups) == 2


@pytest.mark.parametrize(
    ("form", "power", "reading"), [("combined1", 1, "combined2,"), ("combined2", 2, "taken as variances")]
)
def test_a_declared_model_that_is_not_the_tables_gets_no_finding(fit, form, power, reading):
    error = demo.REFITTED.error
    result = judged(fit, error=form, add_sd=error.add_sd**power, prop_sd=error.prop_sd**power)
    assert result.status == "undecided" and reading in result.cautions[0].message


def test_a_declared_model_overrules_a_column_that_the_data_contradict(fit):
    error = demo.REFITTED.error
    summed = fit.with_columns(
        IWRES=(pl.col("DV") - pl.col("IPRED")) / (error.add_sd + error.prop_sd * pl.col("IPRED"))
    )
    result = judged(summed, error="combined2", add_sd=error.add_sd, prop_sd=error.prop_sd)
    assert (result.status, result.findings) == ("alarm", ())


def test_half_the_limit_in_place_of_low_values_is_no_measurement(fit):
    low = fit["DV"] < 0.4
    result = judged(fit.with_columns(DV=pl.when(low).then(0.2).otherwise("DV")))
    assert result.excluded == {"censored": low.sum()} and not result.findings


def test_an_abrupt_end_is_taken_as_a_limit_and_a_natural_one_is_not():
    def limit(design):
        return judged(fitted_study(design).frame).observations.get_column("limit", default=None)

    assert limit("dropped")[0] == fitted_study("dropped").frame["DV"].min() and limit("scattered") is None


def test_small_errors_at_the_low_end_are_not_taken_for_a_limit():
    rng = np.random.default_rng(0)
    f = rng.uniform(1, 100, 600)
    error = 0.1 * f * rng.standard_normal(600)
    table = {"ID": np.arange(600) // 6, "DV": f + error, "PRED": f, "IPRED": f, "IWRES": error / error.std()}
    result = judged(table)
    assert "variance_overestimated" in kinds(result.findings) and "censored" not in kinds(result.cautions)


def test_population_residuals_are_only_described_in_strata_of_ipred():
    table = fitted_study("three_times").frame.drop("IWRES")
    assert judged(table, stratify_by="IPRED").status == "undecided"
    assert judged(table.drop("PRED")).status == "clear"


def test_only_nonmems_cwres_are_known_to_be_decorrelated(tmp_path):
    rng = np.random.default_rng(1)
    shared = 0.8 * np.repeat(rng.standard_normal(100), 8) + 0.6 * rng.standard_normal(800)
    table = pl.DataFrame({"ID": np.arange(800) // 8, "TIME": np.arange(800) % 8, "CWRES": shared})
    assert not judged(table).findings
    assert "autocorrelation" in kinds(judged(tabled(tmp_path, table)).findings)


@pytest.mark.parametrize("seed", range(4))
def test_cwres_of_a_correct_model_with_heavy_tails_get_no_finding(seed):
    assert not judged(fitted_study("student_t3", seed=seed).frame, iwres="CWRES").findings


def test_the_cure_for_unwritten_residuals_is_named(tmp_path, fit):
    table = fit.select(
        "ID", "TIME", "DV", "PRED", MDV=0, CWRES=pl.when(pl.col("ID") > 30).then("IWRES").otherwise(0)
    )
    result = judged(tabled(tmp_path, table))
    assert result.status != "clear" and "MDVRES=1" in result.cautions[0].message
    with pytest.raises(InputError, match="MDVRES=1"):
        judged(tabled(tmp_path, table.with_columns(CWRES=0)))


def test_a_table_does_not_claim_that_no_form_would_do_better():
    rng = np.random.default_rng(2)
    pred = np.tile([1.0, 2, 4, 8, 16], 200)
    z = rng.standard_normal(1000) * np.where(pred == 4, 1.8, 0.7)
    suggestion = judged(
        {"ID": np.arange(1000) // 5, "DV": pred * (1 + z / 10), "PRED": pred, "IPRED": pred, "IWRES": z}
    ).suggestion
    assert suggestion.form == "combined2" and "only a refit can tell" in suggestion.message


def test_a_continuous_column_is_grouped_by_quartiles_and_codes_are_not(fit):
    table = fit.with_columns(WT=50 + pl.col("ID") / 2, SITE=pl.col("ID") % 20)
    groups = judged(table, by="WT").groups
    assert [group.name[0] for group in groups] == ["≤", "5", "6", ">"]
    assert all(abs(group.overall.n_observations - len(fit) / 4) < 12 for group in groups)
    assert len(judged(table, by="SITE").groups) == 20


@pytest.mark.parametrize("nu", [3, 6])
@pytest.mark.parametrize("by_scale", [False, True])
def test_a_column_is_read_by_the_sd_or_the_scale_of_t_as_its_spread_shows(nu, by_scale):
    t = np.random.default_rng(3).standard_t(nu, 3000)
    z = t / np.sqrt(nu / (nu - 2))
    result = judged({"ID": np.arange(3000) // 6, "IWRES": t if by_scale else z}, t_df=nu)
    assert result.overall.observation.variance == pytest.approx(z.var(ddof=1)) and not result.findings
