"""What all figures share: colours, text that stays text, and their frames."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pilot_dask import schema
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.results import Results
from pilot_dask.labels import is_categorical

# Okabe and Ito's colours, then Tol's: both are told apart with any common colour blindness.
OKABE_ITO = ["#0072B2", "#E69F00", "#CC79A7", "#009E73", "#D55E00", "#56B4E9", "#F0E442", "#000000"]
TOL = ["#332288", "#44AA99", "#DDCC77", "#882255", "#88CCEE", "#117733", "#CC6677", "#999933", "#AA4499"]
UP, DOWN, NEUTRAL, INK = "#D55E00", "#0072B2", "#BBBBBB", "#222222"
SEQUENTIAL, DIVERGING = "viridis", "RdBu_r"
MAX_VECTOR_POINTS = 300


class NothingToPlotError(InputError):
    """The results lack what a figure shows."""


class NotebookFigure(Figure):
    """Shows itself in a notebook without pyplot, which keeps every figure alive and picks a window system."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := BytesIO(), format="png")
        return image.getvalue()


def literal(text: object, width: int = 36) -> str:
    """A user's name as a label: short, on one line, and never read as mathematics."""
    plain = " ".join("".join(letter if letter.isprintable() else " " for letter in str(text)).split())
    return (plain if len(plain) <= width else plain[: width - 1] + "\N{HORIZONTAL ELLIPSIS}").replace("$", r"\$")


def level_colors(levels: Sequence[object], column: object = None) -> list[str]:
    palette = TOL + OKABE_ITO if column == schema.SUBGROUP else OKABE_ITO + TOL
    if len(levels) <= len(palette):
        return palette[: len(levels)]
    return [to_hex(color) for color in colormaps[SEQUENTIAL](np.linspace(0, 1, len(levels)))]


def colors_of(column: pd.Series) -> np.ndarray:
    """The colour of each sample's level, as RGBA."""
    return to_rgba_array([*level_colors(column.cat.categories, column.name), NEUTRAL])[column.array.codes]


def main_grouping(results: Results) -> str | None:
    """What samples are coloured by unless another column is named."""
    obs = results.require_samples().obs
    return results.facts.get("condition") or (schema.SUBGROUP if schema.SUBGROUP in obs else None)


def sample_column(results: Results, name: str | None) -> pd.Series | None:
    obs, name = results.require_samples().obs, name or main_grouping(results)
    return None if name is None else obs[require_known(name, obs.columns, "sample column")]


def table_of(results: Results, name: str, **equal: object) -> pd.DataFrame:
    """A table, narrowed to the rows with these values."""
    table = results.tables.get(name)
    if table is None or table.empty:
        raise NothingToPlotError(f"These results have no table {name!r} to plot.")
    for column, value in equal.items():
        if value is not None:
            table = table[table[column] == require_known(str(value), table[column].unique(), column)]
    return table


def new_axes(ax: Axes | None, width: float = 6.0, height: float = 4.0) -> Axes:
    if ax is None:
        figure = NotebookFigure((width, height), layout="tight")
        ax = figure.subplots()
        ax._repr_png_ = figure._repr_png_  # type: ignore[attr-defined]
    return _plain(ax)


def new_panels(n: int, columns: int = 3) -> tuple[Figure, list[Axes]]:
    """Small panels at fixed places: fitting a layout to many axes takes longer than drawing them."""
    columns = min(n, columns)
    rows = -(-n // columns)
    width, height = 2.9 * columns + 0.4, 2.2 * rows + 0.9
    figure = NotebookFigure((width, height))
    margins = {"left": 0.85 / width, "right": 1 - 0.15 / width, "bottom": 0.55 / height, "top": 1 - 0.85 / height}
    grid = figure.add_gridspec(rows, columns, wspace=0.3, hspace=0.6, **margins)
    panels = [_plain(figure.add_subplot(grid[at])) for at in range(n)]
    for panel in panels:
        panel.locator_params(nbins=3)
    return figure, panels


def scatter(ax: Axes, points: np.ndarray, by: pd.Series | None, **style: Any) -> Any:
    n, (x, y) = len(points), points.T
    style = {"s": float(np.clip(2500 / max(n, 1), 5, 36)), "linewidths": 0, "rasterized": n > MAX_VECTOR_POINTS} | style
    if by is not None and not is_categorical(by):
        return ax.scatter(x, y, c=by.to_numpy(float), cmap=SEQUENTIAL, **style)
    return ax.scatter(x, y, color=OKABE_ITO[0] if by is None else colors_of(by), **style)


def legend(owner: Any, labels: Iterable[object], colors: Iterable[Any], title: object = None, **place: Any) -> None:
    entries = list(zip(labels, colors))[:17]
    handles = [Line2D([], [], marker="o", linestyle="", color=color) for _, color in entries]
    place = place or {"loc": "upper left", "bbox_to_anchor": (1.0, 1.0)}
    names = [" " + literal(label, 24) for label, _ in entries]
    heading = None if title is None else literal(title, 24)
    owner.legend(handles, names, title=heading, frameon=False, fontsize=9, handletextpad=0, alignment="left", **place)


def level_legend(owner: Any, column: pd.Series, **place: Any) -> None:
    legend(owner, column.cat.categories, level_colors(column.cat.categories, column.name), column.name, **place)


def name_ticks(axis: Any, names: Sequence[object], most: int = 45, **style: Any) -> None:
    """A label for each row or column, or none when they would not fit."""
    shown = list(names) if len(names) <= most else []
    axis.set_ticks(
        range(len(shown)), [literal(name, 30) for name in shown], fontsize=9 if len(shown) < 25 else 7, **style
    )


def _plain(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    return ax
