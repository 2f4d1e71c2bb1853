"""The stages of the main job, in their order. `run` and `predict` both go through them."""

from dataclasses import dataclass

from anndata import AnnData

from pilot_dask.pipeline.first_run import start_filling_caches, wait_for_kernels
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.associations import covariate_tests
from pilot_dask.pipeline.stages.bootstrap import bootstrap
from pilot_dask.pipeline.stages.cell_map import map_cells
from pilot_dask.pipeline.stages.comparison import Comparison, compare_samples
from pilot_dask.pipeline.stages.condition import abundance_tests
from pilot_dask.pipeline.stages.counts import samples_of
from pilot_dask.pipeline.stages.drivers import feature_drivers, state_drivers
from pilot_dask.pipeline.stages.factors import factors_of
from pilot_dask.pipeline.stages.interpretation import Interpretation, interpret
from pilot_dask.pipeline.stages.markers import state_markers
from pilot_dask.pipeline.stages.origin import Origin
from pilot_dask.pipeline.stages.plans import group_plans
from pilot_dask.pipeline.stages.request import Request
from pilot_dask.pipeline.stages.spatial import describe_tissue, spatial_tests
from pilot_dask.pipeline.stages.views import view_tests
from pilot_dask.pipeline.workspace import Workspace


@dataclass(frozen=True)
class WholeRun:
    comparison: Comparison
    interpretation: Interpretation
    samples: AnnData
    parts: list[Part]


def run_stages(request: Request, workspace: Workspace) -> WholeRun:
    start_filling_caches(workspace.engine.threads > 1)
    comparison = compare_samples(request, workspace)
    roster = comparison.cohort.roster
    counted = comparison.counted
    origin = Origin.of_cells(comparison, workspace.engine)
    interpretation = interpret(comparison.distances, origin, roster, request.settings, workspace)

    parts = [*comparison.parts, *interpretation.parts]
    parts.append(covariate_tests(interpretation, counted, request.settings, workspace))
    parts.append(view_tests(comparison, workspace))
    parts.append(factors_of(interpretation))
    wait_for_kernels()
    parts.append(state_drivers(counted, interpretation, workspace))
    abundance = abundance_tests(counted.counts, roster, workspace)
    parts.append(abundance)
    if comparison.placed is not None:
        parts.append(describe_tissue(comparison.placed, comparison.cohort))
        parts.append(spatial_tests(comparison.placed, comparison.cohort, workspace))
    parts.append(group_plans(counted.proportions, comparison.cost, [roster.condition, interpretation.subgroup]))
    parts.append(bootstrap(comparison, interpretation, workspace))
    parts.append(state_markers(comparison, workspace))
    parts.append(feature_drivers(comparison, interpretation, workspace))
    if abundance.tables and comparison.space is not None:
        parts.append(map_cells(comparison.space, workspace).part(comparison.states.labels))
    return WholeRun(comparison, interpretation, samples_of(roster, counted), parts)
