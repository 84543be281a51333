"""Runs are checked in plain child processes, whichever executor hands them out.

So a run that crashes takes nothing else with it, polars never meets a fork, and the caller's script is not
imported again, as multiprocessing would do.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from functools import cache

from ruvcheck.app.batches.job import Job, Outcome, carry_out
from ruvcheck.core.errors import InputError

_ONE_THREAD = dict.fromkeys(
    ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"),
    "1",
)
_ATTEMPTS = 2
_JOBS_IN_A_LIFE = 250
"""Compiled models stay in a process, so it is replaced now and then."""


class _Worker:
    def __init__(self) -> None:
        self.jobs = 0
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **_ONE_THREAD, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )

    def ask(self, request: bytes) -> Outcome:
        assert self.process.stdin and self.process.stdout
        self.jobs += 1
        self.process.stdin.write(request)
        self.process.stdin.flush()
        outcome: Outcome = pickle.load(self.process.stdout)
        return outcome

    def dismiss(self) -> None:
        with suppress(OSError), self.process:
            self.process.kill()


class Crew:
    """Starts a process whenever none is idle, so it has as many as there are callers at once."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._stopped = False

    def check(self, job: Job) -> Outcome:
        request, status = pickle.dumps(job), None
        for _ in range(_ATTEMPTS):
            worker = self._take()
            if self._stopped:
                worker.process.kill()
            try:
                outcome = worker.ask(request)
            except (OSError, EOFError, pickle.UnpicklingError):
                worker.dismiss()
                status = worker.process.returncode
                continue
            finally:
                self._busy.discard(worker)
            if worker.jobs < _JOBS_IN_A_LIFE:
                self._idle.append(worker)
            else:
                worker.dismiss()
            return outcome
        return Outcome(
            f"the process that checked it died twice (status {status}): check it alone, with more memory"
        )

    def _take(self) -> _Worker:
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = _Worker()
        self._busy.add(worker)
        return worker

    def dismiss_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().dismiss()

    def stop(self) -> None:
        self._stopped = True
        for worker in list(self._busy):
            worker.process.kill()


@cache
def crew_of(process_id: int) -> Crew:
    """Keyed, so that a forked process does not share its parent's pipes."""
    return Crew()


def check(job: Job) -> Outcome:
    """What another executor is given to run."""
    return crew_of(os.getpid()).check(job)


def serve() -> None:
    """The child's side. It ends when its parent's pipe closes."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        job = pickle.load(sys.stdin.buffer)
        try:
            outcome = carry_out(job)
        except InputError as error:
            outcome = Outcome(str(error))
        except Exception as error:
            outcome = Outcome(f"could not be checked ({type(error).__name__}: {error})")
        pickle.dump(outcome, answers)
        answers.flush()
