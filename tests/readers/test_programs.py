"""Each program's tables, written here from the facts of its format."""

import shutil

import numpy as np
import polars as pl
import pytest
from readers.tables import ADD, PROP, Z, assert_is_the_fit, observations, only, read, records, said, written

from ruvcheck.app.fits import find_fits
from ruvcheck.core.error_model import ErrorModel
from ruvcheck.core.errors import InputError

PUMAS = {"DV": "{}", "PRED": "{}_pred", "IPRED": "{}_ipred", "WRES": "{}_wres", "IWRES": "{}_iwres"}


def pumas(name="conc", seed=1):
    """Dose rows have no observation, but may carry a residual."""
    frame = records(seed=seed).with_columns(DV=pl.when(MDV=0).then("DV"))
    return frame.select(
        *(pl.col(old).alias(new.format(name)) for old, new in PUMAS.items()),
        id=pl.col("ID").cast(pl.String),
        time="TIME",
        evid="EVID",
        amt="AMT",
        cmt=1,
        rate=0,
        wt="WT",
        wres_approx=pl.lit("FOCE"),
    ).with_columns(pl.lit(0.1).alias("η₁"))


def test_pumas(tmp_path):
    unmeasured = pumas().tail(1).with_columns(conc=None, time=24.0)
    text = pl.concat([pumas(), unmeasured], how="vertical_relaxed").write_csv(null_value="missing")
    study = read(written(tmp_path, text, "inspect.csv"))
    assert_is_the_fit(study.endpoints[0])
    assert (study.program, study.endpoints[0].name, study.covariates) == ("Pumas", "conc", ("wt",))
    assert study.endpoints[0].excluded == {"dose": 8, "non-finite": 1}
    assert find_fits(tmp_path) == [tmp_path / "inspect.csv"]


def test_pumas_endpoints_stand_side_by_side(tmp_path):
    effect = (
        pumas("effect", 2)
        .select("^effect.*$")
        .with_columns(effect=pl.when(records()["TIME"] > 2).then("effect"))
    )
    path = written(tmp_path, pumas().hstack(effect).write_csv(), "inspect.csv")
    conc, effect = read(path).endpoints
    assert_is_the_fit(conc)
    np.testing.assert_allclose(effect.z, observations(seed=2).filter(pl.col("TIME") > 2)["IWRES"])
    np.testing.assert_array_equal(only(path, endpoint="effect").z, effect.z)
    np.testing.assert_array_equal(only(path, dv="effect").z, effect.z)


def test_pumas_outputs_and_covariates_may_have_one_letter():
    frame = pumas("C").hstack(pumas("E", 2).select("^E.*$")).with_columns(Z=1.5, lags_Depot=0.2)
    study = read(frame)
    assert [endpoint.name for endpoint in study.endpoints] == ["C", "E"]
    assert_is_the_fit(study.endpoints[0])
    assert study.covariates == ("wt",)
    assert said(read(frame.with_columns(E_iwres=None)), "E was passed over")


def test_monolix_charts_data_alone():
    names = {"PRED": "prediction_pwRes", "IPRED": "prediction_iwRes_mode", "IWRES": "iwRes_mode"}
    assert_is_the_fit(only(observations().rename(names).with_columns(iwRes_mean=2, npde=3)))


def test_posterior_draws_alone_say_what_they_need(tmp_path):
    with pytest.raises(InputError, match="--posterior-pred"):
        read(written(tmp_path, "# method = sample\nlp__,sigma,mu.1\n-1.5,0.1,3.2\n-1.6,0.2,3.1\n"))


def phoenix(seed=1, scenario="WorkFlow"):
    return observations(seed=seed).select(
        Scenario=pl.lit(scenario),
        ID3=None,
        ID4=(pl.col("ID") - 1) // 4,
        ID5=(pl.col("ID") - 1) % 4,
        IVAR="TIME",
        PRED="PRED",
        IPRED="IPRED",
        DV="DV",
        Weight=1,
        IWRES="IWRES",
        ObsName=pl.lit("CObs"),
        WhichReset=0,
    )


def test_phoenix_subjects_span_several_columns():
    for frame in (phoenix(), phoenix().rename({"ID4": "Study", "ID5": "Subject"}), phoenix()[:, ::-1]):
        study = read(frame)
        assert_is_the_fit(study.endpoints[0])
        assert (study.program, study.endpoints[0].name) == ("Phoenix NLME", "CObs")


