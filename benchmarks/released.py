"""Beside version 0.1.0: the jobs that must be faster, those that must be no slower, and every method's distances."""

import shutil
from functools import cache
from itertools import chain

import numpy as np
import pandas as pd
from scipy import sparse

import pilot_dask
from benchmarks.common import (
    ENGINE,
    HERE,
    KEYS,
    SHARED,
    WORK,
    atlas,
    peer_python,
    process,
    ratio,
    table,
    verdict,
)
from benchmarks.pam import K, cells
from pilot_dask.options import METHOD_NAMES

# The file, its samples and its cell types.
ATLASES = {
    "stephenson_covid_pca": ("sample_id", "cluster_id"),
    "zhang_arthritis_pca": ("sample", "cluster"),
    "debiasi_covid_flow": ("sample_id", "meta20"),
    "keren_tnbc_mibi": ("sample", "celltype"),
    "kang_3donors": ("sample_id", "cell"),
    "onek1k_subset": ("indiv", "cell_type"),
    "velmeshev_autism": ("donor", "cell_type"),
    "kuppe_infarction_labels": ("sampleID", "cell_type"),
    "damond_diabetes_imc": ("case", "cellType"),
    "johnson_lung_vectra": ("patient", "cell_type"),
    "kidney_igan_glomeruli": ("sampleID", "Cell_type"),
}
# The kidney's features differ in their units, so the mixtures now standardise them, and differ on purpose.
STANDARDISED = {"kidney_igan_glomeruli": ("pilot-gm-vae", "pilot-gm", "bures", "qot", "gloscope")}
EARLIER_METHODS = [method for method in METHOD_NAMES if method != "multiview"]
SMALL = {"cells": 1_000, "samples": 4}
USUAL = {"cells": 200_000, "samples": 60, "states": 10, "genes": 1_000, "depth": 200}
# Two timings of one job differ by about this much.
NO_SLOWER = 0.9


@cache
def pythons():
    """Both are installed alike, since anndata imports whichever of its optional libraries it finds."""
    ours = peer_python("installed")
    process(ours, "-m", "pip", "install", "--no-deps", "--force-reinstall", HERE.parent)
    return {"released": peer_python("released"), "ours": ours}


def pam_row(name, x, target):
    path = WORK / ("cells.npz" if sparse.issparse(x) else "cells.npy")
    if sparse.issparse(x):
        sparse.save_npz(path, x, compressed=False)
    else:
        np.save(path, x)
    answers = []
    for python in pythons().values():
        process(python, HERE / "peers/timed_pam.py", path, K)
        answers.append(dict(np.load(WORK / "answer.npz")))
    np.testing.assert_array_equal(*(answer["medoids"] for answer in answers))
    theirs, ours = (float(answer["seconds"]) for answer in answers)
    return name, theirs, ours, ratio(theirs, ours, target)


def pam_rows(quick):
    n_clustered, n_noise = (40_000, 2_000) if quick else (90_000, 6_324)
    yield pam_row(f"{n_clustered:,} clustered cells x 50", cells("clustered", n_clustered), 1 if quick else 3)
    yield pam_row(f"{n_noise:,} x 30,000, sparse noise", cells("sparse noise", n_noise), 1 if quick else 8)


def side_by_side(arguments, repeats=1):
    """Each version's seconds. Its results are left in a folder of its name."""
    seconds = []
    for name, python in pythons().items():
        runs = []
        for _ in range(repeats):
            shutil.rmtree(WORK / f"of_{name}", ignore_errors=True)
            runs.append(process(python, "-m", "pilot_dask_cli", *arguments, "-o", WORK / f"of_{name}")[0])
        seconds.append(min(runs))
    return seconds


def both_results():
    return [pilot_dask.open_results(WORK / f"of_{name}") for name in pythons()]


def agreement_of_distances():
    return np.corrcoef(*(results.distances.to_numpy().ravel() for results in both_results()))[0, 1]


def mixture_rows(quick):
    path = atlas(cells=50_000 if quick else 500_000, samples=20, states=150, genes=0)
    for method in ("pilot-gm-vae", "pilot-gm"):
        side_by_side(["distances", atlas(**SMALL), *KEYS, "--method", method])
        theirs, ours = side_by_side(["distances", path, *KEYS, "--method", method])
        assert agreement_of_distances() > 0.95
        yield f"`{method}`", theirs, ours, ratio(theirs, ours, 1 if quick else 3)


def method_rows():
    seconds = []
    for python in pythons().values():
        process(python, HERE / "peers/timed_methods.py", atlas(**SMALL), atlas(**USUAL), *EARLIER_METHODS)
        seconds.append({method: float(value) for method, value in np.load(WORK / "answer.npz").items()})
    for method in EARLIER_METHODS:
        theirs, ours = (each[method] for each in seconds)
        yield f"`sample_distances`, `{method}`", theirs, ours, ratio(theirs, ours, NO_SLOWER)


def command_rows():
    """These also write figures and a report, which now hold more."""
    for name, arguments in {"distances --method pilot": KEYS, "pam -k 30 --fit-cells 10000": []}.items():
        for where in ("", " --workers 2"):
            theirs, ours = side_by_side([*(name + where).split(), atlas(**USUAL), *arguments], repeats=2)
            yield f"`{name}{where}`", theirs, ours, ratio(theirs, ours, NO_SLOWER)


def distance_rows():
    for name, (sample_key, type_key) in ATLASES.items():
        path, keys = SHARED / f"data/atlases/{name}.h5ad", {"sample_key": sample_key, "cell_type_key": type_key}
        methods = [method for method in EARLIER_METHODS if method not in ("pilot-gm-vae", *STANDARDISED.get(name, ()))]
        process(peer_python("released"), HERE / "peers/all_distances.py", path, sample_key, type_key, *methods)
        answers = pd.read_csv(WORK / "answer.csv", dtype={"first": str, "second": str})
        gaps = {}
        for method, rows in answers.groupby("method"):
            ours = pilot_dask.sample_distances(path, method, **keys, client=ENGINE)
            theirs = rows.pivot(index="first", columns="second", values="distance").loc[ours.index, ours.columns]
            gaps[method] = np.abs(ours - theirs).max(axis=None) / theirs.max(axis=None)
        worst = max(gaps, key=gaps.get)
        yield name, len(gaps), worst, verdict(f"{gaps[worst]:.0e}", "1e-05", gaps[worst] <= 1e-5)


def gmvae_rows():
    for name, (sample_key, type_key) in list(ATLASES.items())[:4]:
        keys = ["--sample-key", sample_key, "--cell-type-key", type_key]
        side_by_side(["distances", SHARED / f"data/atlases/{name}.h5ad", *keys, "--method", "pilot-gm-vae"])
        yield name, *(results.facts.states.annotation_ari for results in both_results())


def run(quick):
    header = ["Version 0.1.0, s", "Ours, s", "Ratio (target)"]
    table(f"Exact PAM, k = {K}", ["Data", *header], pam_rows(quick))
    table("`distances` with 150 states", ["Method", *header], mixture_rows(quick))
    table("200,000 cells, 60 samples", ["Work", *header], chain(method_rows(), command_rows()))
    if SHARED.is_dir() and not quick:
        header = ["Atlas", "Methods", "The one that differs most", "By (at most)"]
        table("The distances of version 0.1.0", header, distance_rows())
        table("The GM-VAE's agreement with the annotation (ARI)", ["Atlas", "Version 0.1.0", "Ours"], gmvae_rows())
