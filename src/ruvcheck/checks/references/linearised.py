"""CWRES come from a linearised model with normal errors, and are only near a variance of 1 otherwise."""

from dataclasses import dataclass, replace

import numpy as np

from ruvcheck.checks.observed import Observed
from ruvcheck.checks.references.base import Evidence, Reference, log_of
from ruvcheck.core import tuning
from ruvcheck.core.arrays import Floats
from ruvcheck.stats import strata
from ruvcheck.stats.moments import Cells


def has_heavy_tails(observed: Observed) -> bool:
    """Declared, or hinted at by the kurtosis within strata. A false hint only costs power."""
    z, x = observed.sample.z, observed.sample.x
    label = strata.label(x, strata.quantile_edges(observed.ordered, strata.default_count(len(z))))
    count = np.bincount(label)
    centred = z - (np.bincount(label, z) / count)[label]
    kurtosis = np.mean((centred**2 / (np.bincount(label, centred**2) / count)[label]) ** 2)
    errors = 1 if z.var() > tuning.CWRES_LOW_VARIANCE else -1
    return observed.endpoint.t_df is not None or bool(kurtosis > 3 + errors * np.sqrt(24 / len(z)))


@dataclass(frozen=True, kw_only=True)
class Linearised(Reference):
    def slack(self, cells: Cells) -> tuple[Floats, Floats]:
        above = np.minimum(tuning.CWRES_PER_NONLINEARITY * cells.excess_nonlinearity, 0.4)
        return above + tuning.CWRES_HEAVY_SHORTFALL * self.heavy_tailed, above

    def ratios(self, cells: Cells) -> Evidence:
        evidence, (below, above) = super().ratios(cells), self.slack(cells)
        target = np.where(evidence.rising, 1 + above, 1 - below)
        least_se = np.sqrt(2 / self.spread_df(cells))
        beyond = self.resampler.test(log_of(cells.spread), cells.subjects, np.log(target), least_se)
        p = 2 * np.where(evidence.rising, beyond.p_high, beyond.p_low)
        ratio, margin = evidence.estimate / target, self.limits.ratio
        return replace(
            evidence,
            low=evidence.low / (1 + above),
            high=evidence.high / (1 - below),
            p=np.maximum(evidence.p, p),
            matters=np.where(evidence.rising, ratio > margin, ratio < 1 / margin),
        )
