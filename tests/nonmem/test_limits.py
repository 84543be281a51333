"""No model or data set reaches outside its arrays or runs without end."""

import _thread
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from nonmem.made_up import evaluator, predicted, samples

from ruvcheck.core.errors import InputError
from ruvcheck.engine import runner
from ruvcheck.engine.kernels import lane

DOSE = {"TIME": 0, "AMT": 100}
ONE_COMPARTMENT = "$SUBROUTINES ADVAN1\n$PK\nK = 0.1\n{}\n$ERROR\nY = F + EPS(1)"
ENDLESS = [
    ("ALAG1 = 1", {"SS": 1, "II": 1e-300}),
    ("IF (MPAST(1).EQ.1) LAST = LAST + 1E-15\nMTIME(1) = LAST", {}),
]


@pytest.mark.parametrize("number", [0.5, -0.5, 1.5, 3, 1e30])
def test_a_compartment_that_the_model_lacks_is_refused(number):
    with pytest.raises(InputError, match="record 1: CMT is"):
        evaluator(ONE_COMPARTMENT.format(""), [DOSE | {"CMT": number}, {"TIME": 1}])


@pytest.mark.parametrize(("index", "element"), [("0/0", 1), ("1E300", 10_000)])
def test_a_subscript_stays_inside_the_largest_array(index, element):
    code = f"$ABBR DECLARE X(10000)\n$PRED\nI = {index}\nX(I) = 7\nY = X({element}) + EPS(1)"
    assert predicted(code, [{}]) == [7]


@pytest.mark.parametrize(("lines", "items"), ENDLESS)
def test_events_without_end_fail_the_lane(lines, items, monkeypatch):
    monkeypatch.setattr(lane, "MAX_EFFORT", 10_000)
    assert np.isnan(predicted(ONE_COMPARTMENT.format(lines), [DOSE | items, *samples([5])])).all()


@pytest.fixture
def ctrl_c():
    # A process started in the background inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield _thread.interrupt_main
    signal.signal(signal.SIGINT, inherited)


def test_ctrl_c_stops_the_machine_code(monkeypatch, ctrl_c):
    model = evaluator(ONE_COMPARTMENT.format(ENDLESS[0][0]), [DOSE | ENDLESS[0][1], *samples([5])])
    monkeypatch.setattr(lane, "MAX_EFFORT", 2**62)
    pool = ThreadPoolExecutor(1)
    monkeypatch.setattr(runner, "_pool", lambda _: pool)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, ctrl_c).start()
        model.survey(model.at_zero)
    assert pool.submit(str, "free again").result(timeout=60)


def test_replacements_cannot_multiply_the_code():
    with pytest.raises(InputError, match=r"\$PRED at line \d+ passes the limit"):
        evaluator("$ABBR REPLACE X=X+X+X\n" * 60 + "$PRED\nY = X + EPS(1)", [{"X": 1}])
