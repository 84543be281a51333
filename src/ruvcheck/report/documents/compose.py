"""What a report says, and in what order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ruvcheck.core.prose import counted
from ruvcheck.core.records import WEIGHTINGS, Judged, Remark
from ruvcheck.report.alarms import alarms, briefs, deciding_cautions, other_advice, other_cautions
from ruvcheck.report.documents import methods, tabular
from ruvcheck.report.documents.blocks import (
    STATUS,
    Block,
    Cell,
    Code,
    Figure,
    Heading,
    Items,
    Paragraph,
    Report,
    Verdict,
)
from ruvcheck.report.figures import figures_of, profiles, sheets
from ruvcheck.report.figures.judged import is_finding
from ruvcheck.report.figures.sheet import Sheet
from ruvcheck.report.result import EndpointResult, Result
from ruvcheck.report.wording.reference import shrinkage

TITLE = "Residual error model check"
_SHOWN_BY = {
    "group_variance": "groups",
    "heavy_tails": "qq",
    "subject_variance": "sampling",
    "autocorrelation": "profiles",
}
_STORED = (
    "A stored result holds no single observations, so the figures of residuals within strata and over time, "
    "and the profiles, are left out. Check the run again to get them."
)


class _Figures:
    """An endpoint's figures. Each is handed out once, with its alternatives under other weightings."""

    def __init__(self, sheet: Sheet) -> None:
        self._left = figures_of(sheet)

    def take(self, *names: str) -> list[Figure]:
        wanted = [form for name in names for form in (name, *(f"{name}_by_{w}" for w in WEIGHTINGS))]
        return [self._left.pop(name) for name in wanted if name in self._left]


def describe(result: Result) -> Report:
    blocks = [_overview(result)] if len(result.endpoints) > 1 else []
    for sheet in sheets(result.endpoints):
        blocks += part_of(sheet, _endpoint(result, sheet))
    return Report.of(TITLE, result.name, [*blocks, *provenance([result], [result.name])])


def part_of(sheet: Sheet, blocks: Iterable[Block]) -> list[Block]:
    """Among several endpoints, each stands under its own heading."""
    if sheet.count == 1:
        return list(blocks)
    lowered = (replace(b, level=b.level + 1) if isinstance(b, Heading) else b for b in blocks)
    return [Heading(f"Endpoint {sheet.endpoint.name}"), *lowered]


def brief(endpoints: Sequence[EndpointResult], notes: Sequence[str] = ()) -> Report:
    """The opening of each endpoint, for a notebook."""
    blocks: list[Block] = []
    for sheet in sheets(endpoints):
        endpoint = sheet.endpoint
        opening = [*_opening(endpoint, _Figures(sheet), with_code=False)]
        closing = [
            *_strata_tables(endpoint),
            *_quiet(endpoint.method, other_advice(endpoint), *endpoint.notes),
        ]
        blocks += part_of(sheet, opening + closing)
    return Report.of(TITLE, endpoints[0].run, [*blocks, *_quiet(*notes)])


def _overview(result: Result) -> Block:
    rows: list[tabular.Row] = [
        {
            "Endpoint": endpoint.name,
            "Observations": f"{endpoint.n_observations:,}",
            "Outcome": Cell(STATUS[endpoint.status], endpoint.status in ("findings", "alarm")),
            "Verdict": endpoint.verdict,
        }
        for endpoint in result.endpoints
    ]
    columns = {"Endpoint": "l", "Observations": "r", "Outcome": "l", "Verdict": "t"}
    return tabular.table("The verdict on each endpoint", columns, rows, "Each is judged alone.")


def verdict(endpoint: EndpointResult) -> Verdict:
    reference = "no reference" if endpoint.traits.raw else f"{endpoint.reference} reference"
    facts = (counted(endpoint.n_observations, "observation"), counted(endpoint.n_subjects, "subject"))
    return Verdict(
        endpoint.status, endpoint.verdict, " · ".join([f"Endpoint {endpoint.name}", *facts, reference])
    )


def _endpoint(result: Result, sheet: Sheet) -> Iterator[Block]:
    endpoint, figures = sheet.endpoint, _Figures(sheet)
    yield from _opening(endpoint, figures, with_code=True)

    yield Heading("Strata")
    shrunk = shrinkage(endpoint.shrinkage) if endpoint.shrinkage else None
    yield Paragraph(" ".join(filter(None, [endpoint.method, shrunk, other_advice(endpoint)])))
    yield from figures.take("strata")
    yield from _strata_tables(endpoint)
    yield Items(tuple((label, group.description) for label, group in tabular.labelled(endpoint)))
    yield from figures.take("residuals", "mean_square", "residual_sd")
    yield from _quiet(_STORED if endpoint.rows is None else None)
    yield from _groups(endpoint, figures)

    yield Heading("Weighting and sampling")
    yield Paragraph(endpoint.sampling.description)
    yield tabular.weightings(endpoint)
    yield from tabular.weighted_strata(endpoint)
    yield from figures.take("weighting", "sampling")

    yield Heading("Robustness")
    yield from figures.take("binnings")
    yield from tabular.influence(endpoint)
    yield from figures.take("time", "periods", "periods_after_dose", "qq")
    if endpoint.candidates and not endpoint.cause:
        yield tabular.candidates(endpoint)
    yield tabular.checks(endpoint)

    yield Heading("Subjects")
    yield from figures.take("profiles")
    yield from profiles.picker(sheet)
    yield tabular.subjects(endpoint)

    yield Heading("Methods")
    yield Paragraph(methods.paragraph(result, endpoint))
    yield Heading("Account of rows")
    yield tabular.account(endpoint)
    yield from _quiet(*endpoint.notes)


