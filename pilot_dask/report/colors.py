"""The colours of all figures. Each set can be told apart with any common colour blindness."""

from collections.abc import Sequence
from colorsys import hls_to_rgb

import numpy as np

UP, DOWN = "#D55E00", "#0072B2"
INK, NEUTRAL, FAINT = "#222222", "#A8A8A8", "#DDDDDD"
OKABE_ITO = ("#0072B2", "#E69F00", "#CC79A7", "#009E73", "#D55E00", "#56B4E9", "#F0E442", "#000000")
TOL = ("#332288", "#44AA99", "#DDCC77", "#882255", "#88CCEE", "#117733", "#CC6677", "#999933", "#AA4499")
N_SHADES = 64
GOLDEN_TURN = 0.381966


def blend(stops: Sequence[str], n: int = N_SHADES) -> list[str]:
    """`n` colours that run evenly through the stops."""
    channels = np.array([list(bytes.fromhex(stop[1:])) for stop in stops]).T
    places = np.linspace(0, len(stops) - 1, n)
    blended = np.column_stack([np.interp(places, range(len(stops)), channel) for channel in channels])
    return [_as_hex(color) for color in blended]


def _as_hex(channels: Sequence[float]) -> str:
    return "#" + bytes(round(channel) for channel in channels).hex()


SEQUENTIAL = blend(["#440154", "#472D7B", "#3B528B", "#2C728E", "#21918C", "#28AE80", "#5EC962", "#ADDC30", "#FDE725"])
DIVERGING = blend(["#053061", "#2166AC", "#6BAED6", "#F7F7F7", "#F4A582", "#C43C3C", "#67001F"])
BLUES = blend(["#F7FBFF", "#9ECAE1", "#3182BD", "#08306B"])
# Pale enough to write on
PALE = blend(["#FFFFFF", "#7DBBE6"])
# It skips the pale middle, so that the smallest change still stands out from grey.
CHANGES = blend(["#08306B", "#3FA0E8"], N_SHADES // 2) + blend(["#F98E2B", "#8C0D12"], N_SHADES // 2)


def ordered(n: int) -> list[str]:
    """From light to dark."""
    return blend(["#F2B01E", "#E2583E", "#A02C87", "#2A1478"], n)


def unordered(n: int, first: Sequence[str] = OKABE_ITO) -> list[str]:
    palette = list(dict.fromkeys([*first, *OKABE_ITO, *TOL]))
    # Beyond the palettes, each hue is as far as can be from those before it.
    for extra in range(n - len(palette)):
        lightness = 0.35 + 0.15 * (extra % 3)
        palette.append(_as_hex([255 * part for part in hls_to_rgb(extra * GOLDEN_TURN % 1, lightness, 0.65)]))
    return palette[:n]
