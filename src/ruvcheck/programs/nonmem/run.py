"""From a run's files to a study, with the best residuals and reference that they allow."""

import contextlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from ruvcheck.core.arrays import Floats
from ruvcheck.core.error_model import sd_per_scale
from ruvcheck.core.errors import InputError, Mismatch, Unusable
from ruvcheck.core.study import Study
from ruvcheck.programs.nonmem import run_faults
from ruvcheck.programs.nonmem.evaluation.density import as_error_model, is_hand_written
from ruvcheck.programs.nonmem.evaluation.from_tables import evaluate_error
from ruvcheck.programs.nonmem.evaluation.individuals import Evaluation
from ruvcheck.programs.nonmem.evaluation.selfcheck import shrinkage_gap
from ruvcheck.programs.nonmem.evaluation.verification import SHRINKAGE_POINTS, contradiction, evaluate
from ruvcheck.programs.nonmem.language.code_records import Code, check_evaluable, check_routines, read_model
from ruvcheck.programs.nonmem.outputs.locate import RunPaths
from ruvcheck.programs.nonmem.outputs.run_files import Outputs, read_outputs, readings
from ruvcheck.programs.nonmem.outputs.table_files import TableFile, joined
from ruvcheck.programs.nonmem.studies import rebuilt_study, tabled_study
from ruvcheck.tables.formats.cells import numbers
from ruvcheck.tables.messages import about
from ruvcheck.tables.options import ReadOptions

_NOTED_POINTS = 2.5


def read_run(run: RunPaths, options: ReadOptions | None = None, to_refit: bool = False) -> Study:
    """The run's study, with its model where that reproduces the run; otherwise `no_replay` says why not.

    Of several runs that write the table that was named, it is the one whose model reproduces that table.

    A run that is read `to_refit` has its model or is refused, and all that is not FIXed counts as estimated.
    It need not have results, and is then taken at its initial estimates.
    """
    options, outcomes = options or ReadOptions(), list[Study | InputError]()
    for writer in (run, *run.rivals):
        try:
            with about(writer.path):
                study, outputs = _read_run(writer, options, to_refit)
        except InputError as refusal:
            outcomes.append(refusal)
            continue
        if not study.no_replay and not any(run.table and run.table.samefile(p) for p in outputs.set_aside):
            return study
        outcomes.append(study)
    if isinstance(outcomes[0], InputError):
        raise outcomes[0]
    return outcomes[0]


def _read_run(run: RunPaths, options: ReadOptions, to_refit: bool) -> tuple[Study, Outputs]:
    outputs = read_outputs(run, to_refit)
    if not to_refit:
        _check_individual_effects(outputs)
    outputs, model, found = _reproduced(outputs, options.data)
    if _is_the_data_set(options.data, outputs):
        options = replace(options, data=None, data_key=None)
    if to_refit and isinstance(found, Unusable):
        raise InputError(f"cannot be refitted: {found}")
    if model is None or isinstance(found, Unusable):
        study = _stepped_down(outputs, model, options, found)
    else:
        study = _with_notes(rebuilt_study(outputs, model, found, options), outputs, found)
        study = _with_replay(study, outputs, found)
    if to_refit and study.no_replay:
        raise InputError(f"cannot be refitted: {study.no_replay}")
    return _with_facts(study, outputs), outputs


def _with_facts(study: Study, outputs: Outputs) -> Study:
    objective = outputs.estimates.objective if outputs.estimates else np.nan
    cautions = (*run_faults.of_estimation(outputs), *study.cautions, *run_faults.of_files(outputs))
    return replace(
        study,
        lacks_data=outputs.data is None or outputs.data.path is None,
        cautions=cautions,
        estimation=outputs.method.description,
        method=outputs.method.family,
        objective=objective if np.isfinite(objective) else None,
    )


