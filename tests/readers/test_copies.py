"""Simulated replicates, conditional draws and posterior draws."""

import numpy as np
import polars as pl
import pytest
from readers.tables import (
    ADD,
    PROP,
    Z,
    assert_is_the_fit,
    changed,
    nonmem_text,
    observations,
    only,
    read,
    records,
    said,
    written,
)

from ruvcheck.app.fits import find_fits
from ruvcheck.core.errors import InputError

SEEDS = (2, 3, 4)
SIMULATED = pl.concat([observations(seed=seed) for seed in SEEDS])


def stacked(column, seeds=SEEDS, first=1, make=observations):
    return pl.concat(
        [make(seed=seed).with_columns(pl.lit(first + n).alias(column)) for n, seed in enumerate(seeds)]
    )


def assert_are_the_copies(copies, keep=slice(None), tolerance=2e-3):
    assert copies.copy.tolist() == np.repeat([0, 1, 2], 40)[keep].tolist()
    assert copies.row.tolist() == np.tile(np.arange(40), 3)[keep].tolist()
    np.testing.assert_allclose(copies.z, SIMULATED["IWRES"].to_numpy()[keep], atol=tolerance)
    np.testing.assert_allclose(copies.ipred, SIMULATED["IPRED"].to_numpy()[keep], atol=tolerance)


@pytest.mark.parametrize("observed", [records(), observations()])
@pytest.mark.parametrize("make", [records, observations])
def test_replicates_from_a_frame_in_any_order(observed, make):
    simulations = stacked("REP", make=make).sort("TIME", descending=True, maintain_order=True)
    assert_are_the_copies(only(observed, simulations=simulations).replicates)


def test_replicates_from_sub_problems_follow_the_observed_rule(tmp_path):
    text = "".join(nonmem_text(records(seed=seed).with_columns(IWRES=7)) for seed in SEEDS)
    path, simulations = written(tmp_path, nonmem_text(records())), written(tmp_path, text, "simtab")
    study = read(path, simulations=simulations, error="combined2", add_sd=ADD, prop_sd=PROP)
    assert_are_the_copies(study.endpoints[0].replicates)
    assert study.inputs == (path, simulations)


def test_replicates_from_a_simeval_folder(tmp_path):
    def table(seed):
        return nonmem_text(records(seed=seed).select("ID", "DV", "MDV", "IWRES", "IPRED", "PRED"))

    written(tmp_path, table(2) + table(3), "m1/sim_res_table-2.dta")
    written(tmp_path, table(4), "m1/sim_res_table-10.dta")
    written(tmp_path, table(1), "m1/original_res_table.dta")
    assert_are_the_copies(only(records(), simulations=tmp_path).replicates)
    assert_are_the_copies(only(records(), simulations=tmp_path / "m1" / "sim_*.dta").replicates)
    assert_are_the_copies(only(tmp_path).replicates)
    assert find_fits(tmp_path) + find_fits(tmp_path / "m1") == [tmp_path]


@pytest.mark.parametrize(("column", "options"), [("replicate", {}), ("k", {"replicate": "K"})])
def test_replicate_0_is_the_observed_study(column, options):
    endpoint = only(stacked(column, (1, *SEEDS), first=0), **options)
    assert_is_the_fit(endpoint)
    assert_are_the_copies(endpoint.replicates)


def test_stacked_studies_are_not_pooled_but_assay_repeats_are():
    with pytest.raises(InputError, match="cannot be pooled"):
        read(stacked("REP"))
    assert len(only(stacked("REP"), replicate="none").z) == 120
    assert len(only(stacked("REP", (1, 1))).z) == 80
    assert only(observations().with_columns(DRAW=pl.int_range(pl.len()) % 5)).draws is None


def test_replicates_meet_the_same_limit():
    above = (SIMULATED["DV"] >= 4).to_numpy()
    assert_are_the_copies(only(observations(), simulations=stacked("REP"), lloq=4).replicates, above)
    dropped = stacked("REP").filter(above)
    assert_are_the_copies(only(observations(), simulations=dropped, lloq=4).replicates, above)
    flags = (observations()["DV"] < 4).cast(int).alias("BLQ")
    copied = stacked("REP").with_columns(pl.concat([flags] * 3))
    assert_are_the_copies(
        only(observations().with_columns(flags), simulations=copied, lloq=4).replicates, above
    )


def test_replicates_of_each_endpoint():
    def two(seed):
        return observations(seed=seed).with_columns(DVID=1 + (pl.col("TIME") > 3))

    for simulations in (stacked("REP", make=two), stacked("REP")):
        late = read(two(1), simulations=simulations).endpoints[1]
        np.testing.assert_array_equal(late.replicates.z, SIMULATED.filter(pl.col("TIME") > 3)["IWRES"])


