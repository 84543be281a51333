"""Every solver under every dosing pattern, against each other and against sums of single doses."""

import numpy as np
import pytest
from nonmem.made_up import evaluator, in_time_order, predicted, samples
from scipy.integrate import quad_vec
from scipy.linalg import expm

from ruvcheck.core.population import Lanes
from ruvcheck.engine import runner

PK = """$PK
KA = 1.2
K = 0.3*EXP(ETA(1))*(1 + SLOW)
K23 = 0.4
K32 = 0.15
K12 = KA
K20 = K
ALAG1 = LAG
ALAG2 = LAG
F1 = 0.7
F2 = 0.8
R2 = 15
D1 = 9
D2 = 30
S2 = 10
"""
MODEL = "$MODEL COMP=(DEPOT) COMP=(CENTRAL) COMP=(TISSUE)\n"
DES = """$DES
DADT(1) = -KA*A(1)
DADT(2) = KA*A(1) - (K + K23)*A(2){} + K32*A(3)
DADT(3) = K23*A(2) - K32*A(3)
"""
SOLVERS = {
    "mammillary": "$SUBROUTINES ADVAN4\n" + PK,
    "linear": "$SUBROUTINES ADVAN5\n" + MODEL + PK,
    "linear $DES": "$SUBROUTINES ADVAN13 TOL=9\n" + MODEL + PK + DES.format(""),
    "nonlinear": "$SUBROUTINES ADVAN6 TOL=9\n" + MODEL + PK + DES.format("*COS(0*T)"),
}
ERROR = "$ERROR\nY = F + EPS(1)"
RATES = np.array([[-1.2, 0, 0], [1.2, -0.7, 0.15], [0, 0.4, -0.15]])
TIMES = [0.0, 0.4, 2.0, 5.0, 11.9, 12.0, 13.0, 17.0, 30.0, 47.0, 100.0]
LONG_AGO = 40

ROUTES = [{"CMT": 1}, {"CMT": 2}, {"CMT": 2, "RATE": 20}, {"CMT": 2, "RATE": 3}, {"CMT": 2, "RATE": -1}]
ROUTES += [{"CMT": 1, "RATE": -2}, {"CMT": 2, "RATE": -2}]
REPEATS = [{}, {"II": 12, "ADDL": 3}, {"II": 12, "SS": 1}, {"II": 12, "SS": 1, "ADDL": 2}]
PATTERNS = [route | repeat | {"LAG": lag} for route in ROUTES for repeat in REPEATS for lag in (0, 5, 14)]


def superposed(pattern):
    target, lag = pattern["CMT"] - 1, pattern["LAG"]
    amount, rate = 100 * (0.7, 0.8)[target], pattern.get("RATE", 0)
    rate = {-1: 15, -2: amount / (9, 30)[target]}.get(rate, rate)
    values, vectors = map(np.real, np.linalg.eig(RATES))
    weights = vectors[1] * np.linalg.inv(vectors)[:, target] / 10
    given = np.arange(-LONG_AGO * pattern.get("SS", 0), pattern.get("ADDL", 0) + 1) * 12 + lag
    since = (np.array(TIMES)[:, None] - given)[..., None]
    if not rate:
        return amount * ((since >= 0) * np.exp(values * since.clip(0)) @ weights).sum(axis=1)
    start, end = (np.expm1(values * (since - delay).clip(0)) / values for delay in (0, amount / rate))
    return rate * ((start - end) @ weights).sum(axis=1)


def records(patterns):
    rows = []
    for number, pattern in enumerate(patterns):
        own = {"ID": number, "LAG": pattern["LAG"], "SLOW": 0}
        rows += [own | {"TIME": 0, "AMT": 100} | pattern, *samples(TIMES, **own)]
    return rows


@pytest.mark.parametrize("solver", SOLVERS)
def test_doses_add_up_under_every_route_repeat_and_lag(solver):
    assert evaluator(SOLVERS[solver] + ERROR, records(PATTERNS[:1])).program.engine.system.solver in solver
    got = predicted(SOLVERS[solver] + ERROR, records(PATTERNS)).reshape(len(PATTERNS), -1)
    tolerance = 1e-4 if solver == "nonlinear" else 1e-9
    for pattern, f in zip(PATTERNS, got, strict=True):
        assert f == pytest.approx(superposed(pattern), rel=tolerance, abs=1e-12), pattern


def after(time, amounts, rates=RATES):
    return expm(rates * time) @ amounts


