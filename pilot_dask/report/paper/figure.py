"""A chart as a matplotlib figure."""

from io import BytesIO
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis as DrawnAxis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, ScalarFormatter, StrMethodFormatter

from pilot_dask.report.chart import Axis, Chart, Key, Legend, Panel, Scale
from pilot_dask.report.paper import layout
from pilot_dask.report.paper.layout import AXIS_LABEL, GAP, Layout, TickNames
from pilot_dask.report.paper.marks import draw_mark
from pilot_dask.report.paper.text import NORMAL, SMALL, wrapped

# Over the frame and the ticks
FIRST_LAYER = 3
SCALE_THICKNESS = 0.12
ROUND_STEPS = (1, 2, 5, 10)


class NotebookFigure(Figure):
    """Shows itself in a notebook without pyplot, which keeps every figure alive and picks a window system."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def draw_figure(chart: Chart) -> Figure:
    places = layout.lay_out(chart)
    figure = NotebookFigure(places.figure_size)
    for at, panel in enumerate(chart.panels):
        ax = figure.add_axes(places.box(at))
        _draw_panel(ax, panel, places.width)
        ax.xaxis.set_label_coords(0.5, -(places.bottom + GAP / 3) / places.height)
        ax.yaxis.set_label_coords(-places.left / places.width, 0.5)
    if len(chart.panels) > 1:
        _share_labels(figure, places)
    _draw_legend(figure.axes[places.n_columns - 1], chart.legend, places.width, places.height)
    return figure


def draw_axes(chart: Chart, ax: Axes | None) -> Axes:
    """A chart of one panel, on the user's axes or on new ones."""
    if ax is None:
        figure = draw_figure(chart)
        ax = figure.axes[0]
        ax._repr_png_ = figure._repr_png_  # type: ignore[attr-defined]
        return ax
    width = ax.bbox.width / ax.figure.dpi
    height = ax.bbox.height / ax.figure.dpi
    _draw_panel(ax, chart.panels[0], width)
    _draw_legend(ax, chart.legend, width, height)
    return ax


def _draw_panel(ax: Axes, panel: Panel, width: float) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=SMALL, length=3, pad=2)
    if panel.x.is_log:
        ax.set_xscale("log")
    for at, mark in enumerate(panel.marks):
        draw_mark(ax, mark, FIRST_LAYER + at / len(panel.marks))
    _draw_axis(ax.xaxis, panel.x, layout.column_names(panel.x, width), n_steps=4 if width < 2.5 else 6)
    _draw_axis(ax.yaxis, panel.y, TickNames(layout.row_names(panel.y)), n_steps=4 if width < 2.5 else 6)
    if panel.x.limits:
        ax.set_xlim(panel.x.limits)
    if panel.y.limits:
        ax.set_ylim(panel.y.limits)
    if panel.keeps_shape:
        ax.set_aspect("equal")
    # A given y spares matplotlib from measuring everything under the title.
    ax.set_title(layout.title_of(panel, width), fontsize=layout.title_size(width), y=1, pad=5)


def _draw_axis(drawn: DrawnAxis, axis: Axis, names: TickNames, n_steps: int) -> None:
    drawn.set_label_text(wrapped(axis.label, 60), fontsize=NORMAL)
    if axis.names is not None:
        slant: dict[str, Any] = {"rotation": names.rotation, "ha": "right", "va": "center", "rotation_mode": "anchor"}
        drawn.set_ticks(list(axis.ticks or ()), names.texts, **(slant if names.rotation else {}))
    elif axis.ticks is not None:
        drawn.set_ticks(list(axis.ticks))
        drawn.set_major_formatter(StrMethodFormatter("{x:g}"))
    elif axis.is_log:
        is_narrow = axis.limits is not None and axis.limits[1] / axis.limits[0] < 200
        drawn.set_major_locator(LogLocator(subs=(1, 2, 5) if is_narrow else (1,)))
        drawn.set_major_formatter(StrMethodFormatter("{x:g}"))
        drawn.set_minor_locator(NullLocator())
    else:
        drawn.set_major_locator(MaxNLocator(n_steps, steps=ROUND_STEPS, min_n_ticks=3))
        drawn.set_major_formatter(_short_numbers())


def _short_numbers() -> ScalarFormatter:
    """Numbers that would not fit the margin share a power of ten."""
    formatter = ScalarFormatter(useOffset=False)
    formatter.set_powerlimits((-4, 5))
    return formatter


def _share_labels(figure: Figure, places: Layout) -> None:
    """Small panels have the same axes, which are named once."""
    width, height = places.figure_size
    first = figure.axes[0]
    lowest = figure.axes[-1].get_position(original=True).y0
    middle = (
        first.get_position(original=True).x0 + figure.axes[places.n_columns - 1].get_position(original=True).x1
    ) / 2
    figure.supxlabel(first.get_xlabel(), x=middle, y=lowest - (places.bottom + GAP / 3) / height, va="top", size=NORMAL)
    figure.supylabel(first.get_ylabel(), x=GAP / 2 / width, size=NORMAL)
    for ax in figure.axes:
        ax.xaxis.label.set_visible(False)
        ax.yaxis.label.set_visible(False)


def _draw_legend(ax: Axes, legend: Legend, width: float, height: float) -> None:
    """To the right of a panel of this size: the keys, and the scale under them."""
    if legend.keys:
        # matplotlib leaves out a label that starts with an underscore.
        labels = [f" {label}" if label.startswith("_") else label for label in layout.key_labels(legend)]
        ax.legend(
            [_handle(key) for key in legend.keys],
            labels,
            title=wrapped(legend.title, layout.KEY_LETTERS),
            loc="upper left",
            bbox_to_anchor=(1 + GAP / width, 1),
            borderaxespad=0,
            frameon=False,
            fontsize=SMALL,
            title_fontsize=SMALL,
            handlelength=1,
            handletextpad=0.5,
            alignment="left",
        )
    if legend.scale is not None:
        bottom = height - layout.keys_height(legend) - layout.SCALE_HEIGHT - GAP
        box = (1 + AXIS_LABEL / width, bottom / height, SCALE_THICKNESS / width, layout.SCALE_HEIGHT / height)
        _draw_scale(ax.inset_axes(box), legend.scale)


def _handle(key: Key) -> Line2D:
    fill = "white" if key.symbol == "ring" else key.color
    return Line2D([], [], marker="o", markersize=5.5, linestyle="", color=key.color, markerfacecolor=fill)


def _draw_scale(ax: Axes, scale: Scale) -> None:
    colors = ScalarMappable(Normalize(scale.low, scale.high), ListedColormap(list(scale.colors)))
    bar = ax.figure.colorbar(colors, cax=ax, ticks=MaxNLocator(5, steps=ROUND_STEPS, min_n_ticks=3))
    bar.set_label(wrapped(scale.label, layout.KEY_LETTERS), fontsize=SMALL)
    bar.solids.set_rasterized(False)  # type: ignore[union-attr]
    bar.solids.set_edgecolor("face")  # type: ignore[union-attr]
    ax.tick_params(labelsize=SMALL, length=2, pad=2)
