"""Any linear system dA/dt = K·A + b, by its matrix exponential.

A ladder holds exp(K·h·2^level) and its integral. A span is covered by the rungs of its binary digits and a
Taylor series for the rest, so one ladder serves every interval for which K holds.
"""

from math import floor

from ruvcheck.engine.kernels.algebra import copy, dot, fill, multiply
from ruvcheck.engine.kernels.lane import LADDER_LEVELS, Lane

TERMS = 10
"""Enough for double precision where ‖K‖·h is at most LARGEST_NORM."""
LARGEST_NORM = 0.125


def advance(s: Lane, span: float) -> None:
    n, inflow = s.n, s.work
    if s.stale:
        refresh(s)
    fed = False
    for i in range(n):
        inflow[i] = s.rate[i] + s.prepared[n * n + i]
        fed = fed or inflow[i] != 0
    rungs = floor(span / s.step)
    if not rungs < 2.0**LADDER_LEVELS:
        s.failed = 1
        return
    if span > rungs * s.step:
        take_series(s, span - rungs * s.step)
    level = 0
    while rungs > 0:
        if level >= s.n_levels or (fed and level >= s.n_integrals):
            extend(s, level, fed)
        half = floor(rungs / 2)
        if rungs > 2 * half:
            for i in range(n):
                s.trial[i] = dot(s.ladder[(level * n + i) * n :], s.amount, n)
                if fed:
                    s.trial[i] += dot(s.integrals[(level * n + i) * n :], inflow, n)
            copy(s.trial, s.amount, n)
        rungs, level = half, level + 1


def take_series(s: Lane, span: float) -> None:
    n, inflow = s.n, s.work
    copy(s.amount, s.trial, n)
    for term in range(TERMS):
        share = span / (TERMS - term)
        for i in range(n):
            s.slope[i] = s.amount[i] + share * (dot(s.prepared[i * n :], s.trial, n) + inflow[i])
        copy(s.slope, s.trial, n)
    copy(s.trial, s.amount, n)


def refresh(s: Lane) -> None:
    """Reads b and K off the derivatives at zero and along each axis."""
    n, s.stale = s.n, 0
    constant = s.prepared[n * n :]
    fill(s.trial, 0.0, n)
    s.derivatives()
    copy(s.slope, constant, n)
    # A power of two divides exactly, and one this large leaves nothing of b's rounding in K.
    far, norm, changed = 2.0**100, 0.0, False
    for j in range(n):
        s.trial[j] = far
        s.derivatives()
        s.trial[j], column = 0.0, 0.0
        for i in range(n):
            entry = (s.slope[i] - constant[i]) / far
            changed = changed or entry != s.prepared[i * n + j]
            s.prepared[i * n + j] = entry
            column += abs(entry)
        norm = max(norm, column)
    if changed:
        s.n_levels, s.n_integrals, s.step = 0, 0, 1024.0
        while s.step * norm > LARGEST_NORM:
            s.step /= 2


def extend(s: Lane, level: int, fed: bool) -> None:
    size = s.n * s.n
    rung, integral = s.ladder[level * size :], s.integrals[level * size :]
    if level == 0:
        first_rung(s)
        return
    below, integral_below = s.ladder[(level - 1) * size :], s.integrals[(level - 1) * size :]
    if level >= s.n_levels:
        multiply(below, below, rung, s.n)
        s.n_levels = level + 1
    if fed:
        multiply(below, integral_below, integral, s.n)
        for i in range(size):
            integral[i] += integral_below[i]
        s.n_integrals = level + 1


def first_rung(s: Lane) -> None:
    n = s.n
    fill(s.ladder, 0.0, n * n)
    for term in range(TERMS + 1):
        share = s.step / (TERMS + 1 - term)
        for i in range(n * n):
            s.integrals[i] = share * s.ladder[i]
        multiply(s.prepared, s.integrals, s.ladder, n)
        for i in range(n):
            s.ladder[i * n + i] += 1
    s.n_levels, s.n_integrals = 1, 1
