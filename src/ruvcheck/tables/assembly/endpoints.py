"""One endpoint's observations, with every row that is left out counted by reason."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ruvcheck.core.arrays import Floats, Ints, Mask
from ruvcheck.core.errors import InputError
from ruvcheck.core.prose import counted
from ruvcheck.core.records import Remark
from ruvcheck.core.study import Endpoint
from ruvcheck.core.transforms import Transform
from ruvcheck.tables.assembly.dropped import dropped_limit
from ruvcheck.tables.assembly.placeholders import placeholders
from ruvcheck.tables.assembly.residuals import Rule, UnusableError, choose_rule, rival_error
from ruvcheck.tables.assembly.weights import subject_weights
from ruvcheck.tables.messages import listing
from ruvcheck.tables.options import ReadOptions
from ruvcheck.tables.roles.censoring import Censoring, find_censoring, flagged
from ruvcheck.tables.roles.rows import Records
from ruvcheck.tables.roles.scale import is_logged, looks_logged

CENSORED, MISSING, ZERO_SD, PLACEHOLDER = "censored", "non-finite", "zero SD", "placeholder zero"
NO_ENDPOINT, PREDOSE = "no endpoint", "zero before any dose"
_MDVRES = "Under M3, NONMEM leaves a subject's residuals 0 unless $ERROR sets MDVRES=1 on the censored rows"
_TAKEN_AS_LOGGED = "DV and IPRED go below 0, so they were taken as logarithms. If not, give --transform none."


@dataclass(frozen=True)
class _Observations:
    """An endpoint's observations, before any is left out."""

    rows: Ints
    dv: Floats | None
    pred: Floats | None
    ipred: Floats | None
    logged: bool
    censoring: Censoring
    notes: tuple[str, ...]


def build_endpoint(
    records: Records, options: ReadOptions, index: int, tad: Floats | None
) -> tuple[Endpoint, Rule]:
    name, seen = records.endpoints[1][index], _observations(records, options, index)
    censored = seen.censoring.censored
    measured = seen.rows[~censored] if censored.any() else seen.rows
    rule = choose_rule(records, options, name, measured, seen.logged)
    sd, z = rule.sd(records, seen.rows), np.full(len(seen.rows), np.nan)
    z[~censored] = rule.z(records, measured, None if sd is None else sd[~censored])

    left_out = _Exclusions(_other_records(records, index), len(z))
    _exclude_unusable(left_out, records, seen, sd, z)
    cautions = [*_exclude_predose_zeros(left_out, records, seen, z, tad)]
    notes = [*seen.notes, *rule.notes, *seen.censoring.notes]
    notes += _rounding_note(seen.ipred, left_out.free | (sd == 0))
    cautions += _exclude_placeholders(left_out, records, rule, seen, z)
    if not left_out.free.any():
        unwritten = left_out.counts[PLACEHOLDER] and records.fit.program == "NONMEM"
        cure = f". {_MDVRES}" if unwritten else ": check the columns and any limit"
        raise UnusableError(f"has no usable observation ({left_out}){cure}")

    keep = left_out.free | (censored & _all_finite(len(z), seen.pred, seen.ipred))
    kept = slice(None) if keep.all() else keep
    rows = seen.rows[kept]
    endpoint = Endpoint(
        name=name,
        subject=records.subject[rows],
        record=rows,
        z=z[kept],
        censored=censored[kept],
        residual=rule.kind,
        residual_source=rule.source,
        excluded=dict(left_out.counts),
        time=_if_known(records.numbers("time"), rows),
        tad=_if_known(tad, rows),
        dv=_if_known(seen.dv, kept),
        pred=_if_known(seen.pred, kept),
        ipred=_if_known(seen.ipred, kept),
        sd=_if_known(sd, kept),
        limit=_if_known(seen.censoring.limit, kept),
        weight=subject_weights(records, options.weights, rows),
        transform=rule.transform,
        logged=seen.logged and rule.transform.identity,
        log_unit=records.fit.log_unit,
        t_df=rule.t_df,
        error=rule.error,
        decorrelated=rule.decorrelated,
        correlated=name in records.fit.correlated,
        rival=rival_error(rule, records, rows),
        cautions=tuple(cautions),
        notes=tuple(notes),
    )
    if options.lloq != "none" and (dropped := dropped_limit(records, endpoint)):
        endpoint = replace(endpoint, limit=np.full(len(rows), dropped[0]), limit_source=dropped[1])
    return endpoint, rule


