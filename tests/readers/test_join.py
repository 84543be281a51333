import polars as pl
import pytest
from readers.tables import assert_is_the_fit, observations, only, read, records, said

from ruvcheck.core.errors import InputError

SUBJECTS = pl.DataFrame({"USUBJID": [f"00{n}" for n in range(9, 0, -1)], "ARM": range(90, 0, -10)})
DATA_SET = records().select("ID", "TIME", "AMT", "EVID", "WT", BATCH=pl.col("TIME") * 100 + pl.col("ID"))
BATCHES = DATA_SET.filter(EVID=0)["BATCH"].to_list()


def test_by_subject_with_weights(tmp_path):
    SUBJECTS.write_csv(tmp_path / "subjects.csv")
    study = read(observations(), data=tmp_path / "subjects.csv", weights="ARM")
    assert study.endpoints[0].weight.tolist() == (observations()["ID"] * 10).to_list()
    assert study.inputs == (tmp_path / "subjects.csv",)


def test_by_row_from_a_data_set_with_doses():
    study = read(observations(), data=DATA_SET.sort("ID", descending=True, maintain_order=True))
    assert_is_the_fit(study.endpoints[0])
    assert study.table["BATCH"].to_list() == BATCHES
    assert study.covariates == ("WT", "BATCH")
    assert study.endpoints[0].tad.tolist() == observations()["TIME"].to_list()


def test_by_a_named_key_or_by_position():
    renamed = DATA_SET.rename({"TIME": "when"}).reverse()
    assert read(observations(), data=renamed, data_key="ID,TIME=when").table["BATCH"].to_list() == BATCHES
    assert read(observations(), data={"BATCH": BATCHES}, data_key="row").table["BATCH"].to_list() == BATCHES


def test_a_table_without_ids_gets_them_by_its_row_numbers():
    numbered = records().with_row_index("NUM")
    data = numbered.select("NUM", "ID", "EVID", "MDV").reverse()
    assert_is_the_fit(only(numbered.drop("ID", "EVID", "MDV", "AMT"), data=data))


def test_limits_can_be_joined():
    limits = {"ID": range(1, 9), "LLOQ": [4.0] * 8}
    endpoint = only(observations(), data=limits, lloq="LLOQ")
    assert endpoint.censored.tolist() == (observations()["DV"] < 4).to_list()


def test_what_could_not_be_joined_is_said():
    assert said(read(observations(), data=SUBJECTS.head(8)), "lack rows of 1 subject (1)")
    partly = read(observations(), data=DATA_SET.filter(pl.col("TIME") != 2))
    assert partly.covariates == ("WT",)
    assert said(partly, "BATCH")


@pytest.mark.parametrize(
    ("data", "key", "cause"),
    [
        (pl.concat([SUBJECTS, SUBJECTS.tail(1)]), None, "several rows for subject 001.*row count"),
        (DATA_SET, "ID", "several rows for the key 1.*row count"),
        (DATA_SET, "row", "48 rows and the fit 40"),
        (DATA_SET, "VISIT", "VISIT is not among"),
        ({"ID": ["x", "y"], "ARM": [1, 2]}, None, "matches no row"),
    ],
)
def test_a_join_never_changes_the_rows(data, key, cause):
    with pytest.raises(InputError, match=cause):
        read(observations(), data=data, data_key=key)