def test_phoenix_scenarios_are_never_pooled():
    both = pl.concat([phoenix(2, "base"), phoenix(1, "final")])
    with pytest.raises(InputError, match="Scenario base, final"):
        read(both)
    assert_is_the_fit(only(both, subproblem="final"))


def nlmixr2(**columns):
    extra = {
        "IRES": pl.col("DV") - pl.col("IPRED"),
        "eta.cl": 0.1,
        "conc_central": 3.0,
        "dosenum": 1,
        "WT": 70,
    }
    return observations().with_columns(**extra).with_columns(**columns)


def test_nlmixr2_censored_values_are_imputed():
    below = pl.col("DV") < 4
    study = read(nlmixr2(CENS=below.cast(int), lowerLim=None, upperLim=pl.when(below).then(4.0)))
    assert (study.program, study.covariates, set(study.endpoints[0].limit)) == ("nlmixr2", ("WT",), {4})
    np.testing.assert_array_equal(study.endpoints[0].z, np.where(observations()["DV"] < 4, np.nan, Z))


@pytest.mark.parametrize("iwres", [-pl.col("IPRED") / 0.5, pl.lit(None)])
def test_nlmixr2_under_student_t_must_be_rebuilt(iwres):
    frame = nlmixr2(IWRES=iwres, CWRES=0.5)
    with pytest.raises(InputError, match=r"dt\(\).*--t-df"):
        read(frame)
    np.testing.assert_allclose(only(frame, add_sd=0.5, t_df=4).z, frame["IRES"] / 0.5 / 2**0.5)


def test_nlme_finds_a_response_of_any_name():
    names = {"ID": "Subject", "DV": "height", "PRED": "fitted0", "IPRED": "fitted1", "IWRES": "pearson"}
    study = read(observations().rename(names).with_columns(Dose=9.0))
    assert_is_the_fit(study.endpoints[0])
    assert (study.program, study.covariates) == ("nlme", ("Dose",))


PROJECT = """<DATAFILE>
[FILEINFO]
file = {path='..\\study\\data.csv'} ; a comment, with a brace }
header = {ID, TIME, AMT, Y, KIND, BELOW,
          WT}
[CONTENT]
ID = {use=identifier}
TIME = {use=time}
AMT = {use=amount}
Y = {use=observation, yname={'1', '2'}, type={continuous, discrete}}
KIND = {use=observationtype}
BELOW = {use=censored}
WT = {use=covariate, type=continuous}
<MODEL>
[LONGITUDINAL]
DEFINITION:
Cp = {distribution=normal, prediction=Cc, errorModel=combined2(a_Cp, b_Cp, c)}
<PARAMETER>
a_Cp = {value=5, method=MLE}
c = {value=1, method=FIXED}
<MONOLIX>
[SETTINGS]
GLOBAL:
exportpath = 'out'
"""
BELOW = (observations()["DV"] < 4).to_numpy()
CENSORED_Z = np.where(BELOW, np.nan, Z)


@pytest.fixture
def monolix(tmp_path):
    """A project with a censored continuous endpoint, a discrete one, and two conditional draws."""
    folder, limited = tmp_path / "study", pl.max_horizontal("DV", 4)
    data = records().select(
        "ID",
        "TIME",
        "AMT",
        Y=pl.when(MDV=0).then(limited),
        KIND=1,
        BELOW=(pl.col("DV") < 4).cast(int),
        WT="WT",
    )
    scores = data.filter(pl.col("TIME") > 0).with_columns(Y=1.0, KIND=2)
    predictions = observations().select(
        id="ID",
        time="TIME",
        Cp=limited,
        popPred="PRED",
        indivPred_SAEM=1,
        indivPred_mode="IPRED",
        indWRes_SAEM=2,
        indWRes_mode="IWRES",
    )
    draws = [
        predictions.select(
            "time",
            rep=rep,
            ID="id",
            prediction_iwRes="indivPred_mode",
            iwRes_simulated=Z + rep,
            color=pl.lit("#4682B4"),
        )
        for rep in (1, 2)
    ]
    for name, text in {
        "run.mlxtran": PROJECT,
        "data.csv": pl.concat([scores, data])
        .sort("ID", "TIME", maintain_order=True)
        .write_csv(null_value="."),
        "out/predictions_Cp.txt": predictions.write_csv(),
        "out/predictions_score.txt": scores.select(id="ID", time="TIME", score="Y").write_csv(),
        "out/populationParameters.txt": f"parameter,value,se\na_Cp,{ADD},1\nb_Cp,{PROP},1\n",
        "out/ChartsData/ScatterPlotOfTheResiduals/Cp_simulatedResiduals.txt": pl.concat(draws)
        .sort("ID", "time")
        .write_csv(),
    }.items():
        written(folder, text, name)
    return folder


