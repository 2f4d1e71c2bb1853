"""One look at every stored count."""

import numpy as np

from pilot_dask.kernels import kernel


@kernel
def tally_rows(
    values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, totals: np.ndarray, small: np.ndarray, rest: np.ndarray
) -> int:
    """Sum each row into `totals`, and count each small whole value in `small[value, column]`.

    The places of all other values go to the start of `rest`. Returns how many those are.
    """
    n_rest = 0
    for row in range(len(totals)):
        total = 0.0
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            value = values[at]
            total += value
            if 0 <= value < len(small) and value == np.uint32(value):
                small[np.uint32(value), np.uint32(indices[at])] += 1
            else:
                rest[n_rest] = at
                n_rest += 1
        totals[row] = total
    return n_rest
