"""The findings on mean, variance and trend, in words, and whether they survive other strata."""

import numpy as np

from ruvcheck.checks.case import Case, Ledger, interval_at, judged_at
from ruvcheck.checks.findings.verdicts import Key, Verdicts
from ruvcheck.core import prose
from ruvcheck.core.arrays import Floats
from ruvcheck.core.records import Bin, Binning, Interval, Remark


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
        message = _message(case, verdicts, key, size) if size else ""
        findings.append(Remark(kind=key[0], stratum=key[1], message=message, size=size, survival=survival))
    _note_tests(case, verdicts, findings, ledger)
    _note_survival(case, findings, len(others), ledger)
    chosen = {f"{case.count} strata, as used": (case.edges, verdicts)} if others else {}
    return tuple(_binning(case, name, *other) for name, other in {**chosen, **others}.items())


def title(case: Case, kind: str, stratum: int | None) -> str:
    """A finding's name, for use inside a sentence."""
    what = {"mean_offset": "offset", "variance_trend": "trend in variance"}.get(kind, "variance finding")
    return f"the {what}{case.at(stratum)}"


def _message(case: Case, verdicts: Verdicts, key: Key, size: Interval) -> str:
    kind, stratum, direction = key
    where = "Overall" if stratum is None else f"At {case.labels[stratum]}"
    if kind == "mean_offset":
        return (
            f"{where}, observations lie {'above' if direction > 0 else 'below'} the fitted means: offset "
            f"{prose.interval(size, sign=True)} SD. This is not a variance problem."
        )
    spread = "squared quantile spread" if case.reference.by_quantiles else "variance"
    if kind == "variance_trend":
        return (
            f"The ratio of observed to model {spread} {'rises' if direction > 0 else 'falls'} with "
            f"{case.observed.axis.name}: {case.reference.trend_unit} from the low end to the high end "
            f"{prose.interval(size, sign=not case.reference.traits.replayed)}."
        )
    message = (
        f"{where}, the model's variance is too {'small' if direction > 0 else 'large'}: observed over model "
        f"{spread} is {prose.interval(size)}."
    )
    if (
        stratum is None
        and case.observed.endpoint.residual == "supplied"
        and not case.reference.traits.unshrunk
    ):
        return f"{message} A fit sets this near 1, so look at the residual column and at fixed parameters."
    return message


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


def _note_tests(case: Case, verdicts: Verdicts, findings: list[Remark], ledger: Ledger) -> None:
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
            ledger.skip(name, "needs strata of a prediction, and a reference that allows for shrinkage")
            continue
        p = float(np.fmin.reduce(np.concatenate([part.p for part in evidence])))
        if np.isnan(p):
            ledger.skip(name, "nothing here that this reference can test")
            continue
        scope = "across strata" if len(evidence) == 1 else "overall and in each stratum"
        detail = f"tested {scope}; strongest evidence: {prose.p_value(p)}"
        ledger.note(name, detail, [finding for finding in findings if finding.kind in kinds], "finding", p)


def _note_survival(case: Case, findings: list[Remark], binnings: int, ledger: Ledger) -> None:
    if not binnings:
        ledger.skip("other strata", "there is one stratum")
        return
    cautions = [
        Remark(
            kind="bin_sensitive",
            stratum=finding.stratum,
            message=f"With other strata, {title(case, finding.kind, finding.stratum)} survives in only "
            f"{round(finding.survival * binnings)} of {binnings} choices of edges.",
        )
        for finding in findings
        if finding.survival is not None and finding.survival < case.limits.bin_survival
    ]
    ledger.note("other strata", f"judged again with {binnings} other choices of edges", cautions, "caution")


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
