"""The table of a Pumas inspection."""

from dataclasses import replace

import polars as pl

from ruvcheck.core.errors import InputError
from ruvcheck.tables import names
from ruvcheck.tables.fit import Fit
from ruvcheck.tables.formats import cells, limits
from ruvcheck.tables.options import ReadOptions

ENDPOINT = "endpoint"


def pumas_outputs(columns: list[str]) -> list[str]:
    """The observed variables that have individual residuals, as conc has conc_iwres."""
    return [column[: -len("_iwres")] for column in columns if column.lower().endswith("_iwres")]


def _pumas_roles(columns: list[str], output: str) -> dict[str, str]:
    """Early releases left the observations out."""
    wanted = {"dv": output} | {role: f"{output}_{role}" for role in ("pred", "ipred", "iwres")}
    return {
        role: found for role, name in wanted.items() if (found := names.spelled(columns, name, loosely=False))
    }


def from_pumas(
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
