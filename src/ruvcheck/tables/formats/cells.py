"""Cells as people type them, turned into numbers and labels."""

from collections.abc import Collection

import numpy as np
import polars as pl

from ruvcheck.core.arrays import Floats, Ints, Mask

MISSING = (
    *(
        "",
        ".",
        "-",
        "--",
        "–",
        "—",
        "?",
        "na",
        "n/a",
        "n.a.",
        "<na>",
        "nan",
        "null",
        "none",
        "missing",
        "\\n",
    ),
    *("#n/a", "#div/0!", "#num!", "#value!", "#ref!", "#name?", "#null!"),
)
_NOT_A_LABEL = ("", ".", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "missing")

_EXPONENT = r"([eE][+-]?\d+)?$"
_GROUPED = {",": r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$", ".": r"^[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$"}
_DECIMAL = {",": r"^[(+−-]?[\d.\s'’]*,\d+" + _EXPONENT, ".": r"^[(+−-]?[\d,\s'’]*\.\d+" + _EXPONENT}
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SAMPLE_ROWS = 2000
_FEW_CELLS = 50


def tidy(frame: pl.DataFrame, keep: Collection[str] = ()) -> pl.DataFrame:
    """Turn each column of text that holds only numbers and missing values into numbers, but for `keep`."""
    texts = [c for c in frame.iter_columns() if c.dtype == pl.String and c.name not in keep]
    if not texts:
        return frame
    mark = decimal_mark(pl.concat([column.head(_SAMPLE_ROWS) for column in texts]))
    return frame.with_columns(_tidy_column(column, mark) for column in texts)


def decimal_mark(cells: pl.Series) -> str | None:
    """The mark of the cells that can be read in one way only (1,234 cannot), or None if none tells."""
    if not cells.str.contains(",", literal=True).any():
        return "."
    cells = cells.str.strip_chars()
    telling = cells.filter(~cells.str.contains(_EITHER))
    commas, points = (int(telling.str.contains(_DECIMAL[mark]).sum()) for mark in ",.")
    return None if commas == points == 0 else "," if commas > points else "."


def _tidy_column(column: pl.Series, mark: str | None) -> pl.Series:
    if mark == ".":
        plain = column.cast(pl.Float64, strict=False)
        if plain.null_count() == column.null_count():
            return plain
        plain = column.str.strip_chars().cast(pl.Float64, strict=False)
        rest = column.filter(plain.is_null()).unique().head(_FEW_CELLS + 1).to_list()
        rest = [(cell or "").strip().lower() for cell in rest]
        if len(rest) <= _FEW_CELLS and all(cell in MISSING for cell in rest):
            return plain
        if plain.null_count() == len(plain) and all(cell[:1].isalpha() or cell in MISSING for cell in rest):
            return _without_blanks(column.str.strip_chars())
    # Working on the distinct cells keeps a long column of labels cheap.
    cells = column.drop_nulls().unique()
    text = cells.str.strip_chars()
    missing = text.str.to_lowercase().is_in(MISSING) | text.str.contains(r"^\*+$")
    spelled = _respelled(text, mark)
    values = spelled.cast(pl.Float64, strict=False)
    if (values.is_not_null() | missing).all():
        return column.replace_strict(cells, values, default=None, return_dtype=pl.Float64)
    # Numbers that stand among words are respelled too, for `numbers` to read.
    text = spelled.zip_with(values.is_not_null(), text)
    return column.replace_strict(cells, _without_blanks(text), default=None)


def _without_blanks(text: pl.Series) -> pl.Series:
    blank = text.is_in(_NOT_A_LABEL).fill_null(False)
    return text.set(blank, None) if blank.any() else text


def _respelled(text: pl.Series, mark: str | None) -> pl.Series:
    """Numbers in the spelling that polars reads. What is ambiguous is left as it is."""
    cell = pl.col("cell")
    steps = [
        cell.str.normalize("NFKC").str.replace_all("[−–]", "-").str.replace(r"^([\d.,]+)-$", "-${1}"),
        cell.str.replace(r"""^(?:'|=")([^"]*)"?$""", "${1}"),
        cell.str.replace_all(r"\b[\s'’](\d{3})\b", "${1}").str.replace(r"^\(([\d.,]+)\)$", "-${1}"),
        # Fortran writes 1.0D+00, and 1.0-100 where the exponent needs three digits.
        cell.str.replace(r"^([+-]?\d*\.\d*)(?:[dD]([+-]?\d+)|([+-]\d{3}))$", "${1}e${2}${3}"),
    ]
    if mark:
        group = "," if mark == "." else "."
        ungrouped = cell.str.replace_all(group, "", literal=True)
        # A spreadsheet column can mix true numbers with text that has the other decimal mark.
        is_mixed = (cell.str.contains(_DECIMAL[group]) & ~cell.str.contains(_GROUPED[group])).any()
        steps.append(pl.when(cell.str.contains(_GROUPED[group]) & ~is_mixed).then(ungrouped).otherwise(cell))
        steps.append(cell.str.replace(r"^([+-]?\d*),(\d+(?:[eE][+-]?\d+)?)$", "${1}.${2}"))
    frame = text.to_frame("cell").lazy()
    for step in steps:
        frame = frame.select(step.alias("cell"))
    return frame.collect().to_series()


def numbers(column: pl.Series) -> Floats:
    """A tidy column as floats, NaN where a cell is missing or is no number."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.String):
        return column.cast(pl.Float64, strict=False).to_numpy()
    return np.full(len(column), np.nan)


def words(column: pl.Series) -> pl.Series:
    """The cells of a tidy column that are neither numbers nor missing; null elsewhere."""
    text = column.cast(pl.String)
    ordinary = text.cast(pl.Float64, strict=False).is_not_null() | text.str.to_lowercase().is_in(MISSING)
    return text.set(ordinary.fill_null(True), None)


def as_labels(column: pl.Series) -> pl.Series:
    """Cells as text, the same for 12, 12.0 and 1.2000E+01. Other text stays: 001 is not 1."""
    if column.dtype.is_integer():
        return column.cast(pl.String)
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = column.cast(pl.String).str.strip_chars()
    exponential = text.str.contains(r"^\d([.,]\d+)?[eE][+-]\d+$").fill_null(False)
    if exponential.any():
        value = text.str.replace(",", ".").cast(pl.Float64, strict=False)
        text = value.cast(pl.String).zip_with(exponential, text)
    return _without_blanks(text.str.replace(r"^(-?\d+)[.,]0+$", "${1}"))


def runs(column: pl.Series, breaks: Mask | None = None) -> tuple[Ints, pl.Series]:
    """Each row's run of consecutive equal cells, and the label of each run. `breaks` start a run too."""
    first = column.ne_missing(column.shift(1)).to_numpy(writable=True)
    first[:1] = True
    if breaks is not None:
        first |= breaks
    return np.cumsum(first) - 1, as_labels(column.gather(np.flatnonzero(first)))


def factorize(column: pl.Series) -> tuple[Ints, pl.Series]:
    """Each row's index into the column's labels (-1 where missing), and those, in order of appearance."""
    run, labels = runs(column)
    index, unique = distinct_labels(labels)
    return index[run], unique


def distinct_labels(labels: pl.Series) -> tuple[Ints, pl.Series]:
    unique = labels.drop_nulls().unique(maintain_order=True)
    return (np.arange(len(labels)) if len(unique) == len(labels) else positions(labels, unique)), unique


def occurrence(keys: Ints) -> Ints:
    """How often each key has come before."""
    order = np.argsort(keys, kind="stable")
    turn = np.empty(len(keys), np.int64)
    turn[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return turn


def positions(labels: pl.Series, among: pl.Series) -> Ints:
    """Where each label stands among distinct labels, or -1."""
    index = pl.int_range(len(among), eager=True)
    return labels.replace_strict(among, index, default=-1, return_dtype=pl.Int64).to_numpy()


def matched(labels: pl.Series, among: pl.Series) -> Ints:
    """As `positions`, across two files. A spreadsheet drops leading zeros, so 1 may stand for 001."""
    found = positions(labels, among)
    bare, bare_among = (text.str.replace(r"^0+(\d)", "${1}") for text in (labels, among))
    if (found < 0).any() and bare_among.is_unique().all() and bare.n_unique() == labels.n_unique():
        return positions(bare, bare_among)
    return found
