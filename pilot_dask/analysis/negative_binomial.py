"""Negative binomial models of counts with empirical Bayes dispersions: edgeR's tests, from their papers.

The likelihood ratio is that of McCarthy, Chen and Smyth (2012), the quasi-likelihood F that of Lund et al. (2012).
Counts are features x units throughout, and the variance is mu + dispersion mu^2.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from pilot_dask.analysis.design import Design
from pilot_dask.analysis.moderated import linear_fit, squeeze

# The dispersions at which the likelihood is evaluated, as in edgeR.
DISPERSIONS = 0.1 * 2 ** np.arange(-10.0, 11.0)
PILOT_DISPERSION, POISSON_DISPERSION = 0.05, 1e-10
PRIOR_COUNT = 0.125
MAX_STEPS, MAX_HALVINGS, LONGEST_STEP, TOLERANCE = 100, 20, 5, 1e-10
LOWEST_LOG_MEAN, HIGHEST_LOG_MEAN = -25, 100
# A zero whose fitted mean is lower than this is fitted exactly.
VANISHING_MEAN = 1e-4
# An end of an interval is sought by bisection, as far as this from the estimate.
LEVEL, FARTHEST_LOG2, BISECTIONS = 0.05, 16.0, 18


@dataclass(frozen=True)
class Glm:
    means: np.ndarray
    deviance: np.ndarray
    effect: np.ndarray


@dataclass(frozen=True)
class Quasi:
    """Each row's quasi-likelihood `variance` with its `df`, and whether that is less than Poisson counts have."""

    variance: np.ndarray
    df: np.ndarray
    is_below_poisson: np.ndarray


