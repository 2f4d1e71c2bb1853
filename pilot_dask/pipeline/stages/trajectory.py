"""The stage that orders the samples, and flags those that lie far from all others."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.distances import order_agreement, outlier_limit
from pilot_dask.analysis.reproducibility import check_trajectory
from pilot_dask.analysis.trajectory import ShapeChoice, Trajectory, fit_trajectory, starting_samples
from pilot_dask.facts import Facts, RootRule, TrajectoryFacts
from pilot_dask.options import AnalysisOptions
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.comparison import Distances
from pilot_dask.pipeline.stages.origin import Origin
from pilot_dask.pipeline.study import Roster
from pilot_dask.pipeline.workspace import Stage, Workspace
from pilot_dask.schema import models
from pilot_dask.verdicts import TrajectoryCheck

# At this Spearman correlation, two orderings share about half of their variance.
FOLLOWS = 0.7


@dataclass(frozen=True)
class Ordering:
    """The trajectory as its stored `arrays`, the samples that rooted it, and each one's distance to its nearest few."""

    arrays: Mapping[str, np.ndarray]
    is_start: np.ndarray
    isolation: np.ndarray
    is_outlier: np.ndarray
    facts: TrajectoryFacts

    def trajectory(self, ids: pd.Index) -> Trajectory:
        return Trajectory.from_arrays(self.arrays, ids)

    def part(self, ids: pd.Index) -> Part:
        trajectory = self.trajectory(ids)
        return Part(
            columns={schema.OUTLIER: self.is_outlier, schema.PSEUDOTIME: trajectory.pseudotime.to_numpy()},
            obsm={schema.DIFFUSION_MAP: trajectory.embedding.to_numpy()},
            model=models.TRAJECTORY.stored({**self.arrays, "isolation": self.isolation}),
            facts=Facts(trajectory=self.facts),
        )


def find_ordering(
    distances: Stage[Distances], origin: Origin, roster: Roster, options: AnalysisOptions, workspace: Workspace
) -> Stage[Ordering]:
    def compute() -> Ordering:
        is_start = starting_samples(roster.ids, roster.controls, options.root)
        trajectory = fit_trajectory(origin.cloud, cast(ShapeChoice, options.trajectory), is_start)
        check = _checked(trajectory, origin, is_start)
        facts = TrajectoryFacts(len(trajectory.graph.leaves), _root_rule(roster, options), trajectory.shape, check)
        isolation = origin.cloud.isolation()
        is_outlier = isolation > outlier_limit(isolation, is_multiview=origin.raw.lengths is not None)
        return Ordering(trajectory.to_arrays(), is_start, isolation, is_outlier, facts)

    depends = [distances, origin.depends, roster.controls, options.root, options.trajectory]
    return workspace.stage("trajectory", depends, Ordering, compute)


def _checked(trajectory: Trajectory, origin: Origin, is_start: np.ndarray) -> TrajectoryCheck:
    """Combined modalities have no cells to split, but an ordering that follows a reproducible one is no noise."""
    check = check_trajectory(origin.cloud, trajectory, is_start, origin.splits)
    time = trajectory.pseudotime.to_numpy()
    if check.failure == "no cells" and any(order_agreement(time, other) >= FOLLOWS for other in origin.reproducible):
        return replace(check, failure=None)
    return check


def _root_rule(roster: Roster, options: AnalysisOptions) -> RootRule:
    if options.root is not None:
        return "sample"
    return "controls" if roster.controls else "crowd"
