"""The stage that orders the samples, and flags those that lie far from all others."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.distances import isolation, outlier_limit
from pilot_dask.analysis.trajectory import Trajectory, fit_trajectory
from pilot_dask.facts import Facts, RootRule, TrajectoryFacts
from pilot_dask.options import AnalysisOptions
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.comparison import Distances
from pilot_dask.pipeline.study import Roster
from pilot_dask.pipeline.workspace import Stage, Workspace
from pilot_dask.schema import models


@dataclass(frozen=True)
class Ordering:
    """The trajectory as its stored `arrays`, and each sample's `isolation`: its distance to its nearest few."""

    arrays: Mapping[str, np.ndarray]
    isolation: np.ndarray
    facts: TrajectoryFacts

    def trajectory(self, ids: pd.Index) -> Trajectory:
        return Trajectory.from_arrays(self.arrays, ids)

    def part(self, ids: pd.Index) -> Part:
        trajectory = self.trajectory(ids)
        is_outlier = self.isolation > outlier_limit(self.isolation)
        return Part(
            columns={schema.OUTLIER: is_outlier, schema.PSEUDOTIME: trajectory.pseudotime.to_numpy()},
            obsm={schema.DIFFUSION_MAP: trajectory.embedding.to_numpy()},
            model=models.TRAJECTORY.stored({**self.arrays, "isolation": self.isolation}),
            facts=Facts(trajectory=self.facts),
        )


def find_ordering(
    distances: Stage[Distances], roster: Roster, options: AnalysisOptions, workspace: Workspace
) -> Stage[Ordering]:
    def compute() -> Ordering:
        matrix = distances.value.matrix
        trajectory = fit_trajectory(matrix, roster.ids, roster.controls, options.root)
        facts = TrajectoryFacts(len(trajectory.graph.leaves), _root_rule(roster, options))
        return Ordering(trajectory.to_arrays(), isolation(matrix), facts)

    return workspace.stage("trajectory", [distances, roster.controls, options.root], Ordering, compute)


def _root_rule(roster: Roster, options: AnalysisOptions) -> RootRule:
    if options.root is not None:
        return "sample"
    return "controls" if roster.controls else "crowd"
