"""The stage that tests each covariate against the distances, the subgroups, pseudotime and the condition."""

from dataclasses import asdict, dataclass

import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.associations import Shuffling, associations
from pilot_dask.analysis.confounding import confounders
from pilot_dask.analysis.geometry import geometry_of
from pilot_dask.options import AnalysisOptions
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.counts import Counted
from pilot_dask.pipeline.stages.interpretation import Interpretation
from pilot_dask.pipeline.workspace import Workspace
from pilot_dask.schema import tables


@dataclass(frozen=True)
class Associations:
    table: pd.DataFrame
    confounders: pd.DataFrame


def covariate_tests(
    interpretation: Interpretation, counted: Counted | None, options: AnalysisOptions, workspace: Workspace
) -> Part:
    roster = interpretation.roster
    study = roster.study
    covariates = roster.covariates
    if counted is not None:
        covariates = covariates.assign(**{schema.N_CELLS: counted.sizes})

    def compute() -> Associations:
        geometry = geometry_of(interpretation.distances.value.matrix)
        table = associations(
            geometry,
            covariates.drop(columns=[study.subject] if study.subject else []),
            interpretation.subgroup,
            interpretation.pseudotime,
            roster.adjustment,
            workspace.engine,
            options.permutations,
            options.seed,
            _root_choices(interpretation),
        )
        shuffling = Shuffling(options.permutations, options.seed)
        return Associations(table, confounders(geometry, covariates, study, shuffling))

    depends = [interpretation.subgroups, interpretation.ordering, covariates, asdict(study), options.permutations]
    found = workspace.stage("associations", depends, Associations, compute).value
    return Part(tables={tables.ASSOCIATIONS: found.table, tables.CONFOUNDERS: found.confounders})


def _root_choices(interpretation: Interpretation) -> dict[str, int] | None:
    """The two ends of a path give one ordering, up to its direction; each leaf of a tree gives another."""
    facts = interpretation.ordering.value.facts
    if facts.root_rule != "controls" or facts.n_leaves <= 2:
        return None
    return {str(interpretation.roster.study.condition): facts.n_leaves}
