"""A disease trajectory through the samples, and each sample's pseudotime along it."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.diffusion import DiffusionMap, diffusion_map
from pilot_dask.analysis.distances import DistancesLike, in_id_order, labelled
from pilot_dask.analysis.tree import Tree, principal_tree
from pilot_dask.engine import ClientLike
from pilot_dask.errors import InputError, require_known
from pilot_dask.labels import as_text

MAX_NODES = 20


@dataclass(frozen=True)
class Trajectory:
    """A principal tree in a diffusion map.

    Attributes
    ----------
    pseudotime
        Each sample's distance along the tree from its root, from 0 to 1.
    embedding
        The samples' two diffusion coordinates.
    graph
        The tree's `nodes` in those coordinates, and its `edges`.
    root
        The node where the trajectory starts.
    """

    pseudotime: pd.Series
    embedding: pd.DataFrame
    graph: Tree
    root: int
    diffusion: DiffusionMap

    def place(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates and pseudotime of samples at these distances from the cohort's."""
        points = self.diffusion.place(distances)
        cohort = self.graph.distances_from(self.root, self.embedding.to_numpy())
        return points, _scaled(self.graph.distances_from(self.root, points), cohort)

    def to_arrays(self) -> dict[str, np.ndarray]:
        parts = {"embedding": self.embedding, "root": self.root, **asdict(self.graph), **asdict(self.diffusion)}
        return {name: np.asarray(part) for name, part in parts.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], ids: pd.Index) -> Self:
        graph, root, points = Tree(arrays["nodes"], arrays["edges"]), int(arrays["root"]), arrays["embedding"]
        diffusion = DiffusionMap(arrays["widths"], arrays["density"], arrays["vectors"], float(arrays["reach"]))
        depth = graph.distances_from(root, points)
        pseudotime = pd.Series(_scaled(depth, depth), ids, name=schema.PSEUDOTIME)
        return cls(pseudotime, pd.DataFrame(points, ids, ["DC1", "DC2"]), graph, root, diffusion)


def trajectory(
    distances: DistancesLike,
    *,
    controls: Iterable[object] | None = None,
    root: object | None = None,
    client: ClientLike = None,
) -> Trajectory:
    """Order samples along an elastic principal tree in their diffusion map.

    Parameters
    ----------
    distances
        A square matrix, indexed by sample id.
    controls
        The samples where the trajectory starts: its root is the leaf that is nearest to them, compared with
        the other samples. Without controls it is the more crowded end of the tree's longest path.
    root
        Instead, start at the leaf nearest this one sample.
    client
        Accepted like everywhere; this step is small and runs in the calling process.

    Examples
    --------
    >>> x = np.arange(30.0)
    >>> found = trajectory(np.abs(x[:, None] - x), controls=[0, 1, 2])
    >>> bool(found.pseudotime.iloc[0] < found.pseudotime.iloc[15] < found.pseudotime.iloc[29])
    True
    """
    return fit_trajectory(*labelled(distances), controls, root)


def fit_trajectory(
    matrix: np.ndarray, ids: pd.Index, controls: Iterable[object] | None, root: object | None
) -> Trajectory:
    if len(ids) < 3:
        raise InputError(f"A trajectory needs at least 3 samples, and there are {len(ids)}.")
    if not matrix.any():
        raise InputError("All distances are 0, so there is no trajectory: the samples do not differ.")
    names = pd.Index([as_text(name) for name in ids])
    starts = [as_text(name) for name in ([root] if root is not None else [] if controls is None else controls)]
    for name in set(starts) - set(names):
        require_known(name, names, "sample")

    order, ordered = in_id_order(matrix, names)
    diffusion = diffusion_map(ordered)
    points = diffusion.place(ordered)
    graph = principal_tree(points, int(np.clip(len(ids) // 3, 3, MAX_NODES)))
    leaf = _choose_root(graph, points, names[order].isin(starts), against_others=root is None)

    back = np.argsort(order)
    arrays = {name: values[back] if np.ndim(values) else values for name, values in asdict(diffusion).items()}
    return Trajectory.from_arrays({**arrays, **asdict(graph), "embedding": points[back], "root": leaf}, ids)


def _choose_root(graph: Tree, points: np.ndarray, is_start: np.ndarray, against_others: bool) -> np.ndarray:
    leaves = graph.leaves
    if not is_start.any():
        spans = graph.node_distances()[np.ix_(leaves, leaves)]
        leaves, is_start = leaves[list(np.unravel_index(spans.argmax(), spans.shape))], ~is_start
    depths = np.array([graph.distances_from(leaf, points) for leaf in leaves])
    remoteness = depths[:, is_start].mean(axis=1)
    # A short spur in the middle is near every sample, the controls among them; it is no start.
    if against_others and not is_start.all():
        remoteness -= depths[:, ~is_start].mean(axis=1)
    return leaves[remoteness.round(9).argmin()]


def _scaled(depth: np.ndarray, cohort: np.ndarray) -> np.ndarray:
    return ((depth - cohort.min()) / (np.ptp(cohort) or 1)).clip(0, 1)
