"""Models and whole runs for the tests, written as NONMEM would write them."""

import numpy as np
import polars as pl
from scipy.optimize import minimize

from ruvcheck.core.population import Lanes
from ruvcheck.programs.nonmem.evaluation.run_model import RunModel
from ruvcheck.programs.nonmem.language.code_records import read_model
from ruvcheck.programs.nonmem.outputs import dataset
from ruvcheck.programs.nonmem.outputs.control import parse_control
from ruvcheck.programs.nonmem.outputs.estimates import read_estimates
from ruvcheck.programs.nonmem.outputs.listing import Listing
from ruvcheck.programs.nonmem.outputs.locate import find_run
from ruvcheck.programs.nonmem.run import read_run
from ruvcheck.tables.options import ReadOptions


def evaluator(code, rows, shown=()):
    """The model at its initial values. `rows` are dicts, in which an absent item is 0."""
    control = parse_control("$PROBLEM\n" + code + "\n$OMEGA 0.1\n$SIGMA 0.04")
    frame = pl.DataFrame([{"ID": 1, "DV": 0} | row for row in rows], infer_schema_length=None)
    frame = dataset.completed(frame.cast(pl.Float64).fill_null(0.0), control.get("PRED") is None)
    estimates = read_estimates(control, Listing(), None, None, evaluation=True)
    model = read_model(control, estimates, set(frame.columns))
    return RunModel(model, dataset.DataSet(frame), estimates, list(shown))


def predicted(code, rows, eta=0.0):
    """Y at the observations, by the short cuts that replay takes, which must change nothing."""
    model = evaluator(code, rows)
    observed, eta = model.data.observed, model.at_zero + eta
    starts = np.flatnonzero(np.diff(model.data.individual[observed], prepend=-1, append=-1))
    f = model.predictor(observed)(Lanes(np.arange(len(starts) - 1), starts), model.parameters.values, eta)[0]
    np.testing.assert_allclose(f, model.survey(eta)["Y"][observed], rtol=1e-5, atol=1e-9)
    return f


def samples(times, **items):
    return [{"TIME": time, **items} for time in times]


def in_time_order(rows):
    return sorted(rows, key=lambda row: row["TIME"])


ERROR = """IPRED = F
W = SQRT(THETA(4)**2 + (THETA(5)*IPRED)**2)
Y = IPRED + W*EPS(1)
IWRES = (DV - IPRED)/W"""
CONTROL = """$PROBLEM one oral dose
$INPUT ID TIME AMT DV WT FLAG
$DATA study.csv IGNORE=@
$SUBROUTINES ADVAN2 TRANS2
$PK
CL = THETA(1)*WT/70*EXP(ETA(1))
V = THETA(2)*EXP(ETA(2))
KA = THETA(3)
S2 = V
$ERROR
{error}
$THETA (0,2) (0,20) (0,1) (0,0.1) (0,0.1)
$OMEGA 0.1 0.1
$SIGMA 1 FIX
$ESTIMATION METHOD=1 INTER MAXEVAL=9999
$TABLE ID TIME PRED IPRED IWRES NOAPPEND NOPRINT ONEHEADER FILE=sdtab1
$TABLE ID ETAS(1:LAST) FIRSTONLY NOAPPEND NOPRINT FILE=patab1
"""
THETA, OMEGA = [2.5, 24.0, 1.3, 0.05, 0.15], [0.09, 0.04]
TIMES = np.array([0.5, 1.0, 2.0, 4.0, 8.0, 12.0, 24.0, 36.0])


def concentration(weight, eta, times=TIMES):
    v = THETA[1] * np.exp(eta[1])
    k, ka = THETA[0] * weight / 70 * np.exp(eta[0]) / v, THETA[2]
    return 100 / v * ka / (ka - k) * (np.exp(-k * times) - np.exp(-ka * times))


def combined(f):
    return np.hypot(THETA[3], THETA[4] * f)


def normal_loss(y, f, sd):
    return np.log(sd) + ((y - f) / sd) ** 2 / 2


def focei(y, prediction, sd, eta):
    """One subject's objective function, as Wang (2007) gives it."""
    f, steps = prediction(eta), 1e-5 * np.eye(2)
    g = np.array([prediction(eta + step) - prediction(eta - step) for step in steps]) / 2e-5 / sd(f)
    h = np.array([sd(prediction(eta + step)) - sd(prediction(eta - step)) for step in steps]) / 2e-5 / sd(f)
    information = np.diag(1 / np.array(OMEGA)) + g @ g.T + 2 * h @ h.T
    fit = 2 * normal_loss(y, f, sd(f)).sum() + (eta**2 / OMEGA).sum()
    return fit + np.log(np.prod(OMEGA) * np.linalg.det(information))


def objective_of(records):
    return records.filter(pl.col("AMT") > 0)["OBJI"].sum()


