"""Which program wrote a table, told from its columns, and what follows from that."""

import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np
import polars as pl

from ruvcheck.core.errors import InputError
from ruvcheck.tables import names
from ruvcheck.tables.fit import Fit
from ruvcheck.tables.formats import cells, limits
from ruvcheck.tables.formats.grid import Grid
from ruvcheck.tables.options import ReadOptions

SUBPROBLEM, ENDPOINT = "sub-problem", "endpoint"


def recognise(table: Grid, path: Path | None, options: ReadOptions) -> tuple[pl.DataFrame, Fit]:
    """The table's records, and what their program tells about them."""
    frame, keys = table.frame, {names.key(column) for column in table.frame.columns}
    fit = Fit(name=path.name if path else "data frame", inputs=(path,) if path else ())
    if table.fit:
        return frame, replace(table.fit, name=fit.name, inputs=fit.inputs)
    if {"lp__", ".draw"} & set(frame.columns) and not names.usual(frame.columns, "subject"):
        raise InputError(
            "holds posterior draws: give the data set instead, this file as --posterior, "
            "and its variables as --posterior-pred and --posterior-sd"
        )
    if table.nonmem:
        return _nonmem(table, fit, options)
    if {"ivar", "iwres"} <= keys or {"obsname", "iwres", "whichreset"} <= keys:
        return _phoenix(frame, fit)
    if (outputs := _pumas_outputs(frame.columns)) and not keys & {"iwres", "iwre"}:
        return _pumas(frame, outputs, fit, options)
    if _is_nlmixr2(frame.columns):
        return _nlmixr2(frame, fit)
    if [names.key(column) for column in frame.columns[-3:]] == ["pred", "res", "wres"]:
        return frame, replace(fit, program="NONMEM", rounded_ids=True)  # saved again, without its title
    for program, marks in ("saemix", {"ppred", "ipred"}), ("nlme", {"fitted1"}), ("Pumas", {"wresapprox"}):
        if marks <= keys:
            return frame, replace(fit, program=program)
    return frame, fit


def _nonmem(table: Grid, fit: Fit, options: ReadOptions) -> tuple[pl.DataFrame, Fit]:
    """Runs of IDs are subjects, unless the table was sorted by time or another column names the subject."""
    time = names.usual(table.frame.columns, "time")
    start = cells.numbers(table.frame[time].head(10_000)) if time else np.zeros(1)
    is_sorted = bool((start[1:] >= start[:-1]).all() and start[-1] > start[0])
    by_runs = not is_sorted and names.key(options.subject or "id") == "id"
    fit = replace(fit, program="NONMEM", subject_runs=by_runs, rounded_ids=True)
    if table.block is None:
        return table.frame, fit
    return table.frame.with_columns(pl.Series(SUBPROBLEM, table.block + 1)), replace(
        fit, roles={"replicate": SUBPROBLEM}
    )


def _is_nlmixr2(columns: list[str]) -> bool:
    """Its tables hold observations only, with the random effects under the names that the model gave them."""
    keys = {names.key(column) for column in columns}
    has_own = bool(keys & {"dosenum", "upperlim"}) or any(
        re.match(r"(?i)eta\.", column) for column in columns
    )
    start = [column for column in columns if column not in ("column_1", "CMT", "resetno")][:5]
    is_focei = start == ["ID", "TIME", "DV", "PRED", "RES"] and "cres" in keys
    return {"ipred", "ires", "iwres"} <= keys and (has_own or is_focei)


def _nlmixr2(frame: pl.DataFrame, fit: Fit) -> tuple[pl.DataFrame, Fit]:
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


def _phoenix(frame: pl.DataFrame, fit: Fit) -> tuple[pl.DataFrame, Fit]:
    scenario = names.spelled(frame.columns, "Scenario")
    roles: dict[str, str | None] = {"replicate": scenario} if scenario else {}
    # Weight is the inverse variance here.
    own = [
        c for c in frame.columns if names.may_be_covariate(c) and names.key(c) not in ("scenario", "weight")
    ]
    levels = _subject_levels(frame, own)
    if len(levels) > 1:
        labels = pl.DataFrame([cells.as_labels(frame[column]) for column in levels])
        frame = frame.with_columns(
            labels.select(_subject=pl.concat_str(pl.all(), separator="/", ignore_nulls=True))
        )
    if levels:
        roles["subject"] = levels[0] if len(levels) == 1 else "_subject"
    return frame, replace(
        fit, program="Phoenix NLME", roles=roles, covariates=tuple(c for c in own if c not in levels[-1:])
    )


