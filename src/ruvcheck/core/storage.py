"""Results as strict JSON, and back."""

import json
import math
from dataclasses import fields, is_dataclass
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import polars as pl

from ruvcheck.core.errors import InputError
from ruvcheck.core.migrations import migrate

SCHEMA = 1
NOT_STORED = {"stored": False}
MAX_BYTES = 1 << 30


def document(record: Any) -> dict[str, Any]:
    return {"schema": SCHEMA, **plain(record)}


def plain(value: Any) -> Any:
    """Records as dicts, tuples as lists, frames by column, and null for what is not finite."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, (tuple, list)):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, pl.DataFrame):
        numbers = pl.col(pl.Float64)
        return value.with_columns(pl.when(numbers.is_finite()).then(numbers)).to_dict(as_series=False)
    if is_dataclass(value):
        return {
            part.name: plain(getattr(value, part.name))
            for part in fields(value)
            if part.metadata != NOT_STORED
        }
    return value


def as_json(content: Any) -> str:
    return json.dumps(content, allow_nan=False) + "\n"


def restore(kind: Any, value: Any) -> Any:
    """The inverse of `plain`, guided by annotations."""
    if get_origin(kind) is UnionType:
        return None if value is None else restore(get_args(kind)[0], value)
    if get_origin(kind) is tuple:
        return tuple(restore(get_args(kind)[0], item) for item in _checked(value, list))
    if kind is pl.DataFrame:
        return pl.DataFrame(_checked(value, dict), strict=False).cast({pl.Null: pl.Float64})
    if is_dataclass(kind):
        hints, stored = (
            get_type_hints(kind),
            [part.name for part in fields(kind) if part.metadata != NOT_STORED],
        )
        # A field that a later release added has a default.
        known = [name for name in stored if name in _checked(value, dict)]
        return kind(**{name: restore(hints[name], value[name]) for name in known})  # type: ignore[operator]
    return _checked(value, (int, float) if kind is float else get_origin(kind) or kind)


def _checked(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"unexpected {type(value).__name__}")
    return value


def read_document(path: str | PathLike[str], kind: Any) -> Any:
    path = Path(path)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 30} GiB for a stored result")
        content = json.loads(path.read_bytes())
        if content["schema"] != SCHEMA:
            raise InputError(f"{path}: has result format {content['schema']!r}; upgrade ruvcheck to open it")
        if others := {"steps", "results", "runs"} & content.keys():
            raise InputError(f"{path}: holds {min(others)}, and not one run's result: read it as plain JSON")
        migrate(content)
        return restore(kind, content)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, RecursionError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path}: not a result that ruvcheck --json wrote ({error})") from error
