"""Fitting one Gaussian mixture to rows in memory."""

import numpy as np

from pilot_dask.kernels.k_means import k_means
from pilot_dask.kernels.mixture import (
    Mixture,
    Sums,
    as_columns,
    expect,
    log_joint,
    maximise,
    sums_of_rows,
    weighted_sums,
    whitening,
)

MAX_STEPS = 100
# EM stops at this gain in the mean log-likelihood.
TOLERANCE = 1e-3
# How far a component lies below a row's best, in logs. From 21 on it has no share that counts. Beyond `REACH` it is no
# longer computed, until one that lay beyond `RIM` has come as close as `ALARM`: then the others may be coming too.
REACH, RIM, ALARM = 30.0, 24.0, 14.0
# With fewer components, or if more than this share of them are in reach, it is as quick to compute them all.
FEWEST_TO_SKIP, MOST_IN_REACH = 24, 0.2


def fit_mixture(x: np.ndarray, k: int, rng: np.random.Generator, ridge: float, strength: float) -> Mixture:
    """EM from k-means. The prior is the covariance within those first clusters; unused components weigh 0."""
    labels, centres = k_means(x, k, rng)
    sums = weighted_sums(x, labels == np.arange(k)[:, None], centres)
    _, _, scatters, _ = sums
    prior = scatters.sum(axis=0) / len(x)
    mixture = maximise(sums, centres, ridge, prior, strength)
    if k == 1:
        return mixture
    points = as_columns(x)
    reach: _Reach | None = None
    previous = -np.inf
    for _ in range(MAX_STEPS):
        in_reach = reach.expect(mixture) if reach else None
        if in_reach is None:
            joint = log_joint(points, mixture)
            reach = _reach_if_narrow(x, joint)
        sums = in_reach or expect(x, joint, mixture.means)
        mixture = maximise(sums, mixture.means, ridge, prior, strength)
        *_, log_likelihood = sums
        if abs(log_likelihood - previous) < TOLERANCE * len(x):
            break
        previous = log_likelihood
    return mixture


class _Reach:
    """The rows in reach of each component. EM moves the components so little that these serve for many steps."""

    def __init__(self, x: np.ndarray, gaps: np.ndarray) -> None:
        components, self.rows = np.nonzero(gaps < REACH)
        self.x = x
        self.is_on_rim = gaps[components, self.rows] > RIM
        self.ends = np.bincount(components, minlength=len(gaps)).cumsum()[:-1]

    def expect(self, mixture: Mixture) -> Sums | None:
        """As `mixture.expect`; None if the components have moved too far."""
        whiteners, constants = whitening(mixture.weights, mixture.covariances)
        by_component = np.split(self.rows, self.ends)
        logs = []
        for rows, mean, whitener, constant in zip(by_component, mixture.means, whiteners, constants):
            deviations = self.x.take(rows, axis=0)
            deviations -= mean.astype(deviations.dtype)
            white = deviations @ whitener.T.astype(deviations.dtype)
            logs.append(constant - np.einsum("ij,ij->i", white, white))
        joint = np.concatenate(logs)
        best = np.full(len(self.x), -np.inf)
        np.maximum.at(best, self.rows, joint)
        joint -= best[self.rows]
        if (joint[self.is_on_rim] > -ALARM).any():
            return None

        shares = np.exp(joint)
        totals = np.bincount(self.rows, shares)
        shares /= totals[self.rows]
        claims = zip(by_component, np.split(shares, self.ends))
        return sums_of_rows(self.x, claims, mixture.means, (best + np.log(totals)).sum())


def _reach_if_narrow(x: np.ndarray, joint: np.ndarray) -> _Reach | None:
    if len(joint) < FEWEST_TO_SKIP:
        return None
    gaps = joint.max(axis=0) - joint
    return _Reach(x, gaps) if (gaps < REACH).mean() < MOST_IN_REACH else None
