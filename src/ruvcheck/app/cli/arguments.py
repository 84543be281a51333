"""The command's words. Options of reading and judging come from the fields of their dataclasses."""

import argparse
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import Field, dataclass, field, fields
from difflib import get_close_matches
from typing import Any, NoReturn

from ruvcheck.core.errors import InputError
from ruvcheck.core.settings import Settings
from ruvcheck.core.version import __version__
from ruvcheck.tables.options import ReadOptions, flag

_HEADINGS = {
    "subject": "columns (found by their usual names unless given)",
    "error": "the fitted error model, to rebuild the residuals from",
    "sheet": "further input",
    "strata": "analysis",
}
"""Each group of options starts at the field of this name."""

_OWN: dict[str, tuple[str | None, str]] = {
    "html": ("FILE", "write the report as one page that works offline"),
    "pdf": ("FILE", "write the report as a PDF"),
    "docx": ("FILE", "write the report as a Word document"),
    "export": ("DIR", "write every figure as SVG and PNG, and every table as CSV"),
    "json": ("FILE", "write the result as JSON; - prints it and nothing else"),
    "csv": ("FILE", "write the table of runs as CSV"),
    "out": ("DIR", "folder for the study's table and its report (default: ruvcheck-demo)"),
    "only": ("NAME,...", "try these candidates alone, or none to refit the run's own model"),
    "verbose": (None, "print everything, not just one screen"),
    "code": (None, "print the suggested error model as code to paste"),
    "fail_on_finding": (None, "exit with status 1 if there is a finding"),
    "workers": ("N", "number of processes (default: one for each core)"),
    "scheduler": ("ADDRESS", "check the runs on this Dask scheduler"),
    "store": ("DIR", "where finished runs are kept, to resume from (default: your cache folder)"),
    "fresh": (None, "check every run again, even if it is unchanged"),
}
"""Options that say where a result goes. They do not change it, so its recorded command omits them."""

_REPORTS = ("html", "pdf", "docx", "export", "json", "verbose", "code", "fail_on_finding")
_NEGATIVE = re.compile(r"-\.?\d")


@dataclass(frozen=True)
class _Verb:
    usage: str
    description: str
    own: tuple[str, ...]
    paths: range
    wants: str
    """What to say when the number of paths is wrong."""
    examples: tuple[str, ...]
    help: dict[str, str] = field(default_factory=dict)


_VERBS = {
    "check": _Verb(
        "ruvcheck PATH [options]            judge one fit\n"
        "       ruvcheck compare A B ...           runs of the same data, side by side\n"
        "       ruvcheck refit RUN                 refit with each cure; write the next model\n"
        "       ruvcheck batch PATH ...            many runs, one table\n"
        "       ruvcheck demo                      a simulated study, start to finish",
        "Is the residual error model of a population PK/PD fit right, where is it\n"
        "wrong, and what next? PATH is a table, a run's file or a run's folder.",
        _REPORTS,
        range(1, 2),
        "give one table, run file or run folder; for several, use ruvcheck compare or ruvcheck batch",
        (
            "ruvcheck run1.lst --html run1.html",
            "ruvcheck sdtab1 --by STUDY --edges 1,5,20",
            "ruvcheck fit.csv --error combined2 --add-sd 0.1 --prop-sd 0.15",
        ),
    ),
    "compare": _Verb(
        "ruvcheck compare A B ... [options]",
        "Judge runs of the same data on the first run's strata, and show which\n"
        "findings each later run cured. The options apply to every run.",
        ("html", "json", "verbose", "fail_on_finding"),
        range(2, 1 << 30),
        "compare takes two or more runs, as in ruvcheck compare run1.lst run2.lst",
        ("ruvcheck compare run1.lst run2.lst --html comparison.html",),
        {"fail_on_finding": "exit with status 1 if the last run has a finding"},
    ),
    "refit": _Verb(
        "ruvcheck refit RUN [options]",
        "Estimate all parameters again, add the best supported error model, and\n"
        "repeat until none is left. RUN may be a control stream without results.\n"
        "The candidates are additive, proportional, combined, power, transform,\n"
        "time, group, subject, student_t and ar1.",
        ("only", "out", "html", "json", "verbose", "fail_on_finding"),
        range(1, 2),
        "refit takes one run, as in ruvcheck refit run1.lst --out run2.mod",
        ("ruvcheck refit run1.lst --out run2.mod", "ruvcheck refit run1.lst --only combined,student_t"),
        {
            "out": "write the final model as a whole file, ready to run",
            "fail_on_finding": "exit with status 1 if the final model has a finding",
        },
    ),
    "batch": _Verb(
        "ruvcheck batch PATH ... [options]",
        "Check every run in these files and folders, and in the folders below.\n"
        "A bad run is a row with its error. Unchanged runs are not checked again.",
        ("html", "csv", "json", "verbose", "fail_on_finding", "workers", "scheduler", "store", "fresh"),
        range(1, 1 << 30),
        "batch takes one or more files or folders, as in ruvcheck batch models",
        ("ruvcheck batch models --html checks/index.html --csv checks/runs.csv",),
        {"html": "write an index page, and each run's report in a folder beside it"},
    ),
    "demo": _Verb(
        "ruvcheck demo [options]",
        "Simulate a study, fit it without the additive error that it has, and judge\nthat fit by replay.",
        ("out", *_REPORTS),
        range(1),
        "demo takes no path: name its folder with --out",
        ("ruvcheck demo --out my-demo",),
    ),
}
_STATUS = "exit status: 0 it ran, 1 a finding under --fail-on-finding, 2 bad input"


