"""Seeded studies, simulated and fitted, as their user would have them and with the truth beside them."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from benchmarks.validation import peers
from benchmarks.validation.cache import cached
from benchmarks.validation.cwres_screen import cwres_screen
from benchmarks.validation.designs import DESIGNS, Design
from benchmarks.validation.fitter import Fit, conditional_modes, fit
from benchmarks.validation.misfits import CORRECT, Scenario, scenario
from benchmarks.validation.models import Floats, Model, ResidualError, as_omega
from benchmarks.validation.residuals import conditional_draws, cwres, iwres
from benchmarks.validation.simulation import Observations, Samples, Truth, simulate

TARGET_ROWS = 50_000
"""Rows simulated under each model for a coverage target. With five strata its error is about 2%."""


@dataclass(frozen=True)
class PeerTests:
    """The peers' p-values. Only the CWRES screen is read at another level than 5%."""

    strata_against_one: float
    npde: float
    cwres_screen: float
    refit: float | None
    """Refitting with the true error model. None unless the misfit is one of VARIANCE_MISFITS."""


@dataclass(frozen=True)
class FittedStudy:
    design: Design
    scenario: Scenario
    planned: Observations
    """Every sample taken, including those that the design deletes before the fit."""
    seed: int

    @cached_property
    def data(self) -> Observations:
        return _as_fitted(self.design, self.planned)

    @cached_property
    def fit(self) -> Fit:
        stored = self._cached("fits", lambda: _to_json(fit(self.scenario.fitted, self.data)))
        return _from_json(stored, self.scenario.fitted.start)

    @property
    def omega(self) -> Floats:
        return np.array(self.fit.model.omega)

    @property
    def error_model(self) -> dict[str, Any]:
        """The fitted error model, as keywords for ruvcheck's ErrorModel."""
        return self.fit.model.error.keywords()

    @property
    def error_estimated(self) -> bool:
        return bool(self.scenario.fitted.error_terms)

    @property
    def true_error(self) -> ResidualError:
        return self.scenario.truth.model.error

    @property
    def limit(self) -> float | None:
        return self.design.limit

    def predict(self, eta: Floats, data: Mapping[str, Any]) -> Floats:
        """The fitted model's untransformed predictions, for `eta` of shape (rows, effects)."""
        return self.fit.model.predict(eta, np.asarray(data["TIME"]), np.asarray(data["DOSE"]))

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The run's table. Censored rows have CENS = 1, the limit as their DV, and no residuals."""
        weighted = pl.Series("CWRES", cwres(self.fit, self.data), nan_to_null=True)
        return self._table_at(self.fit.modes).with_columns(weighted)

    def draws(self, count: int = 5) -> pl.DataFrame:
        """The table at draws from each subject's conditional distribution, numbered in DRAW."""
        effects = conditional_draws(self.fit, self.data, count, _generator(self.seed, "draws"))
        return pl.concat(self._table_at(eta).with_columns(DRAW=n) for n, eta in enumerate(effects, start=1))

    def as_saved(self, table: pl.DataFrame) -> pl.DataFrame:
        """With the design's rows of zeros before the dose, which the fit did not use."""
        if not self.design.predose_zeros:
            return table
        keys = [name for name in ("DRAW", "ID") if name in table]
        zeroed = pl.col("^(TIME|DV|I?PRED|[IC]WRES)$") * 0
        return pl.concat([table.unique(keys).with_columns(zeroed), table]).sort(*keys, "TIME")

    @cached_property
    def peers(self) -> PeerTests:
        return PeerTests(*self._cached("peers", self._run_peers))

    def coverage_target(self, edges: Sequence[float] | Floats, rows: int = TARGET_ROWS) -> Floats:
        """Each stratum's variance of IWRES under the truth over that under the fitted model.

        Both are evaluated with the fitted parameters. `edges` are the inner ones, so there is one more
        stratum than edges, each lower < IPRED ≤ upper.
        """
        samples = self.planned.samples.repeated(-(-rows // len(self.planned.dv)))
        true, fitted = (
            self._stratum_variances(truth, samples, np.asarray(edges))
            for truth in (self.scenario.truth, Truth(self.fit.model))
        )
        return true / fitted

    def _stratum_variances(self, truth: Truth, samples: Samples, edges: Floats) -> Floats:
        # Both models get the same random numbers, so that much of the simulation's error cancels.
        data = _as_fitted(self.design, simulate(truth, samples, self.limit, _generator(self.seed, "target")))
        model = self.fit.model
        prediction = data.samples.predictions(model, conditional_modes(model, data))
        residuals, stratum = iwres(model, data, prediction), np.searchsorted(edges, prediction)
        return np.array([np.var(residuals[(stratum == k) & ~data.censored]) for k in range(len(edges) + 1)])

    def _table_at(self, eta: Floats) -> pl.DataFrame:
        model, data, samples = self.fit.model, self.data, self.data.samples
        prediction = samples.predictions(model, eta)
        columns = {
            "ID": samples.subject + 1,
            "TIME": samples.time,
            "DOSE": samples.dose,
            "GROUP": samples.group + 1,
            "DV": data.dv,
            "PRED": samples.predictions(model, np.zeros_like(eta)),
            "IPRED": prediction,
            "IWRES": iwres(model, data, prediction),
        }
        columns |= {f"ETA{k + 1}": eta[samples.subject, k] for k in range(model.effects)}
        if self.limit is not None and not self.design.drops_censored:
            columns["CENS"] = data.censored.astype(np.int64)
        return pl.DataFrame(columns, nan_to_null=True)

    def _run_peers(self) -> list[float | None]:
        model, measured = self.fit.model, self.frame.drop_nulls("IWRES")
        subject, time, ipred, individual, weighted = (
            measured[name].to_numpy() for name in ("ID", "TIME", "IPRED", "IWRES", "CWRES")
        )
        # npde is told of deleted rows, as censored ones: otherwise their absence alone would alarm it.
        errors = peers.npde(model, self.planned, self.limit, _generator(self.seed, "npde"))
        return [
            peers.strata_against_one(individual, ipred),
            peers.npde_global_test(errors),
            cwres_screen(weighted, subject, ipred, model.time_after_dose(time)),
            peers.refit_test(self.scenario, self.fit, self.data),
        ]

    def _cached(self, kind: str, compute: Callable[[], Any]) -> Any:
        samples = self.planned.samples
        data = np.concatenate([samples.subject, samples.time, samples.dose, self.planned.dv])
        settings = repr((self.scenario, self.limit, self.design.drops_censored, self.seed))
        return cached(kind, settings.encode() + data.tobytes(), compute)


def fitted_study(
    design: str, misfit: str = CORRECT, fraction: float = 1.0, seed: int = 0, *, size: float | None = None
) -> FittedStudy:
    """One study with this fraction of the design's subjects. It is fitted when first needed."""
    plan, case = DESIGNS[design], scenario(design, misfit, size)
    rng = _generator(seed, f"{design} {misfit} {fraction:.3f}")
    return FittedStudy(plan, case, simulate(case.truth, plan.samples(fraction, rng), plan.limit, rng), seed)


def _generator(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def _as_fitted(design: Design, planned: Observations) -> Observations:
    return planned.quantified() if design.drops_censored else planned


def _to_json(result: Fit) -> list[Any]:
    model = result.model
    return [
        model.typical,
        model.omega,
        vars(model.error),
        result.modes.tolist(),
        result.objective,
        result.converged,
    ]


def _from_json(stored: list[Any], start: Model) -> Fit:
    typical, omega, error, modes, objective, converged = stored
    model = replace(
        start, typical=tuple(typical), omega=as_omega(np.array(omega)), error=ResidualError(**error)
    )
    return Fit(model, np.array(modes), objective, converged)
