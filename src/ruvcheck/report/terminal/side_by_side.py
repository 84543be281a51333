"""Runs side by side in the terminal."""

from collections.abc import Sequence
from dataclasses import replace

from ruvcheck.core.records import Change, Remark
from ruvcheck.report.alarms import alarms
from ruvcheck.report.comparison_result import Comparison
from ruvcheck.report.kinds import kind_text
from ruvcheck.report.result import EndpointResult
from ruvcheck.report.terminal.columns import drawn, width_of
from ruvcheck.report.terminal.screen import STATUS_STYLES, Screen
from ruvcheck.report.terminal.stratum_table import label_column, mean_column, ratio_column, rows_of

_FATES = {"cured": "clear", "unsettled": "caution", "remaining": "finding", "new": "finding"}


def side_by_side(comparison: Comparison, screen: Screen, verbose: bool = False) -> str:
    lines = alarm_lines(comparison, screen)
    for endpoints in zip(*(result.endpoints for result in comparison.results), strict=True):
        first = endpoints[0]
        lines += [""] * bool(lines)
        if len(comparison.results[0].endpoints) > 1:
            lines += screen.wrap(f"Endpoint {first.name}", "strong")
        for name, endpoint in zip(comparison.names, endpoints, strict=True):
            lines += (
                screen.wrap(f"{name} has {endpoint.error_model}.", "faint") if endpoint.error_model else []
            )
        lines += screen.wrap(f"{comparison.names[0]}: {first.verdict}", STATUS_STYLES[first.status])
        changes = [change for change in comparison.changes if change.endpoint == first.name]
        for change, endpoint in zip(changes, endpoints[1:], strict=True):
            lines += _change(change, endpoint, first, screen, verbose)
        lines += ["", *strata_abreast(comparison.names, endpoints, screen)]
    return "\n".join(lines)


def alarm_lines(comparison: Comparison, screen: Screen) -> list[str]:
    lines = [line for note in comparison.notes for line in screen.wrap(note, "caution", lead="!! ")]
    for name, result in zip(comparison.names, comparison.results, strict=True):
        raised = (
            alarm for endpoint in result.endpoints for alarm in alarms(replace(endpoint, no_replay=None))
        )
        for _, message in dict.fromkeys(raised):
            lines += screen.wrap(f"{name}: {message}", "caution", lead="!! ")
    return lines


def _change(
    change: Change, endpoint: EndpointResult, first: EndpointResult, screen: Screen, verbose: bool
) -> list[str]:
    verdict = f" {endpoint.verdict}" * (endpoint.status != "undecided")
    lines = screen.wrap(change.message + verdict, STATUS_STYLES[endpoint.status])
    for fate, style in _FATES.items():
        findings: Sequence[Remark] = getattr(change, fate)
        texts = [finding.message for finding in findings] if verbose else [_in_short(findings, first)]
        for place, text in enumerate(filter(None, texts)):
            head, *rest = screen.wrap(text, lead=f"  {'' if place else fate:<11}")
            lines += [head if place else head.replace(fate, screen.paint(fate, style), 1), *rest]
    if endpoint.next_steps:
        lines += screen.wrap(endpoint.next_steps[0], lead=f"  {'next':<11}")
    return lines


def _in_short(findings: Sequence[Remark], first: EndpointResult) -> str:
    places: dict[str, list[str]] = {}
    for finding in findings:
        located = finding.stratum is not None and len(first.strata) > 1
        places.setdefault(finding.kind, []).extend([first.strata[finding.stratum or 0].label] * located)
    return "; ".join(kind_text(kind) + f" ({', '.join(at)})" * bool(at) for kind, at in places.items())


def strata_abreast(names: Sequence[str], endpoints: Sequence[EndpointResult], screen: Screen) -> list[str]:
    """As many runs abreast as the screen holds, and the rest below."""
    labels = label_column(endpoints[0], rows_of(endpoints[0]), screen)
    blocks = [[labels]]
    for name, endpoint in zip(names, endpoints, strict=True):
        rows = rows_of(endpoint)
        run = [
            mean_column(rows, name, endpoint.traits.raw),
            ratio_column(rows, "variance ratio", name),
        ]
        if len(blocks[-1]) > 1 and width_of([*blocks[-1], *run], screen) > screen.width:
            blocks.append([labels])
        blocks[-1] += run
    references = " and ".join(dict.fromkeys(endpoint.reference for endpoint in endpoints))
    legend = f"Reference: {references}. Ratio: observed over model, with 95% interval. * finding."
    return [
        *(line for block in blocks for line in [*drawn(block, screen), ""]),
        *screen.wrap(legend, "faint"),
    ]
