"""A chart as the bytes of an SVG and a PNG file."""

import warnings
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg

from pilot_dask.report.chart import Chart
from pilot_dask.report.paper.axes import frozen_ticks
from pilot_dask.report.paper.figure import draw_figure
from pilot_dask.report.paper.png import as_png
from pilot_dask.report.paper.text import font_families, printable

DPI = 300


def render(chart: Chart) -> dict[str, bytes]:
    """By the files' suffixes."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        _use_our_settings()
        figure = draw_figure(chart, frozen_ticks)
        figure.set_dpi(DPI)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        png = as_png(np.asarray(canvas.buffer_rgba()), DPI)
        svg = BytesIO()
        figure.savefig(svg, format="svg", dpi=DPI, metadata={"Date": None, "Description": printable(chart.caption)})
    return {"png": png, "svg": svg.getvalue()}


def _use_our_settings() -> None:
    """The same results give the same bytes, whatever style a user has set. Text stays text, for whoever edits it."""
    matplotlib.rcdefaults()
    settings: Any = {
        "svg.fonttype": "none",
        "svg.hashsalt": "pilot-dask",
        "font.family": [*font_families(), "sans-serif"],
    }
    matplotlib.rcParams.update(settings)