def _reproduced(outputs: Outputs, offered_data: object) -> tuple[Outputs, Code | None, Evaluation | Unusable]:
    """The first reading of the files that reproduces the run; or the plainest, and why none does."""
    failures: list[tuple[Outputs, Code | None, Unusable]] = []
    for reading in readings(outputs, offered_data):
        model = None
        try:
            model = _read_model(reading)
            check_evaluable(reading.control, model)
            found = evaluate(reading, model, reading.needed(reading.data), reading.needed(reading.estimates))
        except Unusable as reason:
            failures.append((reading, model, reason))
            continue
        if not failures:
            return _without_stale_files(reading, found, []), model, found
        if found.certain:
            return _without_stale_files(reading, found, outputs.tables), model, found
    reading, model, first = failures[0]
    # Without the data set, a mismatch may come from the rounding in the tables' copy.
    mismatches = (
        why for tried, _, why in failures if isinstance(why, Mismatch) and tried.data and tried.data.path
    )
    return reading, model, next(mismatches, first)


def _without_stale_files(outputs: Outputs, found: Evaluation, suspects: list[TableFile]) -> Outputs:
    stale = {
        table.path: "its predictions are not this run's"
        for table in suspects
        if contradiction(found, outputs, joined([table], outputs.data))
    }
    if suspects:
        outputs = outputs.with_tables([table for table in suspects if table.path not in stale], outputs.data)
    if found.stale_effects and (phi := outputs.run.output(".phi")):
        stale[phi] = "its ETAs are not this run's"
    return replace(outputs, set_aside=outputs.set_aside | stale)


def _is_the_data_set(offered: object, outputs: Outputs) -> bool:
    path = outputs.data.path if outputs.data else None
    return path is not None and isinstance(offered, str | Path) and Path(offered).resolve() == path.resolve()


def _check_individual_effects(outputs: Outputs) -> None:
    estimates = outputs.estimates
    if (
        not outputs.method.has_effects
        and estimates
        and estimates.count("SIGMA")
        and estimates.matrix("OMEGA").any()
    ):
        raise InputError(
            "the run used FO without POSTHOC, so it has no individual predictions: "
            "add POSTHOC to $ESTIMATION, or use METHOD=1 INTERACTION"
        )


def _read_model(outputs: Outputs) -> Code:
    """Also completes the estimates of a model whose likelihood is written by hand."""
    check_routines(outputs.control)
    estimates = outputs.needed(outputs.estimates)
    items = outputs.data.frame.columns if outputs.data else outputs.tabled.frame.columns
    model = read_model(outputs.control, estimates, set(items))
    if is_hand_written(model, outputs.method):
        model, outputs.estimates = as_error_model(
            model, outputs.method, outputs.needed(outputs.data), estimates
        )
    return model


def _stepped_down(outputs: Outputs, model: Code | None, options: ReadOptions, why: object) -> Study:
    reason = str(why)
    if isinstance(why, Mismatch) and not outputs.listing.text:
        raise InputError(f"{reason}: run it again, or put the run's listing beside it")
    if outputs.tabled.frame.is_empty() or outputs.borrowed_tables:
        aside = "".join(f" ({path.name} is set aside: {how})" for path, how in outputs.set_aside.items())
        cure = "run it again" if isinstance(why, Mismatch) else "it needs ID, DV, PRED, IPRED and IWRES"
        raise InputError(f"{reason}, and there is no table to go by{aside}: {cure}")
    found = None
    with contextlib.suppress(Unusable):
        found = evaluate_error(outputs, model, outputs.estimates) if model and outputs.estimates else None
    if model and found:
        # Only the listing can show that these estimates belong with these tables.
        ours, gap = shrinkage_gap(found.z, outputs.listing.eps_shrinkage)
        comparable = outputs.method.interaction and len(found.z) == outputs.listing.counts.get("observations")
        if gap <= SHRINKAGE_POINTS or (outputs.data is None and not comparable):
            study = _with_notes(rebuilt_study(outputs, model, found, options), outputs, found)
            return replace(study, no_replay=reason)
        if comparable and not found.t_df and not _has_listed_shrinkage(outputs, found):
            raise InputError(
                f"{reason}, and the tables are another run's: their EPS shrinkage is {ours:.1f}%, and the "
                f"listing's {outputs.listing.eps_shrinkage[0]:.1f}%: run it again"
            )
    try:
        return replace(tabled_study(outputs, options), no_replay=reason)
    except InputError as error:
        problem = str(error).removeprefix(f"{outputs.inputs[0]}: ")
        raise InputError(f"{reason}, and what the run tabled {problem}") from None


