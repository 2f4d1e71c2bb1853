"""From a profile's sums to one value for each sample and gene that does not follow sequencing depth or cell yield.

The logarithm of a noisy mean is too low, the more so the fewer counts are behind it. So each sample's value is the one
that it would have, on average, with as few counts as the smallest library. That average uses all of its counts.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pilot_dask.analysis.design import UntestableError
from pilot_dask.cells.profiles import Profile, Reading
from pilot_dask.kernels.profiles import thinned_logs

# A pseudobulk of fewer cells is mostly zeros.
FEWEST_CELLS = 10
# For the same reason a gene must reach this mean count in the smaller libraries: those at this quantile.
FEWEST_COUNTS = 2.0
SMALL_LIBRARY = 0.1
# Nothing is tested on a handful of cells, however they are spread over the samples.
FEWEST_IN_TEST = 50
# In a size factor, genes weigh as if each varied this much between patients (the squared coefficient of variation).
TYPICAL_DISPERSION = 0.05
GENES_FOR_FACTORS = 1_000
# A few genes cannot vouch for each other's steadiness.
FEWEST_FOR_FACTORS = 20

_PRIORS = np.geomspace(1e-2, 1e12, 2_000)
_RATES = np.geomspace(1e-6, 8, 256)


@dataclass(frozen=True)
class Values:
    """Samples x genes `values` with their sampling variance, `noise`. Only the `usable` samples have any."""

    values: np.ndarray
    noise: np.ndarray
    usable: np.ndarray

    def of_genes(self, chosen: np.ndarray) -> "Values":
        return Values(self.values[:, chosen], self.noise[:, chosen], self.usable)

    def with_gaps(self) -> np.ndarray:
        """The values, with NaN for the other samples."""
        return np.where(self.usable[:, None], self.values, np.nan)


def usable_samples(profile: Profile, reading: Reading) -> np.ndarray:
    return (profile.sizes >= (FEWEST_CELLS if reading.is_tallied else 1)) & (profile.exposure > 0)


def require_cells(profile: Profile, taking_part: np.ndarray) -> int:
    """The number of cells behind a test."""
    n_cells = int(profile.sizes[taking_part].sum())
    if n_cells < FEWEST_IN_TEST:
        raise UntestableError(f"There are only {n_cells} cells.")
    return n_cells


def has_enough_counts(counts: np.ndarray, libraries: np.ndarray) -> np.ndarray:
    """Which columns of samples x genes counts can be tested."""
    return counts.sum(axis=0) / libraries.sum() * np.quantile(libraries, SMALL_LIBRARY) >= FEWEST_COUNTS


def levels(profile: Profile, reading: Reading, usable: np.ndarray) -> Values:
    """log(1 + the pseudobulk's normalised expression); for values that are not tallied, their mean."""
    if not reading.is_tallied or not usable.any():
        return Values(profile.means, profile.noise, usable)
    counts = profile.sums[usable]
    exposure = _effective_exposure(counts, profile.exposure[usable], profile.overall, reading)
    # With this prior, digamma(y + prior) - digamma(prior) is 0 at 0, and elsewhere nearly log(1 + y / exposure).
    prior = float(np.interp(np.log(exposure.min()), special.digamma(_PRIORS), _PRIORS))
    values = np.zeros(profile.sums.shape)
    values[usable] = thinned_logs(counts, exposure.min() / exposure, prior, special.digamma(prior))
    return Values(values, profile.noise / (1 + profile.overall) ** 2, usable)


def deviations(profile: Profile, reading: Reading, usable: np.ndarray) -> Values:
    """How far each sample is from what its proportions predict: the log ratio, or else the difference."""
    if not reading.is_tallied or not usable.any():
        return Values(profile.means - profile.expected, profile.noise, usable)
    counts = profile.sums[usable]
    expected = profile.expected[usable]
    exposure = _effective_exposure(counts, profile.exposure[usable], expected, reading)
    smallest = exposure.min()
    values = np.zeros(profile.sums.shape)
    values[usable] = thinned_logs(counts, smallest / exposure, 1.0, special.digamma(1))
    values[usable] -= _mean_thinned_log(smallest * expected)

    rates = np.maximum(profile.overall, 1e-100)
    slopes = -np.expm1(-smallest * rates) / rates
    return Values(values, profile.noise * slopes**2, usable)


def _mean_thinned_log(rates: np.ndarray) -> np.ndarray:
    """The mean of digamma(y + 1) - digamma(1) over Poisson counts y."""
    rates = np.maximum(rates, _RATES[0])
    means = np.log(rates) + np.euler_gamma
    # The exponential integral is slow, and vanishes at high rates.
    is_low = rates < _RATES[-1]
    means[is_low] += np.interp(np.log(rates[is_low]), np.log(_RATES), special.exp1(_RATES))
    return means


def _effective_exposure(counts: np.ndarray, exposure: np.ndarray, rates: np.ndarray, reading: Reading) -> np.ndarray:
    """The exposures, corrected so that the steadier half of the well-counted genes are at their expected `rates`.

    No gene is weighed or dropped for its count in one sample, which would treat small libraries differently.
    """
    totals = counts.sum(axis=0)
    if not reading.is_relative or np.count_nonzero(totals) < FEWEST_FOR_FACTORS:
        return exposure
    strongest = np.argsort(-totals, kind="stable")[: min(GENES_FOR_FACTORS, np.count_nonzero(totals))]
    counts = counts[:, strongest]
    rates = np.broadcast_to(rates, (len(exposure), len(totals)))[:, strongest]

    effective = exposure
    for _ in range(3):
        expected = effective[:, None] * rates + 1e-100
        expected *= counts.sum(axis=0) / expected.sum(axis=0)
        weights = 1 / (1 + TYPICAL_DISPERSION * expected)
        unrest = (weights * (counts - expected) ** 2 / expected).sum(axis=0)
        weights[:, unrest > np.median(unrest)] = 0
        effective = effective * ((weights * counts).sum(axis=1) + 0.5) / ((weights * expected).sum(axis=1) + 0.5)
    return effective * exposure.sum() / effective.sum()
