"""Landmarks: typical cells, spread as the cells are. Each cell is shared among the few that are nearest to it.

Soft counts at landmarks tell where a sample's cells lie, more finely than states do, in one pass and with no graph.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from pilot_dask.cells.draw import Drawn, pair_codes
from pilot_dask.cells.frame import Frame, frame_of_cells
from pilot_dask.cells.grouped import group_members, grouped_sums
from pilot_dask.engine import Blocks, Engine, share
from pilot_dask.engine.blocks import even_spans
from pilot_dask.io.arrays import nest, unnest
from pilot_dask.kernels.landmarks import add_dense_rows, add_shares, share_cells

N_SHARED = 5
# Under so many drawn cells, a landmark would describe those cells and not the population.
FEWEST_CELLS = 10
# Landmarks need only cover the cells, so k-means need not converge.
N_STEPS = 8
MAX_WIDTH = 64
# Few enough to stay in the cache.
VALUES_AT_ONCE = 2**17
# Whitening adds this share of the mean variance to every axis, so as not to blow up one that holds only rounding.
RIDGE = 1e-2


@dataclass(frozen=True)
class Landmarks:
    """Landmarks in the coordinates of `frame`. Those of state s are `centres[bounds[s]:bounds[s + 1]]`.

    `covariance` is that of the cells within their states.
    """

    frame: Frame
    covariance: np.ndarray
    centres: np.ndarray
    bounds: np.ndarray

    @property
    def states(self) -> np.ndarray:
        """Each landmark's state."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))

    @property
    def ranks(self) -> np.ndarray:
        """Each landmark's place among those of its state."""
        return np.arange(len(self.centres)) - self.bounds[self.states]

    def share(self, framed: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For cells that are in the frame already: their nearest landmarks, and their shares in those."""
        return _nearest(framed, states, self.centres, self.bounds, self.covariance, N_SHARED)

    def nearest(self, blocks: Blocks, engine: Engine, states: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        """Cells x `N_SHARED`: each cell's landmarks, the nearest first, and its shares in them."""
        per_row = [np.zeros(blocks.n_rows, np.int8) if states is None else states]
        parts = engine.compute(self.frame.blocks(blocks).each(_compact, share(self), per_row=per_row), "Landmarks")
        return tuple(map(np.concatenate, zip(*parts)))

    def soft_counts(
        self, blocks: Blocks, samples: np.ndarray, n_samples: int, engine: Engine, states: np.ndarray | None = None
    ) -> np.ndarray:
        """Samples x landmarks: the sums of the cells' shares."""
        n_states = len(self.bounds) - 1
        sums = grouped_sums(
            _add_soft_counts,
            self.frame.blocks(blocks),
            samples if states is None else pair_codes(samples, states, n_samples, n_states),
            (n_samples * n_states, self.ranks.max() + 1),
            self,
            per_group=[np.tile(np.arange(n_states), n_samples)],
            engine=engine,
            label="Landmarks",
        )
        return sums.reshape(n_samples, n_states, -1)[:, self.states, self.ranks]

    def to_arrays(self) -> dict[str, np.ndarray]:
        own = {"covariance": self.covariance, "centres": self.centres, "bounds": self.bounds}
        return own | nest("frame", vars(self.frame))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(Frame(**unnest("frame", arrays)), arrays["covariance"], arrays["centres"], arrays["bounds"])


def learn_landmarks(drawn: Drawn, n_landmarks: int) -> Landmarks:
    """About `n_landmarks`, by k-means within each state. Each state has at least one, and its share of the rest."""
    frame = frame_of_cells(drawn.values, MAX_WIDTH)
    cells = frame(drawn.values).astype(float)
    by_state = drawn.by_state(cells)
    deviations = np.concatenate([own - own.mean(axis=0) for own in by_state])
    covariance = deviations.T @ deviations / len(cells)

    sizes = np.bincount(drawn.states)
    # The draw may hold all cells. Roots then keep a common state from taking nearly all landmarks.
    wanted = np.round(n_landmarks * np.sqrt(sizes) / np.sqrt(sizes).sum())
    numbers = np.maximum(np.minimum(wanted, sizes // FEWEST_CELLS), 1).astype(np.int64)
    bounds = np.append(0, numbers.cumsum())

    # A start at cells drawn by chance gives landmarks of about equal mass, where k-means++ would seek outliers.
    centres = np.concatenate([own[:number] for own, number in zip(by_state, numbers)])
    for _ in range(N_STEPS):
        labels = _nearest(cells, drawn.states, centres, bounds, covariance, 1)[0].ravel()
        sums = np.zeros(centres.shape)
        add_dense_rows(cells, labels, sums)
        members = np.bincount(labels, minlength=len(centres))[:, None]
        centres = np.where(members > 0, sums / np.maximum(members, 1), centres)
    return Landmarks(frame, covariance, centres, bounds)


def inverse_root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric matrix that whitens cells of this covariance."""
    variances, axes = np.linalg.eigh(covariance)
    ridge = RIDGE * variances.mean() if variances.mean() > 0 else 1.0
    return axes / np.sqrt(variances + ridge) @ axes.T


def _nearest(
    cells: np.ndarray,
    states: np.ndarray,
    centres: np.ndarray,
    bounds: np.ndarray,
    covariance: np.ndarray,
    n_shared: int,
) -> tuple[np.ndarray, np.ndarray]:
    # The squared distance is x'Mx with M = covariance^(-1/2), halfway to whitening: the leading axes count more than
    # the others, but not alone.
    mapped = centres @ inverse_root(covariance)
    offsets = (mapped * centres).sum(axis=1)
    nearest = np.empty((len(cells), n_shared), np.int64)
    shares = np.empty(nearest.shape)
    for state, members in group_members(states):
        own = slice(bounds[state], bounds[state + 1])
        slopes = np.ascontiguousarray(2 * mapped[own].T)
        for span in even_spans(len(members), VALUES_AT_ONCE // max(slopes.shape)):
            rows = members[span]
            share_cells(cells.take(rows, axis=0) @ slopes, offsets[own], own.start, rows, nearest, shares)
    return nearest, shares


def _compact(framed: np.ndarray, states: np.ndarray, landmarks: Landmarks) -> tuple[np.ndarray, np.ndarray]:
    nearest, shares = landmarks.share(framed, states)
    return nearest.astype(np.min_scalar_type(len(landmarks.centres))), shares.astype(np.float32)


def _add_soft_counts(
    framed: np.ndarray, places: np.ndarray, sums: np.ndarray, group_states: np.ndarray, landmarks: Landmarks
) -> None:
    nearest, shares = landmarks.share(framed, group_states[places])
    add_shares(places, landmarks.ranks[nearest], shares, sums)
