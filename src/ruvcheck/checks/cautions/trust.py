"""Cautions about the strata and the input themselves."""

import numpy as np

from ruvcheck.checks.case import Case, Ledger, of_overall_scale
from ruvcheck.checks.references.audit import Audit
from ruvcheck.core import prose
from ruvcheck.core.records import Remark, Stratum

_CURE = "Table IWRES = (DV − IPRED)/W with W the residual SD, or give --error or --sd."


def judge_sizes(case: Case, strata: tuple[Stratum, ...], ledger: Ledger) -> None:
    limits = case.limits
    cautions = [
        Remark(
            kind="small_stratum",
            stratum=index,
            message=f"No observation{case.at(index)}."
            if not stratum.n_observations
            else f"Only {prose.counted(stratum.n_observations, 'observation')} from "
            f"{prose.counted(stratum.n_subjects, 'subject')}{case.at(index)}: "
            "the spread there is unstable.",
        )
        for index, stratum in enumerate(strata)
        # Ties move an edge by a few rows, which should not make a default stratum small.
        if stratum.n_observations < 0.75 * limits.stratum_observations
        or stratum.n_subjects < limits.stratum_subjects
    ]
    sizes = sorted(stratum.n_observations for stratum in strata)
    held = " to ".join(f"{size:,}" for size in sorted({sizes[0], sizes[-1]})) + " observations"
    if sizes[-1] > limits.uneven_factor * sizes[0]:
        cautions.append(
            Remark(kind="uneven_strata", message=f"The strata hold {held}, so their precision differs.")
        )
    ledger.note("size of strata", held, cautions, "caution")


def judge_censoring(case: Case, strata: tuple[Stratum, ...], ledger: Ledger) -> None:
    reference = case.reference
    if reference.traits.replayed:
        handling = "the replicates are cut by the same rule"
    elif not reference.untruncated:
        handling = "the rest are truncated by an unknown amount, so no finding is made there unless gross"
    elif reference.shrunken:
        handling = "the rows that remain are judged by their truncated moments, for excess spread only"
    else:
        handling = "the rows that remain are judged by their truncated moments"
    endpoint = case.observed.endpoint
    limit, origin = "the limit of quantification", ""
    if endpoint.limit is not None and (lowest := np.nanmin(endpoint.limit)) == np.nanmax(endpoint.limit):
        limit = f"a limit of {prose.figure(lowest if abs(lowest) > 1e-299 else 0)}"
    if count := int(endpoint.censored.sum()):
        brief = f"{count:,} of {len(endpoint.z):,} rows are censored at {limit}"
    elif endpoint.limit_source:
        brief = f"{endpoint.limit_source} at {limit}"
    else:
        brief = f"rows under {limit} were dropped"
    if endpoint.limit_source:
        origin = f" The limit was inferred, as {endpoint.limit_source} there: --lloq gives another, or none."
    cautions = [
        Remark(
            kind="censored",
            stratum=index,
            brief=f"{brief}, which is allowed for",
            message=f"About {stratum.censored_share:.0%} of the rows{case.at(index)} lie under {limit}; "
            f"{handling}.{origin}",
        )
        for index, stratum in enumerate(strata)
        if stratum.censored_share > case.limits.censored_share
    ]
    if endpoint.limit is not None or endpoint.censored.any():
        ledger.note("limit of quantification", handling + f".{origin}" * bool(origin), cautions, "caution")
    else:
        ledger.skip("limit of quantification", "none is known, and the observations show none")


def judge_column(case: Case, audit: Audit, ledger: Ledger) -> None:
    endpoint = case.observed.endpoint
    source = f"The residual {endpoint.residual_source}"
    messages = list(filter(None, [case.observed.study.tabled_fault]))
    cure = _CURE if endpoint.t_df is None else f"{_CURE} If W is the scale of t, give --t-divisor scale."
    if endpoint.rival and endpoint.error:
        sides = "The data side with the table." if audit.misdeclared else "The declared model was used."
        messages.append(
            f"The table's own residuals are those of {endpoint.rival[0]}, not of {endpoint.error.form} as "
            f"declared. {sides} Check --error and its terms against the model's code."
        )
    if audit.sign < 0:
        messages.append(
            f"{source} has its sign reversed: it opposes DV − IPRED. Its summaries are shown as they stand, "
            f"and offsets are judged with the sign put right. {_CURE}"
        )
    if audit.off_scale is not None:
        size = prose.figure(min(audit.off_scale, 1e300), 2)
        also = " Fixed parameters that fit very badly can do this too." if audit.off_scale > 1 else ""
        messages.append(
            f"{source} is off scale: its variance is {size} times that of a "
            f"standardized residual.{also} {cure}"
        )
    elif endpoint.residual == "supplied" and (
        case.reference.traits.through_pred or case.reference.traits.replayed
    ):
        messages += [
            f"{source} may be off scale: the pooled ratio is {prose.times(finding.size.estimate)}, and a "
            f"fit leaves it near 1 unless parameters were fixed. {cure}"
            for finding in ledger.findings
            if of_overall_scale(finding) and finding.size
        ]
    if endpoint.residual != "supplied" and not messages:
        ledger.skip("residual column", f"residuals come from {endpoint.residual_source}")
        return
    detail = "scale checked" if case.observed.error is None else "sign and scale checked against DV − IPRED"
    ledger.note(
        "residual column",
        detail,
        [Remark(kind="residual_scale", message=text) for text in messages],
        "caution",
    )
