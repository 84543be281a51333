"""Each kind of cure, evaluated by nlmixr2 and parsed by Pharmpy."""

import contextlib
import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from nonmem.cured_runs import CURES, DESIGNS, lone_study, modes_of, objective, pasted_from_table
from nonmem.made_up import fitted_records, write_run

from ruvcheck.app.cures import code_by_program
from ruvcheck.core.cure import Cure, Cut
from ruvcheck.core.errors import Unusable
from ruvcheck.inference.cured import cured, parts_of
from ruvcheck.inference.likelihood import row_values
from ruvcheck.programs.nonmem.outputs.control import parse_control
from ruvcheck.programs.nonmem.outputs.estimates import initial_estimates
from ruvcheck.programs.nonmem.outputs.locate import find_run
from ruvcheck.programs.nonmem.run import read_run

NLMIXR2 = """
model <- function() {{
  ini({{ tka <- 1; tcl <- 2; tv <- 20; eta.cl ~ 0.1; eta.v ~ 0.1
{ini}
  }})
  model({{ ka <- tka; cl <- tcl * WT / 70 * exp(eta.cl); v <- tv * exp(eta.v)
    d/dt(depot) <- -ka * depot
    d/dt(centre) <- ka * depot - cl / v * centre
    cp <- centre / v
{line}
  }})
}}
control <- nlmixr2est::foceiControl(
  maxOuterIterations = 0, covMethod = "", print = 0, calcTables = FALSE, sigdig = 6
)
fit <- suppressMessages(nlmixr2est::nlmixr2(model, read.csv("data.csv"), "focei", control))
writeLines(format(fit$objf, digits = 12), "objective")
"""
PHARMPY = """
import json, pathlib
from pharmpy.modeling import read_model
models = {path.name: read_model(path) for path in pathlib.Path().glob("next*.mod")}
assert all(model.statements.find_assignment("Y") for model in models.values())
print(json.dumps({name: list(map(float, model.parameters.inits.values())) for name, model in models.items()}))
"""
IN_NLMIXR2 = {name: cure for name, cure in CURES.items() if "ar1" not in name}


def laplace(model):
    """With the observed curvature, which nlmixr2 takes for t errors."""
    lanes, eta, inverse = model.subjects, modes_of(model).eta, np.linalg.inv(model.omega)

    def loss(at):
        rows = row_values(model, lanes.row, model.y, model.censored, *model.at(lanes, at))
        return lanes.total(rows) + np.einsum("li,ij,lj->l", at, inverse, at) / 2

    steps = 1e-4 * np.eye(eta.shape[1])
    curvature = [
        [loss(eta + a + b) - loss(eta + a - b) - loss(eta - a + b) + loss(eta - a - b) for a in steps]
        for b in steps
    ]
    volume = np.linalg.slogdet(np.transpose(curvature) / 4e-8 @ model.omega)[1]
    return (2 * loss(eta) + volume).sum() - 2 * np.sum(model.log_jacobian)


def assert_same_objective(rscript, folder, study, cure):
    (endpoint,), data = study.endpoints, pl.read_csv(folder / "study.csv")
    model = cured(study.model, parts_of(study), {endpoint.name: cure})
    expected, allowed = (laplace(model), 0.5) if "t_df" in cure.values else (objective(model), 0.05)
    if endpoint.logged:
        data, expected = data.with_columns(pl.col("DV").exp()), expected + 2 * endpoint.dv.sum()
    data.with_columns(EVID=(pl.col("AMT") > 0).cast(int)).write_csv(folder / "data.csv")
    ini, _, line = code_by_program(study, endpoint, cure)["nlmixr2"].partition("# in model()")
    rscript(NLMIXR2.format(ini=ini, line=line), folder)
    assert float((folder / "objective").read_text()) == pytest.approx(expected, abs=allowed)


@pytest.mark.parametrize(
    ("design", "kind"),
    [
        *(("plain", kind) for kind in IN_NLMIXR2),
        *(("logged", kind) for kind in ("combined2", "power", "subject")),
    ],
)
def test_nlmixr2_has_our_objective_function(rscript, tmp_path, design, kind):
    assert_same_objective(rscript, tmp_path, lone_study(tmp_path, design), CURES[kind])


def test_nlmixr2_takes_the_time_after_dose_from_the_data(rscript, tmp_path):
    dosed, time, records = pl.col("AMT") > 0, pl.col("TIME"), fitted_records(n=8)
    since = time - 6 * (time > 6) - 6 * (time > 12)
    data = records.select("ID", "TIME", "AMT", "DV", "WT", ADDL=2 * dosed, II=6 * dosed, TSLD=since)
    files = {"run1_lst": None, "run1_ext": None, "study_csv": data.write_csv()}
    write_run(tmp_path, records, edit={"WT FLAG": "WT ADDL II"}, **files)
    study = read_run(find_run(tmp_path / "run1.mod"), to_refit=True)
    cure = Cure(cut=Cut("time after dose", 2.5), values={"early_ratio": 2.0})
    assert_same_objective(rscript, tmp_path, study, cure)


@pytest.mark.parametrize("design", DESIGNS)
def test_pharmpy_reads_every_next_model_with_its_initial_values(pharmpy, tmp_path, design):
    study = lone_study(tmp_path, design)
    endpoint = study.endpoints[-1]
    for number, cure in enumerate(CURES.values()):
        if cure.cut and endpoint.tad is None:
            cure = replace(cure, cut=cure.cut._replace(axis="time"))
        with contextlib.suppress(Unusable):
            path = tmp_path / f"next{number}.mod"
            path.write_text(study.next_model(study.model, {endpoint.name: cure}, path))
        if design in ("plain", "logged"):
            pasted_from_table(tmp_path, study, cure).rename(tmp_path / f"next{number}b.mod")
    read = json.loads(pharmpy(PHARMPY, tmp_path))
    assert len(read) >= len(CURES) - 3
    for name, theirs in read.items():
        ours = initial_estimates(parse_control((tmp_path / name).read_text())).values.values()
        assert sorted(filter(None, theirs)) == pytest.approx(sorted(filter(None, ours)))
