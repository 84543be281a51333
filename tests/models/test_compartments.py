import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm

from ruvcheck.core.errors import InputError
from ruvcheck.core.population import Lanes
from ruvcheck.core.study import Study
from ruvcheck.programs.python.compartments import Compartments

TIMES = np.array([0.5, 2.0, 7.0, 30.0])


def predict(model, columns, eta=None):
    """Rows without an amount are the observations."""
    table = pl.DataFrame(columns, strict=False)
    labels, subject = np.unique(table["id"].to_numpy(), return_inverse=True)
    records = np.flatnonzero(table["amt"].is_null() if "amt" in table else np.ones(table.height))
    records = records[np.argsort(subject[records], kind="stable")]
    starts = np.searchsorted(subject[records], np.arange(len(labels) + 1))
    study = Study(
        name="study",
        program="table",
        inputs=(),
        table=table,
        columns={"subject": "id", "time": "time"},
        record_subject=subject,
        subjects=pl.Series(labels).cast(pl.String),
        endpoints=(),
    )
    eta = np.zeros((len(labels), model.n_effects)) if eta is None else np.array(eta, dtype=float)
    return model.bind(study, records, starts)(Lanes(np.arange(len(labels)), starts), eta)


def one_dose(**items):
    first = {"amt": 100.0, **items}
    return {"id": [1] * 5, "time": [0.0, *TIMES], **{name: [x] + [None] * 4 for name, x in first.items()}}


def bateman(t, k, ka, v, dose=100.0):
    return np.where(t > 0, dose / v * ka / (ka - k) * (np.exp(-k * t) - np.exp(-ka * t)), 0.0)


def test_oral_dose_with_lag_bioavailability_and_effects_in_the_order_given():
    model = Compartments(cl=2.0, v=20.0, ka=1.5, lag=0.7, f=0.6, effects=("ka", "CL"))
    expected = bateman(TIMES - 0.7, 0.1 * np.exp(-0.2), 1.5 * np.exp(0.3), 20, 60)
    assert predict(model, one_dose(), [[0.3, -0.2]]) == pytest.approx(expected, rel=1e-12)


def test_absorption_as_fast_as_elimination():
    model = Compartments(cl=2.0, v=20.0, ka=0.1, effects="cl")
    assert predict(model, one_dose()) == pytest.approx(0.5 * TIMES * np.exp(-0.1 * TIMES), rel=1e-12)


@pytest.mark.parametrize(("model", "items"), [({}, {"RATE": 25}), ({}, {"tinf": 4}), ({"duration": 4}, {})])
def test_infusion(model, items):
    expected = 12.5 * (1 - np.exp(-0.1 * np.minimum(TIMES, 4))) * np.exp(-0.1 * np.maximum(TIMES - 4, 0))
    got = predict(Compartments(cl=2.0, v=20.0, effects="v", **model), one_dose(**items))
    assert got == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("items", "doses"), [({"ADDL": 3}, range(4)), ({"ss": 1}, range(-400, 1))])
def test_repeated_doses_add_up(items, doses):
    expected = sum(bateman(TIMES - 6 * k - 0.7, 0.1, 1.5, 20) for k in doses)
    model = Compartments(cl=2.0, v=20.0, ka=1.5, lag=0.7, effects="cl")
    assert predict(model, one_dose(II=6, **items)) == pytest.approx(expected, rel=1e-11)


clearances = st.sampled_from([0.0, 1e-3, 0.5, 2.0, 2.0, 300.0])
volumes = st.sampled_from([0.5, 20.0, 20.0, 4000.0])


