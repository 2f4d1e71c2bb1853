"""Counts, means and spreads of groups of cells, by reductions over blocks."""

import numpy as np

from pilot_dask.cells.grouped import group_members, group_sizes, grouped_sums
from pilot_dask.engine import Block, Blocks, Engine, dense
from pilot_dask.engine.block import stored_values
from pilot_dask.kernels.grouped import add_deviations


def finite_rows(blocks: Blocks, engine: Engine) -> np.ndarray:
    """Which cells have no NaN or infinity."""
    return np.concatenate(engine.compute(blocks.each(_finite_rows), "Checking cells"))


def grouped_means(blocks: Blocks, groups: np.ndarray, n_groups: int, engine: Engine) -> tuple[np.ndarray, np.ndarray]:
    """Each group's mean (0 for an empty one) and its sum of squared deviations, feature by feature."""
    # Summing about one of the cells keeps the squares exact for data far from the origin.
    origin = dense(blocks.take(np.array([0]), engine))[0].astype(float)
    shape = n_groups, 2, len(origin)
    both = grouped_sums(_add_deviations, blocks, groups, shape, origin, engine=engine, label="Means")
    sums, squares = both[:, 0], both[:, 1]
    sizes = group_sizes(groups, n_groups)[:, None]
    shifts = sums / np.maximum(sizes, 1)
    return np.where(sizes > 0, origin + shifts, 0), np.maximum(squares - sums * shifts, 0)


def grouped_scatter(blocks: Blocks, groups: np.ndarray, means: np.ndarray, engine: Engine) -> np.ndarray:
    """Each group's matrix of summed cross-products about its mean."""
    shape = *means.shape, means.shape[1]
    return grouped_sums(_add_scatter, blocks, groups, shape, per_group=[means], engine=engine, label="Covariances")


def _finite_rows(block: Block) -> np.ndarray:
    is_finite = np.isfinite(stored_values(block))
    if is_finite.all():
        return np.ones(block.shape[0], bool)
    if isinstance(block, np.ndarray):
        return is_finite.reshape(block.shape).all(axis=1)
    n_bad_before = np.append(0, np.cumsum(~is_finite))
    return np.diff(n_bad_before[block.indptr]) == 0


def _add_deviations(block: Block, places: np.ndarray, sums: np.ndarray, origin: np.ndarray) -> None:
    add_deviations(dense(block), places, origin, sums)


def _add_scatter(block: Block, places: np.ndarray, scatter: np.ndarray, means: np.ndarray) -> None:
    for place, rows in group_members(places):
        deviations = dense(block[rows]) - means[place]
        scatter[place] += deviations.T @ deviations
