"""How often genes are `found` when nothing is there and when something is, and how often intervals cover the truth.

Most cohorts skip the cells and start from their sums. Their trajectory counts as having passed its control, which is
the worst case. The last table goes through the whole of `run` and `genes`.
"""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

import pilot_dask
from benchmarks.common import ONE_THREAD, SHARED, table
from pilot_dask.analysis.genes import EXPRESSION, TRENDS, GeneStudy, analyse_pool, gathered
from pilot_dask.analysis.hypotheses import adjustment_of, plan_tests
from pilot_dask.analysis.orderings import Orderings
from pilot_dask.cells.profiles import Profile, Reading, profile_passes
from pilot_dask.engine import as_blocks
from pilot_dask.facts import ExpressionFacts, Facts, TrajectoryFacts
from pilot_dask.findings import expression, trends
from pilot_dask.io.record import AdditionRecord, Record
from pilot_dask.io.results import Results
from pilot_dask.pipeline.stages.pools import pools_of
from pilot_dask.study import Study
from pilot_dask.verdicts import TrajectoryCheck

N_STATES, N_GENES, N_PLANTED = 12, 200, 10
COUNTS = Reading("counts", N_GENES)
# The planted genes rise or fall twofold, in the first state only.
PLANTED = np.concatenate([np.resize([1.0, -1.0], N_PLANTED), np.zeros(N_GENES - N_PLANTED)])
QUICK_RUN = {"bootstrap": 0, "permutations": 19, "client": ONE_THREAD}
REAL = {
    "onek1k_subset": ("indiv", "cell_type"),
    "velmeshev_autism": ("donor", "cell_type"),
    "zhao_glioblastoma": ("sample_id", None),
}


@dataclass(frozen=True)
class Scenario:
    """Each sample's patient and arm. The cases have `depth` times the counts a cell, and `cells` times the cells."""

    patients: np.ndarray
    is_case: np.ndarray
    depth: float = 1
    cells: float = 1


