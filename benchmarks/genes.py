"""Gene trends beside scikit-learn's Huber regression, and `pilot-dask genes` at scale and in little memory."""

import shutil

import anndata
import numpy as np
import zarr
from sklearn.linear_model import HuberRegressor
from threadpoolctl import threadpool_limits

import pilot_dask
from benchmarks.common import COMMAND, ONE_THREAD, ROLES, WORK, atlas, command, process, ratio, table, timed, verdict

STATE = "type_3"
MOST_SLOWDOWN = 1.5


@threadpool_limits.wrap(1)
def per_gene(cells):
    """Ours is all of `genes` for the state, with reading the atlas and the other tests."""
    adata = anndata.read_zarr(atlas(cells=cells, samples=100, states=3, genes=2_000, depth=1_500))
    results = pilot_dask.run(adata, sample_key="sample", cell_type_key="cell_type", bootstrap=0)
    our_seconds, found = timed(lambda: pilot_dask.genes(results, atlas=adata, state=STATE, client=ONE_THREAD), 2)
    trends = found.tables["gene_trends"]

    top = trends.query("model == 'linear'").head(10)
    state = adata[adata.obs["cell_type"] == STATE]
    values = np.log1p(1e4 * state[:, top["feature"]].X.toarray() / np.asarray(state.X.sum(axis=1)))
    t = results.samples.obs["pseudotime"][state.obs["sample"]].to_numpy()[:, None]
    models = t, t**2, np.hstack([t, t**2])
    their_seconds, fits = timed(lambda: [[HuberRegressor().fit(x, y) for x in models] for y in values.T])

    is_dense = (values > 0).mean(axis=0) > 0.5
    assert (np.sign([each[0].coef_[0] for each in fits]) == np.sign(top["change"]))[is_dense].all()
    theirs = their_seconds / len(top)
    ours = our_seconds / len(trends)
    return state.n_obs, 1e3 * theirs, 1e3 * ours, ratio(theirs, ours, 100)


def genes_within(memory):
    """On a fresh copy of the run, since earlier gene tables would have to be read first."""
    shutil.rmtree(WORK / "genes_again", ignore_errors=True)
    shutil.copytree(WORK / "genes", WORK / "genes_again")
    return process(*COMMAND, "genes", WORK / "genes_again", "--memory", memory)


def at_scale(cells):
    path = atlas(cells=cells, samples=261, states=11, genes=20_000, depth=1_000)
    command("run", path, *ROLES, output="genes")
    return cells, zarr.open_group(path, mode="r")["X/data"].shape[0], *genes_within("4GB")


def in_little_memory(cells):
    command("run", atlas(cells=cells, samples=60, states=12, genes=32_000, depth=1_500), *ROLES, output="genes")
    roomy, _ = genes_within("4GB")
    tight, peak = genes_within("1GB")
    slowdown = verdict(f"{tight / roomy:.2f}x", f"at most {MOST_SLOWDOWN}x", tight <= MOST_SLOWDOWN * roomy)
    return cells, roomy, tight, peak, slowdown


def run(quick):
    header = ["Cells in the state", "`HuberRegressor`, ms", "Ours, ms", "Ratio (target)"]
    table("Gene trends, per gene, one thread", header, map(per_gene, [30_000] if quick else [30_000, 150_000]))

    header = ["Cells", "Non-zeros", "Seconds", "GB"]
    sizes = [100_000] if quick else [100_000, 1_000_000]
    table("`genes --memory 4GB`: 20,000 genes, 261 samples, 11 states", header, map(at_scale, sizes))

    header = ["Cells", "Seconds in 4GB", "Seconds in 1GB", "GB", "Slowdown (target)"]
    rows = [in_little_memory(40_000 if quick else 200_000)]
    table("`genes --memory 1GB`: 32,000 genes, 60 samples, 12 states", header, rows)