@settings(max_examples=60)
@given(clearances, clearances, clearances, volumes, volumes, volumes, st.sampled_from([0.1, 1.0, 50.0]))
def test_three_compartments_equal_the_matrix_exponential_even_when_degenerate(cl, q, q2, v, v2, v3, ka):
    rates = [[-ka, 0, 0, 0], [ka, -(cl + q + q2) / v, q / v2, q2 / v3], [0, q / v, -q / v2, 0]]
    rates = np.array([*rates, [0, q2 / v, 0, -q2 / v3]])
    model = Compartments(cl=cl, v=v, q=q, v2=v2, q2=q2, v3=v3, ka=ka, effects="cl")
    expected = [100 * expm(rates * t)[1, 0] / v for t in TIMES]
    assert predict(model, one_dose()) == pytest.approx(expected, rel=1e-8, abs=1e-12)


def test_an_interval_takes_the_typical_value_of_the_record_that_ends_it():
    table = {**one_dose(), "tvcl": [None, 2.0, 4.0, 4.0, 1.0]}
    expected = 5 * np.exp(-np.cumsum(np.diff(TIMES, prepend=0) * [2, 4, 4, 1]) / 20)
    assert predict(Compartments(cl="TVCL", v=20.0, effects="v"), table) == pytest.approx(expected)


def test_tables_of_observations_in_any_order_take_their_doses_from_elsewhere():
    table = {"id": [7, 3, 7, 3], "time": [9.0, 0.0, 1.0, 4.0], "mg": [40, 100, 40, 100]}
    expected = np.array([5, 5 * np.exp(-0.4), 2 * np.exp(-0.9), 2 * np.exp(-0.1)])
    doses = pl.DataFrame({"ID": [3.0, 7.0, 8.0], "TIME": 0, "AMT": [100, 40, 1], "CMT": "central"})
    for source in ({"dose": "mg"}, {"doses": doses}, {"doses": pd.DataFrame(doses.to_dict(as_series=False))}):
        assert predict(Compartments(cl=2.0, v=20.0, effects="v", **source), table) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "table", "message"),
    [
        ({"q": 1.0}, one_dose(), "also needs v2"),
        ({"ka": -1.0}, one_dose(), "ka must be a positive number"),
        ({"effects": ("ka",)}, one_dose(), "effects must name some of cl, v"),
        ({"cl": "CLI"}, one_dose(), "'CLI' is not a column"),
        ({}, {"id": [1], "time": [1.0]}, "no dose records"),
        ({}, one_dose(cmt=2), "subject 1, time 0.0: a dose's CMT"),
        ({}, one_dose(addl=2), "need II above 0"),
        ({}, one_dose(addl=1e6, ii=1), "limit of 100,000"),
        ({}, one_dose(rate=-2), "needs duration="),
        ({}, {**one_dose(), "time": [0, 3, 2, 4, 5]}, "time 2.0: time goes backwards"),
    ],
)
def test_bad_input_is_named(model, table, message):
    with pytest.raises(InputError, match=message):
        predict(Compartments(**{"cl": 2.0, "v": 20.0, "effects": "v", **model}), table)


def test_importing_the_model_compiles_nothing():
    code = "import sys, ruvcheck.programs.python.compartments; sys.exit('llvmlite' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_doses_in_rxode2s_classic_codes():
    oral = Compartments(cl=2.0, v=20.0, ka=1.5, effects="cl")
    assert predict(oral, one_dose(evid=101)) == pytest.approx(bateman(TIMES, 0.1, 1.5, 20))
    assert predict(oral, one_dose(evid=201)) == pytest.approx(5 * np.exp(-0.1 * TIMES))
    assert predict(oral, one_dose(evid=110, ii=12)) == pytest.approx(predict(oral, one_dose(ss=1, ii=12)))
    infused = {"id": [1] * 6, "time": [0, 0.5, 2, 4, 7, 30.0], "amt": [25, None, None, -25, None, None]}
    infused["evid"] = [10201, 0, 0, 10201, 0, 0]
    assert predict(oral, infused) == pytest.approx(predict(oral, one_dose(rate=25, cmt=2)))
    with pytest.raises(InputError, match="EVID 90101"):
        predict(oral, one_dose(evid=90101))
