"""The tables that a report prints."""

from collections.abc import Iterable, Iterator, Sequence

from ruvcheck.core import prose
from ruvcheck.core.records import WEIGHTINGS, Group, Influence, Level, Summary
from ruvcheck.report.data_frames import summaries
from ruvcheck.report.documents.blocks import Cell, Table
from ruvcheck.report.figures.judged import is_finding
from ruvcheck.report.kinds import capitalised, kind_text
from ruvcheck.report.result import EndpointResult, Result
from ruvcheck.report.wording.candidates import gain, standing

Row = dict[str, str | Cell]
MISSING = "–"
_SUMMARY = (
    "Obs.",
    "Subjects",
    "Censored",
    "Mean",
    "Variance",
    "SD",
    "Expected",
    "Offset (95%)",
    "Ratio (95%)",
)
_MOST_SUBJECTS = 10


def table(
    title: str,
    columns: dict[str, str],
    rows: Iterable[Row],
    caption: str = "",
    weighting: str | None = None,
) -> Table:
    """`columns` maps each heading to its letter of alignment. Columns that are empty are left out."""
    cells = [{name: c if isinstance(c, Cell) else Cell(c) for name, c in row.items()} for row in rows]
    empty = Cell(MISSING)
    kept = [name for name in columns if any(row.get(name, empty).text not in (MISSING, "") for row in cells)]
    return Table(
        title=title,
        caption=caption,
        header=tuple(kept),
        rows=tuple(tuple(row.get(name, empty) for name in kept) for row in cells),
        align="".join(columns[name] for name in kept),
        weighting=weighting,
    )


def number(value: float | None, raw: bool = False, sign: bool = False) -> str:
    if value is None:
        return MISSING
    return prose.figure(value) if raw else prose.signed(value) if sign else prose.times(value)


def judged(endpoint: EndpointResult, summary: Summary, measure: str, marked: bool) -> Cell:
    """An "offset" or a "ratio" with its interval, strong where it is a finding."""
    size, sign = getattr(summary, measure), measure == "offset"
    if size is None:
        return Cell(MISSING)
    text = number(size.estimate, sign=sign)
    if size.low is not None and size.high is not None:
        text += f" ({number(size.low, sign=sign)}, {number(size.high, sign=sign)})"
    return Cell(text, marked and is_finding(endpoint, summary, measure))


def labelled(whole: EndpointResult | Level) -> list[tuple[str, Group]]:
    strata: list[tuple[str, Group]] = [(stratum.label, stratum) for stratum in whole.strata]
    return [*(strata if len(strata) > 1 else []), ("All", whole.overall)]


def summary_tables(
    endpoint: EndpointResult, title: str, heading: str, groups: Sequence[tuple[str, Group]]
) -> Iterator[Table]:
    """One table for each weighting."""
    for weighting in summaries(endpoint.overall):
        rows = [{heading: label, **summary_row(endpoint, group, weighting)} for label, group in groups]
        yield summary_table(endpoint, title, {heading: "t"}, rows, weighting)


def summary_table(
    endpoint: EndpointResult, title: str, leading: dict[str, str], rows: Sequence[Row], weighting: str
) -> Table:
    sentences = [f"For {WEIGHTINGS[weighting]}.", "Raw residuals keep their units and have no target."]
    if endpoint.traits.has_target:
        sentences[1:] = [
            "Mean, variance and SD are of the residuals as they stand, to be set beside 0 and 1.",
            *["Expected are the mean and variance of a correct model."] * (endpoint.traits.replayed),
            "Offset and variance ratio are against the reference.",
        ]
    if any(isinstance(cell, Cell) and cell.strong for row in rows for cell in row.values()):
        sentences.append("Findings are in bold.")
    return table(title, leading | dict.fromkeys(_SUMMARY, "r"), rows, " ".join(sentences), weighting)


def summary_row(endpoint: EndpointResult, group: Group, weighting: str) -> Row:
    summary, marked = getattr(group, weighting), weighting == "observation"
    raw = endpoint.traits.raw
    row: Row = {"Obs.": f"{group.n_observations:,}", "Subjects": f"{group.n_subjects:,}"}
    if group.censored_share >= 0.005:
        row["Censored"] = f"{group.censored_share:.0%}"
    if summary is None:
        return row
    if endpoint.traits.replayed and (expected := summary.expected):
        row["Expected"] = f"{number(expected.mean, sign=True)}, {number(expected.variance)}"
    return row | {
        "Mean": number(summary.mean, raw, sign=True),
        "Variance": number(summary.variance, raw),
        "SD": number(summary.sd, raw),
        "Offset (95%)": judged(endpoint, summary, "offset", marked),
        "Ratio (95%)": judged(endpoint, summary, "ratio", marked),
    }


def weightings(endpoint: EndpointResult) -> Table:
    raw, whole = endpoint.traits.raw, endpoint.overall
    fields = {"Variance": "variance", "Mean square": "mean_square", "Mean absolute": "mean_abs", "RMS": "rms"}
    fields["Mean of RMS"] = "mean_rms"
    rows: list[Row] = [
        {
            "Weighting": name.capitalize(),
            "Describes": WEIGHTINGS[name],
            "Mean": number(summary.mean, raw, sign=True),
            **{heading: number(getattr(summary, field), raw) for heading, field in fields.items()},
        }
        for name, summary in summaries(whole).items()
    ]
    caption = (
        "RMS is the root of the mean square; the last column averages the subjects' own RMS values. "
        f"Of the pooled sum of squares, {prose.figure(whole.ss_within)} lies within subjects and "
        f"{prose.figure(whole.ss_between)} between their means."
    )
    columns = {"Weighting": "l", "Describes": "t", **dict.fromkeys(["Mean", *fields], "r")}
    return table("All residuals under each weighting", columns, rows, caption)


