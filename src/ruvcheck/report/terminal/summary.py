"""The summary in the terminal: the verdict, the strata, and how far to trust them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from ruvcheck.core.prose import counted
from ruvcheck.core.records import MAIN_KINDS, WEIGHTINGS, Remark
from ruvcheck.report.alarms import alarms, briefs, deciding_cautions, other_advice, other_cautions
from ruvcheck.report.kinds import capitalised
from ruvcheck.report.result import EndpointResult, Result
from ruvcheck.report.terminal.screen import STATUS_STYLES, Part, Screen, fitted
from ruvcheck.report.terminal.stratum_table import (
    MARK,
    candidates_table,
    periods_table,
    strata_table,
    weighting_table,
)
from ruvcheck.report.wording.reference import shrinkage

SCREEN_LINES = 23
"""With the prompt, 24."""
MOST_LINES = 32
_NEEDED = 2
"""Parts ranked under this may run past one screen, up to MOST_LINES."""
_MOST_GROUPS, _MOST_CANDIDATES = 5, 3
_MOST_TABLES = 2
_TOPICS = ("endpoint", "finding", "next step", "caution", "note", "group")
_REFERENCES = {
    "replay": "simulated studies",
    "draws": "targets 0 and 1",
    "table": "allows for shrinkage",
    "bound": "only excess spread shows",
    "unit": "targets 0 and 1",
    "none": "raw residuals have no target",
}


def summary(result: Result, screen: Screen, verbose: bool = False, footer: int = 0) -> str:
    """One screen, less `footer` lines, which says what it leaves out; or everything."""
    parts = [*_alarms(result, screen)]
    for index, endpoint in enumerate(result.endpoints):
        # Past a few endpoints, even their verdicts compete for the screen.
        rank = 0 if index < _MOST_TABLES else 0.1 if endpoint.findings else 0.2
        head = [*[""] * (index > 0), *_head(result, endpoint, screen, verbose)]
        parts.append(Part(head, rank, "endpoint"))
        if verbose or len(result.endpoints) <= _MOST_TABLES:
            parts += [*_findings(endpoint, screen, verbose), *_strata(result, endpoint, screen, verbose)]
            parts += _trust(result, endpoint, screen, verbose)
        elif deciding := briefs(deciding_cautions(endpoint)):
            parts.append(
                Part(screen.wrap("; ".join(deciding) + ".", "caution", "Cautions: ", 2), 0.3, "caution")
            )
        if verbose:
            parts.append(Part(_details(endpoint, screen)))
    parts += [Part(screen.wrap(note, lead="Note: "), 2.6, "note") for note in result.notes]
    if verbose:
        return "\n".join(line for part in parts for line in part.lines)
    height = SCREEN_LINES if len(result.endpoints) == 1 else MOST_LINES
    spare = footer + 1
    lines, gone = fitted(parts, {_NEEDED: MOST_LINES - spare, math.inf: height - spare})
    return "\n".join([*lines, *screen.wrap(_pointer(result, gone), "faint")])


def code(result: Result, screen: Screen) -> str:
    """The suggestions' code alone. It is not wrapped, as it is to be pasted."""
    blocks = []
    for endpoint in result.endpoints:
        none = f"No error model is suggested. {endpoint.verdict}"
        message = endpoint.suggestion.message if endpoint.suggestion else none
        message = f"{capitalised(cause.label)}: {cause.estimates}." if (cause := endpoint.cause) else message
        name = f"Endpoint {endpoint.name}: " * (len(result.endpoints) > 1)
        blocks.append("\n".join([*screen.wrap(name + message, "strong"), *_code(endpoint, screen)]))
    return "\n\n".join(blocks)


