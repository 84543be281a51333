"""Points from a multivariate t that are spread more evenly than random ones.

A spherical-radial rule (Genz and Monahan, 1998): each radius carries the 2k points of a random orthogonal
frame, and the radii are a stratified sample.
"""

from functools import lru_cache

import numpy as np

from ruvcheck.core.arrays import Floats

_FRAMES = 32


def t_points(count: int, subjects: int, size: int, rng: np.random.Generator) -> Floats:
    """About `count` points for each subject: shape (subjects, points, size)."""
    if not size:
        return np.zeros((subjects, 1, 0))
    # In many dimensions a frame is cut short, as the radii matter more.
    pairs = min(size, max(count // 6, 1))
    shells = max(round(count / (2 * pairs)), 1)
    frames = np.linalg.qr(rng.standard_normal((_FRAMES, size, pairs)))[0].swapaxes(1, 2)
    radius = np.interp((np.arange(shells) + rng.uniform(size=(subjects, 1))) / shells, *_radial(size))
    half = frames[rng.integers(_FRAMES, size=radius.shape)] * radius[..., None, None]
    points = np.concatenate([half, -half], axis=2).reshape(subjects, -1, size)
    # Subjects are alike, so with the same few frames their errors would add up. Each has its own mirror.
    mirror = rng.standard_normal((subjects, size, 1))
    return points - 2 * (points @ mirror) * (mirror / (mirror**2).sum(axis=1, keepdims=True)).swapaxes(1, 2)


def log_density(squared_radius: Floats, size: int) -> Floats:
    """Less a constant. In many dimensions the t must be nearer the normal, or its points would miss it."""
    df, widening = 4 + max(size, 3), 1 + 0.3 / max(size, 3)
    return -(df + size) / 2 * np.log1p(squared_radius / (df * widening**2))


@lru_cache
def _radial(size: int) -> tuple[Floats, Floats]:
    """The radius's distribution function, and its grid."""
    radii = np.linspace(1e-6, np.sqrt(size) + 15, 2000)
    logs = log_density(radii**2, size) + (size - 1) * np.log(radii)
    density = np.exp(logs - logs.max())
    share = np.append(0.0, np.cumsum(density[1:] + density[:-1]))
    return share / share[-1], radii
