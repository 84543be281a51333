"""The ways in which a fitted model can be wrong, and the designs and sizes at which each is tried."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from benchmarks.validation.designs import DESIGNS, Design
from benchmarks.validation.fitter import Estimation
from benchmarks.validation.models import BOLUS, TWO_COMPARTMENTS, ResidualError
from benchmarks.validation.simulation import Truth
from benchmarks.validation.sizes import CAUSE_SIZES, SIZES

CORRECT = "correct"
VARIANCE_MISFITS = (
    "missing_additive",
    "missing_proportional",
    "wrong_power",
    "fixed_too_low",
    "fixed_too_high",
)
STRUCTURAL_MISFITS = ("missing_compartment", "missing_lag")
OTHER_MISFITS = ("group_spread", "time_spread", "subject_spread", "autocorrelation", "heavy_tails")

USUAL_PROP_SD = 0.15
"""For a misfit that needs a proportional term in a design that has none."""
USUAL_ADD_SHARE = 0.1
"""The additive SD as a share of the median concentration, where a misfit fits that term alone."""


@dataclass(frozen=True)
class Scenario:
    """What generates the data and what is fitted to them."""

    truth: Truth
    fitted: Estimation
    added_terms: tuple[str, ...] = ()
    """What a refit must estimate as well to have the true error model. Empty if that is no cure."""


def _estimating(design: Design, error: ResidualError) -> Estimation:
    return Estimation(replace(design.model, error=error), error.terms, design.fixed_typical)


def _error_misfit(design: Design, true: ResidualError, fitted: ResidualError, added: str) -> Scenario:
    return Scenario(Truth(replace(design.model, error=true)), _estimating(design, fitted), (added,))


def _constant_cv(design: Design) -> ResidualError:
    """The design's error model without a term that matters most at low concentrations."""
    error = design.model.error
    return error if error.log_scale else replace(error, add_sd=0.0, prop_sd=error.prop_sd or USUAL_PROP_SD)


def _departing(design: Design, **departure: float) -> Scenario:
    return Scenario(Truth(design.model, **departure), _estimating(design, design.model.error))


def missing_additive(design: Design, size: float) -> Scenario:
    """The true additive SD is `size` times the median concentration."""
    fitted, add_sd = _constant_cv(design), size * design.median_concentration
    if fitted.log_scale:
        # On the log scale, an additive SD of a becomes a/f.
        return _error_misfit(design, replace(fitted, prop_sd=add_sd, power=-1.0), fitted, "prop_sd")
    return _error_misfit(design, replace(fitted, add_sd=add_sd), fitted, "add_sd")


def missing_proportional(design: Design, size: float) -> Scenario:
    """The true proportional SD is `size`."""
    fitted = replace(design.model.error, add_sd=USUAL_ADD_SHARE * design.median_concentration, prop_sd=0.0)
    return _error_misfit(design, replace(fitted, prop_sd=size), fitted, "prop_sd")


def wrong_power(design: Design, size: float) -> Scenario:
    """The SD grows with the power 1 − `size` of the prediction, and is fitted with the power 1."""
    fitted = _constant_cv(design)
    cv, power = (fitted.add_sd, -size) if fitted.log_scale else (fitted.prop_sd, 1 - size)
    true = replace(fitted, add_sd=0.0, prop_sd=cv * design.median_concentration**size, power=power)
    return _error_misfit(design, true, fitted, "power")


def _fixed_at(design: Design, factor: float) -> Scenario:
    true = design.model.error
    wrong = replace(true, add_sd=factor * true.add_sd, prop_sd=factor * true.prop_sd)
    return Scenario(Truth(design.model), replace(_estimating(design, wrong), error_terms=()), true.terms)


def fixed_too_low(design: Design, size: float) -> Scenario:
    """The error parameters are fixed at their true values over 1 + `size`."""
    return _fixed_at(design, 1 / (1 + size))


