"""Optimal transport between Gaussian mixtures, computing only the Bures costs that a plan uses."""

from typing import NamedTuple

import numpy as np

from pilot_dask.kernels import inlined, vector_kernel
from pilot_dask.kernels.nuclear import nuclear_norm
from pilot_dask.kernels.transport import arc, first_basis, solve, total_cost

# Rounding, as a share: of the largest eigenvalue, of the means' squared distance, and of the two traces.
ZERO_EIGENVALUE, NEGLIGIBLE_SHAPE, BOUND_ROUNDING = 1e-15, 1e-14, 1e-13


class Mixtures(NamedTuple):
    """Samples x components, of which each sample's first `n_present` have weight.

    `roots` are the covariances' symmetric square roots, and `spectra` their eigenvalues.
    """

    n_present: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray
    spectra: np.ndarray
    traces: np.ndarray


def prepare(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> Mixtures:
    # Within each sample, the components that have weight come first.
    order = np.arange(len(weights))[:, None], np.argsort(weights == 0, axis=1, kind="stable")
    is_present = weights[order] > 0
    values, vectors = np.linalg.eigh(covariances[order][is_present])
    spectra = np.zeros(means.shape)
    roots = np.zeros(covariances.shape)
    spectra[is_present] = np.sqrt(np.where(values > ZERO_EIGENVALUE * values[:, -1:], values, 0))
    roots[is_present] = (vectors * spectra[is_present][:, None]) @ vectors.mT
    return Mixtures(is_present.sum(axis=1), weights[order], means[order], roots, spectra, (spectra**2).sum(axis=2))


@inlined
def _squared_gap(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for at in range(len(x)):
        total += (x[at] - y[at]) ** 2
    return total


@vector_kernel
def squared_cost(left: Mixtures, i: int, a: int, right: Mixtures, j: int, b: int) -> float:
    """|m1 - m2|^2 + B^2 between component a of sample i and component b of sample j."""
    shift = _squared_gap(left.means[i, a], right.means[j, b])
    f, g = left.roots[i, a], right.roots[j, b]
    # B^2 lies between this and its half, which makes it exactly 0 for equal covariances.
    most = _squared_gap(f.reshape(-1), g.reshape(-1))
    if most <= NEGLIGIBLE_SHAPE * shift:
        return shift
    fidelity = nuclear_norm(np.dot(f, g), left.spectra[i, a, 0] * right.spectra[j, b, 0])
    squared_bures = left.traces[i, a] + right.traces[j, b] - 2 * fidelity
    return shift + min(max(squared_bures, most / 2), most)


@vector_kernel
def mixture_tile(left: Mixtures, right: Mixtures, upper: bool, is_squared: bool, distances: np.ndarray) -> None:
    """Start from lower bounds of the costs, solve, make the costs on the plan exact, and repeat until all are."""
    for i in range(len(distances)):
        for j in range(i + 1 if upper else 0, distances.shape[1]):
            n_left, n_right = left.n_present[i], right.n_present[j]
            # The simplex wants a square problem. Components without weight pad it, at no cost.
            k = max(n_left, n_right)
            cost = np.empty((k, k))
            is_exact = np.empty((k, k), np.bool_)
            # The inner products of all pairs of roots, as one product of matrices.
            inner = np.dot(left.roots[i, :n_left].reshape(n_left, -1), right.roots[j, :n_right].reshape(n_right, -1).T)
            for a in range(k):
                for b in range(k):
                    cost[a, b] = 0.0
                    is_exact[a, b] = a >= n_left or b >= n_right
                    if not is_exact[a, b]:
                        # B^2 is at least half the squared distance of the roots, and at least that of their spectra.
                        traces = left.traces[i, a] + right.traces[j, b]
                        bound = max(traces / 2 - inner[a, b], _squared_gap(left.spectra[i, a], right.spectra[j, b]))
                        bound = max(bound - BOUND_ROUNDING * traces, 0.0)
                        bound += _squared_gap(left.means[i, a], right.means[j, b])
                        cost[a, b] = bound if is_squared else np.sqrt(bound)
            is_settled = False
            while not is_settled:
                basis = first_basis(cost)
                solve(basis, left.weights[i, :k], right.weights[j, :k])
                is_settled = True
                for node in range(1, 2 * k):
                    a, b, flow = arc(basis, node)
                    if flow > 0 and not is_exact[a, b]:
                        exact = squared_cost(left, i, a, right, j, b)
                        cost[a, b] = exact if is_squared else np.sqrt(exact)
                        is_exact[a, b] = True
                        is_settled = False
                distances[i, j] = total_cost(basis, cost)
