"""Folders as modellers leave them: failed reruns, stale files, and fits with faults of their own."""

import numpy as np
import polars as pl
import pytest
from nonmem.made_up import (
    CONTROL,
    ERROR,
    OMEGA,
    THETA,
    combined,
    concentration,
    ext_text,
    fitted_records,
    listing_text,
    objective_of,
    read,
    table_text,
    true_z,
    write_run,
)

import ruvcheck
from ruvcheck.core.errors import InputError

ECHO = CONTROL.format(error=ERROR)
TABLED = ("ID", "TIME", "PRED", "IPRED", "IWRES")


def listing(records, inserted="", control=ECHO, theta=THETA):
    """With the objective function, and `inserted` in the estimation step."""
    stars = "*" * 20
    block = (
        f" #OBJT: MINIMUM VALUE OF OBJECTIVE FUNCTION\n #OBJV:{stars} {objective_of(records):.3f} {stars}\n"
    )
    text = listing_text(control, records, theta)
    return text.replace(" FINAL PARAMETER", f"{inserted}\n{block} FINAL PARAMETER")


def said(study):
    return {caution.kind: caution.message for caution in study.cautions}


def assert_replayed(study, records):
    assert study.model and study.endpoints[0].z == pytest.approx(true_z(records), abs=0.02)


@pytest.fixture(scope="module")
def other_fit():
    """Of the same data, had the clearance been otherwise."""
    return lambda records: records.with_columns(pl.col("PRED", "IPRED") * 1.2, pl.col("IWRES", "ETA1") - 0.5)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (
            "NM-TRAN MESSAGES\n AN ERROR WAS FOUND IN THE CONTROL STATEMENTS.\n\n 20  UNKNOWN OPTION.",
            "UNKNOWN OPTION",
        ),
        ("1NONLINEAR MIXED EFFECTS\n #METH: First Order\n0PROGRAM TERMINATED BY OBJ\n", "crashed"),
        (
            "NM-TRAN MESSAGES\n1NONLINEAR MIXED EFFECTS\n #METH: First Order\n ITERATION NO.: 5",
            "still running",
        ),
        (
            "1NONLINEAR MIXED\n #METH: Iterative\n FINAL PARAMETER ESTIMATE\n #METH: Importance\n",
            "stopped before",
        ),
    ],
)
@pytest.mark.parametrize("entry", ["run1.lst", "run1.mod", "sdtab1"])
def test_a_run_that_did_not_finish_is_refused_whatever_lies_beside_it(
    tmp_path, records, ending, message, entry
):
    write_run(tmp_path, records, run1_lst=ECHO + ending)
    with pytest.raises(InputError, match=message):
        read(tmp_path / entry)


@pytest.mark.parametrize("edit", [{"(THETA(5)*IPRED)": "(1.2*THETA(5)*IPRED)"}, {"WT/70": "WT/65"}])
def test_code_edited_after_the_run_does_not_get_its_estimates(tmp_path, records, edit):
    write_run(tmp_path, records, edit=edit, run1_lst=None)
    with pytest.raises(InputError, match="where the run had"):
        read(tmp_path / "run1.mod")


def test_an_edited_control_stream_is_named_and_the_listings_copy_used(tmp_path, records):
    study = read(write_run(tmp_path, records, run1_mod=ECHO.replace("WT/70", "WT/65")))
    assert_replayed(study, records)
    assert "run1.mod was set aside" in said(study)["set_aside"]


@pytest.mark.parametrize("column", ["DV", "WT"])
def test_one_subjects_edited_data_are_found_by_the_objective_function(tmp_path, records, column):
    edited = records.with_columns(pl.when(ID=3).then(pl.col(column) * 2.5).otherwise(column).alias(column))
    data = edited.select("ID", "TIME", "AMT", "DV", "WT", "FLAG").write_csv()
    with pytest.raises(InputError, match="where the run had"):
        read(write_run(tmp_path, records, study_csv=data, sdtab1=None, patab1=None))


