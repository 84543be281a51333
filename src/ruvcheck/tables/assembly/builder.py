"""From a table of records to a study."""

from dataclasses import replace

import numpy as np
import polars as pl

from ruvcheck.core.errors import InputError
from ruvcheck.core.prose import counted
from ruvcheck.core.study import Endpoint, Study
from ruvcheck.tables import names
from ruvcheck.tables.assembly.copies import Versions
from ruvcheck.tables.assembly.endpoints import build_endpoint
from ruvcheck.tables.assembly.notes import notes_on, rounded_ids
from ruvcheck.tables.assembly.residuals import UnusableError
from ruvcheck.tables.assembly.stacks import refuse_repeats, stack_from, unstack
from ruvcheck.tables.fit import Fit
from ruvcheck.tables.formats import cells
from ruvcheck.tables.messages import about, listing, shown
from ruvcheck.tables.options import ReadOptions
from ruvcheck.tables.roles.lookalikes import better_subject, settle_roles
from ruvcheck.tables.roles.naming import counts_rows, find_roles, given_roles, provisional_roles
from ruvcheck.tables.roles.rows import Records
from ruvcheck.tables.roles.scale import on_one_scale
from ruvcheck.tables.roles.times import in_hours, time_after_dose


def build_study(frame: pl.DataFrame, options: ReadOptions, fit: Fit) -> Study:
    """The study in a frame of records, given the user's options and what the fitting program tells.

    This finds the columns, picks the observations, splits endpoints, builds residuals, and applies every
    option: --data, --simulations and --draws too. Unless the frame stacks replicates or draws,
    `Study.table` has its rows in their order, so `Endpoint.record` indexes arrays laid out as it is.
    """
    # Columns may hold any float, and what is not finite is counted where it matters.
    with about(fit.inputs[0] if fit.inputs else fit.name), np.errstate(all="ignore"):
        frame, fit = _tidied(frame, options, fit)
        frame, fit, replicates = unstack(frame, options, fit)
        if options.data is not None:
            from ruvcheck.tables.assembly.join import join_data

            frame, fit = join_data(frame, options, fit)
        if options.posterior is not None:
            from ruvcheck.tables.assembly.posterior import with_posterior

            frame, fit = with_posterior(frame, options, fit)
        if options.simulations is not None:
            replicates = stack_from(options.simulations, "replicate", options.replicate)
        draws = fit.draws if options.draws is None else stack_from(options.draws, "draw", options.draw)
        records = _records(frame, options, fit)
        freed = settle_roles(records, given_roles(frame.columns, options, fit))
        _check_times(records)
        if options.replicate != "none":
            refuse_repeats(records)
        records = on_one_scale(records)
        versions = {
            field: Versions(records, stack, field)
            for field, stack in (("replicates", replicates), ("draws", draws))
            if stack is not None
        }
        endpoints, passed_over = _endpoints(records, options, versions)
        return Study(
            name=fit.name,
            program=fit.program,
            inputs=tuple(
                dict.fromkeys([*fit.inputs, *(p for v in versions.values() for p in v.stack.inputs)])
            ),
            table=records.frame,
            columns=records.roles,
            record_subject=records.subject,
            subjects=records.subjects,
            endpoints=endpoints,
            covariates=_covariates(records, freed),
            cautions=tuple(rounded_ids(records, named=options.subject is not None)),
            notes=(*records.fit.notes, *notes_on(records), *passed_over),
        )


def _tidied(frame: pl.DataFrame, options: ReadOptions, fit: Fit) -> tuple[pl.DataFrame, Fit]:
    """The frame with its numbers read. The subject's column is settled first, since it stays text."""
    if frame.is_empty():
        raise InputError("has no rows")
    is_told = options.subject or "subject" in fit.roles or fit.program == "NONMEM"
    if not is_told and (better := better_subject(frame)):
        usual = names.usual(frame.columns, "subject")
        note = f"Subjects were taken from {better}, since {usual} does not identify them."
        fit = replace(fit, roles={**fit.roles, "subject": better}, notes=(*fit.notes, note))
    subject = provisional_roles(frame, options, fit).get("subject")
    return cells.tidy(frame, keep=[subject] if subject else []), fit


