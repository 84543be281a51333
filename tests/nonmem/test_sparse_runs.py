"""Runs with few files, or with files that were cut down or written by hand."""

import polars as pl
import pytest
from nonmem.made_up import (
    CONTROL,
    ERROR,
    THETA,
    concentration,
    fitted_records,
    read,
    table_text,
    true_z,
    write_run,
)

from ruvcheck.core.errors import InputError


def z_of(folder, name="run1.mod"):
    study = read(folder / name)
    assert study.model
    return study.endpoints[0].z


def assert_replayed(folder, records, name="run1.mod"):
    assert z_of(folder, name) == pytest.approx(true_z(records), abs=2e-3)


BARE = {"run1_lst": None, "sdtab1": None, "patab1": None}


def test_the_objective_function_vouches_for_a_run_that_wrote_nothing_else(tmp_path, records):
    files = BARE
    write_run(tmp_path, records, **files)
    assert_replayed(tmp_path, records)
    write_run(tmp_path, records, edit={"S2 = V": "S2 = V*1.2"}, **files)
    with pytest.raises(InputError, match="where the run had"):
        z_of(tmp_path)


def test_the_means_of_an_em_method_vouch_for_the_modes_near_them(tmp_path, records):
    first = records.filter(pl.col("AMT") > 0).select("ID", "ETA1", "ETA2")
    rows = [f"{i} {i} {a + 0.005} {b - 0.01} 0" for i, a, b in first.rows()]
    files = BARE | {"run1_phi": "\n".join([" SUBJECT_NO ID ETA1 ETA2 OBJ", *rows])}
    write_run(tmp_path, records, edit={"METHOD=1": "METHOD=IMP"}, **files)
    assert_replayed(tmp_path, records)
    write_run(tmp_path, records, edit={"METHOD=1": "METHOD=IMP", "S2 = V": "S2 = V*1.2"}, **files)
    with pytest.raises(InputError, match=r"by which to check|where the run had"):
        z_of(tmp_path)


@pytest.mark.parametrize(
    "listing",
    [
        " #METH: First Order Conditional Estimation with Interaction\n #OBJV:*** 123.4 ***\n",
        "$PROBLEM one oral dose\n1NONLINEAR MIXED EFFECTS MODEL PROGRAM\n FINAL PARAMETER ESTIMATE\n",
        CONTROL.format(error=ERROR) + " #METH: First Order\n Conditional, sorted BY file name\n",
    ],
)
def test_a_listing_of_a_few_lines(tmp_path, records, listing):
    write_run(tmp_path, records, run1_lst=listing.replace("Order\n", "Order Conditional\n"))
    assert_replayed(tmp_path, records, "run1.lst")


def test_a_table_of_the_observations_alone(tmp_path, records):
    table = records.filter(pl.col("AMT") == 0).select("ID", "TIME", "IPRED", "ETA1", "ETA2")
    study = read(write_run(tmp_path, records, sdtab1=table_text(table), patab1=None))
    assert study.model and study.notes == ()


@pytest.mark.parametrize("options", ["", "IGNORE=@, IGNORE=(FLAG.EQ.9)"])
def test_a_header_nulls_from_r_and_a_dropped_column_of_the_same_name(tmp_path, records, options):
    data = records.select("ID", "TIME", "AMT", "DV", "WT", "FLAG", "PRED")
    text = data.with_columns(pl.col("AMT").replace(0, None)).write_csv(null_value="NA")
    write_run(tmp_path, records, edit={"IGNORE=@": options, "WT FLAG": "WT FLAG DV=DROP"}, study_csv=text)
    assert_replayed(tmp_path, records)


def test_tables_without_evid_stand_in_for_the_data_set(tmp_path, records):
    table = table_text(records.select("ID", "TIME", "AMT", "DV", "WT", "IPRED"))
    write_run(tmp_path, records, edit={"WT FLAG": "WT EVID"}, study_csv=None, sdtab1=table)
    assert_replayed(tmp_path, records)


def test_a_response_that_falls_below_zero_is_not_taken_for_a_logarithm(tmp_path):
    records = fitted_records(lambda *at: concentration(*at) - 2, lambda f: THETA[3] + 0 * f, n=4)
    study = read(write_run(tmp_path, records, "IPRED = F - 2\nY = IPRED + THETA(4)*EPS(1)"))
    assert study.model and not study.endpoints[0].logged