def fitted_records(prediction=concentration, sd=combined, loss=normal_loss, flag=0, n=12):
    """A simulated study with each subject's mode, found by scipy."""
    rng, subjects = np.random.default_rng(7), []
    for subject in range(1, n + 1):
        weight = round(rng.uniform(50, 90))
        f = prediction(weight, rng.normal(size=2) * np.sqrt(OMEGA))
        y = np.round(f + sd(f) * rng.normal(size=len(f)), 4)

        def objective(eta, weight=weight, y=y):
            f = prediction(weight, eta)
            return loss(y, f, sd(f)).sum() + (eta**2 / OMEGA).sum() / 2

        eta = minimize(objective, np.zeros(2)).x
        f = prediction(weight, eta)
        own = {"ID": subject, "WT": weight, "ETA1": eta[0], "ETA2": eta[1]}
        own["OBJI"] = focei(y, lambda eta, weight=weight: prediction(weight, eta), sd, eta)
        fit = {"DV": y, "PRED": prediction(weight, [0, 0]), "IPRED": f, "IWRES": (y - f) / sd(f)}
        subjects.append(pl.DataFrame({**own, "TIME": 0.0, "AMT": 100.0}))
        subjects.append(pl.DataFrame({"TIME": TIMES, "FLAG": flag, **fit}).with_columns(**own))
    return pl.concat(subjects, how="diagonal_relaxed").fill_null(0)


def table_text(frame, number="{:12.4E}", separator="", title=True, labels=True):
    lines = ["TABLE NO.  1"] * title + [separator.join(f" {name:11}" for name in frame.columns)] * labels
    return "\n".join(lines + [separator.join(map(number.format, row)) for row in frame.rows()]) + "\n"


def listing_text(control, records, theta=THETA):
    z = records.filter(pl.col("AMT") == 0)["IWRES"]
    return f"""Mon Jan  1 10:00:00 2024
{control}
NM-TRAN MESSAGES
1NONLINEAR MIXED EFFECTS MODEL PROGRAM (NONMEM) VERSION 7.5.1
 PROBLEM NO.:         1
 NO. OF DATA RECS IN DATA SET: {records.height:8}
 TOT. NO. OF OBS RECS: {len(z):8}
 TOT. NO. OF INDIVIDUALS: {records["ID"].rle_id().n_unique():8}
 #METH: First Order Conditional Estimation with Interaction
 EPSSHRINKSD(%) {100 * (1 - (z**2).mean() ** 0.5):11.4E}
 FINAL PARAMETER ESTIMATE
 THETA - VECTOR OF FIXED EFFECTS PARAMETERS   *********
       {"".join(f"{value:10.2E}" for value in theta)}
 OMEGA - COV MATRIX FOR RANDOM EFFECTS - ETAS  ********
 ETA1
+     {OMEGA[0]:10.2E}
 ETA2
+       0.00E+00{OMEGA[1]:10.2E}
 SIGMA - COV MATRIX FOR RANDOM EFFECTS - EPSILONS  ****
 EPS1
+       1.00E+00
"""


def ext_text(theta=THETA, objective=np.nan):
    names = [f"THETA{i + 1}" for i in range(len(theta))] + ["SIGMA(1,1)", "OMEGA(1,1)", "OMEGA(2,1)"]
    values = "".join(f"{value:13.5E}" for value in [*theta, 1, OMEGA[0], 0, OMEGA[1], objective])
    title = "TABLE NO.     1: First Order Conditional Estimation: Problem=1 Subproblem=0"
    return f"{title}\n ITERATION {' '.join(names)} OMEGA(2,2) OBJ\n  -1000000000{values}\n"


def write_run(folder, records, error=ERROR, edit=(), **files):
    """Returns the listing's path. `edit` changes the control stream, and a file of None is left out."""
    control = CONTROL.format(error=error)
    for old, new in dict(edit).items():
        assert old in control
        control = control.replace(old, new)
    first = records.filter(pl.col("AMT") > 0)
    contents = {
        "run1_mod": control,
        "run1_lst": listing_text(control, records),
        "run1_ext": ext_text(objective=objective_of(records)),
        "study_csv": records.select("ID", "TIME", "AMT", "DV", "WT", "FLAG").write_csv(),
        "sdtab1": table_text(records.select("ID", "TIME", "PRED", "IPRED", "IWRES")),
        "patab1": table_text(first.select("ID", "ETA1", "ETA2")),
    }
    for name, text in (contents | files).items():
        if text is not None:
            (folder / name.replace("_", ".")).write_text(text)
    return folder / "run1.lst"


def read(path, **options):
    return read_run(find_run(path), ReadOptions(**options))


def true_z(records):
    return records.filter(pl.col("AMT") == 0)["IWRES"].to_numpy()


LIMIT = 0.25
M3 = "IPRED = F\nW = SQRT(THETA(4)**2 + (THETA(5)*IPRED)**2)\n"
M3 += "IF ({}) THEN\nF_FLAG = {}\nY = {}\nELSE\nY = IPRED + W*EPS(1)\nENDIF"


FLAGS = np.arange(len(TIMES)) % 2
BRANCHES = """IF (FLAG.EQ.1) THEN
EFF = LOG(F + 1)
Y = EFF + THETA(4)*EPS(1)
ELSE
Y = F + F*THETA(5)*EPS(1)
ENDIF
IPRED = F*(1 - FLAG) + LOG(F + 1)*FLAG"""
