"""Residuals with a copy axis, so that one set of functions serves observed, replayed and drawn data."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ruvcheck.core.arrays import Floats, Ints, Mask
from ruvcheck.core.tuning import MAX_BLOCKS


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Flat values, ordered by copy, then subject, then as recorded."""

    z: Floats
    x: Floats
    """What strata are formed on."""
    partner: Floats | None = None
    """A second value for each residual, for measures of spread other than the variance."""
    row: Ints
    """The endpoint's observation that each value stands for."""
    subject: Ints
    copy: Ints
    subjects: int
    copies: int = 1

    @cached_property
    def series(self) -> Ints:
        """One number for each subject in each copy."""
        return self.subject if self.copies == 1 else self.copy * self.subjects + self.subject

    @cached_property
    def block(self) -> Ints:
        return self.copy * self.blocks + (np.arange(self.subjects) % self.blocks)[self.subject]

    @property
    def blocks(self) -> int:
        return min(self.subjects, MAX_BLOCKS)

    def with_x(self, x: Floats) -> "Sample":
        other = replace(self, x=x)
        vars(other).update(block=self.block)  # costly, and unchanged
        return other

    def take(self, chosen: Mask | Ints) -> "Sample":
        partner = None if self.partner is None else self.partner[chosen]
        z, x, row = self.z[chosen], self.x[chosen], self.row[chosen]
        return replace(
            self, z=z, x=x, partner=partner, row=row, subject=self.subject[chosen], copy=self.copy[chosen]
        )

    def by_subject(self, *values: Floats | None, label: Ints | None = None, cells: int = 1) -> Floats:
        """Sums of shape (values, cells, copies, subjects). A value of None counts rows."""
        return self._sums(self.series, self.subjects, values, label, cells)

    def by_block(self, *values: Floats | None, label: Ints | None = None, cells: int = 1) -> Floats:
        """As `by_subject`, with blocks for subjects."""
        return self._sums(self.block, self.blocks, values, label, cells)

    def _sums(
        self, unit: Ints, units: int, values: tuple[Floats | None, ...], label: Ints | None, cells: int
    ) -> Floats:
        size = self.copies * units
        index = unit if label is None else label * size + unit
        sums = np.empty((len(values), cells * size))
        for target, value in zip(sums, values, strict=True):
            target[:] = np.bincount(index, value, cells * size)
        return sums.reshape(len(values), cells, self.copies, units)


def deal(sums: Floats, blocks: int = MAX_BLOCKS) -> Floats:
    """Add up the last axis into at most `blocks` blocks, as cards are dealt."""
    count = sums.shape[-1]
    if count <= blocks:
        return sums
    whole = count - count % blocks
    dealt = sums[..., :whole].reshape(*sums.shape[:-1], -1, blocks).sum(axis=-2)
    dealt[..., : count - whole] += sums[..., whole:]
    return dealt
