import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from readers.tables import (
    ADD,
    PROP,
    Z,
    changed,
    nonmem_text,
    observations,
    only,
    read,
    records,
    said,
    written,
)

from ruvcheck.core.error_model import ErrorModel
from ruvcheck.core.errors import InputError
from ruvcheck.tables.options import ReadOptions

SD = (ADD**2 + (PROP * pl.col("IPRED")) ** 2).sqrt()


@pytest.mark.parametrize(
    ("options", "z"),
    [
        ({"error": "additive", "add_sd": 2}, 2.5),
        ({"add_sd": 2}, 2.5),
        ({"error": "proportional", "prop_sd": 0.25}, 5),
        ({"error": "combined1", "add_sd": 3, "prop_sd": 1}, 5 / 7),
        ({"error": "combined2", "add_sd": 3, "prop_sd": 1}, 1),
        ({"error": "power", "prop_sd": 0.5, "power": 0.5}, 5),
        ({"error": "additive", "add_sd": 1, "t_df": 4}, 5 / 2**0.5),
        ({"error": "additive", "add_sd": 1, "t_df": 2}, 5),
        ({"error": "additive", "add_sd": 0.5, "transform": "log"}, 2 * np.log(9 / 4)),
        ({"add_sd": 1, "transform": "boxcox", "transform_lambda": 0.5}, 2),
        ({"add_sd": 1, "transform": "yeojohnson", "transform_lambda": 2}, 37.5),
        ({"add_sd": 1, "transform": "logit", "transform_bounds": (0, 10)}, np.log(13.5)),
        ({"error": ErrorModel("proportional", prop_sd=0.5)}, 2.5),
        ({"sd": "S"}, 0.5),
        ({"raw": True}, 5),
        ({"raw": True, "iwres": "S"}, 10),
    ],
)
def test_worked_residuals(options, z):
    endpoint = only({"ID": [1], "DV": [9], "IPRED": [4], "IWRES": [99], "S": [10]}, **options)
    assert endpoint.z[0] == pytest.approx(z)
    assert endpoint.residual == ("raw" if "raw" in options else "rebuilt")


def test_rows_without_an_sd_or_outside_the_transform_are_counted():
    frame = {"ID": [1, 1, 1], "DV": [1, 0, 2], "IPRED": [0, 1, 1]}
    assert only(frame, prop_sd=0.1).excluded == {"zero SD": 1}
    assert only(frame, add_sd=0.1, transform="log").excluded == {"non-finite": 2}
    with pytest.raises(InputError, match="negative in data row 2"):
        read({**frame, "S": [1, -1, 1]}, sd="S")


def test_an_unnamed_sd_column_is_audited_and_confirms_iwres():
    frame = observations().with_columns(W=SD)
    alone = only(frame.drop("IWRES"))
    assert alone.residual == "supplied"
    np.testing.assert_allclose(alone.z, Z)
    np.testing.assert_allclose(only(frame).sd, frame["W"])
    assert only(frame.with_columns(W=70)).sd is None


def test_population_residuals_serve_when_named_or_alone():
    frame = observations().with_columns(CWRES=pl.col("IWRES") + 1, NPDE=pl.col("IWRES") + 2)
    found = [
        only(frame),
        only(frame, iwres="npde"),
        only(frame.drop("IWRES")),
        only(frame.drop("IWRES", "CWRES")),
    ]
    assert [endpoint.residual for endpoint in found] == ["supplied", "npde", "cwres", "npde"]
    np.testing.assert_allclose([endpoint.z - Z for endpoint in found], np.repeat([[0], [2], [1], [2]], 40, 1))


def test_a_plain_difference_is_not_taken_as_standardized():
    with pytest.raises(InputError, match="--raw"):
        read(observations().drop("IWRES").with_columns(residual=pl.col("DV") - pl.col("IPRED")))


def test_the_divisor_under_student_t_is_stated():
    taken = read(observations(), t_df=4)
    np.testing.assert_array_equal(taken.endpoints[0].z, Z)
    assert said(taken, "taken to use the SD")
    np.testing.assert_allclose(only(observations(), t_df=4, t_divisor="scale").z, Z / 2**0.5)


@pytest.mark.parametrize(("divisor", "word"), [(1, "t scale"), (2**0.5, "t SD")])
def test_a_declared_model_tells_the_divisor(divisor, word):
    frame = observations().with_columns(pl.col("IWRES") / divisor)
    study = read(frame, iwres="IWRES", error="combined2", add_sd=ADD, prop_sd=PROP, t_df=4)
    np.testing.assert_allclose(study.endpoints[0].z, Z / 2**0.5)
    assert said(study, word)


