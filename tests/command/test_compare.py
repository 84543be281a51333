import json
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

import ruvcheck
from ruvcheck.app import demo
from ruvcheck.app.comparison.changes import change_between


def model(fit):
    return ruvcheck.Model(fit.predict, omega=fit.omega, error=fit.error)


def edges(result):
    return [[stratum.upper for stratum in endpoint.strata[:-1]] for endpoint in result.endpoints]


def test_a_refit_cures_and_going_back_brings_new_findings(misfit, refit):
    models = [model(demo.FITTED), model(demo.REFITTED), model(demo.FITTED)]
    comparison = ruvcheck.compare(misfit, refit, misfit, models=models)
    first, (cure, same) = comparison.results[0], comparison.changes
    assert first.endpoint().reference == "replay" and edges(first) == edges(comparison.results[1])
    assert first.findings and cure.cured == first.findings and not cure.remaining + cure.new
    assert same.remaining == first.findings and not same.cured
    assert comparison.table().shape[0] == 3 * 6
    (back,) = ruvcheck.compare(refit, misfit).changes
    assert back.new and not back.cured


def test_a_weaker_reference_cures_nothing(misfit):
    for later, shared in (
        (misfit, "table"),
        (misfit.drop("PRED"), "bound"),
        (misfit["ID", "IWRES"], "bound"),
    ):
        comparison = ruvcheck.compare(misfit, later, models=[model(demo.FITTED), None])
        assert [result.endpoint().reference for result in comparison.results] == [shared] * 2
        assert not comparison.changes[0].cured and f"against {shared}" in " ".join(comparison.notes)


def test_an_undecided_run_cures_nothing(misfit):
    (change,) = ruvcheck.compare(misfit, misfit.with_columns(pl.col("IWRES") / 20)).changes
    assert change.unsettled and not change.cured and "cannot be judged" in change.message


def test_losing_significance_is_no_cure(misfit):
    before = demo.judge(misfit).endpoint()
    change = change_between(before, replace(before, findings=(), status="clear"), "later")
    assert "variance_underestimated" in [finding.kind for finding in change.unsettled]


def test_endpoints_are_paired_by_their_data(misfit, refit):
    def two(table, names):
        larger = table.with_columns(pl.col("DV", "PRED", "IPRED") * 7)
        return pl.concat(
            part.with_columns(DVID=name) for part, name in zip((table, larger), names, strict=True)
        )

    comparison = ruvcheck.compare(two(misfit, (1, 2)), two(refit, (4, 3)))
    assert edges(comparison.results[0]) == edges(comparison.results[1])
    assert [(change.endpoint, bool(change.cured)) for change in comparison.changes] == [
        ("1", True),
        ("2", True),
    ]


def test_edges_follow_a_data_set_of_logarithms(misfit):
    logged = misfit.with_columns(pl.col("DV", "PRED", "IPRED").log())
    plain, moved = (result.endpoint().strata for result in ruvcheck.compare(misfit, logged).results)
    assert [stratum.n_observations for stratum in plain] == [stratum.n_observations for stratum in moved]


def test_other_data_are_refused_or_named(misfit):
    other = demo.FITTED.table(demo.simulate(3))
    with pytest.raises(ruvcheck.InputError, match="not runs of the same data"):
        ruvcheck.compare(misfit, other.head(200))
    assert "not of the same data" in ruvcheck.compare(misfit, other).notes[0]


def test_the_command_writes_json_and_a_page(run, here):
    words = ("misfit.csv", "refit.csv", "--json", "c.json", "--html", "c.html", "--fail-on-finding")
    printed = run("compare", *words)
    stored = json.loads((here / "c.json").read_text())
    assert printed.status == 0 and "refit.csv cures" in printed.text
    assert stored["names"] == ["misfit.csv", "refit.csv"] and stored["changes"][0]["cured"]
    assert "refit.csv cures" in (here / "c.html").read_text(encoding="utf-8")


def test_the_command_writes_both_outputs_or_neither(run, here, monkeypatch):
    rename = Path.replace

    def as_if_the_page_were_open(new, target):
        if Path(target).name == "c.html":
            raise PermissionError(13, "Permission denied")
        return rename(new, target)

    (here / "c.json").write_text("earlier")
    before = set(here.iterdir())
    monkeypatch.setattr(Path, "replace", as_if_the_page_were_open)
    printed = run("compare", "misfit.csv", "refit.csv", "--json", "c.json", "--html", "c.html")
    assert printed.status == 2 and "c.html: cannot be written" in printed.err
    assert set(here.iterdir()) == before and (here / "c.json").read_text() == "earlier"
