"""An option is declared once, as a dataclass field, and serves both `diagnose` and the command."""

from collections.abc import Callable
from dataclasses import field
from typing import Any


def option(
    help: str, metavar: str | None = None, parse: Callable[[str], Any] = str, default: Any = None
) -> Any:
    """A field with its help text. `parse` reads the command-line word; no `metavar` makes it a switch."""
    return field(default=default, metadata={"help": help, "metavar": metavar, "parse": parse})


def numbers(text: str) -> tuple[float, ...]:
    return tuple(float(part) for part in text.split(","))
