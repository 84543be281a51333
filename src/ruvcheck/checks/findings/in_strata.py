"""The findings on mean, variance and trend, and whether they survive other strata."""

import numpy as np

from ruvcheck.checks.case import Case, Ledger, interval_at, judged_at
from ruvcheck.checks.findings.verdicts import Key, Verdicts
from ruvcheck.core.arrays import Floats
from ruvcheck.core.assessment import Fact
from ruvcheck.core.records import Bin, Binning


def judge_strata(case: Case, verdicts: Verdicts, ledger: Ledger) -> tuple[Binning, ...]:
    others = {
        name: (edges, Verdicts.of_rows(case, edges, case.fine.cells))
        for name, edges in case.other_edges.items()
    }
    findings = []
    for key in verdicts.found:
        size = interval_at(*verdicts.behind(key))
        survival = None
        if others and key in verdicts.by_stratum:
            survival = float(np.mean([_survives(case, key, *other) for other in others.values()]))
        kind, stratum, direction = key
        findings.append(Fact.of(kind, stratum=stratum, size=size, survival=survival, rising=direction > 0))
    if case.reference.traits.replayed:
        ledger.weigh(verdicts.shortfalls())
    _note_tests(case, verdicts, findings, ledger)
    _note_survival(case, findings, len(others), ledger)
    chosen = {f"{case.count} strata, as used": (case.edges, verdicts)} if others else {}
    return tuple(_binning(case, name, *other) for name, other in {**chosen, **others}.items())


def _survives(case: Case, key: Key, edges: Floats, other: Verdicts) -> bool:
    """A stratum's finding survives where the same one stands in a bin that overlaps it."""
    kind, stratum, direction = key
    if stratum is None:
        return key in other.by_stratum
    own, shares = case.shares(case.edges), case.shares(edges)
    overlapping = np.flatnonzero(
        np.minimum(shares[1:], own[stratum + 1]) > np.maximum(shares[:-1], own[stratum])
    )
    return any((kind, index, direction) in other.by_stratum for index in overlapping.tolist())


def _note_tests(case: Case, verdicts: Verdicts, findings: list[Fact], ledger: Ledger) -> None:
    tests = {
        "mean": (("mean_offset",), [verdicts.overall_offset, verdicts.offsets]),
        "variance": (
            ("variance_underestimated", "variance_overestimated"),
            [verdicts.overall_ratio, verdicts.ratios],
        ),
        "trend in variance": (("variance_trend",), [verdicts.trend] if verdicts.trend else []),
    }
    for name, (kinds, evidence) in tests.items():
        if not evidence or not case.reference.share:
            ledger.skip(name, "no_test_in_strata")
            continue
        p = float(np.fmin.reduce(np.concatenate([part.p for part in evidence])))
        if np.isnan(p):
            ledger.skip(name, "untestable")
            continue
        tested = Fact.of("strata_tested", overall=len(evidence) > 1, p=p)
        ledger.find(name, tested, [finding for finding in findings if finding.kind in kinds], p)


def _note_survival(case: Case, findings: list[Fact], binnings: int, ledger: Ledger) -> None:
    if not binnings:
        ledger.skip("other strata", "one_stratum")
        return
    cautions = [
        Fact.of(
            "bin_sensitive",
            stratum=finding.stratum,
            finding=finding.kind,
            survived=round(finding.survival * binnings),
            binnings=binnings,
        )
        for finding in findings
        if finding.survival is not None and finding.survival < case.limits.bin_survival
    ]
    ledger.warn("other strata", Fact.of("other_edges", count=binnings), cautions)


def _binning(case: Case, name: str, edges: Floats, verdicts: Verdicts) -> Binning:
    bounds, shares = [None, *edges.tolist(), None], case.shares(edges).tolist()
    bins = tuple(
        Bin(
            lower=bounds[index],
            upper=bounds[index + 1],
            start=shares[index],
            end=shares[index + 1],
            findings=tuple(kind for kind, stratum, _ in verdicts.by_stratum if stratum == index),
            **(
                judged_at(verdicts.offsets, verdicts.ratios, index)
                if case.reference.traits.has_target
                else {}
            ),
        )
        for index in range(len(edges) + 1)
    )
    return Binning(name=name, bins=bins, trend=any(key[0] == "variance_trend" for key in verdicts.by_stratum))
