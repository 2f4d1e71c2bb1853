"""The stages that learn states from the cells, and assigning other cells to what they learnt."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.analysis.distances import principal_coordinates
from pilot_dask.cells.gmvae import fit as gmvae
from pilot_dask.cells.gmvae.model import Gmvae
from pilot_dask.cells.pam.clustering import Clustering, Medoids, cluster
from pilot_dask.cells.pam.silhouette import filter_cells, tiled_silhouettes
from pilot_dask.cells.subset import stratified_subset
from pilot_dask.engine import Blocks, Engine
from pilot_dask.io.arrays import nest
from pilot_dask.options import GmvaeOptions, Settings
from pilot_dask.pipeline.stages.coordinates import Coordinates
from pilot_dask.pipeline.workspace import Stage, Workspace, log


def pam_stage(
    space: Coordinates,
    samples: np.ndarray,
    size: int,
    ks: Sequence[int],
    filters: bool,
    settings: Settings,
    workspace: Workspace,
) -> Stage:
    """PAM on `size` cells at each k. The k with the best silhouette gives the states."""
    subset, engine = stratified_subset(samples, size, settings.seed), space.engine
    search = [space.stage, np.packbits(subset), sorted(ks), settings.metric, settings.init, settings.seed]

    def compute() -> dict[str, Any]:
        notes = _subset_notes("PAM", subset)
        blocks, checkpoint = space.blocks.select(subset), workspace.checkpoint(search)
        log.info(f"Clustering {space.space.describe()}.")
        found, tiling = cluster(blocks, ks, settings.metric, settings.init, settings.seed, engine, checkpoint)
        silhouettes = dict(zip(found, tiled_silhouettes(tiling, [each.labels for each in found.values()])))
        k = max(found, key=lambda k: round(silhouettes[k].mean(), 6))
        best, rows = found[k], np.flatnonzero(subset)
        assert best.model is not None

        def for_all(values: np.ndarray, rest: Any) -> np.ndarray:
            whole = np.empty(len(subset), values.dtype)
            whole[subset], whole[~subset] = values, rest
            return whole

        def labels_of(each: Clustering) -> np.ndarray:
            assert each.model is not None
            rest = 0 if subset.all() else each.model.assign(space.blocks.select(~subset), engine)
            return for_all(each.labels.astype(np.int32), rest)

        cells = {"silhouette": for_all(silhouettes[k], np.nan), "kept": np.ones(len(subset), bool)}
        cells["is_medoid"] = for_all(np.isin(np.arange(len(rows)), best.medoids), False)
        if filters:
            remaining, is_reached = filter_cells(tiling, best.labels, best.medoids, silhouettes[k])
            cells |= {"kept": np.isfinite(remaining), "silhouette_filtered": remaining}
            stop = "" if is_reached else " It stopped at its floor, half of the cells: fewer than 60% exceed 0.7."
            notes.append(f"The silhouette filter kept {cells['kept'].sum():,} of {len(rows):,} cells.{stop}")
        labels = labels_of(best)
        others = {f"state_k{each}": labels_of(found[each]) for each in found} if len(found) > 1 else {}
        return {
            "labels": labels,
            "n_fitted": len(rows),
            "notes": notes,
            "pam": _by_k(found, silhouettes, k, settings.metric),
            "medoids": _medoid_table(best, silhouettes[k], labels, np.flatnonzero(space.keep)[rows]),
            **nest("cells", cells),
            **nest("other", others),
            **nest("model", {name: np.asarray(value) for name, value in asdict(best.model).items()}),
        }

    return workspace.stage("pam", [search, filters], compute)


def gmvae_stage(
    space: Coordinates, samples: np.ndarray, size: int, k: int, settings: Settings, workspace: Workspace
) -> Stage:
    subset, options = stratified_subset(samples, size, settings.seed), settings.values(GmvaeOptions)
    depends = [space.stage, np.packbits(subset), k, options, settings.seed]

    def compute() -> dict[str, Any]:
        checkpoint = workspace.checkpoint(depends)
        model = gmvae.fit(space.blocks, subset, k, GmvaeOptions(**options), settings.seed, space.engine, checkpoint)
        notes, n_empty = _subset_notes("The GM-VAE", subset), k - np.count_nonzero(np.bincount(model.labels))
        if n_empty:
            notes.append(f"{n_empty} of the {k} components ended up empty, which leaves {k - n_empty} states.")
        parts = {"labels": model.labels, "n_fitted": int(subset.sum()), "notes": notes, "training": model.history}
        return parts | nest("model", model.to_arrays())

    return workspace.stage("gmvae", depends, compute)


def assign_cells(model: Mapping[str, np.ndarray], blocks: Blocks, engine: Engine) -> np.ndarray:
    """The codes that a stage's stored model gives to other cells."""
    if "metric" in model:
        return Medoids(model["features"], str(model["metric"]), model["gene_means"]).assign(blocks, engine)
    return Gmvae.from_arrays(model).predict(blocks, client=engine)


def _subset_notes(who: str, subset: np.ndarray) -> list[str]:
    fitted = f"{who} was fitted on {subset.sum():,} of the {len(subset):,} cells"
    return [] if subset.all() else [f"{fitted}, drawn evenly from the samples; the rest were assigned."]


def _by_k(
    found: Mapping[int, Clustering], silhouettes: Mapping[int, np.ndarray], chosen: int, metric: str
) -> pd.DataFrame:
    rows = [(k, metric, each.loss, each.n_swaps, silhouettes[k].mean(), k == chosen) for k, each in found.items()]
    return pd.DataFrame(rows, columns=["k", "metric", "loss", "n_swaps", "mean_silhouette", "is_chosen"])


def _medoid_table(best: Clustering, silhouettes: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> pd.DataFrame:
    x, y = principal_coordinates(best.between_medoids, 2).T
    means = np.bincount(best.labels, silhouettes) / np.bincount(best.labels)
    columns = {
        "row": rows[best.medoids],
        "n_cells": np.bincount(labels),
        "mean_silhouette": means,
        "mds_1": x,
        "mds_2": y,
    }
    return pd.DataFrame({"state": "", "cell": "", **columns})
