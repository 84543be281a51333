import pytest
from report import studies


@pytest.fixture(scope="session")
def misfit():
    """A missing additive term, which shows in the lowest stratum."""
    return studies.judged(studies.fit(extra_sd=0.08))


@pytest.fixture(scope="session")
def marked_up():
    return studies.marked_up()


@pytest.fixture(scope="session")
def replayed():
    from ruvcheck.app import demo

    return demo.judge(demo.FITTED.table(demo.simulate()))
