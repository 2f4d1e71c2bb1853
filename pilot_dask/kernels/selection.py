"""One block's part in finding exact medians by narrowing brackets."""

import numpy as np

from pilot_dask.kernels import kernel


@kernel
def bracket_block(
    block: np.ndarray,
    groups: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    rate: np.ndarray,
    seed: int,
    counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Compare each value with the bracket of its group and feature.

    Adds to the `counts` of values `< low`, `<= low`, `< high` and `<= high`. Returns, for a random share `rate` of
    each group's rows, the values strictly inside and their places in the flattened (feature, group) table.
    """
    n_rows, n_features = block.shape
    places, values = np.empty(block.size + 1, np.int32), np.empty(block.size + 1, block.dtype)
    found, state = 0, np.uint64(seed)
    for row in range(n_rows):
        group = np.uint64(groups[row])
        for feature in range(n_features):
            value = block[row, feature]
            counts[0, group, feature] += value < low[group, feature]
            counts[1, group, feature] += value <= low[group, feature]
        for feature in range(n_features):
            value = block[row, feature]
            counts[2, group, feature] += value < high[group, feature]
            counts[3, group, feature] += value <= high[group, feature]
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        if (state >> np.uint64(11)) * 2.0**-53 < rate[group]:
            for feature in range(n_features):
                value = block[row, feature]
                places[found], values[found] = feature * len(low) + groups[row], value
                found += (low[group, feature] < value) & (value < high[group, feature])
    return places[:found], values[:found]


@kernel
def scatter(places: np.ndarray, values: np.ndarray, cursors: np.ndarray, target: np.ndarray) -> None:
    """A counting sort's second half: append each value to its place's run in `target`."""
    for at in range(len(places)):
        target[cursors[places[at]]] = values[at]
        cursors[places[at]] += 1


@kernel
def append_runs(lengths: np.ndarray, values: np.ndarray, cursors: np.ndarray, target: np.ndarray) -> None:
    """The same for values that are in runs already, one of these `lengths` for each place."""
    at = 0
    for place in range(len(lengths)):
        for offset in range(lengths[place]):
            target[cursors[place] + offset] = values[at + offset]
        cursors[place] += lengths[place]
        at += lengths[place]
