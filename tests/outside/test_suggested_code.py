"""The suggested code, built by nlmixr2 and parsed by Pharmpy."""

import json
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from nonmem.made_up import CONTROL, ERROR, fitted_records, read, write_run

from ruvcheck.app.cures import code_by_program
from ruvcheck.core.error_model import ErrorModel

ERRORS = [
    ErrorModel("additive", add_sd=0.3),
    ErrorModel("proportional", prop_sd=0.2),
    ErrorModel("combined2", add_sd=0.3, prop_sd=0.2),
    ErrorModel("power", prop_sd=0.2, power=0.7),
]
NLMIXR2 = """
model <- function() {{
  ini({{ tka <- 0.45; tcl <- 1; tv <- 3.45; eta.cl ~ 0.3
{ini}
  }})
  model({{ ka <- exp(tka); cl <- exp(tcl + eta.cl); v <- exp(tv)
    d/dt(depot) <- -ka * depot
    d/dt(centre) <- ka * depot - cl / v * centre
    cp <- centre / v
{line}
  }})
}}
data <- subset(nlmixr2data::theo_sd, EVID != 0 | TIME > 0)
control <- nlmixr2est::foceiControl(maxOuterIterations = 0, covMethod = "", print = 0, calcTables = {normal})
fit <- suppressMessages(nlmixr2est::nlmixr2(model, data, "focei", control))
stopifnot(is.finite(fit$objf))
if ({normal}) write.csv(as.data.frame(fit)[c("DV", "IPRED", "IWRES")], "fit.csv", row.names = FALSE)
"""
PHARMPY = """
import json
from pharmpy.modeling import read_model
model = read_model("next.mod")
values = {"DV": 1, **model.parameters.inits}
for statement in model.statements.error:
    name = statement.symbol.name
    values[name] = 2.5 if name == "F" else statement.expression._sympy_().subs(values)
(eps,) = values["Y"].free_symbols
print(json.dumps(float(values["Y"].diff(eps))))
"""


def for_a_table(error, logged):
    return code_by_program(SimpleNamespace(nonmem_code=None), SimpleNamespace(on_log_scale=logged), error)


@pytest.mark.parametrize(
    ("error", "logged"),
    [*((e, False) for e in ERRORS), (ERRORS[1], True), *((replace(e, t_df=5), False) for e in ERRORS)],
)
def test_nlmixr2_evaluates_every_form_with_the_suggested_sd(rscript, tmp_path, error, logged):
    ini, _, line = for_a_table(error, logged)["nlmixr2"].partition("# in model()")
    rscript(NLMIXR2.format(ini=ini, line=line, normal="FALSE" if error.t_df else "TRUE"), tmp_path)
    if not error.t_df:
        dv, f, z = np.loadtxt(tmp_path / "fit.csv", delimiter=",", skiprows=1).T
        expected = np.log(dv / f) / error.prop_sd if logged else (dv - f) / error.sd(f)
        assert z == pytest.approx(expected, abs=1e-4)


def pharmpys_sd(pharmpy, folder, text):
    """At F = 2.5, with the block pasted and each record put where its comment says."""
    block, _, records = text.partition("\n\n")
    thetas = dict(enumerate(["2", "20", "1", "0.1", "0.1"], 1))
    thetas |= {int(n): value for value, n in re.findall(r"\$THETA (.*) ; THETA\((\d)\)", records)}
    control = CONTROL.format(error="").replace("$ERROR\n", block + "\n")
    control = re.sub(r"\$THETA .*", "\n".join(f"$THETA {value}" for value in thetas.values()), control)
    (folder / "next.mod").write_text(control)
    return json.loads(pharmpy(PHARMPY, folder))


@pytest.mark.parametrize("error", ERRORS)
def test_pharmpy_reads_a_runs_block(pharmpy, tmp_path, error):
    study = read(write_run(tmp_path, fitted_records(n=4), ERROR))
    sd = pharmpys_sd(pharmpy, tmp_path, study.nonmem_code(study.endpoints[0], error))
    assert sd == pytest.approx(error.sd(np.array(2.5)))


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("logged", [False, True])
def test_pharmpy_reads_the_block_for_a_table(pharmpy, tmp_path, error, logged):
    write_run(tmp_path, fitted_records(n=4))
    text = for_a_table(error, logged)["NONMEM"]
    for number, term in enumerate(("ADD_SD", "PROP_SD", "POWER"), 4):
        text = text.replace(f"({term})", f"({number})").replace(f"; {term}", f"; THETA({number})")
    assert pharmpys_sd(pharmpy, tmp_path, text) == pytest.approx(
        error.sd(np.array(2.5)) / (2.5 if logged else 1)
    )
