"""NONMEM runs of the kinds that are slowest to replay: many effects, occasions and differential equations.

The observations are simulated by ruvcheck's own engine, so these runs show speed and not correctness.
"""

from pathlib import Path

import numpy as np
import polars as pl

from ruvcheck.ir.variance import VARIANCE
from ruvcheck.programs.nonmem.evaluation.run_model import RunModel
from ruvcheck.programs.nonmem.language.code_records import read_model
from ruvcheck.programs.nonmem.outputs import dataset
from ruvcheck.programs.nonmem.outputs.control import parse_control
from ruvcheck.programs.nonmem.outputs.estimates import read_estimates
from ruvcheck.programs.nonmem.outputs.listing import Listing

_VISITS, _SAMPLES = 4, (1.0, 3.0, 9.0)
_CONTROL = """$PROBLEM Many effects
$INPUT ID TIME AMT DV OCC
$DATA data.csv IGNORE=@
$SUBROUTINES ADVAN13 TOL=6
$MODEL COMP=(GUT DEFDOSE) COMP=(BLOOD DEFOBS)
$PK
{occasions}
CL = THETA(1)*EXP(ETA(1) + OCC1)
V = THETA(2)*EXP(ETA(2))
KA = THETA(3)*EXP(ETA(3) + OCC3)
{kinetics}
$ERROR
IPRED = A(2)/V
Y = IPRED + SQRT(0.01 + (0.2*IPRED)**2)*EPS(1)
$THETA (0, 18) (0, 50) (0, 1.2) (0, 0.6) (0, 6)
$OMEGA 0.15 0.1 0.3 0.2 0.2
{omegas}
$SIGMA 1 FIX
$ESTIMATION METHOD=1 INTERACTION MAXEVAL=0
$TABLE ID TIME PRED NOAPPEND NOPRINT ONEHEADER FILE=sdtab1
"""
TRANSIT = """IF (AMT.GT.0) GIVEN = AMT
IF (AMT.GT.0) WHEN = TIME
F1 = 0
STAGES = THETA(5)*EXP(ETA(5))
SPEED = (STAGES + 1)/(THETA(4)*EXP(ETA(4) + OCC2))
$DES
SINCE = SPEED*(T - WHEN)
DADT(1) = -KA*A(1)
IF (T.GT.WHEN) DADT(1) = DADT(1) + GIVEN*SPEED*EXP(STAGES*LOG(SINCE) - SINCE - GAMLN(STAGES + 1))
DADT(2) = KA*A(1) - CL/V*A(2)"""
SATURABLE = """F1 = EXP(ETA(4) + OCC2)
KM = THETA(5)*EXP(ETA(5))
$DES
DADT(1) = -KA*A(1)
DADT(2) = KA*A(1) - CL*KM*A(2)/(KM*V + A(2)) - THETA(4)*A(2)/10"""


def write_hard_run(folder: Path, size: int, kinetics: str, occasions: int, varying: int) -> None:
    """There are 5 + occasions·varying effects. Each subject is sampled in four weeks of daily doses."""
    lines, omegas = [f"OCC{k} = 0" for k in (1, 2, 3)], []
    for k in range(varying):
        lines += [f"IF (OCC.EQ.{i + 1}) OCC{k + 1} = ETA({6 + k * occasions + i})" for i in range(occasions)]
        omegas += ["$OMEGA BLOCK(1) 0.06", *["$OMEGA BLOCK(1) SAME"] * (occasions - 1)]
    text = _CONTROL.format(occasions="\n".join(lines), omegas="\n".join(omegas), kinetics=kinetics)
    random, rows = np.random.default_rng(0), []
    for subject in range(1, size // (_VISITS * len(_SAMPLES)) + 1):
        for week, occasion in enumerate(np.resize(random.permutation(occasions) + 1, _VISITS).tolist()):
            events = [(24.0 * day, 500.0) for day in range(4)] + [(hour, 0.0) for hour in _SAMPLES]
            rows += [(subject, 168 * week + time, dose, 0.0, occasion) for time, dose in sorted(events)]
    frame = pl.DataFrame(rows, ["ID", "TIME", "AMT", "DV", "OCC"], orient="row").cast(pl.Float64)

    control, completed = parse_control(text), dataset.completed(frame, True)
    estimates = read_estimates(control, Listing(), None, None, evaluation=True)
    code = read_model(control, estimates, set(completed.columns))
    model = RunModel(code, dataset.DataSet(completed), estimates, [])
    sd = np.sqrt(np.diag(estimates.matrix("OMEGA")))
    own = model.survey(sd * random.standard_normal(model.at_zero.shape))
    dv = (own["Y"] + np.sqrt(own[VARIANCE]) * random.standard_normal(len(frame))) * model.data.observed

    folder.mkdir()
    (folder / "run1.mod").write_text(text)
    frame.with_columns(DV=dv.round(4)).write_csv(folder / "data.csv")
    table = frame.select("ID", "TIME").with_columns(PRED=model.survey(model.at_zero)["Y"])
    numbers = table.write_csv(separator=" ", float_scientific=True, float_precision=6)
    (folder / "sdtab1").write_text(f"TABLE NO.  1\n{numbers.upper()}")
