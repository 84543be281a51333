"""The table of an nlmixr2 fit."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from ruvcheck.tables import names
from ruvcheck.tables.fit import Fit
from ruvcheck.tables.formats import cells


def is_nlmixr2(columns: list[str]) -> bool:
    """Its tables hold observations only, with the random effects under the names that the model gave them."""
    keys = {names.key(column) for column in columns}
    has_own = bool(keys & {"dosenum", "upperlim"}) or any(
        re.match(r"(?i)eta\.", column) for column in columns
    )
    start = [column for column in columns if column not in ("column_1", "CMT", "resetno")][:5]
    is_focei = start == ["ID", "TIME", "DV", "PRED", "RES"] and "cres" in keys
    return {"ipred", "ires", "iwres"} <= keys and (has_own or is_focei)


def from_nlmixr2(frame: pl.DataFrame, fit: Fit) -> tuple[pl.DataFrame, Fit]:
    roles: dict[str, str | None] = {"amt": None} if names.usual(frame.columns, "evid") is None else {}
    cens, upper, last = (names.spelled(frame.columns, name) for name in ("CENS", "upperLim", "dosenum"))
    if cens and upper:
        # DV is imputed on a censored row, and the limit is the top of the interval that it was drawn from.
        frame = cells.tidy(frame, keep=names.candidates(frame.columns, "subject"))
        frame = frame.with_columns(
            _limit=np.where(cells.numbers(frame[cens]) == 1, cells.numbers(frame[upper]), np.nan)
        )
        roles["limit"] = "_limit"
    # The model's variables stand between IWRES and dosenum, and the data set's columns after that.
    covariates = (
        tuple(filter(names.may_be_covariate, frame.columns[frame.columns.index(last) :])) if last else None
    )
    return frame, replace(fit, program="nlmixr2", roles=roles, covariates=covariates)
