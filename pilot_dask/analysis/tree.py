"""The elastic principal tree of ElPiGraph (Albergante et al. 2020), and positions along it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pilot_dask.kernels.tree import fit_nodes

# ElPiGraph's lambda and mu, as in the PILOT paper.
STRETCH = 0.01
BEND = 0.1
# Mirror-image candidates tie but for rounding, which must not decide.
ENERGY_TIE = 1e-9
# Stands in for the length of an edge whose nodes coincide.
TINY = 1e-300


@dataclass(frozen=True)
class Tree:
    """`nodes` are points in the plane, and each row of `edges` joins two of them."""

    nodes: np.ndarray
    edges: np.ndarray

    @property
    def leaves(self) -> np.ndarray:
        return np.flatnonzero(self.degrees == 1)

    @property
    def degrees(self) -> np.ndarray:
        return np.bincount(self.edges.ravel(), minlength=len(self.nodes))

    def neighbours(self, node: int) -> np.ndarray:
        return self.edges[:, ::-1][self.edges == node]

    @cached_property
    def node_distances(self) -> np.ndarray:
        """Along the tree, between all nodes, by Floyd and Warshall's algorithm."""
        start, end = self.edges.T
        spans = np.full((len(self.nodes),) * 2, np.inf)
        np.fill_diagonal(spans, 0)
        spans[start, end] = spans[end, start] = np.linalg.norm(self.nodes[end] - self.nodes[start], axis=1)
        for via in range(len(spans)):
            spans = np.minimum(spans, spans[:, [via]] + spans[via])
        return spans

    def distances_from(self, root: int, points: np.ndarray) -> np.ndarray:
        """How far along the tree each point's projection lies."""
        # Each point against each edge: 0 is the edge's start and 1 its end.
        start, end = self.nodes[self.edges.T]
        direction = end - start
        offsets = points[:, None] - start
        along = (offsets * direction).sum(axis=2) / np.maximum((direction**2).sum(axis=1), TINY)
        gaps = ((offsets - along.clip(0, 1)[..., None] * direction) ** 2).sum(axis=2)
        edge = gaps.argmin(axis=1)

        # Leaves reach on, so the outermost points never tie.
        first, second = self.edges[edge].T
        is_leaf = self.degrees == 1
        lowest = np.where(is_leaf[first], -np.inf, 0)
        highest = np.where(is_leaf[second], np.inf, 1)
        share = along[np.arange(len(points)), edge].clip(lowest, highest)
        depth = self.node_distances[root]
        return (1 - share) * depth[first] + share * depth[second]


def straight_line(points: np.ndarray) -> Tree:
    """One edge along the first axis, as long as the points reach."""
    height = np.median(points[:, 1])
    return Tree(np.array([[points[:, 0].min(), height], [points[:, 0].max(), height]]), np.array([[0, 1]]))


def principal_tree(points: np.ndarray, n_nodes: int) -> Tree:
    """Grow a tree from a short line: twice the best way to add a node, then the best way to take one away."""
    centre = points.mean(axis=0)
    x, y = np.ascontiguousarray((points - centre).T)
    tree = _best([_seedling(x, y)], x, y)
    while len(tree.nodes) < n_nodes:
        tree = _best(_grown(tree, x, y), x, y)
        tree = _best(_grown(tree, x, y), x, y)
        tree = _best(_shrunk(tree), x, y)
    return Tree(tree.nodes + centre, tree.edges)


def _best(candidates: Iterable[Tree], x: np.ndarray, y: np.ndarray) -> Tree:
    """The candidate with the least energy, once each is fitted to the points."""
    trees = []
    energies = []
    for candidate in candidates:
        nodes, energy = fit_nodes(x, y, candidate.nodes, candidate.edges, STRETCH, BEND)
        trees.append(Tree(nodes, candidate.edges))
        energies.append(energy)
    is_lowest = np.array(energies) <= min(energies) * (1 + ENERGY_TIE)
    return trees[is_lowest.argmax()]


def _seedling(x: np.ndarray, y: np.ndarray) -> Tree:
    """Three nodes along the principal axis, a standard deviation apart."""
    variances, axes = np.linalg.eigh(np.cov(x, y))
    axis = axes[:, -1]
    step = axis * np.sign(axis[np.abs(axis).argmax()]) * np.sqrt(variances[-1])
    return Tree(np.outer([-1.0, 0, 1], step), np.array([[0, 1], [1, 2]]))


def _grown(tree: Tree, x: np.ndarray, y: np.ndarray) -> Iterator[Tree]:
    """Every edge cut in two, and every node given a new leaf."""
    nodes = tree.nodes
    new = len(nodes)
    for at, (a, b) in enumerate(tree.edges):
        edges = np.concatenate([tree.edges, [[new, b]]])
        edges[at, 1] = new
        yield Tree(np.concatenate([nodes, [(nodes[a] + nodes[b]) / 2]]), edges)

    nearest = ((x[:, None] - nodes[:, 0]) ** 2 + (y[:, None] - nodes[:, 1]) ** 2).argmin(axis=1)
    for node in range(new):
        neighbours = tree.neighbours(node)
        is_own = nearest == node
        if len(neighbours) == 1:
            place = 2 * nodes[node] - nodes[neighbours[0]]
        elif is_own.any():
            place = [x[is_own].mean(), y[is_own].mean()]
        else:
            place = nodes[neighbours].mean(axis=0)
        yield Tree(np.concatenate([nodes, [place]]), np.concatenate([tree.edges, [[node, new]]]))


def _shrunk(tree: Tree) -> Iterator[Tree]:
    """Every inner edge drawn together to its middle, and every leaf dropped."""
    is_inner = tree.degrees > 1
    for at, (a, b) in enumerate(tree.edges):
        kept, gone = (a, b) if is_inner[a] else (b, a)
        nodes = tree.nodes.copy()
        if is_inner[gone]:
            nodes[kept] = (nodes[a] + nodes[b]) / 2
        edges = np.delete(np.where(tree.edges == gone, kept, tree.edges), at, axis=0)
        yield Tree(np.delete(nodes, gone, axis=0), np.where(edges > gone, edges - 1, edges))
