"""The main job, and its two halves."""

import os
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.engine import ClientLike, Engine, engine_for
from pilot_dask.errors import require_known
from pilot_dask.io.atlas import AtlasLike, open_atlas
from pilot_dask.io.results import Results
from pilot_dask.io.tables import TableLike, join_sheet, read_sheet, read_square
from pilot_dask.options import AnalysisOptions, AtlasOptions, SeedOptions, Settings, StudyOptions
from pilot_dask.pipeline.comparison import Comparison, Request, check_request, compare_samples, require_samples
from pilot_dask.pipeline.drivers import feature_drivers, state_drivers
from pilot_dask.pipeline.interpretation import check_analysis, interpret
from pilot_dask.pipeline.study import assign_roles
from pilot_dask.pipeline.workspace import Output, Stage, Workspace, digest, open_workspace
from pilot_dask.samples.registry import METHODS

FEWEST_SAMPLES = 3
SAMPLE_LEVEL = (StudyOptions, AnalysisOptions, SeedOptions)


def run(atlas: AtlasLike, *, output: Output = None, overwrite: bool = False, client: ClientLike = None, **options: Any) -> Results:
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
    request, engine = request_for(atlas, options, FEWEST_SAMPLES), engine_for(client)
    check_analysis(request.cohort.covariates, request.settings)
    with open_workspace(output, "run", request.subject, _parameters(request), overwrite) as workspace:
        comparison = compare_samples(request, workspace, engine)
        results = analyse_comparison(comparison, request.settings, workspace, engine)
        assert comparison.cells is not None
        is_circular = workspace.facts["is_circular"] = METHODS[request.settings.method].reads != "counts"
        results = feature_drivers(results, request.atlas, comparison.cells, is_circular, workspace, engine)
        return workspace.publish(results, comparison.covariates)


def distances(
    atlas: AtlasLike, *, output: Output = None, overwrite: bool = False, client: ClientLike = None, **options: Any
) -> Results:
    """`run`, as far as the distances."""
    request = request_for(atlas, options, 2)
    with open_workspace(output, "distances", request.subject, _parameters(request), overwrite) as workspace:
        comparison = compare_samples(request, workspace, engine_for(client))
        return workspace.publish(comparison.results(request.settings), comparison.covariates)


def sample_distances(atlas: AtlasLike, method: str = "pilot", *, client: ClientLike = None, **options: Any) -> pd.DataFrame:
    """The distances between all samples of an atlas, indexed by sample id. Takes the options of `run`.

    Examples
    --------
    >>> sample_distances(atlas, method="pilot", cost="euclidean")  # doctest: +SKIP
    """
    return distances(atlas, method=method, client=client, **options).distances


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
    settings = sample_level_settings(options)
    levelled = [settings.condition_key, settings.subject_key]
    sheet = None if settings.samples is None else read_sheet(settings.samples, sample_key, levelled)
    square = read_square(matrix, "the distance matrix", None if sheet is None else list(sheet.index))
    require_samples(square.index, FEWEST_SAMPLES)
    notes: list[str] = []
    covariates = square[[]] if sheet is None else join_sheet(sheet, square.index, notes)
    check_analysis(covariates, settings)
    covariates, roles = assign_roles(covariates, settings, notes)

    given = Stage(digest(square), {"matrix": square.to_numpy()})
    subject = {"location": location_of(matrix), "fingerprint": given.key}
    with open_workspace(output, "analyze", subject, settings.values(*SAMPLE_LEVEL), overwrite) as workspace:
        workspace.facts.update(roles)
        workspace.note(*notes)
        results = analyse_comparison(Comparison(covariates, given), settings, workspace, engine_for(client))
        return workspace.publish(results, covariates)


def analyse_comparison(comparison: Comparison, settings: Settings, workspace: Workspace, engine: Engine) -> Results:
    results = interpret(comparison.results(settings), comparison.distances, settings, workspace, engine)
    return state_drivers(results, workspace)


def request_for(atlas: AtlasLike, options: dict[str, Any], fewest_samples: int) -> Request:
    for name in options:
        require_known(name, AtlasOptions.names() + Settings.names(), "option")
    settings = Settings(**Settings.pick(options))
    return check_request(open_atlas(atlas, **AtlasOptions.pick(options)), settings, fewest_samples)


def sample_level_settings(options: dict[str, Any]) -> Settings:
    for name in options:
        require_known(name, Settings().values(*SAMPLE_LEVEL), "option")
    return Settings(**options)


def location_of(source: object) -> str | None:
    return os.path.realpath(source) if isinstance(source, str | os.PathLike) else None


def _parameters(request: Request) -> dict[str, Any]:
    return request.atlas.options.values() | request.settings.values()
