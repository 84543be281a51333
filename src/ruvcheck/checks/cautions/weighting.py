"""Does the conclusion depend on who is counted?"""

from ruvcheck.checks.case import Case, Ledger
from ruvcheck.checks.findings.verdicts import Key, Verdicts
from ruvcheck.core.assessment import Fact


def judge_weighting(case: Case, verdicts: dict[str, Verdicts], ledger: Ledger) -> None:
    """A test that just passes under one weighting and just fails under another is no change of conclusion."""
    main, cautions = verdicts["observation"], []
    for name, other in list(verdicts.items())[1:]:
        changed = [key for key in {*main.found} ^ {*other.found} if _differs(case, main, other, key, 0.75)]
        overall: list[Key] = [("mean_offset", None, 0), ("variance_underestimated", None, 0)]
        changed += [key for key in overall if _reads_otherwise(case, main, other, key)]
        for key in sorted(changed, key=str)[:1]:
            (first, place), (second, other_place) = main.behind(key), other.behind(key)
            estimates = {"observation": first.estimate[place], name: second.estimate[other_place]}
            cautions.append(
                Fact.of("weighting_sensitive", stratum=key[1], finding=key[0], estimates=estimates)
            )
    if case.reference.traits.raw:
        ledger.skip("weighting", "no_margin")
    else:
        ledger.warn("weighting", Fact.of("weightings", names=list(verdicts)), cautions)


def _differs(case: Case, main: Verdicts, other: Verdicts, key: Key, margins: float) -> bool:
    """Whether two weightings' estimates lie this many margins apart, with one of them inside its margin."""
    if key[0] == "variance_trend" and (main.trend is None or other.trend is None):
        return False
    (first, place), (second, other_place) = main.behind(key), other.behind(key)
    if (
        first.matters[place]
        and second.matters[other_place]
        and first.rising[place] == second.rising[other_place]
    ):
        return False
    margin = case.limits.mean if key[0] == "mean_offset" else 1 - 1 / case.limits.ratio
    return bool(abs(first.estimate[place] - second.estimate[other_place]) > margins * margin)


def _reads_otherwise(case: Case, main: Verdicts, other: Verdicts, key: Key) -> bool:
    """Short of any finding, the overall figure is well beyond its margin under one weighting alone."""
    evidence = [verdicts.behind(key)[0] for verdicts in (main, other)]
    beyond = [
        part.matters[0] and (part.rising[0] or key[0] == "mean_offset" or not case.reference.traits.shrunken)
        for part in evidence
    ]
    return any(beyond) and _differs(case, main, other, key, 1.5)
