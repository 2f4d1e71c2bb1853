"""Each kind of mark, drawn with matplotlib."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgba_array
from matplotlib.transforms import offset_copy

from pilot_dask.report import colors
from pilot_dask.report.chart import Band, Grid, Labels, Line, Mark, Points, Rule, Shades
from pilot_dask.report.paper.text import SMALL, wrapped

# A larger cloud becomes a picture inside the SVG, which stays small and quick to open.
MAX_VECTOR_POINTS = 1_000
MARKERS = {"dot": "o", "ring": "o", "tick": "|", "star": "*"}
# Offset in points, then horizontal and vertical alignment
SIDES = {"on": (0, 0, "center", "center"), "above": (0, 4, "center", "bottom"), "right": (6, 0, "left", "center")}
LABEL_LETTERS = 24


def draw_mark(ax: Axes, mark: Mark, layer: float) -> None:
    """Later layers cover earlier ones."""
    match mark:
        case Points():
            _draw_points(ax, mark, layer)
        case Line():
            ax.plot(
                _floats(mark.x), _floats(mark.y), color=mark.color, lw=mark.width, solid_capstyle="butt", zorder=layer
            )
        case Band():
            ax.fill_between(mark.x, mark.low, mark.high, color=mark.color, alpha=mark.opacity, lw=0, zorder=layer)
        case Rule():
            draw = ax.axvline if mark.axis == "x" else ax.axhline
            draw(mark.at, color=colors.INK, linewidth=0.6, zorder=layer)
        case Labels():
            _draw_labels(ax, mark, layer)
        case Grid():
            left, right, first, last = mark.edges
            scale = {"cmap": ListedColormap(list(mark.scale.colors)), "vmin": mark.scale.low, "vmax": mark.scale.high}
            place = {"extent": (left, right, last, first), "aspect": "auto", "zorder": layer}
            ax.imshow(mark.values, interpolation="none", interpolation_stage="rgba", **scale, **place)


def _draw_points(ax: Axes, points: Points, layer: float) -> None:
    color = points.color
    fills = to_rgba_array(list(color.palette))[color.codes] if isinstance(color, Shades) else to_rgba_array(color)
    style: dict[str, Any] = {"facecolors": fills, "linewidths": 0}
    if points.symbol == "ring":
        style = {"facecolors": "white", "edgecolors": fills, "linewidths": 0.9}
    elif points.symbol == "tick":
        style["linewidths"] = 0.9
    elif points.symbol == "star" or np.ndim(points.size):
        style |= {"edgecolors": "white", "linewidths": 0.4}
    ax.scatter(
        _floats(points.x),
        _floats(points.y),
        np.square(points.size),
        marker=MARKERS[points.symbol],
        alpha=points.opacity,
        rasterized=len(points.x) > MAX_VECTOR_POINTS,
        zorder=layer,
        **style,
    )


def _draw_labels(ax: Axes, labels: Labels, layer: float) -> None:
    right, up, horizontal, vertical = SIDES[labels.side]
    place = offset_copy(ax.transData, ax.get_figure(), right, up, "points")
    for x, y, text in zip(labels.x, labels.y, labels.texts):
        ax.text(
            x, y, wrapped(text, LABEL_LETTERS), size=SMALL, ha=horizontal, va=vertical, transform=place, zorder=layer
        )


def _floats(values: Any) -> np.ndarray:
    return np.asarray(values, float)
