import json
import math
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from report import studies

import ruvcheck
from ruvcheck.core.records import Remark
from ruvcheck.report.documents.blocks import Figure
from ruvcheck.report.documents.compose import describe
from ruvcheck.report.documents.images import Images
from ruvcheck.report.figures import axes, figures_of, sheets
from ruvcheck.report.figures.judged import is_finding
from ruvcheck.report.figures.sheet import thinned


def figures(result):
    return figures_of(sheets(result.endpoints)[0])


def drawn(panel, field, **mark):
    """The rows of the layers that draw `field` upwards with such a mark."""
    return [
        row
        for layer in panel["layer"]
        if layer["encoding"].get("y", {}).get("field") == field and mark.items() <= layer["mark"].items()
        for row in layer["data"]["values"]
    ]


def domain(panel):
    return panel["layer"][0]["encoding"]["y"]["scale"]["domain"]


def test_the_strata_figure_shows_the_records(replayed):
    endpoint = replayed.endpoint()
    for name, weighting in (("strata", "observation"), ("strata_by_subject", "subject")):
        cells = [getattr(group, weighting) for group in (*endpoint.strata, endpoint.overall)]
        panels = figures(replayed)[name].spec["concat"]
        for panel, measure, target in zip(panels, ("offset", "ratio"), (0, 1), strict=True):
            points = sorted(drawn(panel, "estimate", type="point"), key=lambda row: row["x"])
            assert [(row["estimate"], row["low"], row["high"]) for row in points] == [
                tuple(vars(getattr(cell, measure)).values()) for cell in cells
            ]
            bands = [row["band_high"] for row in drawn(panel, "band_low", type="rect")]
            assert bands == [getattr(cell, f"{measure}_band").high for cell in cells]
            assert drawn(panel, "y", type="rule") == [{"y": target}]


def test_findings_are_marked_in_their_strata_alone(misfit):
    found = {f.stratum for f in misfit.findings if f.kind.endswith("estimated")}
    marked = drawn(figures(misfit)["strata"].spec["concat"][1], "estimate", shape="diamond")
    assert 0 in found
    assert {round(row["x"]) for row in marked} == {5 if place is None else place for place in found}
    assert not drawn(figures(misfit)["strata_by_subject"].spec["concat"][1], "estimate", shape="diamond")


def test_the_margin_follows_the_thresholds():
    result = studies.judged(studies.fit(), thresholds={"ratio": 2, "mean": 0.3})
    mean, spread = figures(result)["strata"].spec["concat"]
    assert drawn(mean, "low", type="rect") == [{"low": -0.3, "high": 0.3}]
    assert drawn(spread, "low", type="rect") == [{"low": 0.5, "high": 2}]


def test_raw_residuals_get_no_target():
    panels = figures(studies.awkward()["raw"]())["strata"].spec["concat"]
    assert [len(drawn(panel, "estimate")) for panel in panels] == [4, 4]
    assert not any(drawn(panel, "y") or drawn(panel, "low") for panel in panels)


def test_a_finding_on_groups_leads_with_their_figure():
    frame = studies.fit(80).with_columns(ASSAY=pl.col("ID") % 2)
    result = studies.judged(studies.with_errors_times(frame, 0.55 + 0.75 * pl.col("ASSAY")), by="ASSAY")
    lead = next(block for block in describe(result).blocks if isinstance(block, Figure))
    assert (lead.name, lead.number) == ("groups", 1)
    assert len(drawn(lead.spec["concat"][1], "estimate", shape="diamond")) == 1


def test_one_outlier_ruins_no_axis_and_is_still_shown():
    made = figures(studies.awkward()["outlier"]())
    for name in ("strata", "residuals", "mean_square", "residual_sd", "sampling", "time", "qq", "profiles"):
        assert all(np.ptp(domain(panel)) < 100 for panel in made[name].spec["concat"]), name
    (panel,) = made["time"].spec["concat"]
    beyond = drawn(panel, "z", shape="triangle-up") + drawn(panel, "z", shape="triangle-down")
    assert [row["row"] for row in beyond] == [4]


def test_a_censored_row_shows_its_limit_and_no_value():
    panels = figures(studies.awkward()["censored"]())["profiles"].spec["concat"]
    limits = [row for panel in panels for row in drawn(panel, "limit")]
    assert limits and all(row["limit"] == 0.3 and row["dv"] is None for row in limits)