def _opening(endpoint: EndpointResult, figures: _Figures, with_code: bool) -> Iterator[Block]:
    yield verdict(endpoint)
    if raised := alarms(endpoint):
        yield Items(tuple(raised))
    if deciding := briefs(deciding_cautions(endpoint)):
        yield Paragraph(f"Behind this verdict: {'; '.join(deciding)}.")
    yield from _lead(endpoint, figures)
    yield from _remarks(endpoint, with_code)


def _lead(endpoint: EndpointResult, figures: _Figures) -> list[Figure]:
    """The figure that shows the verdict: that of the strata, unless the findings all lie elsewhere."""
    kinds = [finding.kind for finding in endpoint.findings if finding.marked]
    cells = [group.observation for _, group in tabular.labelled(endpoint)]
    names = []
    if "variance_trend" not in kinds and not _marked(endpoint, cells):
        for axis, name in (("time after dose", "periods_after_dose"), ("time", "periods")):
            names += [name] * _marked(endpoint, [p for p in endpoint.periods if p.axis == axis])
        names += [name for kind, name in _SHOWN_BY.items() if kind in kinds]
    return next(filter(None, map(figures.take, [*names, "strata"])), [])


def _marked(endpoint: EndpointResult, cells: Sequence[Judged]) -> bool:
    return any(is_finding(endpoint, cell, measure) for cell in cells for measure in ("offset", "ratio"))


def _remarks(endpoint: EndpointResult, with_code: bool) -> Iterator[Block]:
    if endpoint.allowed:
        yield Paragraph(endpoint.allowed)
    if endpoint.next_steps:
        yield Heading("What to try next")
        yield Items(tuple(("", step) for step in endpoint.next_steps), numbered=True)
    if endpoint.cause:
        yield tabular.candidates(endpoint)
    if with_code:
        if not endpoint.cause and endpoint.suggestion and (other := endpoint.suggestion.alternative):
            yield Paragraph(f"The next best form starts from {other.formula}.", quiet=True)
        yield from (Code(program, text) for program, text in endpoint.code.items())
    explained = [finding for finding in endpoint.findings if endpoint.is_explained(finding)]
    lists = {
        "Findings that the cause explains": explained,
        "Other findings" if explained else "Findings": [f for f in endpoint.findings if f not in explained],
        "Cautions": other_cautions(endpoint),
    }
    for title, remarks in lists.items():
        if remarks:
            yield Heading(title)
            yield Items(tuple(("", _with_survival(remark)) for remark in remarks))


def _with_survival(remark: Remark) -> str:
    if remark.survival is None:
        return remark.message
    return f"{remark.message} It stands in {remark.survival:.0%} of other binnings."


def _strata_tables(endpoint: EndpointResult) -> Iterable[Block]:
    return tabular.summary_tables(endpoint, "Residuals by stratum", "Stratum", tabular.labelled(endpoint))


def _groups(endpoint: EndpointResult, figures: _Figures) -> Iterator[Block]:
    if not endpoint.groups:
        return
    column = endpoint.grouped_by
    yield Heading(f"Groups by {column}")
    yield from figures.take("groups")
    wholes = [(level.name, level.overall) for level in endpoint.groups]
    yield from tabular.summary_tables(endpoint, f"Residuals by {column}", "Group", wholes)
    yield Paragraph(
        "Each group is described on the endpoint's strata. Only their comparison is tested.", True
    )
    for number, level in enumerate(endpoint.groups, 1):
        yield Heading(f"{column}: {level.name}", 2)
        yield from figures.take(f"group_{number}")
        title = f"Residuals by stratum, where {column} is {level.name}"
        yield from tabular.summary_tables(endpoint, title, "Stratum", tabular.labelled(level))


def _quiet(*texts: str | None) -> list[Block]:
    return [Paragraph(text, quiet=True) for text in texts if text]


def provenance(results: Sequence[Result], names: Sequence[str]) -> Iterator[Block]:
    """Of one result, or of several that one command made."""
    first, steps = results[0], dict.fromkeys(run.estimation for run in results if run.estimation)
    facts = {
        "Version": f"ruvcheck {first.version}",
        "Source": ", ".join(f"{name} ({run.program})" for name, run in zip(names, results, strict=True)),
        **({"Estimation": "; ".join(steps)} if steps else {}),
        "Command": first.command,
        "Seed": str(first.seed),
        "Thresholds": ", ".join(f"{name} {value:g}" for name, value in first.thresholds.items()),
    }
    yield Heading("Provenance")
    yield Items(tuple(facts.items()))
    for name, run in zip(names, results, strict=True):
        yield from _quiet(*(f"{name}: {note}" if len(results) > 1 else note for note in run.notes))
    yield from tabular.inputs(results)
