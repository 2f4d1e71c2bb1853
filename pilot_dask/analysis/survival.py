"""Kaplan-Meier curves, log-rank tests and Cox models. The tests run on many permutations at once.

In every array of more than one axis, the patients (or the events) run along the second, after the permutations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse, special

from pilot_dask.analysis.design import shuffles_within, standardised
from pilot_dask.analysis.p_values import LEAST_P, Z_95

# With fewer patients or events the chi-squared p-values are too small, so permutations give them.
FEWEST_PATIENTS, FEWEST_EVENTS, PERMUTATIONS = 20, 10, 999
MAX_BATCH_SIZE = 2**21
MAX_STEPS, MAX_HALVINGS, LONGEST_STEP, TOLERANCE = 60, 12, 3, 1e-9
# Permutations are fitted less finely, since those that separate the patients converge slowly.
ROUGH_TOLERANCE, TIE = 1e-4, 1e-3
# A standardised coefficient with a larger error than this has run off to infinity.
LARGEST_ERROR = 100


@dataclass(frozen=True)
class FollowUp:
    """For each patient, how long they were followed, and whether that ended in the event."""

    time: np.ndarray
    event: np.ndarray

    @property
    def is_small(self) -> bool:
        return len(self.time) < FEWEST_PATIENTS or self.event.sum() < FEWEST_EVENTS

    def among(self, is_kept: np.ndarray) -> "FollowUp":
        return FollowUp(self.time[is_kept], self.event[is_kept])

    def at_risk(self, values: np.ndarray) -> np.ndarray:
        """For each event, in order of time, the sum of the values of those still at risk."""
        from_the_end = values[:, self._order[::-1]].cumsum(axis=1)[:, ::-1]
        return from_the_end[:, np.searchsorted(self.time[self._order], self.event_times)]

    def at_risk_by_efron(self, values: np.ndarray) -> np.ndarray:
        """The same, but tied events leave each other's risk sets a share at a time."""
        by_time, share_gone = self._ties
        return self.at_risk(values) - _apply(share_gone, _apply(by_time, values))

    def while_at_risk(self, values: np.ndarray) -> np.ndarray:
        """For each patient, the sum of the values of the events at which they were at risk, by Efron's rule."""
        by_time, share_gone = self._ties
        running = np.concatenate([np.zeros_like(values[:, :1]), values.cumsum(axis=1)], axis=1)
        so_far = running[:, np.searchsorted(self.event_times, self.time, "right")]
        return so_far - _apply(by_time.T, _apply(share_gone.T, values))

    @cached_property
    def event_times(self) -> np.ndarray:
        return np.sort(self.time[self.event])

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.time, kind="stable")

    @cached_property
    def _ties(self) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
        """Distinct times x patients: who had the event then. Events x times: the share of those already gone."""
        times, first, which, n_tied = np.unique(
            self.event_times, return_index=True, return_inverse=True, return_counts=True
        )
        patients = np.flatnonzero(self.event)
        places = np.searchsorted(times, self.time[patients]), patients
        by_time = sparse.csr_matrix((np.ones(len(patients)), places), (len(times), len(self.time)))
        events = np.arange(len(which))
        shares = (events - first[which]) / n_tied[which]
        return by_time, sparse.csr_matrix((shares, (events, which)), (len(events), len(times)))


@dataclass(frozen=True)
class ChiSquared:
    statistic: float
    df: int
    p: float


@dataclass(frozen=True)
class HazardRatio:
    """With its 95% Wald interval, and what it is without the one patient who adds most to it.

    Where one group has no event, or has them all first, the ratio is 0 or infinite and its interval says nothing.
    """

    hazard_ratio: float
    low: float
    high: float
    hazard_ratio_without_one: float


@dataclass(frozen=True)
class _CoxFit:
    """For each design of a stack, in standardised columns."""

    log_likelihood: np.ndarray
    coefficients: np.ndarray
    risks: np.ndarray
    totals: np.ndarray


