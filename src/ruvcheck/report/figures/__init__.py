"""Each figure is defined once, as Vega-Lite, for the page, the documents, the export and Python."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING

from ruvcheck.report.documents.blocks import Figure, Spec
from ruvcheck.report.figures import profiles, residual_figures, sampling, spread, stratum_figures
from ruvcheck.report.figures.sheet import Sheet
from ruvcheck.report.result import EndpointResult

if TYPE_CHECKING:
    from altair import ConcatChart

_MAKERS = (
    stratum_figures.by_stratum,
    residual_figures.within_strata,
    spread.mean_square,
    spread.residual_sd,
    stratum_figures.groups,
    stratum_figures.weighting,
    sampling.counts,
    stratum_figures.binnings,
    residual_figures.over_time,
    stratum_figures.periods,
    residual_figures.quantiles,
    profiles.featured,
)


def sheets(endpoints: Sequence[EndpointResult]) -> list[Sheet]:
    return [Sheet(endpoint, index, len(endpoints)) for index, endpoint in enumerate(endpoints)]


def figures_of(sheet: Sheet) -> dict[str, Figure]:
    """Every figure that the endpoint has the data for. Groups are numbered from 1."""
    found = [figure for make in _MAKERS for figure in make(sheet)]
    for number, level in enumerate(sheet.endpoint.groups, 1):
        found += stratum_figures.by_stratum(sheet, level, f"group_{number}")
    return {figure.name: figure for figure in found}


class Charts(Mapping[str, "ConcatChart"]):
    """Figures by name. Each becomes an Altair chart of its own when it is asked for."""

    def __init__(self, endpoints: Sequence[EndpointResult]) -> None:
        self._figures = {
            name if sheet.count == 1 else f"{sheet.endpoint.name}/{name}": figure
            for sheet in sheets(endpoints)
            for name, figure in figures_of(sheet).items()
        }
        self._stored = any(endpoint.rows is None for endpoint in endpoints)

    def __getitem__(self, name: str) -> "ConcatChart":
        if name not in self._figures:
            why = "; a stored result has no figures of single observations" * self._stored
            raise KeyError(f"no figure {name!r}: choose from {', '.join(self._figures)}{why}")
        return _chart(deepcopy(self._figures[name].titled))

    def __contains__(self, name: object) -> bool:
        return name in self._figures

    def __iter__(self) -> Iterator[str]:
        return iter(self._figures)

    def __len__(self) -> int:
        return len(self._figures)

    def __repr__(self) -> str:
        return f"<figures: {', '.join(self._figures)}>"


def _chart(spec: Spec) -> "ConcatChart":
    """Built from its parts, since Altair's own `from_dict` checks every data point against its schema."""
    import altair as alt

    def layer(part: Spec) -> alt.Chart:
        return alt.Chart(part["data"], mark=alt.MarkDef(**part["mark"])).encode(**part["encoding"])

    panels = [
        alt.LayerChart(**{**panel, "layer": [layer(part) for part in panel["layer"]]})
        for panel in spec["concat"]
    ]
    return alt.ConcatChart(concat=panels, columns=spec["columns"], title=spec["title"], config=spec["config"])
