"""Which rows count, for whom, and with what weight."""

import numpy as np
import polars as pl
import pytest
from readers.tables import (
    Z,
    assert_is_the_fit,
    changed,
    nonmem_text,
    observations,
    only,
    read,
    records,
    said,
    written,
)

from ruvcheck.core.errors import InputError


def test_the_least_input_is_a_subject_and_a_residual():
    endpoint = only({"subject": ["b", "a", "b"], "residual": [1.0, 2.0, 3.0]})
    assert (endpoint.subject.tolist(), endpoint.z.tolist(), endpoint.record.tolist()) == (
        [0, 0, 1],
        [1, 3, 2],
        [0, 2, 1],
    )
    assert endpoint.ipred is None
    assert only({"ID": [1], "IWRES": [0.5]}).z.tolist() == [0.5]


def test_every_row_is_counted_once():
    frame = changed(records(), "MDV", [1, 2], 1)
    frame = changed(changed(frame, "EVID", 2, 2), "IWRES", [3, 4], float("inf"))
    endpoint = only(changed(changed(frame, "DV", 5, None), "ID", 7, None))
    assert endpoint.excluded == {"dose": 8, "other event": 1, "MDV=1": 1, "non-finite": 3, "no subject": 1}
    assert len(endpoint.z) + sum(endpoint.excluded.values()) == 48
    np.testing.assert_array_equal(endpoint.z, Z[6:])


def test_a_subject_with_doses_only_is_reported():
    study = read(records().filter((pl.col("ID") != 3) | (pl.col("EVID") == 1)))
    assert len(set(study.endpoints[0].subject)) == 7
    assert said(study, "no observation: 1 subject (3)")


def test_two_observations_at_one_time_are_both_kept():
    np.testing.assert_array_equal(only(observations().with_columns(TIME=1.0)).z, Z)


def test_a_dose_on_every_row_is_a_covariate():
    assert_is_the_fit(only(observations().with_columns(AMT=100)))


def test_placeholder_zeros_are_left_out_and_true_zeros_stay():
    frame = changed(observations(), "IWRES", [0, 1, 2, 3, 4, 5, 10], 0)
    study = read(changed(frame, "DV", 10, frame["IPRED"][10]))
    assert study.endpoints[0].excluded == {"placeholder zero": 6}
    assert (study.endpoints[0].z == 0).sum() == 1
    assert said(study, "1 subject (1): placeholders")
    bare = only({"ID": [1, 1, 1, 2, 2, 3], "IWRES": [0, 0, 0, 0, 0, 1]})
    assert (bare.excluded, bare.z.tolist()) == ({"placeholder zero": 3}, [0, 0, 1])


def test_a_residual_rounded_to_zero_stays():
    frame = observations(60).with_columns(pl.col("IWRES").round(1))
    assert (frame["IWRES"] == 0).sum() > 5
    assert only(frame).excluded == {}


def two_endpoints(column="DVID"):
    second = records(seed=2).filter(MDV=0).with_columns(pl.lit(3).alias(column))
    first = records().with_columns((2 - pl.col("MDV")).cast(pl.Int32).alias(column))
    return pl.concat([first, second]).sort("ID", "TIME", maintain_order=True)


@pytest.mark.parametrize("column", ["DVID", "cmt", "YTYPE"])
def test_endpoints_are_split_among_observations_and_share_the_doses(column):
    first, second = read(two_endpoints(column)).endpoints
    assert (first.name, second.name) == ("2", "3")
    assert first.excluded == second.excluded == {"dose": 8}
    assert_is_the_fit(first)
    np.testing.assert_array_equal(second.z, observations(seed=2)["IWRES"])


def test_a_dosing_compartment_is_no_endpoint():
    assert only(records().with_columns(CMT=2 - pl.col("MDV"))).name == "DV"


def test_an_error_model_belongs_to_one_endpoint():
    model = {"error": "combined2", "add_sd": 0.2, "prop_sd": 0.1}
    with pytest.raises(InputError, match="--endpoint"):
        read(two_endpoints(), **model)
    assert_is_the_fit(only(two_endpoints(), endpoint=2, **model))
    with pytest.raises(InputError, match="choose from 2, 3"):
        read(two_endpoints(), endpoint="PD")
    assert len(only(two_endpoints(), endpoint_column="none").z) == 80


