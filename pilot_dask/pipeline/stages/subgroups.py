"""The stage that groups the samples."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.subgroups import as_subgroups, fit_subgroups, mean_silhouette
from pilot_dask.facts import Facts, SubgroupFacts
from pilot_dask.options import AnalysisOptions
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.comparison import Distances
from pilot_dask.pipeline.stages.origin import Origin
from pilot_dask.pipeline.workspace import Stage, Workspace


@dataclass(frozen=True)
class Subgroups:
    """Each sample's subgroup, counted from 0 for the largest."""

    codes: np.ndarray
    facts: SubgroupFacts

    def labels(self, ids: pd.Index) -> pd.Series:
        return as_subgroups(self.codes, ids)

    def part(self, ids: pd.Index) -> Part:
        return Part(columns={schema.SUBGROUP: self.labels(ids).array}, facts=Facts(subgroups=self.facts))


def find_subgroups(
    distances: Stage[Distances], origin: Origin, options: AnalysisOptions, workspace: Workspace
) -> Stage[Subgroups]:
    def compute() -> Subgroups:
        codes, check = fit_subgroups(origin.cloud, options.n_subgroups, origin.splits, options.seed)
        return Subgroups(codes, SubgroupFacts(mean_silhouette(distances.value.matrix, codes), check))

    return workspace.stage("subgroups", [distances, origin.depends, options.n_subgroups], Subgroups, compute)
