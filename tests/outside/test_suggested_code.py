"""Each kind of cure, evaluated by nlmixr2 and parsed by Pharmpy."""

import contextlib
import json
from dataclasses import replace

import polars as pl
import pytest
from nonmem.cured_runs import CURES, DESIGNS, lone_study, objective, pasted_from_table

from ruvcheck.app.cures import code_by_program
from ruvcheck.core.errors import Unusable
from ruvcheck.inference.cured import cured, parts_of
from ruvcheck.programs.nonmem.outputs.control import parse_control
from ruvcheck.programs.nonmem.outputs.estimates import initial_estimates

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


@pytest.mark.parametrize(
    ("design", "kind"),
    [
        *(("plain", kind) for kind in IN_NLMIXR2),
        *(("logged", kind) for kind in ("combined2", "power", "subject")),
    ],
)
def test_nlmixr2_has_our_objective_function(rscript, tmp_path, design, kind):
    study, cure = lone_study(tmp_path, design), CURES[kind]
    (endpoint,), data = study.endpoints, pl.read_csv(tmp_path / "study.csv")
    expected = objective(cured(study.model, parts_of(study), {endpoint.name: cure}))
    if endpoint.logged:
        data, expected = data.with_columns(pl.col("DV").exp()), expected + 2 * endpoint.dv.sum()
    data.with_columns(EVID=(pl.col("AMT") > 0).cast(int)).write_csv(tmp_path / "data.csv")
    ini, _, line = code_by_program(study, endpoint, cure)["nlmixr2"].partition("# in model()")
    rscript(NLMIXR2.format(ini=ini, line=line), tmp_path)
    assert float((tmp_path / "objective").read_text()) == pytest.approx(expected, abs=0.05)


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