@pytest.mark.parametrize("entry", ["", "run.mlxtran", "out", "out/predictions_Cp.txt"])
def test_monolix_from_any_entry(monolix, entry):
    study = read(monolix / entry)
    (endpoint,) = study.endpoints
    np.testing.assert_allclose(endpoint.z, CENSORED_Z)
    assert (endpoint.name, endpoint.residual, set(endpoint.limit)) == ("Cp", "rebuilt", {4})
    assert endpoint.error == ErrorModel("combined2", add_sd=ADD, prop_sd=PROP, power=1, of_transformed=True)
    np.testing.assert_allclose(endpoint.draws.z, np.concatenate([Z[~BELOW] + 1, Z[~BELOW] + 2]))
    assert endpoint.tad.tolist() == endpoint.time.tolist()
    assert study.covariates == ("WT",)
    assert said(study, "score is discrete") == ("predictions" not in entry)


def test_monolix_censoring_without_the_data_set(monolix):
    (monolix / "data.csv").unlink()
    guessed = read(monolix)
    np.testing.assert_allclose(guessed.endpoints[0].z, CENSORED_Z)
    assert said(guessed, "taken as censored")
    chart = observations().select("ID", time="TIME", censored=BELOW * 1).write_csv()
    written(monolix, chart, "out/ChartsData/ScatterPlotOfTheResiduals/Cp_residuals.txt")
    flagged = read(monolix)
    np.testing.assert_allclose(flagged.endpoints[0].z, CENSORED_Z)
    assert not said(flagged, "taken as censored")


def test_monolix_trusts_the_project_as_run(monolix):
    written(monolix, PROJECT.replace("c)}", "c), autoCorrCoef=r}"), "out/.Internals/run.mlxtran")
    written(monolix, PROJECT.replace("combined2", "combined1"), "run.mlxtran")
    endpoint = only(monolix / "run.mlxtran")
    assert (endpoint.error.form, endpoint.correlated) == ("combined2", True)


def test_monolix_is_found_once_in_a_walk(monolix):
    written(monolix, PROJECT, "out/.Internals/run.mlxtran")

    def walk():
        return [
            fit for folder in (monolix, *monolix.rglob("*")) if folder.is_dir() for fit in find_fits(folder)
        ]

    assert walk() == [monolix / "run.mlxtran"]
    (monolix / "run.mlxtran").unlink()
    assert walk() == [monolix / "out"]


def test_a_monolix_project_without_results(monolix):
    shutil.rmtree(monolix / "out")
    with pytest.raises(InputError, match="has no results"):
        read(monolix / "run.mlxtran")


def test_the_hash_marks_an_occasion_in_the_2016_layout_alone(tmp_path):
    label = pl.format("{}#{}", "ID", 1 + (pl.col("TIME") > 3))
    old = observations().select(
        ID=label, time="TIME", y1="DV", popPred="PRED", indPred_mode="IPRED", indWRes_mode="IWRES"
    )
    study = read(
        written(
            tmp_path,
            old.write_csv(separator="\t").replace("\t", " \t ").replace("\n", " \t\n"),
            "predictions.txt",
        )
    )
    assert_is_the_fit(study.endpoints[0])
    assert study.covariates == ("occasion",)
    assert len(read(old.rename({"indPred_mode": "indivPred_mode"})).subjects) == 16


def test_a_folder_with_several_fits_lists_them(tmp_path):
    for name in ("a.csv", "b.csv"):
        observations().write_csv(tmp_path / name)
    records().drop("IWRES").write_csv(tmp_path / "data.csv")
    written(tmp_path, b"\x89PNG\0\0\xff", "plot.png")
    with pytest.raises(InputError, match=r"2 fits \(a.csv, b.csv\)"):
        read(tmp_path)


def test_early_pumas_tables_have_no_observations():
    np.testing.assert_array_equal(only(pumas().drop("conc")).z, Z)


def test_a_model_file_is_no_fit(tmp_path):
    written(tmp_path, "$PROBLEM 1\n$TABLE ID TIME IWRES\n$THETA 1 2 3\n$OMEGA 1 2 3\n", "run1.txt")
    assert find_fits(tmp_path) == []
