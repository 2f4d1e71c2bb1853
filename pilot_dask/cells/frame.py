"""Putting the features on one scale, where they come in different units."""

from dataclasses import dataclass, replace

import numpy as np

from pilot_dask.engine import Block, Blocks, dense, share
from pilot_dask.views import leading_axes

# Features whose spreads differ more than this have different units. An embedding's axes share a unit, and their
# spreads say how much each matters.
MIXED_UNITS = 30.0
# A spread under this share of the largest is rounding.
CONSTANT = 1e-10
# Raw measurements have long tails, so standardised ones are clipped at this many standard deviations.
MAX_DEVIATIONS = 5.0


@dataclass(frozen=True)
class Frame:
    """Standardise by `centre` and `spread`, then project on `axes`. A step whose arrays are empty is left out."""

    centre: np.ndarray
    spread: np.ndarray
    axes: np.ndarray

    @property
    def standardises(self) -> bool:
        return bool(self.spread.size)

    def __call__(self, block: Block) -> np.ndarray:
        if self.standardises:
            block = (dense(block) - self.centre) / self.spread
            block.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS, out=block)
        return block @ self.axes if self.axes.size else dense(block)

    def blocks(self, blocks: Blocks) -> Blocks:
        width = self.axes.shape[1] if self.axes.size else blocks.n_features
        return blocks.map(_framed, share(self), n_features=width, is_sparse=False)


def frame_of_moments(mean: np.ndarray, spread: np.ndarray) -> Frame:
    """Standardise the features if their spreads differ widely; else leave them as they are."""
    nothing = np.zeros(0)
    varies = spread > CONSTANT * spread.max()
    if not varies.any() or spread.max() < MIXED_UNITS * spread[varies].min():
        return Frame(nothing, nothing, nothing)
    return Frame(mean, np.where(varies, spread, np.inf), nothing)


def frame_of_cells(cells: np.ndarray, max_width: int) -> Frame:
    """The same from some cells. Features beyond `max_width` give way to that many principal components."""
    frame = frame_of_moments(cells.mean(axis=0, dtype=float), cells.std(axis=0, dtype=float))
    if cells.shape[1] <= max_width:
        return frame
    framed = frame(cells)
    return replace(frame, axes=leading_axes(framed - framed.mean(axis=0, dtype=float), max_width))


def _framed(block: Block, frame: Frame) -> np.ndarray:
    return frame(block)
