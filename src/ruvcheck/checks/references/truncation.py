"""Residuals above a limit of quantification are truncated: at the limit, mean +0.80 and variance 0.36."""

import numpy as np

from ruvcheck.checks.observed import Observed
from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.core.study import Endpoint


def limit_in_sds(
    endpoint: Endpoint, row: Ints | slice, ipred: Floats | None, sd: Floats | None
) -> Floats | None:
    """How far the limit lies above each prediction: -inf where a row has none."""
    if endpoint.limit is None or ipred is None or sd is None:
        return None
    cut = (endpoint.transform(endpoint.limit[row]) - endpoint.transform(ipred)) / sd
    return np.where(np.isnan(cut), -np.inf, cut)


def untruncate(z: Floats, cut: Floats) -> Floats:
    """Standardize by the moments of a normal variable that is known to exceed `cut`."""
    from scipy.special import erfcx

    cut = np.clip(cut, -20, 20)
    mean = np.sqrt(2 / np.pi) / erfcx(cut / np.sqrt(2))
    return (z - mean) / np.sqrt(1 - mean * (mean - cut))


def chance_censored(observed: Observed) -> Floats | None:
    """For each planned row: 1 if it is censored, and otherwise its chance of having fallen under the limit.

    Censored rows show the loss themselves. The chances stand in where such rows were dropped before the fit.
    """
    endpoint = observed.endpoint
    if endpoint.censored.any():
        return endpoint.censored.astype(float)
    if endpoint.limit is None:
        return None
    cut = limit_in_sds(endpoint, slice(None), endpoint.ipred, observed.sd)
    if cut is None:
        level = endpoint.ipred if endpoint.ipred is not None else endpoint.dv
        return np.ones(len(endpoint.z)) if level is None else (level < 2 * endpoint.limit).astype(float)
    from scipy.special import ndtr

    return ndtr(cut)
