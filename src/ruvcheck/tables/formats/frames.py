"""Frames from Python, as plain polars frames."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from ruvcheck.core.errors import InputError
from ruvcheck.tables import names
from ruvcheck.tables.formats import limits
from ruvcheck.tables.messages import parsing


def as_frame(source: Any) -> pl.DataFrame:
    """A polars, pandas or Arrow frame, or a mapping of columns, with plain columns under distinct names."""
    with parsing("a table"):
        if isinstance(source, pl.LazyFrame):
            source = source.collect()
        if hasattr(source, "iloc"):
            source = _from_pandas(source if hasattr(source, "columns") else source.to_frame())
        elif isinstance(source, Mapping):
            source = pl.DataFrame({str(name): values for name, values in source.items()}, strict=False)
        elif hasattr(source, "__arrow_c_stream__") and not isinstance(source, pl.DataFrame):
            source = pl.DataFrame(source)
    if not isinstance(source, pl.DataFrame):
        raise InputError(f"is a {type(source).__name__}: give a path, or a polars, pandas or Arrow frame")
    limits.check_shape(*source.shape)
    columns = zip(source.iter_columns(), names.distinct(source.columns), strict=True)
    return pl.DataFrame(
        [_plain(column).alias(name) for column, name in columns if not column.dtype.is_nested()]
    )


def _plain(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.Categorical, pl.Enum, pl.Null):
        return column.cast(pl.String)
    if column.dtype in (pl.Object, pl.Binary):
        return _as_text(column.to_list())
    return column.cast(pl.Float64) if column.dtype == pl.Decimal else column


def _as_text(values: list[Any]) -> pl.Series:
    decoded = (value.decode(errors="replace") if isinstance(value, bytes) else value for value in values)
    return pl.Series([None if value is None else str(value) for value in decoded], dtype=pl.String)


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Column by column, which needs no pyarrow and takes columns of mixed types."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    columns = {}
    for place, name in enumerate(names.distinct(map(str, frame.columns))):
        column = frame.iloc[:, place]
        if column.dtype.kind in "fiubmM" and (values := column.to_numpy()).dtype != object:
            columns[name] = pl.Series(values)
        else:
            columns[name] = _as_text(column.astype(object).where(column.notna(), None).tolist())
    return pl.DataFrame(columns)