def _observations(records: Records, options: ReadOptions, index: int) -> _Observations:
    rows, fit = np.flatnonzero(records.observed & (records.endpoints[0] == index)), records.fit
    if (np.diff(subject := records.subject[rows]) < 0).any():
        rows = rows[np.argsort(subject, kind="stable")]
    flag, spelled = flagged(records, rows)
    unflagged = flag == 0 if flag.any() else slice(None)
    records.refuse_words("dv", rows[unflagged])
    dv = _if_known(records.numbers("dv"), rows)
    pred, ipred = (_if_known(records.values(role, rows)) for role in ("pred", "ipred"))
    measured = _if_known(dv, unflagged), _if_known(ipred, unflagged)
    logged = is_logged(records, rows[unflagged], *measured) if fit.logged is None else fit.logged
    # Elsewhere than in NONMEM, negative values are as likely an effect, unless the options speak of a log.
    hinted = options.lloq is not None or (options.declared_transform or Transform()).name == "log"
    may_guess = (
        not logged and fit.logged is None and (fit.program == "NONMEM" or (fit.program == "table" and hinted))
    )
    guessed = may_guess and options.transform != "none" and looks_logged(*measured)
    logged |= guessed
    censoring = find_censoring(records, options, rows, flag, spelled, dv, logged)
    if fit.program == "NONMEM" and "pred" not in fit.roles:
        pred = _without_likelihoods(pred, ipred, censoring.censored)
    return _Observations(rows, dv, pred, ipred, logged, censoring, (_TAKEN_AS_LOGGED,) * guessed)


class _Exclusions:
    """Counts each row under the first reason that leaves it out."""

    def __init__(self, counts: Counter[str], n_rows: int) -> None:
        self.counts, self.free = counts, np.ones(n_rows, bool)

    def add(self, reason: str, rows: Mask) -> None:
        self.counts += Counter({reason: int((rows & self.free).sum())})
        self.free &= ~rows

    def __str__(self) -> str:
        return ", ".join(f"{reason}: {count:,}" for reason, count in self.counts.items())


def _other_records(records: Records, index: int) -> Counter[str]:
    """Records that are no observation. Doses, and records of no endpoint, count under every endpoint."""
    endpoint = records.endpoints[0]
    own = (endpoint == index) | (endpoint < 0) | records.doses
    counts = {reason: int((rows & own).sum()) for reason, rows in records.others.items()}
    return +Counter({**counts, NO_ENDPOINT: int((records.observed & (endpoint < 0)).sum())})


def _if_known(values: Floats | None, rows: Ints | Mask | slice = slice(None)) -> Floats | None:
    return values if values is not None and np.isfinite(values := values[rows]).any() else None


def _all_finite(n_rows: int, *arrays: Floats | None) -> Mask:
    return np.logical_and.reduce([np.ones(n_rows, bool), *(np.isfinite(a) for a in arrays if a is not None)])


def _exclude_unusable(
    left_out: _Exclusions, records: Records, seen: _Observations, sd: Floats | None, z: Floats
) -> None:
    left_out.add(CENSORED, seen.censoring.censored)
    left_out.add(MISSING, ~_all_finite(len(z), seen.dv, seen.pred, seen.ipred))
    if sd is not None:
        if (negative := (sd < 0) & left_out.free).any():
            raise InputError(
                f"the residual SD is negative in data row {seen.rows[negative.argmax()] + 1}: is it an SD?"
            )
        left_out.add(ZERO_SD, sd == 0)
    left_out.add(MISSING, ~_all_finite(len(z), z, sd))