def _alarms(result: Result, screen: Screen) -> Iterator[Part]:
    """Each once, though several endpoints may raise it."""
    titles = {message: title.upper() for endpoint in result.endpoints for title, message in alarms(endpoint)}
    seen: set[str] = set()
    for message, title in titles.items():
        first, *rest = screen.wrap(f"{title}: {message}", lead="!! ", most=6)
        banner = first.replace(f"!! {title}:", screen.paint(f"!! {title}:", "alarm"), 1)
        yield Part([banner, *rest], 0.5 * (title in seen or len(seen) > 1), "caution")
        seen.add(title)


def _head(result: Result, endpoint: EndpointResult, screen: Screen, verbose: bool) -> list[str]:
    program = f" ({result.program})" * (result.program != "table")
    name = f", endpoint {screen.clip(endpoint.name, 24)}" * (len(result.endpoints) > 1)
    size = f": {counted(endpoint.n_observations, 'observation')}, {counted(endpoint.n_subjects, 'subject')}"
    run = screen.clip(result.name, max(screen.width - len(program + name + size), 20))
    stated = result.estimation and endpoint is result.endpoints[0]
    return [
        *screen.wrap(run + program + name + size, "faint"),
        *(screen.wrap(f"Estimates: {result.estimation}", "faint") if stated else []),
        *screen.wrap(endpoint.verdict, STATUS_STYLES[endpoint.status], most=None if verbose else 6),
    ]


def _by_weight(findings: Sequence[Remark]) -> list[Remark]:
    """The strongest of each kind before the second of any, and spread and mean before the patterns."""

    def strength(finding: Remark) -> float:
        size = finding.size.estimate if finding.size else 0
        return abs(math.log(max(size, 1e-9))) if finding.kind.endswith("estimated") else abs(size)

    turns: Counter[str] = Counter()
    keyed = []
    for finding in sorted(findings, key=strength, reverse=True):
        order = MAIN_KINDS.index(finding.kind) if finding.kind in MAIN_KINDS else len(MAIN_KINDS)
        keyed.append(((turns[finding.kind], order, findings.index(finding)), finding))
        turns[finding.kind] += 1
    return [finding for _, finding in sorted(keyed, key=lambda pair: pair[0])]


def _findings(endpoint: EndpointResult, screen: Screen, verbose: bool) -> Iterator[Part]:
    """Those that the cause explains stand under it, and give way first."""
    if endpoint.cause:
        top = endpoint.candidates[: None if verbose else _MOST_CANDIDATES]
        heading, best, *others = candidates_table([one for one in top if verbose or one.gain > 0], screen)
        yield Part([heading, best], 0.4)
        yield from (Part([line], _NEEDED + place / 100) for place, line in enumerate(others))
    findings = [f for f in _by_weight(endpoint.findings) if f.marked or not endpoint.is_explained(f)]
    for place, finding in enumerate(filter(endpoint.is_explained, findings)):
        yield Part(screen.wrap(finding.message, lead="    - "), 2.2 + 0.8 * place, "finding")
    for place, finding in enumerate(f for f in findings if not endpoint.is_explained(f)):
        lines = screen.wrap(finding.message, lead=f"  {MARK} ")
        yield Part(lines, (1.2, 2.2)[place] if place < 2 else 3 + place / 10, "finding")
    for place, step in enumerate(endpoint.next_steps):
        lines = screen.wrap(step, "" if place else "strong", lead="      " if place else "Next: ")
        later = (2.1 if endpoint.cause else 3.15) + place / 10
        yield Part(lines, later if place else 0, "next step")
    if endpoint.allowed:
        yield Part(screen.wrap(endpoint.allowed), 1.2)
    if verbose and endpoint.candidates and not endpoint.cause:
        yield Part(["", *candidates_table(endpoint.candidates, screen)])
    if verbose and not endpoint.cause and endpoint.suggestion and (other := endpoint.suggestion.alternative):
        yield Part(screen.wrap(f"An alternative is the {other.form} model, {other.formula}.", lead=" " * 6))


