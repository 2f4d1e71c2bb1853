"""Optimal transport between all pairs of distributions over the same states."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from pilot_dask.engine import ClientLike, Engine, engine_for
from pilot_dask.engine.blocks import in_memory
from pilot_dask.engine.pairs import Arrays, all_pairs
from pilot_dask.errors import InputError
from pilot_dask.kernels import transport
from pilot_dask.options import MAX_SAMPLES, MAX_STATES

MAX_SINKHORN_STEPS = 200_000
# Sinkhorn's iteration stops at the first error, and has failed if it ends above the second.
WANTED_ERROR, TOLERATED_ERROR = 1e-11, 1e-6
# Its scalings are logged, so no mass may be 0.
LEAST_MASS = 1e-30
# A share of the largest cost that is rounding.
ROUNDING = 1e-12
# Rough costs on one core, which only set the size of the tiles: for a pair, and for each entry of its cost matrix.
EMD_SECONDS, EMD_SECONDS_PER_ENTRY = 3e-7, 8e-9
SINKHORN_SECONDS, SINKHORN_SECONDS_PER_ENTRY = 1e-5, 2e-8


def pairwise_emd(proportions: Any, cost: Any, *, client: ClientLike = None) -> np.ndarray:
    r"""The exact earth mover's distance between all pairs of rows.

    .. math:: W_{ab} = \min_{T \ge 0} \sum_{ij} T_{ij} C_{ij}, \quad T 1 = p_a, \quad T^\top 1 = p_b

    This is the distance of PILOT (Joodaki et al. 2024).

    Parameters
    ----------
    proportions
        (L, K), non-negative. Each row is scaled to sum to 1.
    cost
        (K, K), the cost of moving a unit of mass from one state to another.

    Examples
    --------
    >>> pairwise_emd([[1, 0], [0.25, 0.75]], [[0, 2], [2, 0]]).tolist()
    [[0.0, 1.5], [1.5, 0.0]]
    """
    engine = engine_for(client)
    masses = as_masses(in_memory(proportions, engine), "proportions")
    cost = in_memory(cost, engine)
    if cost.shape != (masses.shape[1],) * 2:
        raise InputError(f"The proportions have {masses.shape[1]} states, but the cost has shape {cost.shape}.")
    if not np.isfinite(cost).all() or (cost < 0).any():
        raise InputError("The cost must be finite and non-negative.")
    # With a symmetric cost and a free stay, half of the pairs tell all.
    is_half_enough = max(np.abs(cost - cost.T).max(), cost.diagonal().max()) <= ROUNDING * cost.max()
    return emd(masses, None if is_half_enough else masses, cost, engine)


def as_masses(weights: np.ndarray, what: str) -> np.ndarray:
    if weights.ndim != 2 or not weights.size:
        raise InputError(f"The {what} must be a matrix of samples x states, not of shape {weights.shape}.")
    if len(weights) > MAX_SAMPLES or weights.shape[1] > MAX_STATES:
        raise InputError(
            f"The {what} have shape {weights.shape}; the limits are {MAX_SAMPLES:,} samples and {MAX_STATES:,} states."
        )
    totals = weights.sum(axis=1, keepdims=True)
    is_bad = (~np.isfinite(totals) | (totals <= 0) | (weights < 0)).any(axis=1)
    if is_bad.any():
        raise InputError(f"Row {is_bad.argmax()} of the {what} is negative, not finite or all zero.")
    return weights / totals


def emd(left: np.ndarray, right: np.ndarray | None, cost: np.ndarray, engine: Engine) -> np.ndarray:
    """Distances from `left` to `right`, or within `left`."""
    columns = None if right is None else {"masses": right}
    seconds = emd_seconds(len(cost))
    return all_pairs(
        _emd_tile, {"masses": left}, columns, cost, engine=engine, pair_seconds=seconds, prepare=_in_tour_order
    )


def emd_seconds(n_states: int) -> float:
    """About how long one pair takes on one core."""
    return EMD_SECONDS + EMD_SECONDS_PER_ENTRY * n_states**2


def optimal_plan(source: np.ndarray, target: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """(K, K): the mass that an optimal plan moves from each state of `source` to each of `target`."""
    basis = transport.first_basis(np.ascontiguousarray(cost, float))
    transport.solve(basis, source / source.sum(), target / target.sum())
    plan = np.zeros(cost.shape)
    for node in range(1, len(basis.parent)):
        row, column, mass = transport.arc.py_func(basis, node)
        plan[row, column] = mass
    return plan


def sinkhorn(
    left: np.ndarray, right: np.ndarray | None, cost: np.ndarray, entropy: float, relaxation: float, engine: Engine
) -> np.ndarray:
    """The Sinkhorn divergence; unbalanced when `relaxation` is finite. Both weights are shares of the top cost."""
    problem = _Entropic(cost / cost.max(), entropy, relaxation)
    columns = None if right is None else {"masses": right}
    seconds = SINKHORN_SECONDS + SINKHORN_SECONDS_PER_ENTRY * cost.size / entropy
    divergence = all_pairs(_sinkhorn_tile, {"masses": left}, columns, problem, engine=engine, pair_seconds=seconds)
    return divergence * cost.max()


class _Tour(NamedTuple):
    """Samples in an order that suits the solver, and the place of each original one in it."""

    masses: np.ndarray
    places: np.ndarray


def _in_tour_order(strip: Arrays) -> _Tour:
    """Each sample followed by the nearest one left, so that each problem starts near its optimum."""
    gaps = cdist(strip["masses"], strip["masses"], "cityblock")
    order = [0]
    while len(order) < len(gaps):
        gaps[:, order[-1]] = np.inf
        order.append(gaps[order[-1]].argmin())
    return _Tour(strip["masses"][order], np.argsort(order))


def _emd_tile(left: _Tour, right: _Tour, upper: bool, cost: np.ndarray) -> np.ndarray:
    tile = np.zeros((len(left.masses), len(right.masses)))
    transport.emd_tile(left.masses, right.masses, cost, upper, tile)
    if upper:
        tile = tile + tile.T
    return tile[np.ix_(left.places, right.places)]


@dataclass(frozen=True)
class _Entropic:
    """Transport with this weight of entropy, and this price of making or destroying mass."""

    cost: np.ndarray
    entropy: float
    relaxation: float

    def objective(self, source: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """From one distribution to several, at the scalings that POT finds."""
        log_u, log_v = self._log_scalings(source, targets)
        gibbs = np.exp(-self.cost / self.entropy)
        sent = np.exp(log_u) * (gibbs @ np.exp(log_v))
        received = np.exp(log_v) * (gibbs.T @ np.exp(log_u))
        value = self.entropy * (sent * (log_u - 1) + received * log_v).sum(axis=0)
        if np.isfinite(self.relaxation):
            imbalance = special.kl_div(sent, source[:, None]) + special.kl_div(received, targets.T)
            value += self.relaxation * imbalance.sum(axis=0)
        return value

    def to_themselves(self, masses: np.ndarray) -> np.ndarray:
        return np.array([self.objective(each, each[None])[0] for each in masses])

    def _log_scalings(self, source: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        os.environ.setdefault("POT_BACKEND_DISABLE_PYTORCH", "1")
        import ot

        _, log = ot.unbalanced.sinkhorn_knopp_unbalanced(
            source,
            targets.T,
            self.cost,
            self.entropy,
            self.relaxation,
            numItermax=MAX_SINKHORN_STEPS,
            stopThr=WANTED_ERROR,
            log=True,
        )
        has_converged = log["err"] and log["err"][-1] < TOLERATED_ERROR
        if not has_converged:
            raise InputError("Sinkhorn's iteration did not converge. Raise --regularization.")
        return log["logu"], log["logv"]


def _sinkhorn_tile(left: Arrays, right: Arrays, upper: bool, problem: _Entropic) -> np.ndarray:
    rows = np.maximum(left["masses"], LEAST_MASS)
    columns = np.maximum(right["masses"], LEAST_MASS)
    between = np.array([problem.objective(row, columns) for row in rows])
    return np.maximum(between - problem.to_themselves(rows)[:, None] / 2 - problem.to_themselves(columns) / 2, 0)
