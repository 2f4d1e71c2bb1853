"""A disease trajectory through the samples, and each sample's pseudotime along it."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.cloud import Cloud, straightened
from pilot_dask.analysis.curve import FEWEST_SAMPLES, Curve, CurveFitter, Shape
from pilot_dask.analysis.diffusion import DiffusionMap
from pilot_dask.analysis.distances import DistancesLike, strips
from pilot_dask.analysis.line import LinearMap
from pilot_dask.analysis.tree import Tree
from pilot_dask.engine import ClientLike
from pilot_dask.errors import InputError, require_known
from pilot_dask.labels import as_text

ShapeChoice: TypeAlias = Literal["auto", "tree", "line"]
SHAPE_CHOICES = ("auto", "tree", "line")
AXIS_NAMES = {"line": ["PC1", "PC2"], "tree": ["DC1", "DC2"]}
# A larger cohort's curve is fitted to this many of its samples, and the others are placed on it.
MAX_ANCHORS = 1500


@dataclass(frozen=True)
class Trajectory:
    """A line or a tree through a map of the samples.

    Attributes
    ----------
    pseudotime
        Each sample's distance along it from its root, from 0 to 1.
    embedding
        The samples' two coordinates in the map: principal coordinates for a line, diffusion coordinates for a tree.
    shape
        ``"line"`` or ``"tree"``.
    graph
        Its `nodes` in those coordinates, and its `edges`. A line has one edge.
    root
        The node where the trajectory starts.
    """

    pseudotime: pd.Series
    embedding: pd.DataFrame
    curve: Curve
    # Those of the curve's anchors, where the distances are chords: see `Cloud`.
    lengths: np.ndarray | None = None

    @property
    def shape(self) -> Shape:
        return self.curve.shape

    @property
    def graph(self) -> Tree:
        return self.curve.graph

    @property
    def root(self) -> int:
        return self.curve.root

    def place(self, distances: np.ndarray, lengths: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates and pseudotime of samples at these distances from the cohort's."""
        points = _points(self.curve, distances, lengths, self.lengths)
        cohort = self.graph.distances_from(self.root, self.embedding.to_numpy())
        return points, scaled(self.graph.distances_from(self.root, points), cohort)

    def to_arrays(self) -> dict[str, np.ndarray]:
        parts = {"shape": self.shape, "embedding": self.embedding, "root": self.root, "anchors": self.curve.anchors}
        parts |= asdict(self.graph) | asdict(self.curve.chart)
        if self.lengths is not None:
            parts["lengths"] = self.lengths
        return {name: np.asarray(part) for name, part in parts.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], ids: pd.Index) -> Self:
        """Arrays that name no shape and no anchors hold a tree through all samples."""
        chart: LinearMap | DiffusionMap
        if str(arrays.get("shape", "tree")) == "line":
            chart = LinearMap(arrays["weights"], arrays["offset"])
        else:
            chart = DiffusionMap(arrays["widths"], arrays["density"], arrays["vectors"], float(arrays["reach"]))
        anchors = arrays.get("anchors", np.arange(len(ids)))
        curve = Curve(anchors, chart, Tree(arrays["nodes"], arrays["edges"]), int(arrays["root"]))
        return cls.along(curve, arrays["embedding"], ids, arrays.get("lengths"))

    @classmethod
    def along(cls, curve: Curve, points: np.ndarray, ids: pd.Index, lengths: np.ndarray | None) -> Self:
        depths = curve.graph.distances_from(curve.root, points)
        pseudotime = pd.Series(scaled(depths, depths), ids, name=schema.PSEUDOTIME)
        return cls(pseudotime, pd.DataFrame(points, ids, AXIS_NAMES[curve.shape]), curve, lengths)


def trajectory(
    distances: DistancesLike,
    *,
    controls: Iterable[object] | None = None,
    root: object | None = None,
    trajectory: ShapeChoice = "auto",
    client: ClientLike = None,
) -> Trajectory:
    """Order samples along a line or a branching tree.

    Parameters
    ----------
    distances
        A square matrix, indexed by sample id.
    controls
        The samples where the trajectory starts: its root is the end that is nearest to them, compared with
        the other samples. Without controls it is the more crowded end of the longest path.
    root
        Instead, start at the end nearest this one sample.
    trajectory
        ``"tree"`` is the PILOT paper's elastic principal tree in a diffusion map, and ``"line"`` the axis along
        which the samples differ most. ``"auto"`` takes the tree if resampling the samples does not reorder it.
    client
        Accepted like everywhere; this step is small and runs in the calling process.

    Examples
    --------
    >>> x = np.arange(30.0)
    >>> found = trajectory(np.abs(x[:, None] - x), controls=[0, 1, 2])
    >>> bool(found.pseudotime.iloc[0] < found.pseudotime.iloc[15] < found.pseudotime.iloc[29])
    True
    """
    require_known(trajectory, SHAPE_CHOICES, "trajectory")
    cloud = Cloud.of(distances)
    return fit_trajectory(cloud, trajectory, starting_samples(cloud.ids, controls, root))


def starting_samples(ids: pd.Index, controls: Iterable[object] | None, root: object | None) -> np.ndarray:
    """A mask of the root sample, else of the controls."""
    if root is not None:
        controls = [root]
    names = pd.Index([as_text(name) for name in ids])
    starts = [] if controls is None else [as_text(name) for name in controls]
    unknown = set(starts) - set(names)
    if unknown:
        require_known(min(unknown), names, "sample")
    return names.isin(starts)


def fit_trajectory(cloud: Cloud, shape: ShapeChoice = "auto", is_start: np.ndarray | None = None) -> Trajectory:
    if len(cloud) < FEWEST_SAMPLES:
        raise InputError(f"A trajectory needs at least {FEWEST_SAMPLES} samples, and there are {len(cloud)}.")
    if not cloud.distances.any():
        raise InputError("All distances are 0, so there is no trajectory: the samples do not differ.")
    is_start = np.zeros(len(cloud), bool) if is_start is None else is_start
    anchors = cloud.representatives(MAX_ANCHORS, is_start)

    fitter = CurveFitter(cloud.among(anchors), is_start[anchors])
    curve = fitter.fit("line" if shape == "line" else "tree")
    if shape == "auto" and not fitter.is_stable(curve, cloud.patients_of(anchors)):
        curve = fitter.fit("line")

    curve = replace(curve, anchors=anchors)
    lengths = None if cloud.lengths is None else cloud.lengths[anchors]
    return Trajectory.along(curve, _points(curve, cloud.distances, cloud.lengths, lengths), cloud.ids, lengths)


def _points(
    curve: Curve, distances: np.ndarray, lengths: np.ndarray | None, anchor_lengths: np.ndarray | None
) -> np.ndarray:
    points = np.empty((len(distances), 2))
    for strip in strips(len(distances)):
        to_anchors = distances[strip][:, curve.anchors]
        if anchor_lengths is not None:
            assert lengths is not None, "This trajectory runs through the samples before their normalisation."
            to_anchors = straightened(to_anchors, lengths[strip], anchor_lengths)
        points[strip] = curve.chart.place(to_anchors)
    return points


def scaled(depths: np.ndarray, cohort_depths: np.ndarray) -> np.ndarray:
    """From 0 at the cohort's first sample to 1 at its last."""
    return ((depths - cohort_depths.min()) / (np.ptp(cohort_depths) or 1)).clip(0, 1)
