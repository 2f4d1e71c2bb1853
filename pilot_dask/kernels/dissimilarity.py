"""Tiles of dissimilarities between cells.

Every metric is the L1 distance, or a function of the squared Euclidean distance, between transformed cells. The
quick forms of both lose digits when two cells are close, so such entries are marked and computed again.
"""

import numpy as np
from numba import njit

from pilot_dask.kernels import vector_kernel

L1, L2, COSINE, HALF_COSINE, PEARSON = range(5)
# Below this share of the two cells' sizes, a quick value may be off by more than about 1e-5 of itself.
CLOSE = 0.01
MARK = -1

inlined = njit(inline="always", fastmath={"reassoc", "contract", "nsz"})


@inlined
def _final(power: float, kind: int) -> float:
    if kind <= L2:
        return power if kind == L1 else np.sqrt(power)
    return min(power / 2, max(2 - power / 2, 0)) if kind == PEARSON else power / (2 if kind == COSINE else 4)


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
def finish(tile: np.ndarray, row_sizes: np.ndarray, column_sizes: np.ndarray, kind: int) -> np.ndarray:
    """Turn products (or L1 distances) into dissimilarities, in place. Returns the rows that hold marks."""
    number = tile.dtype.type
    close, mark, two = number(CLOSE), number(MARK), number(2)
    scale, top = number(0.25 if kind == HALF_COSINE else 0.5), number(4 if kind == PEARSON else np.inf)
    marked, n_marked = np.empty(len(tile), np.int64), 0
    for i in range(len(tile)):
        own, line, n_close = number(row_sizes[i]), tile[i], np.int32(0)
        if kind == L1:
            for j in range(len(line)):
                is_close = line[j] < close * (own + column_sizes[j])
                line[j] = mark if is_close else line[j]
                n_close |= np.int32(is_close)
        elif kind == L2:
            for j in range(len(line)):
                power = own + column_sizes[j] - two * line[j]
                is_close = power <= close * (own + column_sizes[j])
                line[j] = mark if is_close else np.sqrt(abs(power))
                n_close |= np.int32(is_close)
        else:
            for j in range(len(line)):
                power = own + column_sizes[j] - two * line[j]
                is_close = (power <= close * (own + column_sizes[j])) | (top - power < close)
                line[j] = mark if is_close else scale * min(power, top - power)
                n_close |= np.int32(is_close)
        marked[n_marked] = i
        n_marked += n_close != 0
    return marked[:n_marked]


@vector_kernel
def l1_tile(x: np.ndarray, by_feature: np.ndarray, tile: np.ndarray) -> None:
    """L1 from the rows of `x` to the columns of `by_feature`; the features are padded to a multiple of 8.

    Two cells and eight features at a time, so that each value that is loaded serves several sums.
    """
    n, width = tile.shape
    for i in range(0, n, 2):
        other = min(i + 1, n - 1)
        first, second = tile[i], tile[other]
        for j in range(width):
            first[j] = second[j] = 0
        for f in range(0, len(by_feature), 8):
            a0, a1, a2, a3, a4, a5, a6, a7 = x[i, f : f + 8]
            b0, b1, b2, b3, b4, b5, b6, b7 = x[other, f : f + 8]
            y = by_feature[f : f + 8]
            for j in range(width):
                y0, y1, y2, y3, y4, y5, y6, y7 = y[0, j], y[1, j], y[2, j], y[3, j], y[4, j], y[5, j], y[6, j], y[7, j]
                a = first[j] + abs(a0 - y0) + abs(a1 - y1) + abs(a2 - y2) + abs(a3 - y3)
                b = second[j] + abs(b0 - y0) + abs(b1 - y1) + abs(b2 - y2) + abs(b3 - y3)
                first[j] = a + abs(a4 - y4) + abs(a5 - y5) + abs(a6 - y6) + abs(a7 - y7)
                second[j] = b + abs(b4 - y4) + abs(b5 - y5) + abs(b6 - y6) + abs(b7 - y7)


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
    plus `row_factors` x `base`. `slabs` is (slab, feature, column): each slab stays in the cache for all rows."""
    number, lanes = tile.dtype.type, slabs.shape[2]
    sums, zero = np.empty(lanes, tile.dtype), tile.dtype.type(0)
    for slab in range(len(slabs)):
        y, first = slabs[slab], slab * lanes
        for i in range(len(rows)):
            for lane in range(lanes):
                sums[lane] = 0
            stop = indptr[rows[i] + 1]
            for at in range(indptr[rows[i]], stop, 4):
                # Past the row's end a value of zero adds nothing, in either form.
                second, third, fourth = min(at + 1, stop - 1), min(at + 2, stop - 1), min(at + 3, stop - 1)
                a, b = number(data[at]), number(data[second]) if at + 1 < stop else zero
                c = number(data[third]) if at + 2 < stop else zero
                d = number(data[fourth]) if at + 3 < stop else zero
                p, q = np.uint64(indices[at]), np.uint64(indices[second])
                r, s = np.uint64(indices[third]), np.uint64(indices[fourth])
                if is_l1:
                    for lane in range(lanes):
                        moved = abs(a - y[p, lane]) + abs(b - y[q, lane]) + abs(c - y[r, lane]) + abs(d - y[s, lane])
                        sums[lane] += moved - abs(y[p, lane]) - abs(y[q, lane]) - abs(y[r, lane]) - abs(y[s, lane])
                else:
                    for lane in range(lanes):
                        sums[lane] += a * y[p, lane] + b * y[q, lane] + c * y[r, lane] + d * y[s, lane]
            line, offsets, factor = tile[i, first : first + lanes], base[first:], number(row_factors[i])
            for lane in range(len(line)):
                line[lane] = sums[lane] + factor * offsets[lane]
