"""How well PAM and each method agree with the labels of the shared data, and the PILOT paper's own examples."""

import tomllib

import pandas as pd
from scipy.stats import spearmanr
from sklearn.metrics import average_precision_score

import pilot_dask
from benchmarks.common import HERE, SHARED, table
from pilot_dask.options import METHOD_NAMES, METRICS

LABELLED = {"mixology_celseq2_3lines": ("cell_line_demuxlet", 3), "yan_embryo": ("cell_type1", 6)}
KIDNEY = ["glomeruli", "tubules"]
# These take minutes for the 200,000 pairs of a kidney cohort.
SLOW = ["pilot-gm-vae", "pilot-gm", "qot", "gloscope"]
SHOWN = ["separation", "knn_accuracy", "pseudotime_eta"]


def panel():
    datasets = tomllib.loads((HERE / "datasets.toml").read_text())
    for options in datasets.values():
        options |= {key: str(HERE / options[key]) for key in ("atlas", "samples") if key in options}
    return datasets


def clustering_rows():
    for name, (key, k) in LABELLED.items():
        for normalize in ("none", "rawn", "log1n", "log1p"):
            options = {"cell_type_key": key, "normalize": normalize, "hvg": 2_000}
            path = SHARED / f"data/clustering/{name}.h5ad"
            found = (pilot_dask.cluster_atlas(path, k, metric=each, **options) for each in METRICS)
            yield name, normalize, *(f"{each.facts.states.annotation_ari:.2f}" for each in found)


def scores_of(name, options):
    methods = [method for method in METHOD_NAMES if name not in KIDNEY or method not in SLOW]
    return pilot_dask.evaluate({name: options}, methods).tables["scores"]


def by_method(scores, score):
    """Cohorts x methods."""
    values = scores.pivot(index="dataset", columns="method", values=score)
    return values.reindex(index=scores["dataset"].unique(), columns=METHOD_NAMES)


def mean_rows(scores):
    """Each method's means over the cohorts that it ran on, beside multiview's over the same."""
    tables = [by_method(scores, score) for score in SHOWN]
    for method in METHOD_NAMES:
        has_run = tables[0][method].notna()
        means = [f"{each[method].mean():.3f} ({each['multiview'][has_run].mean():.3f})" for each in tables]
        shortfall = (tables[0].max(axis=1) - tables[0][method]).max()
        yield method, int(has_run.sum()), *means, f"{shortfall:.2f}"


def separation_rows(scores):
    values = by_method(scores, "separation").round(2)
    shown = values.map(lambda value: "" if pd.isna(value) else f"{value:.2f}")
    return shown.mask(values.eq(values.max(axis=1), axis=0), "**" + shown + "**").itertuples()


def against_severity(pseudotime, condition):
    severity = condition.cat.codes
    return f"{average_precision_score(severity > 0, pseudotime):.3f} / {spearmanr(pseudotime, severity).statistic:.3f}"


def paper_rows(datasets):
    for label, method in {"multiview": {}, "pilot, tree": {"method": "pilot", "trajectory": "tree"}}.items():
        runs = [pilot_dask.run(**datasets[name], **method, bootstrap=0) for name in ("kuppe", *KIDNEY)]
        both = pilot_dask.combine(runs[1:], trajectory=method.get("trajectory")).samples.obs
        alone = [against_severity(each.samples.obs["pseudotime"], each.samples.obs["status"]) for each in runs]
        yield (
            label,
            *alone,
            *(against_severity(both[name], both["status"]) for name in ("progression_sum", "pseudotime")),
        )


def print_scores(scores):
    table("Means (multiview's on the same cohorts)", ["Method", "Cohorts", *SHOWN, "Shortfall"], mean_rows(scores))
    table("Separation", ["Cohort", *METHOD_NAMES], separation_rows(scores))


def print_paper(datasets):
    header = ["Method", "Infarction", "Glomeruli", "Tubules", "Both, summed ranks", "Both, summed distances"]
    table("The PILOT paper's examples: AUCPR / Spearman", header, paper_rows(datasets))


def run(quick):
    datasets = panel()
    print_scores(pd.concat([scores_of(name, options) for name, options in datasets.items()]))
    print_paper(datasets)
    table("PAM's adjusted Rand index, 2,000 variable genes", ["Data", "Normalisation", *METRICS], clustering_rows())