@pytest.mark.parametrize("case", studies.awkward())
def test_awkward_input_gives_no_empty_or_broken_panel(case):
    made = figures(studies.awkward()[case]())
    for name, figure in made.items():
        for panel in figure.spec["concat"]:
            low, high = domain(panel)
            assert -math.inf < low < high < math.inf, name
            assert any("x" in layer["encoding"] and layer["data"]["values"] for layer in panel["layer"]), name
    for name in ("strata", "residuals"):
        svg = Images().svg(made[name])
        assert ElementTree.fromstring(svg) is not None and not re.search("NaN|undefined|Infinity", svg)


def test_a_large_study_is_a_stated_sample_that_keeps_the_extremes():
    result = studies.judged(studies.fit(2000, 5))
    figure, z = figures(result)["time"], result.endpoint().observations["z"]
    shown = [row["z"] for row in drawn(figure.spec["concat"][0], "z")]
    assert f"{len(shown):,} of 10,000" in figure.caption and len(shown) < 2100
    assert [min(shown), max(shown)] == pytest.approx([z.min(), z.max()], rel=1e-4)


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=200), st.integers(6, 60))
def test_thinning_keeps_both_ends(values, most):
    kept = np.array(values)[thinned(most, np.array(values))]
    assert len(kept) <= most and (kept.min(), kept.max()) == (min(values), max(values))


@given(st.lists(st.floats(-1e12, 1e12, allow_subnormal=False), max_size=60))
def test_an_axis_has_room_and_holds_nearly_every_value(values):
    axis = axes.fenced("z", values)
    outside = sum(not axis.low <= value <= axis.high for value in values)
    assert axis.low < axis.high and outside <= 2 + len(values) // 25


def test_charts_are_valid_altair_and_open_to_change(misfit):
    for name, chart in misfit.figures.items():
        assert chart.to_dict(validate=True)["title"]["subtitle"] == "data frame · endpoint DV", name
    chart = misfit.endpoint().figures["strata"].properties(title="Mine").configure_axis(grid=True)
    chart.concat[0].width = 123
    assert chart.to_dict()["concat"][0]["width"] == 123
    fresh = misfit.figures["strata"].to_dict()
    assert fresh["concat"][0]["width"] != 123 and not fresh["config"]["axis"]["grid"]


def test_several_endpoints_name_their_figures():
    result = studies.two_endpoints()
    assert {"1/strata", "2/strata"} <= set(result.figures) and "strata" in result.endpoint("2").figures


def test_a_stored_result_lacks_only_the_figures_of_points(misfit, tmp_path):
    misfit.save(tmp_path / "a.json")
    stored = ruvcheck.load(tmp_path / "a.json")
    assert set(misfit.figures) - set(stored.figures) == {"residuals", "time", "profiles"}
    assert all(figure == figures(misfit)[name] for name, figure in figures(stored).items())
    with pytest.raises(KeyError, match="stored result"):
        stored.figures["profiles"]
    stored.save(tmp_path / "a.html")
    assert "A stored result holds no single observations" in (tmp_path / "a.html").read_text("utf-8")


def test_a_period_with_a_stratums_rows_does_not_share_its_finding(misfit):
    endpoint = misfit.endpoint()
    lowest = endpoint.strata[0].observation
    period = replace(endpoint.periods[-1], ratio=lowest.ratio)
    in_stratum = Remark(kind="variance_underestimated", stratum=0, message="", size=lowest.ratio)
    over_time = Remark(kind="time_variance", period=0, message="", size=lowest.ratio)
    for finding, marked in ((in_stratum, [True, False]), (over_time, [False, True])):
        found = replace(endpoint, findings=(finding,), periods=(period,))
        assert [is_finding(found, cell, "ratio") for cell in (lowest, period)] == marked


def test_a_stored_finding_without_a_place_is_given_its_period(misfit, tmp_path):
    content = misfit.to_dict()
    stored = content["endpoints"][0]
    size = stored["periods"][1]["ratio"]
    stored["findings"] = [{"kind": "time_variance", "stratum": None, "message": "", "size": size}]
    (tmp_path / "old.json").write_text(json.dumps(content))
    endpoint = ruvcheck.load(tmp_path / "old.json").endpoint()
    assert endpoint.cell_of(endpoint.findings[0]) is endpoint.periods[1]