@dataclass(frozen=True)
class NegativeBinomial:
    """Counts with their dispersions estimated, ready to be tested. `sizes` are the units' exposures."""

    counts: np.ndarray
    sizes: np.ndarray
    design: Design
    dispersion: np.ndarray | float
    quasi: Quasi | None = None

    def test(self, log2_fc: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Each row's statistic and p-value, against this fold change."""
        n_tested = self.design.n_tested
        column = self.design.tested[:, -1] - self.design.tested[:, -1].mean()
        log2_sizes = np.log2(self.sizes) + np.multiply.outer(log2_fc, column)
        sizes = 2 ** log2_sizes.clip(-200, 200)

        def likelihood_ratio(dispersion: np.ndarray | float, full_deviance: np.ndarray) -> np.ndarray:
            return np.maximum(fit_glm(self.counts, sizes, dispersion, self.design.null()).deviance - full_deviance, 0)

        ratio = likelihood_ratio(self.dispersion, self._deviance)
        if self.quasi is None:
            return ratio, special.chdtrc(n_tested, ratio)
        statistic = ratio / n_tested / np.maximum(self.quasi.variance, 1e-300)
        p = special.fdtrc(n_tested, self.quasi.df, statistic)
        if self.quasi.is_below_poisson.any():
            # No test may be surer than if the counts were Poisson.
            poisson_p = special.chdtrc(n_tested, likelihood_ratio(POISSON_DISPERSION, self._poisson_deviance))
            p = np.where(self.quasi.is_below_poisson, np.maximum(p, poisson_p), p)
        return statistic, p

    def log2_fc(self) -> np.ndarray:
        """A small count, in proportion to each unit's size, keeps the effects finite where a state is absent."""
        prior = PRIOR_COUNT * self.sizes / self.sizes.mean()
        return fit_glm(self.counts + prior, self.sizes + 2 * prior, self.dispersion, self.design).effect / np.log(2)

    def interval(self, log2_fc: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fold changes around these estimates that the test does not reject. An end may be infinite."""
        farthest = FARTHEST_LOG2 / np.ptp(self.design.tested)
        return log2_fc - self._reach(log2_fc, -farthest), log2_fc + self._reach(log2_fc, farthest)

    def _reach(self, start: np.ndarray, farthest: float) -> np.ndarray:
        inside = np.zeros(len(start))
        outside = np.ones(len(start))
        for _ in range(BISECTIONS):
            middle = (inside + outside) / 2
            is_rejected = self.test(start + middle * farthest)[1] < LEVEL
            inside = np.where(is_rejected, inside, middle)
            outside = np.where(is_rejected, middle, outside)
        return np.where(outside < 1, outside * abs(farthest), np.inf)

    @cached_property
    def _deviance(self) -> np.ndarray:
        return fit_glm(self.counts, self.sizes, self.dispersion, self.design).deviance

    @cached_property
    def _poisson_deviance(self) -> np.ndarray:
        return fit_glm(self.counts, self.sizes, POISSON_DISPERSION, self.design).deviance


def negative_binomial_model(counts: np.ndarray, sizes: np.ndarray, design: Design, is_quasi: bool) -> NegativeBinomial:
    """Estimate the dispersions. No row may be all zero."""
    # Zeros that the model fits exactly, as when a state is absent from a whole group, say nothing of spread.
    is_used = (counts > 0) | (fit_glm(counts, sizes, PILOT_DISPERSION, design).means >= VANISHING_MEAN)
    informative = [design.among(used) for used in is_used]
    df = np.array([each.residual_df for each in informative])
    profiles = np.array([_profile(*row, sizes) for row in zip(counts, is_used, informative)])

    common = _best_dispersion(profiles.sum(axis=0, keepdims=True))[0]
    shared = fit_glm(counts, sizes, common, design)
    mean_deviance = np.where(df > 0, np.maximum(shared.deviance, 0) / np.maximum(df, 1), 0)
    variance, prior_df = squeeze(mean_deviance, df)
    if is_quasi:
        total_df = np.clip(df + prior_df, 1e-9, len(counts) * design.residual_df)
        is_below_poisson = (variance[:, None] * (1 + common * shared.means) < 1).any(axis=1)
        return NegativeBinomial(counts, sizes, design, common, Quasi(variance, total_df, is_below_poisson))

    # Each row's likelihood is joined by the mean one, which weighs more the more alike the rows are.
    weight = prior_df / design.residual_df
    dispersion = common if weight > 1e6 else _best_dispersion(profiles + weight * profiles.mean(axis=0))
    return NegativeBinomial(counts, sizes, design, dispersion)


def fit_glm(counts: np.ndarray, sizes: np.ndarray, dispersion: np.ndarray | float, design: Design) -> Glm:
    """Newton's method with step halving, on all rows at once. `sizes` may differ from row to row."""
    phi = np.broadcast_to(dispersion, len(counts))[:, None]
    offsets = np.broadcast_to(np.log(sizes), counts.shape)
    start = np.log(counts + 0.5) - offsets
    start_weights = (counts + 0.5) / (1 + phi * (counts + 0.5))
    log_means = offsets + start - linear_fit(start, design, start_weights).residuals

    deviance = _deviance(counts, _means(log_means), phi)
    active = np.arange(len(counts))
    for _ in range(MAX_STEPS):
        step, reached = _newton_step(counts[active], log_means[active], phi[active], deviance[active], design)
        gain = deviance[active] - reached
        log_means[active] += step
        deviance[active] = reached
        active = active[gain > TOLERANCE * (1 + reached)]
        if not len(active):
            break
    return Glm(_means(log_means), deviance, linear_fit(log_means - offsets, design).effect)


def _newton_step(
    counts: np.ndarray, log_means: np.ndarray, phi: np.ndarray, deviance: np.ndarray, design: Design
) -> tuple[np.ndarray, np.ndarray]:
    """A step in the log means that does not raise the deviance, and the deviance after it."""
    means = _means(log_means)
    curvature = means * (1 + phi * counts) / (1 + phi * means) ** 2
    working = (counts - means) / (1 + phi * means) / curvature
    step = working - linear_fit(working, design, curvature).residuals
    step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / LONGEST_STEP, 1)
    for _ in range(MAX_HALVINGS):
        reached = _deviance(counts, _means(log_means + step), phi)
        is_worse = reached > deviance + TOLERANCE * (1 + deviance)
        if not is_worse.any():
            break
        step[is_worse] /= 2
    return step, reached


def _means(log_means: np.ndarray) -> np.ndarray:
    return np.exp(log_means.clip(LOWEST_LOG_MEAN, HIGHEST_LOG_MEAN))


def _deviance(y: np.ndarray, mu: np.ndarray, phi: np.ndarray) -> np.ndarray:
    # The second logarithm is that of (1 + phi y) / (1 + phi mu), in a form that keeps its digits for a tiny phi.
    change = np.maximum(phi * (y - mu) / (1 + phi * mu), np.nextafter(-1, 0))
    return 2 * (special.xlogy(y, y / mu) - (y + 1 / phi) * np.log1p(change)).sum(axis=1)


def _profile(counts: np.ndarray, used: np.ndarray, design: Design, sizes: np.ndarray) -> np.ndarray:
    """One row's Cox-Reid adjusted log likelihood at each of the `DISPERSIONS`."""
    if design.residual_df < 1:
        return np.zeros(len(DISPERSIONS))
    phi = DISPERSIONS[:, None]
    y = np.tile(counts[used], (len(phi), 1))
    mu = fit_glm(y, sizes[used], DISPERSIONS, design).means
    gammas = special.gammaln(y + 1 / phi) - special.gammaln(1 / phi)
    likelihood = (gammas + y * np.log(phi * mu) - (y + 1 / phi) * np.log1p(phi * mu)).sum(axis=1)
    return likelihood - linear_fit(y, design, mu / (1 + phi * mu)).log_determinant / 2


def _best_dispersion(profiles: np.ndarray) -> np.ndarray:
    """Where a spline through each row of `profiles` peaks."""
    from scipy.interpolate import CubicSpline

    coarse = np.log(DISPERSIONS)
    fine = np.linspace(coarse[0], coarse[-1], 20_001)
    return np.exp(fine[CubicSpline(coarse, profiles, axis=1)(fine).argmax(axis=1)])
