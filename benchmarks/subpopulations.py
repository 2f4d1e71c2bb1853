"""Subpopulations beside CNA: how well each outlines a planted one, how often either errs on a null, and how fast."""

import anndata
import numpy as np
import pandas as pd

import pilot_dask
from benchmarks.common import ENGINE, HERE, SHARED, WORK, atlas, peer_python, process, ratio, table, timed, verdict

# The file, its samples, its cell types and its coordinates.
ATLASES = {
    "stephenson_covid_pca": ("sample_id", "cluster_id", "X_pca"),
    "keren_tnbc_mibi": ("sample", "celltype", "X"),
    "good_ball_cytof": ("patient", None, "X"),
    "zhang_arthritis_pca": ("sample", "cell_type", "X_pca_harmony"),
}
MOST_CELLS = 20_000
SIZES = (0.02, 0.08)
# The subpopulation's cells are dealt out again, this much more often to a treated sample than to a control.
ENRICHMENT = 4
KEYS = {"sample_key": "sample", "cell_type_key": "cell_type", "condition_key": "arm", "bootstrap": 0}


def planted(name, size, seed):
    """The atlas with arms drawn by lot; the cells nearest to a random one are `planted`, and rarer in the controls."""
    sample_key, type_key, coordinates = ATLASES[name]
    source = anndata.read_h5ad(SHARED / f"data/atlases/{name}.h5ad")
    rng = np.random.default_rng(seed)
    source = source[np.sort(rng.permutation(source.n_obs)[:MOST_CELLS])]
    cells = np.asarray(source.X if coordinates == "X" else source.obsm[coordinates])
    samples = source.obs[sample_key].array.remove_unused_categories()
    is_treated = rng.permutation(len(samples.categories)) % 2 == 1
    # A centre among its neighbours, so that the subpopulation is a region and not a shell.
    near = np.argsort(np.linalg.norm(cells - cells[rng.integers(len(cells))], axis=1))[:30]
    distances = np.linalg.norm(cells - cells[near].mean(axis=0), axis=1)
    is_planted = distances < np.quantile(distances, size)
    odds = np.bincount(samples.codes) * np.where(is_treated, ENRICHMENT, 1)
    samples[is_planted] = rng.choice(samples.categories, is_planted.sum(), p=odds / odds.sum())
    columns = {
        "sample": samples,
        "cell_type": source.obs[type_key].array if type_key else "cells",
        "arm": np.where(is_treated[samples.codes], "treated", "control"),
        "planted": is_planted,
    }
    obs = pd.DataFrame(columns, pd.RangeIndex(len(cells)).astype(str))
    return anndata.AnnData(obs=obs, obsm={"X_pca": cells})


def by_us(adata):
    """The cells that are called more common in the treated, and whether anything at all is called."""
    results = pilot_dask.subpopulations(pilot_dask.run(adata, **KEYS, client=ENGINE), atlas=adata, client=ENGINE)
    regions = results.tables["subpopulations"]
    risen = regions.loc[regions["log2_fc"] > 0, "subpopulation"]
    return results.cells.obs["subpopulation"].isin(risen).to_numpy(), len(regions) > 0


def by_cna(adata):
    import cna
    import scanpy

    adata = adata.copy()
    is_case = adata.obs["arm"] == "treated"
    adata.obs["sample"] = adata.obs["sample"].astype(str)
    scanpy.pp.neighbors(adata, use_rep="X_pca", transformer="sklearn")
    arms = is_case.groupby(adata.obs["sample"]).mean()
    cna.tl.association(adata, arms, "sample", seed=0)
    is_called = (adata.obs["coef_fdr"] < 0.05).to_numpy()
    return is_called & (adata.obs["coef"] > 0).to_numpy(), is_called.any()


def f1(called, truth):
    return 2 * (called & truth).sum() / (called.sum() + truth.sum())


def outlines(n_seeds):
    totals = []
    for name in ATLASES:
        cohorts = [planted(name, size, seed) for size in SIZES for seed in range(n_seeds)]
        truths = [each.obs["planted"].to_numpy() for each in cohorts]
        ours = np.mean([f1(by_us(each)[0], truth) for each, truth in zip(cohorts, truths)])
        theirs = np.mean([f1(by_cna(each)[0], truth) for each, truth in zip(cohorts, truths)])
        totals.append((theirs, ours))
        yield name, len(cohorts), theirs, ours
    theirs, ours = np.mean(totals, axis=0)
    yield "Mean", "", theirs, verdict(f"{ours:.2f}", "at least CNA's", ours >= theirs)


def nulls(n_seeds):
    for name in ATLASES:
        adata = planted(name, 0, 0)
        results = pilot_dask.run(adata, **KEYS, client=ENGINE)
        sheet, rng = results.samples.obs[["arm"]], np.random.default_rng(0)
        sheets = (sheet.assign(arm=rng.permutation(sheet["arm"])) for _ in range(n_seeds))
        found = [pilot_dask.subpopulations(results, atlas=adata, samples=each, client=ENGINE) for each in sheets]
        rate = np.mean([len(each.tables["subpopulations"]) > 0 for each in found])
        yield name, n_seeds, verdict(f"{rate:.1%}", "7.5%", rate <= 0.075)


def speed(n_cells):
    path = atlas(cells=n_cells, samples=60, genes=0)
    keys = KEYS | {"condition_key": "condition", "exclude": "condition=mild"}
    results = pilot_dask.run(path, **keys, client=ENGINE)
    ours, found = timed(lambda: pilot_dask.subpopulations(results, client=ENGINE), 2)
    process(peer_python("cna"), HERE / "peers/cna_association.py", path)
    answer = np.load(WORK / "answer.npz")
    theirs = float(answer["seconds"])
    regions = found.tables["subpopulations"]
    labels = found.cells.obs["subpopulation"]
    is_risen = labels.isin(regions.loc[regions["log2_fc"] > 0, "subpopulation"]).to_numpy()
    agreement = f1(is_risen, labels.index.isin(answer["risen"]))
    assert agreement > 0.5
    return results.facts.n_cells, agreement, theirs, ours, ratio(theirs, ours, 10)


def run(quick):
    header = ["Cells", "Agreement (F1)", "Neighbours and CNA, s", "Ours, s", "Ratio (target)"]
    table("Subpopulations", header, map(speed, [155_000] if quick else [155_000, 1_550_000]))
    if SHARED.is_dir() and not quick:
        table("Planted subpopulations, F1 on cells", ["Atlas", "Cohorts", "CNA", "Ours"], outlines(2))
        table("Subpopulations in null cohorts", ["Atlas", "Cohorts", "With any hit (at most)"], nulls(100))