def _exclude_predose_zeros(
    left_out: _Exclusions, records: Records, seen: _Observations, z: Floats, tad: Floats | None
) -> Iterator[Remark]:
    """Before any dose the model predicts exactly 0, and a 0 that was written down there measures no error."""
    zeros = left_out.free & (z == 0)
    if not zeros.any() or (seen.pred is None and seen.ipred is None):
        return
    for values in (seen.dv, seen.pred, seen.ipred):
        zeros &= True if values is None else values == 0
    if tad is not None:
        zeros &= ~(tad[seen.rows] > 0)
    elif (time := records.numbers("time")) is not None:
        # With no dose on record, a later zero counts if most subjects have one, or its own has no other row.
        subject = records.subject[seen.rows]
        with_zeros, rows = np.bincount(subject, zeros), np.bincount(subject)
        usual = np.count_nonzero(with_zeros) > 0.5 * np.count_nonzero(rows)
        zeros &= usual | (time[seen.rows] <= 0) | (with_zeros == rows)[subject]
    if count := int(zeros.sum()):
        left_out.add(PREDOSE, zeros)
        brief = f"{counted(count, 'zero')} before any dose left out"
        message = (
            f"The model fixes {counted(count, 'zero')} before any dose, left out here as no evidence. "
            "They bias a fit that kept them, towards too small an additive error: give such rows MDV=1."
        )
        yield Remark(kind="predose_zeros", brief=brief, message=message)


def _exclude_placeholders(
    left_out: _Exclusions, records: Records, rule: Rule, seen: _Observations, z: Floats
) -> Iterator[Remark]:
    if not rule.column or rule.kind == "raw" or not (z == 0).any():
        return
    free = np.flatnonzero(left_out.free)
    prediction = _if_known(seen.pred if rule.kind in ("cwres", "npde") else seen.ipred, free)
    deviation = None if seen.dv is None or prediction is None else seen.dv[free] - prediction
    found, blank = placeholders(z[free], deviation, prediction, records.subject[seen.rows[free]])
    marked = np.zeros(len(z), bool)
    marked[free[found]] = True
    left_out.add(PLACEHOLDER, marked)
    if len(blank):
        subjects, who = counted(len(blank), "subject"), listing(records.subjects.gather(blank).to_list())
        message = (
            f"Every residual in {rule.source} is 0 for {subjects} ({who}): placeholders, not a perfect fit."
        )
        if records.fit.program == "NONMEM":
            message += f" {_MDVRES}."
        yield Remark(
            kind="missing_residuals", brief=f"there are no residuals for {subjects}", message=message
        )
    elif found.any():
        rows = counted(int(found.sum()), "row")
        message = (
            f"In {rows}, {rule.source} is 0 though DV differs from the prediction. "
            "If they are censored, give --cens or --lloq."
        )
        yield Remark(kind="placeholders", brief=f"{rows} without a residual left out", message=message)


def _rounding_note(ipred: Floats | None, rows: Mask) -> list[str]:
    """Fixed decimals turn small predictions into 0. Then other predictions lie only a few steps above it."""
    if ipred is None or not (zero := (ipred == 0) & rows).any() or not (ipred > 0).any():
        return []
    small = np.sort(ipred[ipred > 0])[:50]
    for decimals in range(1, 7):
        steps = small * 10**decimals
        if np.allclose(steps, np.round(steps), rtol=0, atol=1e-6) and 1 <= round(steps[0]) <= 10:
            rounded = f"Rounding to {decimals} decimals has turned small predictions into 0"
            return [f"{rounded} ({counted(int(zero.sum()), 'row')}): write the table with more digits."]
    return []


def _without_likelihoods(pred: Floats | None, ipred: Floats | None, censored: Mask) -> Floats | None:
    """Under the M3 method NONMEM's PRED is a probability on censored rows. IPRED stands in for it there."""
    if (
        pred is None
        or ipred is None
        or not censored.any()
        or not (np.abs(pred[censored] - 0.5) < 0.501).all()
    ):
        return pred
    return np.where(censored, ipred, pred)
