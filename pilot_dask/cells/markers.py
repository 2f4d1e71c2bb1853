"""The features that mark each group of cells."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from pilot_dask.cells.grouped import group_sizes
from pilot_dask.cells.normalize import normalize_block
from pilot_dask.engine import Block, Blocks, Engine
from pilot_dask.io.scale import NARROW
from pilot_dask.io.sources.base import Scale
from pilot_dask.kernels.sparse import add_rows

MARKERS_PER_GROUP = 25
# About this many stored values are read. A cell of a transcriptome has about this many.
MOST_VALUES = 2**25
VALUES_PER_CELL = 1_300
# A draw is of whole stretches of rows, since a scattered one would touch every chunk of the file.
N_STRETCHES = 16
# Further stretches are read for a group with fewer cells than this in the draw, and than half of its own.
FEWEST_CELLS = 100


def find_markers(
    blocks: Blocks, scale: Scale, groups: np.ndarray, n_groups: int, engine: Engine, within: np.ndarray | None = None
) -> pd.DataFrame:
    """Each group against all other cells; or, given each group's parent `within`, against the parent's other groups.

    Returns
    -------
    DataFrame
        `group` and `feature` as numbers, the `mean`, the `mean_elsewhere`, and their difference over the pooled
        standard deviation as `score`, highest first. Counts are taken as log(1 + counts per 10,000). A panel has a
        row for every feature, and a transcriptome for the best of each group. Cells of group -1 take no part.
    """
    is_drawn = _draw(groups, n_groups, MOST_VALUES // min(blocks.n_features, VALUES_PER_CELL))
    drawn = groups[is_drawn]
    runs = blocks.select(is_drawn).split(engine.n_lanes)
    lanes = [run.lane(_sum_lane, scale, n_groups, blocks.n_features, per_row=[drawn[rows]]) for rows, run in runs]
    n_read, sums, squares = engine.reduce(lanes, label="Markers")
    means = sums / np.maximum(n_read, 1)[:, None]
    squares = squares / np.maximum(n_read, 1)[:, None]

    # The other groups count by their true sizes, which the draw need not keep.
    parents = np.zeros(n_groups, int) if within is None else np.asarray(within)
    sizes = np.where(n_read > 0, group_sizes(groups[groups >= 0], n_groups), 0)
    tables = []
    for group in np.flatnonzero(sizes):
        others = np.flatnonzero((parents == parents[group]) & (np.arange(n_groups) != group))
        if not sizes[others].any():
            continue
        shares = sizes[others] / sizes[others].sum()
        elsewhere = shares @ means[others]
        variance = (squares[group] - means[group] ** 2 + shares @ squares[others] - elsewhere**2) / 2
        least = 1e-12 * (squares[group] + elsewhere**2) + 1e-100
        score = (means[group] - elsewhere) / np.sqrt(np.maximum(variance, least))
        best = np.argsort(-score, kind="stable")[: None if blocks.n_features <= NARROW else MARKERS_PER_GROUP]
        columns = {"mean": means[group, best], "mean_elsewhere": elsewhere[best], "score": score[best]}
        tables.append(pd.DataFrame({"group": group, "feature": best, **columns}))
    if not tables:
        return pd.DataFrame(columns=["group", "feature", "mean", "mean_elsewhere", "score"], dtype=int)
    return pd.concat(tables, ignore_index=True)


def _draw(groups: np.ndarray, n_groups: int, size: int) -> np.ndarray:
    """A mask of about `size` cells: stretches spread evenly over the atlas, and more for the groups that those miss."""
    if len(groups) <= 2 * size:
        return groups >= 0
    length = size // N_STRETCHES
    stretches = [groups[start : start + length] for start in range(0, len(groups), length)]
    counts = np.array([np.bincount(stretch[stretch >= 0], minlength=n_groups) for stretch in stretches])

    is_read = np.zeros(len(counts), bool)
    is_read[((np.arange(N_STRETCHES) + 0.5) * len(counts) / N_STRETCHES).astype(int)] = True
    needed = np.minimum(FEWEST_CELLS, counts.sum(axis=0) / 2)
    for _ in range(n_groups + N_STRETCHES):
        lacking = np.maximum(needed - counts[is_read].sum(axis=0), 0)
        if not lacking.any():
            break
        gains = (np.minimum(counts, lacking) / np.maximum(needed, 1)).sum(axis=1)
        is_read[np.where(is_read, -1, gains).argmax()] = True
    return np.repeat(is_read, length)[: len(groups)] & (groups >= 0)


def _sum_lane(
    parts: Iterator[tuple[Block, np.ndarray]], scale: Scale, n_groups: int, n_features: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's cells, sums and sums of squares. A feature that some cell misses gets NaN."""
    sizes = np.zeros(n_groups)
    sums = np.zeros((n_groups, n_features))
    squares = np.zeros((n_groups, n_features))
    for block, groups in parts:
        values = normalize_block(block, "log1p" if scale == "counts" else "none")
        sizes += np.bincount(groups, minlength=n_groups)
        if isinstance(values, np.ndarray):
            members = sparse.csr_matrix(
                (np.ones(len(groups)), (groups, np.arange(len(groups)))), (n_groups, len(groups))
            )
            sums += members @ values
            squares += members @ np.square(values, dtype=float)
        else:
            stored = values.data.astype(float, copy=False)
            add_rows(stored, values.indices, values.indptr, groups.astype(np.int64), sums)
            add_rows(stored**2, values.indices, values.indptr, groups.astype(np.int64), squares)
    return sizes, sums, squares