class Answered(Exception):
    """--help or --version: the text to print, and nothing more to do."""


@dataclass(frozen=True)
class Request:
    verb: str
    paths: list[str]
    options: dict[str, Any]
    """The keywords of `diagnose`."""
    own: argparse.Namespace
    command: str


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.removeprefix('argument ')}; see {self.prog} --help")


def parse(words: list[str]) -> Request:
    name = words[0] if words and words[0] in _VERBS.keys() - {"check"} else "check"
    verb, prog = _VERBS[name], "ruvcheck" if name == "check" else f"ruvcheck {name}"
    parser, declared = _parser(prog, verb, reads=name != "demo")
    rest = _with_negatives_joined(words[name != "check" :])
    own, unknown = parser.parse_known_intermixed_args(rest)
    if own.help:
        raise Answered(parser.format_help().rstrip())
    if own.version:
        raise Answered(f"ruvcheck {__version__}")
    if unknown:
        word = unknown[0].partition("=")[0]
        near = get_close_matches(word.lower(), [flag(known) for known in (*declared, *verb.own)], 1, 0.7)
        parser.error(f"unknown option {word}" + (f": did you mean {near[0]}?" if near else ""))
    if not words:
        parser.error("give a fit's table, run file or run folder, or try ruvcheck demo")
    if len(own.paths) not in verb.paths:
        parser.error(verb.wants)
    for key, value in vars(own).items():
        if value == "" or (key == "paths" and "" in value):
            parser.error(f"{'a path' if key == 'paths' else flag(key)} is empty")
        if value == "-" and key in _OWN and key != "json":
            parser.error(f"{flag(key)} needs a name: only --json can be printed")
    options = {key: getattr(own, key) for key in declared if getattr(own, key) is not None}
    return Request(name, own.paths, options, own, f"{prog} {shlex.join(_recorded(rest))}".strip())


def _parser(prog: str, verb: _Verb, reads: bool) -> tuple[_Parser, list[str]]:
    parser = _Parser(
        prog=prog,
        usage=verb.usage,
        description=verb.description,
        epilog="\n  ".join(["examples:", *verb.examples]) + f"\n\n{_STATUS}",
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=28),
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument("paths", nargs="*", help=argparse.SUPPRESS)
    group = parser.add_argument_group("output and running")
    for name in verb.own:
        metavar, text = _OWN[name]
        metavar = "FILE" if name == "out" and reads else metavar
        short = ["-v"] if name == "verbose" else []
        _add(group, [*short, flag(name)], verb.help.get(name, text), metavar, int if metavar == "N" else str)
    group.add_argument("-h", "--help", action="store_true", help="show this help")
    group.add_argument("--version", action="store_true", help="show the version")
    declared: list[Field[Any]] = [*(fields(ReadOptions) if reads else ()), *fields(Settings)]
    for option in declared:
        if option.name in _HEADINGS:
            group = parser.add_argument_group(_HEADINGS[option.name])
        _add(group, [flag(option.name)], **option.metadata)
    return parser, [option.name for option in declared]


def _add(group: Any, flags: list[str], help: str, metavar: str | None, parse: Callable[[str], Any]) -> None:
    def convert(word: str) -> Any:
        try:
            return parse(word)
        except ValueError:
            kind = {int: "a whole number", float: "a number, with a point for decimals"}.get(parse, metavar)  # type: ignore[call-overload]
            raise argparse.ArgumentTypeError(f"takes {kind}: got {word!r}") from None

    how = (
        {"action": "store_true", "default": None}
        if metavar is None
        else {"metavar": metavar, "type": convert}
    )
    group.add_argument(*flags, help=help.replace("%", "%%"), **how)


def _with_negatives_joined(words: list[str]) -> list[str]:
    """argparse would take the -1,0,1 of `--edges -1,0,1` for an option."""
    joined: list[str] = []
    for word in words:
        if _NEGATIVE.match(word) and joined and re.fullmatch(r"--[\w-]+", joined[-1]):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _recorded(words: list[str]) -> Iterator[str]:
    takes_value = {flag(name): bool(metavar) for name, (metavar, _) in _OWN.items() if name != "only"} | {
        "-v": False
    }
    remaining = iter(words)
    for word in remaining:
        if word.partition("=")[0] not in takes_value:
            yield word
        elif takes_value.get(word):
            next(remaining, None)