def test_each_endpoint_has_its_own_limit():
    frame = two_endpoints().with_columns(LOQ=pl.when(DVID=2).then(3.0).otherwise(5.0))
    for endpoint, limit, seed in zip(read(frame, lloq="LOQ").endpoints, (3, 5), (1, 2), strict=True):
        assert set(endpoint.limit) == {limit}
        assert endpoint.censored.tolist() == (observations(seed=seed)["DV"] < limit).to_list()


def test_an_endpoint_without_residuals_is_passed_over():
    study = read(two_endpoints().with_columns(IWRES=pl.when(DVID=2).then("IWRES")))
    assert [endpoint.name for endpoint in study.endpoints] == ["2"]
    assert said(study, "Endpoint 3 was passed over")


BELOW = (observations()["DV"] < 4).to_numpy()


def censored(held, **columns):
    return observations().with_columns(DV=pl.when(pl.Series(BELOW)).then(held).otherwise("DV"), **columns)


@pytest.mark.parametrize(
    ("frame", "options", "limit"),
    [
        (censored(4.0, CENS=BELOW * 1), {}, 4),
        (censored(4.0, blq=np.where(BELOW, "Yes", "no")), {}, 4),
        (censored(4.0, LOQ=BELOW * 1), {}, 4),
        (censored(4.0, low=BELOW), {"cens": "LOW"}, 4),
        (censored(2.0, BQL=BELOW * 1), {}, None),
        (censored(0.0, BQL=BELOW * 1), {}, None),
        (censored(None, BQL=BELOW * 1, LLOQ=np.where(BELOW, 4, 0)), {}, 4),
        (censored(2.0, LLOQ=4), {}, 4),
        (censored(4.0), {"lloq": 4}, 4),
        (observations(), {"lloq": "4"}, 4),
        (censored(pl.lit("<4")), {}, 4),
        (censored(pl.lit("BLQ")), {}, None),
    ],
)
def test_a_censored_row_is_never_evidence(frame, options, limit):
    endpoint = only(frame, **options)
    np.testing.assert_array_equal(endpoint.z, np.where(BELOW, np.nan, Z))
    assert endpoint.excluded == {"censored": BELOW.sum()}
    assert (endpoint.limit if limit is None else set(endpoint.limit)) == (limit and {limit})


def test_rows_dropped_before_the_fit_leave_only_the_limit():
    endpoint = only(observations().filter(~BELOW), lloq=4)
    assert (endpoint.excluded, set(endpoint.limit)) == ({}, {4})


def test_values_measured_under_an_unnamed_limit_count():
    study = read(observations().with_columns(LLOQ=4))
    assert (study.endpoints[0].limit, study.endpoints[0].excluded) == (None, {})
    assert said(study, "--lloq LLOQ")


def test_a_pile_at_the_lowest_value_is_pointed_out():
    assert said(read(censored(4.0)), "share the lowest value, 4")


def test_a_limit_is_logged_to_match_a_logged_dv():
    frame = observations().select("ID", "IWRES", LNDV=pl.col("DV").log())
    assert only(frame, lloq=4).censored.tolist() == BELOW.tolist()
    for limit in (4, np.log(4)):
        assert set(only(frame.filter(~BELOW), lloq=limit).limit) == {np.log(4)}


def test_a_likelihood_is_no_population_prediction(tmp_path):
    frame = censored(4.0, BLQ=BELOW * 1, PRED=np.where(BELOW, 0.9, observations()["PRED"]), MDV=0)
    endpoint = only(written(tmp_path, nonmem_text(frame)))
    np.testing.assert_array_equal(endpoint.pred[BELOW], endpoint.ipred[BELOW])