def _strata(result: Result, endpoint: EndpointResult, screen: Screen, verbose: bool) -> Iterator[Part]:
    groups = len(endpoint.groups) if verbose else _MOST_GROUPS // len(result.endpoints)
    table = strata_table(endpoint, screen, groups)
    margin = Part([""] * (verbose or len(result.endpoints) == 1), 2.1)
    yield from (margin, Part(table), Part(periods_table(endpoint, screen), 0.4), margin)
    # Too tall for any screen, so that the pointer counts them.
    for _ in endpoint.groups[groups:]:
        yield Part([""] * MOST_LINES, 9, "group")


def _trust(result: Result, endpoint: EndpointResult, screen: Screen, verbose: bool) -> Iterator[Part]:
    gloss = f"{endpoint.replay.replicates} replicates" if endpoint.replay else _REFERENCES[endpoint.reference]
    reference = f"Reference: {endpoint.reference} ({gloss})."
    left_out = ", ".join(f"{count:,} {reason}" for reason, count in endpoint.excluded.items())
    reference += f" Rows left out: {left_out}." * bool(left_out)
    legend = f" {MARK} marks a finding." * bool(endpoint.findings)
    yield Part(min(screen.wrap(reference + legend), screen.wrap(reference), key=len))
    if verbose:
        yield Part(screen.wrap(f"{endpoint.method} Residuals come from {endpoint.residual_source}."))
    if endpoint.shrinkage:
        yield Part(screen.wrap(shrinkage(endpoint.shrinkage)), 1.6)
    cautions, most = other_cautions(endpoint), None if verbose else 4 - min(len(result.endpoints), 2)
    if cautions:
        yield Part(screen.wrap("; ".join(briefs(cautions)) + ".", "caution", lead="Cautions: ", most=most))
    turns: Counter[str] = Counter()
    for caution in sorted(cautions, key=lambda c: [other.kind for other in cautions].index(c.kind)):
        rank = 2.3 + len(turns) / 3 + 2 * turns[caution.kind]
        turns[caution.kind] += 1
        yield Part(screen.wrap(caution.message, lead="  ! "), rank, "caution")
    for place, note in enumerate(endpoint.notes):
        yield Part(screen.wrap(note, lead="Note: "), 2.5 if place else 1.5, "note")
    if advice := other_advice(endpoint):
        yield Part(screen.wrap(advice), 1.4)


def _pointer(result: Result, gone: list[str]) -> str:
    missing = ", ".join(counted(gone.count(topic), topic) for topic in _TOPICS if topic in gone)
    ways = [f"--verbose ({missing or 'every summary and check'})"]
    if len(result.endpoints) > _MOST_TABLES:
        ways.append("--endpoint NAME (its strata)")
    elif any(endpoint.code for endpoint in result.endpoints):
        ways.append("--code (to paste)")
    return f"More: {', '.join(ways)}"


def _details(endpoint: EndpointResult, screen: Screen) -> list[str]:
    lines = []

    def section(title: str, body: list[str]) -> None:
        lines.extend(["", *screen.wrap(title, "strong"), *body])

    described = [(s.label, s) for s in endpoint.strata if len(endpoint.strata) > 1] + [
        ("all", endpoint.overall)
    ]
    section(
        "Descriptions",
        [line for label, g in described for line in screen.wrap(f"{label}: {g.description}", lead="  - ")],
    )
    for weighting, target in WEIGHTINGS.items():
        if getattr(endpoint.overall, weighting):
            section(f"Summaries for {target}", weighting_table(endpoint, screen, weighting))
    section("Sampling", screen.wrap(endpoint.sampling.description, lead="  "))
    checks = [f"{check.name} ({check.outcome}): {check.detail}" for check in endpoint.checks]
    section("Checks", [line for check in checks for line in screen.wrap(check, lead="  - ")])
    return lines + _code(endpoint, screen)


def _code(endpoint: EndpointResult, screen: Screen) -> list[str]:
    lines = []
    for program, text in endpoint.code.items():
        lines += ["", screen.paint(f"For {program}:", "strong")]
        lines += [screen.safe(line.expandtabs(4)) for line in text.splitlines()]
    return lines