def weighted_strata(endpoint: EndpointResult) -> Iterator[Table]:
    raw, rows = endpoint.traits.raw, []
    for stratum in endpoint.strata:
        row: Row = {"Stratum": stratum.label}
        for field in ("mean", "variance"):
            for name, summary in summaries(stratum).items():
                row[f"{field.capitalize()}, {name}"] = number(getattr(summary, field), raw, field == "mean")
        rows.append(row)
    if len(rows) > 1:
        columns = {name: "t" if name == "Stratum" else "r" for row in rows for name in row}
        yield table("The strata under each weighting", columns, rows, "Of the residuals as they stand.")


def influence(endpoint: EndpointResult) -> Iterator[Table]:
    raw, rows = endpoint.traits.raw, []
    for stratum in endpoint.strata:
        own = stratum.observation
        pairs = (("Observation", stratum.influential_observation), ("Subject", stratum.influential_subject))
        for what, who in pairs:
            if who is not None:
                means = (number(mean, raw, sign=True) for mean in (own.mean, who.without.mean))
                variances = (number(variance, raw) for variance in (own.variance, who.without.variance))
                rows.append(
                    {"Stratum": stratum.label if what == "Observation" else "", "Left out": what}
                    | _place(who, raw)
                    | {"Mean": " → ".join(means), "Variance": " → ".join(variances)}
                )
    if rows:
        columns = {"Stratum": "t", "Left out": "l", "ID": "l"}
        columns |= dict.fromkeys(("Time", "Row", "Residual", "Mean", "Variance"), "r")
        caption = (
            "The stratum's mean and variance with, and then without, each one. Rows count from 1 among the "
            "source's data rows. For a subject, the row is that of its most extreme residual in the stratum."
        )
        yield table("The most influential observation and subject of each stratum", columns, rows, caption)


def _place(who: Influence, raw: bool) -> Row:
    time = MISSING if who.time is None else f"{who.time:.7g}"
    return {"ID": who.subject, "Time": time, "Row": str(who.row), "Residual": number(who.z, raw, sign=True)}


def candidates(endpoint: EndpointResult) -> Table:
    rows: list[Row] = [
        {
            "Candidate": Cell(capitalised(one.label), one.supported),
            "Gain": Cell(gain(one.gain), one.supported),
            "Added parameters": str(one.df),
            "Estimates": one.estimates,
            "Outcome": standing(one),
            "Explains": ", ".join(map(kind_text, one.explains)),
        }
        for one in endpoint.candidates
    ]
    columns = {
        "Candidate": "t",
        "Gain": "r",
        "Added parameters": "r",
        "Estimates": "t",
        "Outcome": "l",
        "Explains": "t",
    }
    caption = (
        "Each is one change to the present error model. The gain is the fall in −2 log-likelihood, with the "
        "error parameters and the distribution of the random effects estimated again. The order allows for "
        "added parameters, and for the search for a cut or a column. Supported candidates are in bold."
    )
    return table("Other error models, best first", columns, rows, caption)


def checks(endpoint: EndpointResult) -> Table:
    rows: list[Row] = [
        {
            "Check": capitalised(check.name),
            "Outcome": Cell(check.outcome, check.outcome in ("finding", "caution")),
            "Detail": check.detail,
        }
        for check in endpoint.checks
    ]
    return table("Every check, and what came of it", {"Check": "l", "Outcome": "l", "Detail": "t"}, rows)


def subjects(endpoint: EndpointResult) -> Table:
    raw, frame = endpoint.traits.raw, endpoint.subjects
    largest = frame.sort("rms", descending=True, nulls_last=True, maintain_order=True).head(_MOST_SUBJECTS)
    fields = {"Variance": "variance", "Mean absolute": "mean_abs", "RMS": "rms"}
    rows: list[Row] = [
        {
            "Subject": row["subject"],
            "Observations": f"{row['n_observations']:,}",
            "Mean": number(row["mean"], raw, sign=True),
            **{heading: number(row[field], raw) for heading, field in fields.items()},
        }
        for row in largest.iter_rows(named=True)
    ]
    columns = {"Subject": "t", **dict.fromkeys(["Observations", "Mean", *fields], "r")}
    if len(frame) <= _MOST_SUBJECTS:
        return table("Subjects, by RMS", columns, rows)
    caption = f"The exported table, subjects.csv, holds all {len(frame):,}."
    return table(f"The {_MOST_SUBJECTS} subjects with the largest RMS", columns, rows, caption)


def account(endpoint: EndpointResult) -> Table:
    counts = {"In the summaries": endpoint.n_observations}
    counts |= {f"Left out: {reason}": count for reason, count in endpoint.excluded.items()}
    counts |= {"Total": sum(counts.values())} if endpoint.excluded else {}
    rows: list[Row] = [{"Rows": name, "Count": f"{n:,}"} for name, n in counts.items()]
    return table("What became of each row", {"Rows": "t", "Count": "r"}, rows)


def inputs(results: Sequence[Result]) -> Iterator[Table]:
    files = {source.path: source.sha256 for result in results for source in result.inputs}
    if files:
        rows: list[Row] = [{"File": path, "SHA-256": digest or MISSING} for path, digest in files.items()]
        yield table("Input files", {"File": "t", "SHA-256": "c"}, rows)
