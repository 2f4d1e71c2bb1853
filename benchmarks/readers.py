"""Reading raw counts from a gzip h5ad, as CELLxGENE gives them: beside h5py's own reading, and beside scanpy."""

import shutil
import sys

import anndata
import numpy as np
import zarr

import pilot_dask
from benchmarks.common import HERE, KEYS, ROLES, WORK, atlas, command, process, ratio, table, verdict

# The command line, with every chunk of an HDF5 file left to h5py.
WITH_H5PY = """
import pilot_dask.io.sources.chunks as chunks
chunks._read_hdf5 = lambda array, rows: array[rows]
from pilot_dask_cli import main
main()
"""
AS_IT_IS = "from pilot_dask_cli import main; main()"


def raw_counts(cells):
    """32,000 genes, about 1,300 of them in a cell, and no embedding."""
    path = WORK / f"raw_counts_{cells}.h5ad"
    if not path.exists():
        store = zarr.open_group(atlas(cells=cells, samples=40, states=10, genes=32_000, depth=1_550), mode="r")
        parts = {name: anndata.io.read_elem(store[name]) for name in ("X", "obs", "var")}
        parts["X"] = parts["X"].astype(np.float32)
        anndata.AnnData(**parts).write_h5ad(path.with_suffix(".partial"), compression="gzip")
        path.with_suffix(".partial").replace(path)
    return path


def beside_h5py(cells):
    seconds, distances = {}, {}
    # The first run compiles the kernels.
    for at, program in enumerate([AS_IT_IS, WITH_H5PY, AS_IT_IS]):
        output = WORK / f"readers_{at}"
        arguments = ["distances", raw_counts(cells), *KEYS, "-o", output]
        shutil.rmtree(output, ignore_errors=True)
        seconds[program], _ = process(sys.executable, "-c", program, *arguments)
        distances[program] = pilot_dask.open_results(output).distances
    np.testing.assert_allclose(distances[AS_IT_IS], distances[WITH_H5PY], atol=1e-6)
    return cells, seconds[WITH_H5PY], seconds[AS_IT_IS], ratio(seconds[WITH_H5PY], seconds[AS_IT_IS], 1.5)


def beside_scanpy(cells):
    path = raw_counts(cells)
    theirs = process(sys.executable, HERE / "peers/scanpy_pca.py", path)
    ours = command("run", path, *ROLES, output="readers", repeats=2)
    answer = np.load(WORK / "answer.npz")
    genes = pilot_dask.open_results(WORK / "readers").model["embedding.genes"]
    assert np.isin(genes, answer["genes"]).mean() > 0.99
    memory = verdict(f"{ours[1]:.2f}", "2", ours[1] <= 2)
    return cells, theirs[0], ours[0], ratio(theirs[0], ours[0], 6), theirs[1], memory


def run(quick):
    header = ["Cells", "With h5py's reads, s", "Ours, s", "Ratio (target)"]
    table("`distances` from a gzip h5ad", header, map(beside_h5py, [60_000 if quick else 200_000]))
    if not quick:
        header = ["Cells", "scanpy to the PCA, s", "Ours to the report, s", "Ratio (target)", "scanpy, GB", "Ours, GB"]
        table("`run` from raw counts", header, map(beside_scanpy, [200_000]))
