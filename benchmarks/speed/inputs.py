"""The benchmark's inputs: python -m benchmarks.speed.inputs FOLDER OBSERVATIONS NAME...

Each is the same oral study, with a dose record and ten samples for each subject, and its conditional modes.
"""

import gzip
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.speed.hard_runs import SATURABLE, TRANSIT, write_hard_run
from ruvcheck.app.demo import DOSE, FITTED, TRUTH, Population

TIMES = np.array([0.5, 1, 2, 3, 4, 6, 8, 12, 18, 24])
DRAWS, REPLICATES = 5, 20
_SUBJECTS_AT_ONCE = 20_000
_DATA = ("ID", "TIME", "AMT", "DV", "MDV", "EVID", "WT", "STUDY")
_TABLE = (*_DATA, "PRED", "IPRED", "IWRES")
_CONTROL = """$PROBLEM One compartment, oral
$INPUT {items}
$DATA data.csv IGNORE=@
$SUBROUTINES {routine}
$PK
CL = THETA(1)*EXP(ETA(1))
V = THETA(2)*EXP(ETA(2))
KA = THETA(3)*EXP(ETA(3))
S2 = V
{equations}$ERROR
IPRED = F
W = SQRT(THETA(4)**2 + (THETA(5)*IPRED)**2)
IWRES = (DV - IPRED)/W
Y = IPRED + W*EPS(1)
$THETA (0, 3) (0, 30) (0, 1) (0, 0.1) (0, 0.1)
$OMEGA 0.1 0.1 0.1
$SIGMA 1 FIX
$ESTIMATION METHOD=1 INTERACTION MAXEVAL=9999
$TABLE {tabled} NOAPPEND NOPRINT ONEHEADER FILE=sdtab1
"""
_ODE = {
    "routine": "ADVAN13 TOL=6\n$MODEL COMP=(DEPOT DEFDOSE) COMP=(CENTRAL DEFOBS)",
    "equations": "$DES\nDADT(1) = -KA*A(1)\nDADT(2) = KA*A(1) - CL/V*A(2)\n",
}


def observations(subjects: range, fit: Population = TRUTH, seed: int = 0) -> pl.DataFrame:
    """Another seed gives other responses under the same design."""
    design, random = (np.random.default_rng([subjects.start, *part]) for part in ([], [1, seed]))
    own = np.repeat(np.arange(len(subjects)), len(TIMES))
    time = (np.tile(TIMES, len(subjects)) * design.uniform(0.92, 1.08, len(own))).round(2)
    eta = random.standard_normal((len(subjects), 3)) * np.sqrt(TRUTH.omega)
    f = TRUTH.predict(eta[own], {"TIME": time})
    study = pl.DataFrame(
        {
            "ID": own + subjects.start,
            "TIME": time,
            "DV": (f + TRUTH.error.scale(f) * random.standard_normal(len(f))).round(4),
            "WT": design.normal(75, 12, len(subjects)).clip(40).round(1)[own],
            "STUDY": own % 3 + 1,
        }
    )
    modes = fit.modes(study)
    return study.with_columns(
        *(pl.Series(f"ETA{index + 1}", effect[own]) for index, effect in enumerate(modes.eta.T)),
        PRED=fit.predict(np.zeros((len(time), 3)), {"TIME": time}),
        IPRED=modes.f,
        IWRES=(study["DV"].to_numpy() - modes.f) / modes.scale,
    )


def records(size: int, fit: Population = TRUTH, seed: int = 0) -> Iterator[pl.DataFrame]:
    """With dose records, a part at a time."""
    last = size // len(TIMES) + 1
    for first in range(1, last, _SUBJECTS_AT_ONCE):
        rows = observations(range(first, min(first + _SUBJECTS_AT_ONCE, last)), fit, seed)
        rows = rows.with_columns(AMT=0.0, MDV=0, EVID=0)
        zeros = dict.fromkeys(("TIME", "DV", "PRED", "IPRED", "IWRES"), 0.0)
        doses = rows.gather_every(len(TIMES)).with_columns(AMT=DOSE, MDV=1, EVID=1, **zeros)
        yield pl.concat([doses, rows]).sort("ID", maintain_order=True)


def frame(size: int, seed: int = 0) -> pl.DataFrame:
    whole = pl.concat(records(size, seed=seed)).select(_TABLE)
    return whole.with_columns(pl.col("PRED", "IPRED", "IWRES").round_sig_figs(6))


