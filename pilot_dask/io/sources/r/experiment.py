"""A SingleCellExperiment, or a SpatialExperiment, as an AnnData."""

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.sources.r.objects import Value


def read_experiment(experiment: Value, modality: str | None, notes: list[str]) -> AnnData:
    """`modality` names an assay, or an alternative experiment. Without it, the other assays are layers."""
    hidden = experiment["int_colData"]
    alternatives = hidden.item("altExps").items()
    measured = experiment
    if modality:
        require_known(modality, [*_assays(experiment), *alternatives], "assay")
        measured = experiment if modality in _assays(experiment) else alternatives[modality]["se"]
    assays = _assays(measured)
    name = modality if modality and modality in assays else _usual_assay(assays)
    if not modality and len(assays) + len(alternatives) > 1:
        notes.append(f"X is the assay {name!r} of {listing([*assays, *alternatives])}. --modality picks another.")

    values = assays[name].matrix().T
    n_cells, n_features = values.shape
    cells = experiment["colData"]["rownames"].texts() or assays[name].axis_names(1)
    obs = experiment["colData"].table(n_cells).set_axis(_names(cells, n_cells))
    adata = AnnData(values, obs, _feature_table(measured, assays[name], n_features))
    adata.uns["assay"] = name
    layers = [] if name == modality else [other for other in assays if other != name]
    for other in layers:
        try:
            adata.layers[other] = assays[other].matrix().T
        except InputError as error:
            notes.append(f"Left out the assay {other!r}: {error}")

    for key, reduced in hidden.item("reducedDims").items().items():
        if reduced["dim"]:
            adata.obsm[f"X_{key.lower().removeprefix('x_')}"] = np.ascontiguousarray(reduced.matrix())
    positions = hidden.item("spatialCoords")
    if positions and positions.matrix().shape[1] >= 2:
        adata.obsm["spatial"] = positions.matrix()[:, :2].astype(float)
    return adata


def _assays(experiment: Value) -> dict[str, Value]:
    assays = experiment["assays"]["data"].items()
    if not assays:
        raise InputError(
            "it has no assay, or keeps them as Bioconductor did before 2020. In R, save updateObject(x) with saveRDS()."
        )
    return assays


def _usual_assay(assays: dict[str, Value]) -> str:
    """The counts. But in cytometry those are intensities, and cells are compared in their arcsinh, `exprs`."""
    if "exprs" in assays and "counts" in assays and not assays["counts"]["Dim"]:
        has_fractions = assays["counts"]["dim"] and (assays["counts"].numbers()[:10_000] % 1).any()
        if has_fractions:
            return "exprs"
    return next(name for name in ("counts", *assays) if name in assays)


def _feature_table(experiment: Value, assay: Value, n_features: int) -> pd.DataFrame:
    ranges = experiment["rowRanges"]
    names = ranges["partitioning"]["NAMES"] or ranges["ranges"]["NAMES"] or experiment["NAMES"]
    table = (ranges or experiment)["elementMetadata"].table(n_features)
    return table.set_axis(_names(names.texts() or assay.axis_names(0), n_features))


def _names(texts: list[str], length: int) -> pd.Index:
    """Bioconductor lets names repeat, or be absent."""
    return make_index_unique(pd.Index([str(text) for text in texts or range(1, length + 1)], dtype=object))
