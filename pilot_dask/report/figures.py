"""Every figure that some results allow."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from pilot_dask.io.results import Results
from pilot_dask.report.chart import Chart
from pilot_dask.report.contents import SECTIONS, Plot
from pilot_dask.report.menus import Variants
from pilot_dask.report.reading import NothingToPlotError

MAX_IN_SERIES = 10


@dataclass(frozen=True)
class Prepared:
    """`files` are its charts for figures/, by the stems of their names."""

    plot: Plot
    files: dict[str, Chart]

    def variants(self, results: Results) -> Variants:
        """For the page."""
        if self.plot.menu is None:
            return {"": self.files[self.plot.name]}
        return self.plot.menu.variants(results, self.plot.prepare)


def prepare_figures(results: Results) -> dict[str, Prepared]:
    prepared = {}
    for plot in (plot for section in SECTIONS for plot in section.plots):
        with suppress(NothingToPlotError):
            if files := _files_of(plot, results):
                prepared[plot.name] = Prepared(plot, files)
    return prepared


def captions(figures: Iterable[Prepared]) -> str:
    return "".join(
        f"{name}\n{figure.plot.title}. {chart.caption}\n\n"
        for figure in figures
        for name, chart in figure.files.items()
    )


def _files_of(plot: Plot, results: Results) -> dict[str, Chart]:
    if plot.menu is None or not plot.is_series:
        return {plot.name: plot.prepare(results)}
    # Numbers, not users' names, go into the names of files.
    series = list(plot.menu.variants(results, plot.prepare).values())[:MAX_IN_SERIES]
    return {f"{plot.name}_{at}": chart for at, chart in enumerate(series, 1)}
