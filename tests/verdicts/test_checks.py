"""Each check catches a planted case, under each reference that can see it, and is silent on a clean one."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from verdicts.linear import judged, kinds, study


def column(frame, name):
    return frame[name].to_numpy()


def autocorrelated(errors, frame, rng):
    errors = errors.reshape(-1, 12).copy()
    for index in range(1, 12):
        errors[:, index] = 0.75 * errors[:, index - 1] + np.sqrt(1 - 0.75**2) * errors[:, index]
    return errors.ravel()


PLANTED = {
    "variance_underestimated": lambda e, frame, rng: e * np.where(column(frame, "PRED") < 16, 1.7, 0.85),
    "variance_overestimated": lambda e, frame, rng: e * np.where(column(frame, "PRED") < 16, 0.3, 1.1),
    "variance_trend": lambda e, frame, rng: e * (0.7 + 0.06 * column(frame, "TIME")),
    "mean_offset": lambda e, frame, rng: e - 1.2 * (np.abs(column(frame, "TIME") - 5) < 1),
    "time_variance": lambda e, frame, rng: e * np.where(column(frame, "TIME") < 2, 1.7, 0.85),
    "group_variance": lambda e, frame, rng: e * np.where(column(frame, "STUDY"), 1.45, 0.7),
    "subject_variance": lambda e, frame, rng: e * rng.lognormal(-0.16, 0.4, 101)[column(frame, "ID")],
    "autocorrelation": autocorrelated,
    "heavy_tails": lambda e, frame, rng: e * np.where(rng.random(len(e)) < 0.02, 6, 0.75),
}
UNSEEN_BY_BOUND = {"variance_overestimated", "variance_trend", "mean_offset"}


@pytest.mark.parametrize("reference", ["replay", "table", "bound"])
@pytest.mark.parametrize("kind", PLANTED)
def test_a_planted_misfit_is_found(kind, reference):
    result = judged(study(counts=12, disturb=PLANTED[kind]), reference, by="STUDY")
    assert (kind in kinds(result.findings)) == (reference != "bound" or kind not in UNSEEN_BY_BOUND)


@pytest.mark.parametrize("reference", ["replay", "table", "bound"])
def test_clean_balanced_studies_are_left_in_peace(reference):
    results = [judged(study(60, seed=seed), reference, by="STUDY") for seed in range(40)]
    assert sum(bool(result.findings) for result in results) <= 3
    assert sum(bool(kinds(result.cautions) - {"borderline"}) for result in results) <= 4
    assert all("not proof" in result.allowed for result in results if not result.findings)


def test_groups_are_summarised_on_the_same_strata():
    frame = study(disturb=PLANTED["group_variance"])
    result = judged(frame, "table", by="study")
    for level, (_, rows) in zip(
        result.groups, frame.sort("STUDY").group_by("STUDY", maintain_order=True), strict=True
    ):
        assert level.overall.observation.variance == approx(rows["IWRES"].var())
        lowest = rows.filter(pl.col("PRED") <= result.strata[0].upper)
        assert level.strata[0].observation.mean == approx(lowest["IWRES"].mean())
    assert [level.overall.observation.ratio.estimate for level in result.groups] == approx(
        [0.49, 2.1], rel=0.3
    )


def bare(counts, seed=0):
    """Independent standard residuals, for the unit reference."""
    subject = np.repeat(np.arange(len(counts)), counts)
    rng = np.random.default_rng(seed)
    columns = {"IPRED": rng.uniform(1, 10, len(subject)), "IWRES": rng.normal(size=len(subject))}
    frame = pl.DataFrame({"ID": subject, "WT": rng.uniform(50, 90, len(counts))[subject], **columns})
    return frame.with_columns(TIME=pl.int_range(pl.len()).over("ID"))


def changed(frame, where, value):
    return frame.with_columns(IWRES=pl.when(where).then(value).otherwise("IWRES"))


def messages(result, kind):
    return " ".join(caution.message for caution in result.cautions if caution.kind == kind)


def test_an_outlier_is_named_with_the_summary_without_it():
    frame = changed(bare([5] * 40), (pl.col("ID") == 7) & (pl.col("TIME") == 3), 9.0)
    result = judged(frame, "unit", strata=4)
    (index,) = [c.stratum for c in result.cautions if c.kind == "one_observation"]
    stratum = result.strata[index]
    row, subject = stratum.influential_observation, stratum.influential_subject
    assert (row.subject, row.time, row.row, row.z, subject.subject) == ("7", 3, 39, 9, "7")
    inside = frame.filter(pl.col("IPRED").is_between(stratum.lower or 0, stratum.upper or 99, "right"))
    for named, rest in (
        (row, inside.filter(pl.col("IWRES") < 9)),
        (subject, inside.filter(pl.col("ID") != 7)),
    ):
        assert (named.without.mean, named.without.variance) == approx(
            (rest["IWRES"].mean(), rest["IWRES"].var())
        )
    assert "subject 7, time 3, row 39" in messages(result, "one_observation")


def test_a_wild_subject_is_named():
    frame = changed(bare([20] * 12), pl.col("ID") == 4, pl.col("IWRES").sign() * 5)
    assert "subject 4" in messages(judged(frame, "unit", strata=2), "one_subject")


def test_a_finding_of_one_narrow_stratum_is_bin_sensitive_and_a_broad_one_is_not():
    frame = bare([10] * 200)
    narrow = changed(frame, pl.col("IPRED").is_between(5, 5.2), pl.col("IWRES") * 0.3)
    assert "bin_sensitive" in kinds(judged(narrow, "unit", edges=[3, 5, 5.2, 8]).cautions)
    broad = judged(changed(frame, pl.col("IPRED") < 4, pl.col("IWRES") * 1.7), "unit")
    assert [f.survival for f in broad.findings if f.stratum == 0 or f.kind == "variance_trend"] == [1, 1]
    assert len(broad.binnings) == 7


UNEQUAL = [30] * 10 + [3] * 90


def test_unequal_sampling_alone_changes_no_conclusion():
    result = judged(bare(UNEQUAL), "unit")
    assert kinds(result.cautions) == {"dominated"}
    assert "10 densest subjects of 100 supply 53%" in messages(result, "dominated")


def test_dense_subjects_that_differ_make_the_weighting_matter():
    result = judged(changed(bare(UNEQUAL), pl.col("ID") < 10, pl.col("IWRES") + 1), "unit")
    assert "its mean residual" in messages(result, "informative_sampling")
    for target in (
        "a random recorded observation",
        "a random subject",
        "neither weighting corrects selection",
    ):
        assert target in messages(result, "weighting_sensitive")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda frame: changed(frame, pl.col("ID") < 40, pl.col("IWRES") * 1.6), "magnitude"),
        (lambda frame: frame.with_columns(WT=pl.col("WT") + 30 * (pl.col("ID") < 40)), "WT"),
        (lambda frame: frame.with_columns(SITE=(pl.col("ID") // 20).cast(pl.String) + "a"), "SITE"),
        (
            lambda frame: changed(frame, (pl.col("ID") < 40) & (pl.col("TIME") == 0), pl.col("IWRES") + 2),
            "first response",
        ),
    ],
)
def test_counts_that_go_with_something_else(change, named):
    frame = bare([12] * 40 + [4] * 60)
    assert not messages(judged(frame, "unit"), "informative_sampling")
    assert named in messages(judged(change(frame), "unit"), "informative_sampling")


@pytest.mark.parametrize("reference", ["replay", "table", "bound"])
def test_shrinkage_of_sparse_subjects_is_not_informative_sampling(reference):
    result = judged(study(300, [20] * 30 + [2] * 270), reference)
    assert kinds(result.cautions) == {"dominated", "sparse_subjects"}


@pytest.mark.parametrize("reference", ["replay", "table"])
def test_a_brief_run_is_named(reference):
    def run(errors, frame, rng):
        errors[104:107] = [6, -6, 6]
        return errors

    assert "subject 6 (from time" in messages(
        judged(study(counts=20, disturb=run), reference), "residual_run"
    )


@pytest.mark.parametrize("reference", ["table", "bound"])
def test_one_wild_row_neither_clears_the_model_nor_condemns_the_column(reference):
    frame = study(30).with_columns(pl.col("DV") + 3000 * (pl.int_range(pl.len()) == 20))
    result = judged(frame.with_columns(IWRES=pl.col("DV") - pl.col("IPRED")), reference)
    assert result.status != "clear"
    assert "residual_scale" not in kinds(result.cautions)
    assert "row 21" in messages(result, "one_observation")
