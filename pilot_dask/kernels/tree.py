"""Fitting the nodes of an elastic tree to points in the plane."""

import numpy as np

from pilot_dask.kernels import inlined, kernel

MAX_STEPS = 10
# The fit ends once no node moves by more than this share of its distance from the centre.
TOLERANCE = 0.01
# Stands in for that distance, for a node at the centre.
TINY = 1e-300


@kernel
def fit_nodes(
    x: np.ndarray, y: np.ndarray, nodes: np.ndarray, edges: np.ndarray, stretch: float, bend: float
) -> tuple[np.ndarray, float]:
    """Alternate between assigning points to nodes and moving the nodes. Returns the nodes and their energy.

    The energy is the mean squared distance to the nearest node, plus `stretch` times each edge's squared length,
    plus `bend` times each inner node's squared distance from the mean of its neighbours.
    """
    elastic = _elastic_matrix(len(nodes), edges, stretch, bend)
    nodes = nodes.copy()
    nearest = np.empty(len(x), np.int64)
    squared = np.empty(len(x))
    _assign(x, y, nodes, nearest, squared)
    for _ in range(MAX_STEPS):
        change = _move(x, y, nodes, nearest, elastic)
        _assign(x, y, nodes, nearest, squared)
        if change < TOLERANCE**2:
            break

    energy = 0.0
    for i in range(len(x)):
        energy += squared[i] / len(x)
    for a in range(len(nodes)):
        for b in range(len(nodes)):
            energy += elastic[a, b] * (nodes[a, 0] * nodes[b, 0] + nodes[a, 1] * nodes[b, 1])
    return nodes, energy


@inlined
def _elastic_matrix(n_nodes: int, edges: np.ndarray, stretch: float, bend: float) -> np.ndarray:
    """The stretching and bending energy, as a quadratic form in the nodes."""
    elastic = np.zeros((n_nodes, n_nodes))
    degree = np.zeros(n_nodes)
    for edge in range(len(edges)):
        degree[edges[edge, 0]] += 1
        degree[edges[edge, 1]] += 1

    # Row a of `star` takes the mean of a's neighbours from a.
    star = np.zeros((n_nodes, n_nodes))
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        elastic[a, b] = elastic[b, a] = -stretch
        star[a, a] = star[b, b] = 1.0
        star[a, b] = -1 / degree[a]
        star[b, a] = -1 / degree[b]
    for a in range(n_nodes):
        elastic[a, a] += stretch * degree[a]
        for b in range(n_nodes):
            if degree[a] > 1 and star[a, b] != 0:
                for c in range(n_nodes):
                    elastic[b, c] += bend * star[a, b] * star[a, c]
    return elastic


@inlined
def _assign(x: np.ndarray, y: np.ndarray, nodes: np.ndarray, nearest: np.ndarray, squared: np.ndarray) -> None:
    """Fill in each point's nearest node and squared distance to it. The inner loop has no branch, so it vectorises."""
    for i in range(len(x)):
        squared[i] = np.inf
    for a in range(len(nodes)):
        node_x, node_y = nodes[a, 0], nodes[a, 1]
        for i in range(len(x)):
            distance = (x[i] - node_x) ** 2 + (y[i] - node_y) ** 2
            is_nearer = distance < squared[i]
            nearest[i] = a if is_nearer else nearest[i]
            squared[i] = distance if is_nearer else squared[i]


@inlined
def _move(x: np.ndarray, y: np.ndarray, nodes: np.ndarray, nearest: np.ndarray, elastic: np.ndarray) -> float:
    """Put the nodes where the energy is least for this assignment. Returns the largest squared relative move."""
    # The normal equations, with their right-hand sides for x and y as two more columns.
    m = len(nodes)
    system = np.zeros((m, m + 2))
    for a in range(m):
        for b in range(m):
            system[a, b] = len(x) * elastic[a, b]
    for i in range(len(x)):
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
        new_x = system[a, m] / system[a, a]
        new_y = system[a, m + 1] / system[a, a]
        moved = (new_x - nodes[a, 0]) ** 2 + (new_y - nodes[a, 1]) ** 2
        change = max(change, moved / (new_x**2 + new_y**2 + TINY))
        nodes[a, 0] = new_x
        nodes[a, 1] = new_y
    return change
