"""The next control stream, read back: its likelihood must be that of the cure that was scored."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from nonmem.cured_runs import CURES, DESIGNS, lone_study, objective, with_results
from nonmem.made_up import CONTROL, ERROR, write_run

import ruvcheck
from ruvcheck.core.cure import Cure, Cut, Grouping
from ruvcheck.core.errors import InputError, Unusable
from ruvcheck.inference.cured import cured, parts_of
from ruvcheck.programs.nonmem.outputs import initials
from ruvcheck.programs.nonmem.outputs.control import parse_control
from ruvcheck.programs.nonmem.outputs.locate import find_run
from ruvcheck.programs.nonmem.run import read_run


def to_refit(path):
    return read_run(find_run(path), to_refit=True)


def written(study, cures, path, fitted=None):
    path.parent.mkdir(exist_ok=True)
    path.write_text(study.next_model(fitted or study.model, cures, path))
    return path


def assert_same_model(study, cures, path):
    again = to_refit(written(study, cures, path))
    assert objective(again.model) == pytest.approx(
        objective(cured(study.model, parts_of(study), cures)), abs=2e-3
    )
    return again


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    known = {}
    return lambda name: (
        known.get(name) or known.setdefault(name, lone_study(tmp_path_factory.mktemp(name), name))
    )


def pairs():
    """Every cure on the plain design, and the stacks on the others."""
    stacks = [name for name in CURES if "+" in name]
    return [(design, cure) for design in DESIGNS for cure in (CURES if design == "plain" else stacks)]


@pytest.mark.parametrize(("design", "kind"), pairs())
def test_the_written_model_has_the_cures_likelihood(studies, tmp_path, design, kind):
    study, cure = studies(design), CURES[kind]
    endpoint = study.endpoints[-1]
    if cure.cut and endpoint.tad is None:
        cure = replace(cure, cut=cure.cut._replace(axis="time"))
    if "t_df" in cure.values and endpoint.censored.any():
        with pytest.raises(Unusable, match="t errors on censored rows"):
            study.next_model(study.model, {endpoint.name: cure}, tmp_path / "run2.mod")
        return
    again = assert_same_model(study, {endpoint.name: cure}, tmp_path / "run2.mod")
    for term in cure.values.keys() & {"lambda", "t_df", "half_life"}:
        assert again.cures[endpoint.name].values[term] == pytest.approx(cure.values[term], rel=1e-5)


@pytest.mark.parametrize("design", ["plain", "endpoints", "dvid", "sigmas", "m3"])
def test_writing_again_and_again_piles_nothing_up(studies, tmp_path, design):
    study, sizes = studies(design), []
    kinds = ["boxcox+ar1", "own+t+ar1" if design != "m3" else "ar1", "combined+time+group+subject"]
    for turn, kind in enumerate(kinds * 3):
        path, cures = tmp_path / f"run{turn + 2}.mod", {study.endpoints[-1].name: CURES[kind]}
        if not CURES[kind].form:
            cures = {name: cure.with_form("constant", {"sd": 0.3}) for name, cure in cures.items()}
        again = assert_same_model(study, cures, path)
        study, control = again.uncured or again, parse_control(path.read_text())
        sizes.append((path.read_text().count("\n"), len(initials.thetas(control.all("THETA"))[1])))
    assert sizes[-3:] == sizes[-6:-3]


def test_each_endpoint_has_its_own_cure_and_none_takes_a_cure_away(studies, tmp_path):
    study = studies("endpoints")
    cures = dict(zip((e.name for e in study.endpoints), (CURES["own+t+ar1"], CURES["ar1"]), strict=True))
    again = assert_same_model(study, cures, tmp_path / "run2.mod")
    assert_same_model(again.uncured, again.cures, tmp_path / "run3.mod")
    plain = to_refit(written(again.uncured, {}, tmp_path / "run4.mod"))
    assert not plain.cures and objective(plain.model) == pytest.approx(objective(study.model), abs=2e-3)


@pytest.mark.parametrize(
    ("design", "kind"),
    [
        *(("plain", k) for k in ("ar1", "t", "boxcox", "log")),
        ("logged", "measured+subject"),
        ("endpoints", "own+t+ar1"),
        ("m3", "boxcox+ar1"),
    ],
)
def test_a_run_of_the_written_model_is_replayed(studies, tmp_path, design, kind):
    study = studies(design)
    cures = {study.endpoints[-1].name: CURES[kind]}
    path = with_results(written(study, cures, tmp_path / "run2.mod"), study, cures)
    assert {endpoint.reference for endpoint in ruvcheck.diagnose(path).endpoints} == {"replay"}
    assert len(ruvcheck.diagnose(path, endpoint=study.endpoints[0].name).endpoints) == 1


def test_new_names_and_layout_do_not_matter_but_another_model_does(studies, tmp_path):
    study = studies("plain")
    cures = {study.endpoints[0].name: CURES["boxcox+ar1"]}
    path = written(study, cures, tmp_path / "run2.mod")
    text, expected = path.read_text(), objective(to_refit(path).model)
    block = text[text.index("$ERROR") : text.index("$THETA")]
    renamed = (
        re.sub(r"\b(RHO|HF|HDV|W|ZLAST|FPOS)\b", r"my_\1", re.sub(";.*", "", block))
        .replace(" - ", "-")
        .lower()
    )
    path.write_text(text.replace(block, renamed))
    assert objective(to_refit(path).model) == pytest.approx(expected)
    for old, new in (
        ("SQRT(1 - RHO**2)", "1"),
        ("SLOPE = ", "SLOPE = 2*"),
        ("TIME - TLAST", "SQRT(TIME - TLAST)"),
    ):
        path.write_text(text.replace(old, new))
        with pytest.raises(InputError, match="feeds back"):
            to_refit(path)


def test_a_hand_written_t_with_estimated_degrees_of_freedom_is_a_cure(tmp_path, records):
    density = "DF = 2 + EXP(THETA(6))\nY = -2*(GAMLN((DF+1)/2) - GAMLN(DF/2) - LOG(SQRT(DF*3.1416)*W)"
    error = ERROR.replace("Y = IPRED + W*EPS(1)\n", "") + f"\n{density} - (DF+1)/2*LOG(1 + IWRES**2/DF))"
    edit = {"INTER": "LAPLACE -2LL", "$SIGMA 1 FIX\n": "", "$OMEGA": "$THETA 1\n$OMEGA"}
    write_run(tmp_path, records, error, edit=edit, run1_lst=None, run1_ext=None)
    study = to_refit(tmp_path / "run1.mod")
    ((name, cure),) = study.cures.items()
    assert cure.values == pytest.approx({"t_df": 2 + np.e}) and study.uncured.model.t_df is None
    for cures in (study.cures, {}, {name: CURES["ar1"]}):
        assert_same_model(study.uncured, cures, tmp_path / "run2.mod")
        assert (
            "-2LL" not in (tmp_path / "run2.mod").read_text()
            and "THETA(7)" not in (tmp_path / "run2.mod").read_text()
        )


_CORRL2 = """IF (NEWIND.NE.2) N = 0
IF (AMT.EQ.0) THEN
  N = N + 1
  TIMES(N) = TIME
  K = 1
  DO WHILE (K.LE.N)
    CORRL2(K,1) = EXP(-THETA(6)*(TIME - TIMES(K)){})
    K = K + 1
  ENDDO