@pytest.mark.parametrize(
    ("simulations", "cause"),
    [
        (stacked("REP").filter(pl.col("ID") != 3), "subject 3 has 5 observations in the fit and 0 here"),
        (stacked("REP").with_columns(pl.col("ID") + 1), "subjects that the fit has not"),
        (changed(stacked("REP"), "TIME", 50, 1.5), "its times"),
        (stacked("REP").drop("IWRES"), "lacks IWRES"),
        (stacked("REP").with_columns(IWRES=0), "re-evaluated"),
        (stacked("k"), "--replicate"),
    ],
)
def test_simulations_that_do_not_fit_the_study(simulations, cause):
    with pytest.raises(InputError, match=cause):
        read(observations(), simulations=simulations)


def test_draws_beside_the_mode():
    together = pl.concat([observations(), stacked("draw")], how="diagonal")
    for endpoint in (only(together), only(observations(), draws=stacked("draw").drop("DV"))):
        assert_is_the_fit(endpoint)
        assert_are_the_copies(endpoint.draws)


def test_draws_alone_are_summarised_by_the_first():
    study = read(stacked("draw", first=0))
    np.testing.assert_array_equal(study.endpoints[0].z, SIMULATED["IWRES"][:40])
    assert_are_the_copies(study.endpoints[0].draws)
    assert said(study, "first draw")


def test_draws_of_two_chains_stay_apart():
    frame = stacked("k").with_columns(draw=1 + (pl.col("k") == 2), chain=1 + (pl.col("k") == 3))
    assert_are_the_copies(only(frame).draws)


def test_a_censored_row_has_no_draws():
    frame = observations().with_columns(CENS=pl.col("TIME") == 12)
    assert_are_the_copies(only(frame, draws=stacked("draw")).draws, (SIMULATED["TIME"] < 12).to_numpy())


DATA = records().select("ID", "TIME", "EVID", "DV")
C_HAT = np.array([observations(seed=seed)["IPRED"] for seed in range(4)])
SIGMA = np.array([0.1, 0.2, 0.3, 0.4])
LOG_Z = ((np.log(observations()["DV"].to_numpy()) - np.log(C_HAT)) / SIGMA[:, None]).ravel()
NAMES = {"posterior_pred": "cHat", "posterior_sd": "sigma", "transform": "log"}


def cmdstan(draws):
    header = ["lp__", "sigma", *(f"cHat.{n}" for n in range(1, 41))]
    rows = [",".join(map(str, [-1, SIGMA[draw], *C_HAT[draw]])) for draw in draws]
    warm_up = ",".join(["9"] * 42)
    return "\n".join(
        ["# model = m", ",".join(header), warm_up, "# Adaptation terminated", "# 1, 1", *rows, "# Elapsed"]
    )


def test_cmdstan_chains_without_their_warm_up(tmp_path):
    written(tmp_path, cmdstan([0, 1]), "chains/out-1.csv")
    written(tmp_path, cmdstan([2, 3]), "chains/out-2.csv")
    for study in (
        read(DATA, posterior=tmp_path / "chains", **NAMES),
        read(tmp_path / "chains" / "out-*.csv", data=DATA, **NAMES),
    ):
        np.testing.assert_allclose(study.endpoints[0].draws.z, LOG_Z)
        np.testing.assert_allclose(study.endpoints[0].z, LOG_Z[:40])


def test_pymc_draws_from_netcdf_and_from_memory(tmp_path):
    import xarray

    variables = {
        "cHat": (("chain", "draw", "obs"), C_HAT.reshape(2, 2, 40)),
        "sigma": (("chain", "draw"), SIGMA.reshape(2, 2)),
    }
    dataset = xarray.Dataset(variables)
    dataset.to_netcdf(tmp_path / "trace.nc", group="posterior", engine="h5netcdf")
    for source in (tmp_path / "trace.nc", dataset, {"cHat": C_HAT, "sigma": SIGMA}):
        np.testing.assert_allclose(only(DATA, posterior=source, **NAMES).draws.z, LOG_Z)


def test_a_posterior_over_every_event_with_the_terms_of_an_error_model():
    every = np.tile(records()["IPRED"], (2, 1))
    posterior = {"f": every, "a": np.full(2, ADD), "b": np.full(2, PROP)}
    endpoint = only(DATA, posterior=posterior, posterior_pred="f", posterior_sd="a,b", error="combined2")
    np.testing.assert_allclose(endpoint.draws.z, np.tile(Z, 2))


@pytest.mark.parametrize(
    ("text", "data", "names", "cause"),
    [
        (cmdstan([]), DATA, {}, "holds no draws"),
        (cmdstan([0]), DATA, {"posterior_pred": "f"}, "no variable f: it has lp__, sigma, cHat"),
        (
            cmdstan([0]),
            DATA.head(30),
            {},
            "40 values in each draw, but the data have 30 rows and 25 observations",
        ),
    ],
)
def test_a_posterior_that_cannot_serve(tmp_path, text, data, names, cause):
    with pytest.raises(InputError, match=cause):
        read(data, posterior=written(tmp_path, text, "out.csv"), **NAMES | names)
