"""Charts as SVG and PNG files."""

import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg

from pilot_dask.report.chart import Chart
from pilot_dask.report.paper.figure import draw_figure
from pilot_dask.report.paper.png import write_png
from pilot_dask.report.paper.text import font_families

DPI = 300


def write_figures(charts: Mapping[str, Chart], folder: Path) -> None:
    # Text stays text in the SVG, for whoever edits it, and the same results give the same bytes.
    settings: Any = {
        "svg.fonttype": "none",
        "svg.hashsalt": "pilot-dask",
        "font.family": [*font_families(), "sans-serif"],
    }
    missing_glyphs = warnings.catch_warnings(action="ignore", category=UserWarning)
    with matplotlib.rc_context(settings), missing_glyphs, ThreadPoolExecutor(1) as encoder:
        encoded = []
        for name, chart in charts.items():
            figure = draw_figure(chart)
            figure.set_dpi(DPI)
            canvas = FigureCanvasAgg(figure)
            canvas.draw()
            encoded.append(encoder.submit(write_png, np.asarray(canvas.buffer_rgba()), DPI, folder / f"{name}.png"))
            figure.savefig(folder / f"{name}.svg", dpi=DPI, metadata={"Date": None, "Description": chart.caption})
        for each in encoded:
            each.result()
