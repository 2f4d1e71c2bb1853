"""Counts, means and spreads of groups of cells, by reductions over blocks."""

from collections.abc import Iterator

import numpy as np

from pilot_dask.engine import Block, Blocks, Engine, dense, share
from pilot_dask.engine.block import stored_values
from pilot_dask.kernels.grouped import add_deviations


def finite_rows(blocks: Blocks, engine: Engine) -> np.ndarray:
    """Which cells have no NaN or infinity."""
    return np.concatenate(engine.compute(blocks.each(_finite_rows), "Checking cells"))


def grouped_means(blocks: Blocks, groups: np.ndarray, n_groups: int, engine: Engine) -> tuple[np.ndarray, np.ndarray]:
    """Each group's mean (0 for an empty one) and its sum of squared deviations, feature by feature."""
    # Summing about one of the cells keeps the squares exact for data far from the origin.
    origin = dense(blocks.take(np.array([0]), engine))[0].astype(float)
    lanes = blocks.lanes(_deviation_sums, engine.n_lanes, n_groups, origin, per_row=[groups])
    sums, squares = engine.reduce(lanes, label="Means")
    sizes = np.bincount(groups, minlength=n_groups)[:, None]
    shifts = sums / np.maximum(sizes, 1)
    return np.where(sizes > 0, origin + shifts, 0), np.maximum(squares - sums * shifts, 0)


def grouped_scatter(blocks: Blocks, groups: np.ndarray, means: np.ndarray, engine: Engine) -> np.ndarray:
    """Each group's matrix of summed cross-products about its mean."""
    lanes = blocks.lanes(_scatter_sums, engine.n_lanes, share(means), per_row=[groups])
    return engine.reduce(lanes, label="Covariances")


def group_members(groups: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each group that occurs, with its rows."""
    order = np.argsort(groups, kind="stable")
    present, starts = np.unique(groups[order], return_index=True)
    return zip(present.tolist(), np.split(order, starts[1:]))


def _finite_rows(block: Block) -> np.ndarray:
    is_finite = np.isfinite(stored_values(block))
    if is_finite.all():
        return np.ones(block.shape[0], bool)
    if isinstance(block, np.ndarray):
        return is_finite.reshape(block.shape).all(axis=1)
    return np.diff(np.append(0, np.cumsum(~is_finite))[block.indptr]) == 0


def _deviation_sums(
    parts: Iterator[tuple[Block, np.ndarray]], n_groups: int, origin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    sums, squares = np.zeros((2, n_groups, len(origin)))
    for block, groups in parts:
        add_deviations(dense(block), groups.astype(np.int64), origin, sums, squares)
    return sums, squares


def _scatter_sums(parts: Iterator[tuple[Block, np.ndarray]], means: np.ndarray) -> np.ndarray:
    scatter = np.zeros((*means.shape, means.shape[1]))
    for block, groups in parts:
        for group, rows in group_members(groups):
            deviations = dense(block[rows]) - means[group]
            scatter[group] += deviations.T @ deviations
    return scatter
