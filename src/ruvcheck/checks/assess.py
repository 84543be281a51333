"""One endpoint, from its observations to its assessment."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ruvcheck.checks import points
from ruvcheck.checks.case import Case, Ledger
from ruvcheck.checks.cautions import trust
from ruvcheck.checks.cautions.faults import faults_of_fit
from ruvcheck.checks.cautions.influence import judge_influence
from ruvcheck.checks.cautions.selection import judge_sampling
from ruvcheck.checks.cautions.weighting import judge_weighting
from ruvcheck.checks.conclusion import conclude
from ruvcheck.checks.findings.beyond_strata import judge_patterns
from ruvcheck.checks.findings.causes import CodeWriter, judge_candidates
from ruvcheck.checks.findings.in_strata import judge_strata
from ruvcheck.checks.findings.splits import judge_groups, judge_time
from ruvcheck.checks.findings.verdicts import weighted_verdicts
from ruvcheck.checks.groups import summarise, with_suggested_sd
from ruvcheck.checks.observed import Observed
from ruvcheck.checks.partition import Planned
from ruvcheck.checks.references.choice import choose
from ruvcheck.checks.suggestion import from_candidates, screen
from ruvcheck.core import tuning
from ruvcheck.core.arrays import Floats
from ruvcheck.core.assessment import Assessment, Fact
from ruvcheck.core.records import SPREAD_KINDS, Contender, Group, ReplayAccount, Shrinkage
from ruvcheck.core.settings import Settings
from ruvcheck.core.study import Endpoint, Study
from ruvcheck.inference.replay import Simulation
from ruvcheck.stats.resampling import Recombination
from ruvcheck.stats.strata import default_count, quantile_edges

if TYPE_CHECKING:
    from ruvcheck.checks.candidates.ranking import Ranking


def assess(
    study: Study,
    endpoint: Endpoint,
    settings: Settings,
    simulation: Simulation | None,
    ranking: "Ranking | None",
    write_code: CodeWriter,
) -> Assessment:
    choice = choose(study, endpoint, settings, simulation)
    observed, ledger = choice.observed, Ledger(cautions=faults_of_fit(choice.observed))
    case = Case(observed, choice.reference, Planned.of(observed), _edges(observed, settings))
    verdicts = weighted_verdicts(case)
    overall, strata = summarise(case, verdicts)

    binnings = judge_strata(case, verdicts["observation"], ledger)
    trust.judge_column(case, choice.audit, ledger)
    groups = judge_groups(case, settings.by, ledger) if settings.by else ()
    periods = judge_time(case, ledger)
    judge_patterns(case, ledger)
    strata = judge_influence(case, verdicts["observation"], strata, ledger)
    judge_weighting(case, verdicts, ledger)
    trust.judge_censoring(case, strata, ledger)
    sampling = judge_sampling(case, settings.by, ledger)
    trust.judge_sizes(case, strata, ledger)
    replay, replay_notes = _replay_account(case, simulation, ledger)

    findings, suggested, replayed = ledger.findings, None, ledger.closest
    candidates: tuple[Contender, ...] = ()
    # Any error model would be fitted to the missing doses.
    undosed = any(caution.kind == "no_dose" for caution in ledger.cautions)
    if ranking and case.reference.share and not undosed:
        candidates = judge_candidates(case, ranking, periods, write_code, ledger)
    if candidates:
        suggested = from_candidates(endpoint, candidates)
    elif not undosed and any(finding.kind in SPREAD_KINDS for finding in findings):
        suggested = screen(case, overall, findings, write_code)
    if suggested:
        strata = with_suggested_sd(case, strata, suggested[1])
    if replay and 1 / tuning.BORDERLINE < ledger.closest < tuning.BORDERLINE:
        ledger.cautions.append(Fact.of("borderline", found=bool(findings)))
    no_replay = None if replay else study.no_replay
    return Assessment(
        study=study,
        endpoint=endpoint,
        limits=case.limits,
        reference=case.reference.name,
        by_quantiles=case.reference.by_quantiles,
        has_variance=case.reference.has_variance,
        off_scale=case.reference.off_scale,
        conclusion=conclude(
            case, overall, strata, ledger, candidates, periods, choice.withheld, bool(no_replay)
        ),
        findings=tuple(findings),
        cautions=tuple(ledger.cautions),
        checks=tuple(ledger.checks),
        notes=(*choice.notes, *replay_notes),
        suggestion=suggested[0] if suggested else None,
        candidates=candidates,
        needs_replicates=replayed < tuning.NEAR and ledger.closest > 1 / tuning.NEAR,
        excluded=observed.excluded,
        no_replay=no_replay,
        stratified_by=None if observed.axis.kind == "none" else observed.axis.name,
        grouped_by=settings.by,
        overall=overall,
        strata=strata,
        groups=groups,
        periods=periods,
        binnings=binnings,
        sampling=sampling,
        quantiles=points.quantiles(case),
        replay=replay,
        shrinkage=_shrinkage(case, overall),
        subjects=points.subject_table(case),
        rows=partial(points.observation_table, observed, case.edges, settings.by),
    )


def _edges(observed: Observed, settings: Settings) -> Floats:
    if (edges := settings.edges_of(observed.endpoint.name)) is not None:
        return np.array(edges, float)
    return quantile_edges(observed.ordered, settings.strata or default_count(len(observed.ordered)))


def _shrinkage(case: Case, overall: Group) -> Shrinkage | None:
    reference, rms = case.reference, overall.observation.rms
    individual = case.observed.endpoint.residual in ("supplied", "rebuilt") and not reference.traits.unshrunk
    if rms is None or reference.off_scale or not (individual and reference.has_variance):
        return None
    return Shrinkage(sd=100 * (1 - rms), variance=100 * (1 - rms**2))


def _replay_account(
    case: Case, simulation: Simulation | None, ledger: Ledger
) -> tuple[ReplayAccount | None, tuple[Fact, ...]]:
    resampler = case.reference.resampler
    if not isinstance(resampler, Recombination):
        return None, ()
    account = ReplayAccount(
        replicates=case.reference.sample.copies - 1,
        modes=simulation.modes if simulation else 0,
        unconverged=simulation.unconverged if simulation else 0,
        conditioned=resampler.conditioned,
    )
    if account.modes:
        failures = Fact.of("unconverged_modes", unconverged=account.unconverged, modes=account.modes)
        ledger.warn_if("convergence of modes", failures, account.unconverged > 0.02 * account.modes)
    return account, (Fact.of("off_optimum"),) if resampler.off_optimum else ()
