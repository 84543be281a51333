"""False alarms and power of each reference, on simulated studies that are really fitted."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import polars as pl
from rich.console import Console
from rich.progress import track

from benchmarks.validation import misfits, tables
from benchmarks.validation.cache import FOLDER
from benchmarks.validation.designs import DESIGNS
from benchmarks.validation.judge import REFERENCES, trial


def main() -> int:
    parser = argparse.ArgumentParser(prog="make validate", description=__doc__)
    parser.add_argument("--correct", type=int, default=200, help="correct studies for each design")
    parser.add_argument("--misfit", type=int, default=40, help="studies for each misfit in each design")
    parser.add_argument("--first-seed", type=int, default=2000, help="lower seeds were used in development")
    options = parser.parse_args()

    def seeds(count: int) -> range:
        return range(options.first_seed, options.first_seed + count)

    work = [
        (design, misfits.CORRECT, 1.0, seed, REFERENCES)
        for design in DESIGNS
        for seed in seeds(options.correct)
    ]
    work += [(*cell, 1.0, seed, REFERENCES) for cell in misfits.cells() for seed in seeds(options.misfit)]
    for fraction in (1 / 2, 1 / 3):
        work += [
            (*cell, fraction, seed, ("replay",))
            for cell in misfits.sized_cells()
            for seed in seeds(options.misfit)
        ]

    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        done = pool.map(trial, *zip(*work, strict=True), chunksize=10)
        done = track(done, "Studies", len(work), console=Console(stderr=True))
        rows = pl.DataFrame([row for study in done for row in study], infer_schema_length=None)
    rows.write_parquet(FOLDER / "rows.parquet")
    print(tables.report(rows))
    return int(any(not met and name != tables.STRETCH for name, *_, met in tables.targets(rows)))


if __name__ == "__main__":
    sys.exit(main())
