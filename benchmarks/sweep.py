"""Every command and public function on atlases of odd shapes, at one size and at ten times the cells."""

import anndata
import numpy as np

import pilot_dask
from benchmarks.common import COMMAND, KEYS, WORK, atlas, command, process, table, timed
from benchmarks.whole_run import as_h5ad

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
ROLES = [*KEYS, "--condition-key", "condition", "--control", "healthy"]


def dense_copy(path):
    target = path.with_suffix(".dense.h5ad")
    if not target.exists():
        adata = anndata.read_zarr(path)
        anndata.AnnData(adata.X.toarray(), adata.obs, adata.var, obsm=dict(adata.obsm)).write_h5ad(target)
    return target


def shape_rows(factor):
    size = USUAL | {"cells": factor * USUAL["cells"]}
    paths = {name: (atlas(**size | shape), []) for name, shape in SHAPES.items()}
    usual = paths["usual"][0]
    paths |= {
        "h5ad": (as_h5ad(usual), []),
        "dense h5ad": (dense_copy(usual), []),
        "two workers": (usual, ["--workers", 2]),
    }
    for name, (path, where) in paths.items():
        ran = command("run", path, *ROLES, *where, output="sweep")
        genes = process(*COMMAND, "genes", WORK / "sweep", *where)
        yield name, size["cells"], *ran, *genes


def command_rows(factor):
    path, results = atlas(**USUAL | {"cells": factor * USUAL["cells"]}), WORK / "sweep"
    command("run", path, *ROLES, output="sweep")
    command("run", path, *ROLES, "--method", "clr", output="sweep_clr")
    for name, arguments in {
        "inspect": ["inspect", path],
        "survival": ["survival", results, "--time-key", "time", "--event-key", "event"],
        "explain": ["explain", results, "healthy", "severe"],
        "report": ["report", results],
    }.items():
        yield name, *process(*COMMAND, *arguments)
    yield "convert", *command("convert", as_h5ad(path), output="sweep.zarr")
    yield "simulate", *command("simulate", "--cells", factor * USUAL["cells"], output="sweep.zarr")
    for name, arguments in {
        "distances": [path, *KEYS],
        "run -k 30": [path, *KEYS],
        "run --method bures": [path, *KEYS],
        "pam -k 30 --fit-cells 20000": [path],
        "analyze": [results / "tables/distances.csv"],
        "abundance --design ~batch+condition --test qlf": [results],
        "evaluate --methods pilot,bures,clr": [path, *ROLES],
        "project": [results, path],
        "combine": [results, WORK / "sweep_clr"],
    }.items():
        yield name, *command(*name.split(), *arguments, output="sweep_other")


def function_rows(factor):
    """Those that are quadratic get ten times the pairs."""
    rng, root = np.random.default_rng(0), factor**0.5
    x, counts = rng.normal(size=(int(5_000 * root), 30)), rng.poisson(50, (int(300 * root), 20))
    distances = pilot_dask.pairwise_emd(counts, 1 - np.eye(20))
    for name, call in {
        "pairwise_emd": lambda: pilot_dask.pairwise_emd(counts, 1 - np.eye(20)),
        "pairwise_distances": lambda: pilot_dask.pairwise_distances(x).compute(),
        "pam": lambda: pilot_dask.pam(x, 20),
        "silhouette": lambda: pilot_dask.silhouette(x, x.argmax(axis=1)),
        "trajectory": lambda: pilot_dask.trajectory(distances),
        "subgroups": lambda: pilot_dask.subgroups(distances),
    }.items():
        yield name, timed(call, 2)[0]


def run(quick):
    factors = [1] if quick else [1, 10]
    header = ["Atlas", "Cells", "`run`, s", "GB", "`genes`, s", "GB"]
    table("Shapes", header, (row for factor in factors for row in shape_rows(factor)))
    for title, rows, columns in (("Commands", command_rows, ["s", "GB"]), ("Functions", function_rows, ["s"])):
        by_size = zip(*(list(rows(factor)) for factor in factors))
        header = [title[:-1], *(f"{factor}x, {column}" for factor in factors for column in columns)]
        table(title, header, ([each[0][0], *(value for row in each for value in row[1:])] for each in by_size))
