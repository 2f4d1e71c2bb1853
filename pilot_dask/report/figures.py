"""Drawing every figure that some results allow, as PNG and SVG files."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg

from pilot_dask.io.results import Results
from pilot_dask.report import sample_plots, state_plots, trend_plots
from pilot_dask.report.style import NothingToPlotError

DPI = 130
PLOTS: list[Callable[..., Any]] = [
    sample_plots.distances,
    sample_plots.trajectory,
    sample_plots.condition_shares,
    sample_plots.associations,
    state_plots.abundance,
    state_plots.cell_abundance,
    state_plots.transport_plan,
    state_plots.state_types,
    state_plots.silhouette_by_k,
    state_plots.medoids,
    state_plots.training_loss,
    state_plots.volcano,
    trend_plots.state_trends,
    trend_plots.feature_trends,
    trend_plots.gene_trends,
    trend_plots.modules,
    trend_plots.enrichment,
]
# One figure for each of the first values of a table's column.
SERIES = [(sample_plots.kaplan_meier, "kaplan_meier", "predictor"), (sample_plots.method_ranks, "ranks", "score")]
MAX_IN_SERIES = 6
# The default font has no Chinese, Japanese or Korean.
EXTRA_FONTS = ("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Droid Sans Fallback", "Hiragino Sans", "Microsoft YaHei")


def write_figures(results: Results, folder: Path) -> list[str]:
    """Returns the names of the figures that were written."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in EXTRA_FONTS if name in installed)]
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "pilot-dask", "font.family": [*fonts, "sans-serif"]}
    folder.mkdir()
    written = []
    with matplotlib.rc_context(settings), warnings.catch_warnings(action="ignore", category=UserWarning):
        for name, plot in _figures(results):
            try:
                figure = plot(results).figure
            except NothingToPlotError:
                continue
            # The layout is fitted once, not again for each format.
            FigureCanvasAgg(figure)
            if engine := figure.get_layout_engine():
                engine.execute(figure)
                figure.set_layout_engine(None)
            figure.savefig(folder / f"{name}.png", dpi=DPI, pil_kwargs={"compress_level": 2})
            figure.savefig(folder / f"{name}.svg", dpi=DPI, metadata={"Date": None})
            written.append(name)
    return written


def _figures(results: Results) -> Iterator[tuple[str, Callable[..., Any]]]:
    yield from ((plot.__name__, plot) for plot in PLOTS)
    for plot, table, column in SERIES:
        values = results.tables[table][column].unique()[:MAX_IN_SERIES] if table in results.tables else []
        # Numbers, not users' names, go into file names.
        yield from ((f"{plot.__name__}_{at}", partial(plot, **{column: value})) for at, value in enumerate(values, 1))
