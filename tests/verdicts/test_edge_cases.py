import json

import numpy as np
import polars as pl
import pytest
from pytest import approx
from verdicts.linear import judged, kinds, residuals, study

import ruvcheck


def test_one_row():
    result = residuals([0.4])
    assert (result.overall.observation.mean, result.overall.observation.variance) == (approx(0.4), None)
    assert (result.status, result.findings) == ("undecided", ())


def test_one_subject_is_described_and_never_judged():
    result = residuals(np.linspace(1, 5, 50), [1] * 50)
    assert result.overall.observation.variance == approx(np.linspace(1, 5, 50).var(ddof=1))
    assert result.overall.observation.ratio.low is None
    assert "one subject" in result.verdict
    assert not result.findings


def test_constant_predictions_give_one_stratum():
    frame = study().with_columns(PRED=5.0, IPRED=5.0, DV=5 + pl.col("IWRES"))
    assert [stratum.n_observations for stratum in ruvcheck.diagnose(frame).endpoint().strata] == [800]


def test_constant_pred_falls_back_on_strata_of_ipred():
    result = ruvcheck.diagnose(study().with_columns(PRED=25.0)).endpoint()
    assert (result.reference, result.stratified_by, len(result.strata)) == ("bound", "IPRED", 5)


@pytest.mark.parametrize("reference", ["table", "bound", "unit", "replay"])
def test_an_empty_stratum_keeps_its_place(reference):
    result = judged(study(), reference, edges=[-100, 25, 1000])
    assert [stratum.n_observations > 0 for stratum in result.strata] == [False, True, True, False]
    assert result.strata[0].observation.mean is None
    assert kinds(result.cautions) == {"small_stratum", "uneven_strata"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edges": [5, 1]}, "increasing order"),
        ({"edges": [1, float("nan")]}, "finite"),
        ({"edges": [1], "strata": 2}, "not both"),
        ({"strata": 0}, "whole number"),
        ({"strata": 10**9}, "whole number"),
        ({"seed": -1}, "whole number"),
        ({"reference": "best"}, "choose from"),
        ({"reference": "replay"}, "needs the model"),
        ({"reference": "draws"}, "conditional draws"),
        ({"stratta": 3}, "did you mean 'strata'"),
        ({"by": "SEX"}, "no column SEX"),
        ({"by": "ID"}, "limit is 50"),
        ({"weights": dict.fromkeys(range(1, 101), -1)}, "negative"),
        ({"error": "additive", "add_sd": 0}, "zero variance"),
        ({"error": "combined", "add_sd": 1, "prop_sd": 1}, "which combined"),
        ({"thresholds": {"size": 1}}, "unknown threshold"),
        ({"thresholds": {"ratio": 0.5}}, "ratio ≥ 1"),
    ],
)
def test_bad_options_get_one_line(options, message):
    with pytest.raises(ruvcheck.InputError, match=message) as caught:
        ruvcheck.diagnose(study(), **options)
    assert "\n" not in str(caught.value)


def test_rows_without_the_stratifier_are_counted():
    frame = study().with_columns(WT=pl.when(pl.col("ID") > 2).then(pl.col("ID") * 1.0))
    result = ruvcheck.diagnose(frame, stratify_by="wt").endpoint()
    assert (result.n_observations, result.excluded, result.reference) == (
        784,
        {"no value of WT": 16},
        "table",
    )


def test_row_order_does_not_matter():
    frame = study(disturb=lambda errors, frame, rng: errors * (1 + frame["TIME"].to_numpy() / 10))
    plain, shuffled = judged(frame, "table"), judged(frame.sample(fraction=1, shuffle=True, seed=1), "table")
    assert [f.message for f in shuffled.findings] == [f.message for f in plain.findings] != []
    assert [c.detail for c in shuffled.checks] == [c.detail for c in plain.checks]


def test_with_80000_rows_size_decides_and_not_significance():
    rng = np.random.default_rng(0)
    level = rng.uniform(1, 2, 80_000)
    z = 0.1 + rng.normal(size=80_000) * np.sqrt(0.95 + 0.1 * level)
    frame = pl.DataFrame(
        {"ID": np.arange(80_000) // 8, "TIME": np.arange(80_000) % 8, "IPRED": level, "IWRES": z}
    )
    result = judged(frame, "unit")
    assert result.overall.observation.ratio.low > 1.05
    assert not result.findings
    assert "variance_underestimated" in kinds(judged(frame, "unit", thresholds={"ratio": 1.05}).findings)


def test_a_stored_result_opens_whole(tmp_path):
    frame = study(disturb=lambda errors, frame, rng: errors * (1 + frame["TIME"].to_numpy() / 5))
    result = ruvcheck.diagnose(frame, by="STUDY")
    result.save(tmp_path / "result.json")
    loaded = ruvcheck.load(tmp_path / "result.json")
    assert loaded == result
    assert loaded.to_dict() == result.to_dict()
    assert loaded.endpoint().suggestion.form == result.endpoint().suggestion.form


def test_the_first_result_format_still_opens(request):
    path = request.path.with_name("result-schema-1.json")
    stored, loaded = json.loads(path.read_text()), ruvcheck.load(path).to_dict()

    def holds(new, old):
        if isinstance(old, dict):
            return all(key == "schema" or holds(new[key], value) for key, value in old.items())
        return (
            all(holds(*pair) for pair in zip(new, old, strict=True)) if isinstance(old, list) else new == old
        )

    assert holds(loaded, stored)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a result"),
        ("[" * 10**5, "not a result"),
        ('{"schema": 1}', "not a result"),
        ('{"schema": 9}', "upgrade"),
    ],
)
def test_other_json_is_refused(tmp_path, text, message):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(ruvcheck.InputError, match=message):
        ruvcheck.load(tmp_path / "other.json")


@pytest.mark.parametrize("counts", [[1], [3], [1, 1], [1, 1, 1], [2, 1]])
def test_a_handful_of_rows_can_be_replayed(counts):
    result = judged(study(len(counts), counts), "replay", by="STUDY")
    assert (result.n_observations, result.status) == (sum(counts), "undecided")


def test_a_ratio_just_short_of_a_finding_is_not_passed_over():
    result = residuals(np.random.default_rng(0).normal(size=400) * 1.3, thresholds={"false_alarm": 1e-12})
    assert not result.findings
    assert "a hint that these data do not establish: the variance ratio is 1.6" in result.verdict