def fortran(values: np.ndarray, decimals: int) -> np.ndarray:
    """Characters, a row for each value, as in ' -1.2345E+01'. Formatting one by one would take minutes."""
    size = np.abs(np.where(np.abs(values) < 1e-90, 0, values))
    power = np.floor(np.log10(np.where(size > 0, size, 1))).astype(int)
    power += np.rint(size / 10.0**power * 10**decimals) >= 10 ** (decimals + 1)
    digits = np.rint(size / 10.0**power * 10**decimals).astype(np.int64)
    text = np.tile(np.frombuffer(b"  0." + b"0" * decimals + b"E+00", np.uint8), (len(values), 1))
    text[values < 0, 1] = text[power < 0, -3] = ord("-")
    for number, places in ((digits, [*range(3 + decimals, 3, -1), 2]), (np.abs(power), [-1, -2])):
        for order, place in enumerate(places):
            text[:, place] += (number // 10**order % 10).astype(np.uint8)
    return text


def write_table(
    path: Path, size: int, fit: Population = TRUTH, seed: int = 0, names: tuple[str, ...] = _TABLE
) -> None:
    decimals = dict.fromkeys(names, 4) | {"ID": 4 if size <= 10**6 else 7}
    with path.open("wb") as file:
        file.write(f"TABLE NO.  1\n {''.join(name.ljust(12) for name in names).rstrip()}\n".encode())
        for part in records(size, fit, seed):
            columns = [fortran(part[name].cast(float).to_numpy(), decimals[name]) for name in names]
            file.write(np.hstack([*columns, np.full((len(part), 1), ord("\n"), np.uint8)]).tobytes())


def write_run(folder: Path, size: int, seed: int = 0, ode: bool = False, fit: Population = TRUTH) -> None:
    folder.mkdir()
    tabled = (*_TABLE, "ETA1", "ETA2", "ETA3")
    structure = _ODE if ode else {"routine": "ADVAN2 TRANS2", "equations": ""}
    control = _CONTROL.format(items=" ".join(_DATA), tabled=" ".join(tabled), **structure)
    (folder / "run1.mod").write_text(control)
    frame(size, seed).select(_DATA).write_csv(folder / "data.csv")
    write_table(folder / "sdtab1", size, fit, seed=seed, names=tabled)
    thetas = (*fit.typical, fit.error.add_sd or 0.0, fit.error.prop_sd)
    estimates = {f"THETA{index}": value for index, value in enumerate(thetas, 1)} | {"SIGMA(1,1)": 1}
    estimates |= {f"OMEGA({i + 1},{j + 1})": fit.omega[i] * (i == j) for i in range(3) for j in range(i + 1)}
    fixed = [float(value == 0 or name.startswith("SIGMA")) for name, value in estimates.items()]
    lines = [
        "TABLE NO.     1: First Order Conditional Estimation with Interaction: Goal Function=MINIMUM VALUE "
        "OF OBJECTIVE FUNCTION: Problem=1 Subproblem=0",
        " " + "".join(name.ljust(13) for name in ("ITERATION", *estimates, "OBJ")),
        *(
            f"{code:13d}" + "".join(f"{value:13.5E}" for value in values) + "    0.0"
            for code, values in ((-1000000000, estimates.values()), (-1000000006, fixed))
        ),
    ]
    (folder / "run1.ext").write_text("\n".join(lines) + "\n")


def _write_runs(folder: Path, count: int) -> None:
    folder.mkdir()
    for number in range(count):
        write_run(folder / f"run{number + 1}", 200, seed=number)


def _write_packed(path: Path, size: int) -> None:
    with ensured(path.parent, size, "table.tab").open("rb") as plain, gzip.open(path, "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)


def _write_monolix(path: Path, size: int) -> None:
    names = {"ID": "id", "TIME": "time", "DV": "y", "PRED": "popPred"}
    names |= {"IPRED": "indivPred_mode", "IWRES": "indWRes_mode"}
    frame(size).filter(MDV=0).select(*names).rename(names).write_csv(path)


def _write_sas(path: Path, size: int) -> None:
    import pyreadstat

    pyreadstat.write_xport(frame(size).to_pandas(), str(path), file_format_version=5)


def _write_r(path: Path, size: int) -> None:
    import rdata

    rdata.write_rds(path, frame(size).cast(pl.Float64).to_pandas())


def _write_draws(path: Path, size: int) -> None:
    study = observations(range(1, size // len(TIMES) + 1)).select("ID", "TIME", "DV")
    modes, own = TRUTH.modes(study), study["ID"].to_numpy() - 1
    random, parts = np.random.default_rng(1), []
    for draw in range(DRAWS):
        step = np.linalg.cholesky(modes.covariance) @ random.standard_normal((*modes.eta.shape, 1))
        f = TRUTH.predict((modes.eta + step[..., 0])[own], {"TIME": study["TIME"].to_numpy()})
        z = (study["DV"].to_numpy() - f) / TRUTH.error.scale(f)
        parts.append(study.with_columns(DRAW=draw + 1, IPRED=f.round(6), IWRES=z.round(5)))
    pl.concat(parts).write_csv(path)


def _write_simulations(path: Path, size: int) -> None:
    pl.concat(frame(size, seed).with_columns(REP=seed) for seed in range(REPLICATES + 1)).write_csv(path)


WRITERS: dict[str, Callable[[Path, int], object]] = {
    "table.tab": write_table,
    "misfit.tab": lambda path, size: write_table(path, size, FITTED),
    "table.tab.gz": _write_packed,
    "fit.csv": lambda path, size: frame(size).write_csv(path),
    "fit.parquet": lambda path, size: frame(size).write_parquet(path),
    "fit.xlsx": lambda path, size: frame(size).write_excel(path),
    "fit.xpt": _write_sas,
    "fit.rds": _write_r,
    "predictions.txt": _write_monolix,
    "draws.csv": _write_draws,
    "simulations.csv": _write_simulations,
    "run": write_run,
    "ode-run": lambda path, size: write_run(path, size, ode=True),
    "misfit-run": lambda path, size: write_run(path, size, fit=FITTED),
    "runs": _write_runs,
    "transit-17": lambda path, size: write_hard_run(path, size, TRANSIT, 6, 2),
    "saturable-11": lambda path, size: write_hard_run(path, size, SATURABLE, 3, 2),
    "saturable-26": lambda path, size: write_hard_run(path, size, SATURABLE, 7, 3),
    "saturable-153": lambda path, size: write_hard_run(path, size, SATURABLE, 74, 2),
}


def ensured(folder: Path, size: int, name: str) -> Path:
    """Written under another name first, so that an interrupted input is never used."""
    path, partial = folder / name, folder / f"partial-{name}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(partial, ignore_errors=True)
        WRITERS[name](partial, size)
        partial.rename(path)
    return path


if __name__ == "__main__":
    for wanted in sys.argv[3:]:
        ensured(Path(sys.argv[1]), int(sys.argv[2]), Path(wanted).parts[0])
