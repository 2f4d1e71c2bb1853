"""Simulated data in the forms that users have: FCS files, imaged tissue, and a download with all its columns."""

from array import array

import anndata
import flowio
import numpy as np
import pandas as pd

from benchmarks.common import WORK, atlas

N_FILES, N_MARKERS, N_CELL_COLUMNS = 40, 20, 60


def fcs_folder(cells):
    """One file a sample, beside a sheet with the column `condition`."""
    folder = WORK / f"cytometry_{cells}"
    if (folder / "samples.csv").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    centres = rng.uniform(0, 4, (12, N_MARKERS))
    channels, markers = ([f"{stem}{at}" for at in range(1, N_MARKERS + 1)] for stem in ("FL", "CD"))
    names = [f"P{at}.fcs" for at in range(N_FILES)]
    for at, (name, size) in enumerate(zip(names, rng.multinomial(cells, rng.dirichlet(np.full(N_FILES, 5))))):
        shares = rng.dirichlet([20 + 20 * (at % 2), *[20] * 11])
        logs = centres[rng.choice(len(centres), size, p=shares)] + rng.normal(0, 0.5, (size, N_MARKERS))
        events = array("f", (150 * np.sinh(logs)).astype(np.float32).tobytes())
        with (folder / name).open("wb") as file:
            flowio.create_fcs(file, events, channels, markers)
    sheet = pd.DataFrame({"file": names, "condition": np.resize(["healthy", "severe"], N_FILES)})
    sheet.to_csv(folder / "samples.csv", index=False)
    return folder


def tissue(cells):
    """Three images a sample, in `image`, with the positions in `spatial`."""
    path = WORK / f"tissue_{cells}.h5ad"
    if not path.exists():
        adata = anndata.read_zarr(atlas(cells=cells, genes=0, dimensions=20))
        rng = np.random.default_rng(0)
        adata.obs["image"] = pd.Categorical(3 * adata.obs["sample"].cat.codes.astype(int) + rng.integers(3, size=cells))
        adata.obsm["spatial"] = rng.uniform(0, 1_000, (cells, 2))
        adata.write_h5ad(path)
    return path


def download(cells):
    """A gzip h5ad of 30,000 genes, with many cell columns and no embedding."""
    path = WORK / f"download_{cells}.h5ad"
    if not path.exists():
        adata = anndata.read_zarr(atlas(cells=cells, genes=30_000, depth=400, yield_ratio=3))
        rng = np.random.default_rng(0)
        for at in range(N_CELL_COLUMNS - adata.obs.shape[1]):
            adata.obs[f"column_{at}"] = rng.random(cells) if at % 2 else pd.Categorical(rng.integers(20, size=cells))
        anndata.AnnData(adata.X.astype(np.float32), adata.obs, adata.var).write_h5ad(path, compression="gzip")
    return path
