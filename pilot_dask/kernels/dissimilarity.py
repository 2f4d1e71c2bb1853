"""Tiles of dissimilarities between cells.

Every metric is the L1 distance, or a function of the squared Euclidean distance, between transformed cells. The
quick forms of both lose digits when two cells are close, so such entries are marked and computed again.
"""

import numpy as np

from pilot_dask.kernels import inlined, kernel, vector_kernel
from pilot_dask.kernels.slabs import (
    ROWS,
    SLAB_COLUMNS,
    dense_gaps,
    dense_products,
    dense_squares,
    sparse_gaps,
    sparse_products,
)

# The kinds of metric. Those after L2 compare directions.
L1, L2, COSINE, HALF_COSINE, PEARSON = range(5)
# What a quick tile sums over the features of two cells.
GAPS, PRODUCTS, SQUARED_GAPS = range(3)
# Below this share of the two cells' sizes, a quick value may be off by more than about 1e-5 of itself. Squared gaps
# lose digits only as the cells are rounded.
CLOSE, CLOSE_IN_SQUARED_GAPS = 0.01, 4e-4
MARK = -1


@inlined
def _final(power: float, kind: int) -> float:
    """The dissimilarity, from the L1 distance or else the squared Euclidean one, for unit vectors 2 - 2 cos."""
    if kind == L1:
        return power
    if kind == L2:
        return np.sqrt(power)
    if kind == PEARSON:
        return min(power / 2, max(2 - power / 2, 0))  # 1 - |r|
    return power / (2 if kind == COSINE else 4)


@inlined
def _direct(x: np.ndarray, y: np.ndarray, kind: int) -> float:
    power = 0.0
    if kind == L1:
        for feature in range(len(x)):
            power += abs(x[feature] - y[feature])
    else:
        for feature in range(len(x)):
            power += (x[feature] - y[feature]) ** 2
    return _final(power, kind)


@vector_kernel
def direct_tile(x: np.ndarray, rows: np.ndarray, y: np.ndarray, kind: int, tile: np.ndarray) -> None:
    """From the `rows` of `x` to all of `y`, by differences in float64."""
    for i in range(len(rows)):
        for j in range(len(y)):
            tile[i, j] = _direct(x[rows[i]], y[j], kind)


@vector_kernel
def repair(x: np.ndarray, rows: np.ndarray, y: np.ndarray, kind: int, tile: np.ndarray, marked: np.ndarray) -> None:
    """Compute the marks again in the tile's rows `marked`, whose cells are the `rows` of `x`."""
    for at in range(len(marked)):
        line = tile[marked[at]]
        for j in range(len(y)):
            if line[j] == MARK:
                line[j] = _direct(x[rows[at]], y[j], kind)


@vector_kernel
def finish(tile: np.ndarray, row_sizes: np.ndarray, column_sizes: np.ndarray, kind: int, terms: int) -> np.ndarray:
    """Turn the sums of these `terms` into dissimilarities, in place. Returns the rows that hold marks."""
    # Constants in the tile's own type, or float32 would be widened and half as many fit a vector.
    number = tile.dtype.type
    close = number(CLOSE_IN_SQUARED_GAPS if terms == SQUARED_GAPS else CLOSE)
    close_to_top, mark = number(CLOSE), number(MARK)
    # |x - y|^2 = |x|^2 + |y|^2 - 2 x.y, unless the tile holds it already.
    of_sizes = number(1 if terms == PRODUCTS else 0)
    of_sums = number(-2 if terms == PRODUCTS else 1)
    scale = number(0.25 if kind == HALF_COSINE else 0.5)
    # To Pearson's 1 - |r| opposite cells are close too, and their squared distance is 4.
    top = number(4 if kind == PEARSON else np.inf)
    marked = np.empty(len(tile), np.int64)
    n_marked = 0
    for i in range(len(tile)):
        own = number(row_sizes[i])
        line = tile[i]
        n_close = np.int32(0)
        if kind == L1:
            for j in range(len(line)):
                is_close = line[j] < close * (own + column_sizes[j])
                line[j] = mark if is_close else line[j]
                n_close |= np.int32(is_close)
        elif kind == L2:
            for j in range(len(line)):
                power = of_sizes * (own + column_sizes[j]) + of_sums * line[j]
                is_close = power <= close * (own + column_sizes[j])
                line[j] = mark if is_close else np.sqrt(abs(power))
                n_close |= np.int32(is_close)
        else:
            for j in range(len(line)):
                power = of_sizes * (own + column_sizes[j]) + of_sums * line[j]
                is_close = (power <= close * (own + column_sizes[j])) | (top - power < close_to_top)
                line[j] = mark if is_close else scale * min(power, top - power)
                n_close |= np.int32(is_close)
        marked[n_marked] = i
        n_marked += n_close != 0
    return marked[:n_marked]


