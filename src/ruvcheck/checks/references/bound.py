"""Shrinkage only lowers spread, so from the residuals alone only an excess of it is evidence."""

from dataclasses import replace
from typing import ClassVar

from ruvcheck.checks.references.base import Evidence, Reference
from ruvcheck.stats.moments import Cells


class Bound(Reference):
    levels: ClassVar = {**Reference.levels, "ratio": 0.01, "overall mean": 0.01}

    def offsets(self, cells: Cells) -> Evidence:
        """No margin makes a mean safe in strata of IPRED."""
        return replace(super().offsets(cells), expected=None).untested(True)

    def overall_offset(self, cells: Cells) -> Evidence:
        return replace(self.wide_offset(cells), expected=None)

    def ratios(self, cells: Cells) -> Evidence:
        evidence = super().ratios(cells)
        return replace(evidence, p=evidence.p / 2, expected=None).untested(~evidence.rising)

    def trend(self, *_: object, **__: object) -> None:
        """Shrinkage differs between strata, which makes a trend of its own."""
