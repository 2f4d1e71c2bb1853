"""The main job, and its first half."""

import pandas as pd

from pilot_dask.engine import ClientLike
from pilot_dask.engine.needs import engine_within_memory
from pilot_dask.io.atlas import AtlasLike
from pilot_dask.io.results import Results
from pilot_dask.options import AtlasOptions, ComparisonOptions, MethodOptions, Settings, with_keywords
from pilot_dask.pipeline.stages.comparison import compare_samples
from pilot_dask.pipeline.stages.counts import samples_of
from pilot_dask.pipeline.stages.interpretation import FEWEST_SAMPLES, check_analysis
from pilot_dask.pipeline.stages.memory import need_to_compare, need_to_run
from pilot_dask.pipeline.stages.request import request_for
from pilot_dask.pipeline.stages.whole_run import run_stages
from pilot_dask.pipeline.workspace import Output, Workspace, open_workspace

FEWEST_FOR_DISTANCES = 2


@with_keywords
def run(
    atlas: AtlasLike,
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    atlas_options: AtlasOptions,
    settings: Settings,
) -> Results:
    """Compare the samples of an atlas: distances, subgroups, a trajectory, and what goes with them.

    Parameters
    ----------
    atlas
        What `open_atlas` gives, or takes; or a table of counts by sample and state.
    output
        A folder for the results and the report. Giving the same one again resumes from its finished stages.
    overwrite
        Replace the results of another analysis in `output`.
    client
        A `distributed.Client`, or what `connect` gives. Default: the current client, else local threads.

    Examples
    --------
    >>> results = run("atlas.zarr", sample_key="sample", cell_type_key="cell_type", condition_key="condition")
    >>> bool(results.samples.obs["pseudotime"].between(0, 1).all())
    True
    """
    request = request_for(atlas, atlas_options, settings, FEWEST_SAMPLES)
    check_analysis(request.cohort.roster, settings)
    engine = engine_within_memory(client, need_to_run(request))
    with open_workspace("run", request.input, request.parameters(), output, overwrite, engine) as workspace:
        done = run_stages(request, workspace)
        return workspace.publish(done.samples, done.interpretation.roster.study, done.parts)


@with_keywords
def distances(
    atlas: AtlasLike,
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    atlas_options: AtlasOptions,
    settings: Settings,
) -> Results:
    """`run`, as far as the distances. It takes the same options, so that `run` can follow in the same folder."""
    request = request_for(atlas, atlas_options, _before_analysis(settings), FEWEST_FOR_DISTANCES)
    parameters = request.parameters(MethodOptions, ComparisonOptions)
    engine = engine_within_memory(client, need_to_compare(request))
    with open_workspace("distances", request.input, parameters, output, overwrite, engine) as workspace:
        comparison = compare_samples(request, workspace)
        roster = comparison.cohort.roster
        return workspace.publish(samples_of(roster, comparison.counted), roster.study, comparison.parts)


@with_keywords
def sample_distances(
    atlas: AtlasLike,
    method: str = MethodOptions.method,
    *,
    client: ClientLike = None,
    atlas_options: AtlasOptions,
    settings: Settings,
) -> pd.DataFrame:
    """The distances between all samples of an atlas, indexed by sample id. Takes the options of `run`.

    Examples
    --------
    >>> matrix = sample_distances("atlas.zarr", "pilot", sample_key="sample", cell_type_key="cell_type")
    >>> float(matrix.loc["sample_1", "sample_1"])
    0.0
    """
    request = request_for(atlas, atlas_options, _before_analysis(settings), FEWEST_FOR_DISTANCES, is_bare=True)
    comparison = compare_samples(request, Workspace(engine_within_memory(client, need_to_compare(request))))
    ids = comparison.cohort.roster.ids
    return pd.DataFrame(comparison.distances.value.matrix, ids, ids, copy=False)


def _before_analysis(settings: Settings) -> Settings:
    return Settings.taken_from(settings.values(MethodOptions, ComparisonOptions))