@vector_kernel
def dense_tile(x: np.ndarray, rows: np.ndarray, slabs: np.ndarray, terms: int, tile: np.ndarray) -> None:
    """The sums of these `terms`, of the `rows` of `x` with columns laid out as (slab, feature, column)."""
    n, width = len(rows), x.shape[1]
    # The rows side by side, and zeros after them, since ROWS are always read at once.
    left = np.zeros((n + ROWS, width), tile.dtype)
    features = np.empty(width, np.int32)
    for feature in range(width):
        features[feature] = feature
    for i in range(n):
        source = x[rows[i]]
        for feature in range(width):
            left[i, feature] = source[feature]
    sums = np.empty((ROWS, SLAB_COLUMNS), tile.dtype)
    for slab in range(len(slabs)):
        y = slabs[slab]
        first = np.uint64(slab * SLAB_COLUMNS)
        n_columns = min(SLAB_COLUMNS, tile.shape[1] - slab * SLAB_COLUMNS)
        for i in range(0, n, ROWS):
            if terms == GAPS:
                dense_gaps(left[i:], features, y, sums)
            elif terms == SQUARED_GAPS:
                dense_squares(left[i:], features, y, sums)
            else:
                dense_products(left[i:], features, y, sums)
            for row in range(min(ROWS, n - i)):
                for column in range(np.uint64(n_columns)):
                    tile[np.uint64(i + row), first + column] = sums[row, column]


@vector_kernel
def sparse_tile(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    rows: np.ndarray,
    slabs: np.ndarray,
    base: np.ndarray,
    row_factors: np.ndarray,
    is_l1: bool,
    tile: np.ndarray,
) -> None:
    """Products of CSR `rows` with dense columns or, for L1, what their stored values add to the columns' norms;
    plus `row_factors` x `base`. Each slab stays in the cache for all rows."""
    number = tile.dtype.type
    sums = np.empty(SLAB_COLUMNS, tile.dtype)
    for slab in range(len(slabs)):
        y = slabs[slab]
        first = slab * SLAB_COLUMNS
        for i in range(len(rows)):
            stored = slice(indptr[rows[i]], indptr[rows[i] + 1])
            if is_l1:
                sparse_gaps(data[stored], indices[stored], y, sums)
            else:
                sparse_products(data[stored], indices[stored], y, sums)
            line = tile[i, first : first + SLAB_COLUMNS]
            offsets = base[first:]
            factor = number(row_factors[i])
            for column in range(len(line)):
                line[column] = sums[column] + factor * offsets[column]


@kernel
def add_shared_features(
    by_row: tuple[np.ndarray, np.ndarray, np.ndarray],
    rows: np.ndarray,
    by_feature: tuple[np.ndarray, np.ndarray, np.ndarray],
    is_l1: bool,
    tile: np.ndarray,
) -> None:
    """Add the products of CSR `rows` with the cells of a CSC matrix, visiting only the features that both have.

    For L1 it adds |x - y| - |x| - |y|, by which the distance differs from the sum of the two norms.
    """
    row_values, features, row_starts = by_row
    column_values, columns, feature_starts = by_feature
    for i in range(len(rows)):
        line = tile[i]
        for stored in range(row_starts[rows[i]], row_starts[rows[i] + 1]):
            x = row_values[stored]
            feature = np.uint64(features[stored])
            for at in range(np.uint64(feature_starts[feature]), np.uint64(feature_starts[feature + np.uint64(1)])):
                y = column_values[at]
                line[np.uint32(columns[at])] += abs(x - y) - abs(x) - abs(y) if is_l1 else x * y
