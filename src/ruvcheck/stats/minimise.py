"""A quasi-Newton search for objectives that are −2 log-likelihood, summed over subjects.

The scatter of the subjects' slopes gives the curvature at once (Berndt, Hall, Hall and Hausman, 1974), so the
search takes a few steps where one that starts from no curvature takes dozens.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ruvcheck.core.arrays import Floats

_MEMORY, _RIDGE, _FAILURES = 6, 0.01, 6
_DAMPING = np.append(0.0, np.geomspace(1e-6, 1, 40))


class Valued(Protocol):
    @property
    def objective(self) -> float: ...


Point = TypeVar("Point", bound=Valued)


class Minimum(NamedTuple, Generic[Point]):
    x: Floats
    point: Point
    converged: bool


def minimise(
    x: Floats,
    point: Point,
    evaluate: Callable[[Floats, Point], Point],
    slopes: Callable[[Floats, Point], Floats],
    tolerance: Callable[[float], float],
    iterations: int,
) -> Minimum[Point]:
    """`evaluate` is given the last point to start from, and `slopes` has shape (parameters, subjects).

    A step of 1 in x should be a large one. The search ends when the next step promises less than the
    `tolerance` of the objective so far.
    """
    pairs: list[tuple[Floats, Floats]] = []
    last, radius, fall = None, 1.0, 0.0
    for _ in range(iterations if len(x) and np.isfinite(point.objective) else 0):
        each = np.nan_to_num(slopes(x, point), posinf=0.0, neginf=0.0)
        gradient = each.sum(axis=1)
        if last is not None:
            pairs = [*pairs[-_MEMORY:], (x - last[0], gradient - last[1])]
        curvature, enough = _curvature(each, pairs), tolerance(point.objective)
        last, promised = (x, gradient), _step(curvature, gradient, 1.0)[1]
        if promised < enough and fall < 10 * enough:
            return Minimum(x, point, True)
        for _ in range(_FAILURES):
            step, promise = _step(curvature, gradient, radius)
            trial = evaluate(x + step, point)
            if (fall := point.objective - trial.objective) > 0:
                break
            radius = np.abs(step).max() / 4
        else:
            # Where what is promised is this little, it is lost in the noise of the objective.
            return Minimum(x, point, promised < 100 * enough)
        x, point = x + step, trial
        radius = min(1.0, 3 * radius) if fall > promise / 4 else np.abs(step).max()
    return Minimum(x, point, not len(x) and bool(np.isfinite(point.objective)))


def _curvature(each: Floats, pairs: list[tuple[Floats, Floats]]) -> Floats:
    """With a damped BFGS update for each of the last steps (Nocedal and Wright, procedure 18.2)."""
    centred = each - each.mean(axis=1, keepdims=True)
    curvature = centred @ centred.T / 2
    # With as many parameters as subjects, some directions have no scatter by chance.
    doubt = min(len(each) / each.shape[1], 1.0) ** 2 / 2
    curvature = curvature + np.diag(doubt * np.diag(curvature) + _RIDGE)
    for step, change in pairs:
        expected = curvature @ step
        along, actual = step @ expected, step @ change
        if actual < 0.2 * along:
            share = 0.8 * along / (along - actual)
            change, actual = share * change + (1 - share) * expected, 0.2 * along
        if along > 0:
            curvature = curvature + np.outer(change, change) / actual - np.outer(expected, expected) / along
    return curvature


def _step(curvature: Floats, gradient: Floats, radius: float) -> tuple[Floats, float]:
    """The least damped step within the radius, and the fall that it promises."""
    values, vectors = np.linalg.eigh(curvature)
    values, pull = np.maximum(values, 1e-9), -gradient @ vectors
    damping = _DAMPING * np.linalg.norm(pull) / radius
    lengths = pull / (values + damping[:, None] + 1e-300)
    best = lengths[np.argmax(np.abs(lengths @ vectors.T).max(axis=1) <= radius)]
    return vectors @ best, float(best @ (pull - values * best / 2))
