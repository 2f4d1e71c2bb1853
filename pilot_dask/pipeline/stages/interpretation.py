"""From distances to subgroups and a trajectory: the sample-level half of a run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.removal import Removal, check_removal, plan_removal
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.digest import digest
from pilot_dask.options import AnalysisOptions
from pilot_dask.pipeline.first_run import start_filling_caches
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.comparison import Distances
from pilot_dask.pipeline.stages.subgroups import Subgroups, find_subgroups
from pilot_dask.pipeline.stages.trajectory import Ordering, find_ordering
from pilot_dask.pipeline.study import Roster
from pilot_dask.pipeline.workspace import Stage, Workspace

FEWEST_SAMPLES = 3


@dataclass(frozen=True)
class Interpretation:
    """`distances` are the `raw_distances` after the `removal`, if there is one."""

    roster: Roster
    raw_distances: Stage[Distances]
    removal: Removal | None
    distances: Stage[Distances]
    subgroups: Stage[Subgroups]
    ordering: Stage[Ordering]

    @property
    def subgroup(self) -> pd.Series:
        return self.subgroups.value.labels(self.roster.ids)

    @property
    def pseudotime(self) -> pd.Series:
        return self.ordering.value.trajectory(self.roster.ids).pseudotime

    @property
    def parts(self) -> list[Part]:
        matrices = {schema.DISTANCES: self.distances.value.matrix}
        if self.removal:
            matrices[schema.RAW_DISTANCES] = self.raw_distances.value.matrix
        ids = self.roster.ids
        return [Part(obsp=matrices), self.subgroups.value.part(ids), self.ordering.value.part(ids)]


def check_analysis(roster: Roster, options: AnalysisOptions) -> None:
    """What can be refused before the distances are computed."""
    if options.root is not None:
        require_known(str(options.root), roster.ids, "sample")
    if roster.study.removed is not None:
        check_removal(roster.covariates[roster.study.removed], roster.condition)
    if options.n_subgroups is not None and options.n_subgroups > len(roster.ids):
        raise InputError(f"Cannot make {options.n_subgroups} subgroups of {len(roster.ids)} samples.")


def interpret(raw: Stage[Distances], roster: Roster, options: AnalysisOptions, workspace: Workspace) -> Interpretation:
    start_filling_caches(workspace.engine)
    removal = None
    distances = raw
    if options.remove is not None:
        removal = plan_removal(raw.value.matrix, roster.covariates[roster.study.removed])
        distances = _after_removal(raw, removal)
    subgroups = find_subgroups(distances, roster, options, workspace)
    ordering = find_ordering(distances, roster, options, workspace)
    return Interpretation(roster, raw, removal, distances, subgroups, ordering)


def _after_removal(raw: Stage[Distances], removal: Removal) -> Stage[Distances]:
    matrix = raw.value.matrix
    upper = np.triu(removal.apply(matrix, np.arange(len(matrix))), 1)
    # Mirrored, since rounding leaves the two triangles unequal.
    return Stage(digest([raw, removal.basis]), Distances(upper + upper.T))
