"""Gene trends beside scikit-learn's Huber regression, and `pilot-dask genes` at scale."""

import anndata
import numpy as np
import zarr
from sklearn.linear_model import HuberRegressor
from threadpoolctl import threadpool_limits

import pilot_dask
from benchmarks.common import COMMAND, ONE_THREAD, ROLES, WORK, atlas, command, process, ratio, table, timed


@threadpool_limits.wrap(1)
def per_gene(cells):
    """Ours is all of `genes` for the state, with reading the atlas and the other tests."""
    adata = anndata.read_zarr(atlas(cells=cells, samples=100, states=3, genes=2_000, depth=1_500))
    results = pilot_dask.run(adata, sample_key="sample", cell_type_key="cell_type", bootstrap=0)
    ours, found = timed(lambda: pilot_dask.genes(results, atlas=adata, state="type_3", client=ONE_THREAD), 2)
    trends = found.tables["gene_trends"]

    top, state = trends.query("model == 'linear'").head(10), adata[adata.obs["cell_type"] == "type_3"]
    values = np.log1p(1e4 * state[:, top["feature"]].X.toarray() / np.asarray(state.X.sum(axis=1)))
    t = results.samples.obs["pseudotime"][state.obs["sample"]].to_numpy()[:, None]
    theirs, fits = timed(
        lambda: [[HuberRegressor().fit(x, y) for x in (t, t**2, np.hstack([t, t**2]))] for y in values.T]
    )
    is_dense = (values > 0).mean(axis=0) > 0.5
    assert (np.sign([each[0].coef_[0] for each in fits]) == np.sign(top["change"]))[is_dense].all()
    theirs, ours = theirs / len(top), ours / len(trends)
    return state.n_obs, 1e3 * theirs, 1e3 * ours, ratio(theirs, ours, 100)


def at_scale(cells):
    path = atlas(cells=cells, samples=261, states=11, genes=20_000, depth=1_000)
    command("run", path, *ROLES, output="genes")
    seconds, peak = process(*COMMAND, "genes", WORK / "genes", "--memory", "4GB")
    return cells, zarr.open_group(path, mode="r")["X/data"].shape[0], seconds, peak


def run(quick):
    header = ["Cells in the state", "`HuberRegressor`, ms", "Ours, ms", "Ratio (target)"]
    table("Gene trends, per gene, one thread", header, map(per_gene, [30_000] if quick else [30_000, 150_000]))
    header = ["Cells", "Non-zeros", "Seconds", "GB"]
    table(
        "`genes --memory 4GB`: 20,000 genes, 261 samples, 11 states",
        header,
        map(at_scale, [100_000, 1_000_000][: 2 - quick]),
    )
