"""A Seurat object, of version 3 to 5, as an AnnData."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.sources.r.objects import Value

KINDS = ("counts", "data")
# Seurat makes these from another assay, and they have no counts or only corrected ones.
DERIVED = ("SCT", "integrated", "sketch")


@dataclass(frozen=True)
class Layer:
    """Cells by features."""

    values: sparse.csr_matrix | np.ndarray
    cells: pd.Index
    features: pd.Index


def read_seurat(seurat: Value, modality: str | None, notes: list[str]) -> AnnData:
    """X holds the assay's counts, and the layer `data` its normalised values; without counts, X holds those."""
    assays = seurat["assays"].items()
    name = require_known(modality, assays, "assay") if modality else _usual_assay(seurat)
    if len(assays) > 1 and not modality:
        notes.append(f"Read the assay {name!r} of {listing(assays)}. --modality picks another.")
    assay = assays[name]
    layers = {kind: layer for kind in KINDS if (layer := _layer(assay, kind, notes))}
    if not layers:
        raise InputError(f"its assay {name!r} has neither counts nor data. Choose another with --modality.")
    main = next(iter(layers.values()))

    all_cells = _names(seurat["meta.data"]["row.names"].texts())
    obs = seurat["meta.data"].table(len(all_cells)).set_axis(all_cells)
    _add_identities(obs, seurat["active.ident"])
    if len(main.cells) < len(obs):
        notes.append(f"The assay {name!r} has {len(main.cells):,} of the object's {len(obs):,} cells.")
    adata = AnnData(main.values, obs.loc[main.cells], _feature_table(assay).reindex(main.features))
    if len(layers) > 1 and layers["data"].cells.equals(main.cells) and layers["data"].features.equals(main.features):
        adata.layers["data"] = layers["data"].values
    _add_reductions(adata, seurat["reductions"], notes)
    _add_positions(adata, seurat["images"])
    return adata


def _usual_assay(seurat: Value) -> str:
    """The active assay, or the one with the counts that it was made from."""
    assays = seurat["assays"].items()
    active = seurat["active.assay"].texts()[0]
    original = [name for name, assay in assays.items() if name not in DERIVED and assay.kind != "SCTAssay"]
    return next((name for name in (active, "RNA", *original) if name in original), active)


def _names(texts: list[str]) -> pd.Index:
    return pd.Index(texts, dtype=object)


def _layer(assay: Value, kind: str, notes: list[str]) -> Layer | None:
    if not assay["layers"]:
        stored = assay[kind]
        values = stored.matrix().T if stored else np.empty((0, 0))
        return Layer(values, _names(stored.axis_names(1)), _names(stored.axis_names(0))) if values.shape[0] else None

    # Version 5 may split a layer by sample, as counts.A and counts.B, and records which cells and features each has.
    stored_layers = assay["layers"].items()
    names = [kind] if kind in stored_layers else [name for name in stored_layers if name.startswith(f"{kind}.")]
    if not names:
        return None
    cells = _membership(assay["cells"])[names]
    features = _membership(assay["features"])[names]
    if len(names) == 1:
        values = stored_layers[names[0]].matrix().T
        return Layer(values, cells.index[cells[names[0]]], features.index[features[names[0]]])
    if kind == "counts":
        notes.append(_joining_note(cells, features))
    return _joined({name: stored_layers[name] for name in names}, cells, features)


def _membership(table: Value) -> pd.DataFrame:
    return pd.DataFrame(table.matrix().astype(bool), _names(table.axis_names(0)), table.axis_names(1))


def _first_layer_of(cells: pd.DataFrame) -> pd.Series:
    """Layers overlap where a 10x file's genes and antibodies went into one assay. A cell is read from its first."""
    return cells[cells.any(axis=1)].idxmax(axis=1)