def _has_listed_shrinkage(outputs: Outputs, found: Evaluation) -> bool:
    """Whether the run's own residual column has, where those rebuilt from its $ERROR have not."""
    columns = (outputs.tabled[name][found.measured] for name in ("IWRES", "IWRE") if name in outputs.tabled)
    return any(shrinkage_gap(z, outputs.listing.eps_shrinkage)[1] <= SHRINKAGE_POINTS for z in columns)


def _with_notes(study: Study, outputs: Outputs, found: Evaluation) -> Study:
    notes, printed = list(study.notes), outputs.listing.eps_shrinkage
    ours, gap = shrinkage_gap(found.z, printed)
    if gap > _NOTED_POINTS and outputs.data and not found.t_df:
        listed = ", ".join(f"{value:.1f}%" for value in printed)
        notes.append(f"EPS shrinkage, 100·(1 − RMS), is {ours:.1f}% here and {listed} in the listing.")
    if outputs.estimates and outputs.estimates.source == "the listing":
        notes.append("The estimates have only the listing's three digits, as no .ext file agrees with it.")
    return replace(
        study,
        notes=tuple(notes),
        tabled_fault=_tabled_residual_fault(study, outputs),
        cautions=(*run_faults.of_error_terms(found, study.endpoints), *study.cautions),
    )


def _tabled_residual_fault(study: Study, outputs: Outputs) -> str | None:
    name = next((name for name in ("IWRES", "IWRE") if name in outputs.tabled), None)
    own = [endpoint for endpoint in study.endpoints if endpoint.residual_source.startswith("the run's")]
    if name is None or name in outputs.tabled.per_individual or not own:
        return None
    ours = np.concatenate([endpoint.z * sd_per_scale(endpoint.t_df) for endpoint in own])
    theirs = numbers(study.table[name])[np.concatenate([endpoint.record for endpoint in own])]
    known = np.isfinite(ours) & np.isfinite(theirs)
    ours, theirs = ours[known], theirs[known]
    if len(ours) < 2 or _agree(theirs, ours) or _agree(theirs * sd_per_scale(own[0].t_df), ours):
        return None
    variances = f"its variance is {theirs.var(ddof=1):.3g}, and the true one {ours.var(ddof=1):.3g}"
    fault = "has its sign reversed" if _agree(-theirs, ours) else f"is not on the model's scale: {variances}"
    return f"The tabled {name} {fault}. It was not used: residuals were rebuilt from the model."


def _agree(theirs: Floats, ours: Floats) -> bool:
    return bool(np.linalg.norm(theirs - ours) <= 0.05 * np.linalg.norm(ours))


def _with_replay(study: Study, outputs: Outputs, found: Evaluation) -> Study:
    if reason := found.no_replay or _overruled(study, found):
        return replace(study, no_replay=reason)
    model, position = found.population(outputs.method), np.cumsum(found.rows) - 1
    censored, limit, endpoints = model.censored.copy(), model.limit.copy(), []
    for endpoint in study.endpoints:
        rows = position[endpoint.record]
        endpoints.append(replace(endpoint, model_row=rows))
        censored[rows] = endpoint.censored
        if endpoint.limit is not None:
            limit[rows] = np.where(np.isnan(endpoint.limit), limit[rows], endpoint.limit)
    if (censored & np.isinf(limit)).any():
        return replace(
            study, no_replay="some rows are flagged as censored, and their limit is unknown: give --lloq"
        )
    model = replace(model, censored=censored, limit=limit)
    return replace(study, endpoints=tuple(endpoints), model=model, eta=found.eta[found.individuals])


def _overruled(study: Study, found: Evaluation) -> str | None:
    """Options can change what is judged, and then the model no longer describes it."""
    z = np.full(len(found.rows), np.nan)
    z[found.measured] = found.z / sd_per_scale(found.t_df)
    for endpoint in study.endpoints:
        measured, rows = ~endpoint.censored, endpoint.record
        same = found.rows[rows].all() and np.allclose(
            endpoint.z[measured], z[rows][measured], rtol=0.01, atol=0.01
        )
        if not same or endpoint.t_df != found.t_df or endpoint.residual != "rebuilt":
            return "the options replace the residuals of the run's model"
        if ((np.diff(endpoint.subject) != 0) != (np.diff(found.data.individual[rows]) != 0)).any():
            return "--subject makes other subjects than the run's ID"
    return None