def _subject_levels(frame: pl.DataFrame, own: list[str]) -> list[str]:
    """The columns that together spell a subject: ID1 to ID5 or their like, and sort columns before those."""
    columns = frame.columns
    ids = [c for c in columns if re.fullmatch(r"id[1-5]", names.key(c))] + names.candidates(
        columns, "subject"
    )[:1]
    leading = list(takewhile(lambda c: c in own + ids or names.key(c) in ("scenario", "column1"), columns))
    levels = [c for c in columns if c in ids or (c in own and c in leading)]
    n_labels = {c: cells.as_labels(frame[c].unique()).drop_nulls().n_unique() for c in levels}
    return [c for c in levels if n_labels[c] > 1] or [c for c in levels if n_labels[c]][-1:]


def _pumas_outputs(columns: list[str]) -> list[str]:
    """The observed variables that have individual residuals, as conc has conc_iwres."""
    return [column[: -len("_iwres")] for column in columns if column.lower().endswith("_iwres")]


def _pumas_roles(columns: list[str], output: str) -> dict[str, str]:
    """Early releases left the observations out."""
    wanted = {"dv": output} | {role: f"{output}_{role}" for role in ("pred", "ipred", "iwres")}
    return {
        role: found for role, name in wanted.items() if (found := names.spelled(columns, name, loosely=False))
    }


def _pumas(
    frame: pl.DataFrame, outputs: list[str], fit: Fit, options: ReadOptions
) -> tuple[pl.DataFrame, Fit]:
    """Pumas sets endpoints side by side. Their rows are stacked here, and dose rows are kept once."""
    if any(names.spelled(frame.columns, f"{outputs[0]}_{end}") for end in ("wres", "ipred")):
        fit = replace(fit, program="Pumas")
    if len(outputs) > limits.ENDPOINTS:
        raise InputError(
            f"has residuals of over {limits.ENDPOINTS} endpoints, which is the limit: save fewer"
        )
    own = {output: _pumas_roles(frame.columns, output) for output in outputs}
    named = {names.spelled(frame.columns, name) for name in options.named_columns.values()}
    # Naming one of an endpoint's columns chooses that endpoint.
    chosen = [
        output for output in outputs if any(c and (c == output or c.startswith(f"{output}_")) for c in named)
    ]
    if len(chosen := chosen or outputs) == 1:
        others = tuple(c for c in frame.columns if names.may_be_covariate(c) and c not in outputs)
        return frame, replace(fit, roles={**own[chosen[0]], "endpoint": None}, covariates=others)
    frame = cells.tidy(frame, keep=names.candidates(frame.columns, "subject"))
    rest = frame.drop(column for roles in own.values() for column in roles.values()).with_row_index("_record")
    rest = rest.drop("dv", "pred", "ipred", "iwres", ENDPOINT, strict=False)
    evid = names.usual(frame.columns, "evid")
    event = pl.Series(cells.numbers(frame[evid]) > 0 if evid else [False] * frame.height)
    measured = {
        output: frame[roles.get("dv", roles["iwres"])].is_not_null() & ~event for output, roles in own.items()
    }
    parts = [
        rest.with_columns(
            pl.lit(output).alias(ENDPOINT), **{role: frame[c] for role, c in own[output].items()}
        ).filter(rows)
        for output, rows in measured.items()
    ]
    parts.append(rest.filter(~pl.DataFrame(measured).select(pl.any_horizontal(pl.all())).to_series()))
    stacked = pl.concat(parts, how="diagonal_relaxed").sort("_record", maintain_order=True).drop("_record")
    roles = {role: role for role in ("dv", "pred", "ipred", "iwres") if role in stacked}
    # C_wres belongs to the endpoint C, and is no CWRES of the others.
    return stacked, replace(fit, roles={**roles, "endpoint": ENDPOINT, "cwres": None})
