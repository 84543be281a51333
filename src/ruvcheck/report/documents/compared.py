"""The page of a comparison: runs side by side on the first run's strata."""

from collections.abc import Callable, Iterator, Sequence

from ruvcheck.core.prose import listed
from ruvcheck.core.records import ALARMS, Change, Remark
from ruvcheck.report.comparison_result import Comparison
from ruvcheck.report.data_frames import summaries
from ruvcheck.report.documents import compose, tabular
from ruvcheck.report.documents.blocks import (
    STATUS,
    Block,
    Cell,
    Heading,
    Items,
    Paragraph,
    Report,
    Table,
    Verdict,
)
from ruvcheck.report.figures import sheets, stratum_figures
from ruvcheck.report.figures.sheet import Sheet
from ruvcheck.report.result import EndpointResult

Runs = dict[str, EndpointResult]
_FATES = {"cured": "Cured", "unsettled": "Unsettled", "remaining": "Remains", "new": "New"}
_UNSETTLED = (
    "Unsettled: the finding is gone, but this run cannot judge it, or its estimate is nearly as large."
)


def describe(comparison: Comparison, in_full: bool = True) -> Report:
    blocks = [
        *endpoints(comparison),
        *(compose.provenance(comparison.results, comparison.names) if in_full else ()),
    ]
    return Report.of("Residual error models compared", " · ".join(comparison.names), blocks)


def endpoints(comparison: Comparison) -> Iterator[Block]:
    for sheet in sheets(comparison.results[0].endpoints):
        name = sheet.endpoint.name
        runs = {
            run: result.endpoint(name)
            for run, result in zip(comparison.names, comparison.results, strict=True)
        }
        changes = [change for change in comparison.changes if change.endpoint == name]
        yield from compose.part_of(sheet, _endpoint(sheet, runs, changes, comparison.notes))


def _endpoint(sheet: Sheet, runs: Runs, changes: list[Change], notes: Sequence[str]) -> Iterator[Block]:
    for change in changes:
        later = runs[change.run]
        yield Verdict(later.status, change.message, compose.verdict(later).facts)
    yield from (Paragraph(note) for note in notes)
    yield from _by_message(runs, lambda caution: caution.kind in ALARMS)
    yield from stratum_figures.by_run(sheet, runs)
    rows: list[tabular.Row] = [
        {
            "Run": f"{number}: {name}",
            "Error model": run.error_model or "",
            "Reference": run.reference,
            "Outcome": Cell(STATUS[run.status], run.status == "findings"),
            "Verdict": " ".join(filter(None, [run.verdict, run.allowed])),
        }
        for number, (name, run) in enumerate(runs.items(), 1)
    ]
    yield tabular.table(
        "The verdict on each run",
        {"Run": "l", "Error model": "t", "Reference": "l", "Outcome": "l", "Verdict": "t"},
        rows,
    )
    for change in changes:
        yield from _change(change, runs[change.run])
    if cautions := _by_message(runs, lambda caution: caution.kind not in ALARMS):
        yield Heading("Cautions")
        yield from cautions
    yield Heading("Strata")
    yield Paragraph(" ".join(dict.fromkeys(run.method for run in runs.values())))
    for weighting in summaries(sheet.endpoint.overall):
        yield _by_stratum(sheet.endpoint, runs, weighting)


def _change(change: Change, run: EndpointResult) -> Iterator[Block]:
    rows: list[tabular.Row] = [
        {"Fate": Cell(word, fate in ("remaining", "new")), "Finding": finding.message}
        for fate, word in _FATES.items()
        for finding in getattr(change, fate)
    ]
    if not rows:
        return
    yield Heading(f"What changed in {change.run}")
    caption = "A finding that is gone is given as the first run had it. " + _UNSETTLED * bool(
        change.unsettled
    )
    yield tabular.table("Findings against the first run", {"Fate": "l", "Finding": "t"}, rows, caption)
    if run.next_steps:
        yield Items(tuple(("Next", step) for step in run.next_steps))


def _by_message(runs: Runs, wanted: Callable[[Remark], bool]) -> list[Items]:
    """Each caution once, led by the runs that have it."""
    holders: dict[str, list[str]] = {}
    for name, run in runs.items():
        for caution in filter(wanted, run.cautions):
            holders.setdefault(caution.message, []).append(name)
    entries = tuple(
        ("Every run" if len(names) == len(runs) else listed(names), message)
        for message, names in holders.items()
    )
    return [Items(entries)] if entries else []


def _by_stratum(first: EndpointResult, runs: Runs, weighting: str) -> Table:
    rows = [
        {
            "Stratum": label if number == 1 else "",
            "Run": str(number),
            **tabular.summary_row(run, tabular.labelled(run)[place][1], weighting),
        }
        for place, (label, _) in enumerate(tabular.labelled(first))
        for number, run in enumerate(runs.values(), 1)
    ]
    return tabular.summary_table(
        first, "Residuals by stratum and run", {"Stratum": "t", "Run": "l"}, rows, weighting
    )
