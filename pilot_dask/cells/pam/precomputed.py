"""A matrix of dissimilarities that the user brings."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pilot_dask.engine import Blocks, Engine, as_blocks, share
from pilot_dask.errors import InputError

# As shares of the largest entry. A matrix product leaves more on the diagonal, where it takes the root of rounding.
ROUNDING, DIAGONAL_ROUNDING = 1e-5, 1e-3
ROWS_AT_ONCE = 16


@dataclass(frozen=True)
class MatrixRows:
    """Rows of a symmetric matrix from `start` on, which serve as its columns."""

    rows: np.ndarray
    start: int

    def panel(self, cells: np.ndarray) -> np.ndarray:
        return self.rows[cells[0] - self.start : cells[-1] + 1 - self.start]

    def fill(self, rows: np.ndarray, panel: np.ndarray, tile: np.ndarray) -> np.ndarray:
        tile[:] = panel.take(rows, axis=1).T
        return tile


def checked_matrix(matrix: Any, chunk_rows: int, engine: Engine) -> Blocks:
    """The matrix in blocks of rows, once it is known to be square, finite, non-negative and symmetric."""
    blocks = as_blocks(matrix, chunk_rows).densified()
    n = blocks.n_rows
    if blocks.n_features != n:
        raise InputError(f"A precomputed matrix must be square, and this one is {n:,} x {blocks.n_features:,}.")
    # A symmetric matrix maps a random vector as its transpose does, which one pass over the rows can check.
    rng = np.random.default_rng(0)
    probe = rng.uniform(1, 2, n) * rng.choice([-1, 1], n)
    parts = engine.compute(blocks.each(_survey, share(probe), per_row=[np.arange(n)]), "Checking the matrix")
    ranges, images, transposed = zip(*parts)
    lows, highs, diagonals = np.transpose(ranges)
    lowest, highest = lows.min(), highs.max()
    if not np.isfinite([lowest, highest]).all():
        raise InputError("The precomputed matrix holds NaN or infinite values.")
    if lowest < -ROUNDING * highest:
        raise InputError(f"The precomputed matrix must be non-negative, and holds {lowest:g}.")
    # Each gap sums the rounding of a whole row, which grows with the root of its length.
    gaps = np.abs(np.concatenate(images) - np.sum(transposed, axis=0))
    if gaps.max() > ROUNDING * highest * (2 + np.sqrt(n) / 10):
        raise InputError(f"The precomputed matrix is not symmetric: row {gaps.argmax()} differs from its column.")
    if diagonals.max() > DIAGONAL_ROUNDING * highest:
        raise InputError("The precomputed matrix is not zero on its diagonal. Is it a similarity?")
    return blocks


def _survey(block: np.ndarray, rows: np.ndarray, probe: np.ndarray) -> tuple[list[float], np.ndarray, np.ndarray]:
    """The block's lowest, highest and highest diagonal entry, and its part in `matrix @ probe` and `probe @ matrix`."""
    image = np.empty(len(rows))
    transposed = np.zeros(len(probe))
    with np.errstate(invalid="ignore"):
        for start in range(0, len(rows), ROWS_AT_ONCE):
            some = slice(start, start + ROWS_AT_ONCE)
            values = block[some].astype(float)
            image[some] = values @ probe
            transposed += probe[rows[some]] @ values
    return [block.min(), block.max(), block[np.arange(len(rows)), rows].max()], image, transposed
