"""A batch from start to finish."""

import hashlib
import os
import re
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from ruvcheck.app import api
from ruvcheck.app.batches import executors
from ruvcheck.app.batches.job import Job, Outcome
from ruvcheck.app.batches.search import find_all
from ruvcheck.app.batches.store import Store
from ruvcheck.core.errors import InputError
from ruvcheck.report import output
from ruvcheck.report.batch_result import Batch, Run, Spool
from ruvcheck.report.output import Place


def batch(
    *paths: Place | Sequence[Place],
    html: Place | None = None,
    workers: int | None = None,
    executor: Any = None,
    scheduler: str | None = None,
    store: Place | None = None,
    fresh: bool = False,
    progress: Callable[[float], None] | None = None,
    **options: Any,
) -> Batch:
    """Check every run in these files and folders, at any depth. A bad run is a row with its error.

    The work goes to `workers` processes (one for each core by default), or to any `concurrent.futures`
    `executor`, or to the Dask `scheduler` at that address. `html` names an index page; each run's report goes
    in a folder beside it. Finished runs are kept in `store` (by default your cache folder), and unchanged
    ones are not checked again unless `fresh`. `progress` is called with the share that is done. The other
    keywords are those of `diagnose`.

        batch("models", html="checks/index.html").table()
    """
    given = [path for part in paths for path in ([part] if isinstance(part, (str, os.PathLike)) else part)]
    if not given or not all(isinstance(path, (str, os.PathLike)) for path in given):
        raise InputError("batch takes the paths of files or folders; for a frame, use diagnose")
    executors.check_choice(workers, executor, scheduler)
    found = find_all(given, api.split_options(options)[0])
    if not found:
        raise InputError(
            f"{', '.join(map(str, given))}: no fit's results there or below; name the files themselves"
        )
    if pages := folder_of_reports(html):
        output.check_outputs([html], found, export=pages)
        pages.mkdir(parents=True, exist_ok=True)
    call = partial(api.call_text, "diagnose", options=options)
    jobs = [Job(str(path), options, call([path]), _page(pages, path), str(Path.cwd())) for path in found]
    spool, runs = Spool(), {}
    with closing(_outcomes(jobs, Store(store), fresh, (workers, executor, scheduler))) as outcomes:
        for job, outcome, reused in outcomes:
            runs[job.path] = _run(job, outcome, reused, spool)
            if progress:
                progress(len(runs) / len(jobs))
    result = Batch(tuple(runs[job.path] for job in jobs))
    if html is not None:
        output.write_file(html, _index(result), result.inputs)
    return result


def _index(result: Batch) -> str:
    from ruvcheck.report.documents.index import describe
    from ruvcheck.report.documents.page import page

    return page(describe(result.rows))


def _run(job: Job, outcome: Outcome, reused: bool, spool: Spool) -> Run:
    link = None if outcome.error or not job.report else "/".join(Path(job.report).parts[-2:])
    return Run(
        path=job.path,
        error=outcome.error,
        reused=reused,
        inputs=tuple(outcome.inputs),
        rows=tuple({"path": job.path, "error": outcome.error, **row, "report": link} for row in outcome.rows),
        document=spool.put(outcome.document),
    )


def folder_of_reports(index: Place | None) -> Path | None:
    return None if index is None else Path(index).parent / f"{Path(index).stem}-reports"


def _page(folder: Path | None, run: Path) -> str | None:
    """The name is safe in a link, and stays the same as other runs come and go."""
    if folder is None:
        return None
    mark = hashlib.sha256(os.fsencode(run.absolute())).hexdigest()[:8]
    return str(folder / f"{re.sub(r'[^A-Za-z0-9]+', '-', run.name)[:60]}-{mark}.html")


def _outcomes(
    jobs: list[Job], store: Store, fresh: bool, choice: tuple[int | None, Any, str | None]
) -> Generator[tuple[Job, Outcome, bool], None, None]:
    waiting = []
    for job in jobs:
        if not fresh and (outcome := store.recall(job)):
            yield job, outcome, True
        else:
            waiting.append(job)
    if not waiting:
        return
    with executors.submitter(*choice) as submit:
        pending: dict[Future[Outcome], Job] = {}
        finished: SimpleQueue[Future[Outcome]] = SimpleQueue()
        try:
            for job in waiting:
                pending[future := _submitted(submit, job)] = job
                future.add_done_callback(finished.put)
            while pending:
                future = _next(finished)
                job, outcome = pending.pop(future), _outcome(future)
                store.keep(job, outcome)
                yield job, outcome, False
        finally:
            for future in pending:
                future.cancel()


def _next(finished: SimpleQueue[Future[Outcome]]) -> Future[Outcome]:
    """Waits in short spells: on Windows, or once polars is imported, Ctrl-C does not end a wait."""
    while True:
        with suppress(Empty):
            return finished.get(timeout=0.1)


def _submitted(submit: Callable[[Job], Future[Outcome]], job: Job) -> Future[Outcome]:
    try:
        return submit(job)
    except BrokenExecutor as error:
        failed: Future[Outcome] = Future()
        failed.set_exception(error)
        return failed


def _outcome(future: Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except Exception as error:
        return Outcome(
            f"the executor did not finish it ({type(error).__name__}: {error}): run the batch again"
        )
