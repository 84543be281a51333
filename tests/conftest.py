import os
from pathlib import Path

import pytest
from hypothesis import settings

# The tests run side by side already, and more threads for their small matrices only get in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus():
    """Public outputs of real fitting programs, which their licences keep out of this repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the corpus of real fits is absent (looked for ../shared/corpus)")
    return folder