def _records(frame: pl.DataFrame, options: ReadOptions, fit: Fit) -> Records:
    roles = find_roles(frame, options, fit)
    frame = frame.with_columns(in_hours(frame[roles[role]]) for role in ("time", "tad") if role in roles)
    records = Records(frame, roles, fit)
    if not records.observed.any():
        reasons = ", ".join(f"{reason}: {rows.sum():,}" for reason, rows in records.others.items())
        raise InputError(f"has no observation ({reasons}): check the columns of subjects, EVID and MDV")
    nameless = records.subject < 0
    if nameless.sum() > max(5, 0.2 * frame.height):
        raise InputError(
            f"column {shown(roles['subject'])} is empty in {counted(int(nameless.sum()), 'row')}, the first "
            f"being data row {nameless.argmax() + 1}: give every row its subject"
        )
    return records


def _check_times(records: Records) -> None:
    """A word among times is an error. A column of nothing but words, such as visits, only gives no times."""
    for role in "time", "tad":
        if role in records.roles and not records.column(role).dtype.is_numeric():
            times = cells.numbers(records.column(role))
            if np.isfinite(times[records.observed]).mean() > 0.5:
                records.refuse_words(role, records.observed | records.doses)
            else:
                del records.roles[role]


def _endpoints(
    records: Records, options: ReadOptions, versions: dict[str, Versions]
) -> tuple[tuple[Endpoint, ...], list[str]]:
    labels, chosen = records.endpoints[1], _chosen(records, options)
    tad, endpoints, failures = time_after_dose(records), [], {}
    for index in chosen:
        try:
            endpoint, rule = build_endpoint(records, options, index, tad)
        except UnusableError as error:
            failures[labels[index]] = error
            continue
        for version in versions.values():
            endpoint = version.attached_to(endpoint, index, rule)
        endpoints.append(endpoint)
    if not endpoints:
        raise next(iter(failures.values()))
    return tuple(endpoints), [
        f"Endpoint {name} was passed over: {error}." for name, error in failures.items()
    ]


def _chosen(records: Records, options: ReadOptions) -> list[int]:
    labels = records.endpoints[1]
    if not labels:
        raise InputError(f"column {shown(records.roles['endpoint'])} names no endpoint on any observation")
    if options.endpoint is not None:
        wanted = options.endpoint if options.endpoint in labels else options.endpoint.rpartition("=")[2]
        label = names.spelled(labels, cells.as_labels(pl.Series([wanted]))[0] or "", loosely=False)
        if label is None:
            raise InputError(f"has no endpoint {shown(options.endpoint)}: choose from {listing(labels, 20)}")
        return [labels.index(label)]
    fixed_limit = options.lloq is not None and not isinstance(options.lloq, str)
    if len(labels) > 1 and (options.declared_error or options.t_df or fixed_limit):
        raise InputError(
            f"has {len(labels)} endpoints ({listing(labels)}), and an error model or a limit belongs to one: "
            "choose it with --endpoint"
        )
    return list(range(len(labels)))


def _covariates(records: Records, freed: list[str]) -> tuple[str, ...]:
    """Versions of the study are apart by now, so a REP or DRAW that still varies describes the samples."""
    frame, roles, declared = records.frame, records.roles, records.fit.covariates
    numbering = [roles[role] for role in ("replicate", "draw") if role in roles]
    freed = freed + [column for column in numbering if frame[column].n_unique() > 1]
    taken = set(roles.values()) - set(freed)
    named = [column for column in frame.columns if names.may_be_covariate(column) or column in freed]
    columns = [c for c in (named if declared is None else declared) if c not in taken]
    return tuple(c for c in columns if frame[c].null_count() < frame.height and not counts_rows(frame[c]))
