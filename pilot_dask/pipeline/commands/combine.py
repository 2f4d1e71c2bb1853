"""`pilot-dask combine`: one analysis from several modalities of the same samples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.engine import ClientLike
from pilot_dask.engine.needs import engine_within_memory
from pilot_dask.errors import InputError, listing
from pilot_dask.io.digest import digest
from pilot_dask.io.record import Input
from pilot_dask.io.results import Results, ResultsLike, open_results
from pilot_dask.labels import as_covariate, as_levels, in_order_of
from pilot_dask.options import InterpretationOptions, with_keywords
from pilot_dask.pipeline.parts import Part
from pilot_dask.pipeline.stages.associations import covariate_tests
from pilot_dask.pipeline.stages.comparison import Distances
from pilot_dask.pipeline.stages.counts import samples_of
from pilot_dask.pipeline.stages.factors import factors_of
from pilot_dask.pipeline.stages.interpretation import FEWEST_SAMPLES, check_analysis, interpret
from pilot_dask.pipeline.stages.memory import need_to_combine
from pilot_dask.pipeline.stages.origin import Origin
from pilot_dask.pipeline.study import Roster, load_sheet, make_roster, with_sheet, with_stored_names
from pilot_dask.pipeline.workspace import Output, Stage, location_of, open_workspace


@with_keywords
def combine(
    modalities: Sequence[ResultsLike],
    *,
    output: Output = None,
    overwrite: bool = False,
    client: ClientLike = None,
    options: InterpretationOptions,
) -> Results:
    """Analyse the sum of several results' distances, each scaled to a mean of 1, on the samples that all share.

    The study is that of the first modality with a condition, as far as the options leave it. `samples.obs` also gets
    each modality's pseudotime and, as in the PILOT paper, `progression_sum`: the sum of those as ranks from 0 to 1.

    Examples
    --------
    >>> keys = {"sample_key": "sample", "cell_type_key": "cell_type"}
    >>> both = combine([run("atlas.zarr", method=name, **keys) for name in ("pilot", "clr")])
    >>> "progression_sum" in both.samples.obs
    True
    """
    if len(modalities) < 2:
        raise InputError("Combining takes the results of two modalities or more.")
    engine = engine_within_memory(client, need_to_combine(modalities, options.remove))
    opened = [open_results(each) for each in modalities]
    notes: list[str] = []
    ids = _shared_samples(opened, notes)
    roster = _roster(opened, ids, options, notes)
    check_analysis(roster, options)

    total = np.sum([_with_mean_one(each.distances.loc[ids, ids].to_numpy()) for each in opened], axis=0)
    distances = Stage(digest([total, list(ids)]), Distances(total))
    locations = [location_of(each) for each in modalities]
    source = Input(" + ".join(map(str, locations)) if all(locations) else None, distances.key)
    with open_workspace("combine", source, options.values(), output, overwrite, engine) as workspace:
        workspace.note(*roster.notes)
        origin = Origin.of_modalities(opened, roster, options.seed)
        interpretation = interpret(distances, origin, roster, options, workspace)
        parts = [
            *interpretation.parts,
            factors_of(interpretation),
            covariate_tests(interpretation, None, options, workspace),
            _progression(opened, interpretation.pseudotime),
        ]
        return workspace.publish(samples_of(roster), roster.study, parts)


def _shared_samples(modalities: Sequence[Results], notes: list[str]) -> pd.Index:
    each_ids = [each.distances.index for each in modalities]
    shared = each_ids[0]
    for ids in each_ids[1:]:
        shared = shared[shared.isin(ids)]
    if len(shared) < FEWEST_SAMPLES:
        examples = " against ".join(listing(ids, 2) for ids in each_ids)
        raise InputError(
            f"The modalities share {len(shared)} sample ids ({examples}); combining needs {FEWEST_SAMPLES}."
        )
    lost = dict.fromkeys(name for ids in each_ids for name in ids.difference(shared))
    if lost:
        notes.append(f"Left out {len(lost):,} samples that some modality lacks: {listing(lost)}.")
    return shared


def _roster(modalities: Sequence[Results], ids: pd.Index, options: InterpretationOptions, notes: list[str]) -> Roster:
    leading = next((each for each in modalities if each.study.condition), modalities[0])
    # No test here takes a formula.
    earlier = leading.study.without_formula()
    if options.remove is not None:
        earlier = replace(earlier, adjust=earlier.adjusted_for, removed=None)
    tables = [_user_columns(each, ids) for each in modalities]
    sheet = load_sheet(options, leading.parameters.get("sample_key"), notes, earlier, [options.remove])
    covariates = with_sheet(_merged(tables), None if sheet is None else with_stored_names(sheet), notes)
    roster = make_roster(covariates, options, notes, earlier, options.remove)
    if roster.study.condition and (sheet is None or roster.study.condition not in sheet):
        _require_agreement(tables, roster.study.condition)
    return roster


def _user_columns(results: Results, ids: pd.Index) -> pd.DataFrame:
    obs = results.require_samples().obs
    return obs.loc[ids, [name for name in obs if not schema.is_ours(name)]]


def _merged(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Each column from the first modality that has it, without the levels that no shared sample has."""
    columns: dict[str, pd.Series] = {}
    for table in tables:
        for name, column in table.items():
            columns.setdefault(name, in_order_of(as_covariate(column), column))
    return pd.DataFrame(columns, tables[0].index)


def _require_agreement(tables: Sequence[pd.DataFrame], condition: str) -> None:
    versions = pd.concat([as_levels(table[condition]).astype(object) for table in tables if condition in table], axis=1)
    disputed = versions.index[versions.nunique(axis=1) > 1]
    if len(disputed):
        raise InputError(f"The modalities disagree on {condition!r} for the samples {listing(disputed)}.")


def _with_mean_one(distances: np.ndarray) -> np.ndarray:
    n_pairs = len(distances) * (len(distances) - 1)
    return distances * (n_pairs / (distances.sum() or 1))


def _progression(modalities: Sequence[Results], combined: pd.Series) -> Part:
    if any(each.facts.trajectory is None for each in modalities):
        return Part()
    times = pd.DataFrame(
        {f"{schema.PSEUDOTIME}_{number}": _aligned(each, combined) for number, each in enumerate(modalities, 1)}
    )
    times[schema.PROGRESSION] = times.rank(pct=True).sum(axis=1)
    return Part(columns={name: column.to_numpy() for name, column in times.items()})


def _aligned(modality: Results, combined: pd.Series) -> pd.Series:
    """A trajectory that no control or sample rooted runs either way; it is turned to agree with the combined one."""
    assert modality.facts.trajectory is not None
    time = modality.require_samples().obs[schema.PSEUDOTIME][combined.index]
    runs_either_way = modality.facts.trajectory.root_rule == "crowd"
    return 1 - time if runs_either_way and np.cov(time, combined)[0, 1] < 0 else time