ENDIF
"""


def test_an_autoregressive_corrl2_is_a_cure_and_any_other_is_not(tmp_path, records):
    edit = {"$PK": "$ABBR DECLARE TIMES(NO), INTEGER N, DOWHILE K\n$PK", "$OMEGA": "$THETA 0.5\n$OMEGA"}
    write_run(tmp_path, records, _CORRL2.format("") + ERROR, edit=edit, run1_lst=None, run1_ext=None)
    study = to_refit(tmp_path / "run1.mod")
    assert [cure.values for cure in study.cures.values()] == [pytest.approx({"half_life": np.log(2) / 0.5})]
    assert_same_model(study.uncured, study.cures, tmp_path / "run2.mod")
    assert not re.search(r"CORRL2|DO WHILE|THETA\(7", (tmp_path / "run2.mod").read_text())
    write_run(tmp_path, records, _CORRL2.format("**2") + ERROR, edit=edit, run1_lst=None, run1_ext=None)
    with pytest.raises(InputError, match="CORRL2"):
        to_refit(tmp_path / "run1.mod")


BLOCKS = {
    "$OMEGA (0.1)x2 0.1 SD (0.3 SD)": None,
    "$OMEGA BLOCK(2) 0.1 ; first\n 0.01 0.1 ; second\n$OMEGA BLOCK(2) SAME": [0, 1, 0, 1],
    "$OMEGA BLOCK(4) SD CORRELATION\n0.3 0.1 0.3 (0.1)x2 0.3 (0.1)x3 0.3": None,
    "$OMEGA BLOCK(3) CHOLESKY 0.3 0.1 0.3 0 0.1 0.3\n$OMEGA 0.1 FIX": None,
    "$OMEGA BLOCK(3) VALUES(0.1,0.01) $OMEGA ETA_X=0.1": None,
    "$OMEGA 0.1\n$OMEGA BLOCK(1) 0.1\n$OMEGA BLOCK SAME(2)": [0, 1, 1, 1],
}


@pytest.mark.parametrize(("omega", "same_as"), BLOCKS.items())
def test_the_estimates_become_the_initial_values(tmp_path, records, omega, same_as):
    edit = {
        "$OMEGA 0.1 0.1": omega,
        "KA = THETA(3)": "KA = THETA(3)*EXP(ETA(3) + ETA(4))",
        "(0,2) (0,20) (0,1) (0,0.1) (0,0.1)": "(0,,4) ; clearance\n20 FIX\n(0,1,1.2) (0,0.1)x2",
        "MAXEVAL=9999": "MAXEVAL=0",
    }
    write_run(tmp_path, records, edit=edit, run1_lst=None, run1_ext=None)
    study = to_refit(tmp_path / "run1.mod")
    model, free = study.model, np.array([parameter.estimated for parameter in study.model.parameters])
    assert study.objective is None and free.sum() == 4 and model.same_as.tolist() == (same_as or [0, 1, 2, 3])
    fitted = replace(
        model.with_values(model.parameters.values * np.where(free, 1.2, 1)),
        omega=model.omega * np.where(model.omega_estimated, np.where(np.eye(4), 1.7, 0.9), 1),
    )
    again = to_refit(written(study, {}, tmp_path / "next" / "run2.mod", fitted)).model
    assert again.parameters.values == pytest.approx(fitted.parameters.values, rel=2e-4)
    assert all(
        p.lower < p.value < p.upper and p[2:] == q[2:]
        for p, q in zip(again.parameters, model.parameters, strict=True)
    )
    assert again.omega == pytest.approx(fitted.omega, rel=1e-4)
    assert (again.omega_estimated == model.omega_estimated).all() and (again.same_as == model.same_as).all()


def test_the_users_text_stays_and_no_file_is_overwritten(tmp_path, records):
    edit = {
        "$PROBLEM": "; my notes\n$PROBLEM",
        "KA = THETA(3)": "ka = theta(3) ; per hour",
        "Y = IPRED + W*EPS(1)": "Y = IPRED + W*EPS(1) ; combined",
        "METHOD=1 INTER": "POSTHOC MSFO=run1.msf",
        "FILE=patab1": "FILE = ../tables/etas.csv ; FILE=old",
    }
    write_run(tmp_path, records, edit=edit, run1_lst=None, run1_ext=None)
    (tmp_path / "run2.etas.csv").touch()
    study = to_refit(tmp_path / "run1.mod")
    text = study.next_model(study.model, {study.endpoints[0].name: CURES["t"]}, tmp_path / "run2.mod")
    for part in (
        "; my notes\n$PROBLEM",
        "ka = theta(3) ; per hour",
        "; combined",
        "$DATA study.csv IGNORE=@",
    ):
        assert part in text
    assert re.findall(r"(?:FILE|MSFO) ?= ?(\S+)", text) == ["run2.msf", "sdtab2", "run2.2.etas.csv", "old"]
    assert study.method == "first order" and "$ESTIMATION METHOD=COND INTERACTION LAPLACIAN POSTHOC" in text


def test_a_model_specification_file_gives_way_to_initial_values(tmp_path, records):
    given = CONTROL[CONTROL.index("$THETA") : CONTROL.index("$EST")]
    study = to_refit(write_run(tmp_path, records, edit={given: "$MSFI run0.msf\n"}))
    again = assert_same_model(
        study, {study.endpoints[0].name: CURES["combined+time+group+subject"]}, tmp_path / "b.mod"
    )
    assert "MSFI" not in (tmp_path / "b.mod").read_text() and again.model.interaction


def test_time_after_dose_counts_additional_doses_and_a_dropped_item_comes_back(tmp_path, records):
    dosed = (pl.col("AMT") > 0).cast(int)
    data = records.select(
        "ID", "TIME", "AMT", "DV", "WT", ASSAY=pl.col("ID") % 2, ADDL=2 * dosed, II=6 * dosed
    )
    edit = {"WT FLAG": "WT ASSAY=DROP ADDL II"}
    write_run(tmp_path, records, edit=edit, run1_lst=None, run1_ext=None, study_csv=data.write_csv())
    study = to_refit(tmp_path / "run1.mod")
    values = {"early_ratio": 2.0, "ratio ASSAY=1": 0.5}
    cure = Cure(cut=Cut("time after dose", 3.0), grouping=Grouping("ASSAY", (0.0, 1.0)), values=values)
    assert_same_model(study, {study.endpoints[0].name: cure}, tmp_path / "run2.mod")


@pytest.mark.parametrize("kind", ["combined2", "own+t+ar1", "log"])
def test_zeros_before_the_dose_keep_the_error_that_they_were_scored_with(tmp_path, records, kind):
    zeros = records.filter(pl.col("AMT") > 0).with_columns(AMT=0.0)
    data = pl.concat([zeros, records.filter((pl.col("AMT") > 0) | (pl.col("DV") > 0))])
    write_run(tmp_path, data.sort("ID", maintain_order=True), run1_lst=None, run1_ext=None)
    study = to_refit(tmp_path / "run1.mod")
    assert len(study.model.y) == len(study.endpoints[0].z) + 12
    assert_same_model(study, {study.endpoints[0].name: CURES[kind]}, tmp_path / "run2.mod")


def test_what_cannot_be_refitted_is_refused(tmp_path, records):
    for old, new, reason in (
        ("$PK", "$PRIOR NWPRI\n$PK", "PRIOR"),
        ("KA = THETA(3)", "KA = FUNCA(1)", "FUNCA"),
    ):
        write_run(tmp_path, records, edit={old: new}, run1_lst=None, run1_ext=None)
        with pytest.raises(InputError, match=reason):
            to_refit(tmp_path / "run1.mod")
