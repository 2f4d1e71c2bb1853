"""The stages that learn states from the cells: PAM and the GM-VAE."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.analysis.distances import principal_coordinates
from pilot_dask.cells.gmvae import fit as gmvae
from pilot_dask.cells.gmvae.model import Gmvae
from pilot_dask.cells.pam.clustering import Clustering, Medoids, cluster
from pilot_dask.cells.pam.silhouette import filter_cells
from pilot_dask.engine import Blocks, Engine
from pilot_dask.options import GmvaeOptions, PamOptions
from pilot_dask.pipeline.stages.coordinates import Coordinates
from pilot_dask.pipeline.workspace import Workspace, log
from pilot_dask.schema import tables

# Silhouettes that differ only by rounding are a tie, which the smaller k wins.
SILHOUETTE_DECIMALS = 6


@dataclass(frozen=True)
class Clusters:
    """What a model made of the cells that take part.

    Attributes
    ----------
    codes
        Each cell's cluster.
    model
        The arrays that give other cells their clusters.
    columns
        More values for each cell.
    other_codes
        The clusters at each k that was tried, by their column's name.
    """

    codes: np.ndarray
    n_fitted: int
    model: Mapping[str, np.ndarray]
    tables: Mapping[str, pd.DataFrame]
    notes: tuple[str, ...] = ()
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    other_codes: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class PamSearch:
    """PAM at each of the `ks`. With `filters`, poorly placed cells are marked as not kept."""

    ks: Sequence[int]
    options: PamOptions
    seed: int
    filters: bool = False


def pam_clusters(space: Coordinates, is_fitted: np.ndarray, search: PamSearch, workspace: Workspace) -> Clusters:
    """The clusters of the k with the best silhouette."""
    options = search.options
    depends = [space.stage, np.packbits(is_fitted), sorted(search.ks), options.metric, options.init, search.seed]

    def compute() -> Clusters:
        return _run_pam(space, is_fitted, search, workspace.checkpoint(depends))

    return workspace.stage("pam", [depends, search.filters], Clusters, compute).value


def gmvae_clusters(
    space: Coordinates, is_fitted: np.ndarray, k: int, options: GmvaeOptions, seed: int, workspace: Workspace
) -> Clusters:
    depends = [space.stage, np.packbits(is_fitted), k, options.values(), seed]

    def compute() -> Clusters:
        model = gmvae.fit(space.blocks, is_fitted, k, options, seed, space.engine, workspace.checkpoint(depends))
        notes = _notes_on_fitting("The GM-VAE", is_fitted)
        n_states = np.count_nonzero(np.bincount(model.labels))
        if n_states < k:
            notes.append(f"{k - n_states} of the {k} components ended up empty, which leaves {n_states} states.")
        history = {tables.TRAINING: model.history}
        return Clusters(model.labels, int(is_fitted.sum()), model.to_arrays(), history, tuple(notes))

    return workspace.stage("gmvae", depends, Clusters, compute).value


def assign_to_medoids(model: Mapping[str, np.ndarray], blocks: Blocks, engine: Engine) -> np.ndarray:
    return Medoids(model["features"], str(model["metric"]), model["gene_means"]).assign(blocks, engine)


def assign_to_components(model: Mapping[str, np.ndarray], blocks: Blocks, engine: Engine) -> np.ndarray:
    return Gmvae.from_arrays(model).predict(blocks, client=engine)


def _run_pam(space: Coordinates, is_fitted: np.ndarray, search: PamSearch, checkpoint: Path | None) -> Clusters:
    log.info(f"Clustering {space.space.describe()}.")
    options = search.options
    fitted = space.blocks.select(is_fitted)
    searched = cluster(fitted, search.ks, options.metric, options.init, search.seed, space.engine, checkpoint)
    by_k = searched.by_k
    silhouettes = searched.silhouettes()
    best_k = max(by_k, key=lambda k: round(silhouettes[k].mean(), SILHOUETTE_DECIMALS))
    best = by_k[best_k]
    assert best.model is not None

    notes = _notes_on_fitting("PAM", is_fitted)
    is_medoid = np.zeros(fitted.n_rows, bool)
    is_medoid[best.medoids] = True
    columns = {
        "silhouette": _with_the_rest(silhouettes[best_k], is_fitted, np.nan),
        "kept": np.ones(len(is_fitted), bool),
        "is_medoid": _with_the_rest(is_medoid, is_fitted, False),
    }
    if search.filters:
        remaining, is_reached = filter_cells(searched.tiling, best.labels, best.medoids, silhouettes[best_k])
        columns |= {"kept": np.isfinite(remaining), "silhouette_filtered": remaining}
        notes.append(_note_on_filter(columns["kept"], is_reached))

    codes = {k: _codes_of_all(clustering, is_fitted, space) for k, clustering in by_k.items()}
    medoid_rows = np.flatnonzero(space.keep)[is_fitted][best.medoids]
    return Clusters(
        codes=codes[best_k],
        n_fitted=fitted.n_rows,
        model={name: np.asarray(value) for name, value in asdict(best.model).items()},
        tables={
            tables.PAM: _table_by_k(by_k, silhouettes, best_k, options.metric),
            tables.MEDOIDS: _medoid_table(best, silhouettes[best_k], codes[best_k], medoid_rows),
        },
        notes=tuple(notes),
        columns=columns,
        other_codes={f"state_k{k}": codes[k] for k in codes} if len(codes) > 1 else {},
    )


def _codes_of_all(clustering: Clustering, is_fitted: np.ndarray, space: Coordinates) -> np.ndarray:
    """The cells that were not fitted go to their nearest medoid."""
    codes = clustering.labels.astype(np.int32)
    if is_fitted.all():
        return codes
    assert clustering.model is not None
    return _with_the_rest(codes, is_fitted, clustering.model.assign(space.blocks.select(~is_fitted), space.engine))


def _with_the_rest(of_fitted: np.ndarray, is_fitted: np.ndarray, of_the_rest: Any) -> np.ndarray:
    values = np.empty(len(is_fitted), of_fitted.dtype)
    values[is_fitted] = of_fitted
    values[~is_fitted] = of_the_rest
    return values


def _notes_on_fitting(model: str, is_fitted: np.ndarray) -> list[str]:
    if is_fitted.all():
        return []
    return [
        f"{model} was fitted on {is_fitted.sum():,} of the {len(is_fitted):,} cells, drawn evenly from the samples; "
        "the rest were assigned."
    ]


def _note_on_filter(is_kept: np.ndarray, is_reached: bool) -> str:
    note = f"The silhouette filter kept {is_kept.sum():,} of {len(is_kept):,} cells."
    return note if is_reached else f"{note} It stopped at its floor, half of the cells: fewer than 60% exceed 0.7."


def _table_by_k(
    by_k: Mapping[int, Clustering], silhouettes: Mapping[int, np.ndarray], chosen: int, metric: str
) -> pd.DataFrame:
    rows = [(k, metric, each.loss, each.n_swaps, silhouettes[k].mean(), k == chosen) for k, each in by_k.items()]
    return pd.DataFrame(rows, columns=["k", "metric", "loss", "n_swaps", "mean_silhouette", "is_chosen"])


def _medoid_table(best: Clustering, silhouettes: np.ndarray, codes: np.ndarray, rows: np.ndarray) -> pd.DataFrame:
    """In the order of the codes. The states and the cells get their names later."""
    first_axis, second_axis = principal_coordinates(best.between_medoids, 2).T
    columns = {
        "state": "",
        "cell": "",
        "row": rows,
        "n_cells": np.bincount(codes),
        "mean_silhouette": np.bincount(best.labels, silhouettes) / np.bincount(best.labels),
        "mds_1": first_axis,
        "mds_2": second_axis,
    }
    return pd.DataFrame(columns)
