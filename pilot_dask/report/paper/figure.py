"""A chart as a matplotlib figure."""

from io import BytesIO

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pilot_dask.report.chart import Chart, Key, Legend, Panel, Scale
from pilot_dask.report.paper import layout
from pilot_dask.report.paper.axes import TickDrawer, live_ticks, round_numbers, ticks_of
from pilot_dask.report.paper.layout import AXIS_LABEL, GAP, Layout, TickNames
from pilot_dask.report.paper.marks import draw_mark
from pilot_dask.report.paper.text import NORMAL, SMALL, wrapped

# Over the frame and the ticks
FIRST_LAYER = 3
SCALE_THICKNESS = 0.12
STEPS, STEPS_IN_SMALL_PANEL = 6, 4
AXIS_LETTERS = 70


class NotebookFigure(Figure):
    """Shows itself in a notebook without pyplot, which keeps every figure alive and picks a window system."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def draw_figure(chart: Chart, draw_ticks: TickDrawer = live_ticks) -> Figure:
    places = layout.lay_out(chart)
    figure = NotebookFigure(places.figure_size)
    for at, panel in enumerate(chart.panels):
        ax = figure.add_axes(places.box(at))
        ax.xaxis.set_label_coords(0.5, -(places.bottom + GAP / 3) / places.height)
        ax.yaxis.set_label_coords(-places.left / places.width, 0.5)
        if len(chart.panels) == 1:
            _name_axes(ax, panel)
        _draw_panel(ax, panel, places.width, draw_ticks)
    if len(chart.panels) > 1:
        _name_shared_axes(figure, chart.panels[0], places)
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
    _name_axes(ax, chart.panels[0])
    _draw_panel(ax, chart.panels[0], width, live_ticks)
    _draw_legend(ax, chart.legend, width, height)
    return ax


def _draw_panel(ax: Axes, panel: Panel, width: float, draw_ticks: TickDrawer) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    if panel.x.is_log:
        ax.set_xscale("log")
    for at, mark in enumerate(panel.marks):
        draw_mark(ax, mark, FIRST_LAYER + at / len(panel.marks))
    if panel.x.limits:
        ax.set_xlim(panel.x.limits)
    if panel.y.limits:
        ax.set_ylim(panel.y.limits)
    if panel.keeps_shape:
        ax.set_aspect("equal")
    n_steps = STEPS if width > layout.SMALL_PANEL else STEPS_IN_SMALL_PANEL
    draw_ticks(ax, ax.xaxis, ticks_of(panel.x, layout.column_names(panel.x, width), n_steps))
    draw_ticks(ax, ax.yaxis, ticks_of(panel.y, TickNames(layout.row_names(panel.y)), n_steps))
    # A given y spares matplotlib from measuring everything under the title.
    ax.set_title(layout.title_of(panel, width), fontsize=layout.title_size(width), y=1, pad=5)


def _name_axes(ax: Axes, panel: Panel) -> None:
    ax.set_xlabel(wrapped(panel.x.label, AXIS_LETTERS), fontsize=NORMAL)
    ax.set_ylabel(wrapped(panel.y.label, AXIS_LETTERS), fontsize=NORMAL)


def _name_shared_axes(figure: Figure, panel: Panel, places: Layout) -> None:
    """Small panels have the same axes, which are named once."""
    width, height = places.figure_size
    first, last_in_row, last = (figure.axes[at].get_position(original=True) for at in (0, places.n_columns - 1, -1))
    middle = (first.x0 + last_in_row.x1) / 2
    below = last.y0 - (places.bottom + GAP / 3) / height
    figure.supxlabel(wrapped(panel.x.label, AXIS_LETTERS), x=middle, y=below, va="top", size=NORMAL)
    figure.supylabel(wrapped(panel.y.label, AXIS_LETTERS), x=GAP / 2 / width, size=NORMAL)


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
    bar = ax.figure.colorbar(colors, cax=ax, ticks=round_numbers(STEPS - 1))
    bar.set_label(wrapped(scale.label, layout.KEY_LETTERS), fontsize=SMALL)
    bar.solids.set_rasterized(False)  # type: ignore[union-attr]
    bar.solids.set_edgecolor("face")  # type: ignore[union-attr]
    ax.tick_params(labelsize=SMALL, length=2, pad=2)
