"""PAM from start to end: several k, checkpoints, and assigning other cells to the medoids."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from dask.utils import format_time
from scipy import sparse

from pilot_dask.cells.pam.lookahead import Lookahead
from pilot_dask.cells.pam.points import make_points
from pilot_dask.cells.pam.search import Search, labels_of
from pilot_dask.cells.pam.silhouette import tiled_silhouettes
from pilot_dask.cells.pam.sums import RunningSums
from pilot_dask.cells.pam.tiling import Tiling, open_tiling
from pilot_dask.engine import Block, Blocks, ClientLike, Engine, as_blocks, dense, engine_for, share
from pilot_dask.engine.block import column_sums, stack
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.arrays import load_arrays, save_arrays

# Passes over the matrix that are typical at k = 30: for BUILD, and for all the swaps of one k.
BUILD_PASSES, SWAP_PASSES = 4, 4
CHECKPOINT_SECONDS = 2.0
DISTANCES_AT_ONCE = 2**21
log = logging.getLogger("pilot_dask")


@dataclass(frozen=True)
class Medoids:
    """All that is needed to assign cells: the medoids' own features, and what `centered-cosine` subtracts."""

    features: np.ndarray
    metric: str
    gene_means: np.ndarray

    def assign(self, blocks: Blocks, engine: Engine) -> np.ndarray:
        if blocks.n_features != self.features.shape[1]:
            raise InputError(
                f"The medoids have {self.features.shape[1]} features, and these cells {blocks.n_features}."
            )
        return np.concatenate(engine.compute(blocks.each(_nearest_medoid, share(self)), "Assigning cells"))


@dataclass(frozen=True)
class Clustering:
    """What `pam` found.

    Attributes
    ----------
    medoids
        The rows that are medoids.
    labels
        Each row's cluster, as a position in `medoids`.
    loss
        The sum of each row's dissimilarity to its medoid.
    n_swaps
        The swaps made after the first medoids were chosen.
    """

    medoids: np.ndarray
    labels: np.ndarray
    loss: float
    n_swaps: int
    between_medoids: np.ndarray = field(repr=False)
    model: Medoids | None = field(repr=False)

    def predict(self, X: Any, *, client: ClientLike = None) -> np.ndarray:
        """The cluster of the nearest medoid, for new rows."""
        if self.model is None:
            raise InputError("A precomputed matrix has no features by which to assign new rows.")
        return self.model.assign(as_blocks(X), engine_for(client))


@dataclass(frozen=True)
class Searched:
    """The clusters for each k. `known_silhouettes` are those that the search has met, by their medoids."""

    by_k: dict[int, Clustering]
    tiling: Tiling
    known_silhouettes: Mapping[tuple[int, ...], np.ndarray]

    def silhouettes(self) -> dict[int, np.ndarray]:
        keys = {k: tuple(each.medoids.tolist()) for k, each in self.by_k.items()}
        known = dict(self.known_silhouettes)
        if lacking := [k for k, key in keys.items() if key not in known]:
            found = tiled_silhouettes(self.tiling, [self.by_k[k].labels for k in lacking])
            known |= {keys[k]: values for k, values in zip(lacking, found)}
        return {k: known[key] for k, key in keys.items()}


def pam(
    X: Any, k: int | Sequence[int], metric: str = "l2", init: str = "build", *, seed: int = 0, client: ClientLike = None
) -> Any:
    r"""Exact partitioning around medoids: BUILD or LAB, then FASTPAM1 (Schubert and Rousseeuw 2021).

    .. math:: \min_{M, |M| = k} \sum_i \min_{m \in M} d(x_i, x_m)

    The one best swap is made until none lowers that sum. Tiles of dissimilarities are kept as far as memory
    allows and computed again otherwise, with the same result.

    Parameters
    ----------
    X
        Rows x features: NumPy, SciPy sparse, pydata sparse or Dask. With ``metric="precomputed"``, a square matrix.
    k
        The number of clusters; or several, which share the work and give a dict by k.
    metric
        ``l1``, ``l2``, ``pearson`` (1 - \|r\|), ``cosine``, ``centered-cosine`` or ``precomputed``.
    init
        ``build``, or the faster and random ``lab``, which takes `seed`.

    Returns
    -------
    Clustering
        With `medoids`, `labels`, `loss`, `n_swaps` and `predict`.

    Examples
    --------
    >>> pam([[0], [1], [2], [10], [11], [12]], 2).labels.tolist()
    [0, 0, 0, 1, 1, 1]
    """
    ks = np.atleast_1d(k).tolist()
    found = cluster(X, ks, metric, init, seed, engine_for(client), wants_silhouettes=False).by_k
    return found if np.ndim(k) else found[ks[0]]


