"""Silhouettes of cells, from the same strips as PAM, and the scellpam paper's filter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.cells.pam.sums import RunningSums
from pilot_dask.cells.pam.tiling import Tiling, open_tiling
from pilot_dask.engine import ClientLike, engine_for
from pilot_dask.errors import InputError
from pilot_dask.kernels.silhouette import silhouettes

# The filter drops this share of the cells a round, but never goes below this share of them all.
DROPPED_SHARE, FLOOR = 0.15, 0.5
# It ends once this share of the cells exceeds this silhouette.
GOOD_SHARE, GOOD = 0.6, 0.7


@dataclass(frozen=True)
class _Widths:
    """Reads the silhouettes from the sums by cluster."""

    labels: np.ndarray
    sizes: np.ndarray

    def read(self, columns: np.ndarray, sums: np.ndarray) -> np.ndarray:
        return silhouettes(sums.T, self.labels[columns], self.sizes)

    def merged(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts)


def silhouette(X: Any, labels: Any, metric: str = "l2", *, client: ClientLike = None) -> np.ndarray:
    r"""Each row's silhouette, :math:`(b - a) / \max(a, b)`, without holding the matrix of dissimilarities.

    Here a is the row's mean dissimilarity to its own cluster and b that to the nearest other. A row that is
    alone in its cluster gets 0, as do all rows when there is one cluster. `X` and `metric` are as in `pam`.

    Examples
    --------
    >>> silhouette([[0], [1], [10]], [0, 0, 1]).round(2).tolist()
    [0.9, 0.89, 0.0]
    """
    codes, _ = pd.factorize(np.asarray(labels).ravel())
    if len(codes) != np.shape(X)[0] or (codes < 0).any():
        raise InputError(f"Each of the {np.shape(X)[0]:,} rows needs a label, and there are {(codes >= 0).sum():,}.")
    # The sums by cluster are held for one panel at a time, so they take no room to speak of.
    tiling = open_tiling(X, metric, engine_for(client), k=1, n_passes=1)
    return tiled_silhouettes(tiling, [codes])[0]


def tiled_silhouettes(tiling: Tiling, labelings: Sequence[np.ndarray], kept: np.ndarray | None = None) -> np.ndarray:
    """One row for each labelling, all from one pass. Only `kept` cells count as members of their cluster."""
    sums = RunningSums(tiling)
    for labels in labelings:
        ask_silhouettes(sums, labels, kept)
    return np.array(sums.answers("Silhouettes"))


def ask_silhouettes(sums: RunningSums, labels: np.ndarray, kept: np.ndarray | None = None) -> None:
    is_member = np.ones(len(labels), bool) if kept is None else kept
    sizes = np.bincount(labels[is_member], minlength=labels.max() + 1)
    sums.ask_by_cluster(labels, is_member, _Widths(labels, sizes))


def filter_cells(
    tiling: Tiling, labels: np.ndarray, medoids: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Drop the lowest 15% and compute the silhouettes again, until 60% of the rest exceed 0.7.

    Returns each kept cell's last silhouette (NaN for the dropped), and whether that goal was reached before half
    of the cells were gone. Medoids stay.
    """
    kept = np.ones(len(labels), bool)
    while (values[kept] > GOOD).mean() < GOOD_SHARE:
        n_dropped = int(DROPPED_SHARE * kept.sum() + 0.5)
        remaining = kept & (values >= np.sort(values[kept])[n_dropped])
        remaining[medoids] = True
        if remaining.sum() < FLOOR * len(kept) or remaining.sum() == kept.sum():
            return np.where(kept, values, np.nan), False
        kept = remaining
        [values] = tiled_silhouettes(tiling, [labels], kept)
    return np.where(kept, values, np.nan), True
