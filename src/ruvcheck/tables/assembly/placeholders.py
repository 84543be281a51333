"""Zeros that a program writes where it has no residual, told from true residuals of 0."""

import numpy as np

from ruvcheck.core.arrays import Floats, Ints, Mask


def placeholders(
    z: Floats, deviation: Floats | None, prediction: Floats | None, subject: Ints
) -> tuple[Mask, Ints]:
    """The zeros of a supplied column that stand for no residual, and the subjects who have nothing else."""
    zero = z == 0
    if not zero.any():
        return zero, subject[:0]
    misfit = np.zeros(len(z), bool)
    if deviation is not None and prediction is not None:
        misfit[zero] = _would_show(z, deviation, prediction, zero)
    n_rows, n_zeros = np.bincount(subject), np.bincount(subject, zero)
    blank = (n_rows == n_zeros) & ((n_rows >= 3) | (np.bincount(subject, misfit) > 0))
    return misfit | blank[subject], np.flatnonzero(blank)


def _would_show(z: Floats, deviation: Floats, prediction: Floats, zero: Mask) -> Mask:
    """Whether a zero's deviation is too large to have been rounded away, at the SD of its neighbours."""
    real = np.flatnonzero(~zero & (deviation != 0) & np.isfinite(deviation))
    if not len(real):
        return np.abs(deviation[zero]) > 1e-3 * np.abs(prediction[zero])
    smallest = np.abs(z[real]).min()
    real = real[:: max(1, len(real) // 2000)]
    real = real[np.argsort(prediction[real])]
    sd = np.interp(prediction[zero], prediction[real], np.abs(deviation[real] / z[real]))
    return np.abs(deviation[zero]) > np.clip(2 * smallest, 0.02, 0.5) * sd
