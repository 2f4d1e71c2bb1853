"""A line or a tree through some samples, on which any sample can be placed by its distances to them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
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
# A tree is stable if, whichever third of the patients is left out, the samples keep their order this well. A bootstrap
# leaves out about as many, so a tree that passes here seldom fails its control.
N_FOLDS = 3
STABLE_TREE = 0.95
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
            among = self.distances[np.ix_(anchors, anchors)]
            chart = diffusion_map(among)
            points = chart.place(among)
            n_nodes = np.clip(len(anchors) // SAMPLES_PER_NODE, FEWEST_SAMPLES, MAX_NODES)
            graph = principal_tree(points, int(n_nodes))
        else:
            anchors = everyone
            chart = self.space.line_map(rows)
            points = chart.place(self.distances)
            graph = straight_line(points)
        return Curve(anchors, chart, graph, choose_root(graph, points, self.is_start[anchors]))

    def _spans_a_tree(self, rows: np.ndarray) -> bool:
        return len(rows) >= FEWEST_SAMPLES and bool(self.distances[rows[0], rows].any())

    def is_stable(self, curve: Curve, patients: np.ndarray) -> bool:
        """Whether the samples keep their order when each third of the patients is left out, dealt in two ways."""
        depths = curve.depths(self.distances)
        dealings = (patients % N_FOLDS, (patients + patients // N_FOLDS) % N_FOLDS)
        for folds, fold in product(dealings, range(N_FOLDS)):
            kept = np.flatnonzero(folds != fold)
            if len(kept) < FEWEST_SAMPLES:
                return False
            again = self.fit(curve.shape, kept).depths(self.distances)
            if order_agreement(depths, again) < STABLE_TREE:
                return False
        return True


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
