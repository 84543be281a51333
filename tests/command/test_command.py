import json
import os
from dataclasses import fields, replace

import polars as pl
import pytest

import ruvcheck
from ruvcheck.core.records import Remark
from ruvcheck.core.settings import Settings
from ruvcheck.report.terminal.screen import Screen
from ruvcheck.report.terminal.summary import summary
from ruvcheck.tables.options import ReadOptions, flag


def test_json_is_printed_alone_and_equals_the_library(run):
    printed = run("misfit.csv", "--edges", "-1,0.5,2", "--json", "-")
    expected = ruvcheck.diagnose("misfit.csv", edges=[-1, 0.5, 2]).to_dict()
    assert (printed.status, printed.err) == (0, "")
    assert json.loads(printed.out) == expected | {"command": "ruvcheck misfit.csv --edges=-1,0.5,2"}


def test_only_a_finding_fails_and_only_on_request(run):
    cases = [("misfit.csv",), ("misfit.csv", "--fail-on-finding"), ("--fail-on-finding", "refit.csv")]
    assert [run(*words).status for words in cases] == [0, 1, 0]


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("", "ruvcheck demo"),
        ("absent.csv", "absent.csv"),
        ("misfit.csv refit.csv", "ruvcheck compare"),
        ("misfit.csv --stratta 3", "did you mean --strata?"),
        ("misfit.csv --strata many", "a whole number"),
        ("misfit.csv --add-sd 0,5", "a point for decimals"),
        ("misfit.csv --edges 5,1", "increasing"),
        ("misfit.csv --html -", "only --json"),
        ("misfit.csv --json misfit.csv", "overwrite the input"),
        ("misfit.csv --json absent/out.json", "does not exist"),
        ("compare misfit.csv", "two or more"),
        ("compare misfit.csv refit.csv --json refit.csv", "overwrite the input"),
        ("batch . --workers 0", "--workers"),
        ("demo --out misfit.csv", "is a file"),
    ],
)
def test_bad_usage_gets_one_line_and_changes_nothing(run, here, words, says):
    before = {path: path.read_bytes() for path in here.glob("*.*") if path.is_file()}
    printed = run(*words.split())
    assert (printed.status, printed.out, printed.err.count("\n")) == (2, "", 1)
    assert says in printed.err
    assert before == {path: path.read_bytes() for path in here.glob("*.*") if path.is_file()}


def test_help_has_every_option(run):
    words = run("--help").out.split()
    assert {flag(option.name) for option in (*fields(ReadOptions), *fields(Settings))} <= set(words)
    assert run("--version").out == f"ruvcheck {ruvcheck.__version__}\n"


def test_an_ascii_console_gets_signs_spelled_out_and_no_heavy_import(start):
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONPROFILEIMPORTTIME": "1"}
    out, err = start("misfit.csv", env=environment).communicate()
    assert "<= " in out.decode("ascii") and "\\u" not in out.decode("ascii")
    imported = {line.rpartition("|")[2].strip() for line in err.decode().splitlines()}
    assert "polars" in imported
    assert not imported & {"scipy", "numba", "lark", "altair", "pandas", "rich"}


def test_a_closed_pipe_is_quiet(start):
    with start("misfit.csv") as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_an_interrupt_is_quiet(run, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("ruvcheck.app.api.judge", interrupted)
    printed = run("misfit.csv")
    assert (printed.status, printed.out, printed.err) == (130, "", "")


def test_the_summary_fits_a_screen_with_the_verdict_first(run):
    printed, endpoint = run("misfit.csv"), ruvcheck.diagnose("misfit.csv").endpoint()
    lines = printed.out.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert (
        printed.text.index(endpoint.verdict) < printed.text.index("Next:") < printed.text.index("Reference:")
    )
    row = next(line.split() for line in lines if line.startswith("all"))
    whole = endpoint.overall.observation
    assert row[1:5] == ["480", "100", f"{whole.mean:+.2f}", f"{whole.variance:.2f}"]


@pytest.mark.parametrize("endpoints", [1, 2, 3, 40])
def test_any_number_of_remarks_fits_and_verbose_has_them_all(misfit, endpoints):
    result = ruvcheck.diagnose(misfit)
    remarks = tuple(Remark(kind="heavy_tails", message=f"Remark {n}. " + "word " * 25) for n in range(30))
    crowded = replace(result.endpoint(), findings=remarks[:15], cautions=remarks[15:])
    result = replace(result, endpoints=(crowded,) * endpoints)
    lines = summary(result, Screen()).splitlines()
    assert len(lines) <= 33 and "--verbose" in lines[-1]
    everything = summary(result, Screen(), verbose=True)
    assert all(everything.count(f"Remark {n}.") == endpoints for n in range(30))


def test_what_undermines_the_verdict_comes_first(misfit):
    scaled = ruvcheck.diagnose(misfit.with_columns(pl.col("IWRES") / 20))
    assert summary(scaled, Screen()).startswith("!! RESIDUAL SCALE")
    flat = ruvcheck.Model(
        lambda eta, data: 9 + eta[:, 0], omega=[0.1], error=ruvcheck.ErrorModel("proportional", prop_sd=0.13)
    )
    assert summary(ruvcheck.diagnose(misfit, model=flat), Screen()).startswith("!! NO REPLAY")


def test_users_text_stays_text(run, misfit):
    misfit.with_columns(SAMPLING="[red]\x1b[2J" + pl.col("SAMPLING")).write_csv("odd.csv")
    printed = run("odd.csv", "--by", "SAMPLING", "--verbose")
    assert "[red]\\x1b[2Jrich" in printed.out and "\x1b" not in printed.out


def test_code_is_printed_as_it_is(run):
    printed = run("misfit.csv", "--code").out
    code = ruvcheck.diagnose("misfit.csv").endpoint().suggestion.code
    assert len(code) == 3 and all(text in printed for text in code.values())
