"""One to three compartments, with or without a depot, in closed form.

Scaling each peripheral compartment by √(k1j/kj1) makes the rate matrix symmetric. Jacobi rotations then
give its exponents and modes, and stay exact where the textbook formulas divide by zero.
"""

from math import exp, sqrt

from ruvcheck.engine.kernels.algebra import dot, fill
from ruvcheck.engine.kernels.lane import Lane

KA = 5
SMALLEST_RATE = 1e-30


def advance(s: Lane, span: float) -> None:
    m = s.n - s.depot
    if s.stale:
        refresh(s)
    if span != s.span:
        s.span = span
        for a in range(m):
            s.decay[a] = exp(-s.matrix[a * m + a] * span)
        if s.depot == 1:
            s.decay[m] = exp(-s.constant[KA] * span)
    for a in range(m):
        exponent, decay = s.matrix[a * m + a], s.decay[a]
        inflow = dot(s.left[a * m :], s.rate[s.depot :], m)
        s.work[a] = decay * dot(s.left[a * m :], s.amount[s.depot :], m)
        if s.depot == 1:
            inflow += s.left[a * m] * s.rate[0]
            fading = s.left[a * m] * (s.constant[KA] * s.amount[0] - s.rate[0])
            s.work[a] += fading * convolved(s.decay[m], decay, exponent - s.constant[KA], span)
        if inflow != 0:
            s.work[a] += inflow * convolved(1.0, decay, exponent, span)
    for i in range(m):
        s.amount[s.depot + i] = dot(s.right[i * m :], s.work, m)
    if s.depot == 1:
        s.amount[0] *= s.decay[m]
        if s.rate[0] != 0:
            s.amount[0] += s.rate[0] * convolved(1.0, s.decay[m], s.constant[KA], span)


def convolved(source: float, decay: float, gap: float, span: float) -> float:
    """The convolution of two exponentials, from their final values and the gap between their exponents."""
    z = gap * span
    if abs(z) > 0.02:
        return (source - decay) / gap
    return decay * span * (1 + z / 2 * (1 + z / 3 * (1 + z / 4 * (1 + z / 5 * (1 + z / 6 * (1 + z / 7))))))


def refresh(s: Lane) -> None:
    s.stale = 0
    changed = False
    for i in range(6):
        changed = changed or s.constant[i] != s.prepared[i]
        s.prepared[i] = s.constant[i]
        if not s.constant[i] >= 0:
            s.failed = 1
    if changed:
        s.span = -1.0
        find_modes(s)


def find_modes(s: Lane) -> None:
    m = s.n - s.depot
    fill(s.matrix, 0.0, m * m)
    fill(s.right, 0.0, m * m)
    s.matrix[0], s.right[0], s.work[0] = s.constant[0], 1.0, 1.0
    negligible = 1.0
    for j in range(1, m):
        out, back = max(s.constant[2 * j - 1], SMALLEST_RATE), max(s.constant[2 * j], SMALLEST_RATE)
        coupling = sqrt(out * back)
        s.matrix[0] += out
        s.matrix[j], s.matrix[j * m], s.matrix[j * m + j] = -coupling, -coupling, back
        s.right[j * m + j], s.work[j] = 1.0, coupling / back
        negligible = min(negligible, 1e-18 * coupling)
    for _ in range(8 if m > 2 else 1):
        for p in range(m):
            for q in range(p + 1, m):
                if abs(s.matrix[p * m + q]) > negligible:
                    rotate(s, p, q)
    for i in range(m):
        for a in range(m):
            s.left[a * m + i] = s.right[i * m + a] / s.work[i]
            s.right[i * m + a] *= s.work[i]


def rotate(s: Lane, p: int, q: int) -> None:
    m, a = s.n - s.depot, s.matrix
    ratio = (a[q * m + q] - a[p * m + p]) / (2 * a[p * m + q])
    tangent = (1.0 if ratio >= 0 else -1.0) / (abs(ratio) + sqrt(1 + ratio * ratio))
    cosine = 1 / sqrt(1 + tangent * tangent)
    sine = tangent * cosine
    a[p * m + p] -= tangent * a[p * m + q]
    a[q * m + q] += tangent * a[p * m + q]
    a[p * m + q], a[q * m + p] = 0.0, 0.0
    for r in range(m):
        x, y = s.right[r * m + p], s.right[r * m + q]
        s.right[r * m + p], s.right[r * m + q] = cosine * x - sine * y, sine * x + cosine * y
        if r != p and r != q:
            x, y = a[r * m + p], a[r * m + q]
            a[r * m + p], a[r * m + q] = cosine * x - sine * y, sine * x + cosine * y
            a[p * m + r], a[q * m + r] = a[r * m + p], a[r * m + q]
