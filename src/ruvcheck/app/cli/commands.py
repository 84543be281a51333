"""What each verb does. Each imports only what it needs."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruvcheck import report
from ruvcheck.app.cli import console
from ruvcheck.app.cli.arguments import Request
from ruvcheck.report import output

if TYPE_CHECKING:
    from ruvcheck.report.result import Result

_FILES = ("html", "pdf", "docx", "export", "json", "csv")


def check(request: Request) -> int:
    from ruvcheck.app import api

    files = _files(request)
    reading, settings = api.split_options(request.options)
    report.check(request.paths, **files)
    study = api.read_study(request.paths[0], reading)
    with console.progress("Replaying") as progress:
        result = api.judge(study, settings, request.command, progress)
    if files:
        report.write(result, **files)
    return _show_result(request, result, _wrote(files))


def demo(request: Request) -> int:
    from ruvcheck.app import api, demo

    files, settings = _files(request), api.split_options(request.options)[1]
    report.check((), **files)
    study = demo.simulate()
    table = demo.FITTED.table(study)
    result = demo.judge(table, settings=settings, command=request.command)
    if request.own.out is None and (files or request.own.json):
        report.write(result, **files)
        return _show_result(request, result, _wrote(files))
    folder = Path(request.own.out or "ruvcheck-demo")
    tables = {folder / "study.csv": table, folder / "refit.csv": demo.REFITTED.table(study)}
    output.write_files({path: frame.write_csv() for path, frame in tables.items()}, folder=folder)
    files = {"html": folder / "report.html", **files}
    report.write(result, **files)
    footer = [
        f"Simulated with {demo.TRUE_FORMULA}, fitted with a proportional error.",
        f"Open {files['html']} for the report. Then see what the refit cured:",
        f"  ruvcheck compare {shlex.join(path.as_posix() for path in tables)}",
    ]
    return _show_result(request, result, footer)


def compare(request: Request) -> int:
    from ruvcheck.app.comparison.judging import compare_sources
    from ruvcheck.core.storage import as_json
    from ruvcheck.report.terminal.side_by_side import side_by_side

    files = _files(request)
    output.check_outputs(files.values(), request.paths)
    with console.progress("Replaying") as progress:
        comparison = compare_sources(request.paths, request.options, request.command, progress)
    comparison.write(**files)
    if request.own.json == "-":
        console.emit([as_json(comparison.to_dict())])
    else:
        _show(side_by_side(comparison, console.screen(), request.own.verbose), _wrote(files))
    return _status(request, bool(comparison.results[-1].findings))


def refit(request: Request) -> int:
    from ruvcheck.app.refitting import refit_source
    from ruvcheck.core.storage import as_json
    from ruvcheck.report.terminal.refitted import refitted

    files = _files(request) | ({"out": request.own.out} if request.own.out else {})
    output.check_outputs(files.values(), request.paths)
    with console.progress("Refitting") as progress:
        done = refit_source(request.paths[0], request.own.only, request.options, request.command, progress)
    # Shown first, so that long work is not lost to a file that cannot be written.
    if request.own.json != "-":
        _show(refitted(done, console.screen(), request.own.verbose), [])
    done.write(**files)
    if request.own.json == "-":
        console.emit([as_json(done.to_dict())])
    elif files:
        console.show(console.screen().safe(*_wrote(files)))
    return _status(request, bool(done.after.findings))


def batch(request: Request) -> int:
    from ruvcheck.app.batches import coordinator
    from ruvcheck.report.terminal.overview import overview

    files, own = _files(request), request.own
    # The index page makes its own folder, which the other files may share.
    output.check_outputs(files.values(), request.paths, coordinator.folder_of_reports(own.html))
    running = {name: getattr(own, name) for name in ("html", "workers", "scheduler", "store", "fresh")}
    with console.progress("Checking runs") as progress:
        done = coordinator.batch(request.paths, progress=progress, **running, **request.options)
    done.write(csv=files.get("csv"), json=files.get("json"))
    if own.json == "-":
        console.emit(done.json_pieces())
    else:
        _show(overview(done, console.screen(), own.verbose), _wrote(files))
    return _status(request, any(row["findings"] for row in done.rows))


def _show_result(request: Request, result: "Result", footer: list[str]) -> int:
    from ruvcheck.core.storage import as_json
    from ruvcheck.report.terminal.summary import code, summary

    if request.own.json == "-":
        console.emit([as_json(result.to_dict())])
    elif request.own.code:
        _show(code(result, console.screen()), [])
    else:
        _show(summary(result, console.screen(), request.own.verbose, len(footer)), footer)
    return _status(request, bool(result.findings))


def _show(text: str, footer: list[str]) -> None:
    """The footer holds paths and commands, which wrapping would break."""
    console.show("\n".join([text, *map(console.screen().safe, footer)]))


def _files(request: Request) -> dict[str, Any]:
    given = {name: getattr(request.own, name, None) for name in _FILES}
    return {name: path for name, path in given.items() if path not in (None, "-")}


def _wrote(files: dict[str, Any]) -> list[str]:
    return [f"Wrote {', '.join(files.values())}"] if files else []


def _status(request: Request, found: bool) -> int:
    return int(bool(request.own.fail_on_finding) and found)


COMMANDS = {"check": check, "compare": compare, "refit": refit, "batch": batch, "demo": demo}
