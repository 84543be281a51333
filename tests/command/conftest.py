import subprocess
import sys
from types import SimpleNamespace

import pytest

from ruvcheck.app import demo
from ruvcheck.app.cli import main


@pytest.fixture(scope="session")
def misfit():
    return demo.FITTED.table(demo.simulate())


@pytest.fixture(scope="session")
def refit():
    return demo.REFITTED.table(demo.simulate())


@pytest.fixture
def here(tmp_path, monkeypatch, misfit, refit):
    """The working folder, with the two fits."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    misfit.write_csv("misfit.csv")
    refit.write_csv("refit.csv")
    return tmp_path


@pytest.fixture
def run(here, capsys):
    def command(*words):
        status = main([str(word) for word in words])
        printed = capsys.readouterr()
        return SimpleNamespace(
            status=status, out=printed.out, err=printed.err, text=" ".join(printed.out.split())
        )

    return command


@pytest.fixture
def start(here):
    def process(*words, **how):
        line = [sys.executable, "-m", "ruvcheck", *words]
        return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **how)

    return process