def test_the_tables_copy_stands_in_for_an_edited_data_set(tmp_path, records):
    data = records.select("ID", "TIME", "AMT", "DV", pl.col("WT") * 2, "FLAG").write_csv()
    table = table_text(records.select(*TABLED, "AMT", "DV", "WT"))
    study = read(write_run(tmp_path, records, study_csv=data, sdtab1=table))
    assert_replayed(study, records)
    assert "study.csv was set aside" in said(study)["set_aside"]


@pytest.mark.parametrize("stale", ["sdtab1", "other data", "fewer rows", "run1.ext", "run1.phi"])
def test_a_stale_file_is_set_aside_and_the_run_replayed(tmp_path, records, other_fit, stale):
    other = other_fit(records)
    etas = other.filter(pl.col("AMT") > 0).select("ID", "ETA1", "ETA2").rows()
    files = {
        "sdtab1": {"sdtab1": table_text(other.select(TABLED))},
        "other data": {"sdtab1": table_text(other.select(*TABLED, pl.col("DV") + 1)), "patab1": None},
        "fewer rows": {"sdtab1": table_text(records.head(50).select(TABLED))},
        "run1.ext": {"run1_ext": ext_text(objective=objective_of(records) + 3)},
        "run1.phi": {
            "patab1": None,
            "run1_phi": "\n".join(
                [" SUBJECT_NO ID ETA1 ETA2 OBJ", *(f"{i} {i} {a} {b} 0" for i, a, b in etas)]
            ),
        },
    }[stale]
    study = read(write_run(tmp_path, records, run1_lst=listing(records), **files))
    assert_replayed(study, records)
    assert [c.brief for c in study.cautions] == [f"{stale if '.' in stale else 'sdtab1'} was set aside"]
    assert study.tabled_fault is None


def test_another_runs_table_is_not_judged_where_the_model_cannot_be_evaluated(tmp_path, records):
    other = records.with_columns(
        IPRED=pl.col("DV") * 0.7 + 0.3 * pl.col("IPRED"), IWRES=pl.col("IWRES") * 0.3
    )
    path = write_run(
        tmp_path, records, edit={"$PK": "$MIX\nNSPOP=2\n$PK"}, sdtab1=table_text(other.select(TABLED))
    )
    with pytest.raises(InputError, match="the tables are another run's"):
        read(path)


def test_a_table_that_two_runs_write_goes_to_the_one_that_reproduces_it(tmp_path, records):
    write_run(tmp_path, records)
    for suffix in (".mod", ".lst", ".ext"):
        (tmp_path / f"run1{suffix}").rename(tmp_path / f"final{suffix}")
    write_run(tmp_path, records, edit={"WT/70": "WT/60"}, run1_ext=ext_text())
    assert read(tmp_path / "sdtab1").name == "final.lst"


def test_a_later_block_that_is_no_estimation_is_passed_over(tmp_path, records):
    title = "Importance Sampling of Variance-Covariance (SIR)"
    ext = ext_text(objective=objective_of(records))
    sir = ext_text([value * 1.1 for value in THETA]).replace("First Order Conditional Estimation", title)
    study = read(
        write_run(tmp_path, records, run1_lst=f"{listing(records)} #METH: {title}\n", run1_ext=ext + sir)
    )
    assert_replayed(study, records)
    assert (study.estimation, study.cautions) == ("First Order Conditional Estimation with Interaction", ())


def test_the_first_order_objective_function_vouches_for_a_run(tmp_path, records):
    total = 0.0
    for (weight, _), subject in records.filter(pl.col("AMT") == 0).group_by("WT", "ID"):
        f = concentration(weight, [0, 0])
        g = np.array([concentration(weight, step) - f for step in 1e-7 * np.eye(2)]) / 1e-7
        covariance, residual = (
            g.T @ np.diag(OMEGA) @ g + np.diag(combined(f) ** 2),
            subject["DV"].to_numpy() - f,
        )
        total += np.linalg.slogdet(covariance)[1] + residual @ np.linalg.solve(covariance, residual)
    files = {"run1_lst": None, "sdtab1": None, "patab1": None, "edit": {"METHOD=1 INTER": "METHOD=0 POSTHOC"}}
    assert read(write_run(tmp_path, records, run1_ext=ext_text(objective=total), **files).parent).model
    with pytest.raises(InputError, match="where the run had"):
        read(write_run(tmp_path, records, run1_ext=ext_text(objective=total + 1), **files).parent)


