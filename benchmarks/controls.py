"""How often a trajectory and subgroups are `found` where there are none, and where there are."""

from collections import Counter

import anndata
import numpy as np

import pilot_dask
from benchmarks.cohorts import CONTINUA, GROUPS, NOTHING
from benchmarks.common import ONE_THREAD, SHARED, table
from pilot_dask.analysis.cloud import Cloud
from pilot_dask.analysis.reproducibility import check_trajectory
from pilot_dask.analysis.subgroups import fit_subgroups
from pilot_dask.analysis.trajectory import fit_trajectory
from pilot_dask.options import CostOptions
from pilot_dask.pipeline.stages.origin import Origin
from pilot_dask.samples.method import Cells
from pilot_dask.samples.multiview import MULTIVIEW
from pilot_dask.samples.resampling import Resampler, lengths_of

SIZES = (6, 20, 60, 200)
TOPICS = ("trajectory", "subgroups")
# Each with its sample and cell type columns.
ATLASES = {
    "onek1k_subset": ("indiv", "cell_type"),
    "debiasi_covid_flow": ("sample_id", "meta20"),
    "keren_tnbc_mibi": ("sample", "celltype"),
    "kang_3donors": ("sample_id", "cell"),
    "kidney_igan_glomeruli": ("sampleID", "Cell_type"),
}


def what_is_found(counts, patients, seed):
    """The two controls of a default run on a count table, without the run's other stages."""
    method, options = MULTIVIEW.without_features(), CostOptions()
    cells = Cells(counts, np.empty(0, int), np.empty(0, int), None, None)
    measured = method.measure(cells, options, ONE_THREAD, None)
    resampler = Resampler(method, options, cells, measured.model, ONE_THREAD)
    lengths = lengths_of(method, measured.samples)
    cloud = Cloud(resampler.compare(measured.samples), counts.index, lengths, patients, counts.to_numpy().sum(axis=1))
    splits = Origin(cloud, None, seed, resampler, measured.samples).splits
    checks = (
        check_trajectory(cloud, fit_trajectory(cloud), np.zeros(len(cloud), bool), splits),
        fit_subgroups(cloud, None, splits, seed)[1],
    )
    return [check.verdict == "found" for check in checks]


def simulated_rows(scenarios, n_cohorts):
    """The last row pools the scenarios."""
    rows = {}
    for at, (name, scenario) in enumerate(scenarios.items()):
        shares = []
        for size in SIZES:
            found = []
            for seed in range(n_cohorts):
                counts, patients = scenario.draw(size, np.random.default_rng([at, size, seed]))
                found.append(what_is_found(counts.loc[:, counts.any()], patients, seed))
            shares.append(np.mean(found, axis=0))
        rows[name] = np.transpose(shares).ravel()
        yield name, *(f"{share:.0%}" for share in rows[name])
    yield "**All**", *(f"{share:.1%}" for share in np.mean(list(rows.values()), axis=0))


def shuffled_rows(n_shuffles):
    for name, (sample_key, cell_type_key) in ATLASES.items():
        atlas = anndata.read_h5ad(SHARED / f"data/atlases/{name}.h5ad")
        samples = atlas.obs[sample_key].to_numpy()
        atlas.obs = atlas.obs[[cell_type_key]]
        found = Counter()
        for seed in range(n_shuffles):
            atlas.obs["sample"] = np.random.default_rng(seed).permutation(samples)
            quick = {"bootstrap": 0, "permutations": 19, "client": ONE_THREAD}
            facts = pilot_dask.run(atlas, sample_key="sample", cell_type_key=cell_type_key, seed=seed, **quick).facts
            found.update(topic for topic in TOPICS if getattr(facts, topic).check.verdict == "found")
        yield name, len(set(samples)), *(f"{found[topic]} of {n_shuffles}" for topic in TOPICS)


def run(quick):
    header = ["Cohort", *(f"{topic.capitalize()}, {size}" for topic in TOPICS for size in SIZES)]
    table("Nothing to find: share of cohorts with `found`", header, simulated_rows(NOTHING, 20 if quick else 200))
    table("A trajectory, and no subgroups", header, simulated_rows(CONTINUA, 20 if quick else 200))
    table("Subgroups", header, simulated_rows(GROUPS, 10 if quick else 60))
    if SHARED.is_dir():
        header = ["Atlas", "Samples", "Trajectory", "Subgroups"]
        table("Real cells, shuffled among the samples: `found`", header, shuffled_rows(10 if quick else 40))
