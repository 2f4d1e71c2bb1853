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
PILOT = ["--method", "pilot"]
LUPUS_SIZE = {"cells": 1_263_676, "samples": 261, "states": 11, "genes": 0}


def check_against_pilotpy(output):
    answer, results = np.load(WORK / "answer.npz"), pilot_dask.open_results(WORK / output)
    ours = results.distances.loc[answer["ids"], answer["ids"]] / results.samples.varp["cost"].max()
    np.testing.assert_allclose(ours, answer["distances"], atol=1e-4)


def pilotpy(script, data, quick):
    """Its first run compiles its libraries, so it is repeated unless time is short."""
    return min(process(peer_python("pilotpy"), HERE / "peers" / script, data) for _ in range(1 if quick else 2))


def beside_pilotpy(quick):
    """The answers are checked with `--method pilot`, which is what the peer computes."""
    path = as_h5ad(atlas(**LUPUS_SIZE))
    seconds, memory = pilotpy("pilotpy_distances.py", path, quick)
    large_jobs = [
        ("`distances --method pilot`, 1,263,676 cells", ["distances", path, *KEYS, "--prior", 0.2, *PILOT], 7),
        ("Default `run` of those, against its distances", ["run", path, *ROLES], 2.5),
    ]
    for name, arguments, target in large_jobs:
        ours, peak = command(*arguments, output="whole", repeats=3)
        if "--method" in arguments:
            check_against_pilotpy("whole")
        judged_peak = verdict(f"{peak:.2f}", "half", peak <= memory / 2)
        yield name, seconds, ours, ratio(seconds, ours, target), memory, judged_peak

    if KIDNEY.exists():
        seconds, memory = pilotpy("pilotpy_kidney.py", KIDNEY, quick)
        command(*KIDNEY_RUN, *PILOT, output="whole")
        check_against_pilotpy("whole")
        ours, peak = command(*KIDNEY_RUN, output="whole", repeats=3)
        yield "Default `run` of the kidney atlas", seconds, ours, ratio(seconds, ours, 20), memory, peak


def on_our_own(quick):
    yield "`--help`", *min(process(*COMMAND, "--help") for _ in range(5))
    first = KIDNEY_RUN if KIDNEY.exists() else ["run", atlas(cells=25_000), *ROLES]
    warm, _ = command(*first, output="whole", repeats=2)
    for name, where in {"First run, with cold caches": [], "The same with `--threads 1`": ["--threads", 1]}.items():
        with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, NUMBA_CACHE_DIR=empty, MPLCONFIGDIR=empty):
            seconds, peak = command(*first, *where, output="whole")
        delay = verdict(f"{seconds - warm:.1f} more than a warm one", 5, seconds - warm <= 5)
        yield name, seconds if where else delay, peak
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