def test_a_model_that_does_not_give_the_column_back_is_not_kept():
    study = read(observations(), iwres="IWRES", error="combined1", add_sd=ADD, prop_sd=PROP)
    assert study.endpoints[0].error is None
    assert said(study, "does not reproduce")


@pytest.mark.parametrize(
    ("name", "lam", "h", "sd"),
    [
        ("none", None, lambda x: x, lambda f: 0.3 + 0.1 * f),
        ("none", None, lambda x: x, lambda f: 0.3 * f**0.6),
        ("log", None, np.log, lambda f: 0.2),
        ("boxcox", 0.35, lambda x: x**0.35 / 0.35, lambda f: 0.05 * f),
        ("yeojohnson", -0.5, lambda x: (x + 1) ** -0.5 / -0.5, lambda f: 0.03),
        ("logit", None, lambda x: np.log(x / (100 - x)), lambda f: 0.2),
    ],
)
def test_the_scale_of_a_supplied_column_is_found(name, lam, h, sd):
    frame = observations(20)
    y, f = frame["DV"].to_numpy(), frame["IPRED"].to_numpy()
    frame = frame.with_columns(IWRES=(h(y) - h(f)) / sd(f)).with_columns(
        pl.selectors.float().round_sig_figs(5)
    )
    found = only(frame).transform
    assert (found.name, found.lam) == (name, lam and pytest.approx(lam, abs=0.01))


def test_an_sd_that_varies_by_subject_is_no_transform():
    study = read(observations(20).with_columns(pl.col("IWRES") * (1 + pl.col("ID") % 5)))
    assert study.endpoints[0].transform.identity
    assert said(study, "--transform")


def test_logged_values_are_accepted_and_never_logged_twice():
    frame = observations().drop("IWRES").with_columns((pl.col("DV", "PRED", "IPRED") / 8).log())
    for options in ({}, {"transform": "log"}):
        endpoint = only(frame, add_sd=0.1, **options)
        assert endpoint.logged == bool(options)
        assert endpoint.transform.identity
        np.testing.assert_allclose(endpoint.z, (frame["DV"] - frame["IPRED"]) / 0.1)


def test_what_tells_a_logarithm():
    logs = observations().with_columns(pl.col("DV", "PRED", "IPRED").log())
    assert only(logs.rename({"DV": "LNDV"})).logged
    assert only(logs.with_columns(ODV=pl.col("DV").exp())).logged
    assert not only(changed(observations(), "DV", 4, -0.1)).logged
    assert not only(observations().with_columns((pl.col("DV", "PRED", "IPRED") - 9) * 5)).logged


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"add_sd": 1, "prop_sd": 1}, "say which combined"),
        ({"error": "additive"}, "needs --add-sd"),
        ({"error": "additive", "add_sd": 0}, "zero variance"),
        ({"add_sd": "1"}, "finite number"),
        ({"lloq": "nan"}, "finite number"),
        ({"t_df": 0}, "above 0"),
        ({"t_divisor": "scale"}, "goes with --t-df"),
        ({"add_sd": 1, "sd": "W"}, "drop one"),
        ({"raw": True, "sd": "W"}, "not standardized"),
        ({"subject": 3}, "takes a name"),
        ({"transform_bounds": (0, 100)}, "logit"),
        ({"transform": "boxcox"}, "--transform-lambda"),
        ({"error": ErrorModel("additive", add_sd=1), "t_df": 5}, "inside the ErrorModel"),
        ({"data_key": "ID"}, "goes with --data"),
        ({"posterior": "draws.csv"}, "--posterior-pred"),
    ],
)
def test_options_that_cannot_be_followed(options, cause):
    with pytest.raises(InputError, match=cause):
        ReadOptions(**options)


def test_a_named_column_must_be_there():
    with pytest.raises(InputError, match="no column F for --ipred: it has ID, TIME"):
        read(observations(), ipred="F")


def test_a_plain_table_imports_nothing_heavy(tmp_path):
    path = written(tmp_path, nonmem_text(records()))
    heavy = "pandas", "pyarrow", "scipy", "fastexcel", "charset_normalizer"
    code = f"import sys, ruvcheck.app.fits as r; r.read(sys.argv[1]); print(*set({heavy}) & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", code, path], capture_output=True, check=True).stdout.strip()
        == b""
    )


def test_a_named_column_keeps_the_meaning_of_its_name():
    assert [only(records(), iwres=name).residual for name in ("RES", "WRES")] == ["raw", "cwres"]