def fixed_too_high(design: Design, size: float) -> Scenario:
    """The error parameters are fixed at their true values times 1 + `size`."""
    return _fixed_at(design, 1 + size)


def missing_compartment(design: Design, size: float) -> Scenario:
    """A peripheral compartment of `size` times the central volume is left out."""
    model = design.model
    clearance, volume = model.typical[:2]
    true = replace(
        model, structure=TWO_COMPARTMENTS, typical=(clearance, volume, size * volume, 2 * clearance)
    )
    omega = tuple(row[:2] for row in model.omega[:2])
    fitted = replace(model, structure=BOLUS, typical=(clearance, volume * (1 + size / 2)), omega=omega)
    return Scenario(Truth(true), Estimation(fitted, model.error.terms))


def heavy_tails(design: Design, size: float) -> Scenario:
    """The errors are t with `size` degrees of freedom, and are fitted as normal."""
    true = replace(design.model, error=replace(design.model.error, t_df=size))
    return Scenario(Truth(true), _estimating(design, design.model.error))


MISFITS: dict[str, Callable[[Design, float], Scenario]] = {
    "missing_additive": missing_additive,
    "missing_proportional": missing_proportional,
    "wrong_power": wrong_power,
    "fixed_too_low": fixed_too_low,
    "fixed_too_high": fixed_too_high,
    "missing_compartment": missing_compartment,
    "missing_lag": lambda design, hours: _departing(design, lag=hours),
    "group_spread": lambda design, ratio: _departing(design, group_ratio=ratio),
    "time_spread": lambda design, ratio: _departing(design, early_ratio=ratio),
    "subject_spread": lambda design, sd: _departing(design, subject_spread=sd),
    "autocorrelation": lambda design, correlation: _departing(design, autocorrelation=correlation),
    "heavy_tails": heavy_tails,
}


def _true_error(
    error: Callable[[Design, float], ResidualError], fitted: Callable[[Design], ResidualError]
) -> Callable[[Design, float], Scenario]:
    return lambda design, size: Scenario(
        Truth(replace(design.model, error=error(design, size))), _estimating(design, fitted(design))
    )


def _additive(design: Design, share: float = USUAL_ADD_SHARE) -> ResidualError:
    return ResidualError(add_sd=share * design.median_concentration)


CAUSES: dict[str, Callable[[Design, float], Scenario]] = {
    "additive": _true_error(_additive, _constant_cv),
    "proportional": _true_error(lambda _, cv: ResidualError(prop_sd=cv), _additive),
    "combined": missing_additive,
    "power": wrong_power,
    "transform": _true_error(lambda _, sd: ResidualError(add_sd=sd, log_scale=True), _constant_cv),
    "time": MISFITS["time_spread"],
    "group": MISFITS["group_spread"],
    "subject": MISFITS["subject_spread"],
    "student_t": heavy_tails,
    "ar1": lambda design, hours: _departing(design, half_life=hours),
}
"""Misfits that one candidate cures exactly, by its name."""


def scenario(design: str, misfit: str, size: float | None = None) -> Scenario:
    """A misfit in a design, at the benchmark's size unless another is given."""
    if misfit == CORRECT:
        return _departing(DESIGNS[design])
    if misfit in CAUSES:
        return CAUSES[misfit](DESIGNS[design], CAUSE_SIZES[misfit][design] if size is None else size)
    return MISFITS[misfit](DESIGNS[design], SIZES[misfit][design] if size is None else size)


def cells(misfits: tuple[str, ...] = tuple(MISFITS)) -> list[tuple[str, str]]:
    """The (design, misfit) pairs in the benchmark, for these misfits."""
    return [(design, misfit) for misfit in misfits for design in SIZES[misfit]]


def sized_cells() -> list[tuple[str, str]]:
    """The cells on which power is compared: variance misfits that the peers find about half the time."""
    return [(design, misfit) for design, misfit in cells(VARIANCE_MISFITS) if design != "large"]
