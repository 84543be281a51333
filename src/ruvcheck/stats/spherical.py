"""Points and weights for expectations under a standard normal, that reach into its tails.

A spherical-radial rule (Genz and Monahan, 1998): each radius carries the 2k points of a random orthogonal
frame, and the radii are a stratified sample from a multivariate t.
"""

from functools import lru_cache

import numpy as np

from ruvcheck.core.arrays import Floats

_FRAMES = 32


def normal_points(count: int, subjects: int, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """About `count` points for each subject: shape (points, subjects, size); and their log weights."""
    # In many dimensions a frame is cut short, as the radii matter more.
    pairs = min(size, max(count // 8, 1))
    shells = max(round(count / (2 * pairs)), 1)
    frames = np.linalg.qr(rng.standard_normal((_FRAMES, size, pairs)))[0].swapaxes(1, 2)
    share, radii, log_ratio = _radial(size)
    place = (np.arange(shells)[:, None] + rng.uniform(size=subjects)) / shells
    radius = np.interp(place, share, radii)
    half = frames[rng.integers(_FRAMES, size=radius.shape)] * radius[..., None, None]
    points = np.concatenate([half, -half], axis=2).swapaxes(1, 2).reshape(-1, subjects, size)
    weight = np.repeat(np.exp(np.interp(radius, radii, log_ratio)), 2 * pairs, axis=0)
    return points, np.log(weight / weight.sum(axis=0) + 1e-300)


@lru_cache
def _radial(size: int) -> tuple[Floats, Floats, Floats]:
    """The radius's distribution function, its grid, and the log of the normal density over the t's."""
    df, widening = 2 + max(size, 3), 1 + 0.6 / max(size, 3)
    radii = np.linspace(1e-6, np.sqrt(size) + 10, 2000)
    log_t = -(df + size) / 2 * np.log1p((radii / widening) ** 2 / df)
    log_density = log_t + (size - 1) * np.log(radii)
    density = np.exp(log_density - log_density.max())
    share = np.append(0.0, np.cumsum(density[1:] + density[:-1]))
    log_ratio = -(radii**2) / 2 - log_t
    return share / share[-1], radii, log_ratio - log_ratio.max()
