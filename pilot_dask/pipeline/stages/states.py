"""The stage that gives each cell a state: its annotation, a PAM cluster or a GM-VAE component."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api.extensions import take

from pilot_dask import schema
from pilot_dask.analysis.scores import adjusted_rand_index
from pilot_dask.cells.gmvae.fit import require_torch
from pilot_dask.errors import InputError
from pilot_dask.io.arrays import nest, unnest
from pilot_dask.io.atlas import Atlas
from pilot_dask.labels import cross_count
from pilot_dask.options import DEFAULT_FIT_CELLS, MAX_STATES, Settings
from pilot_dask.pipeline.stages.cohort import Cohort
from pilot_dask.pipeline.stages.coordinates import Coordinates
from pilot_dask.pipeline.stages.state_models import gmvae_stage, pam_stage
from pilot_dask.pipeline.workspace import Stage, Workspace
from pilot_dask.samples.registry import METHODS

UNLABELLED = "(unlabelled)"


@dataclass(frozen=True)
class States:
    """`labels` has one value for each cell that takes part; `cells` is `cells.zarr`, if states were computed."""

    labels: pd.Categorical
    cells: AnnData | None = None
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    model: dict[str, np.ndarray] = field(default_factory=dict)


def state_source(atlas: Atlas, settings: Settings) -> str:
    """Where the states come from: `annotation`, `pam`, `gmvae`, or `none` for one state of all cells."""
    wanted, is_annotated = METHODS[settings.method].states, atlas.options.cell_type_key is not None
    if wanted != "optional" and not is_annotated and settings.k is None:
        raise InputError(
            "The cells need states. Name their annotation with --cell-type-key, or find K states with -k K."
        )
    if wanted == "gmvae":
        require_torch()
        return "gmvae"
    return "pam" if wanted == "needed" and settings.k else "annotation" if is_annotated else "none"


def find_states(
    atlas: Atlas, cohort: Cohort, settings: Settings, space: Coordinates | None, workspace: Workspace
) -> States:
    source = workspace.facts["states"] = state_source(atlas, settings)
    if source in ("annotation", "none"):
        return States(annotated_states(atlas, cohort.cell_types, len(cohort.samples)))
    assert space is not None
    samples, size = cohort.samples.codes, settings.fit_cells or DEFAULT_FIT_CELLS
    if source == "pam":
        assert settings.k is not None
        stage = pam_stage(space, samples, size, [settings.k], False, settings, workspace)
    else:
        k = settings.k or _count_cell_types(atlas, cohort)
        stage = gmvae_stage(space, samples, size, k, settings, workspace)
    return named_states(stage, space, cohort.cell_types, workspace)


def named_states(stage: Stage, space: Coordinates, cell_types: pd.Categorical | None, workspace: Workspace) -> States:
    """Computed states, numbered from the largest and named by their main cell type if there is an annotation."""
    labels, names = name_clusters(stage["labels"], cell_types)
    tables = {name: value for name, value in stage.values.items() if isinstance(value, pd.DataFrame)}
    cell_names = space.atlas.source.cell_names()
    if "medoids" in tables:
        medoids = tables["medoids"].assign(state=names, cell=cell_names[tables["medoids"]["row"]])
        tables["medoids"] = medoids.sort_values("n_cells", ascending=False, kind="stable", ignore_index=True)
    if cell_types is not None:
        counts = cross_count(labels, cell_types).rename_axis(index=schema.STATE, columns="cell_type")
        pairs = {"n_cells": counts.stack(), "share": counts.div(counts.sum(axis=1), axis=0).stack()}
        tables["state_types"] = pd.DataFrame(pairs).query("n_cells > 0").reset_index()
        workspace.facts["annotation_ari"] = adjusted_rand_index(counts.to_numpy())
    workspace.facts.update(state_space=space.space.describe(), n_fitted=stage["n_fitted"])

    columns = {schema.STATE: labels} | unnest("cells", stage.values)
    columns |= {name: name_clusters(codes, cell_types)[0] for name, codes in unnest("other", stage.values).items()}
    # Cells that take no part are there too, without a state.
    rows = np.where(space.keep, space.keep.cumsum() - 1, -1)
    blanks = {name: False if values.dtype == bool else np.nan for name, values in columns.items()}
    obs = {name: take(values, rows, allow_fill=True, fill_value=blanks[name]) for name, values in columns.items()}
    with warnings.catch_warnings(action="ignore"):
        cells = AnnData(obs=pd.DataFrame(obs, cell_names))
    model = {"names": names, **unnest("model", stage.values), **nest("space", space.stage.values)}
    return States(labels, cells, tables, model)


def name_clusters(codes: np.ndarray, cell_types: pd.Categorical | None) -> tuple[pd.Categorical, np.ndarray]:
    """The labels, and each code's name; an unused code has none."""
    sizes = np.bincount(codes)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    names = np.full(len(sizes), "", object)
    names[order] = [str(at + 1) for at in range(len(order))]
    if cell_types is not None:
        counts = cross_count(pd.Categorical.from_codes(codes, range(len(sizes))), cell_types)
        main = counts[counts.any(axis=1)].idxmax(axis=1)
        names[main.index] = [f"{names[code]} ({cell_type})" for code, cell_type in main.items()]
    return as_states(codes, names, pd.Index(names[order], dtype=object)), names


def as_states(codes: np.ndarray, names: np.ndarray, states: pd.Index) -> pd.Categorical:
    return pd.Categorical.from_codes(states.get_indexer(pd.Index(names, dtype=object))[codes], states)


def annotated_states(atlas: Atlas, labels: pd.Categorical | None, n_cells: int) -> pd.Categorical:
    if labels is None:
        return pd.Categorical.from_codes(np.zeros(n_cells, np.int8), pd.Index([schema.ALL_CELLS], dtype=object))
    if len(labels.categories) > MAX_STATES:
        raise InputError(
            f"--cell-type-key {atlas.options.cell_type_key!r} has {len(labels.categories):,} values; "
            f"the limit is {MAX_STATES:,} states."
        )
    # In the tables, this name stands for all cells.
    labels = labels.rename_categories({schema.ALL_CELLS: f"{schema.ALL_CELLS} (cell type)"})
    if not labels.isna().any():
        return labels
    return labels.set_categories(labels.categories.union([UNLABELLED], sort=False)).fillna(UNLABELLED)


def _count_cell_types(atlas: Atlas, cohort: Cohort) -> int:
    names = annotated_states(atlas, cohort.cell_types, len(cohort.samples)).categories
    return len(names.drop(UNLABELLED, errors="ignore"))