def cluster(
    matrix: Any,
    ks: Sequence[int],
    metric: str,
    init: str,
    seed: int,
    engine: Engine,
    checkpoint: Path | None = None,
    wants_silhouettes: bool = True,
) -> Searched:
    require_known(init, ["build", "lab"], "init")
    blocks = as_blocks(matrix)
    if bad := [k for k in ks or [0] if not isinstance(k, int) or not 1 <= k <= blocks.n_rows]:
        raise InputError(f"k must be a whole number from 1 to the number of cells, {blocks.n_rows:,}, not {bad[0]}.")

    def announce(seconds: float, kept: float) -> None:
        duration = "under a second" if seconds < 1 else f"about {format_time(round(seconds)).replace('.00 ', ' ')}"
        stored = f"up to {kept:.0%}" if kept else "none"
        log.info(f"Exact PAM on {blocks.n_rows:,} cells will take {duration}, with {stored} of the tiles in memory.")

    n_passes = SWAP_PASSES * len(ks)
    if init == "build":
        n_passes += BUILD_PASSES
    tiling = open_tiling(matrix, metric, engine, max(ks), n_passes, announce)
    state = _State(checkpoint)
    ks = sorted(set(ks))
    lookahead = Lookahead(tiling, state["start"], ks, wants_silhouettes) if tiling.strips_of else None
    search = Search(tiling, lookahead or RunningSums(tiling))
    with engine.progress("PAM, first medoids", max(ks)) as progress:

        def after_medoid() -> None:
            state.save()
            progress.advance(len(state["start"]) - progress.done)

        if init == "build":
            search.build(state["start"], max(ks), after_medoid)
        elif not state["start"]:
            state["start"].extend(search.lab(max(ks), seed))
    # Greedy starts are nested, so the largest k's serves all.
    by_k = {k: _swap(search, state, k, blocks, metric) for k in ks}
    return Searched(by_k, tiling, lookahead.silhouettes if lookahead else {})


class _State(dict[str, list[int]]):
    """Lists of cells by name, saved now and then and loaded again by a restarted run."""

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self.path = path
        self.saved_at = time.monotonic()
        if path and path.exists():
            self.update({name: rows.tolist() for name, rows in load_arrays(path).items()})
            log.info("PAM continues from its last checkpoint.")

    def __missing__(self, name: str) -> list[int]:
        return self.setdefault(name, [])

    def save(self) -> None:
        if self.path and time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS:
            save_arrays(self.path, {name: np.array(rows, np.int64) for name, rows in self.items()})
            self.saved_at = time.monotonic()


def _swap(search: Search, state: _State, k: int, blocks: Blocks, metric: str) -> Clustering:
    engine = search.tiling.engine
    medoids = state.setdefault(f"medoids {k}", state["start"][:k])
    n_swaps = state.setdefault(f"swaps {k}", [0])
    with engine.progress(f"PAM, swaps at k = {k}", None) as progress:

        def after_swap(loss: float) -> None:
            n_swaps[0] += 1
            state.save()
            progress.advance(detail=f"loss {loss:.7g}")

        distances = search.swap(medoids, after_swap)
    rows = np.array(medoids)
    labels = labels_of(distances, medoids)
    model = None if metric == "precomputed" else _model(blocks, rows, metric, engine)
    return Clustering(rows, labels, float(distances.min(axis=0).sum()), n_swaps[0], distances[:, rows], model)


def _model(blocks: Blocks, medoids: np.ndarray, metric: str, engine: Engine) -> Medoids:
    gene_means = np.zeros(0)
    if metric == "centered-cosine":
        gene_means = engine.reduce(blocks.each(column_sums)) / blocks.n_rows
    return Medoids(dense(blocks.take(medoids, engine)), metric, gene_means)


def _nearest_medoid(block: Block, medoids: Medoids) -> np.ndarray:
    n_cells = block.shape[0]
    features = sparse.csr_matrix(medoids.features) if sparse.issparse(block) else medoids.features
    # The medoids go under the cells, so that both are prepared alike.
    points = make_points(stack(block, features), medoids.metric, medoids.gene_means)
    columns = n_cells + np.arange(len(medoids.features))
    parts = np.array_split(np.arange(n_cells), math.ceil(n_cells * len(columns) / DISTANCES_AT_ONCE))
    return np.concatenate([points.exact(rows, columns).argmin(axis=1) for rows in parts]).astype(np.int32)
