"""Each kind of mark, drawn with matplotlib."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, Normalize, to_rgba_array
from matplotlib.path import Path
from matplotlib.transforms import IdentityTransform, ScaledTranslation

from pilot_dask.report.chart import Band, Grid, Labels, Line, Mark, Points, Rule, Shades
from pilot_dask.report.paper.crowd import Crowd
from pilot_dask.report.paper.text import POINTS_PER_INCH, SMALL, wrapped

SMALLEST_CROWD = 100
MARKERS: dict[str, Any] = {"dot": "o", "ring": "o", "tick": "|", "star": "*"}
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
            _draw_grid(ax, mark, layer)


def _draw_grid(ax: Axes, grid: Grid, layer: float) -> None:
    left, right, first, last = grid.edges
    ax.imshow(
        grid.values,
        ListedColormap(list(grid.scale.colors)),
        Normalize(grid.scale.low, grid.scale.high),
        extent=(left, right, last, first),
        aspect="auto",
        # An SVG then holds one pixel for each cell.
        interpolation="none",
        interpolation_stage="rgba",
        zorder=layer,
    )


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
        ax.autoscale_view()
    else:
        ax.scatter(places[:, 0], places[:, 1], areas, marker=MARKERS[points.symbol], **style)


def _draw_labels(ax: Axes, labels: Labels, layer: float) -> None:
    right, up, horizontal, vertical = SIDES[labels.side]
    gap = labels.gap / POINTS_PER_INCH
    place = ax.transData + ScaledTranslation(right * gap, up * gap, ax.figure.dpi_scale_trans)
    for x, y, text in zip(labels.x, labels.y, labels.texts):
        ax.text(
            x, y, wrapped(text, LABEL_LETTERS), size=SMALL, ha=horizontal, va=vertical, transform=place, zorder=layer
        )


def _floats(values: Any) -> np.ndarray:
    return np.asarray(values, float)
