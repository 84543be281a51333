"""Columns whose names mislead, and tables that are not what they seem."""

import numpy as np
import polars as pl
import pytest
from readers.tables import ADD, PROP, Z, assert_is_the_fit, observations, only, read, records, said, written

from ruvcheck.core.errors import InputError

ID, ROW = pl.col("ID"), pl.int_range(pl.len())
SD = (ADD**2 + (PROP * pl.col("IPRED")) ** 2).sqrt()
WITH_CWRES = observations().rename({"IWRES": "CWRES"})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("W", 60 + 2.5 * ID),
        ("SD", pl.col("TIME") // 4 + 1),
        ("SD", ID % 2),
        ("SD", pl.lit(1)),
        ("Z", ID - 4.5),
    ],
)
def test_a_covariate_is_no_residual_and_no_sd(name, values):
    study = read(WITH_CWRES.with_columns(values.alias(name)))
    np.testing.assert_array_equal(study.endpoints[0].z, Z)
    assert study.covariates == (name,)


@pytest.mark.parametrize("column", [{"W": 60 + 2.5 * ID}, {"Z": ID - 4.5}, {"|IWRES|": pl.lit(np.abs(Z))}])
def test_a_lookalike_alone_is_refused(column):
    with pytest.raises(InputError, match="no standardized residual"):
        read(observations().drop("IWRES").with_columns(**column))


def test_true_columns_keep_their_short_names():
    assert_is_the_fit(only(observations().rename({"TIME": "T", "DV": "Y", "IWRES": "Z"})))
    assert_is_the_fit(only(observations().drop("IWRES").with_columns(Z=ID - 4.5, SD=SD)))
    own = 0.8 + ID / 20
    frame = WITH_CWRES.with_columns(DV=pl.col("IPRED") + own * Z, W=own, CWRES=0.5)
    np.testing.assert_allclose(only(frame).z, Z)
    assert only(observations().with_columns(W=60 + 2.5 * ID), sd="W").residual_source == "column W"


@pytest.mark.parametrize(
    ("dropped", "name", "values"),
    [
        ("TIME", "T", ID % 2),
        ("DV", "Y", 2000 + ID),
        ("DV", "Response", pl.lit("CR")),
        ("TIME", "REP", ROW % 5),
        ("TIME", "DRAW", ROW % 5),
        ("PRED", "SIM", ID % 2),
        ("PRED", "CENSORED", ID % 2),
        ("PRED", "Prednisone", ID % 2),
    ],
)
def test_a_covariate_takes_no_role(dropped, name, values):
    study = read(observations().drop(dropped, "IPRED").with_columns(values.alias(name)))
    (endpoint,) = study.endpoints
    np.testing.assert_array_equal(endpoint.z, Z)
    assert study.covariates == (name,)
    assert getattr(endpoint, dropped.lower()) is None


@pytest.mark.parametrize(
    "column",
    [
        {"CMT": pl.Series(["haemolysed", None, None, "late", None] * 8)},
        {"ANALYTE": pl.Series(["Drug", "drug ", "Drug", "DRUG", "Drug"] * 8)},
        {"ANALYTE": pl.Series(["Drug", None, None, None, None] * 8)},
        {"OBSID": ROW % 5 + 1},
        {"AMT": ID % 3 * 50},
        {"AMT": pl.when(ID > 1).then(100)},
    ],
)
def test_what_neither_splits_nor_drops_rows(column):
    assert_is_the_fit(only(observations().with_columns(**column)))


def test_an_amount_may_be_the_observation():
    assert_is_the_fit(only(observations().rename({"DV": "Amount"})))


def test_a_split_by_compartment_between_subjects_is_pointed_out():
    assert said(read(observations().with_columns(CMT=ID % 2 + 1)), "--endpoint-column none")
    assert not said(read(observations().with_columns(CMT=ROW % 2 + 1)), "--endpoint-column none")


def test_an_id_that_does_not_identify_subjects():
    assert_is_the_fit(only(observations().with_columns(Subject=ID, ID=ROW)))
    pooled = observations().with_columns(STUDY=(ID - 1) // 4, ID=(ID - 1) % 4, USUBJID=pl.format("A-{}", ID))
    assert_is_the_fit(only(pooled))
    assert said(read(pooled.drop("USUBJID")), "several values of STUDY")


def test_doses_without_their_flag():
    assert_is_the_fit(only(records().drop("MDV", "RES", "WRES").with_columns(EVID=pl.when(EVID=0).then(0))))
    bare = records().drop("MDV", "EVID", "AMT", "RES")
    assert_is_the_fit(only(bare.rename({"WRES": "CWRES"})))
    assert_is_the_fit(only(bare.drop("WRES")))


def test_two_fits_in_one_table_are_not_pooled():
    other = observations().with_columns(pl.col("IWRES") * 1.1, MODEL=pl.lit("additive"))
    both = pl.concat([other, observations().with_columns(MODEL=pl.lit("combined"))])
    with pytest.raises(InputError, match="stacks several fits"):
        read(both)
    assert_is_the_fit(only(both, replicate="MODEL", subproblem="combined"))


def test_two_periods_are_no_study_and_its_simulation():
    both = pl.concat([observations(seed=rep + 1).with_columns(REP=rep) for rep in (0, 1)])
    with pytest.raises(InputError, match="--replicate none"):
        read(both)
    assert len(only(both, replicate="none").z) == 80


@pytest.mark.parametrize("filler", [None, 0.0])
def test_an_empty_residual_column_gives_way(filler):
    study = read(WITH_CWRES.with_columns(IWRES=filler))
    np.testing.assert_array_equal(study.endpoints[0].z, Z)
    assert said(study, "so CWRES was used")


def test_a_difference_from_pred_is_not_standardized():
    with pytest.raises(InputError, match="is DV − PRED"):
        read(observations().select("ID", "DV", "PRED", resid=pl.col("DV") - pl.col("PRED")))


@pytest.mark.parametrize("logs", [("DV",), ("DV", "PRED"), ("IPRED",), ("IPRED", "PRED")])
def test_predictions_are_put_on_the_scale_of_dv(logs):
    frame = observations().with_columns(DV=pl.col("IPRED") * np.exp(0.2 * Z))
    endpoint = only(frame.with_columns(pl.col(logs).log()))
    h = np.log if "DV" in logs else np.asarray
    np.testing.assert_allclose([endpoint.pred, endpoint.ipred], h(frame["PRED", "IPRED"].to_numpy().T))
    assert (endpoint.logged, endpoint.transform.name) == ((True, "none") if "DV" in logs else (False, "log"))


def test_a_change_from_baseline_need_not_be_a_logarithm():
    frame = observations().with_columns(pl.col("DV", "PRED", "IPRED") / 10 - 0.8)
    assert not only(frame).logged
    assert said(read(frame, lloq=-5), "taken as logarithms")
    assert not only(frame, lloq=-5, transform="none").logged


def test_total_may_be_a_kind_of_concentration(tmp_path):
    frame = observations().select(pl.Series("KIND", ["Total", "Free"] * 20), pl.all())
    assert_is_the_fit(only(written(tmp_path, frame.write_csv() + "Total,,,9,9,9,1\n")))


def test_rows_that_are_commented_out_are_counted(tmp_path):
    frame = observations().select(pl.Series("C", ["#"] * 3 + ["."] * 37), pl.all(), SEX=pl.lit("F"))
    study = read(written(tmp_path, frame.write_csv()))
    np.testing.assert_allclose(study.endpoints[0].z, Z[3:])
    assert said(study, "comments: 3 rows")
