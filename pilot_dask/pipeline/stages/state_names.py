"""Naming the states: as they are annotated, or by number and main cell type when they were computed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pilot_dask import schema
from pilot_dask.analysis.scores import adjusted_rand_index
from pilot_dask.errors import InputError
from pilot_dask.facts import Facts, StateFacts, StateOrigin
from pilot_dask.labels import cross_count
from pilot_dask.options import MAX_STATES
from pilot_dask.pipeline.parts import CellColumns, Part
from pilot_dask.pipeline.stages.cohort import Cohort
from pilot_dask.pipeline.stages.coordinates import Coordinates
from pilot_dask.pipeline.stages.state_models import Clusters
from pilot_dask.schema import models, tables

UNLABELLED = "(unlabelled)"


@dataclass(frozen=True)
class States:
    """`labels` has one value for each cell that takes part."""

    labels: pd.Categorical
    part: Part


def annotated_states(cell_types: pd.Categorical | None, n_cells: int, key: str | None) -> pd.Categorical:
    """The annotation in the column `key`; without one, all cells as one state."""
    if cell_types is None:
        return pd.Categorical.from_codes(np.zeros(n_cells, np.int8), pd.Index([schema.ALL_CELLS], dtype=object))
    if len(cell_types.categories) > MAX_STATES:
        raise InputError(
            f"--cell-type-key {key!r} has {len(cell_types.categories):,} values; the limit is {MAX_STATES:,} states."
        )
    # In the tables, this name stands for all cells.
    states = cell_types.rename_categories({schema.ALL_CELLS: f"{schema.ALL_CELLS} (cell type)"})
    if not states.isna().any():
        return states
    return states.set_categories(states.categories.union([UNLABELLED], sort=False)).fillna(UNLABELLED)


def annotation_of(cohort: Cohort) -> pd.Categorical:
    return annotated_states(cohort.cell_types, len(cohort.samples), cohort.atlas.options.cell_type_key)


def computed_states(
    clusters: Clusters, origin: StateOrigin, space: Coordinates, cell_types: pd.Categorical | None
) -> States:
    names = _cluster_names(clusters.codes, cell_types)
    labels = _as_named_states(clusters.codes, names)
    cell_names = space.atlas.source.cell_names()

    found = dict(clusters.tables)
    if tables.MEDOIDS in found:
        medoids = found[tables.MEDOIDS].assign(state=names, cell=cell_names[found[tables.MEDOIDS]["row"]])
        found[tables.MEDOIDS] = medoids.sort_values("n_cells", ascending=False, kind="stable", ignore_index=True)
    agreement = None
    if cell_types is not None:
        counts = cross_count(labels, cell_types)
        found[tables.STATE_TYPES] = _state_types(counts)
        agreement = adjusted_rand_index(counts.to_numpy())

    columns = {schema.STATE: labels, **clusters.columns}
    for column, codes in clusters.other_codes.items():
        columns[column] = _as_named_states(codes, _cluster_names(codes, cell_types))
    part = Part(
        tables=found,
        facts=Facts(states=StateFacts(origin, space.space.describe(), clusters.n_fitted, agreement)),
        cells=CellColumns(cell_names, space.keep, columns),
        model={
            **models.STATES.stored({"names": names, **clusters.model}),
            **models.STATE_SPACE.stored(space.space.to_arrays()),
        },
    )
    return States(labels, part)


def _cluster_names(codes: np.ndarray, cell_types: pd.Categorical | None) -> np.ndarray:
    """Each code's name: its rank by size, with its main cell type if there is an annotation. Blank if it is unused."""
    names = np.full(codes.max() + 1, "", object)
    for rank, code in enumerate(_largest_first(codes), 1):
        names[code] = str(rank)
    if cell_types is not None:
        counts = cross_count(pd.Categorical.from_codes(codes, range(len(names))), cell_types)
        for code, main_type in counts[counts.any(axis=1)].idxmax(axis=1).items():
            names[code] = f"{names[code]} ({main_type})"
    return names


def as_states(codes: np.ndarray, names: np.ndarray, states: pd.Index) -> pd.Categorical:
    """The cells' clusters under their `names`, with the `states` as the levels."""
    place_of_code = states.get_indexer(pd.Index(names, dtype=object))
    return pd.Categorical.from_codes(place_of_code[codes], states)


def _as_named_states(codes: np.ndarray, names: np.ndarray) -> pd.Categorical:
    return as_states(codes, names, pd.Index(names[_largest_first(codes)], dtype=object))


def _largest_first(codes: np.ndarray) -> np.ndarray:
    """The codes in use."""
    sizes = np.bincount(codes)
    return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]


def _state_types(counts: pd.DataFrame) -> pd.DataFrame:
    counts = counts.rename_axis(index=schema.STATE, columns="cell_type")
    shares = counts.div(counts.sum(axis=1), axis=0)
    pairs = pd.DataFrame({"n_cells": counts.stack(), "share": shares.stack()})
    return pairs[pairs["n_cells"] > 0].reset_index()
