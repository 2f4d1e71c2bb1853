"""Every command, method and public function on inputs of odd shapes, at one size and at ten times that."""

from functools import partial

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import pilot_dask
from benchmarks.common import COMMAND, ENGINE, KEYS, ROLES, WORK, as_h5ad, atlas, command, process, table, timed
from benchmarks.files import download, fcs_folder, tissue
from pilot_dask.io.atomic import remove
from pilot_dask.options import METHOD_NAMES

USUAL = {"cells": 50_000, "samples": 60, "states": 10, "genes": 1_000, "depth": 200}
SHAPES = {
    "usual": {},
    "6 huge samples": {"samples": 6},
    "2,000 tiny samples": {"samples": 2_000},
    "3 states": {"states": 3},
    "150 states": {"states": 150},
    "10 features": {"genes": 10, "dimensions": 10},
    "30,000 genes": {"genes": 30_000},
    "shuffled rows": {"shuffle": True},
}
# Mixture methods take a time for each pair of samples that would make 2,000 of them the whole benchmark.
METHOD_SHAPES = {
    "usual": {},
    "6 huge samples": {"samples": 6},
    "400 tiny samples, 10 features": {"samples": 400, "dimensions": 10},
    "150 states, 20 samples": {"states": 150, "samples": 20},
    "shuffled rows": {"shuffle": True},
}
PYTHON_KEYS = {"sample_key": "sample", "cell_type_key": "cell_type"}


def usual(factor, **shape):
    return atlas(**USUAL | {"cells": factor * USUAL["cells"]} | shape)


def dense_copy(path):
    target = path.with_suffix(".dense.h5ad")
    if not target.exists():
        adata = anndata.read_zarr(path)
        anndata.AnnData(adata.X.toarray(), adata.obs, adata.var, obsm=dict(adata.obsm)).write_h5ad(target)
    return target


def shape_rows(factor):
    paths = {name: (usual(factor, **shape), []) for name, shape in SHAPES.items()}
    paths |= {"h5ad": (as_h5ad(usual(factor)), []), "dense h5ad": (dense_copy(usual(factor)), [])}
    paths["gzip, 30,000 genes, 60 columns, no PCA"] = download(factor * USUAL["cells"]), []
    paths["two workers"] = usual(factor), ["--workers", 2]
    for name, (path, where) in paths.items():
        ran, _ = command("run", path, *ROLES, *where, output="sweep")
        yield name, ran, *process(*COMMAND, "genes", WORK / "sweep", *where)


def method_rows(factor):
    paths, tiny = [usual(factor, **shape) for shape in METHOD_SHAPES.values()], atlas(cells=1_000, samples=4)
    for method in METHOD_NAMES:
        distances = partial(pilot_dask.sample_distances, method=method, **PYTHON_KEYS, client=ENGINE)
        distances(tiny)
        yield method, *(timed(partial(distances, path))[0] for path in paths)


def command_rows(factor):
    path, results = usual(factor), WORK / "sweep"
    command("run", path, *ROLES, output="sweep")
    command("run", path, *ROLES, "--method", "clr", output="sweep_clr")
    for name, arguments in {"inspect": [path], "explain": [results, "healthy", "severe"], "report": [results]}.items():
        yield name, *process(*COMMAND, name, *arguments), ""
    survival = [*COMMAND, "survival", results, "--time-key", "time", "--event-key", "event"]
    yield "survival", *process(*survival), process(*survival, "--workers", 2)[0]
    outlining = [*COMMAND, "subpopulations", results]
    yield "subpopulations", *process(*outlining), process(*outlining, "--workers", 2)[0]
    for name, arguments in {
        "predict --target condition": [path, *KEYS],
        "run --spatial spatial --image-key image": [tissue(factor * USUAL["cells"]), *ROLES],
        "run --integrate batch": [path, *ROLES],
        "run -k 12 --condition-key condition": [fcs_folder(20 * factor * USUAL["cells"])],
        "convert": [as_h5ad(path)],
        "simulate": ["--cells", factor * USUAL["cells"]],
        "distances": [path, *KEYS],
        "run -k 30": [path, *KEYS],
        "pam -k 30 --fit-cells 20000": [path],
        "pam -k 30 --fit-cells 10000 --normalize log1n": [usual(factor, genes=30_000)],
        "analyze": [results / "tables/distances.csv"],
        "abundance --design ~batch+condition --test qlf": [results],
        "evaluate --methods pilot,bures,clr": [path, *ROLES],
        "project": [results, path],
        "combine": [results, WORK / "sweep_clr"],
    }.items():
        run = partial(command, *name.split(), *arguments, output="sweep_other.zarr")
        yield name, *run(), run("--workers", 2)[0]


