"""The tables of subjects and of observations, and the points of the QQ plot."""

import math

import numpy as np
import polars as pl

from ruvcheck.checks.case import Case
from ruvcheck.checks.observed import Observed
from ruvcheck.core.distributions import normal_quantile, normal_tail, residual_quantile
from ruvcheck.core.records import Quantile
from ruvcheck.stats import strata


def subject_table(case: Case) -> pl.DataFrame:
    observed, cells = case.observed, case.whole_subjects
    n = cells.n[0]
    return pl.DataFrame(
        {
            "subject": observed.study.subjects.gather(observed.endpoint.subject[observed.first_row]),
            "n_observations": n.astype(np.int64),
            "mean": cells.mean[0],
            "variance": pl.Series(cells.within[0] / (n - 1)).set(pl.Series(n < 2), None),
            "mean_abs": cells.absolute[0] / n,
            "rms": cells.rms[0],
        }
    ).filter(n > 0)


def observation_table(observed: Observed, edges: np.ndarray, by: str | None) -> pl.DataFrame:
    endpoint = observed.endpoint
    with np.errstate(all="ignore"):
        measures = {name: getattr(endpoint, name) for name in ("time", "tad", "dv", "pred", "ipred", "limit")}
        measures |= {"sd": observed.sd, "z": endpoint.z, "x": observed.axis.values}
    table = pl.DataFrame(
        {
            "subject": observed.study.subjects.gather(endpoint.subject),
            "row": endpoint.record + 1,
            **{
                name: pl.Series(values, nan_to_null=True)
                for name, values in measures.items()
                if values is not None
            },
            "stratum": strata.label(observed.axis.values, edges),
            "censored": endpoint.censored,
        }
    ).with_columns(stratum=pl.when(pl.col("x").is_finite()).then("stratum"))
    if by is None:
        return table
    names, code = observed.groups(by)
    return table.with_columns(group=pl.Series(names).gather(code))


def quantiles(case: Case) -> tuple[Quantile, ...]:
    """Evenly spaced on the normal scale, out to the extremes."""
    reference, z = case.reference, case.observed.sample.z
    judged = reference.sample
    if reference.traits.replayed or reference.traits.drawn:
        z = judged.z[judged.copy == 0]
    ordered, size = np.sort(z), len(z)
    if size < 3:
        return ()
    edge = normal_quantile(0.5 / size)
    ranks = sorted(
        {min(int(normal_tail(-x) * size), size - 1) for x in np.linspace(edge, -edge, 61).tolist()}
    )
    shares = (np.array(ranks) + 0.5) / size
    bands = (
        _replayed_bands(case, shares)
        if reference.traits.replayed
        else _theoretical_bands(case, shares, ordered)
    )
    rows = zip(shares.tolist(), ordered[ranks].tolist(), *bands.tolist(), strict=True)
    return tuple(
        Quantile(probability=p, observed=o, low=low, expected=e, high=high) for p, o, low, e, high in rows
    )


def _replayed_bands(case: Case, shares: np.ndarray) -> np.ndarray:
    sample = case.reference.sample
    copies = np.split(sample.z, np.flatnonzero(np.diff(sample.copy)) + 1)[1:]
    each = np.array([np.sort(z)[(shares * len(z)).astype(int)] for z in copies])
    centre = each.mean(axis=0)
    return centre + np.outer([-2, 0, 2], each.std(axis=0) * math.sqrt(1 + 2 / len(each)))


def _theoretical_bands(case: Case, shares: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Where the reference sets no scale, the distribution is laid through the observed quartiles."""
    reference, size = case.reference, len(ordered)
    reach = np.outer([-1.96, 0, 1.96], (size * shares * (1 - shares)) ** -0.5)
    limits = 1 / (1 + np.exp(-np.log(shares / (1 - shares)) - reach))
    bands = np.array([[residual_quantile(p, reference.t_df) for p in row] for row in limits.tolist()])
    if reference.traits.unshrunk or reference.traits.drawn:
        return bands
    low, high = ordered[size // 4], ordered[-1 - size // 4]
    return (low + high) / 2 + bands * (high - low) / (2 * residual_quantile(0.75, reference.t_df))
