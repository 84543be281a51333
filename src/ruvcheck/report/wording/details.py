"""What each check measured, or why it was not run. Findings and cautions quote these phrases."""

from ruvcheck.core import prose
from ruvcheck.core.assessment import Assessment, Fact
from ruvcheck.core.records import Sampling

_PLAIN = {
    "descriptions_only": "there are descriptions only",
    "no_test_in_strata": "needs strata of a prediction, and a reference that allows for shrinkage",
    "untestable": "nothing here that this reference can test",
    "one_stratum": "there is one stratum",
    "other_edges": "judged again with {count} other choices of edges",
    "few_times": "needs 40 observations at different times",
    "untestable_means": "the {reference} reference cannot judge it here",
    "one_group": "{column} has one value",
    "few_observations": "needs 20 observations",
    "no_time": "needs a time column",
    "declared_correlation": "the model declares a correlation",
    "not_decorrelated": "these residuals may not be decorrelated within a subject",
    "few_pairs": "needs 20 pairs of neighbours in subjects with {least_rows} observations or more",
    "few_rich_subjects": "needs 5 subjects with {least_rows} observations or more",
    "tails_mimic": "heavy tails mimic it in CWRES",
    "skewed": "CWRES are skewed under a correct model too",
    "influence": "each stratum without its most influential {unit}",
    "no_margin": "raw residuals have no margin",
    "few_subjects": "needs 6 subjects",
    "equal_counts": "every subject has the same count",
    "equal_plans": "counts differ only through censoring",
    "no_likelihood": "the likelihood cannot be evaluated for every subject",
    "candidates": "{count} ranked on the marginal likelihood",
    "no_limit": "none is known, and the observations show none",
    "not_supplied": "residuals come from {source}",
    "scale": "scale checked",
    "sign_and_scale": "sign and scale checked against DV − IPRED",
    "unconverged_modes": "{unconverged:,} of {modes:,} replayed modes did not converge",
}
"""Those that need no more than their evidence filled in."""
_CENSORING = {
    "replayed": "the replicates are cut by the same rule",
    "unknown": "the rest are truncated by an unknown amount, so no finding is made there unless gross",
    "excess_only": "the rows that remain are judged by their truncated moments, for excess spread only",
    "corrected": "the rows that remain are judged by their truncated moments",
}
FIRST_RESPONSE = "the first response"


def text(assessed: Assessment, fact: Fact) -> str:
    seen, sampling = fact.evidence, assessed.sampling
    match fact.kind:
        case "strata_tested":
            scope = "overall and in each stratum" if seen.overall else "across strata"
            return f"tested {scope}; strongest evidence: {prose.p_value(seen.p)}"
        case "periods_tested":
            return f"{seen.count} periods, {prose.p_value(seen.p, seen.level)}"
        case "cells_contrasted":
            caveat = "; a difference alone may be shrinkage" if assessed.traits.excess_only else ""
            return f"each of {seen.count} against the others, {prose.p_value(seen.p, seen.level)}{caveat}"
        case "autocorrelation":
            return f"lag-1 correlation {correlation(assessed, fact)}"
        case "subject_variance":
            interval = f"95% interval {seen.low:.0%} to {seen.high:.0%}"
            return f"subjects' SDs vary by {seen.cv:.0%} ({interval}) beyond the reference"
        case "heavy_tails":
            return (
                f"{seen.share:.2%} of residuals lie beyond {seen.cut:.1f} SD, where a correct model gives "
                f"{'at most ' if assessed.traits.shrunken else ''}{seen.expected:.2%}"
            )
        case "residual_run":
            return f"{prose.counted(len(seen.starts), 'subject')} with {large_run(fact)}"
        case "weightings":
            return f"judged under {prose.listed(seen.names)} weights"
        case "dominated":
            return "; ".join(dominance(sampling))
        case "sparse_subjects":
            among = f"{sampling.sparse_subjects:,} of {sum(sampling.subjects):,} subjects"
            return f"{among} have under {assessed.limits.subject_observations:g} observations"
        case "informative_sampling":
            compared = ["the mean residual", "its magnitude", *seen.covariates, FIRST_RESPONSE]
            return f"counts compared with {prose.listed(compared, 10)}"
        case "uneven_strata":
            return " to ".join(f"{size:,}" for size in sorted({seen.least, seen.most})) + " observations"
        case "censored" if seen.absent:
            groups = prose.listed(seen.absent)
            return f"No uncensored observation is left where {assessed.grouped_by} is {groups}."
        case "censored":
            if not (source := assessed.endpoint.limit_source):
                return _CENSORING[seen.handling]
            origin = f"The limit was inferred, as {source} there: --lloq gives another, or none."
            return f"{_CENSORING[seen.handling]}. {origin}"
    return _PLAIN[fact.kind].format_map(vars(seen))


def correlation(assessed: Assessment, fact: Fact) -> str:
    expected = "at most 0" if assessed.traits.excess_only else prose.signed(fact.evidence.expected)
    if assessed.traits.through_pred:
        expected += " once shrinkage is allowed for"
    return f"{prose.signed(fact.evidence.correlation)}, where a correct model gives {expected}"


def large_run(fact: Fact) -> str:
    return f"{fact.evidence.length} or more residuals in a row beyond {fact.evidence.cut:.1f} SD"


def dominance(sampling: Sampling) -> tuple[str, str]:
    """The densest subjects' share of the rows, and the effective number of subjects."""
    densest, total = sampling.densest_subjects, sum(sampling.subjects)
    who = f"{densest:,} densest subjects of {total:,} supply"
    if densest == 1:
        who = f"densest of {total:,} subjects supplies"
    return (
        f"the {who} {sampling.densest_share:.0%} of the rows",
        f"effective number of subjects {prose.figure(sampling.effective_subjects)}",
    )