@pytest.mark.parametrize(
    ("inserted", "brief"),
    [
        ("0MINIMIZATION TERMINATED\n DUE TO ROUNDING ERRORS (ERROR=134)", "was terminated"),
        (" OPTIMIZATION WAS NOT COMPLETED", "did not converge"),
        (" GRADIENT:   1.0E-02  0.0000E+00\n0MINIMIZATION SUCCESSFUL", "stalled on 1 parameter"),
    ],
)
def test_an_estimation_in_trouble_is_said_first_everywhere(tmp_path, records, inserted, brief, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = write_run(tmp_path, records, run1_lst=listing(records, inserted))
    done = ruvcheck.batch(path, workers=1, html=tmp_path / "index.html")
    endpoint, (row,) = done.runs[0].result.endpoint(), done.table().to_dicts()
    assert (endpoint.status, endpoint.reference, row["alarms"]) == (
        "alarm",
        "replay",
        f"the estimation {brief}",
    )
    assert brief in endpoint.verdict and brief in repr(done) and "under an alarm" in repr(done)


def test_estimates_that_never_left_their_start_have_stalled(tmp_path, records):
    start = {"(0,2) (0,20) (0,1) (0,0.1) (0,0.1)": " ".join(map(str, THETA)), "0.1 0.1": "0.09 0.04"}
    control = ECHO
    for old, new in start.items():
        control = control.replace(old, new)
    for gradient, kinds in (("2.5E+02", {"estimation"}), ("2.5E-02", set())):
        text = listing(records, f" GRADIENT:   {gradient}", control)
        assert set(said(read(write_run(tmp_path, records, edit=start, run1_lst=text)))) == kinds


SUMMED = "IPRED = F\nW = THETA(4) + THETA(5)*IPRED\nY = IPRED + W*EPS(1)\nIWRES = (DV - IPRED)/W"
LOGGED = ERROR.replace("THETA(4)", "EXP(THETA(4))")


@pytest.mark.parametrize(
    ("error", "value", "sd", "bounds", "expected"),
    [
        (ERROR, 1e-6, lambda f: 0.15 * f, "(0,0.1)", "the error term THETA(4) has collapsed to 0"),
        (ERROR, 0.05, combined, "(0.0499,0.1)", "the error term THETA(4) has collapsed to 0.0499"),
        (ERROR, -0.05, combined, "0.1", "negative_term"),
        (SUMMED, -0.0001, lambda f: np.abs(0.15 * f - 0.0001), "0.1", "the error term THETA(4) is negative"),
        (LOGGED, np.log(0.05), combined, "-2", None),
    ],
)
def test_error_terms_that_are_negative_or_at_their_bound(tmp_path, error, value, sd, bounds, expected):
    records, theta = fitted_records(sd=sd, n=4), [*THETA[:3], value, THETA[4]]
    ext = ext_text(theta, objective_of(records))
    write_run(tmp_path, records, error, {"(0,1) (0,0.1)": f"(0,1) {bounds}"}, run1_lst=None, run1_ext=ext)
    found = [c.brief if c.kind == "error_term" else c.kind for c in read(tmp_path).cautions]
    assert found == [expected] * bool(expected)


@pytest.mark.parametrize(("held", "limit"), [(0.2, 0.2), (0.1, None), (0.0, None)])
def test_rows_that_ignore_dropped_show_the_limit(tmp_path, records, held, limit):
    low = (pl.col("DV") < 0.2) & (pl.col("AMT") == 0)
    data = records.with_columns(FLAG=low.cast(int), DV=pl.when(low).then(held).otherwise("DV"))
    kept = records.filter(~low)
    files = {
        "study_csv": data.select("ID", "TIME", "AMT", "DV", "WT", "FLAG").write_csv(),
        "run1_ext": ext_text(),
    }
    study = read(write_run(tmp_path, kept, edit={"IGNORE=@": "IGNORE=@ IGNORE=(FLAG.EQ.1)"}, **files))
    lowest = kept.filter(pl.col("AMT") == 0)["DV"].min()
    assert set(study.model.limit) == {limit or lowest} and "IGNORE dropped" in study.endpoints[0].limit_source
