"""Time ruvcheck beside a pandas script, and print Markdown tables. Needs Linux or macOS.

The exit status is 1 if a target is missed.
"""

import argparse
import compileall
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import ruvcheck
from benchmarks.speed.jobs import FEATURES, TARGETS, Job
from benchmarks.speed.measure import Cost, Program, in_turn, once

_COMMAND = str(Path(sys.executable).with_name("ruvcheck"))
_BASELINE = Program([sys.executable, str(Path(__file__).with_name("baseline.py")), "table.tab"], "var_high")
_MOST_GROWTH = 12
_MOST_BATCH_GROWTH = 1.25


class Bench:
    def __init__(self, inputs: Path, repeats: int) -> None:
        self.inputs, self.repeats, self.missed = inputs, repeats, False
        self.baseline = cache(lambda size: in_turn([_BASELINE], self.folder(size), repeats)[0])

    def folder(self, size: int, names: tuple[str, ...] = ()) -> Path:
        folder = self.inputs / str(size)
        if missing := [name for name in ("table.tab", *names) if not (folder / name).exists()]:
            writer = [sys.executable, "-m", "benchmarks.speed.inputs", str(folder), str(size), *missing]
            subprocess.run(writer, check=True, cwd=Path(__file__).parents[2])
        return folder

    def verdict(self, met: bool) -> str:
        self.missed |= not met
        return "met" if met else "**missed**"

    def jobs(self, jobs: list[Job], sizes: list[int] | None) -> None:
        costs = [f"{way} {unit}" for way in ("Command", "Library") for unit in ("s", "×", "MiB")]
        _head("Job", "Observations", "Baseline s", *costs, *["Target"] * any(job.at_most for job in jobs))
        for job in jobs:
            for size in job.sizes:
                if sizes is None or size in sizes:
                    _row(job.name, f"{size:,}", *self._cells(job, size))

    def _cells(self, job: Job, size: int) -> list[str]:
        programs = [Program([sys.executable, "-c", job.script()], f"Reference: {job.reference}")]
        programs += [_command(job)] * (job.call is None) + [_BASELINE] * bool(job.at_most)
        library, *others = in_turn(programs, self.folder(size, job.inputs), self.repeats)
        command = None if job.call else others[0]
        baseline = others[-1] if job.at_most else self.baseline(size)
        cells = [f"{baseline.wall:.2f}", *_against(command, baseline), *_against(library, baseline)]
        if command and job.at_most:
            met = command.wall <= job.at_most * baseline.wall and command.mib <= (job.most_mib or command.mib)
            cells.append(
                f"{job.at_most}×{f', {job.most_mib} MiB' if job.most_mib else ''}: {self.verdict(met)}"
            )
        return cells

    def scaling(self) -> None:
        small, large = (
            in_turn([_command(TARGETS[0])], self.folder(n), self.repeats)[0] for n in (10**6, 10**7)
        )
        _head("Verdict with all checks", "1e6", "1e7", "Growth", f"At most {_MOST_GROWTH}")
        for name, low, high in (("seconds", small.wall, large.wall), ("MiB", small.mib, large.mib)):
            _row(
                name,
                f"{low:.2f}",
                f"{high:.2f}",
                f"{high / low:.1f}",
                self.verdict(high <= _MOST_GROWTH * low),
            )

    def nlmixr2(self, r_env: Path) -> None:
        from benchmarks.speed.nlmixr2_refits import rows

        _head("Refits of 1,000 observations", "nlmixr2", "ruvcheck", "Ratio")
        for row in rows(_COMMAND, self.folder(1000, ("misfit-run",)), r_env.resolve()):
            _row(*row)

    def batch(self, count: int) -> None:
        _head(
            "NONMEM runs of 200 observations, replayed", "Seconds", "Cores in use", "MiB", "Resumed, seconds"
        )
        peaks = []
        for runs in (max(count // 10, 2), count):
            with tempfile.TemporaryDirectory() as store:
                words = [
                    _COMMAND,
                    "batch",
                    "runs",
                    "--store",
                    store,
                    "--json",
                    "out.json",
                    "--csv",
                    "out.csv",
                ]
                folder = self.folder(runs, ("runs",))
                first, again = (
                    once(Program(words, f"{runs:,} {said}"), folder) for said in ("runs:", "unchanged")
                )
            _row(
                f"{runs:,}",
                f"{first.wall:.1f}",
                f"{first.cpu / first.wall:.1f}",
                f"{first.mib:.0f}",
                f"{again.wall:.1f}",
            )
            peaks.append(first.mib)
        print(f"\nFlat memory: {self.verdict(peaks[1] <= _MOST_BATCH_GROWTH * peaks[0])}.")


def _command(job: Job) -> Program:
    return Program([_COMMAND, *job.words()], f"Reference: {job.reference}")


def _against(cost: Cost | None, baseline: Cost) -> list[str]:
    return [f"{cost.wall:.2f}", f"{cost.wall / baseline.wall:.2f}", f"{cost.mib:.0f}"] if cost else [""] * 3


def _head(*names: str) -> None:
    print()
    _row(*names)
    _row("---", *["---:"] * (len(names) - 1))


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--targets", action="store_true", help="only the jobs that have a target")
    parser.add_argument("--only", metavar="TEXT", help="only the jobs with this in their name")
    parser.add_argument(
        "--sizes", metavar="1e3,1e5", type=lambda text: [int(float(n)) for n in text.split(",")]
    )
    parser.add_argument("--scaling", action="store_true", help="1e7 observations against 1e6 (a 1.5 GB file)")
    parser.add_argument("--batch", metavar="RUNS", type=int, nargs="?", const=1000, help="a batch (of 1,000)")
    parser.add_argument(
        "--nlmixr2", metavar="R_ENV", type=Path, help="refit beside the nlmixr2 in this folder"
    )
    parser.add_argument("--repeats", metavar="N", type=int, default=3, help="timed runs of each job")
    parser.add_argument("--inputs", metavar="DIR", type=Path, help="keep the inputs here, to use them again")
    asked = parser.parse_args()
    # An installed package has its bytecode, as pandas does. A checkout may not.
    compileall.compile_dir(Path(ruvcheck.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((asked.inputs or Path(scratch)).resolve(), asked.repeats)
        everything = not (asked.targets or asked.scaling or asked.batch or asked.nlmixr2)
        for jobs, wanted in ((TARGETS, everything or asked.targets), (FEATURES, everything)):
            if wanted and (chosen := [job for job in jobs if (asked.only or "").lower() in job.name.lower()]):
                bench.jobs(chosen, asked.sizes)
        if asked.scaling:
            bench.scaling()
        if asked.nlmixr2:
            bench.nlmixr2(asked.nlmixr2)
        if asked.batch:
            bench.batch(asked.batch)
    return int(bench.missed)


if __name__ == "__main__":
    raise SystemExit(main())
