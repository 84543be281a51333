"""The residuals that a reference judges: corrected, or joined by their replicates, or replaced by draws."""

from dataclasses import replace

import numpy as np

from ruvcheck.checks.observed import Observed
from ruvcheck.checks.references.truncation import limit_in_sds, untruncate
from ruvcheck.core import tuning
from ruvcheck.core.arrays import Floats
from ruvcheck.core.assessment import Fact
from ruvcheck.core.errors import InputError
from ruvcheck.core.study import Copies
from ruvcheck.core.traits import Traits
from ruvcheck.inference.replay import Simulation
from ruvcheck.stats.sample import Sample


def judged_sample(
    traits: Traits, observed: Observed, sign: float, shift: Floats | None
) -> tuple[Sample, bool]:
    """The residuals that the reference judges, and whether they are corrected for truncation."""
    endpoint = observed.endpoint
    sample = observed.sample if sign > 0 else replace(observed.sample, z=-observed.sample.z)
    if traits.replayed and endpoint.replicates is not None:
        return _joined(sample, _sample_of(observed, endpoint.replicates, sign)), False

    ipred, sd = (
        None if values is None else observed.used(values) for values in (endpoint.ipred, observed.sd)
    )
    if traits.drawn and endpoint.draws is not None:
        sample, draws = _sample_of(observed, endpoint.draws, sign), _placed(observed, endpoint.draws)
        ipred, sd = draws.ipred, draws.sd
        if sd is None and ipred is not None and endpoint.dv is not None:
            sd = np.abs((endpoint.transform(endpoint.dv[draws.row]) - endpoint.transform(ipred)) / draws.z)
    correctable = endpoint.t_df is None and endpoint.residual in ("supplied", "rebuilt")
    cut = limit_in_sds(endpoint, sample.row, ipred, sd) if correctable else None
    if cut is not None:
        sample = replace(sample, z=untruncate(sample.z, cut))
    if traits.through_pred and shift is not None:
        sample = replace(sample, partner=sample.z + observed.used(shift))
    return sample, cut is not None and bool(np.isfinite(cut).any())


def at_better_modes(
    sample: Sample, observed: Observed, simulation: Simulation
) -> tuple[Sample, tuple[Fact, ...]]:
    endpoint, own = observed.endpoint, observed.sample
    z, f = simulation.observed[:, endpoint.model_row][:, own.row]
    elsewhere = np.bincount(own.subject, np.abs(z - own.z) > tuning.OTHER_MODE, own.subjects) > 0
    if not len(moved := np.flatnonzero(elsewhere[own.subject] & np.isfinite(z))):
        return sample, ()
    sample = replace(sample, z=sample.z.copy(), x=sample.x.copy())
    sample.z[moved] = z[moved]
    if observed.axis.kind == "ipred":
        sample.x[moved] = endpoint.transform.inverse(f[moved])
    subjects = dict.fromkeys(observed.label_of(row) for row in own.row[moved].tolist())
    return sample, (Fact.of("better_modes", subjects=list(subjects)),)


def _placed(observed: Observed, copies: Copies) -> Copies:
    """The values that have a stratum, in the order of a sample."""
    kept = np.flatnonzero(observed.placed[copies.row])
    kept = kept[np.argsort((copies.copy * len(observed.placed) + copies.row)[kept], kind="stable")]
    return replace(
        copies, **{name: values[kept] for name, values in vars(copies).items() if values is not None}
    )


def _sample_of(observed: Observed, copies: Copies, sign: float) -> Sample:
    # Draws share the observed DV, and a replicate has its own.
    has_own_dv = copies is not observed.endpoint.draws
    copies, axis, h = _placed(observed, copies), observed.axis, observed.endpoint.transform
    z, x = sign * copies.z, axis.values[copies.row]
    if axis.kind == "ipred":
        if copies.ipred is None:
            raise InputError(
                f"{observed.study.name}: strata of IPRED need IPRED in every replicate or draw too"
            )
        x = copies.ipred
    if axis.kind == "dv" and has_own_dv and copies.ipred is not None:
        if copies.sd is None:
            raise InputError(
                f"{observed.study.name}: strata of DV need the residual SD: give --sd or --error"
            )
        x = h.inverse(h(copies.ipred) + z * copies.sd)
    return Sample(
        z=z,
        x=x,
        row=copies.row,
        subject=observed.subject[copies.row],
        copy=copies.copy,
        subjects=observed.subjects,
        copies=int(copies.copy.max(initial=0)) + 1,
    )


def _joined(observed: Sample, replicates: Sample) -> Sample:
    replicates = replace(replicates, copy=replicates.copy + 1)
    names = ("z", "x", "row", "subject", "copy")
    joined = {name: np.concatenate([getattr(observed, name), getattr(replicates, name)]) for name in names}
    return Sample(**joined, subjects=observed.subjects, copies=1 + replicates.copies)
