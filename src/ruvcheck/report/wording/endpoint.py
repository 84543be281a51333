"""An endpoint's part of the result: its assessment, with the words filled in."""

from dataclasses import replace

from ruvcheck.core.assessment import Assessment, Fact
from ruvcheck.core.records import Remark
from ruvcheck.report.result import EndpointResult
from ruvcheck.report.wording import (
    candidates,
    cautions,
    descriptions,
    details,
    findings,
    reference,
    suggested,
    verdict,
)


def in_words(assessed: Assessment) -> EndpointResult:
    assessed = assessed._replace(candidates=tuple(map(candidates.in_words, assessed.candidates)))
    endpoint, conclusion = assessed.endpoint, assessed.conclusion
    warnings = tuple(
        c if isinstance(c, Remark) else _remark(c, cautions.message(assessed, c), cautions.brief(assessed, c))
        for c in assessed.cautions
    )
    suggestion = assessed.suggestion and suggested.in_words(assessed.suggestion, endpoint)
    whole = descriptions.of_endpoint(assessed)
    return EndpointResult(
        name=endpoint.name,
        status=conclusion.status,
        verdict=verdict.sentence(assessed, warnings),
        next_steps=verdict.next_steps(assessed, suggestion),
        structure_first="structure_first" in conclusion.steps,
        n_observations=assessed.overall.n_observations,
        n_subjects=assessed.overall.n_subjects,
        excluded=assessed.excluded,
        reference=assessed.reference,
        method=reference.METHODS[assessed.reference],
        sharpen=reference.sharpen(assessed),
        no_replay=assessed.no_replay,
        allowed=verdict.allowed(assessed),
        residual_kind=endpoint.residual,
        residual_source=endpoint.residual_source,
        scale="logged" if endpoint.logged else endpoint.transform.name,
        t_df=endpoint.t_df,
        error_model=candidates.error_model(assessed.study, endpoint),
        stratified_by=assessed.stratified_by,
        grouped_by=assessed.grouped_by,
        overall=whole.overall,
        strata=whole.strata,
        findings=tuple(_remark(fact, findings.message(assessed, fact)) for fact in assessed.findings),
        cautions=warnings,
        suggestion=suggestion,
        candidates=assessed.candidates,
        checks=tuple(replace(check, detail=details.text(assessed, fact)) for check, fact in assessed.checks),
        groups=tuple(descriptions.of_level(assessed, level) for level in assessed.groups),
        periods=assessed.periods,
        binnings=assessed.binnings,
        sampling=descriptions.of_sampling(assessed.sampling),
        quantiles=assessed.quantiles,
        replay=assessed.replay,
        shrinkage=assessed.shrinkage,
        notes=(*endpoint.notes, *map(reference.note, assessed.notes)),
        subjects=assessed.subjects,
        rows=assessed.rows,
    )


def _remark(fact: Fact, message: str, brief: str | None = None) -> Remark:
    shared = {name: value for name, value in fact._asdict().items() if name != "evidence"}
    return Remark(**shared, message=message, brief=brief)