def function_calls(factor):
    """Those that are quadratic get ten times the pairs."""
    rng, root, path = np.random.default_rng(0), factor**0.5, usual(factor)
    x, counts = rng.normal(size=(int(5_000 * root), 30)), rng.poisson(50, (int(300 * root), 20))
    wide = sparse.random(int(2_000 * root), 30_000, 0.02, "csr", np.float32, rng)
    factors = rng.normal(size=(int(40 * root), 10, 60, 30))
    mixtures = rng.random(factors.shape[:2]), factors[:, :, 0], factors.mT @ factors / 60
    sheet = pd.DataFrame({"arm": rng.choice(["a", "b"], len(counts))})
    adata, roles = anndata.read_zarr(path), PYTHON_KEYS | {"condition_key": "condition"}
    distances = pilot_dask.pairwise_emd(counts, 1 - np.eye(20), client=ENGINE)
    results = pilot_dask.run(adata, **roles, client=ENGINE)

    def all_tiles(client):
        return pilot_dask.pairwise_distances(x).sum().compute(scheduler=client.client or "threads")

    def written(function, *arguments, **options):
        def write(client):
            remove(WORK / "sweep_other.zarr")
            function(*arguments, WORK / "sweep_other.zarr", **options, client=client)

        return write

    return {
        "run": partial(pilot_dask.run, adata, **roles),
        "genes": partial(pilot_dask.genes, results, atlas=adata),
        "survival": partial(pilot_dask.survival, results, time_key="time", event_key="event"),
        "predict": partial(pilot_dask.predict, adata, **PYTHON_KEYS, target="condition"),
        "subpopulations": partial(pilot_dask.subpopulations, results, atlas=adata),
        "project": partial(pilot_dask.project, results, adata),
        "combine": partial(pilot_dask.combine, [results, results]),
        "evaluate": partial(pilot_dask.evaluate, adata, "pilot,clr", **roles),
        "analyze": partial(pilot_dask.analyze, distances),
        "cluster_atlas": partial(pilot_dask.cluster_atlas, adata, 20, fit_cells=10_000),
        "convert": written(pilot_dask.convert, adata),
        "simulate": written(pilot_dask.simulate, cells=adata.n_obs),
        "pairwise_emd": partial(pilot_dask.pairwise_emd, counts, 1 - np.eye(20)),
        "pairwise_bures_ot": partial(pilot_dask.pairwise_bures_ot, *mixtures),
        "pairwise_distances": all_tiles,
        "pam": partial(pilot_dask.pam, x, 20),
        "pam, 30,000 sparse features": partial(pilot_dask.pam, wide, 20),
        "silhouette": partial(pilot_dask.silhouette, x, x.argmax(axis=1)),
        "fit_gmvae": partial(pilot_dask.fit_gmvae, adata.obsm["X_pca"], 10),
        "differential_abundance": partial(pilot_dask.differential_abundance, counts, sheet, "~ arm"),
        "trajectory": partial(pilot_dask.trajectory, distances),
        "subgroups": partial(pilot_dask.subgroups, distances),
    }


def function_rows(factor):
    calls = function_calls(factor)
    with pilot_dask.connect(workers=2, quiet=True) as workers:
        for name, call in calls.items():
            yield name, *(timed(partial(call, client=client), 2)[0] for client in (ENGINE, workers))


def run(quick):
    factors = [1] if quick else [1, 10]
    for title, rows, columns in (
        ("Atlas", shape_rows, ["`run`, s", "`genes`, s", "`genes`, GB"]),
        ("Command", command_rows, ["s", "GB", "on workers, s"]),
        ("Function", function_rows, ["s", "on workers, s"]),
    ):
        by_size = zip(*(list(rows(factor)) for factor in factors))
        header = [title, *(f"{factor}x: {column}" for factor in factors for column in columns)]
        table(title, header, ([each[0][0], *(value for row in each for value in row[1:])] for each in by_size))
    for factor in factors:
        table(f"Methods at {factor}x, s", [f"Method, {factor}x", *METHOD_SHAPES], method_rows(factor))
