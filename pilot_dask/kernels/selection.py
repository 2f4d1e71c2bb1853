"""One block's part in finding exact medians by narrowing brackets."""

import numpy as np

from pilot_dask.kernels import kernel

# Knuth's linear congruential generator, whose top 53 bits make a uniform number.
MULTIPLIER, INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)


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
    each group's rows, the values strictly inside, each with its run: its place in a flat features x groups table.
    """
    n_rows, n_features = block.shape
    runs = np.empty(block.size + 1, np.int32)
    values = np.empty(block.size + 1, block.dtype)
    found = 0
    state = np.uint64(seed)
    for row in range(n_rows):
        # Unsigned, an index needs no check for wrapping round.
        group = np.uint64(groups[row])
        for feature in range(n_features):
            value = block[row, feature]
            counts[0, group, feature] += value < low[group, feature]
            counts[1, group, feature] += value <= low[group, feature]
        for feature in range(n_features):
            value = block[row, feature]
            counts[2, group, feature] += value < high[group, feature]
            counts[3, group, feature] += value <= high[group, feature]
        state = state * MULTIPLIER + INCREMENT
        if (state >> np.uint64(11)) * 2.0**-53 < rate[group]:
            for feature in range(n_features):
                value = block[row, feature]
                # Always written, and kept only if inside: a branch here could not be predicted.
                runs[found] = feature * len(low) + groups[row]
                values[found] = value
                found += (low[group, feature] < value) & (value < high[group, feature])
    return runs[:found], values[:found]


@kernel
def append_values(runs: np.ndarray, values: np.ndarray, cursors: np.ndarray, target: np.ndarray) -> None:
    """A counting sort's second half: append each value to its run in `target`, whose next free place is its cursor."""
    for at in range(len(runs)):
        target[cursors[runs[at]]] = values[at]
        cursors[runs[at]] += 1


@kernel
def append_runs(lengths: np.ndarray, values: np.ndarray, cursors: np.ndarray, target: np.ndarray) -> None:
    """The same for values that are in runs of these `lengths` already."""
    at = 0
    for run in range(len(lengths)):
        for offset in range(lengths[run]):
            target[cursors[run] + offset] = values[at + offset]
        cursors[run] += lengths[run]
        at += lengths[run]
