"""`pilot-dask predict`: how well the cells predict a patient's class, number or survival."""

from contextlib import suppress
from dataclasses import replace

from pilot_dask.analysis.design import UntestableError
from pilot_dask.engine import ClientLike
from pilot_dask.engine.needs import engine_within_memory
from pilot_dask.io.atlas import AtlasLike
from pilot_dask.io.results import Results
from pilot_dask.options import AtlasOptions, PredictionOptions, Settings, with_keywords
from pilot_dask.pipeline.stages.interpretation import check_analysis
from pilot_dask.pipeline.stages.memory import need_to_predict
from pilot_dask.pipeline.stages.prediction import learn_to_predict, prediction_task
from pilot_dask.pipeline.stages.request import Request, request_for
from pilot_dask.pipeline.stages.whole_run import run_stages
from pilot_dask.pipeline.workspace import Output, open_workspace

# Too few patients are refused later, in terms of prediction.
FEWEST_SAMPLES = 2


@with_keywords
def predict(
    atlas: AtlasLike,
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    options: PredictionOptions,
    atlas_options: AtlasOptions,
    settings: Settings,
) -> Results:
    """Do all that `run` does, and measure how well the cells predict patients whom the model has not seen.

    Give `target`, or `time_key` and `event_key`. The target is also the condition, unless another is named. With
    `adjust`, the results say how much the cells add to those covariates. `project` then predicts new samples.

    Returns
    -------
    Results
        Those of `run`, with the tables `prediction`, `predictions` and `importance`.

    Examples
    --------
    >>> results = predict("atlas.zarr", target="condition", sample_key="sample", cell_type_key="cell_type")
    >>> results.tables["prediction"]["metric"].tolist()
    ['auc', 'balanced_accuracy']
    """
    request = _request(atlas, atlas_options, settings, options)
    # What cannot be learnt is refused now, before any matrix is read.
    prediction_task(request.cohort.roster, options)
    check_analysis(request.cohort.roster, settings)
    source = request.input
    source = replace(source, identity={**source.identity, "target": options.target or options.time_key})
    parameters = request.parameters() | options.in_use()
    engine = engine_within_memory(client, need_to_predict(request))
    with open_workspace("predict", source, parameters, output, overwrite, engine) as workspace:
        run = run_stages(request, workspace)
        prediction = learn_to_predict(run, options, workspace)
        return workspace.publish(run.samples, run.interpretation.roster.study, [*run.parts, prediction])


def _request(atlas: AtlasLike, atlas_options: AtlasOptions, settings: Settings, options: PredictionOptions) -> Request:
    is_own_condition = settings.condition_key is None and options.target not in (None, *(settings.adjust or ()))
    if is_own_condition:
        # Covariates that leave the target nothing to be tested for can still be compared with the cells.
        with suppress(UntestableError):
            by_target = replace(settings, condition_key=options.target)
            return request_for(atlas, atlas_options, by_target, FEWEST_SAMPLES, options.columns)
    return request_for(atlas, atlas_options, settings, FEWEST_SAMPLES, options.columns)
