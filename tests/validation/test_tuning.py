"""For each tuned rule, a study that is judged rightly with it and wrongly without it."""

import numpy as np
import polars as pl
import pytest

import ruvcheck
from benchmarks.validation.judge import diagnose
from benchmarks.validation.studies import fitted_study
from ruvcheck.core import tuning

RIGHT = {
    "correct": set(),
    "heavy_tails": {"heavy_tails"},
    "autocorrelation": {"autocorrelation"},
    "missing_additive": {"variance_trend"},
}


def kinds(endpoint):
    return {finding.kind for finding in endpoint.findings}


@pytest.mark.parametrize(
    ("rule", "off", "reference", "design", "misfit", "seed"),
    [
        ("NOISIER", 1e9, "replay", "rich", "heavy_tails", 1),
        ("END_WIDTHS", (1e3,), "replay", "rich", "missing_additive", 8),
        ("UNKNOWN_DESIGN", 1, "replay", "dropped", "correct", 8),
        ("TABLE_PER_PROPORTIONAL", 0, "table", "scattered", "correct", 82),
        ("TABLE_MEAN_ROOM", 0, "table", "large_omega", "correct", 108),
        ("TABLE_LOW_SKEW", 0, "table", "scattered", "correct", 46),
        ("CWRES_PER_NONLINEARITY", 0, "unit", "large_omega", "correct", 17),
        ("CWRES_HEAVY_SHORTFALL", 0, "unit", "student_t3", "correct", 0),
        ("CWRES_LOW_VARIANCE", 0, "unit", "student_t3", "correct", 8),
        ("CORRELATION_AS_SPREAD", 0, "table", "rich", "autocorrelation", 2),
        ("CONFIRMING_LEVEL", 0.05, "table", "small", "correct", 110),
    ],
)
def test_on_a_fitted_study(monkeypatch, rule, off, reference, design, misfit, seed):
    study = fitted_study(design, misfit, seed=seed)
    assert kinds(diagnose(study, reference)) == RIGHT[misfit]
    monkeypatch.setattr(tuning, rule, off)
    assert kinds(diagnose(study, reference)) != RIGHT[misfit]


def test_opposite_offsets_are_no_excess_of_spread(monkeypatch):
    rng = np.random.default_rng(0)
    pred = np.repeat([1.0, 2, 3, 4, 5], 200)
    z = rng.standard_normal(1000) + np.where(pred > 2, 0.6, -0.9)
    frame = pl.DataFrame({"ID": np.tile(np.arange(200), 5), "PRED": pred, "NPDE": z}).sort("ID", "PRED")
    assert "variance_underestimated" not in kinds(ruvcheck.diagnose(frame).endpoint())
    monkeypatch.setattr(tuning, "OFFSET_SHARE", 1)
    assert "variance_underestimated" in kinds(ruvcheck.diagnose(frame).endpoint())