def _joining_note(cells: pd.DataFrame, features: pd.DataFrame) -> str:
    used = list(_first_layer_of(cells).unique())
    note = f"The counts are joined from the layers {listing(used, 3)}."
    if repeated := [name for name in cells if name not in used]:
        note += f" Left out {listing(repeated, 3)}, of the same cells."
    n_partial = int((features[used].any(axis=1) & ~features[used].all(axis=1)).sum())
    return f"{note} {n_partial:,} features are not in all of them, and 0 where absent." if n_partial else note


def _joined(layers: dict[str, Value], cells: pd.DataFrame, features: pd.DataFrame) -> Layer:
    homes = _first_layer_of(cells)
    used = list(homes.unique())
    features = features[features[used].any(axis=1)]
    pieces = []
    rows = []
    for name in used:
        own_rows = np.flatnonzero(cells.loc[homes.index, name])
        is_home = homes.to_numpy()[own_rows] == name
        piece = sparse.csr_matrix(layers[name].matrix().T)
        piece = piece if is_home.all() else piece[is_home]
        columns = np.flatnonzero(features[name]).astype(np.int32)[piece.indices]
        pieces.append(sparse.csr_matrix((piece.data, columns, piece.indptr), (piece.shape[0], len(features))))
        rows.append(own_rows[is_home])
    stacked = sparse.vstack(pieces, format="csr")
    pieces.clear()
    return Layer(stacked[np.argsort(np.concatenate(rows))], homes.index, features.index)


def _feature_table(assay: Value) -> pd.DataFrame:
    if assay["layers"]:
        table = assay["meta.data"]
        names = assay["features"].axis_names(0)
    else:
        table = assay["meta.features"]
        names = table["row.names"].texts()
    return table.table(len(names)).set_axis(_names(names))


def _add_identities(obs: pd.DataFrame, identities: Value) -> None:
    """After RenameIdents(), the cell types are there and in no column."""
    if "ident" in obs or not identities["names"]:
        return
    labels = pd.Series(identities.column(), _names(identities["names"].texts())).reindex(obs.index)
    is_copy = any(column.astype(str).equals(labels.astype(str)) for _, column in obs.select_dtypes("category").items())
    if labels.nunique() > 1 and not is_copy:
        obs["ident"] = labels


def _add_reductions(adata: AnnData, reductions: Value, notes: list[str]) -> None:
    for name, reduction in reductions.items().items():
        embedding = reduction["cell.embeddings"]
        rows = _names(embedding.axis_names(0)).get_indexer(adata.obs_names)
        if (rows < 0).any():
            notes.append(f"Left out the reduction {name!r}, which lacks {(rows < 0).sum():,} of the cells.")
        else:
            adata.obsm[f"X_{name}"] = embedding.matrix()[rows]


def _add_positions(adata: AnnData, images: Value) -> None:
    """A crop repeats some cells of a whole image, so a cell lies in the largest image that has it."""
    found = {name: table for name, image in images.items().items() if (table := _positions(image)) is not None}
    if not found:
        return
    tables = sorted((table.assign(image=name) for name, table in found.items()), key=len, reverse=True)
    positions = pd.concat(tables)
    positions = positions[~positions.index.duplicated()].reindex(adata.obs_names)
    adata.obsm["spatial"] = positions[["x", "y"]].to_numpy(float)
    if positions["image"].nunique() > 1 and "image" not in adata.obs:
        adata.obs["image"] = pd.Categorical(positions["image"])


def _positions(image: Value) -> pd.DataFrame | None:
    for boundary in image["boundaries"].items().values():
        if boundary.kind == "Centroids":
            return pd.DataFrame(boundary["coords"].matrix()[:, :2], _names(boundary["cells"].texts()), ["x", "y"])
    spots = image["coordinates"]
    names = _names(spots["row.names"].texts())
    table = spots.table(len(names)).set_axis(names).rename(columns={"imagecol": "x", "imagerow": "y"})
    return table[["x", "y"]] if {"x", "y"} <= set(table) else None
