"""`pilot-dask evaluate`: scoring methods against the condition, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from pilot_dask.analysis.scores import SCORES, friedman_ranks, mean_ranks
from pilot_dask.engine import ClientLike
from pilot_dask.engine.needs import engine_within_memory
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.digest import digest
from pilot_dask.io.record import Input
from pilot_dask.io.results import Results
from pilot_dask.options import METHOD_NAMES, AtlasOptions, ComparisonOptions, Settings, as_list, with_keywords
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.comparison import compare_samples
from pilot_dask.pipeline.stages.datasets import Dataset, list_datasets
from pilot_dask.pipeline.stages.interpretation import FEWEST_SAMPLES
from pilot_dask.pipeline.stages.memory import need_to_evaluate
from pilot_dask.pipeline.stages.request import Request, check_request, open_cells, refuse_idle
from pilot_dask.pipeline.stages.scoring import score_comparison
from pilot_dask.pipeline.workspace import Output, Workspace, log, open_workspace
from pilot_dask.schema import tables
from pilot_dask.study import Study


@dataclass(frozen=True)
class Entry:
    """One method on one dataset: what to run, or why it does not apply."""

    dataset: str
    method: str
    request: Request | InputError


@with_keywords
def evaluate(
    datasets: Any,
    methods: str | Sequence[str] = METHOD_NAMES,
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    atlas_options: AtlasOptions,
    options: ComparisonOptions,
) -> Results:
    """Score each method on each dataset, sharing the stages that methods have in common.

    The options hold for all datasets, and `condition_key` is needed. With `subject_key`, no sample is scored by its
    own patient's others. What `adjust` names is taken out of the distances first.

    Parameters
    ----------
    datasets
        Atlases or count tables: one, a list, or a dict by name. One that needs options of its own is a dict with
        those and `atlas`; a ``.toml`` file holds such dicts as tables.

    Returns
    -------
    Results
        With the table `scores`, whose `mean_rank` runs over all scores, and, for several datasets, `ranks`.
        Where a method does not apply, `note` says why.

    Examples
    --------
    >>> keys = {"sample_key": "sample", "cell_type_key": "cell_type", "condition_key": "condition"}
    >>> evaluate("atlas.zarr", ["pilot", "clr"], **keys).tables["scores"]["method"].tolist()
    ['pilot', 'clr']
    """
    names = [require_known(name, METHOD_NAMES, "method") for name in dict.fromkeys(as_list(methods))]
    listed = list_datasets(datasets, atlas_options, options)
    if not names or not listed:
        raise InputError("There is nothing to evaluate: give at least one dataset and one method.")
    entries = [entry for dataset in listed for entry in _entries(dataset, names)]
    requests = [entry.request for entry in entries if isinstance(entry.request, Request)]
    idle = set.intersection(*(set(request.idle_options) for request in requests))
    refuse_idle(Settings.taken_from(options), idle, "This choice of methods")

    used = {name: value for name, value in options.values().items() if name not in idle}
    parameters = atlas_options.values() | used | {"methods": names}
    engine = engine_within_memory(client, need_to_evaluate(requests))
    with open_workspace("evaluate", _input(entries), parameters, output, overwrite, engine) as workspace:
        rows = [{"dataset": entry.dataset, "method": entry.method, **_score(entry, workspace)} for entry in entries]
        scores = pd.DataFrame(rows, columns=["dataset", "method", *SCORES, "f_condition", "seconds", "note"])
        if scores["note"].notna().all():
            raise InputError(scores["note"].iloc[0])
        scores.insert(2, "mean_rank", mean_ranks(scores))
        found = {tables.SCORES: scores}
        ranks = friedman_ranks(scores)
        if len(ranks):
            found[tables.RANKS] = ranks
        return workspace.publish(None, Study(), [Part(tables=found)])


def _entries(dataset: Dataset, methods: list[str]) -> list[Entry]:
    settings = Settings.taken_from(dataset.options)
    if not settings.condition_key:
        raise InputError(f"Scores are against the condition, so {dataset.name} needs --condition-key.")
    # Opened as for the default method, which takes every kind of input.
    atlas = open_cells(dataset.source, dataset.atlas_options, settings)

    def entry(method: str) -> Entry:
        try:
            return Entry(dataset.name, method, check_request(atlas, replace(settings, method=method), FEWEST_SAMPLES))
        except InputError as error:
            return Entry(dataset.name, method, error)

    entries = [entry(method) for method in methods]
    if not any(isinstance(each.request, Request) for each in entries):
        raise InputError(f"{dataset.name}: {entries[0].request}")
    return entries


def _input(entries: list[Entry]) -> Input:
    by_dataset = {entry.dataset: entry.request.input for entry in entries if isinstance(entry.request, Request)}
    locations = [each.location for each in by_dataset.values()]
    fingerprint = digest([each.fingerprint for each in by_dataset.values()])
    return Input(" + ".join(map(str, locations)) if all(locations) else None, fingerprint)


def _score(entry: Entry, workspace: Workspace) -> dict[str, Any]:
    if isinstance(entry.request, InputError):
        return {"note": f"Does not apply. {entry.request}"}
    log.info(f"{entry.dataset}: {entry.method}")
    branch = workspace.branch()
    try:
        scores = score_comparison(compare_samples(entry.request, branch), branch.engine)
    except InputError as error:
        return {"note": f"Does not apply. {error}"}
    finally:
        # No other method can use these, and they are the large ones.
        branch.release("measures", "distances")
    return scores | {"seconds": round(sum(stage.seconds for stage in branch.stages.values()), 3)}
