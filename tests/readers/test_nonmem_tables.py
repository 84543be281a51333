import gzip

import numpy as np
import polars as pl
import pytest
from readers.tables import Z, assert_is_the_fit, changed, nonmem_text, only, read, records, said, written

from ruvcheck.core.errors import InputError
from ruvcheck.tables.formats import files
from ruvcheck.tables.formats.nonmem_table import read_nonmem_table

LAYOUTS = {
    "default": {},
    "commas": {"separator": ","},
    "tabs": {"separator": "\t"},
    "fixed decimals": {"number": "10.3f"},
    "fixed with commas": {"number": "10.3f", "separator": ","},
    "fixed with tabs": {"number": "10.3f", "separator": "\t"},
    "long": {"number": "15.8E"},
    "no title": {"title": False},
    "labels repeat": {"page": 7},
    "titles repeat": {"page": 7, "page_title": True},
    "titles repeat between subjects": {"page": 6, "page_title": True, "separator": ","},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_fit(tmp_path, layout, encoding):
    text = nonmem_text(records(), **LAYOUTS[layout]).replace("\n", "\r\n")
    study = read(written(tmp_path, text, encoding=encoding))
    assert_is_the_fit(study.endpoints[0])
    assert study.program == "NONMEM"
    assert study.endpoints[0].excluded == {"dose": 8}
    assert study.covariates == ("WT",)
    assert study.table["WT"].dtype == pl.Float64


def test_a_table_in_many_blocks_is_read_in_order(tmp_path):
    frame = pl.concat([records(400)] * 8).with_columns(ID=pl.int_range(pl.len()) // 6)
    path = written(tmp_path, nonmem_text(frame, number="28.8E", page=900, page_title=True))
    assert path.stat().st_size > 3 * files.BLOCK_BYTES
    table = read_nonmem_table(path)
    assert table.block is None
    np.testing.assert_allclose(table.frame.to_numpy(), frame.to_numpy(), rtol=1e-7)


def test_labels_can_be_given_for_a_table_without_them(tmp_path):
    for title in (True, False):
        path = written(tmp_path, nonmem_text(records(), title=title, labels=False))
        np.testing.assert_allclose(
            read_nonmem_table(path, records().columns).frame["DV"], records()["DV"], 1e-4
        )
        with pytest.raises(InputError, match="13 columns where its \\$TABLE record lists 2"):
            read_nonmem_table(path, ["ID", "DV"])
        with pytest.raises(InputError, match="NOHEADER"):
            read(path)


def test_fortran_exponents_and_nan(tmp_path):
    text = "TABLE NO.  1\n ID A B\n 1.0000E+00 1.0000+300 NaN\n 2.0000E+00 -2.5000-101 1.5D+01\n"
    frame = read_nonmem_table(written(tmp_path, text)).frame
    assert frame["A"].to_list() == [1e300, -2.5e-101]
    assert np.isnan(frame["B"][0])
    assert frame["B"][1] == 15


def test_a_repeated_column_is_dropped_only_if_it_is_a_copy(tmp_path):
    text = "TABLE NO.  1\n ID DV X DV X\n 1.0E+00 2.0E+00 3.0E+00 2.0E+00 4.0E+00\n"
    assert read_nonmem_table(written(tmp_path, text)).frame.columns == ["ID", "DV", "X", "X_2"]


def test_sub_problems_are_told_apart_and_never_pooled(tmp_path):
    text = "".join(nonmem_text(records(seed=seed), page=20, page_title=True) for seed in (3, 1, 2))
    path = written(tmp_path, gzip.compress(text.encode()))
    assert [block.height for block in read_nonmem_table(path).blocks()] == [48, 48, 48]
    with pytest.raises(InputError, match=r"stacks 3 studies.*--simulations"):
        read(path)
    assert_is_the_fit(only(path, subproblem=2))


def test_different_tables_in_one_file_are_refused(tmp_path):
    text = nonmem_text(records()) + nonmem_text(records().select("ID", "TIME", "WT"))
    with pytest.raises(InputError, match="several tables"):
        read(written(tmp_path, text))


@pytest.mark.parametrize("separator", [" ", ","])
@pytest.mark.parametrize("cut", [5, 40])
def test_a_table_that_was_cut_short_is_refused(tmp_path, cut, separator):
    with pytest.raises(InputError, match="cut short"):
        read(written(tmp_path, nonmem_text(records(), separator=separator)[:-cut]))


def test_a_subject_is_a_run_of_ids_in_nonmem_and_a_label_elsewhere(tmp_path):
    frame = records().with_columns(pl.col("ID") % 4)
    study = read(written(tmp_path, nonmem_text(frame)))
    assert study.subjects.to_list() == ["1", "2", "3", "0", "1 (2)", "2 (2)", "3 (2)", "0 (2)"]
    assert np.bincount(only(frame).subject).tolist() == [10] * 4


def test_long_ids_may_have_merged(tmp_path):
    frame = records().with_columns(pl.col("ID") + 100_000)
    assert said(read(written(tmp_path, nonmem_text(frame))), "parted where time starts again")
    exact = read(written(tmp_path, nonmem_text(frame, number="15.8E")))
    assert exact.subjects[0] == "100001"
    assert not said(exact, "may have merged")


def test_rounding_to_zero_is_reported(tmp_path):
    small = records().with_columns(pl.col("DV", "IPRED", "PRED", "RES") * pl.col("TIME").neg().exp())
    assert said(read(written(tmp_path, nonmem_text(small, number="10.3f"))), "small predictions into 0")
    assert not said(read(written(tmp_path, nonmem_text(small))), "small predictions into 0")


def test_doses_are_found_from_amt_and_failing_that_from_zeros(tmp_path):
    from_amt = read(written(tmp_path, nonmem_text(records().drop("EVID", "MDV"))))
    assert from_amt.endpoints[0].excluded == {"dose": 8}
    assert not said(from_amt, "true zero")
    from_zeros = read(written(tmp_path, nonmem_text(records().drop("EVID", "MDV", "AMT"))))
    assert_is_the_fit(from_zeros.endpoints[0])
    assert said(from_zeros, "true zero")


def test_zeros_are_observations_outside_nonmem():
    columns = dict.fromkeys(("TIME", "DV", "PRED", "RES", "WRES", "IPRED", "IRES", "IWRES"), (0.0, 1.0))
    assert only({"ID": [1, 1], **columns, "tad": [0.5, 1], "eta.cl": [0.1, 0.1]}).z.tolist() == [0, 1]


def test_a_row_with_a_value_but_no_residuals_was_not_fitted(tmp_path):
    frame = changed(changed(records(), "RES", 1, 0), "WRES", 1, 0).drop("MDV")
    endpoint = only(written(tmp_path, nonmem_text(frame)))
    assert endpoint.excluded == {"dose": 8, "censored or MDV=1": 1}
    np.testing.assert_allclose(endpoint.z, Z[1:], atol=1e-4)


def test_a_synonym_of_dv_is_found(tmp_path):
    assert_is_the_fit(only(written(tmp_path, nonmem_text(records().rename({"DV": "CPLASMA"})))))


def test_a_missing_column_is_named_with_the_line_to_add(tmp_path):
    path = written(tmp_path, nonmem_text(records().drop("IWRES")))
    with pytest.raises(InputError, match=r"sdtab1: .*IWRES.* ID, TIME, AMT.*\$TABLE ID TIME DV MDV"):
        read(path)
    np.testing.assert_allclose(only(path, error="combined2", add_sd=0.2, prop_sd=0.1).z, Z, atol=2e-3)


def test_a_firstonly_table_is_joined_by_subject(tmp_path):
    first = records().filter(TIME=0).select("ID", "WT").reverse()
    data = written(tmp_path, nonmem_text(first), "cotab1")
    study = read(written(tmp_path, nonmem_text(records().drop("WT"))), data=data)
    assert study.table["WT"].to_list() == records()["WT"].to_list()


def test_a_table_sorted_by_time_keeps_its_subjects(tmp_path):
    assert_is_the_fit(only(written(tmp_path, nonmem_text(records().sort("TIME", maintain_order=True)))))


def test_a_spreadsheet_rounds_ids_to_three_digits(tmp_path):
    text = nonmem_text(records().with_columns(pl.col("ID") + 1000), number=".2E", separator=",")
    assert said(read(written(tmp_path, text)), "above 999 are rounded to 3 digits")