def independent(n_samples, **more):
    return Scenario(np.arange(n_samples), np.arange(n_samples) >= n_samples // 2, **more)


SCENARIOS = {
    "6 samples": independent(6),
    "30 samples": independent(30),
    "30 samples, 1.7x depth": independent(30, depth=1.7),
    "30 samples, fourfold yield": independent(30, cells=4),
    "200 samples, 1.7x depth": independent(200, depth=1.7),
    "10 patients x 3 samples": Scenario(np.arange(10).repeat(3), np.arange(30) >= 15),
    "6 pairs and 8 single samples": Scenario(np.r_[np.arange(6).repeat(2), 6:14], np.arange(20) % 2 == 1),
}


def share(flags):
    return f"{np.mean(np.hstack(flags)):.1%}"


def tested(profiles, obs):
    """The results that `genes` would give, with `obs` as the samples."""
    study = Study(condition="arm", subject="patient" if obs["patient"].duplicated().any() else None)
    n_genes = max(profile.genes.max() for profile in profiles.values()) + 1
    reading = replace(COUNTS, n_features=n_genes)
    about = GeneStudy(reading, adjustment_of(obs, study), obs["pseudotime"], plan_tests(obs, study))
    own = Orderings("pseudotime", obs[["pseudotime"]].to_numpy().T, np.zeros(n_genes, int))
    pools = {name: analyse_pool(profile, name, about, own) for name, profile in profiles.items()}
    found = {"differential_expression": gathered(pools, EXPRESSION), "gene_trends": gathered(pools, TRENDS)}
    found = {name: rows for name, rows in found.items() if rows is not None}

    trajectory = TrajectoryFacts(2, "crowd", "line", TrajectoryCheck(failure=None, n_patients=len(obs)))
    facts = Facts(trajectory=trajectory, genes=ExpressionFacts("counts", True, "pseudotime", 1.0))
    record = Record("run", study=study, facts=facts, additions={"genes": AdditionRecord(tuple(found), {}, study)})
    samples = anndata.AnnData(obs=obs.rename(index=str), var=pd.DataFrame(index=list(profiles)))
    return Results(record, samples, tables=found)


def is_found(results, topic):
    return any(finding.verdict == "found" for finding in topic.findings(results))


def samples_of(patients, is_case, rng):
    """The cases lie in the later half of pseudotime."""
    pseudotime = (is_case + rng.random(len(is_case))) / 2
    arm = pd.Categorical(np.where(is_case, "case", "control"), ["control", "case"])
    return pd.DataFrame({"patient": pd.Categorical(patients), "arm": arm, "pseudotime": pseudotime})


def simulated(scenario, effect, rng):
    """A patient's genes move alike in all states, and each sample and state varies a little more."""
    n_samples = len(scenario.patients)
    of_patient = rng.normal(0, 0.3, (n_samples, N_GENES))[scenario.patients]
    profiles = {}
    for state in range(N_STATES):
        cells = rng.poisson(60 * rng.lognormal(0, 0.5, n_samples) * scenario.cells**scenario.is_case)
        logs = rng.normal(-1, 2, N_GENES) + of_patient + rng.normal(0, 0.2, of_patient.shape)
        if state == 0:
            logs += effect * np.outer(scenario.is_case, PLANTED)
        counts = rng.poisson(2**logs * (cells * scenario.depth**scenario.is_case)[:, None]).astype(float)
        exposure = counts.sum(axis=1) / 1e4
        rates = counts.sum(axis=0) / exposure.sum()
        expected = np.broadcast_to(rates, counts.shape)
        profiles[f"type {state}"] = Profile(
            np.arange(N_GENES), cells, counts, exposure, rates, expected, np.ones(N_GENES)
        )
    return tested(profiles, samples_of(scenario.patients, scenario.is_case, rng))


def covers(results):
    rows = results.tables["differential_expression"].query("state == 'type 0' and feature < @N_PLANTED")
    return (rows["low"] < PLANTED[rows["feature"]]) & (PLANTED[rows["feature"]] < rows["high"])


def null_figures(cohorts):
    low_p = [results.tables["gene_trends"]["p"] < 0.05 for results in cohorts if "gene_trends" in results.tables]
    return *(share([is_found(results, topic) for results in cohorts]) for topic in (expression, trends)), share(low_p)


def simulated_rows(n_null, n_planted):
    for seed, (name, scenario) in enumerate(SCENARIOS.items()):
        rng = np.random.default_rng(seed)
        null = [simulated(scenario, 0, rng) for _ in range(n_null)]
        planted = [simulated(scenario, 1, rng) for _ in range(n_planted)]
        power = (share([is_found(results, topic) for results in planted]) for topic in (expression, trends))
        yield name, *null_figures(null), *power, share([covers(results) for results in planted])


def real_rows(n_shuffles):
    rng = np.random.default_rng(0)
    for name, (sample_key, type_key) in REAL.items():
        atlas = anndata.read_h5ad(SHARED / f"data/atlases/{name}.h5ad")
        samples = atlas.obs[sample_key].array
        n_samples = len(samples.categories)
        types = atlas.obs[type_key].array if type_key else pd.Categorical(["cells"] * atlas.n_obs)
        pools = pools_of(samples.codes, n_samples, types, are_computed=False)
        reading = Reading("counts", atlas.n_vars)
        profiles = {}
        for tasks in profile_passes(as_blocks(atlas.X), reading, pools.labels, pools.states, ONE_THREAD):
            profiles |= zip(tasks, ONE_THREAD.compute(list(tasks.values())))
        profiles = {pool.name: profiles[pool.name] for pool in pools.states}

        labels = (rng.permutation(n_samples) < n_samples // 3 for _ in range(n_shuffles))
        yield name, *null_figures([tested(profiles, samples_of(np.arange(n_samples), each, rng)) for each in labels])


def whole_run(atlas, **keys):
    results = pilot_dask.run(atlas, **keys, **QUICK_RUN)
    return pilot_dask.genes(results, atlas=atlas, client=ONE_THREAD)


def with_random_arms(atlas, key, rng):
    codes = atlas.obs[key].cat.codes
    atlas.obs["arm"] = np.where(rng.permutation(codes.max() + 1) % 2, "case", "control")[codes]
    return atlas


def shuffled_cells(onek1k, rng, within_types):
    """Within the types, each donor keeps their proportions, and so the trajectory stays real."""
    groups = onek1k.obs["cell_type"] if within_types else np.zeros(onek1k.n_obs)
    donors = onek1k.obs["indiv"].groupby(groups, observed=True).transform(rng.permutation)
    atlas = anndata.AnnData(onek1k.X, onek1k.obs[["cell_type"]].assign(indiv=pd.Categorical(donors)), onek1k.var)
    atlas = with_random_arms(atlas, "indiv", rng)
    return whole_run(atlas, sample_key="indiv", cell_type_key="cell_type", condition_key="arm")


def thinned(onek1k, pseudotime, kept, rng):
    is_late = (pseudotime > pseudotime.median())[onek1k.obs["indiv"]].to_numpy()
    atlas = onek1k.copy()
    atlas.X = sparse.csr_matrix(rng.binomial(onek1k.X.toarray().astype(int), np.where(is_late, kept, 1)[:, None]) * 1.0)
    return whole_run(atlas, sample_key="indiv", cell_type_key="cell_type")


def patient_effects(seed, **states):
    """No gene follows anything, but patients differ in all of them, and the PCA is made of the same genes."""
    size = {"cells": 4_500, "samples": 30, "states": 3, "genes": 200, "depth": 400, "effect": 0, "batch_effect": 0}
    with tempfile.TemporaryDirectory() as folder:
        atlas = anndata.read_zarr(pilot_dask.simulate(Path(folder) / "a.zarr", seed=seed, client=ONE_THREAD, **size))
    del atlas.obsm["X_pca"]
    if not states:
        del atlas.obs["cell_type"]
    return whole_run(atlas, sample_key="sample", condition_key="condition", **states)


def whole_rows(n_runs):
    rng = np.random.default_rng(0)
    cohorts = {
        "Patient effects, PCA made here": lambda seed: patient_effects(seed, cell_type_key="cell_type"),
        "The same, with computed states": patient_effects,
    }
    if SHARED.is_dir():
        onek1k = anndata.read_h5ad(SHARED / "data/atlases/onek1k_subset.h5ad")
        pseudotime = whole_run(onek1k, sample_key="indiv", cell_type_key="cell_type").samples.obs["pseudotime"]
        cohorts |= {
            "onek1k, cells shuffled": lambda _: shuffled_cells(onek1k, rng, within_types=False),
            "onek1k, cells shuffled within types": lambda _: shuffled_cells(onek1k, rng, within_types=True),
            "onek1k, later half thinned to 67%": lambda _: thinned(onek1k, pseudotime, 0.67, rng),
            "onek1k, later half thinned to 50%": lambda _: thinned(onek1k, pseudotime, 0.5, rng),
            "onek1k as it is": lambda _: thinned(onek1k, pseudotime, 1, rng),
        }
    for name, make in cohorts.items():
        runs = [make(seed) for seed in range(n_runs)]
        p = pd.concat([results.tables["gene_trends"]["p"] for results in runs]).dropna()
        n_found = (sum(is_found(results, topic) for results in runs) for topic in (expression, trends))
        yield name, n_runs, *n_found, share([p < 0.05]) if len(p) else "descriptive"


@threadpool_limits.wrap(1)
def run(quick):
    null = ["Null: expression", "Null: trends", "Null: trends' p < 0.05"]
    header = ["Cohort", *null, "Power: expression", "Power: trends", "Coverage"]
    table("Simulated genes in 12 states", header, simulated_rows(*((40, 10) if quick else (400, 100))))
    if SHARED.is_dir():
        table("Real atlases, shuffled labels and pseudotime", ["Atlas", *null], real_rows(40 if quick else 400))
    header = ["Null cohort", "Runs", "Expression found", "Trends found", "Trends' p < 0.05"]
    table("Whole runs", header, whole_rows(4 if quick else 40))
