"""The sentence of each caution, and the few words that stand for it in a line that names several."""

from ruvcheck.core import prose
from ruvcheck.core.assessment import Assessment, Fact
from ruvcheck.core.records import WEIGHTINGS
from ruvcheck.report.wording import details
from ruvcheck.report.wording.descriptions import WEIGHTING_NOTE
from ruvcheck.report.wording.findings import at, title

_CURE = "Table IWRES = (DV − IPRED)/W with W the residual SD, or give --error or --sd."


def message(assessed: Assessment, fact: Fact) -> str:
    seen, where = fact.evidence, at(assessed, fact.stratum)
    match fact.kind:
        case "no_dose":
            return (
                f"Subject{_undosed(fact)} that reaches them, so the fit took all that was measured there for "
                "residual error. Add the missing dose records, or leave those rows out."
            )
        case "error_term":
            term = f"The {seen.term} error term, {prose.figure(seen.value)},"
            return f"{term} is in effect 0: the data do not support it."
        case "residual_scale":
            return _residual_scale(assessed, fact)
        case "bin_sensitive":
            return (
                f"With other strata, {title(assessed, seen.finding, fact.stratum)} survives in only "
                f"{seen.survived} of {seen.binnings} choices of edges."
            )
        case "one_subject" if fact.stratum is None:
            return f"Without subject {seen.subject}, most of the finding of {seen.check} is gone."
        case "one_subject" | "one_observation":
            return _influence(assessed, fact)
        case "weighting_sensitive":
            write = prose.signed if seen.finding == "mean_offset" else prose.times
            what = title(assessed, seen.finding, fact.stratum, "variance ratio")
            values = [f"{write(value)} for {WEIGHTINGS[name]}" for name, value in seen.estimates.items()]
            both = f"{what} is {prose.listed(values)}"
            return f"The conclusion depends on who is counted: {both}. {WEIGHTING_NOTE}"
        case "residual_run":
            named = [who if time is None else f"{who} (from time {time:g})" for who, time in seen.starts]
            return (
                f"A brief run of large residuals ({details.large_run(fact)}) in subject "
                f"{prose.listed(named)}: look at the profile."
            )
        case "censored" if seen.absent:
            return details.text(assessed, fact)
        case "censored":
            handling = details.text(assessed, fact).removesuffix(".")
            return f"About {seen.share:.0%} of the rows{where} lie under {_limit(fact)}; {handling}."
        case "dominated":
            share, effective = details.dominance(assessed.sampling)
            return f"Pooled figures mostly describe a few subjects: {share} ({effective})."
        case "sparse_subjects":
            sparse = details.text(assessed, fact)
            return f"{sparse}: their own summaries are unstable, yet each counts fully by subject."
        case "informative_sampling":
            return (
                f"The number of observations of a subject goes with {prose.listed(map(_link, seen.links))}. "
                "Weighting changes the target, and does not correct such selection."
            )
        case "small_stratum" if not seen.observations:
            return f"No observation{where}."
        case "small_stratum":
            return (
                f"Only {prose.counted(seen.observations, 'observation')} from "
                f"{prose.counted(seen.subjects, 'subject')}{where}: the spread there is unstable."
            )
        case "uneven_strata":
            return f"The strata hold {details.text(assessed, fact)}, so their precision differs."
        case "borderline":
            side = "just passes" if seen.found else "just misses"
            return f"The strongest evidence {side} its threshold: the verdict could go either way."
        case "unconverged_modes":
            return f"{details.text(assessed, fact)}, so the reference is less sure."
    raise KeyError(fact.kind)


def brief(assessed: Assessment, fact: Fact) -> str | None:
    """None where the kind says it all."""
    seen, endpoint = fact.evidence, assessed.endpoint
    match fact.kind:
        case "no_dose":
            return f"subject{_undosed(fact)}"
        case "error_term":
            return f"the {seen.term} error term has collapsed to 0"
        case "one_subject" | "one_observation" if fact.stratum is not None:
            carried = "a finding" if seen.lost else "half a stratum's variance"
            source = "subject" if fact.kind == "one_subject" else "one observation of subject"
            return f"{carried} rests on {source} {seen.who.subject}"
        case "censored" if not seen.absent:
            loss = f"rows under {_limit(fact)} were dropped"
            if count := int(endpoint.censored.sum()):
                loss = f"{count:,} of {len(endpoint.z):,} rows are censored at {_limit(fact)}"
            elif endpoint.limit_source:
                loss = f"{endpoint.limit_source} at {_limit(fact)}"
            return f"{loss}, which is allowed for"
    return None


def _undosed(fact: Fact) -> str:
    """To follow the word "subject"."""
    names = prose.listed(fact.evidence.subjects)
    who = f" {names} has" if len(fact.evidence.subjects) == 1 else f"s {names} have"
    return f"{who} observations but no dose"


def _limit(fact: Fact) -> str:
    limit = fact.evidence.limit
    return "the limit of quantification" if limit is None else f"a limit of {prose.figure(limit)}"


def _influence(assessed: Assessment, fact: Fact) -> str:
    seen, who = fact.evidence, fact.evidence.who
    effects = [f"{title(assessed, kind, stratum)} is gone" for kind, stratum, _ in seen.lost]
    if seen.halved:
        fall = f"from {prose.figure(seen.variance)} to {prose.figure(who.without.variance)}"
        effects.insert(0, f"the variance{at(assessed, fact.stratum)} falls {fall}")
    named = f"subject {who.subject}"
    if fact.kind == "one_observation":
        when = "" if who.time is None else f"time {who.time:g}, "
        named = f"one observation ({named}, {when}row {who.row})"
    return f"Without {named}, {prose.listed(effects)}."


def _link(link: Fact) -> str:
    """What goes with the number of a subject's observations."""
    seen = link.evidence
    match link.kind:
        case "covariate":
            return f"{seen.name or details.FIRST_RESPONSE} (rank correlation {seen.correlation:.2f})"
        case "mean":
            means = f"{prose.signed(seen.dense)} if dense, {prose.signed(seen.sparse)} if sparse"
            return f"its mean residual ({means})"
        case "magnitude":
            sizes = f"{prose.times(seen.dense)} if dense, {prose.times(seen.sparse)} if sparse"
            return f"the magnitude of its residuals (mean square {sizes})"
    raise KeyError(link.kind)


def _residual_scale(assessed: Assessment, fact: Fact) -> str:
    seen, endpoint = fact.evidence, assessed.endpoint
    source = f"The residual {endpoint.residual_source}"
    cure = _CURE if endpoint.t_df is None else f"{_CURE} If W is the scale of t, give --t-divisor scale."
    match seen.fault:
        case "rival":
            sides = "The data side with the table." if seen.misdeclared else "The declared model was used."
            return (
                f"The table's own residuals are those of {seen.rival}, not of {seen.declared} as "
                f"declared. {sides} Check --error and its terms against the model's code."
            )
        case "reversed":
            return (
                f"{source} has its sign reversed: it opposes DV − IPRED. Its summaries are shown as they "
                f"stand, and offsets are judged with the sign put right. {_CURE}"
            )
        case "off_scale":
            also = " Fixed parameters that fit very badly can do this too." if seen.ratio > 1 else ""
            return (
                f"{source} is off scale: its variance is {prose.figure(min(seen.ratio, 1e300), 2)} times "
                f"that of a standardized residual.{also} {cure}"
            )
        case "pooled_ratio":
            return (
                f"{source} may be off scale: the pooled ratio is {prose.times(seen.ratio)}, and a "
                f"fit leaves it near 1 unless parameters were fixed. {cure}"
            )
    raise KeyError(seen.fault)
