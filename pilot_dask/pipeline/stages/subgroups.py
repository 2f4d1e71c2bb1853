"""The stage that groups the samples."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.subgroups import fit_subgroups
from pilot_dask.facts import Facts, SubgroupFacts
from pilot_dask.options import AnalysisOptions
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.comparison import Distances
from pilot_dask.pipeline.study import Roster
from pilot_dask.pipeline.workspace import Stage, Workspace


@dataclass(frozen=True)
class Subgroups:
    """Each sample's subgroup, counted from 0 for the largest."""

    codes: np.ndarray
    facts: SubgroupFacts

    def labels(self, ids: pd.Index) -> pd.Series:
        names = pd.Index([str(code + 1) for code in range(self.codes.max() + 1)], dtype=object)
        return pd.Series(pd.Categorical.from_codes(self.codes, names), ids, name=schema.SUBGROUP)

    def part(self, ids: pd.Index) -> Part:
        return Part(columns={schema.SUBGROUP: self.labels(ids).array}, facts=Facts(subgroups=self.facts))


def find_subgroups(
    distances: Stage[Distances], roster: Roster, options: AnalysisOptions, workspace: Workspace
) -> Stage[Subgroups]:
    def compute() -> Subgroups:
        found = fit_subgroups(distances.value.matrix, roster.ids, options.n_subgroups, options.seed)
        return Subgroups(found.array.codes, SubgroupFacts(found.attrs["silhouette"]))

    return workspace.stage("subgroups", [distances, options.n_subgroups, options.seed], Subgroups, compute)