def test_weights_from_a_column_or_a_mapping():
    expected = np.repeat(np.arange(8.0), 5)
    frame = records().with_columns(W8=(pl.col("ID") - 1) * (1 - pl.col("MDV")))
    np.testing.assert_array_equal(only(frame, weights="w8").weight, expected)
    once = frame.with_columns(W8=pl.when(MDV=1).then(pl.col("ID") - 1))
    np.testing.assert_array_equal(only(once, weights="W8").weight, expected)
    np.testing.assert_array_equal(only(frame, weights={n + 1: n for n in range(9)}).weight, expected)
    assert only(frame.rename({"WT": "WEIGHT"})).weight is None


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ([1, 1, -1], "negative .* subject 2"),
        ([1, 2, 1], "varies within subject 1"),
        ([1, 1, None], "missing for subject 2"),
        ([0, 0, 0], "is 0"),
    ],
)
def test_bad_weights(weights, cause):
    with pytest.raises(InputError, match=cause):
        read({"ID": [1, 1, 2], "IWRES": [1, 2, 3], "K": weights}, weights="K")


def test_time_after_dose_follows_additional_doses_and_resets():
    rows = [
        (1, 0.0, 0, 0, 0, np.nan),
        (1, 1.0, 1, 2, 24, None),
        (1, 13.0, 1, 1, 24, None),
        (1, 20.0, 0, 0, 0, 7),
        (1, 25.0, 0, 0, 0, 12),
        (1, 30.0, 0, 0, 0, 5),
        (1, 40.0, 0, 0, 0, 3),
        (1, 100.0, 0, 0, 0, 51),
        (1, 0.0, 4, 0, 0, None),
        (1, 30.0, 0, 0, 0, 30),
        (2, 5.0, 0, 0, 0, np.nan),
    ]
    frame = pl.DataFrame(rows, ["ID", "TIME", "EVID", "ADDL", "II", "truth"], orient="row", strict=False)
    np.testing.assert_array_equal(only(frame.with_columns(IWRES=1)).tad, frame["truth"].drop_nulls())


def test_time_after_dose_with_doses_listed_last_or_from_a_column():
    assert only(records().sort("MDV", maintain_order=True)).tad.tolist() == observations()["TIME"].to_list()
    assert set(only(records().with_columns(TAD=2.5)).tad) == {2.5}


@pytest.mark.parametrize(
    "times", [["0:00", "1:30", "26:00"], ["2024-03-01T08:00", "2024-03-01 09:30", "2024-03-02 10:00:00"]]
)
def test_clock_times_become_hours(times):
    assert only({"ID": [1, 1, 1], "TIME": times, "IWRES": [1, 2, 3]}).time.tolist() == [0, 1.5, 26]


def test_covariates_leave_out_what_the_fit_made():
    made = [
        "CL",
        "V2",
        "KA",
        "TVCL",
        "ETA(1)",
        "eta.cl",
        "η₁",
        "CWRES",
        "NPDE",
        "CIPREDI",
        "G11",
        "ALAG1",
        "RATE",
        "NUM",
    ]
    given = ["SEX", "AGE", "CLCR", "DOSE", "STUDY", "OCC", "Race group"]
    frame = observations().with_columns(**dict.fromkeys(made + given, 1), counter=pl.int_range(pl.len()))
    assert read(frame).covariates == tuple(given)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        ("ID,IWRES\n", "no rows"),
        ("TABLE NO.  1\n ID IWRES\n", "no rows"),
        ("1,2\n3,4\n", "no column names"),
        ("ID,DV\n1,2\n", r"no standardized residual .* ID, DV"),
        ("A,IWRES\n1,2\n", "--subject"),
        ("ID,IWRES\n1,0.5\n2,oops\n", "'oops' among its numbers, in data row 2"),
        ("ID,IWRES\n1,0.5\n2,0.5\n2,0,5\n", "line 4 has more cells"),
        ("ID,IWRES,IWRES\n1,0.5,0.7\n", "two different columns named IWRES"),
        ("ID,IWRES,MDV\n1,0.5,1\n", "no observation"),
        ("ID,IWRES\n1,0\n1,0\n1,0\n", "placeholder zero: 3"),
        ("ID,IWRES\n" + "1,0.5\n,0.5\n,0.5\n" * 4, "ID is empty in 8 rows"),
        ("\0\1\2\3" * 20, "not a table"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=r"^\S*bad\.csv: .*" + cause):
        read(written(tmp_path, text, "bad.csv"))


def test_what_is_no_table(tmp_path):
    for source, cause in (
        (tmp_path / "absent", "no such file"),
        (tmp_path, "holds no fit"),
        (3, "give a path"),
    ):
        with pytest.raises(InputError, match=cause):
            read(source)
