"""What a figure shows, apart from how it is drawn.

`charts` turns results into these values. `paper` draws them with matplotlib, and `web/traces.js` with Plotly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from pilot_dask.report.colors import INK

# An array, a list or a pandas column
Column: TypeAlias = Any
# What a click on a point looks up
Lookup: TypeAlias = Literal["sample", "state", "gene"]
Symbol: TypeAlias = Literal["dot", "ring", "tick", "star"]


@dataclass(frozen=True)
class Shades:
    """A colour for each point: `palette[codes]`."""

    codes: np.ndarray
    palette: Sequence[str]

    def __getitem__(self, rows: np.ndarray) -> "Shades":
        return Shades(self.codes[rows], self.palette)


@dataclass(frozen=True)
class Scale:
    """Colours for numbers, evenly spaced from `low` to `high`."""

    label: str
    colors: Sequence[str]
    low: float
    high: float

    def shades(self, values: Column, missing: str) -> Shades:
        steps = (np.asarray(values, float) - self.low) / ((self.high - self.low) or 1) * (len(self.colors) - 1)
        codes = np.nan_to_num(steps.clip(0, len(self.colors) - 1).round(), nan=len(self.colors))
        return Shades(codes.astype(int), [*self.colors, missing])


@dataclass(frozen=True)
class Points:
    """Sizes are diameters in typographic points. In the page, a point shows its name and `details` when pointed at."""

    x: Column
    y: Column
    color: str | Shades
    size: float | np.ndarray = 6.0
    symbol: Symbol = "dot"
    opacity: float = 1.0
    names: Column | None = None
    lookup: Lookup | None = None
    details: Mapping[str, Column] = field(default_factory=dict)


@dataclass(frozen=True)
class Line:
    """A NaN lifts the pen."""

    x: Column
    y: Column
    color: str
    width: float = 1.3

    @classmethod
    def of_segments(cls, start: tuple[Column, Column], end: tuple[Column, Column], color: str, width: float) -> "Line":
        """Separate strokes, each from an (x, y) of `start` to one of `end`."""
        start_x, start_y, end_x, end_y, lift = np.broadcast_arrays(*start, *end, np.nan)
        x = np.column_stack([start_x, end_x, lift]).ravel()
        y = np.column_stack([start_y, end_y, lift]).ravel()
        return cls(x, y, color, width)


@dataclass(frozen=True)
class Band:
    x: Column
    low: Column
    high: Column
    color: str
    opacity: float = 1.0


@dataclass(frozen=True)
class Rule:
    """A thin line across the panel, at a value of one axis."""

    axis: Literal["x", "y"]
    at: float
    color: str = INK


@dataclass(frozen=True)
class Labels:
    """Texts centred on their places, or `gap` points above or to the right of them."""

    x: Column
    y: Column
    texts: Sequence[str]
    side: Literal["on", "above", "right"] = "on"
    gap: float = 5.0


@dataclass(frozen=True)
class Grid:
    """A heatmap. Its cells are one unit wide and high and the first lies at (0, 0), unless `extent` says otherwise.

    `extent` holds the outer edges: left, right, and those of the first and the last row.
    """

    values: np.ndarray
    scale: Scale
    extent: tuple[float, float, float, float] | None = None
    row_names: Column | None = None
    column_names: Column | None = None
    lookup: Lookup | None = None

    @property
    def edges(self) -> tuple[float, float, float, float]:
        n_rows, n_columns = self.values.shape
        return self.extent or (-0.5, n_columns - 0.5, -0.5, n_rows - 0.5)


Mark: TypeAlias = Points | Line | Band | Rule | Labels | Grid


@dataclass(frozen=True)
class Axis:
    """Without `ticks` it gets round numbers. `names` stand at the ticks, and are wrapped where they are drawn."""

    label: str = ""
    limits: tuple[float, float] | None = None
    ticks: Sequence[float] | None = None
    names: Sequence[str] | None = None
    is_log: bool = False

    @classmethod
    def bare(cls, label: str = "") -> "Axis":
        """For coordinates whose numbers mean nothing."""
        return cls(label, ticks=())

    @classmethod
    def of_columns(cls, names: Column, label: str = "") -> "Axis":
        return cls(label, (-0.5, len(names) - 0.5), range(len(names)), [str(name) for name in names])

    @classmethod
    def of_rows(cls, names: Column, label: str = "") -> "Axis":
        """The first row is at the top."""
        return cls(label, (len(names) - 0.4, -0.6), range(len(names)), [str(name) for name in names])


@dataclass(frozen=True)
class Panel:
    marks: Sequence[Mark]
    x: Axis
    y: Axis
    title: str = ""
    keeps_shape: bool = False


@dataclass(frozen=True)
class Key:
    label: str
    color: str
    symbol: Symbol = "dot"


@dataclass(frozen=True)
class Legend:
    title: str = ""
    keys: Sequence[Key] = ()
    scale: Scale | None = None


@dataclass(frozen=True)
class Chart:
    """Several panels are small, and stand in rows.

    `height` is that of one panel, in inches. With `row_height`, the panel instead grows with its named rows.
    """

    caption: str
    panels: Sequence[Panel]
    legend: Legend = Legend()
    height: float = 3.2
    row_height: float | None = None
