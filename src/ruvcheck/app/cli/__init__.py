"""The command. Exit status: 0 it ran; 1 a finding under --fail-on-finding; 2 bad input or usage."""

import gc
import os
import sys
from collections.abc import Sequence

from ruvcheck.core.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on these words, or else as the process itself, and return its exit status."""
    if argv is not None:
        return _guarded(list(argv))
    # The matrices are small, so more BLAS threads only spin, and they take time to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many lasting objects and arrays make few cycles: collecting often, or at exit, is waste.
    gc.set_threshold(200_000)
    status = _guarded(sys.argv[1:])
    gc.freeze()
    return status


def _guarded(words: list[str]) -> int:
    try:
        return _run(words)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more at exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED


def _run(words: list[str]) -> int:
    from ruvcheck.app.cli import arguments, commands, console

    try:
        request = arguments.parse(words)
        return commands.COMMANDS[request.verb](request)
    except arguments.Answered as answer:
        console.show(str(answer))
        return 0
    except BrokenPipeError:
        raise
    except InputError as error:
        console.complain(str(error))
    except OSError as error:
        console.complain(": ".join(str(part) for part in (error.filename, error.strerror or error) if part))
    except MemoryError:
        console.complain("out of memory: judge one --endpoint at a time, or give fewer --replicates")
    return BAD_INPUT
