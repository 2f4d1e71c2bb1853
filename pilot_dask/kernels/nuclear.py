"""The sum of a small matrix's singular values, without finding them."""

import numpy as np

from pilot_dask.kernels import inlined, vector_kernel

# The trapezoid rule below errs by about exp(-pi^2 / STEP), and its tails by less.
STEP, TOP_NODE = 0.28, 7.0
NODES = np.exp(TOP_NODE - STEP * np.arange(144))
INVERSE_SQUARES = NODES**-2
# Nodes are taken in whole vectors of this many.
NODES_AT_ONCE = 16


@inlined
def _reflector(v: np.ndarray, last: int) -> tuple[float, float]:
    """Make `v[:last + 1]` Householder's vector onto its last entry. Gives its former |v|^2, and now 2 / |v|^2."""
    squares = 0.0
    for j in range(last + 1):
        squares += v[j] * v[j]
    norm = np.sqrt(squares) if v[last] > 0 else -np.sqrt(squares)
    v[last] += norm
    # A vector of zeros needs no reflection.
    scale = 1 / (norm * v[last]) if squares > 1e-200 else 0.0
    return squares, scale


@vector_kernel
def bidiagonal(matrix: np.ndarray, squares: np.ndarray) -> None:
    """Reflect the matrix, which is destroyed, to two diagonals. `squares` gets their entries' squares, alternating.

    A step's reflection of the columns is applied during the next step, so each row is visited once a step.
    """
    n = len(matrix)
    # v reflects the rows. The reflection of the columns that is still owed subtracts the outer product of u and w.
    v = np.empty(n)
    u, w = np.empty(n), np.empty(n)
    next_u, next_w = np.empty(n), np.empty(n)
    for j in range(n):
        u[j] = w[j] = 0.0
    for last in range(n - 1, -1, -1):
        # Row `last`, brought up to date, is reflected onto its last entry.
        for j in range(last + 1):
            v[j] = matrix[last, j] - u[last] * w[j]
            next_w[j] = 0.0
        squares[2 * (n - 1 - last)], scale = _reflector(v, last)
        if not last:
            break
        # Each other row gets both reflections. The column `last` that results is gathered in `next_u`.
        for i in range(last):
            along = 0.0
            u_i = u[i]
            for j in range(last + 1):
                along += (matrix[i, j] - u_i * w[j]) * v[j]
            along *= scale
            next_u[i] = end = matrix[i, last] - u_i * w[last] - along * v[last]
            for j in range(last):
                matrix[i, j] = value = matrix[i, j] - u_i * w[j] - along * v[j]
                next_w[j] += end * value
        # That column is reflected in turn. This changes only its last entry, for which `next_w` is corrected.
        end = next_u[last - 1]
        squares[2 * (n - last) - 1], scale = _reflector(next_u, last - 1)
        for j in range(last):
            u[j] = next_u[j]
            w[j] = scale * (next_w[j] + (next_u[last - 1] - end) * matrix[last - 1, j])
    squares[2 * n - 1] = 0.0


@vector_kernel
def nuclear_norm(matrix: np.ndarray, least: float) -> float:
    """The sum of the singular values, of which none is under `least`. Destroys the matrix.

    That sum is 2 / pi times the integral over s > 0 of the sum of sigma^2 / (sigma^2 + s^2). For a bidiagonal matrix
    the integrand is a short recurrence, which runs for all nodes at once: several times faster than an SVD.
    """
    squares = np.empty(2 * len(matrix))
    bidiagonal(matrix, squares)
    # The sums of sigma^2, to which the matrix is then scaled, and of sigma^4.
    total = fourth_powers = 0.0
    for at in range(len(squares)):
        total += squares[at]
    if total <= 0:
        return 0.0
    for at in range(len(squares) - 1):
        fourth_powers += squares[at] / total * (squares[at] + 2 * squares[at + 1]) / total

    # Far enough below the least singular value, the integrand is constant.
    reach = TOP_NODE - np.log(1e-15 * least**2 / total + 1e-300) / 3
    n_nodes = min(len(NODES), NODES_AT_ONCE * (1 + int(reach / STEP) // NODES_AT_ONCE))
    # With w = 1 / s^2: the pivots of I + w B'B, what each hands to the next, and the derivatives of both by log w.
    carried, slope, integrand = np.empty(n_nodes), np.empty(n_nodes), np.empty(n_nodes)
    for node in range(n_nodes):
        carried[node] = slope[node] = integrand[node] = 0.0
    for i in range(len(matrix)):
        diagonal, coupling = squares[2 * i] / total, squares[2 * i + 1] / total
        for node in range(n_nodes):
            w = INVERSE_SQUARES[node]
            before = 1 + carried[node]
            inverse = 1 / (w * diagonal + before)
            integrand[node] += (w * diagonal + slope[node]) * inverse
            carried[node] = w * coupling * inverse * before
            slope[node] = inverse * (carried[node] * (before - slope[node]) + w * coupling * slope[node])
    # The nodes beyond either end are summed in closed form.
    integral = (1 / NODES[0] + integrand[n_nodes - 1] * NODES[n_nodes - 1]) / np.expm1(STEP)
    integral -= fourth_powers / NODES[0] ** 3 / np.expm1(3 * STEP)
    for node in range(n_nodes):
        integral += integrand[node] * NODES[node]
    return np.sqrt(total) * integral * STEP * 2 / np.pi
