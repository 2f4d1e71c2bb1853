"""What a state's share would be had every sample given the same number of cells."""

import numpy as np

from pilot_dask.kernels import kernel

# A count this much less likely than the likeliest adds nothing to a mean.
NEGLIGIBLE = 1e-14


@kernel
def expected_logits(counts: np.ndarray, drawn: int) -> np.ndarray:
    """The mean of log((y + 0.5) / (drawn - y + 0.5)) over the hypergeometric count y among `drawn` cells.

    A fractional count stands for the whole numbers on either side of it, each in proportion.
    """
    logits = np.empty(counts.shape)
    for sample in range(counts.shape[0]):
        total = 0.0
        for state in range(counts.shape[1]):
            total += counts[sample, state]
        n_cells = np.ceil(np.round(total, 6))
        for state in range(counts.shape[1]):
            whole = np.floor(counts[sample, state])
            fraction = counts[sample, state] - whole
            logit = _expected_logit(whole, n_cells, drawn)
            if fraction > 0:
                logit += fraction * (_expected_logit(whole + 1, n_cells, drawn) - logit)
            logits[sample, state] = logit
    return logits


@kernel
def _expected_logit(own: float, n_cells: float, drawn: int) -> float:
    mode = np.floor((drawn + 1) * (own + 1) / (n_cells + 2))
    mode = min(mode, own, drawn)
    # The other cells that stay undrawn, were none of the state's drawn.
    spare = n_cells - own - drawn
    mass = 1.0
    total = np.log((mode + 0.5) / (drawn - mode + 0.5))
    # Outward from the mode, each probability follows from its neighbour's.
    for step in (1, -1):
        y = mode
        chance = 1.0
        while chance > NEGLIGIBLE:
            if step > 0:
                chance *= (own - y) * (drawn - y) / ((y + 1) * (spare + y + 1))
            else:
                chance *= y * (spare + y) / ((own - y + 1) * (drawn - y + 1))
            y += step
            if chance > 0:
                mass += chance
                total += chance * np.log((y + 0.5) / (drawn - y + 0.5))
    return total / mass
