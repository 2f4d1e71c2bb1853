"""`pilot-dask combine`: one analysis from several modalities of the same samples."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.engine import ClientLike, engine_for
from pilot_dask.errors import InputError, listing
from pilot_dask.io.digest import digest
from pilot_dask.io.results import Results, ResultsLike, open_results
from pilot_dask.io.tables.sheets import join_sheet, read_sheet
from pilot_dask.labels import as_covariate
from pilot_dask.options import Settings
from pilot_dask.pipeline.splitting import split_options
from pilot_dask.pipeline.stages.comparison import Comparison
from pilot_dask.pipeline.stages.interpretation import FEWEST_SAMPLES, SAMPLE_LEVEL, analyse_comparison, check_analysis
from pilot_dask.pipeline.stages.study import assign_roles
from pilot_dask.pipeline.workspace import Output, Stage, location_of, open_workspace

GIVEN_NAMES: dict[Any, Any] = {schema.covariate_name(name): name for name in schema.SAMPLE_COLUMNS}


def combine(
    modalities: Sequence[ResultsLike],
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    **options: Any,
) -> Results:
    """Analyse the sum of several results' distances, each scaled to a mean of 1, on the samples that all share.

    `samples.obs` also gets each modality's pseudotime and, as in the PILOT paper, `progression_sum`: the sum of
    those as ranks from 0 to 1.

    Parameters
    ----------
    **options
        Those of ``pilot-dask analyze``. The condition and the other roles default to the first modality's.

    Examples
    --------
    >>> combine(["glomeruli", "tubules"], output="kidney")  # doctest: +SKIP
    """
    [given], parts = split_options(options, SAMPLE_LEVEL), [open_results(each) for each in modalities]
    if len(parts) < 2:
        raise InputError("Combining takes the results of two modalities or more.")
    ids = reduce(lambda left, right: left[left.isin(right)], (part.distances.index for part in parts))
    if len(ids) < FEWEST_SAMPLES:
        examples = " against ".join(listing(part.distances.index, 2) for part in parts)
        raise InputError(f"The modalities share {len(ids)} sample ids ({examples}); combining needs {FEWEST_SAMPLES}.")
    lost = dict.fromkeys(name for part in parts for name in part.distances.index.difference(ids))
    notes = [f"Left out {len(lost):,} samples that some modality lacks: {listing(lost)}."] * bool(lost)

    source = next((part for part in parts if part.parameters.get("condition_key")), parts[0])
    inherited: dict[str, Any] = {"subject_key": GIVEN_NAMES.get(name := source.facts.get("subject"), name)}
    inherited["adjust"] = [GIVEN_NAMES.get(name, name) for name in source.facts.get("adjust", [])]
    if "condition_key" not in given:
        levels = [] if "control" in given or "condition_order" in given else ["control", "condition_order"]
        inherited |= {name: source.parameters.get(name) for name in ("condition_key", *levels)}
    settings = Settings(**inherited | given)
    covariates = _covariates(parts, ids, settings.condition_key)
    if settings.samples is not None:
        covariates = covariates.assign(**join_sheet(read_sheet(settings.samples), ids, notes))
    covariates, facts = assign_roles(covariates, settings, notes)
    check_analysis(covariates, facts, settings)

    matrices = [part.distances.loc[ids, ids].to_numpy() for part in parts]
    total = sum(matrix * (len(ids) * (len(ids) - 1) / (matrix.sum() or 1)) for matrix in matrices)
    summed, places = Stage(digest([total, list(ids)]), {"matrix": total}), [location_of(each) for each in modalities]
    subject = {"location": " + ".join(map(str, places)) if all(places) else None, "fingerprint": summed.key}
    with open_workspace(output, "combine", subject, settings.values(*SAMPLE_LEVEL), overwrite) as workspace:
        workspace.facts.update(facts)
        workspace.note(*notes)
        results = analyse_comparison(Comparison(covariates, summed), settings, workspace, engine_for(client))
        obs = results.require_samples().obs
        times = {
            f"{schema.PSEUDOTIME}_{at}": _aligned(part, obs[schema.PSEUDOTIME])
            for at, part in enumerate(parts, 1)
            if schema.PSEUDOTIME in part.require_samples().obs
        }
        if len(times) == len(parts):
            obs[list(times)] = pd.DataFrame(times)
            obs["progression_sum"] = pd.DataFrame(times).rank(pct=True).sum(axis=1)
        return workspace.publish(results.with_tables(), obs)


def _covariates(parts: Sequence[Results], ids: pd.Index, condition: str | None) -> pd.DataFrame:
    """Each column from the first modality that has it, under the user's own name."""
    tables = [
        part.require_samples().obs.loc[ids].drop(columns=list(schema.SAMPLE_COLUMNS), errors="ignore") for part in parts
    ]
    tables = [table.rename(columns=GIVEN_NAMES) for table in tables]
    if condition:
        levels = pd.DataFrame(
            {at: table[condition].astype(object) for at, table in enumerate(tables) if condition in table}, ids
        )
        disputed = ids[levels.nunique(axis=1).to_numpy() > 1]
        if len(disputed):
            raise InputError(f"The modalities disagree on {condition!r} for the samples {listing(disputed)}.")
    merged = pd.concat(tables, axis=1)
    return pd.DataFrame(
        {name: as_covariate(column) for name, column in merged.loc[:, ~merged.columns.duplicated()].items()}, ids
    )


def _aligned(part: Results, combined: pd.Series) -> pd.Series:
    """A trajectory that no control or sample rooted runs either way; it is turned to agree with the combined one."""
    time = part.require_samples().obs[schema.PSEUDOTIME][combined.index]
    return 1 - time if part.facts["root_rule"] == "crowd" and np.cov(time, combined)[0, 1] < 0 else time
