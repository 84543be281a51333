"""Helpers that keep the readers' messages short, and make each name its file."""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType

from ruvcheck.core.errors import InputError


class LocatedError(InputError):
    """An InputError that already names its file."""


@contextmanager
def about(name: object) -> Iterator[None]:
    """Start the message of any InputError raised within by `name`, unless it names a file already."""
    try:
        yield
    except LocatedError:
        raise
    except InputError as error:
        raise LocatedError(f"{name}: {error}") from None


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Report any failure of another library's parser as a damaged file: each has exceptions of its own."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except BaseException as error:
        # A panic in a library written in Rust is no Exception.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        cause = shown(str(error).partition("\n")[0] or type(error).__name__, 120)
        raise InputError(f"cannot be read as {kind} ({cause}): save it again") from None


def extra(module: str, name: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f'this format needs {module}: pip install "ruvcheck[{name}]"') from None


def shown(value: object, width: int = 40) -> str:
    """Users' text as it may stand in a one-line message."""
    text = "".join(c if c.isprintable() else " " for c in str(value)[: width + 1])
    return text if len(text) <= width else text[: width - 1] + "…"


def listing(values: Sequence[object], most: int = 8) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(shown(value) for value in values[:most]) + more
