"""Cautions about the strata and the input themselves."""

from functools import partial

import numpy as np

from ruvcheck.checks.case import Case, Ledger, of_overall_scale
from ruvcheck.checks.references.audit import Audit
from ruvcheck.core.assessment import Fact
from ruvcheck.core.records import Remark, Stratum


def judge_sizes(case: Case, strata: tuple[Stratum, ...], ledger: Ledger) -> None:
    limits = case.limits
    cautions = [
        Fact.of("small_stratum", stratum=index, observations=s.n_observations, subjects=s.n_subjects)
        for index, s in enumerate(strata)
        # Ties move an edge by a few rows, which should not make a default stratum small.
        if s.n_observations < 0.75 * limits.stratum_observations or s.n_subjects < limits.stratum_subjects
    ]
    sizes = [stratum.n_observations for stratum in strata]
    held = Fact.of("uneven_strata", least=min(sizes), most=max(sizes))
    if max(sizes) > limits.uneven_factor * min(sizes):
        cautions.append(held)
    ledger.warn("size of strata", held, cautions)


def judge_censoring(case: Case, strata: tuple[Stratum, ...], ledger: Ledger) -> None:
    reference, endpoint = case.reference, case.observed.endpoint
    if reference.traits.replayed:
        handling = "replayed"
    elif not reference.untruncated:
        handling = "unknown"
    else:
        handling = "excess_only" if reference.traits.shrunken else "corrected"
    limit = None
    if endpoint.limit is not None and (lowest := np.nanmin(endpoint.limit)) == np.nanmax(endpoint.limit):
        limit = lowest if abs(lowest) > 1e-299 else 0
    censored = partial(Fact.of, "censored", handling=handling, limit=limit, absent=())
    cautions = [
        censored(stratum=index, share=stratum.censored_share)
        for index, stratum in enumerate(strata)
        if stratum.censored_share > case.limits.censored_share
    ]
    if endpoint.limit is not None or endpoint.censored.any():
        ledger.warn("limit of quantification", censored(), cautions)
    else:
        ledger.skip("limit of quantification", "no_limit")


def judge_column(case: Case, audit: Audit, ledger: Ledger) -> None:
    endpoint, traits = case.observed.endpoint, case.reference.traits
    caution = partial(Fact.of, "residual_scale")
    cautions: list[Fact | Remark] = []
    if tabled_fault := case.observed.study.tabled_fault:
        cautions.append(Remark(kind="residual_scale", message=tabled_fault))
    if endpoint.rival and endpoint.error:
        forms = {"rival": endpoint.rival[0], "declared": endpoint.error.form}
        cautions.append(caution(fault="rival", misdeclared=audit.misdeclared, **forms))
    if audit.sign < 0:
        cautions.append(caution(fault="reversed"))
    if audit.off_scale is not None:
        cautions.append(caution(fault="off_scale", ratio=audit.off_scale))
    elif endpoint.residual == "supplied" and (traits.through_pred or traits.replayed):
        cautions += [
            caution(fault="pooled_ratio", ratio=finding.size.estimate)
            for finding in ledger.findings
            if of_overall_scale(finding) and finding.size
        ]
    if endpoint.residual != "supplied" and not cautions:
        ledger.skip("residual column", "not_supplied", source=endpoint.residual_source)
    else:
        checked = Fact.of("scale" if case.observed.error is None else "sign_and_scale")
        ledger.warn("residual column", checked, cautions)
