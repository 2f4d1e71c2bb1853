"""How well PAM and each method agree with the labels of the shared data."""

import pilot_dask
from benchmarks.common import HERE, SHARED, table
from pilot_dask.options import METHOD_NAMES, METRICS

LABELLED = {"mixology_celseq2_3lines": ("cell_line_demuxlet", 3), "yan_embryo": ("cell_type1", 6)}


def clustering_rows():
    for name, (key, k) in LABELLED.items():
        for normalize in ("none", "rawn", "log1n", "log1p"):
            options = {"cell_type_key": key, "normalize": normalize, "hvg": 2_000}
            found = (
                pilot_dask.cluster_atlas(SHARED / f"data/clustering/{name}.h5ad", k, metric=each, **options)
                for each in METRICS
            )
            yield name, normalize, *(f"{each.facts.states.annotation_ari:.2f}" for each in found)


def run(quick):
    table("PAM's adjusted Rand index, 2,000 variable genes", ["Data", "Normalisation", *METRICS], clustering_rows())
    tables = pilot_dask.evaluate(HERE / "datasets.toml").tables
    for score in ("silhouette", "knn_accuracy", "aucpr", "spearman", "ari"):
        values = tables["scores"].pivot_table(score, "method", "dataset", sort=False).reindex(list(METHOD_NAMES))
        shown = values.map(lambda value: "n/a" if value != value else f"{value:.2f}")
        shown = shown.mask(values.round(2) == values.round(2).max(), "**" + shown + "**")
        table(score, ["Method", *values.columns], shown.itertuples())
