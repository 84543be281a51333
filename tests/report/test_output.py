import os
import subprocess
import sys
from pathlib import Path

import pytest
from report import studies

import ruvcheck
from ruvcheck import InputError, report
from ruvcheck.report import output


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "strata.csv"
    studies.fit(8).write_csv(path)
    return path


@pytest.mark.parametrize("link", [None, "symlink_to", "hardlink_to"])
def test_an_input_is_never_overwritten(source, tmp_path, link):
    target = tmp_path / "sub" / ".." / source.name
    (tmp_path / "sub").mkdir()
    if link:
        target = tmp_path / "other.json"
        getattr(target, link)(source)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="would overwrite the input"):
        report.write(studies.judged(source), json=target)
    assert contents(tmp_path) == before


def test_an_input_inside_the_export_is_refused_before_any_work(source, tmp_path):
    with pytest.raises(InputError, match="would overwrite the input"):
        report.check([source], export=tmp_path)
    report.check([source.rename(tmp_path / "run1.csv")], export=tmp_path)


@pytest.mark.parametrize(
    ("places", "cause"),
    [
        ({"html": "a", "json": "./a"}, "two outputs"),
        ({"json": "out/strata.csv", "export": "out"}, "two outputs"),
        ({"json": "out", "export": "out"}, "two outputs"),
        ({"html": "missing/a.html"}, "does not exist"),
        ({"html": "."}, "is a folder"),
        ({"html": "strata.csv/a.html"}, "not a folder"),
        ({"export": "strata.csv"}, "not a folder"),
        ({"export": "strata.csv/out"}, "not a folder"),
    ],
)
def test_unusable_places_are_named(source, tmp_path, monkeypatch, places, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        report.check([], **places)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("step", ["open", "replace"])
def test_a_set_that_fails_midway_changes_nothing(tmp_path, monkeypatch, step):
    (tmp_path / "old").write_text("as it was")
    before, real, calls = contents(tmp_path), getattr(Path, step), []

    def third_fails(*arguments, **keywords):
        calls.append(arguments)
        if len(calls) == 3:
            raise OSError(28, "No space left on device")
        return real(*arguments, **keywords)

    monkeypatch.setattr(Path, step, third_fails)
    folder = tmp_path / "new" / "folder"
    with pytest.raises(InputError, match="No space left"):
        output.write_files({tmp_path / "old": "x", folder / "a": "y", folder / "b": "z"}, folder=folder)
    assert contents(tmp_path) == before


def test_a_set_replaces_old_files_through_their_links(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to("real")
    output.write_files({tmp_path / "link": "≤", tmp_path / "other": b"\0"})
    assert (tmp_path / "link").is_symlink()
    assert contents(tmp_path) == {
        Path("real"): "≤".encode(),
        Path("link"): "≤".encode(),
        Path("other"): b"\0",
    }


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    output.write_file(pipe, "text")
    assert os.read(reader, 10) == b"text" and pipe.is_fifo()
    os.close(reader)


def test_a_missing_extra_gives_its_install_command(misfit, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "typst", None)
    with pytest.raises(InputError, match=r'pip install "ruvcheck\[pdf\]"'):
        report.write(misfit, json=tmp_path / "a.json", pdf=tmp_path / "a.pdf")
    assert not contents(tmp_path)


def test_save_goes_by_the_suffix_and_write_by_the_keyword(misfit, tmp_path):
    misfit.save(tmp_path / "a.JSON")
    report.write(misfit, html=tmp_path / "a.pdf")
    assert ruvcheck.load(tmp_path / "a.JSON") == misfit
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"<!doctype html>")
    with pytest.raises(InputError, match="suffix"):
        misfit.save(tmp_path / "a.txt")


def test_json_and_the_page_import_no_more_than_they_need(source, tmp_path):
    code = (
        "import sys, ruvcheck; result = ruvcheck.diagnose('strata.csv', sd='W')\n"
        "for name in ('a.json', 'a.html'):\n"
        "    result.save(name); print(*sorted({'altair', 'jinja2', 'scipy', 'typst'} & set(sys.modules)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == ["", "jinja2"]


@pytest.mark.parametrize(
    "content", [b"ID,DV\n1,2\n", b"$PROB\r$DATA x\r", b"<DATAFILE>\n[FILEINFO]\n", b"\x1f\x8b\0"]
)
def test_a_file_that_could_be_an_input_is_kept_though_no_run_names_it(tmp_path, content):
    (path := tmp_path / "out.csv").write_bytes(content)
    with pytest.raises(InputError, match="may be an input"):
        output.write_file(path, "new")
    assert path.read_bytes() == content
