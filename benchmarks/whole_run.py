"""Whole processes, beside pilotpy."""

import os
import tempfile
from unittest.mock import patch

import numpy as np

import pilot_dask
from benchmarks.common import (
    COMMAND,
    HERE,
    KEYS,
    ROLES,
    SHARED,
    WORK,
    as_h5ad,
    atlas,
    command,
    peer_python,
    process,
    ratio,
    table,
    verdict,
)

KIDNEY = SHARED / "data/atlases/kidney_igan_glomeruli.h5ad"
KIDNEY_KEYS = ["--sample-key", "sampleID", "--cell-type-key", "Cell_type", "--condition-key", "status"]
KIDNEY_RUN = ["run", KIDNEY, *KIDNEY_KEYS, "--condition-order", ">60,30-60,<30", "--prior", 0.2]
LUPUS_SIZE = {"cells": 1_263_676, "samples": 261, "states": 11, "genes": 0}


def check_against_pilotpy(output):
    answer, results = np.load(WORK / "answer.npz"), pilot_dask.open_results(WORK / output)
    ours = results.distances.loc[answer["ids"], answer["ids"]] / results.samples.varp["cost"].max()
    np.testing.assert_allclose(ours, answer["distances"], atol=1e-4)


def beside_pilotpy(quick):
    peer, path = peer_python("pilotpy"), as_h5ad(atlas(**LUPUS_SIZE))
    jobs = [
        ("Distances of 1,263,676 cells", "pilotpy_distances.py", path, ["distances", path, *KEYS, "--prior", 0.2], 5)
    ]
    jobs += [("Kidney, to the report", "pilotpy_kidney.py", KIDNEY, KIDNEY_RUN, 12)] * KIDNEY.exists()
    for name, script, data, arguments, target in jobs:
        # The peer's first run compiles its libraries; it is repeated unless time is short.
        theirs = min(process(peer, HERE / "peers" / script, data) for _ in range(1 if quick else 2))
        ours = command(*arguments, output="whole", repeats=3)
        check_against_pilotpy("whole")
        memory = ours[1] if data == KIDNEY else verdict(f"{ours[1]:.2f}", "half", ours[1] <= theirs[1] / 2)
        yield name, theirs[0], ours[0], ratio(theirs[0], ours[0], target), theirs[1], memory


def on_our_own(quick):
    yield "`--help`", *min(process(*COMMAND, "--help") for _ in range(5))
    first = KIDNEY_RUN if KIDNEY.exists() else ["run", atlas(cells=25_000), *ROLES]
    for name, where in {"First run, with cold caches": [], "The same with `--threads 1`": ["--threads", 1]}.items():
        with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, NUMBA_CACHE_DIR=empty, MPLCONFIGDIR=empty):
            yield name, *command(*first, *where, output="whole")
    for cells in (1_263_676, 12_636_760)[: 1 if quick else 2]:
        path = atlas(**LUPUS_SIZE | {"cells": cells})
        yield f"Distances of {cells:,} cells, zarr", *command("distances", path, *KEYS, output="whole", repeats=2)
    many = atlas(cells=500_000, samples=5_000, states=12, genes=0)
    yield "5,000 samples, to the report", *command("run", many, *ROLES, output="whole")
    assert (WORK / "whole/report.html").stat().st_size < 15e6


def run(quick):
    header = ["Work", "pilotpy, s", "Ours, s", "Ratio (target)", "pilotpy, GB", "Ours, GB"]
    table("Whole processes", header, beside_pilotpy(quick))
    table("Other whole processes", ["Work", "Seconds", "GB"], on_our_own(quick))
