"""Checks against other programs. `make outside` installs those, and names them in the environment."""

import os
import subprocess
from pathlib import Path

import pytest


def _program(variable, name):
    if variable not in os.environ:
        pytest.skip(f"needs {variable}: run make outside")
    folder = Path(os.environ[variable]).absolute() / "bin"

    def run(script, cwd):
        (cwd / "script").write_text(script)
        path = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(
            [folder / name, "script"], cwd=cwd, env=os.environ | path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    return run


@pytest.fixture
def rscript():
    return _program("RUVCHECK_R", "Rscript")


@pytest.fixture
def pharmpy():
    return _program("RUVCHECK_PHARMPY", "python")
