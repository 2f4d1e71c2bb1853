"""The sum of a small matrix's singular values, without finding them."""

import numpy as np

from pilot_dask.kernels import inlined, vector_kernel

# The trapezoid rule below errs by about exp(-pi^2 / STEP), and its tails by less.
STEP, TOP_NODE = 0.28, 7.0
NODES = np.exp(TOP_NODE - STEP * np.arange(144))
INVERSE_SQUARES = NODES**-2


@inlined
def _reflector(v: np.ndarray, last: int) -> tuple[float, float]:
    """Make `v[:last + 1]` Householder's vector onto its last entry. Gives its former |v|^2, and now 2 / |v|^2."""
    squares = 0.0
    for j in range(last + 1):
        squares += v[j] * v[j]
    norm = np.sqrt(squares) if v[last] > 0 else -np.sqrt(squares)
    v[last] += norm
    return squares, 1 / (norm * v[last]) if squares > 1e-200 else 0.0


@vector_kernel
def bidiagonal(matrix: np.ndarray, squares: np.ndarray) -> None:
    """Reflect the matrix, which is destroyed, to two diagonals. `squares` gets their entries' squares, alternating.

    A step's reflection of the columns is applied during the next step, so each row is visited once a step.
    """
    n = len(matrix)
    v, u, w, next_u, next_w = np.empty(n), np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    for j in range(n):
        u[j] = w[j] = 0.0
    for last in range(n - 1, -1, -1):
        for j in range(last + 1):
            v[j], next_w[j] = matrix[last, j] - u[last] * w[j], 0.0
        squares[2 * (n - 1 - last)], scale = _reflector(v, last)
        if not last:
            break
        for i in range(last):
            along, u_i = 0.0, u[i]
            for j in range(last + 1):
                along += (matrix[i, j] - u_i * w[j]) * v[j]
            along *= scale
            next_u[i] = end = matrix[i, last] - u_i * w[last] - along * v[last]
            for j in range(last):
                matrix[i, j] = value = matrix[i, j] - u_i * w[j] - along * v[j]
                next_w[j] += end * value
        end = next_u[last - 1]
        squares[2 * (n - last) - 1], scale = _reflector(next_u, last - 1)
        for j in range(last):
            u[j], w[j] = next_u[j], scale * (next_w[j] + (next_u[last - 1] - end) * matrix[last - 1, j])
    squares[2 * n - 1] = 0.0


@vector_kernel
def nuclear_norm(matrix: np.ndarray, least: float) -> float:
    """The sum of the singular values, of which none is under `least`. Destroys the matrix.

    That sum is 2 / pi times the integral over s > 0 of the sum of sigma^2 / (sigma^2 + s^2). For a bidiagonal matrix
    the integrand is a short recurrence, which runs for all nodes at once: several times faster than an SVD.
    """
    squares = np.empty(2 * len(matrix))
    bidiagonal(matrix, squares)
    total = fourth_powers = 0.0
    for at in range(len(squares)):
        total += squares[at]
    if total <= 0:
        return 0.0
    for at in range(len(squares) - 1):
        fourth_powers += squares[at] / total * (squares[at] + 2 * squares[at + 1]) / total

    # Far enough below the least singular value, the integrand is constant.
    reach = TOP_NODE - np.log(1e-15 * least**2 / total + 1e-300) / 3
    n_nodes = min(len(NODES), 16 * (1 + int(reach / STEP) // 16))
    # With w = 1 / s^2: the pivots of I + w B'B, what each hands to the next, and the derivatives of both by log w.
    carried, slope, integrand = np.empty(n_nodes), np.empty(n_nodes), np.empty(n_nodes)
    for node in range(n_nodes):
        carried[node] = slope[node] = integrand[node] = 0.0
    for i in range(len(matrix)):
        diagonal, coupling = squares[2 * i] / total, squares[2 * i + 1] / total
        for node in range(n_nodes):
            w, before = INVERSE_SQUARES[node], 1 + carried[node]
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
