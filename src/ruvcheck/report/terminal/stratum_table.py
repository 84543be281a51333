"""An endpoint's strata as a table for the terminal."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

from ruvcheck.core.prose import figure, signed, times
from ruvcheck.core.records import Contender, Group, Interval, Moments, Summary
from ruvcheck.report.result import EndpointResult
from ruvcheck.report.terminal.columns import Column, Styled, drawn
from ruvcheck.report.terminal.screen import Screen
from ruvcheck.report.wording.candidates import gain, standing

MARK = "*"
_LABEL_WIDTH = 24
_SPREAD = {"variance_underestimated", "variance_overestimated", "group_variance"}
_SUMMARIES = {
    "mean": "mean",
    "variance": "var",
    "sd": "SD",
    "mean_square": "MS",
    "mean_abs": "|z|",
    "rms": "RMS",
}


@dataclass(frozen=True)
class Row:
    label: str
    group: Group
    kinds: frozenset[str] = frozenset()
    """Of the findings here."""


def rows_of(endpoint: EndpointResult, groups: int = 0) -> list[Row]:
    """The strata, the whole, and so many of the `by` groups, those furthest from the model first."""

    def kinds(index: int | None) -> frozenset[str]:
        here = [finding for finding in endpoint.findings if finding.stratum == index and finding.marked]
        return frozenset(f.kind for f in here if f.period is None and f.group is None)

    rows = [
        Row(stratum.label.removeprefix(f"{endpoint.stratified_by} "), stratum, kinds(index))
        for index, stratum in enumerate(endpoint.strata)
    ]
    whole = Row("all", endpoint.overall, kinds(None) | (kinds(0) if len(rows) == 1 else frozenset()))
    found = {finding.group: frozenset([finding.kind]) for finding in endpoint.findings}
    levels = [
        Row(f"{endpoint.grouped_by} {g.name}", g.overall, found.get(g.name, frozenset()))
        for g in endpoint.groups
    ]
    furthest = {row.label for row in sorted(levels, key=_distance, reverse=True)[:groups]}
    return [*(rows if len(rows) > 1 else ()), whole, *(row for row in levels if row.label in furthest)]


def _distance(row: Row) -> float:
    ratio = row.group.observation.ratio
    return max(ratio.estimate, 1 / max(ratio.estimate, 1e-9)) if ratio else 0


def _number(value: float | None) -> str:
    return "-" if value is None else times(value)


def _mean_text(value: float | None, raw: bool) -> str:
    return "-" if value is None else f"{value:+.3g}" if raw else signed(value)


def _ratio_text(ratio: Interval | None) -> str:
    if ratio is None:
        return "-"
    estimate, low, high = (
        "" if end is None else f"{end:.2f}" if abs(end) < 10 else figure(end) for end in astuple(ratio)
    )
    return f"{estimate} ({low}, {high})" if low and high else estimate


def _marked(text: str, found: bool) -> Styled:
    return Styled(text + MARK, "finding") if found else Styled(text + " ")


def label_column(endpoint: EndpointResult, rows: list[Row], screen: Screen) -> Column:
    axis = screen.clip(endpoint.stratified_by or "", 14) if len(endpoint.strata) > 1 else ""
    return Column(axis, [screen.clip(row.label, _LABEL_WIDTH) for row in rows], side="<")


def mean_column(rows: list[Row], over: str, raw: bool) -> Column:
    cells = [_marked(_mean_text(row.group.observation.mean, raw), "mean_offset" in row.kinds) for row in rows]
    return Column("mean ", cells, over)


def ratio_column(rows: list[Row], head: str, over: str) -> Column:
    cells = [_marked(_ratio_text(row.group.observation.ratio), bool(row.kinds & _SPREAD)) for row in rows]
    return Column(head, cells, over, side="<")


def strata_table(endpoint: EndpointResult, screen: Screen, groups: int) -> list[str]:
    rows = rows_of(endpoint, groups)
    seen = [row.group.observation for row in rows]
    raw = endpoint.traits.raw
    table = [
        label_column(endpoint, rows, screen),
        Column("obs", [f"{row.group.n_observations:,}" for row in rows]),
        Column("subj", [f"{row.group.n_subjects:,}" for row in rows], spare=1),
        mean_column(rows, "observed", raw),
        Column("var", [_number(summary.variance) for summary in seen], "observed"),
    ]
    if endpoint.traits.replayed:
        table += _moments([summary.expected for summary in seen], "expected", raw, spare=2)
    if any(summary.ratio for summary in seen):
        table.append(ratio_column(rows, "(95% interval)", "variance ratio"))
    # Weights that the user gave outrank the weighting that always comes.
    table += _moments([row.group.subject for row in rows], "by subject", raw, spare=4)
    if endpoint.overall.custom:
        table += _moments([row.group.custom for row in rows], "weighted", raw, spare=3)
    return drawn(table, screen)


def periods_table(endpoint: EndpointResult, screen: Screen) -> list[str]:
    """The stretches of time that the verdict speaks of, which the strata cannot show."""
    cause = endpoint.cause
    found = {
        (finding.period, finding.kind)
        for finding in endpoint.findings
        if not endpoint.is_explained(finding) or (cause and cause.is_shown_by(finding, endpoint.periods))
    }
    shown = [(i, p) for i, p in enumerate(endpoint.periods) if any(index == i for index, _ in found)]
    spans = [f"{p.axis} {' to '.join(map(figure, sorted({p.first, p.last})))}" for _, p in shown]
    offsets = [
        _marked(_mean_text(p.offset.estimate if p.offset else None, False), (i, "mean_offset") in found)
        for i, p in shown
    ]
    ratios = [_marked(_ratio_text(p.ratio), (i, "time_variance") in found) for i, p in shown]
    table = [
        Column("", spans, side="<"),
        Column("obs", [f"{period.n_observations:,}" for _, period in shown]),
        Column("offset ", offsets),
        Column("variance ratio", ratios, side="<"),
    ]
    return drawn(table, screen) if shown else []


def candidates_table(candidates: Sequence[Contender], screen: Screen) -> list[str]:
    table = [
        Column("candidate", [screen.clip(one.label, 44) for one in candidates], side="<"),
        Column("gain ", [_marked(gain(one.gain), one.supported) for one in candidates]),
        Column("df", [str(one.df) for one in candidates], spare=1),
        Column("estimates", [screen.clip(one.estimates, 44) for one in candidates], side="<", spare=2),
        Column("", [standing(one) for one in candidates], side="<", spare=3),
    ]
    return drawn(table, screen)


def _moments(parts: Sequence[Moments | Summary | None], over: str, raw: bool, spare: int) -> list[Column]:
    return [
        Column("mean", [_mean_text(part.mean if part else None, raw) for part in parts], over, spare),
        Column("var", [_number(part.variance if part else None) for part in parts], over, spare),
    ]


def weighting_table(endpoint: EndpointResult, screen: Screen, weighting: str) -> list[str]:
    """Every summary under one weighting."""
    rows = rows_of(endpoint, len(endpoint.groups))
    summaries = [getattr(row.group, weighting) for row in rows]
    table = [label_column(endpoint, rows, screen)]
    table += [
        Column(head, [_number(getattr(summary, name, None)) for summary in summaries])
        for name, head in _SUMMARIES.items()
    ]
    ratios = [_ratio_text(getattr(summary, "ratio", None)) for summary in summaries]
    return drawn([*table, Column("ratio (95% interval)", ratios, side="<")], screen)
