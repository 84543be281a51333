import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl
import pytest

import ruvcheck
from benchmarks.speed.inputs import write_run
from ruvcheck.app.batches.search import find_all
from ruvcheck.tables.options import ReadOptions


def copies(table, count):
    Path("fits").mkdir()
    for number in range(count):
        table.head(len(table) - 3 * number).write_csv(f"fits/fit{number}.csv")
    return [str(Path(f"fits/fit{number}.csv")) for number in range(count)]


def endpoints(done):
    return [run["endpoints"] for run in done.to_dict()["runs"]]


def serial(paths):
    return [ruvcheck.diagnose(path).to_dict()["endpoints"] for path in paths]


def test_each_run_is_found_once_and_damaged_ones_too(here, misfit):
    write_run(here / "nonmem", 50)
    write_run(here / "nonmem/NM_run1", 50)
    (here / "nonmem/run2.lst").touch()
    misfit["ID", "TIME", "DV"].write_csv("dataset.csv")
    misfit.rename({"IWRES": "MINE"})["ID", "MINE"].write_csv("own.txt")
    found = [path.as_posix() for path in find_all([".", "nonmem/sdtab1", "*fit.csv"], ReadOptions())]
    assert found == ["misfit.csv", "refit.csv", "nonmem/run1.mod", "nonmem/run2.lst"]
    assert Path("own.txt") in find_all(["."], ReadOptions(iwres="MINE"))


def test_the_command_gives_every_output_and_a_bad_run_is_a_row(run, here):
    Path("=empty.csv").touch()
    outputs = ("--html", "out/index.html", "--csv", "out/runs.csv", "--json", "out/runs.json")
    printed = run("batch", ".", "--workers", "1", "--fail-on-finding", *outputs)
    assert printed.status == 1 and "3 runs: 1 with findings, 1 clear, 1 with an error." in printed.text
    runs = json.loads(Path("out/runs.json").read_text())["runs"]
    assert [bool(each["error"]) for each in runs] == [True, False, False]
    assert [each["endpoints"] for each in runs] == [[], *serial(["misfit.csv", "refit.csv"])]
    assert pl.read_csv("out/runs.csv")["path"].to_list() == ["'=empty.csv", "misfit.csv", "refit.csv"]
    links = re.findall(r'href="(index-reports/[^"]+)"', Path("out/index.html").read_text(encoding="utf-8"))
    assert len(links) == 2 and all((here / "out" / link).is_file() for link in links)


def test_an_interrupted_batch_resumes_and_sees_changes(here, misfit):
    paths = copies(misfit, 3)

    def interrupt(share):
        raise KeyboardInterrupt

    def reused(**options):
        return [run.reused for run in ruvcheck.batch("fits", workers=1, **options).runs]

    with pytest.raises(KeyboardInterrupt):
        ruvcheck.batch("fits", workers=1, progress=interrupt)
    assert reused() == [True, False, False]
    assert endpoints(ruvcheck.batch("fits")) == serial(paths)
    misfit.head(300).write_csv(paths[1])
    assert reused() == [True, False, True]
    assert reused(strata=3) == reused(fresh=True) == [False] * 3


def test_a_runs_data_set_counts_as_a_change_and_is_never_overwritten(here):
    write_run(here / "run", 100)

    def check():
        return ruvcheck.batch("run", reference="table")

    assert [check().runs[0].reused for _ in range(2)] == [False, True]
    with pytest.raises(ruvcheck.InputError, match="overwrite the input"):
        check().write(csv="run/data.csv")
    with Path("run/data.csv").open("a") as data:
        data.write("# checked\n")
    assert not check().runs[0].reused


def test_a_run_that_kills_its_worker_is_a_row(here, misfit, monkeypatch):
    paths = copies(misfit, 3)
    hook = "lambda event, what: event == 'open' and 'fit1.csv' in str(what[0]) and os._exit(9)"
    Path("sitecustomize.py").write_text(f"import os, sys\nsys.addaudithook({hook})\n")
    monkeypatch.syspath_prepend(here)
    first, fatal, last = ruvcheck.batch(paths, workers=1).runs
    assert "died" in fatal.error and fatal.result is None
    assert [first.result.endpoint().n_observations, last.result.endpoint().n_observations] == [480, 474]


def test_a_script_needs_no_main_guard(here):
    Path("script.py").write_text("import ruvcheck\nprint(ruvcheck.batch('refit.csv').rows[0]['status'])")
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "clear\n"


@pytest.mark.skipif(sys.platform != "linux", reason="forking is the default on Linux alone")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forking_executor_works_after_polars_has_run(here):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert endpoints(ruvcheck.batch("misfit.csv", executor=pool)) == serial(["misfit.csv"])


def test_dask_gives_the_serial_results_though_a_worker_is_killed(here, misfit):
    distributed = pytest.importorskip("distributed")
    paths = copies(misfit, 16)
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # Even without a dashboard, the scheduler serves its health over HTTP.
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs=http, **quiet
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        victims = list(client.run(os.getpid).values())

        def kill_one(share):
            if share >= 0.25 and len(victims) == 2:
                os.kill(victims.pop(), getattr(signal, "SIGKILL", signal.SIGTERM))

        done = ruvcheck.batch("fits", scheduler=cluster.scheduler_address, progress=kill_one)
    assert len(victims) == 1
    assert endpoints(done) == serial(paths)


def test_the_data_set_of_a_run_that_cannot_be_read_is_not_overwritten(here, run):
    write_run(here / "run", 100)
    Path("run/run1.mod").write_text(Path("run/run1.mod").read_text().replace("METHOD=1", "METHOD=0"))
    before = Path("run/data.csv").read_bytes()
    for options in ((), ("--by", "MISTYPED")):
        assert run("batch", "run", "--csv", "run/data.csv", *options).status == 2
    assert Path("run/data.csv").read_bytes() == before
    assert [run("batch", "run", "--csv", "runs.csv").status for _ in range(2)] == [0, 0]
