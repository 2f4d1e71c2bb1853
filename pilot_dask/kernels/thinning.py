"""What a state's share would be had every sample given the same number of cells."""

import numpy as np

from pilot_dask.kernels import kernel


@kernel
def expected_logits(counts: np.ndarray, drawn: int) -> np.ndarray:
    """The mean of log((y + 0.5) / (drawn - y + 0.5)) over the hypergeometric count y among `drawn` cells."""
    logits = np.empty(counts.shape)
    for sample in range(counts.shape[0]):
        n = 0.0
        for state in range(counts.shape[1]):
            n += counts[sample, state]
        for state in range(counts.shape[1]):
            own = counts[sample, state]
            mode = np.floor((drawn + 1) * (own + 1) / (n + 2))
            mass, total = 1.0, np.log((mode + 0.5) / (drawn - mode + 0.5))
            # Outward from the mode, each probability follows from its neighbour's.
            for step in (1, -1):
                y, chance = mode, 1.0
                while chance > 1e-14:
                    if step > 0:
                        chance *= (own - y) * (drawn - y) / ((y + 1) * (n - own - drawn + y + 1))
                    else:
                        chance *= y * (n - own - drawn + y) / ((own - y + 1) * (drawn - y + 1))
                    y += step
                    if chance > 0:
                        mass += chance
                        total += chance * np.log((y + 0.5) / (drawn - y + 0.5))
            logits[sample, state] = total / mass
    return logits
