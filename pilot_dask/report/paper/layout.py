"""Where a chart's panels go, in inches.

The margins follow from the labels' sizes. matplotlib's own layout engines draw the whole figure to learn as much.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pilot_dask.report.chart import Axis, Chart, Legend, Panel
from pilot_dask.report.paper.text import NORMAL, SMALL, height_of, width_of, wrapped

MAX_COLUMNS = 3
WIDE_PANEL, ROWS_PANEL, SMALL_PANEL, HEATMAP_COLUMN = 4.0, 3.2, 1.65, 0.17
LEAST_HEIGHT, ROW_GAP = 0.8, 0.04
GAP, TICKS, AXIS_LABEL = 0.1, 0.1, 0.2
# The room for round numbers on a y axis
NUMBERS = 0.42
LETTERS_PER_INCH = 13
ROW_LETTERS, KEY_LETTERS, SLANTED_LETTERS = 44, 26, 30
SLANT = 45
KEY_ROOM, KEY_GAP, SCALE_WIDTH, SCALE_HEIGHT = 0.35, 0.055, 0.95, 1.3


@dataclass(frozen=True)
class TickNames:
    texts: Sequence[str]
    rotation: float = 0


@dataclass(frozen=True)
class Layout:
    """`width` and `height` are those of one panel, and the margins lie around each."""

    n_columns: int
    n_rows: int
    width: float
    height: float
    left: float
    bottom: float
    top: float
    legend_width: float
    legend_height: float

    @property
    def figure_size(self) -> tuple[float, float]:
        width = AXIS_LABEL + self.n_columns * (self.left + self.width + GAP) + self.legend_width + GAP
        height = self.n_rows * (self.top + self.height + self.bottom) + AXIS_LABEL
        return width, max(height, self.top + self.legend_height) + GAP

    def box(self, at: int) -> tuple[float, float, float, float]:
        """A panel's left, bottom, width and height, as shares of the figure."""
        row, column = divmod(at, self.n_columns)
        left = AXIS_LABEL + column * (self.left + self.width + GAP) + self.left
        from_top = row * (self.top + self.height + self.bottom) + self.top + self.height
        figure_width, figure_height = self.figure_size
        return left / figure_width, 1 - from_top / figure_height, self.width / figure_width, self.height / figure_height


def lay_out(chart: Chart) -> Layout:
    panels = chart.panels
    n_columns = 2 if len(panels) == 4 else min(len(panels), MAX_COLUMNS)
    width = _panel_width(chart)
    rows = [name for panel in panels for name in row_names(panel.y)]
    height = chart.height
    if chart.row_height is not None:
        # Names of several lines need a gap between them, to tell where one ends.
        gap = ROW_GAP if any("\n" in name for name in rows) else 0
        height = max(len(rows) * max(chart.row_height, height_of(rows) + gap), LEAST_HEIGHT)

    has_numbers = any(panel.y.names is None and panel.y.ticks != () for panel in panels)
    left = TICKS + max(width_of(rows), NUMBERS if has_numbers else 0)
    columns = [column_names(panel.x, width) for panel in panels]
    bottom = max(_room_below(panel.x, names) for panel, names in zip(panels, columns))
    if columns[0].rotation == SLANT:
        # The first slanted names reach out to the left of the panel.
        left = max(left, width_of(columns[0].texts[:2]) * math.cos(math.radians(SLANT)))
    top = GAP + height_of([title_of(panel, width) for panel in panels], title_size(width)) + GAP / 2
    n_rows = math.ceil(len(panels) / n_columns)
    return Layout(n_columns, n_rows, width, height, left, bottom, top, *_legend_size(chart.legend))


def row_names(axis: Axis) -> list[str]:
    return [wrapped(name, ROW_LETTERS) for name in axis.names or ()]


def column_names(axis: Axis, width: float) -> TickNames:
    """Level if each fits under its tick on two lines without breaking a word, else slanted."""
    names = axis.names or ()
    room = width / max(len(names), 1)
    longest_word = max((len(word) for name in names for word in name.split()), default=1)
    level = [wrapped(name, max(int(room * LETTERS_PER_INCH), longest_word)) for name in names]
    if width_of(level) < 0.95 * room and all(text.count("\n") < 3 for text in level):
        return TickNames(level)
    slanted = [wrapped(name, SLANTED_LETTERS) for name in names]
    if height_of(slanted) < room * math.sin(math.radians(SLANT)):
        return TickNames(slanted, SLANT)
    upright = slanted if height_of(slanted) < room else [wrapped(name, max(len(name), 1)) for name in names]
    return TickNames(upright, 90)


def title_of(panel: Panel, width: float) -> str:
    return wrapped(panel.title, int((width + 0.3) * LETTERS_PER_INCH * NORMAL / title_size(width)))


def title_size(width: float) -> float:
    return NORMAL if width > SMALL_PANEL else SMALL


def key_labels(legend: Legend) -> list[str]:
    return [wrapped(key.label, KEY_LETTERS) for key in legend.keys]


def keys_height(legend: Legend) -> float:
    if not legend.keys:
        return 0
    texts = [wrapped(legend.title, KEY_LETTERS), *key_labels(legend)]
    return sum(height_of([text]) + KEY_GAP for text in texts) + GAP


def _panel_width(chart: Chart) -> float:
    panel = chart.panels[0]
    if panel.keeps_shape:
        return chart.height
    if len(chart.panels) > 1:
        return SMALL_PANEL
    if chart.row_height is None or panel.x.ticks == ():
        return WIDE_PANEL
    names = panel.x.names or ()
    column = max(HEATMAP_COLUMN, height_of([wrapped(name, SLANTED_LETTERS) for name in names]) + 0.03)
    return max(ROWS_PANEL, len(names) * column)


def _room_below(axis: Axis, names: TickNames) -> float:
    if axis.names is None:
        return TICKS / 2 if axis.ticks == () else TICKS + height_of(["0"])
    angle = np.radians(names.rotation)
    return float(TICKS + width_of(names.texts) * np.sin(angle) + height_of(names.texts) * np.cos(angle))


def _legend_size(legend: Legend) -> tuple[float, float]:
    width, height = 0.0, keys_height(legend)
    if legend.keys:
        width = GAP + max(KEY_ROOM + width_of(key_labels(legend)), GAP + width_of([wrapped(legend.title, KEY_LETTERS)]))
    if legend.scale is not None:
        return max(width, SCALE_WIDTH), height + SCALE_HEIGHT + 2 * GAP
    return width, height