def kaplan_meier(follow_up: FollowUp) -> pd.DataFrame:
    """One row for each time of an event or censoring, with Greenwood's error and 95% limits on the log scale."""
    times, which, n_leaving = np.unique(follow_up.time, return_inverse=True, return_counts=True)
    n_events = np.bincount(which, follow_up.event).astype(int)
    n_at_risk = n_leaving[::-1].cumsum()[::-1]
    surviving = (1 - n_events / n_at_risk).cumprod()
    log_error = np.sqrt((n_events / (n_at_risk * np.maximum(n_at_risk - n_events, 1))).cumsum())
    reach = np.exp(Z_95 * log_error)
    return pd.DataFrame(
        {
            "time": times,
            "n_at_risk": n_at_risk,
            "n_events": n_events,
            "n_censored": n_leaving - n_events,
            "survival": surviving,
            "standard_error": surviving * log_error,
            "low": surviving / reach,
            "high": np.minimum(surviving * reach, 1),
        }
    )


def log_rank(follow_up: FollowUp, groups: np.ndarray, strata: np.ndarray, seed: int) -> ChiSquared:
    """`groups` and `strata` are codes from 0. Groups are compared within each stratum."""
    members = np.eye(groups.max() + 1)[groups]
    in_strata = [strata == stratum for stratum in np.unique(strata[follow_up.event])]

    def statistics_and_dfs(orders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [_log_rank_sums(follow_up.among(is_in), members[orders[:, is_in]]) for is_in in in_strata]
        excess, variance = (np.sum(each, axis=0) for each in zip(*parts))
        # The groups' excesses sum to 0, so the variance is singular.
        values, vectors = np.linalg.eigh(variance)
        is_real = values > TOLERANCE
        squares = (excess[:, None] @ vectors)[:, 0] ** 2 / np.maximum(values, TOLERANCE)
        return squares.sum(axis=1, where=is_real), is_real.sum(axis=1)

    [statistic], [df] = statistics_and_dfs(np.arange(len(groups))[None])
    return _chi_squared(statistic, df, follow_up, lambda orders: statistics_and_dfs(orders)[0], strata, seed)


def _log_rank_sums(follow_up: FollowUp, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's observed less its expected events, and their covariance."""
    at_risk = follow_up.at_risk(members)
    n_at_risk = at_risk[0].sum(axis=1)
    shares = at_risk / n_at_risk[:, None]
    excess = follow_up.event @ members - shares.sum(axis=1)

    # Tied events are drawn without replacement, so they vary less.
    _, which, n_tied = np.unique(follow_up.event_times, return_inverse=True, return_counts=True)
    spread = (n_at_risk - n_tied[which]) / np.maximum(n_at_risk - 1, 1)
    diagonal = (spread @ shares)[:, None] * np.eye(members.shape[2])
    return excess, diagonal - (shares.mT * spread) @ shares


def cox_test(follow_up: FollowUp, tested: np.ndarray, nuisance: np.ndarray, seed: int) -> ChiSquared:
    """The likelihood ratio of the `tested` columns, given the `nuisance`."""
    tested, nuisance = standardised(tested), standardised(nuisance)
    null = _fit_cox(follow_up, nuisance[None]).log_likelihood

    def statistics(orders: np.ndarray) -> np.ndarray:
        held = np.broadcast_to(nuisance, (len(orders), *nuisance.shape))
        tolerance = TOLERANCE if len(orders) == 1 else ROUGH_TOLERANCE
        full = _fit_cox(follow_up, np.concatenate([held, tested[orders]], axis=2), tolerance)
        return np.maximum(2 * (full.log_likelihood - null), 0)

    [statistic] = statistics(np.arange(len(tested))[None])
    return _chi_squared(statistic, tested.shape[1], follow_up, statistics, np.zeros(len(tested)), seed)


def hazard_ratio(follow_up: FollowUp, columns: np.ndarray) -> HazardRatio:
    """For one unit of the last of these columns, given the others."""
    x = standardised(columns)[None]
    unit = 1 / columns[:, -1].std()
    fit = _fit_cox(follow_up, x)
    means = _mean_at_risk(follow_up, x, fit)
    covariance = np.linalg.inv(_score_and_information(follow_up, x, fit)[1])[0]
    effect = fit.coefficients[0, -1]
    error = np.sqrt(abs(covariance[-1, -1]))
    if error > LARGEST_ERROR:
        limit = np.inf if effect > 0 else 0.0
        return HazardRatio(limit, 0.0, np.inf, limit)

    # Each patient's part in the score says about how far they pull the coefficient.
    at_own_time = means[0, np.searchsorted(follow_up.event_times, follow_up.time).clip(max=means.shape[1] - 1)]
    exposure = follow_up.while_at_risk(1 / fit.totals)[0, :, None]
    exposed_means = follow_up.while_at_risk(means / fit.totals[..., None])[0]
    observed = np.where(follow_up.event[:, None], x[0] - at_own_time, 0)
    scores = observed - fit.risks[0, :, None] * (x[0] * exposure - exposed_means)
    is_kept = np.arange(len(columns)) != np.argmax(np.sign(effect) * scores @ covariance[-1])
    without_one = 0.0
    if follow_up.event[is_kept].any():
        without_one = _fit_cox(follow_up.among(is_kept), x[:, is_kept]).coefficients[0, -1]

    logs = unit * np.array([effect, effect - Z_95 * error, effect + Z_95 * error, without_one])
    return HazardRatio(*np.exp(logs.clip(-700, 700)).tolist())


def _chi_squared(
    statistic: float,
    df: int,
    follow_up: FollowUp,
    statistics_under: Callable[[np.ndarray], np.ndarray],
    strata: np.ndarray,
    seed: int,
) -> ChiSquared:
    if not df:
        return ChiSquared(0.0, 0, 1.0)
    if not follow_up.is_small:
        return ChiSquared(float(statistic), int(df), max(float(special.chdtrc(df, statistic)), LEAST_P))

    rng = np.random.default_rng(seed)
    batch = max(MAX_BATCH_SIZE // (len(strata) * (df + 1)), 1)
    n_reached = 0
    for done in range(0, PERMUTATIONS, batch):
        orders = shuffles_within(strata, min(batch, PERMUTATIONS - done), rng)
        n_reached += int((statistics_under(orders) >= statistic - TIE).sum())
    return ChiSquared(float(statistic), int(df), (1 + n_reached) / (1 + PERMUTATIONS))


def _fit_cox(follow_up: FollowUp, x: np.ndarray, tolerance: float = TOLERANCE) -> _CoxFit:
    """Newton's method with step halving, on a stack of designs."""
    fit = _evaluate(follow_up, x, np.zeros((len(x), x.shape[2])))
    if not x.shape[2]:
        return fit
    for _ in range(MAX_STEPS):
        score, information = _score_and_information(follow_up, x, fit)
        step = np.linalg.solve(information, score)[..., 0]
        step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / LONGEST_STEP, 1)
        before = fit
        for halving in range(1, MAX_HALVINGS + 2):
            fit = _evaluate(follow_up, x, before.coefficients + step)
            is_worse = fit.log_likelihood < before.log_likelihood - TOLERANCE
            if not is_worse.any():
                break
            # A step that no halving mends is not taken.
            step[is_worse] *= 0.5 if halving < MAX_HALVINGS else 0
        if (fit.log_likelihood - before.log_likelihood).max() < tolerance:
            break
    return fit


def _evaluate(follow_up: FollowUp, x: np.ndarray, coefficients: np.ndarray) -> _CoxFit:
    log_risks = (x @ coefficients[..., None])[..., 0]
    # Only ratios of risks matter, so the largest is made 1, and none vanishes.
    log_risks = np.maximum(log_risks - log_risks.max(axis=1, keepdims=True), -600)
    risks = np.exp(log_risks)
    totals = follow_up.at_risk_by_efron(risks)
    return _CoxFit(log_risks @ follow_up.event - np.log(totals).sum(axis=1), coefficients, risks, totals)


def _mean_at_risk(follow_up: FollowUp, x: np.ndarray, fit: _CoxFit) -> np.ndarray:
    """At each event, the columns' means among those at risk, weighted by their risks."""
    return follow_up.at_risk_by_efron(fit.risks[..., None] * x) / fit.totals[..., None]


def _score_and_information(follow_up: FollowUp, x: np.ndarray, fit: _CoxFit) -> tuple[np.ndarray, np.ndarray]:
    expected_events = fit.risks * follow_up.while_at_risk(1 / fit.totals)
    means = _mean_at_risk(follow_up, x, fit)
    score = x.mT @ (follow_up.event - expected_events)[..., None]
    information = (x.mT * expected_events[:, None]) @ x - means.mT @ means
    return score, information + TOLERANCE * np.eye(x.shape[2])


def _apply(matrix: sparse.spmatrix, values: np.ndarray) -> np.ndarray:
    """The product along the second axis of the values."""
    moved = values.swapaxes(0, 1)
    product = matrix @ moved.reshape(len(moved), -1)
    return product.reshape(len(product), *moved.shape[1:]).swapaxes(0, 1)
