"""Fitting the nodes of an elastic tree to points in the plane."""

import numpy as np

from pilot_dask.kernels import kernel

MAX_STEPS = 10
TOLERANCE = 0.01


@kernel
def fit_nodes(
    x: np.ndarray, y: np.ndarray, nodes: np.ndarray, edges: np.ndarray, stretch: float, bend: float
) -> tuple[np.ndarray, float]:
    """Alternate between assigning points to nodes and moving the nodes. Returns the nodes and their energy.

    The energy is the mean squared distance to the nearest node, plus `stretch` times each edge's squared length,
    plus `bend` times each inner node's squared distance from the mean of its neighbours.
    """
    n, m = len(x), len(nodes)
    elastic, degree = np.zeros((m, m)), np.zeros(m)
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        degree[a] += 1
        degree[b] += 1
        elastic[a, b] = elastic[b, a] = -stretch
    star = np.zeros((m, m))
    for a in range(m):
        for b in range(m):
            star[a, b] = 1.0 if a == b else -(elastic[a, b] != 0) / degree[a]
    for a in range(m):
        elastic[a, a] += stretch * degree[a]
        for b in range(m):
            if degree[a] > 1 and star[a, b] != 0:
                for c in range(m):
                    elastic[b, c] += bend * star[a, b] * star[a, c]

    nodes = nodes.copy()
    nearest, squared, system = np.empty(n, np.int64), np.empty(n), np.empty((m, m + 2))
    change = np.inf
    for step in range(MAX_STEPS + 1):
        for i in range(n):
            squared[i] = np.inf
        for a in range(m):
            node_x, node_y = nodes[a, 0], nodes[a, 1]
            for i in range(n):
                distance = (x[i] - node_x) ** 2 + (y[i] - node_y) ** 2
                is_nearer = distance < squared[i]
                nearest[i] = a if is_nearer else nearest[i]
                squared[i] = distance if is_nearer else squared[i]
        if change < TOLERANCE**2 or step == MAX_STEPS:
            break

        for a in range(m):
            for b in range(m + 2):
                system[a, b] = n * elastic[a, b] if b < m else 0.0
        for i in range(n):
            system[nearest[i], nearest[i]] += 1
            system[nearest[i], m] += x[i]
            system[nearest[i], m + 1] += y[i]
        # The system is positive definite and tiny, so it needs no pivoting and no library call.
        for a in range(m):
            for b in range(m):
                factor = system[b, a] / system[a, a]
                if b != a and factor != 0:
                    for c in range(a, m + 2):
                        system[b, c] -= factor * system[a, c]
        change = 0.0
        for a in range(m):
            new_x, new_y = system[a, m] / system[a, a], system[a, m + 1] / system[a, a]
            moved = (new_x - nodes[a, 0]) ** 2 + (new_y - nodes[a, 1]) ** 2
            change = max(change, moved / (new_x**2 + new_y**2 + 1e-300))
            nodes[a, 0], nodes[a, 1] = new_x, new_y

    energy = 0.0
    for i in range(n):
        energy += squared[i] / n
    for a in range(m):
        for b in range(m):
            energy += elastic[a, b] * (nodes[a, 0] * nodes[b, 0] + nodes[a, 1] * nodes[b, 1])
    return nodes, energy
