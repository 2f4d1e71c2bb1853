"""Each kind of mark, drawn with matplotlib."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgba_array
from matplotlib.path import Path
from matplotlib.transforms import IdentityTransform, offset_copy

from pilot_dask.report.chart import Band, Grid, Labels, Line, Mark, Points, Rule, Shades
from pilot_dask.report.paper.crowd import Crowd
from pilot_dask.report.paper.text import SMALL, wrapped

SMALLEST_CROWD = 100
MARKERS = {"dot": "o", "ring": "o", "tick": "|", "star": "*"}
# The direction of the gap, then the horizontal and vertical alignment
SIDES = {"on": (0, 0, "center", "center"), "above": (0, 1, "center", "bottom"), "right": (1, 0, "left", "center")}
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
            draw(mark.at, color=mark.color, linewidth=0.6, zorder=layer)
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
    style |= {"alpha": points.opacity, "zorder": layer}
    places = np.column_stack([_floats(points.x), _floats(points.y)])
    areas = np.atleast_1d(np.square(points.size))
    if points.symbol == "dot" and len(places) >= SMALLEST_CROWD:
        place = {"offsets": places, "offset_transform": ax.transData, "transform": IdentityTransform()}
        ax.add_collection(Crowd([Path.circle(radius=0.5)], areas, **place, **style), autolim=False)
        ax.update_datalim(places)
        ax.autoscale()
    else:
        ax.scatter(*places.T, areas, marker=MARKERS[points.symbol], **style)


def _draw_labels(ax: Axes, labels: Labels, layer: float) -> None:
    right, up, horizontal, vertical = SIDES[labels.side]
    place = offset_copy(ax.transData, ax.get_figure(), right * labels.gap, up * labels.gap, "points")
    for x, y, text in zip(labels.x, labels.y, labels.texts):
        ax.text(
            x, y, wrapped(text, LABEL_LETTERS), size=SMALL, ha=horizontal, va=vertical, transform=place, zorder=layer
        )


def _floats(values: Any) -> np.ndarray:
    return np.asarray(values, float)
