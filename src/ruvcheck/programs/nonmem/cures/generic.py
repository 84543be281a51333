"""A cure in NONMEM's language, where the run's own code is not at hand."""

from collections.abc import Mapping

from ruvcheck.core.cure import Cure
from ruvcheck.core.prose import PARAMETERS_APART
from ruvcheck.core.study import Endpoint
from ruvcheck.programs.nonmem.cures.records import RECORDS, initial
from ruvcheck.programs.nonmem.cures.site import Site
from ruvcheck.programs.nonmem.cures.statements import Draft, estimation_needs, named, words


def error_code(endpoint: Endpoint, columns: Mapping[str, str], cure: Cure) -> str:
    draft, marks, indices, records = Draft(Site(endpoint, columns), cure), {}, [], []
    for place, term in enumerate(draft.terms, 1):
        index = (
            "1" if term.kind == "EPS" else term.term.upper() if term.term.isidentifier() else f"RATIO_{place}"
        )
        marks[term.mark] = f"{term.kind}({index})"
        indices += [index] * (term.kind != "EPS")
        records.append(f"${RECORDS[term.kind]} {initial(term, 3)} ; {marks[term.mark]}, {term.meaning}")
    advice = [f"; Replace {', '.join(indices)} by the next free numbers."] * bool(indices)
    if not cure.form:
        advice.append("; Replace YOUR_SD by the formula of your present residual SD.")
    code = named(draft.lines, marks, {word for word in words("\n".join(draft.lines)) if "__" not in word})
    return "\n".join([*advice, "$ERROR", *code, "", PARAMETERS_APART, *records, *estimation_needs(cure)])
