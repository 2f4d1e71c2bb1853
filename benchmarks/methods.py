"""The other methods, from an atlas in memory to distances, beside patpy or else a plain version."""

from itertools import combinations

import anndata
import numpy as np
from dask.system import CPU_COUNT
from scipy.stats import spearmanr
from threadpoolctl import threadpool_limits

import pilot_dask
from benchmarks.common import ENGINE, HERE, WORK, as_h5ad, atlas, peer_python, process, ratio, table, timed
from benchmarks.peers import plain_methods as plain

N_SAMPLES = 100
# A plain version, and how many samples it is timed on before its time is scaled to all.
PLAIN = {
    "qot": (plain.qot, 8),
    "pilot-gm": (plain.pilot_gm, 8),
    "gloscope gmm": (plain.gloscope, 8),
    "phemd": (plain.phemd, N_SAMPLES),
    "pseudobulk": (plain.pseudobulk, N_SAMPLES),
    "proportions-phate": (plain.phate, N_SAMPLES),
}


def plain_answer(name, adata):
    function, n = PLAIN[name]
    repeats = 2 if n == N_SAMPLES else 1
    with threadpool_limits(1):
        measuring, (measures, distance) = timed(lambda: function(adata, n), repeats)
        comparing, values = timed(lambda: [distance(a, b) for a, b in combinations(measures, 2)], repeats)
    seconds = measuring * N_SAMPLES / n + comparing * N_SAMPLES * (N_SAMPLES - 1) / (n * (n - 1))
    # Small fits are fastest on one thread each, so those peers are credited with a perfect use of the cores.
    return seconds / (1 if n == N_SAMPLES else CPU_COUNT), np.array(values), adata.obs["sample"].cat.categories[:n]


def patpy_answer(name, path):
    process(peer_python("patpy"), HERE / "peers/patpy_methods.py", path, name)
    answer = np.load(WORK / "answer.npz")
    return float(answer["seconds"]), answer["distances"][np.triu_indices(len(answer["ids"]), 1)], answer["ids"]


def rows(cells):
    path = as_h5ad(atlas(cells=cells, samples=N_SAMPLES, states=8, genes=2_000, depth=200, dimensions=30))
    adata = anndata.read_h5ad(path)
    for name in (*PLAIN, "gloscope knn", "proportions", "clr"):
        theirs, expected, ids = plain_answer(name, adata) if name in PLAIN else patpy_answer(name, path)
        method, _, estimator = name.partition(" ")
        options = {
            "sample_key": "sample",
            "cell_type_key": "cell_type",
            "estimator": estimator or None,
            "client": ENGINE,
        }
        repeats = 1 if method in ("gloscope", "pilot-gm", "qot") else 3
        pilot_dask.sample_distances(adata[adata.obs["sample"].isin(ids[:3])], method, **options)
        ours, found = timed(lambda: pilot_dask.sample_distances(adata, method, **options), repeats)  # noqa: B023
        values = found.loc[ids, ids].to_numpy()[np.triu_indices(len(ids), 1)]
        if method in ("phemd", "pseudobulk", "proportions", "clr"):
            np.testing.assert_allclose(values, expected, rtol=1e-4)
        peer = "plain" if name in PLAIN else "patpy"
        yield cells, name, peer, theirs, ours, ratio(theirs, ours, 2), spearmanr(values, expected)[0]


def run(quick):
    header = ["Cells", "Method", "Peer", "Peer, s", "Ours, s", "Ratio (target)", "Spearman of the distances"]
    table(
        "Other methods, 100 samples",
        header,
        (row for cells in [100_000, 1_000_000][: 2 - quick] for row in rows(cells)),
    )
