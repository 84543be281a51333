"""How much a candidate changes the error model, and which kind of finding it amounts to."""

import math
from typing import NamedTuple

import numpy as np

from ruvcheck.core import tuning
from ruvcheck.core.arrays import Floats
from ruvcheck.core.cure import Cure
from ruvcheck.core.settings import Thresholds
from ruvcheck.inference.marginal import Optimum, Rows

KINDS = {
    "time": "time_variance",
    "group": "group_variance",
    "subject": "subject_variance",
    "student_t": "heavy_tails",
    "ar1": "autocorrelation",
}
"""Of the candidates that are no other form or scale."""


class Size(NamedTuple):
    kind: str
    matters: bool
    low: float = 1.0
    high: float = 1.0
    """Its variance over the present one, in the lowest and in the highest tenth of the predictions."""


def size_of(name: str, rows: Rows, best: Optimum, present: Cure, limits: Thresholds) -> Size:
    values, cure = best.cure.values, best.cure
    match name:
        case "time":
            matters = abs(2 * math.log(values["early_ratio"])) > math.log(limits.ratio)
        case "group" if cure.grouping:
            ratios = [1.0, *(values[term] for term in cure.grouping.terms)]
            matters = (max(ratios) / min(ratios)) ** 2 > limits.ratio
        case "subject":
            matters = values["subject_sd"] > limits.subject_cv
        case "student_t":
            matters = values["t_df"] < tuning.HEAVY_DF / max(limits.tail_factor - 1, 1e-9)
        case "ar1":
            gaps = rows.predicted.part.earlier[0]
            # Where some subjects are sampled closely, it is their neighbours that count.
            closest = np.sort(gaps[np.isfinite(gaps)])[: max(np.isfinite(gaps).sum() // 3, 1)]
            matters = bool(np.exp2(-closest / values["half_life"]).mean() > limits.autocorrelation)
        case _:
            return _of_form(rows, best, present, limits.ratio)
    return Size(KINDS[name], matters)


def _of_form(rows: Rows, best: Optimum, present: Cure, margin: float) -> Size:
    level = np.abs(rows.mean(rows.predicted.level, best))
    (sd, bend), (old_sd, old_bend) = (_as_measured(rows, best, cure) for cure in (best.cure, present))
    change = 2 * np.log(sd / old_sd)[np.argsort(level)]
    change, least = change[np.isfinite(change)], math.log(margin)
    tenth = max(len(change) // 10, 1)
    low, high = float(change[:tenth].mean()), float(change[-tenth:].mean())
    if np.mean(np.abs(change) > least) < tuning.CHANGED_ROWS:
        skewed = abs(np.nanmean(3 * (bend - old_bend) * sd)) > tuning.SKEW
        return Size("skewness" if skewed else "variance_trend", bool(skewed), math.exp(low), math.exp(high))
    kind = "variance_trend"
    if low * high > 0 and min(abs(low), abs(high)) > least / 2:
        kind = "variance_underestimated" if low > 0 else "variance_overestimated"
    return Size(kind, True, math.exp(low), math.exp(high))


def _as_measured(rows: Rows, best: Optimum, cure: Cure) -> tuple[Floats, Floats]:
    """Each row's SD, and h''/h' of the scale, which skews the errors by −3 times that times the SD."""
    predicted = rows.predicted
    slope, level = (cure.h or predicted.part.endpoint).slope, rows.mean(predicted.level, best)
    sd = np.exp(rows.mean(np.log(predicted.under(cure)[1] / slope(predicted.level)), best))
    return sd, np.log(slope(1.001 * level) / slope(level)) / (0.001 * level)
