"""All that the views need of a sample's cells, as sums: so the tallies of some cells and of others add up."""

from dataclasses import dataclass

import numpy as np

from pilot_dask.cells.grouped import grouped_sums
from pilot_dask.cells.landmarks import Landmarks
from pilot_dask.engine import Engine
from pilot_dask.kernels.chance import row_keys
from pilot_dask.kernels.landmarks import add_dense_rows, add_shares
from pilot_dask.samples.method import Cells

# The draw took the cells with the lowest keys, so parts follow a key's later digits.
KEY_STRIDE = 2**20


@dataclass(frozen=True)
class Tallies:
    """Each sample's number of cells in each state and, if they have features, two more sums.

    Attributes
    ----------
    counts
        Samples x states.
    sums
        Samples x states x features.
    soft_counts
        Samples x landmarks.
    """

    counts: np.ndarray
    sums: np.ndarray
    soft_counts: np.ndarray

    @classmethod
    def of_counts(cls, counts: np.ndarray) -> "Tallies":
        return cls(counts.astype(float), np.zeros((*counts.shape, 0)), np.zeros((len(counts), 0)))

    @property
    def sizes(self) -> np.ndarray:
        """Each sample's number of cells, as a column."""
        return self.counts.sum(axis=1, keepdims=True)


def tally(cells: Cells, landmarks: Landmarks | None, engine: Engine) -> Tallies:
    if landmarks is None:
        return Tallies.of_counts(cells.counts.to_numpy())
    return tally_in_parts(cells, landmarks, 1, engine)[0]


def tally_in_parts(cells: Cells, landmarks: Landmarks, n_parts: int, engine: Engine) -> list[Tallies]:
    """One pass, which deals every cell to one of the parts by chance."""
    n_samples, n_states = cells.counts.shape
    n_features = landmarks.centres.shape[1]
    # Each sample, state and part has one row: the sums of the features, then the soft counts at the state's landmarks.
    rows = grouped_sums(
        _add_cells,
        landmarks.frame.blocks(cells.embedding),
        cells.groups,
        (n_samples * n_states, n_parts, n_features + landmarks.ranks.max() + 1),
        landmarks,
        per_group=[np.tile(np.arange(n_states), n_samples)],
        engine=engine,
        label="Views",
    ).reshape(n_samples, n_states, n_parts, -1)

    parts = []
    for part in rows.transpose(2, 0, 1, 3):
        sums, soft_counts = np.split(part, [n_features], axis=2)
        # Each cell's shares sum to 1.
        counts = soft_counts.sum(axis=2).round()
        parts.append(Tallies(counts, sums, soft_counts[:, landmarks.states, landmarks.ranks]))
    return parts


def _add_cells(
    framed: np.ndarray, places: np.ndarray, sums: np.ndarray, group_states: np.ndarray, landmarks: Landmarks
) -> None:
    nearest, shares = landmarks.share(framed, group_states[places])
    n_parts = sums.shape[1]
    if n_parts > 1:
        places = places * n_parts + (row_keys(framed) * KEY_STRIDE).astype(np.int64) % n_parts
    rows = sums.reshape(-1, sums.shape[2])
    add_dense_rows(framed, places, rows)
    add_shares(places, (framed.shape[1] + landmarks.ranks)[nearest], shares, rows)
