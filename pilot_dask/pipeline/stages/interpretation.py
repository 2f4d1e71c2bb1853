"""From distances to subgroups and a trajectory: the sample-level half of a run."""

from dataclasses import dataclass

import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.removal import check_removal, without_covariate
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.digest import digest
from pilot_dask.options import AnalysisOptions
from pilot_dask.pipeline.first_run import start_filling_caches
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.comparison import Distances
from pilot_dask.pipeline.stages.origin import Origin
from pilot_dask.pipeline.stages.subgroups import Subgroups, find_subgroups
from pilot_dask.pipeline.stages.trajectory import Ordering, find_ordering
from pilot_dask.pipeline.study import Roster
from pilot_dask.pipeline.workspace import Stage, Workspace

FEWEST_SAMPLES = 3


@dataclass(frozen=True)
class Interpretation:
    """`distances` are the `raw_distances` without the covariate to remove, if there is one."""

    roster: Roster
    origin: Origin
    raw_distances: Stage[Distances]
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
        if self.origin.removed is not None:
            matrices[schema.RAW_DISTANCES] = self.raw_distances.value.matrix
        ids = self.roster.ids
        return [Part(obsp=matrices), self.subgroups.value.part(ids), self.ordering.value.part(ids)]


def check_analysis(roster: Roster, options: AnalysisOptions) -> None:
    """What can be refused before the distances are computed."""
    if options.root is not None:
        require_known(str(options.root), roster.ids, "sample")
    if roster.removed is not None:
        check_removal(roster.removed, roster.condition)
    if options.n_subgroups is not None and options.n_subgroups > len(roster.ids):
        raise InputError(f"Cannot make {options.n_subgroups} subgroups of {len(roster.ids)} samples.")


def interpret(
    raw: Stage[Distances], origin: Origin, roster: Roster, options: AnalysisOptions, workspace: Workspace
) -> Interpretation:
    start_filling_caches(workspace.engine.threads > 1)
    distances = raw
    if origin.removed is not None:
        cleaned = without_covariate(raw.value.matrix, origin.removed)
        distances = Stage(digest([raw, origin.removed]), Distances(cleaned))
    subgroups = find_subgroups(distances, origin, options, workspace)
    ordering = find_ordering(distances, origin, roster, options, workspace)
    return Interpretation(roster, origin, raw, distances, subgroups, ordering)
