"""A line or a tree through some samples, on which any sample can be placed by its distances to them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from pilot_dask.analysis.diffusion import DiffusionMap, diffusion_map
from pilot_dask.analysis.distances import order_agreement
from pilot_dask.analysis.line import LinearMap, PrincipalSpace
from pilot_dask.analysis.tree import Tree, principal_tree, straight_line

Shape: TypeAlias = Literal["line", "tree"]
FEWEST_SAMPLES = 3
# A small cohort's tree gets a node for every three samples.
MAX_NODES = 20
SAMPLES_PER_NODE = 3
# A tree costs as much as dozens of lines, so it is fitted again less often.
N_REFITS = {"line": 60, "tree": 10}
# A tree is stable if every one of its refits keeps the samples' order this well.
STABLE_TREE = 0.9
TIE_DIGITS = 9


@dataclass(frozen=True)
class Curve:
    """`chart` puts a sample in the plane, from its distances to the `anchors`. `graph` runs through that plane."""

    anchors: np.ndarray
    chart: LinearMap | DiffusionMap
    graph: Tree
    root: int

    @property
    def shape(self) -> Shape:
        return "line" if isinstance(self.chart, LinearMap) else "tree"

    def depths(self, distances: np.ndarray) -> np.ndarray:
        """How far from the root samples lie, from their distances to all that the curve could have been fitted to."""
        return self.graph.distances_from(self.root, self.chart.place(distances[:, self.anchors]))


@dataclass(frozen=True)
class CurveFitter:
    """Fits curves to a cohort, or to some of its samples.

    Attributes
    ----------
    distances
        Between the cohort's samples.
    is_start
        The samples near which a curve starts. With none, it starts at its more crowded end.
    """

    distances: np.ndarray
    is_start: np.ndarray

    @cached_property
    def space(self) -> PrincipalSpace:
        return PrincipalSpace(self.distances)

    def fit(self, shape: Shape, rows: np.ndarray | None = None) -> Curve:
        """Through the samples `rows`, which may repeat. Too few for a tree get a line."""
        everyone = np.arange(len(self.distances))
        rows = everyone if rows is None else rows
        chart: LinearMap | DiffusionMap
        if shape == "tree" and self._spans_a_tree(anchors := np.unique(rows)):
            chart = diffusion_map(self.distances[np.ix_(anchors, anchors)])
            points = chart.place(self.distances[:, anchors])
            n_nodes = np.clip(len(anchors) // SAMPLES_PER_NODE, FEWEST_SAMPLES, MAX_NODES)
            graph = principal_tree(points[anchors], int(n_nodes))
        else:
            anchors = everyone
            chart = self.space.line_map(rows)
            points = chart.place(self.distances)
            graph = straight_line(points)
        # All samples choose the root, as the one that it was named for may not be among `rows`.
        return Curve(anchors, chart, graph, choose_root(graph, points, self.is_start))

    def _spans_a_tree(self, rows: np.ndarray) -> bool:
        return len(rows) >= FEWEST_SAMPLES and bool(self.distances[rows[0], rows].any())

    def refits(self, shape: Shape, patients: np.ndarray, n_refits: int) -> Iterator[Curve]:
        """The curves of cohorts drawn from the patients with replacement. A patient comes with all their samples.

        The draws are always the same, so the choice of a shape and its control agree, and no seed changes either.
        """
        rng = np.random.default_rng(0)
        n_patients = patients.max() + 1
        for _ in range(n_refits):
            copies = np.bincount(rng.integers(n_patients, size=n_patients), minlength=n_patients)
            yield self.fit(shape, np.repeat(np.arange(len(patients)), copies[patients]))

    def agreements(self, shape: Shape, depths: np.ndarray, patients: np.ndarray) -> Iterator[float]:
        """How well each refit keeps the order of the samples' `depths`."""
        for curve in self.refits(shape, patients, N_REFITS[shape]):
            yield order_agreement(depths, curve.depths(self.distances))

    def is_stable(self, curve: Curve, patients: np.ndarray) -> bool:
        depths = curve.depths(self.distances)
        return all(kept >= STABLE_TREE for kept in self.agreements(curve.shape, depths, patients))


def choose_root(graph: Tree, points: np.ndarray, is_start: np.ndarray) -> int:
    """The leaf nearest the starting samples or, with none, the more crowded end of the longest path."""
    leaves = graph.leaves
    if not is_start.any():
        spans = graph.node_distances[np.ix_(leaves, leaves)]
        leaves = leaves[list(np.unravel_index(spans.argmax(), spans.shape))]
        is_start = np.ones(len(points), bool)
    depths = np.array([graph.distances_from(leaf, points) for leaf in leaves])
    remoteness = depths[:, is_start].mean(axis=1)
    # A short spur in the middle is near every sample, a group of controls among them; it is no start.
    if 1 < is_start.sum() < len(points):
        remoteness -= depths[:, ~is_start].mean(axis=1)
    scale = np.abs(depths).max() or 1
    return int(leaves[np.round(remoteness / scale, TIE_DIGITS).argmin()])
