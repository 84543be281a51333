"""A batch's table in the terminal."""

from collections import Counter
from typing import Any

from ruvcheck.core.prose import counted
from ruvcheck.report.batch_result import Batch
from ruvcheck.report.kinds import kinds_text
from ruvcheck.report.terminal.columns import Column, Styled, drawn, width_of
from ruvcheck.report.terminal.screen import STATUS_STYLES, Screen

_MOST_ROWS = 60
_MOST_ERRORS = 10
_SHORT = {
    "variance_underestimated": "variance",
    "variance_overestimated": "variance",
    "variance_trend": "trend",
    "mean_offset": "mean",
    "time_variance": "time",
    "group_variance": "groups",
    "subject_variance": "subjects",
    "autocorrelation": "correlation",
    "heavy_tails": "tails",
}
_STATES = {
    "findings": "with findings",
    "alarm": "under an alarm",
    "clear": "clear",
    "undecided": "undecided",
    "error": "with an error",
}


def overview(batch: Batch, screen: Screen, verbose: bool = False) -> str:
    """The tally comes last, to stay in view. A table that is too long keeps the rows that need a look."""
    rows = batch.rows
    most_rows, most_errors = (None, None) if verbose else (_MOST_ROWS, _MOST_ERRORS)
    shown = sorted(sorted(range(len(rows)), key=lambda index: rows[index]["status"] == "clear")[:most_rows])
    several = {run.path for run in batch.runs if len(run.rows) > 1}
    lines = _table([rows[index] for index in shown], several, screen, verbose)
    failed = [run for run in batch.runs if run.error]
    lines += [""] * bool(failed)
    for run in failed[:most_errors]:
        error = run.error or ""
        lines += screen.wrap(error if error.startswith(run.path) else f"{run.path}: {error}", lead="!! ")
    lines += ["", *screen.wrap(_tally(batch), "strong")]
    if counts := Counter(kind for row in rows for kind in set(row["findings"])):
        lines += screen.wrap(kinds_text(sorted(counts.elements())), lead="Found: ")
    if len(shown) < len(rows) or len(failed[:most_errors]) < len(failed):
        lines += screen.wrap("Some rows are not shown: use --verbose, --csv or --html for all.", "faint")
    return "\n".join(lines)


def _table(rows: list[dict[str, Any]], several: set[str], screen: Screen, verbose: bool) -> list[str]:
    def counts(name: str) -> list[str]:
        return ["" if row[name] is None else f"{row[name]:,}" for row in rows]

    names = [row["path"] + f" [{row['endpoint']}]" * (row["path"] in several) for row in rows]
    table = [
        Column(
            "run", [name if verbose else screen.clip(name, screen.width * 2 // 5) for name in names], side="<"
        ),
        Column("obs", counts("n_observations")),
        Column("subj", counts("n_subjects")),
        Column("reference", [row["reference"] or "" for row in rows], side="<"),
    ]
    room = None if verbose else max(screen.width - width_of(table, screen) - 1, 12)
    lines = drawn([*table, Column("findings", [_outcome(row, room) for row in rows], side="<")], screen)
    body = zip(rows, lines[len(lines) - len(rows) :], strict=True)
    return lines[: -len(rows)] + [part for row, line in body for part in (line, *_reasons(row, screen))]


def _reasons(row: dict[str, Any], screen: Screen) -> list[str]:
    """What decides a row's verdict, to stand under it."""
    lines = screen.wrap("; ".join(row["alarms"]), "caution", lead="  !! ")
    if row["status"] == "undecided":
        lines += screen.wrap(row["verdict"], "faint", lead="     ")
    return lines + screen.wrap("; ".join(row["deciding"]), "faint", lead="     ")


def _outcome(row: dict[str, Any], room: int | None) -> Styled:
    words = list(dict.fromkeys(_SHORT.get(kind, kind) for kind in row["findings"]))
    alarms = ["ALARM"] * bool(row["alarms"])
    words = [*alarms, *words] or [{"clear": "none"}.get(row["status"], row["status"])]
    texts = [
        ", ".join(words[:kept]) + f" +{len(words) - kept}" * (kept < len(words))
        for kept in range(len(words), 0, -1)
    ]
    text = next((text for text in texts if room is None or len(text) <= room), texts[-1])
    return Styled(text, "alarm" if alarms or row["error"] else STATUS_STYLES[row["status"]])


def _tally(batch: Batch) -> str:
    states = Counter(
        min(
            (row["status"] for row in run.rows),
            key=["findings", "alarm", "undecided", "clear", "error"].index,
        )
        for run in batch.runs
    )
    tally = ", ".join(f"{states[state]:,} {text}" for state, text in _STATES.items() if states[state])
    reused = sum(run.reused for run in batch.runs)
    return (
        f"{counted(len(batch.runs), 'run')}: {tally}."
        + f" {reused:,} unchanged and not checked again." * bool(reused)
    )
