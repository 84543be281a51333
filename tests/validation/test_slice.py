"""A small seeded slice of `make validate`."""

import polars as pl

from benchmarks.validation import tables
from benchmarks.validation.designs import DESIGNS
from benchmarks.validation.judge import REFERENCES, diagnose, trial
from benchmarks.validation.studies import fitted_study


def test_correct_models_are_seldom_faulted_from_a_table():
    designs = ("rich", "scattered", "unbalanced", "three_times", "small")
    results = [diagnose(fitted_study(design, seed=seed), "table") for design in designs for seed in range(30)]
    assert sum(bool(result.findings) for result in results) <= 0.05 * len(results)


def test_correct_models_of_every_design_are_replayed_and_seldom_faulted():
    results = [diagnose(fitted_study(design, seed=seed), "replay") for design in DESIGNS for seed in range(2)]
    assert {result.reference for result in results} == {"replay"}
    assert sum(bool(result.findings) for result in results) <= 2


def test_misfits_are_found_and_tabulated():
    cells = [
        ("rich", "correct"),
        ("censored", "missing_additive"),
        ("six_times", "missing_lag"),
        ("rich", "time"),
    ]
    rows = [row for cell in cells for seed in range(4) for row in trial(*cell, 1.0, seed, REFERENCES)]
    rows = pl.DataFrame(rows, infer_schema_length=None)
    measured = {name: value for name, value, *_ in tables.targets(rows)}
    assert measured["Missing additive term suggested within a factor of 2"] >= 0.75
    assert measured["Structural misfits sent to the structural model first"] == 1
    assert measured["Planted cause ranked first"] == 1
    assert "| missing lag | 100 |" in tables.report(rows)
