"""The main job, and its two halves."""

from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.engine import ClientLike, engine_for
from pilot_dask.io.atlas import AtlasLike
from pilot_dask.io.digest import digest
from pilot_dask.io.results import Results
from pilot_dask.io.tables.grid import TableLike
from pilot_dask.io.tables.matrices import read_square
from pilot_dask.io.tables.sheets import join_sheet, read_sheet
from pilot_dask.options import AtlasOptions, Settings
from pilot_dask.pipeline.first_run import start_filling_caches
from pilot_dask.pipeline.splitting import split_options
from pilot_dask.pipeline.stages.bootstrap import with_bootstrap
from pilot_dask.pipeline.stages.cell_map import with_cell_map
from pilot_dask.pipeline.stages.comparison import (
    Comparison,
    Request,
    check_request,
    compare_samples,
    open_cells,
    require_samples,
)
from pilot_dask.pipeline.stages.drivers import feature_drivers
from pilot_dask.pipeline.stages.interpretation import (
    FEWEST_SAMPLES,
    SAMPLE_LEVEL,
    analyse_comparison,
    check_analysis,
)
from pilot_dask.pipeline.stages.study import assign_roles, roles_in
from pilot_dask.pipeline.workspace import Output, Stage, Workspace, location_of, open_workspace
from pilot_dask.samples.registry import METHODS


def run(
    atlas: AtlasLike, *, output: Output = None, overwrite: bool = False, client: ClientLike = None, **options: Any
) -> Results:
    """Compare the samples of an atlas: distances, subgroups, a trajectory, and what goes with them.

    Parameters
    ----------
    atlas
        What `open_atlas` gives, or takes.
    output
        A folder for the results and the report. Giving the same one again resumes from its finished stages.
    overwrite
        Replace the results of another analysis in `output`.
    client
        A `distributed.Client`, or what `connect` gives. Default: the current client, else local threads.
    **options
        Those of ``pilot-dask run``, with underscores: `condition_key`, `control`, `method`, `k` and so on.
        `samples` may be a DataFrame.

    Examples
    --------
    >>> results = run(atlas, condition_key="disease", control="healthy", output="results")  # doctest: +SKIP
    """
    request, engine = _request_for(atlas, options, FEWEST_SAMPLES), engine_for(client)
    check_analysis(*roles_in(request.atlas, request.cohort, request.settings, []), request.settings)
    with open_workspace(output, "run", request.subject, _parameters(request), overwrite) as workspace:
        start_filling_caches(engine)
        comparison = compare_samples(request, workspace, engine)
        results = analyse_comparison(comparison, request.settings, workspace, engine)
        results = with_bootstrap(results, comparison, request.settings, workspace, engine)
        assert comparison.cells is not None and comparison.states is not None
        is_circular = workspace.facts["is_circular"] = not METHODS[request.settings.method].only_counts
        results = feature_drivers(results, request.atlas, comparison.cells, is_circular, workspace, engine)
        results = with_cell_map(results, comparison.space, comparison.states.labels, workspace)
        return workspace.publish(results, comparison.covariates)


def distances(
    atlas: AtlasLike, *, output: Output = None, overwrite: bool = False, client: ClientLike = None, **options: Any
) -> Results:
    """`run`, as far as the distances."""
    request = _request_for(atlas, options, 2)
    with open_workspace(output, "distances", request.subject, _parameters(request), overwrite) as workspace:
        comparison = compare_samples(request, workspace, engine_for(client))
        return workspace.publish(comparison.results(request.settings), comparison.covariates)


def sample_distances(
    atlas: AtlasLike, method: str = "pilot", *, client: ClientLike = None, **options: Any
) -> pd.DataFrame:
    """The distances between all samples of an atlas, indexed by sample id. Takes the options of `run`.

    Examples
    --------
    >>> sample_distances(atlas, method="pilot", cost="euclidean")  # doctest: +SKIP
    """
    request = _request_for(atlas, options | {"method": method}, 2, is_bare=True)
    found = compare_samples(request, Workspace(), engine_for(client))
    return pd.DataFrame(found.distances["matrix"], found.covariates.index, found.covariates.index, copy=False)


def analyze(
    matrix: TableLike | np.ndarray,
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    sample_key: str | None = None,
    **options: Any,
) -> Results:
    """The sample-level half of `run`, on distances made elsewhere.

    Parameters
    ----------
    matrix
        A square DataFrame or table file with ids, or an array or ``.npy`` file in the order of `samples`.
    sample_key
        The column of `samples` that holds the ids. Default: the first.
    **options
        Those of ``pilot-dask analyze``: `samples`, `condition_key`, `control` and so on.

    Examples
    --------
    >>> analyze("distances.csv", samples="sheet.xlsx", condition_key="disease")  # doctest: +SKIP
    """
    settings = Settings(**split_options(options, SAMPLE_LEVEL)[0])
    levelled = [settings.condition_key, settings.subject_key]
    sheet = None if settings.samples is None else read_sheet(settings.samples, sample_key, levelled)
    square = read_square(matrix, "the distance matrix", None if sheet is None else list(sheet.index))
    require_samples(square.index, FEWEST_SAMPLES)
    notes: list[str] = []
    covariates = square[[]] if sheet is None else join_sheet(sheet, square.index, notes)
    covariates, roles = assign_roles(covariates, settings, notes)
    check_analysis(covariates, roles, settings)

    given = Stage(digest(square), {"matrix": square.to_numpy()})
    subject = {"location": location_of(matrix), "fingerprint": given.key}
    with open_workspace(output, "analyze", subject, settings.values(*SAMPLE_LEVEL), overwrite) as workspace:
        workspace.facts.update(roles)
        workspace.note(*notes)
        results = analyse_comparison(Comparison(covariates, given), settings, workspace, engine_for(client))
        return workspace.publish(results, covariates)


def _request_for(
    atlas: AtlasLike | pd.DataFrame, options: dict[str, Any], fewest_samples: int, is_bare: bool = False
) -> Request:
    about_atlas, rest = split_options(options, [AtlasOptions], [Settings])
    settings = Settings(**rest)
    return check_request(open_cells(atlas, about_atlas, settings), settings, fewest_samples, is_bare)


def _parameters(request: Request) -> dict[str, Any]:
    return request.atlas.options.values() | request.settings.values()
