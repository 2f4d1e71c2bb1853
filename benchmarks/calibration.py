"""How often each default test rejects at the 5% level when nothing is there, and when something is."""

import tempfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd

import pilot_dask
from benchmarks.common import ONE_THREAD, SHARED, table
from pilot_dask.analysis.abundance import abundance_table, whole_term
from pilot_dask.analysis.associations import associations
from pilot_dask.analysis.design import Adjustment
from pilot_dask.analysis.survival import FollowUp, cox, log_rank
from pilot_dask.cells.simulation import plant_truth
from pilot_dask.io.tables.matrices import read_counts
from pilot_dask.io.tables.sheets import read_sheet
from pilot_dask.options import SimulationOptions

SCENARIOS = {
    "10 samples": {"samples": 10},
    "30 samples": {"samples": 30},
    "200 samples": {"samples": 200},
    "15 patients x 4 samples": {"samples": 60, "samples_per_subject": 4},
    "30 samples, fourfold yield": {"samples": 30, "yield_ratio": 4},
    "200 samples, fourfold yield": {"samples": 200, "yield_ratio": 4},
}
REAL = {
    "adams": ("Disease_Identity", None),
    "bassez": ("expansion", None),
    "gongsharma": ("cmv", "subject"),
    "haber": ("condition", None),
    "kang": ("condition", "donor"),
    "kim": ("Sex", "Individual"),
    "lee": ("condition", None),
    "pelka": ("Tissue", "patient"),
    "ren": ("state", None),
    "stephenson": ("Status", None),
    "wu": ("subtype", None),
}


def share(p):
    return f"{np.mean(np.hstack(p) < 0.05):.1%}"


def cohort_tests(size, seed, effect):
    """One cohort's p-values. A third are controls; in the yield scenarios they are the ones with few cells."""
    rng, size = np.random.default_rng(seed), SimulationOptions(genes=0, dimensions=10, states=12, effect=effect, **size)
    truth = plant_truth(size, rng)
    obs = truth.samples.assign(arm=pd.Categorical(np.where(truth.samples["condition"] == "healthy", "a", "b")))
    proportions = truth.proportions * np.geomspace(1, 0.003, size.states)
    n_cells = (500 * rng.lognormal(0, 0.4, size.samples) * np.where(obs["arm"] == "a", 1, size.yield_ratio)).astype(int)
    counts = pd.DataFrame(rng.multinomial(n_cells, proportions / proportions.sum(axis=1, keepdims=True)), obs.index)
    study = Adjustment(obs[[]], obs["subject"] if size.samples_per_subject > 1 else None)
    p = {
        "abundance": abundance_table(counts, whole_term(obs["arm"]), study, "moderated", [])["p"][
            : 2 if effect else None
        ]
    }

    distances = pilot_dask.pairwise_emd(counts, 1 - np.eye(size.states), client=ONE_THREAD)
    found = pilot_dask.trajectory(distances, controls=np.flatnonzero(obs["arm"] == "a"))
    time, groups = found.pseudotime.set_axis(obs.index), pilot_dask.subgroups(distances).set_axis(obs.index)
    choices = {"arm": len(found.graph.leaves)} if len(found.graph.leaves) > 2 else None
    tests = associations(
        distances, obs[["arm"]].assign(n_cells=n_cells), groups, time, study, ONE_THREAD, 199, seed, choices
    )
    p |= tests.query("covariate == 'arm'").set_index("against")["p"].to_dict()

    patients = obs.assign(pseudotime=time).groupby("subject", observed=True)[["time", "event", "pseudotime"]].mean()
    follow_up, x = (
        FollowUp(patients["time"].to_numpy(), patients["event"].to_numpy() > 0),
        patients[["pseudotime"]].to_numpy(),
    )
    is_late = (x[:, 0] > np.quantile(x, 0.75)).astype(int)
    return p | {
        "log-rank": log_rank(follow_up, is_late, 0 * is_late, seed)["p"],
        "cox": cox(follow_up, x, x[:, :0], seed)["p"],
    }


def cohort_rows(n_cohorts, effect):
    for name, size in SCENARIOS.items():
        found = pd.DataFrame([cohort_tests(size, seed, effect) for seed in range(n_cohorts)])
        columns = ("abundance", "distances", "subgroup", "pseudotime", "log-rank", "cox")
        yield name, *(share(found[column].dropna().tolist()) for column in columns)


def gene_tables(size, seed, gene_effect):
    """The states follow the disease, so pseudotime does too, and with it the yield."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"states": 4, "genes": 400, "dimensions": 10, "gene_effect": gene_effect, "batch_effect": 0}
        path = pilot_dask.simulate(Path(folder) / "a.zarr", cells=400 * size["samples"], seed=seed, **options, **size)
        roles = {
            "sample_key": "sample",
            "cell_type_key": "cell_type",
            "condition_key": "condition",
            "control": "healthy",
        }
        subject = "subject" if "samples_per_subject" in size else None
        results = pilot_dask.run(path, bootstrap=0, permutations=19, subject_key=subject, client=ONE_THREAD, **roles)
        trend = anndata.read_zarr(path).uns["true_genes"]["trend"].astype(str)
        tables = pilot_dask.genes(results, client=ONE_THREAD).tables
    names = ("gene_trends", "gene_specificity", "differential_expression")
    return [tables[name].assign(truth=tables[name]["feature"].map(trend)).dropna(subset="p") for name in names]


def gene_rows(n_atlases):
    for name, size in SCENARIOS.items():
        null = [pd.concat(each) for each in zip(*(gene_tables(size, seed, 0) for seed in range(n_atlases)))]
        trends, specific, _ = gene_tables(size, 0, 1)
        planted = [trends.query("truth in ('up', 'down')"), trends.query("truth == 'u-shaped'")]
        planted.append(specific.query("truth == 'opposite' and state == 'type_1'"))
        yield name, *(share(each["p"]) for each in (*null, *planted))


def shuffled_rows(n_shuffles):
    rng = np.random.default_rng(0)
    for name, (key, subject) in REAL.items():
        counts = read_counts(SHARED / f"data/composition/{name}_counts.csv")
        sheet = read_sheet(SHARED / f"data/composition/{name}_samples.csv")
        study, column = Adjustment(sheet[[]], sheet[subject] if subject else None), sheet[key]
        patient = sheet[subject].array.codes if subject else np.arange(len(sheet))
        p = []
        while len(p) < n_shuffles:
            if column.groupby(patient).nunique().max() > 1:
                labels = column.groupby(patient).transform(rng.permutation)
            else:
                labels = rng.permutation(column.groupby(patient).first())[patient]
            shuffled = pd.Series(pd.Categorical(labels), sheet.index, name=key)
            p.append(abundance_table(counts, whole_term(shuffled), study, "moderated", [])["p"])
        yield name, *counts.shape, share(p)


def run(quick):
    tests = ["Abundance", "PERMANOVA", "Subgroup", "Pseudotime", "Log-rank", "Cox"]
    table("Null cohorts: share of p < 0.05", ["Cohort", *tests], cohort_rows(60 if quick else 500, 0))
    table("With a planted disease: share of p < 0.05", ["Cohort", *tests], cohort_rows(20 if quick else 60, 1))
    header = ["Atlas", "Null: trend", "Null: specificity", "Null: expression", "Linear", "U-shaped", "Opposite slopes"]
    table("Genes: share of p < 0.05", header, gene_rows(1 if quick else 4))
    if SHARED.is_dir():
        header = ["Table", "Samples", "States", "Abundance"]
        table("Real counts, shuffled conditions: share of p < 0.05", header, shuffled_rows(20 if quick else 200))
