"""`pilot-dask evaluate`: scoring methods against the condition, side by side."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from pilot_dask.analysis.associations import is_testable
from pilot_dask.analysis.scores import SCORES, friedman_ranks, score_distances
from pilot_dask.engine import ClientLike, Engine, engine_for
from pilot_dask.errors import InputError, require_known
from pilot_dask.io.atlas import Atlas
from pilot_dask.io.digest import digest
from pilot_dask.io.results import Results
from pilot_dask.options import METHOD_NAMES, AtlasOptions, ComparisonOptions, Settings, as_list
from pilot_dask.pipeline.splitting import split_options
from pilot_dask.pipeline.stages.comparison import Request, check_request, compare_samples, open_cells
from pilot_dask.pipeline.stages.interpretation import FEWEST_SAMPLES
from pilot_dask.pipeline.workspace import Output, Workspace, location_of, log, open_workspace


@dataclass(frozen=True)
class Entry:
    """One method on one dataset: what to run, or why it does not apply."""

    dataset: str
    method: str
    request: Request | InputError


def evaluate(
    datasets: Any,
    methods: str | Sequence[str] = METHOD_NAMES,
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    **options: Any,
) -> Results:
    """Score each method on each dataset, sharing the stages that methods have in common.

    Parameters
    ----------
    datasets
        Atlases or count tables: one, a list, or a dict by name. One that needs options of its own is a dict with
        those and `atlas`; a ``.toml`` file holds such dicts as tables.
    **options
        Those of ``pilot-dask run``, for all datasets. `condition_key` is needed.

    Returns
    -------
    Results
        With the table `scores` and, for several datasets, `ranks`. Where a method does not apply, `note` says why.

    Examples
    --------
    >>> evaluate("a.h5ad", ["pilot", "clr"], sample_key="donor", condition_key="disease", k=20)  # doctest: +SKIP
    """
    split_options(options, [AtlasOptions, ComparisonOptions])
    names = [require_known(name, METHOD_NAMES, "method") for name in dict.fromkeys(as_list(methods))]
    described = _named(datasets)
    if not names or not described:
        raise InputError("There is nothing to evaluate: give at least one dataset and one method.")
    entries = [entry for name, own in described.items() for entry in _entries(name, options | own, names)]
    sources = {entry.dataset: entry.request.atlas.source for entry in entries if isinstance(entry.request, Request)}
    places = [source.location for source in sources.values()]
    subject = {
        "location": " + ".join(map(str, places)) if all(places) else None,
        "fingerprint": digest([source.fingerprint for source in sources.values()]),
    }
    with open_workspace(output, "evaluate", subject, options | {"methods": names}, overwrite) as workspace:
        workspace.finished = {}
        rows = [
            {"dataset": each.dataset, "method": each.method, **_score(each, workspace, engine_for(client))}
            for each in entries
        ]
        scores = pd.DataFrame(rows, columns=["dataset", "method", *SCORES, "f_condition", "seconds", "note"])
        if scores["note"].notna().all():
            raise InputError(scores["note"].iloc[0])
        ranks = friedman_ranks(scores)
        return workspace.publish(
            Results({}, tables={"scores": scores} | ({"ranks": ranks} if len(ranks) else {})), scores
        )


def _named(datasets: Any) -> dict[str, dict[str, Any]]:
    """Each dataset's options, with its `atlas`, by name."""
    if isinstance(datasets, Mapping):
        return {
            str(name): dict(each) if isinstance(each, Mapping) else {"atlas": each} for name, each in datasets.items()
        }
    named: dict[str, dict[str, Any]] = {}
    for at, each in enumerate(datasets if isinstance(datasets, list | tuple) else [datasets], 1):
        path = Path(location_of(each) or (isinstance(each, Atlas) and each.source.location) or f"dataset {at}")
        found = _read_datasets(path) if path.suffix == ".toml" else _named({path.stem: each})
        named |= {f"{name} ({at})" if name in named else name: own for name, own in found.items()}
    return named


def _read_datasets(path: Path) -> dict[str, dict[str, Any]]:
    """Paths in the file are relative to it."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the list of datasets {path} ({error}).") from None
    for name, own in tables.items():
        if not isinstance(own, dict) or "atlas" not in own:
            raise InputError(f'{path}: each dataset is a [table] with `atlas = "PATH"`, and {name!r} is not.')
        own |= {key: str(path.parent / own[key]) for key in ("atlas", "samples") if "://" not in own.get(key, "://")}
    return {name: {key.replace("-", "_"): value for key, value in own.items()} for name, own in tables.items()}


def _entries(dataset: str, options: dict[str, Any], methods: list[str]) -> list[Entry]:
    source = options.pop("atlas")
    about_atlas, rest = split_options(options, [AtlasOptions], [ComparisonOptions])
    settings = Settings(**rest)
    if not settings.condition_key:
        raise InputError(f"Scores are against the condition, so {dataset} needs --condition-key.")
    atlas, entries = open_cells(source, about_atlas, replace(settings, method="clr")), []
    for method in methods:
        try:
            entries.append(
                Entry(dataset, method, check_request(atlas, replace(settings, method=method), FEWEST_SAMPLES))
            )
        except InputError as error:
            entries.append(Entry(dataset, method, error))
    if not any(isinstance(entry.request, Request) for entry in entries):
        raise InputError(f"{dataset}: {entries[0].request}")
    return entries


def _score(entry: Entry, workspace: Workspace, engine: Engine) -> dict[str, Any]:
    if isinstance(entry.request, InputError):
        return {"note": f"Does not apply. {entry.request}"}
    log.info(f"{entry.dataset}: {entry.method}")
    # Its own facts and stage times, over the finished stages of all.
    own = replace(workspace, manifest=workspace.manifest | Workspace().manifest)
    try:
        comparison = compare_samples(entry.request, own, engine)
        covariates, facts = comparison.covariates, own.facts
        others = [
            name
            for name, column in covariates.items()
            if is_testable(column) and name not in (facts["condition"], facts["subject"])
        ]
        distances = pd.DataFrame(comparison.distances["matrix"], covariates.index, covariates.index)
        roles = facts["control"] is not None, facts["is_ordered"], entry.request.settings.seed
        scores = score_distances(distances, covariates[facts["condition"]], covariates[others], *roles)
    except InputError as error:
        return {"note": f"Does not apply. {error}"}
    return scores | {"seconds": round(sum(stage["seconds"] for stage in own.manifest["stages"].values()), 3)}
