"""The variance ratio from a table alone.

In a linear mixed model E[(y − IPRED)(y − PRED)] is the residual variance, whatever the shrinkage. So the
covariance of z with z + (IPRED − PRED)/sd has the target 1, in any strata that were fixed before the fit.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from ruvcheck.checks.observed import Observed, thinned
from ruvcheck.checks.references.base import Evidence, Reference, difference
from ruvcheck.core import tuning
from ruvcheck.core.arrays import Floats
from ruvcheck.core.study import Endpoint
from ruvcheck.stats.moments import Cells


def effects_multiply(endpoint: Endpoint) -> bool:
    """As they mostly do a concentration, or any other positive quantity fitted on its own scale."""
    plain = endpoint.transform.identity and not endpoint.logged
    if not plain or endpoint.ipred is None:
        return False
    ipred = thinned(endpoint.ipred)
    return bool(np.nanmin(ipred) > -1e-4 * np.nanmax(ipred))  # a solver may undershoot 0


def fitted_shift(observed: Observed) -> Floats | None:
    """How far fitting the effects moved each prediction, in residual SDs. None if it cannot be told."""
    endpoint = observed.endpoint
    pred, ipred = endpoint.pred, endpoint.ipred
    if pred is None or ipred is None or observed.sd is None:
        return None
    shift = endpoint.transform(ipred) - endpoint.transform(pred)
    if effects_multiply(endpoint):  # the plain difference is then unstable
        shift = np.where((pred > 0) & (ipred > 0), np.log(ipred / pred) * ipred, shift)
    shift /= observed.sd
    missing = ~np.isfinite(shift)
    if observed.used(missing).mean() > 0.02:
        return None
    shift[missing] = 0.0
    return shift


def _upward_bias(cells: Cells) -> Floats:
    """Between-subject SDs of 0.7 and more raised the ratios of correct models by up to this much."""
    return np.clip(tuning.TABLE_UPWARD_BIAS * (cells.nonlinearity - 0.4), 0, 0.6 * cells.excess_nonlinearity)


class FromTable(Reference):
    levels: ClassVar = {**Reference.levels, "ratio": 0.015, "mean": 0.005}

    def offsets(self, cells: Cells) -> Evidence:
        """Under a correct model a mean drifts up towards the proportional SD, so that side has more room."""
        evidence = super().offsets(cells)
        room = self.limits.mean + np.where(evidence.rising, np.minimum(cells.relative_sd, 0.5), 0)
        room += tuning.TABLE_MEAN_ROOM * cells.excess_nonlinearity
        return replace(evidence, matters=np.abs(evidence.estimate) > room, expected=None)

    def slack(self, cells: Cells) -> tuple[Floats, Floats]:
        """The identity is exact for linear models only. It errs where effects move a prediction severalfold,
        and where the SD grows steeply with the prediction."""
        proportional_sd = min(cells.relative_sd[cells.context[0] > 0].min(initial=1.0), 0.4)
        either_way = tuning.TABLE_PER_NONLINEARITY * cells.excess_nonlinearity
        either_way += tuning.TABLE_PER_PROPORTIONAL * proportional_sd**2
        return either_way, either_way + _upward_bias(cells)

    def ratios(self, cells: Cells) -> Evidence:
        ratio, (under, over) = cells.spread[:, 0], self.slack(cells)
        rising = ratio > 1
        test = self.resampler.test(cells.spread, cells.subjects, target=1 + over)
        # The estimate is skewed like a variance: a low one comes with too small a standard error.
        widened = test.se / np.clip(ratio, 0.25, 1) ** tuning.TABLE_LOW_SKEW
        below = self.resampler.test(cells.spread, cells.subjects, target=1 - under, least_se=widened)
        skew = np.exp(replace(test, se=np.sqrt(2 / self.spread_df(cells))).reach)
        low = np.minimum(ratio - test.reach, ratio / skew) - over
        evidence = Evidence(
            # A covariance can be negative by chance, and the variance that it estimates cannot.
            estimate=np.maximum(ratio, 0),
            low=np.maximum(low, 0),
            high=np.maximum(np.maximum(ratio, 0) + below.reach, ratio * skew) + under,
            rising=rising,
            no_effect=1.0,
            # Two-sided, with two thirds of the level spent on an excess.
            p=np.where(rising, 1.5 * test.p_high, 3 * np.maximum(below.p_low, self.independent_low(cells))),
            matters=(ratio > self.limits.ratio + over) | (ratio < 1 / self.limits.ratio - under),
        )
        return self.within_sight(evidence, cells)

    def contrasts(self, cells: Cells) -> Evidence:
        """Differences, since the covariances can be negative."""
        return difference(
            self.contrast_test(cells.spread - cells.others().spread, cells), self.limits.ratio - 1
        )
