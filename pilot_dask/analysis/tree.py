"""The elastic principal tree of ElPiGraph (Albergante et al. 2020), and positions along it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph, csr_matrix

from pilot_dask.kernels.tree import fit_nodes

STRETCH, BEND = 0.01, 0.1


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

    def node_distances(self) -> np.ndarray:
        lengths = np.linalg.norm(np.subtract(*self.nodes[self.edges.T]), axis=1) + 1e-300
        return csgraph.shortest_path(csr_matrix((lengths, self.edges.T), (len(self.nodes),) * 2), directed=False)

    def distances_from(self, root: int, points: np.ndarray) -> np.ndarray:
        """How far along the tree each point's projection lies. Leaves reach on, so the outermost never tie."""
        start, end = self.nodes[self.edges.T]
        direction, offsets = end - start, points[:, None] - start
        along = (offsets * direction).sum(axis=2) / np.maximum((direction**2).sum(axis=1), 1e-300)
        gaps = ((offsets - along.clip(0, 1)[..., None] * direction) ** 2).sum(axis=2)
        edge = gaps.argmin(axis=1)
        first, second = self.edges[edge].T
        is_leaf = self.degrees == 1
        share = along[np.arange(len(points)), edge].clip(
            np.where(is_leaf[first], -np.inf, 0), np.where(is_leaf[second], np.inf, 1)
        )
        depth = self.node_distances()[root]
        return (1 - share) * depth[first] + share * depth[second]


def principal_tree(points: np.ndarray, n_nodes: int) -> Tree:
    """Grow a tree from a short line: twice the best way to add a node, then the best way to take one away."""
    centre = points.mean(axis=0)
    x, y = np.ascontiguousarray((points - centre).T)

    def best(candidates: Iterator[Tree]) -> Tree:
        fits = [(*fit_nodes(x, y, each.nodes, each.edges, STRETCH, BEND), each.edges) for each in candidates]
        # Mirror-image candidates tie but for rounding, which must not decide.
        lowest = min(energy for _, energy, _ in fits)
        return next(Tree(nodes, edges) for nodes, energy, edges in fits if energy <= lowest * (1 + 1e-9))

    variances, axes = np.linalg.eigh(np.cov(x, y))
    axis = axes[:, -1] * np.sign(axes[np.abs(axes[:, -1]).argmax(), -1]) * np.sqrt(variances[-1])
    tree = best(iter([Tree(np.outer([-1.0, 0, 1], axis), np.array([[0, 1], [1, 2]]))]))
    while len(tree.nodes) < n_nodes:
        for _ in range(2):
            tree = best(_grown(tree, x, y))
        tree = best(_shrunk(tree))
    return Tree(tree.nodes + centre, tree.edges)


def _grown(tree: Tree, x: np.ndarray, y: np.ndarray) -> Iterator[Tree]:
    """Every edge cut in two, and every node given a new leaf."""
    nodes, edges, new = tree.nodes, tree.edges, len(tree.nodes)
    for at, (a, b) in enumerate(edges):
        halves = np.concatenate([edges, [[new, b]]])
        halves[at, 1] = new
        yield Tree(np.concatenate([nodes, [(nodes[a] + nodes[b]) / 2]]), halves)
    nearest = ((x[:, None] - nodes[:, 0]) ** 2 + (y[:, None] - nodes[:, 1]) ** 2).argmin(axis=1)
    for node in range(new):
        neighbours, own = tree.neighbours(node), nearest == node
        if len(neighbours) == 1:
            place = 2 * nodes[node] - nodes[neighbours[0]]
        else:
            place = [x[own].mean(), y[own].mean()] if own.any() else nodes[neighbours].mean(axis=0)
        yield Tree(np.concatenate([nodes, [place]]), np.concatenate([edges, [[node, new]]]))


def _shrunk(tree: Tree) -> Iterator[Tree]:
    """Every inner edge drawn together to its middle, and every leaf dropped."""
    is_inner = tree.degrees > 1
    for at, (a, b) in enumerate(tree.edges):
        kept, gone = (a, b) if is_inner[a] else (b, a)
        nodes = tree.nodes.copy()
        if is_inner[gone]:
            nodes[kept] = (nodes[a] + nodes[b]) / 2
        edges = np.delete(np.where(tree.edges == gone, kept, tree.edges), at, axis=0)
        yield Tree(np.delete(nodes, gone, axis=0), edges - (edges > gone))
