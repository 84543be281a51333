"""What the figures of one endpoint share: its words, and the rows that are drawn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from ruvcheck.core.records import Influence
from ruvcheck.report.documents.blocks import Figure, Spec, shortened
from ruvcheck.report.figures.axes import Axis, fenced
from ruvcheck.report.figures.panels import Row
from ruvcheck.report.result import EndpointResult

_MOST_POINTS, _MOST_ON_A_PAGE = 2000, 5000
_TIPS = {"subject": "Subject", "time": "Time", "row": "Row", "z": "Residual"}


def rounded(frame: pl.DataFrame) -> pl.DataFrame:
    """To the digits that a figure can use. Times keep more, since they are looked up in the data."""
    numbers = pl.col(pl.Float64)
    finite = frame.with_columns(pl.when(numbers.is_finite()).then(numbers))
    return finite.with_columns(
        pl.col(name).round_sig_figs(10 if name == "time" else 5)
        for name, kind in frame.schema.items()
        if kind == pl.Float64
    )


def thinned(most: int, *measures: np.ndarray) -> np.ndarray:
    """The places of about `most` rows: the extremes of each measure, and a seeded sample of the rest."""
    size = len(measures[0])
    if size <= most:
        return np.arange(size)
    few = max(most // (100 * len(measures)), 1)
    ends = [np.argpartition(values, [few, size - few - 1]) for values in measures]
    chosen = np.random.default_rng(0).choice(size, most - 2 * few * len(measures), replace=False)
    return np.unique(np.concatenate([chosen, *(order[:few] for order in ends), *(o[-few:] for o in ends)]))


@dataclass(frozen=True)
class Sheet:
    endpoint: "EndpointResult"
    index: int = 0
    count: int = 1
    """The endpoint's place among those of its report, which share a limit on points."""

    @property
    def most_points(self) -> int:
        return max(min(_MOST_POINTS, _MOST_ON_A_PAGE // self.count), 50)

    @property
    def raw(self) -> bool:
        return self.endpoint.traits.raw

    @property
    def stratifier(self) -> str | None:
        name = self.endpoint.stratified_by
        return name and shortened(name, 40)

    @cached_property
    def stratum_labels(self) -> list[list[str]]:
        """Without the stratifier's name, which the axis gives, and in two lines."""
        ranges = [s.label.removeprefix(f"{self.endpoint.stratified_by} ") for s in self.endpoint.strata]
        return [text.replace(" to ", "\nto ").split("\n") for text in ranges]

    @property
    def influential(self) -> list[Influence]:
        pairs = [(s.influential_observation, s.influential_subject) for s in self.endpoint.strata]
        return [who for pair in pairs for who in pair if who]

    @cached_property
    def used(self) -> pl.DataFrame | None:
        """The observations that are in the summaries."""
        rows = self.endpoint.observations
        return None if rows is None else rows.filter(~pl.col("censored") & pl.col("stratum").is_not_null())

    @cached_property
    def points(self) -> pl.DataFrame | None:
        """The observations that are drawn. The influential ones are always among them."""
        if self.used is None:
            return None
        named = [who.row for who in self.influential]
        places = thinned(self.most_points, self.used["z"].to_numpy())
        return rounded(self.used[np.union1d(places, self.used["row"].is_in(named).arg_true().to_numpy())])

    @property
    def sample_note(self) -> str:
        """What a figure of points leaves out."""
        note = " Censored rows have no residual, and are not drawn." * ("censored" in self.endpoint.excluded)
        if self.points is None or len(self.points) == self.endpoint.n_observations:
            return note
        return (
            f"{note} Drawn are {len(self.points):,} of {self.endpoint.n_observations:,} observations: the "
            "most extreme and a random sample of the rest. Statistics use every one."
        )

    @property
    def tips(self) -> dict[str, str]:
        return {
            name: title for name, title in _TIPS.items() if self.points is not None and name in self.points
        }

    def rows(self, points: pl.DataFrame, *more: str) -> list[Row]:
        return points.select(*dict.fromkeys([*self.tips, *more])).to_dicts()

    @property
    def residual_name(self) -> str:
        return "Raw residual" if self.raw else "Standardized residual"

    def residual_axis(self, values: pl.Series) -> Axis:
        return self.standard_axis(self.residual_name, values, -2.2, 2.2)

    def standard_axis(self, title: str, values: pl.Series, low: float, high: float) -> Axis:
        """On the standardized scale it holds `low` to `high`, and no value within 8 SDs counts as wild."""
        if self.raw:
            return fenced(title, values, 0)
        tame = values.filter(values.abs() <= 8).to_list()
        return fenced(title, values, low, high, *tame)

    def figure(self, name: str, title: str, caption: str, spec: Spec, weighting: str | None = None) -> Figure:
        source = f"{shortened(self.endpoint.run, 50)} · endpoint {shortened(self.endpoint.name, 40)}"
        return Figure(
            name=name if weighting in (None, "observation") else f"{name}_by_{weighting}",
            title=title,
            caption=caption,
            spec=spec,
            source=source,
            endpoint=self.index,
            weighting=weighting,
        )
