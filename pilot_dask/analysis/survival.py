"""Kaplan-Meier curves, log-rank tests and Cox models. The tests run on many permutations at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from pilot_dask.analysis.design import shuffles_within

# With fewer patients or events the chi-squared p-values are too small, so permutations give them.
FEWEST_PATIENTS, FEWEST_EVENTS, PERMUTATIONS = 20, 10, 999
MAX_STEPS = 60


@dataclass(frozen=True)
class FollowUp:
    time: np.ndarray
    event: np.ndarray

    @property
    def is_small(self) -> bool:
        return len(self.time) < FEWEST_PATIENTS or self.event.sum() < FEWEST_EVENTS

    @cached_property
    def risk_sets(self) -> np.ndarray:
        """Events x patients. By Efron's rule, tied events leave each other's risk sets a share at a time."""
        times = np.sort(self.time[self.event])
        first, after = np.searchsorted(times, times), np.searchsorted(times, times, "right")
        share = ((np.arange(len(times)) - first) / (after - first))[:, None]
        return (self.time >= times[:, None]) - share * ((self.time == times[:, None]) & self.event)


def kaplan_meier(follow_up: FollowUp) -> pd.DataFrame:
    """One row for each time of an event or censoring, with Greenwood's error and 95% limits on the log scale."""
    times, which, leaving = np.unique(follow_up.time, return_inverse=True, return_counts=True)
    events, at_risk = np.bincount(which, follow_up.event).astype(int), leaving[::-1].cumsum()[::-1]
    alive = (1 - events / at_risk).cumprod()
    error = np.sqrt((events / (at_risk * np.maximum(at_risk - events, 1))).cumsum())
    reach = np.exp(special.ndtri(0.975) * error)
    counts = {"time": times, "n_at_risk": at_risk, "n_events": events, "n_censored": leaving - events}
    limits = {"standard_error": alive * error, "low": alive / reach, "high": np.minimum(alive * reach, 1)}
    return pd.DataFrame({**counts, "survival": alive, **limits})


def log_rank(follow_up: FollowUp, groups: np.ndarray, strata: np.ndarray, seed: int) -> dict[str, float]:
    """`groups` and `strata` are codes from 0. Groups are compared within each stratum."""
    stratum, time = np.unique(np.column_stack([strata, follow_up.time])[follow_up.event], axis=0).T[:, :, None]
    at_risk = ((strata == stratum) & (follow_up.time >= time)).astype(float)
    n, d = at_risk.sum(axis=1), (at_risk * (follow_up.time == time)) @ follow_up.event
    surprise, spread = follow_up.event - (d / n) @ at_risk, d * (n - d) / np.maximum(n - 1, 1)
    members = np.eye(groups.max() + 1)[groups]

    def evaluate(orders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares, score = at_risk @ members[orders] / n[:, None], surprise @ members[orders]
        variance = (spread @ shares)[:, None] * np.eye(len(members.T)) - (shares.mT * spread) @ shares
        values, vectors = np.linalg.eigh(variance)
        is_real = values > 1e-9
        terms = (score[:, None] @ vectors)[:, 0] ** 2 * is_real / np.maximum(values, 1e-9)
        return terms.sum(axis=1), is_real.sum(axis=1)

    [statistic], [df] = evaluate(np.arange(len(groups))[None])
    return _tested(statistic, df, follow_up, lambda orders: evaluate(orders)[0], strata, seed)


def cox(follow_up: FollowUp, tested: np.ndarray, nuisance: np.ndarray, seed: int) -> dict[str, float]:
    """The likelihood ratio of the `tested` columns, given the `nuisance`; with a hazard ratio if there is one."""
    null = _fit_cox(follow_up, nuisance[None])[0][0]

    def fit(orders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        held = np.broadcast_to(nuisance, (len(orders), *nuisance.shape))
        likelihood, coefficients = _fit_cox(follow_up, np.concatenate([held, tested[orders]], axis=2))
        return np.maximum(2 * (likelihood - null), 0), coefficients[:, -1]

    [statistic], [effect] = fit(np.arange(len(tested))[None])
    test = _tested(statistic, tested.shape[1], follow_up, lambda orders: fit(orders)[0], np.zeros(len(tested)), seed)
    return test | {"hazard_ratio": float(np.exp(np.clip(effect, -700, 700))) if tested.shape[1] == 1 else np.nan}


def _tested(
    statistic: float,
    df: int,
    follow_up: FollowUp,
    under: Callable[[np.ndarray], np.ndarray],
    strata: np.ndarray,
    seed: int,
) -> dict[str, float]:
    p = special.chdtrc(df, statistic) if df else 1.0
    if follow_up.is_small:
        orders = shuffles_within(strata, PERMUTATIONS, np.random.default_rng(seed))
        p = (1 + (under(orders) >= statistic - 1e-6).sum()) / (1 + PERMUTATIONS)
    return {"statistic": float(statistic), "df": int(df), "p": max(float(p), np.finfo(float).tiny)}


def _fit_cox(follow_up: FollowUp, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method on a stack of designs. Returns the partial log likelihoods and the coefficients."""
    risk_sets, scale = follow_up.risk_sets, x.std(axis=1, keepdims=True)
    x = (x - x.mean(axis=1, keepdims=True)) / scale

    def evaluate(beta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        log_risk = (x @ beta[..., None])[..., 0]
        log_risk = np.maximum(log_risk - log_risk.max(axis=1, keepdims=True), -600)
        risk = np.exp(log_risk)
        totals = risk @ risk_sets.T
        return log_risk @ follow_up.event - np.log(totals).sum(axis=1), risk, totals

    beta = np.zeros((len(x), x.shape[2]))
    likelihood, risk, totals = evaluate(beta)
    for _ in range(MAX_STEPS if x.shape[2] else 0):
        expected = risk * ((1 / totals) @ risk_sets)
        means = risk_sets @ (risk[..., None] * x) / totals[..., None]
        information = (x.mT * expected[:, None]) @ x - means.mT @ means + 1e-9 * np.eye(x.shape[2])
        step = np.linalg.solve(information, x.mT @ (follow_up.event - expected)[..., None])[..., 0]
        step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / 3, 1)
        for _ in range(12):
            is_worse = evaluate(beta + step)[0] < likelihood - 1e-10
            if not is_worse.any():
                break
            step[is_worse] /= 2
        beta, before = beta + step * ~is_worse[:, None], likelihood
        likelihood, risk, totals = evaluate(beta)
        if (likelihood - before).max() < 1e-9:
            break
    return likelihood, beta / scale[:, 0]