@pytest.mark.parametrize("solver", SOLVERS)
def test_resets_added_steady_states_constant_infusions_and_covariates(solver):
    bolus, oral = np.array([0, 80.0, 0]), np.array([70.0, 0, 0])
    steady = np.linalg.inv(np.eye(3) - expm(RATES * 24))
    slower = RATES + np.diag([0, -0.3, 0])
    dose = {"EVID": 1, "AMT": 100, "CMT": 2, "TIME": 0}
    cases = [
        ([dose | {"II": 1, "ADDL": 9}, {"TIME": 3, "EVID": 3}], np.zeros(3)),
        ([dose | {"TIME": 50, "RATE": 1}, dose | {"EVID": 4, "TIME": 10}], after(5, bolus)),
        ([dose | {"AMT": 0, "RATE": 6, "SS": 1}], after(15, np.linalg.solve(-RATES, [0, 6, 0]))),
        ([dose | {"II": 1, "ADDL": 99}, dose | {"TIME": 6, "SS": 1, "II": 24}], after(9, steady @ bolus)),
        (
            [dose | {"SS": 1, "II": 24}, dose | {"TIME": 12, "CMT": 1, "SS": 2, "II": 24}],
            after(15, steady @ bolus) + after(3, steady @ oral),
        ),
        (
            [dose, *samples([2, 4], EVID=2, SLOW=1), {"TIME": 9, "EVID": 2}],
            after(11, after(4, bolus, slower)),
        ),
        ([dose | {"CMT": 1}, {"TIME": 1, "EVID": 2, "CMT": -1}], after(14, after(1, oral) * [0, 1, 1])),
    ]
    rows = [{"ID": i, "LAG": 0} | row for i, (doses, _) in enumerate(cases) for row in [*doses, {"TIME": 15}]]
    expected = [amounts[1] / 10 for _, amounts in cases]
    assert predicted(SOLVERS[solver] + ERROR, rows) == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_output_compartment_collects_while_it_is_on(solver):
    rows = [{"TIME": 0, "EVID": 1, "AMT": 100, "CMT": 2, "LAG": 0, "SLOW": 0}]
    for start, end in (1, 4), (6, 9):
        rows += [{"TIME": start, "EVID": 2, "CMT": 4}, {"TIME": end, "CMT": -4}]
    lost = [quad_vec(lambda t: 0.3 * after(t, [0, 80, 0])[1], *span)[0] for span in ((1, 4), (6, 9))]
    got = predicted(SOLVERS[solver].replace("S2 = 10", "F0 = 0.6\nS4 = 2") + ERROR, rows)
    assert got == pytest.approx(0.3 * np.array(lost), rel=1e-5)


def test_an_additional_dose_takes_the_bioavailability_in_force_and_the_first_doses_lag():
    code = "$SUBROUTINES ADVAN1\n$PK\nK = 0\nF1 = BIO\nALAG1 = LAG\n" + ERROR
    rows = [{"TIME": 0, "AMT": 100, "II": 10, "ADDL": 1, "BIO": 1, "LAG": 2}]
    rows += [*samples([3, 11], BIO=1), {"TIME": 12, "BIO": 0.5}]
    assert predicted(code, in_time_order(rows)) == pytest.approx([100, 100, 150])


@pytest.mark.parametrize("solver", ["mammillary", "linear", "nonlinear"])
def test_lanes_are_smooth_and_independent_of_their_batch_and_of_threads(solver, monkeypatch):
    model = evaluator(SOLVERS[solver] + ERROR, records(PATTERNS[::9]))
    batched, precision = model.predictor(model.data.observed), runner.PRECISION[solver]

    def predict(lanes, eta):
        return batched(lanes, model.parameters.values, eta)

    starts = np.arange(len(model.at_zero) + 1) * len(TIMES)
    lanes = Lanes(np.repeat(np.arange(len(model.at_zero)), 50), starts)
    eta = np.random.default_rng(1).normal(0, 0.3, (len(lanes.subject), 1))
    f, step = predict(lanes, eta)[0], 0.3 * precision**0.5
    bend = np.abs(predict(lanes, eta + step)[0] + predict(lanes, eta - step)[0] - 2 * f)
    assert np.quantile(bend / (f + 1e-3), 0.99) < 10 * precision

    monkeypatch.setattr(runner, "_MICROSECONDS_PER_SHARE", 1)
    monkeypatch.setattr(runner, "threads", lambda: 3)
    backwards = predict(lanes.take(np.arange(len(eta))[::-1]), eta[::-1])[0]
    assert np.array_equal(backwards.reshape(len(eta), -1)[::-1].ravel(), f)
