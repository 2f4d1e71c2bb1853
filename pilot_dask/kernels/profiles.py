"""Sums of genes over cells, and what they would be at a lower sequencing depth."""

import numpy as np

from pilot_dask.kernels import kernel

# Above this many counts, thinning changes a logarithm only by what its variance predicts.
MANY_COUNTS = 30


@kernel
def row_summaries(values: np.ndarray, indptr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's total and its smallest positive value; 0 for a row without one. NaN is passed over."""
    totals = np.zeros(len(indptr) - 1)
    smallest = np.zeros(len(indptr) - 1)
    for row in range(len(totals)):
        total = 0.0
        least = np.inf
        for value in values[indptr[row] : indptr[row + 1]]:
            if value > 0:
                total += value
                least = min(least, value)
        totals[row] = total
        smallest[row] = least if total else 0.0
    return totals, smallest


@kernel
def add_gene_moments(
    values: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    exposures: np.ndarray,
    groups: np.ndarray,
    moments: np.ndarray,
) -> None:
    """To `moments[a row's group, column]`, add each value, its square over the row's exposure, and 1 unless it is 0."""
    for row in range(len(groups)):
        own = moments[groups[row]]
        weight = 1 / exposures[row] if exposures[row] else 0.0
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            value = values[at]
            column = np.uint32(indices[at])
            own[column, 0] += value
            own[column, 1] += weight * value * value
            own[column, 2] += value != 0


@kernel
def thinned_logs(counts: np.ndarray, shares: np.ndarray, prior: float, digamma_of_prior: float) -> np.ndarray:
    """The mean of digamma(y + prior) - digamma(prior) when y keeps each of a row's `counts` with the row's share.

    digamma(y + prior) is nearly log(y + prior - 0.5), and unlike that its mean follows from a recurrence:
    one more count adds share / (y + prior), whose mean for k counts is made from that for k - 1.
    Fractional counts are interpolated.
    """
    logs = np.empty(counts.shape)
    for row in range(len(counts)):
        share = shares[row]
        n_tabulated = int(min(counts[row].max() + 1, MANY_COUNTS / share))
        table = np.zeros(n_tabulated + 1)
        reciprocal = 0.0
        for k in range(n_tabulated):
            reciprocal = (1 + k * (1 - share) * reciprocal) / (k + prior)
            table[k + 1] = table[k] + share * reciprocal

        for column in range(counts.shape[1]):
            count = max(counts[row, column], 0.0)
            if count < n_tabulated:
                below = int(count)
                logs[row, column] = table[below] + (count - below) * (table[below + 1] - table[below])
            else:
                mean = share * count + prior - 0.5
                variance = share * (1 - share) * count
                logs[row, column] = np.log(mean) - variance / (2 * mean * mean) - digamma_of_prior
    return logs


@kernel
def thinned_cells(
    counts: np.ndarray, exposures: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What log(1 + count / exposure) can become in each cell, when each count is kept with the cell's share.

    Returns every non-zero outcome, its probability, and the position of its cell.
    """
    n_outcomes = 0
    for count in counts:
        n_outcomes += int(count) + 1 if count < MANY_COUNTS else 1
    outcomes = np.empty(n_outcomes)
    chances = np.empty(n_outcomes)
    cells = np.empty(n_outcomes, np.int64)

    filled = 0
    for cell, count in enumerate(counts):
        if count >= MANY_COUNTS or shares[cell] >= 1:
            outcomes[filled] = np.log1p(count / exposures[cell])
            chances[filled] = 1.0
            cells[filled] = cell
            filled += 1
            continue
        # A fractional count is spread evenly over whole trials. Rounding must not add a trial.
        n_trials = max(int(np.ceil(count - 1e-3)), 1)
        kept = min(shares[cell] * count / n_trials, 1 - 1e-9)
        chance = (1 - kept) ** n_trials
        for k in range(1, n_trials + 1):
            chance *= (n_trials - k + 1) / k * kept / (1 - kept)
            outcomes[filled] = np.log1p(k / (shares[cell] * exposures[cell]))
            chances[filled] = chance
            cells[filled] = cell
            filled += 1
    return outcomes[:filled], chances[:filled], cells[:filled]
