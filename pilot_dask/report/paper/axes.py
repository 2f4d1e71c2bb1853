"""The numbers and names along an axis: as matplotlib's own ticks, or as plain text for a figure that is only saved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis as DrawnAxis
from matplotlib.lines import Line2D
from matplotlib.markers import TICKDOWN, TICKLEFT
from matplotlib.transforms import ScaledTranslation

from pilot_dask.report.chart import Axis
from pilot_dask.report.paper.layout import TickNames
from pilot_dask.report.paper.text import POINTS_PER_INCH, SMALL

ROUND_STEPS = (1, 2, 5, 10)
# In points
TICK_LENGTH, TICK_PAD, TICK_WIDTH = 3, 2, 0.8
# A log axis that spans less than this factor has ticks at 2 and 5 too.
NARROW_LOG_RANGE = 200


@dataclass(frozen=True)
class Ticks:
    locator: ticker.Locator
    formatter: ticker.Formatter
    rotation: float = 0

    @property
    def slant(self) -> dict[str, Any]:
        return (
            {"rotation": self.rotation, "ha": "right", "va": "center", "rotation_mode": "anchor"}
            if self.rotation
            else {}
        )


TickDrawer: TypeAlias = Callable[[Axes, DrawnAxis, Ticks], None]


def ticks_of(axis: Axis, names: TickNames, n_steps: int) -> Ticks:
    plain = ticker.StrMethodFormatter("{x:g}")
    if axis.ticks is not None:
        formatter = plain if axis.names is None else ticker.FixedFormatter(list(names.texts))
        return Ticks(ticker.FixedLocator(list(axis.ticks)), formatter, names.rotation)
    if axis.is_log:
        is_narrow = axis.limits is not None and axis.limits[1] / axis.limits[0] < NARROW_LOG_RANGE
        return Ticks(ticker.LogLocator(subs=(1, 2, 5) if is_narrow else (1,)), plain)
    # Numbers that would not fit the margin share a power of ten.
    short = ticker.ScalarFormatter(useOffset=False)
    short.set_powerlimits((-4, 5))
    return Ticks(round_numbers(n_steps), short)


def round_numbers(n_steps: int) -> ticker.Locator:
    return ticker.MaxNLocator(n_steps, steps=ROUND_STEPS, min_n_ticks=3)


def live_ticks(ax: Axes, drawn: DrawnAxis, ticks: Ticks) -> None:
    """They follow whatever a user does to the axes."""
    drawn.set_major_locator(ticks.locator)
    drawn.set_major_formatter(ticks.formatter)
    drawn.set_minor_locator(ticker.NullLocator())
    drawn.set_tick_params(labelsize=SMALL, length=TICK_LENGTH, pad=TICK_PAD)
    if ticks.rotation:
        for label in drawn.get_ticklabels():
            label.set(**ticks.slant)


def frozen_ticks(ax: Axes, drawn: DrawnAxis, ticks: Ticks) -> None:
    """The same look in far less time: a live tick is five artists, which are placed anew at each drawing."""
    is_x = drawn is ax.xaxis
    ticks.locator.set_axis(drawn)
    ticks.formatter.set_axis(drawn)
    places = np.asarray(ticks.locator(), float)
    texts = np.array(ticks.formatter.format_ticks(list(places)), object)
    low, high = sorted(drawn.get_view_interval())
    is_inside = np.isclose(places, places.clip(low, high), rtol=0, atol=1e-9 * (high - low))
    places, texts = places[is_inside], texts[is_inside]

    edge = np.zeros(len(places))
    xs, ys = (places, edge) if is_x else (edge, places)
    along = ax.get_xaxis_transform() if is_x else ax.get_yaxis_transform()
    style: dict[str, Any] = {
        "marker": TICKDOWN if is_x else TICKLEFT,
        "linestyle": "",
        "color": "black",
        "markersize": TICK_LENGTH,
        "markeredgewidth": TICK_WIDTH,
    }
    ax.add_artist(Line2D(xs, ys, transform=along, clip_on=False, **style))
    gap = -(TICK_LENGTH + TICK_PAD) / POINTS_PER_INCH
    beside = along + ScaledTranslation(0 if is_x else gap, gap if is_x else 0, ax.figure.dpi_scale_trans)
    alignment: dict[str, Any] = {"ha": "center", "va": "top"} if is_x else {"ha": "right", "va": "center_baseline"}
    for x, y, text in zip(xs, ys, texts):
        ax.text(x, y, text, size=SMALL, transform=beside, **(alignment | ticks.slant))
    if power := ticks.formatter.get_offset():
        ax.text(1 if is_x else 0, 0 if is_x else 1, power, size=SMALL, transform=ax.transAxes, ha="right", va="bottom")

    # The axis's label is all that is left of it.
    label = drawn.label
    if label.get_visible() and label.get_text():
        copy = ax.text(*label.get_position(), label.get_text())
        copy.update_from(label)
        copy.set_rotation_mode(label.get_rotation_mode())
    drawn.set_visible(False)
