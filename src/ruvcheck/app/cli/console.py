"""Standard output and standard error: text, messages and progress."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

from ruvcheck.report.terminal.screen import Screen

_WIDTHS = (40, 110)
_BAR_AFTER = 1.0
_LOG_EVERY = 5.0


def screen(stream: TextIO | None = None) -> Screen:
    stream = stream or sys.stdout
    columns = shutil.get_terminal_size().columns if stream.isatty() else 80
    # The old Windows console prints colour codes as text.
    capable = os.name != "nt" or "WT_SESSION" in os.environ or "TERM_PROGRAM" in os.environ
    wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Screen(
        width=min(max(columns, _WIDTHS[0]), _WIDTHS[1]),
        encoding=stream.encoding or "utf-8",
        colour=stream.isatty() and capable and wanted,
    )


def show(text: str) -> None:
    emit([screen().encodable(text), "\n"])


def emit(pieces: Iterable[str]) -> None:
    sys.stdout.writelines(pieces)
    sys.stdout.flush()


def complain(message: str) -> None:
    print(f"ruvcheck: {screen(sys.stderr).safe(message)}", file=sys.stderr, flush=True)


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share that is done. Short work shows nothing."""
    with ExitStack() as stack:
        live = sys.stderr.isatty()
        due = time.monotonic() + (_BAR_AFTER if live else _LOG_EVERY)
        draw: Callable[[float], None] | None = None

        def report(share: float) -> None:
            nonlocal due, draw
            if time.monotonic() < due or (share >= 1 and draw is None):
                return
            if live:
                draw = draw or _bar(label, stack)
                draw(share)
            else:
                due = time.monotonic() + max(_LOG_EVERY, (time.monotonic() - start) / 4)
                complain(f"{label}: {share:.0%}")

        start = time.monotonic()
        yield report


def _bar(label: str, stack: ExitStack) -> Callable[[float], None]:
    from rich.console import Console
    from rich.progress import Progress

    bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
    task = bar.add_task(label, total=1)
    return lambda share: bar.update(task, completed=share)
