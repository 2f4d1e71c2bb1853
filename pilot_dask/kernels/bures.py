"""Optimal transport between Gaussian mixtures, computing only the Bures costs that a plan uses."""

from typing import NamedTuple

import numpy as np

from pilot_dask.kernels import vector_kernel
from pilot_dask.kernels.transport import arc, first_basis, solve, total_cost

# The trapezoid rule below errs by about exp(-pi^2 / STEP), and its tails by less.
STEP, N_NODES, TOP_NODE = 0.3, 96, 5.0
# Squaring the matrix loses the singular values under about this share of the largest.
SQUARING_ERROR = 2e-8
WANTED_ERROR = 1e-9


class Mixtures(NamedTuple):
    """Samples x components. `roots` are the covariances' symmetric square roots, `spectra` their eigenvalues."""

    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray
    spectra: np.ndarray


def prepare(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> Mixtures:
    is_present = weights > 0
    values, vectors = np.linalg.eigh(np.where(is_present[..., None, None], covariances, 0))
    spectra = np.sqrt(np.where(values > 1e-15 * values[..., -1:], values, 0))
    roots = (vectors * spectra[..., None, :]) @ vectors.mT
    return Mixtures(np.ascontiguousarray(weights), np.where(is_present[..., None], means, 0), roots, spectra)


@vector_kernel
def trace_of_root(matrix: np.ndarray) -> float:
    """The sum of the square roots of a positive semi-definite matrix's eigenvalues. Destroys the matrix.

    That sum is the integral of log det(I + M / s^2) / pi over s > 0. Once M is tridiagonal, the determinant is a
    short recurrence, which runs for all nodes of the integral at once: several times faster than eigenvalues.
    """
    n = len(matrix)
    trace = 0.0
    for i in range(n):
        trace += matrix[i, i]
    if trace <= 0:
        return 0.0
    couplings, v, w = np.zeros(n), np.empty(n), np.empty(n)
    for last in range(n - 1, 0, -1):
        # Householder: reflect the last row's off-diagonal part onto its final entry.
        squares = 0.0
        for j in range(last):
            v[j] = matrix[last, j] / trace
            squares += v[j] * v[j]
        couplings[last] = squares
        if last == 1 or squares < 1e-100:
            continue
        norm = np.sqrt(squares) if v[last - 1] > 0 else -np.sqrt(squares)
        half = squares + v[last - 1] * norm
        v[last - 1] += norm
        along = 0.0
        for i in range(last):
            product = 0.0
            for j in range(last):
                product += matrix[i, j] * v[j]
            w[i] = product / half
            along += w[i] * v[i]
        for i in range(last):
            w[i] -= along / (2 * half) * v[i]
        for i in range(last):
            v_i, w_i = v[i], w[i]
            for j in range(last):
                matrix[i, j] -= v_i * w[j] + w_i * v[j]

    # The nodes are s = exp(u). Pivots are kept less one, so that small ones keep their digits.
    inverse, excess, growth = np.empty(N_NODES), np.zeros(N_NODES), np.zeros(N_NODES)
    logs = np.zeros(N_NODES)
    for node in range(N_NODES):
        inverse[node] = np.exp(-2 * (TOP_NODE - STEP * node))
    square_trace = 0.0
    for i in range(n):
        diagonal = matrix[i, i] / trace
        square_trace += diagonal**2 + 2 * couplings[i]
        for node in range(N_NODES):
            pivot = inverse[node] * (diagonal - couplings[i] * inverse[node] / (1 + excess[node]))
            excess[node] = pivot if pivot > 0 else 0.0
            growth[node] += excess[node] * (1 + growth[node])
        if i % 14 == 13 or i == n - 1:
            for node in range(N_NODES):
                logs[node] += np.log1p(growth[node])
                growth[node] = 0.0
    total = 0.0
    for node in range(N_NODES):
        total += logs[node] / np.sqrt(inverse[node])
    # The nodes beyond either end, summed in closed form.
    total += np.exp(-TOP_NODE) / np.expm1(STEP) - square_trace / 2 * np.exp(-3 * TOP_NODE) / np.expm1(3 * STEP)
    rise = (logs[-1] - logs[-2]) / -np.expm1(-STEP)
    total += (logs[-1] + rise) / np.sqrt(inverse[-1]) / np.expm1(STEP)
    return np.sqrt(trace) * total * STEP / np.pi


@vector_kernel
def squared_gap(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for at in range(len(x)):
        total += (x[at] - y[at]) ** 2
    return total


@vector_kernel
def squared_cost(left: Mixtures, i: int, a: int, right: Mixtures, j: int, b: int) -> float:
    """|m1 - m2|^2 + B^2 between component a of sample i and component b of sample j."""
    shift = squared_gap(left.means[i, a], right.means[j, b])
    f, g, p, q = left.roots[i, a], right.roots[j, b], left.spectra[i, a], right.spectra[j, b]
    # B^2 lies between this and its half, which makes it exactly 0 for equal covariances.
    most = squared_gap(f.reshape(-1), g.reshape(-1))
    if most <= 1e-14 * shift:
        return shift
    traces = 0.0
    for at in range(len(p)):
        traces += p[at] ** 2 + q[at] ** 2
    product = np.dot(f, g)
    # An eigenvalue s^2 that is off by 1e-16 of the largest moves its root by at most this.
    top = p[-1] * q[-1]
    error = len(p) * min(SQUARING_ERROR * top, 2e-16 * top**2 / (p[0] * q[0] + 1e-300)) + 2e-13 * traces
    if error < WANTED_ERROR * (shift + most / 2):
        fidelity = trace_of_root(np.dot(product, product.T))
    else:
        fidelity = np.linalg.svd(product)[1].sum()
    return shift + min(max(traces - 2 * fidelity, most / 2), most)


@vector_kernel
def mixture_tile(left: Mixtures, right: Mixtures, upper: bool, is_squared: bool) -> np.ndarray:
    """Start from lower bounds of the costs, solve, make the costs on the plan exact, and repeat until all are."""
    n_left, k, width = left.means.shape
    distances = np.zeros((n_left, len(right.weights)))
    cost, is_exact = np.empty((k, k)), np.empty((k, k), np.bool_)
    for i in range(n_left):
        for j in range(i + 1 if upper else 0, len(right.weights)):
            inner = np.dot(left.roots[i].reshape(k, width * width), right.roots[j].reshape(k, width * width).T)
            for a in range(k):
                for b in range(k):
                    p, q, traces = left.spectra[i, a], right.spectra[j, b], 0.0
                    for at in range(width):
                        traces += p[at] ** 2 + q[at] ** 2
                    bound = max(traces * (0.5 - 1e-13) - inner[a, b], squared_gap(p, q) - 1e-13 * traces, 0.0)
                    bound += squared_gap(left.means[i, a], right.means[j, b])
                    is_absent = left.weights[i, a] == 0 or right.weights[j, b] == 0
                    cost[a, b], is_exact[a, b] = (
                        0.0 if is_absent else bound if is_squared else np.sqrt(bound),
                        is_absent,
                    )
            is_settled = False
            while not is_settled:
                basis, is_settled = first_basis(cost), True
                solve(basis, left.weights[i], right.weights[j])
                for node in range(1, 2 * k):
                    a, b, flow = arc(basis, node)
                    if flow > 0 and not is_exact[a, b]:
                        exact = squared_cost(left, i, a, right, j, b)
                        cost[a, b], is_exact[a, b], is_settled = exact if is_squared else np.sqrt(exact), True, False
                distances[i, j] = total_cost(basis, cost)
    return distances
