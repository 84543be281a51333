"""The index page of a batch."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from ruvcheck.core.prose import counted
from ruvcheck.report.documents.blocks import STATUS, Block, Cell, Paragraph, Report
from ruvcheck.report.documents.tabular import MISSING, Row, table
from ruvcheck.report.kinds import kind_text

_COLUMNS = {"Run": "t", "Outcome": "l", "Reference": "l", "Obs.": "r", "Subjects": "r", "Verdict": "t"}


def describe(rows: Sequence[Mapping[str, Any]]) -> Report:
    """`rows` are those of `Batch.rows`."""
    endpoints = Counter(row["path"] for row in rows)
    tally = " · ".join(f"{name}: {count:,}" for name, count in Counter(map(_outcome, rows)).items())
    blocks: list[Block] = [Paragraph(tally + ", counting each endpoint" * (len(rows) > len(endpoints)))]
    if kinds := Counter(kind for row in rows for kind in dict.fromkeys(row["findings"])):
        counts: list[Row] = [
            {"Finding": kind_text(kind), "Endpoints": f"{count:,}"} for kind, count in kinds.most_common()
        ]
        blocks.append(table("How often each finding was made", {"Finding": "t", "Endpoints": "r"}, counts))
    folder = _shared_folder(list(endpoints))
    listed = (_row(row, folder, endpoints[row["path"]] > 1) for row in rows)
    blocks.append(table("Every run", _COLUMNS, listed, f"Paths start from {folder}" * bool(folder)))
    return Report.of("Residual error model checks", f"Batch of {counted(len(endpoints), 'run')}", blocks)


def _shared_folder(paths: list[str]) -> str:
    """With its last separator, or empty."""
    start = os.path.commonprefix(paths)  # noqa: RUF071 (commonpath refuses mixed drives)
    return start[: start.rfind(os.sep) + 1]


def _outcome(row: Mapping[str, Any]) -> str:
    return "Error" if row["error"] else STATUS[row["status"]]


def _verdict(row: Mapping[str, Any]) -> str:
    if row["error"]:
        return row["error"].removeprefix(f"{row['path']}: ")
    parts = (("Alarm", row["other_alarms"]), ("Cautions", row["caveats"]))
    return " ".join([row["verdict"], *(f"{title}: {'; '.join(texts)}." for title, texts in parts if texts)])


def _row(row: Mapping[str, Any], folder: str, among_several: bool) -> Row:
    # Quoted, a file's name can be taken neither for a scheme nor for a fragment.
    link = row["report"] and quote(row["report"], errors="replace")
    counts = {"Obs.": row["n_observations"], "Subjects": row["n_subjects"]}
    return {
        "Run": Cell(row["path"].removeprefix(folder) + f" [{row['endpoint']}]" * among_several, link=link),
        "Outcome": Cell(_outcome(row), bool(row["error"] or row["findings"] or row["alarms"])),
        "Reference": row["reference"] or MISSING,
        **{name: MISSING if count is None else f"{count:,}" for name, count in counts.items()},
        "Verdict": _verdict(row),
    }
