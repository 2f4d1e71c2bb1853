"""Each command, given just the memory that it asks for: does it keep to that?"""

import re
import subprocess
import time
from contextlib import suppress

import numpy as np
import psutil
from scipy.spatial.distance import cdist

from benchmarks.common import COMMAND, KEYS, ROLES, WORK, atlas, table, verdict
from benchmarks.files import fcs_folder, tissue

POLL_SECONDS = 0.05
ATTEMPTS = 3
SPATIAL = ["--spatial", "spatial", "--image-key", "image"]


def peak_of(arguments, size):
    """The exit status, standard error, and the most GB that the command and its helpers held together."""
    command = [*COMMAND, *map(str, arguments), "--quiet", "--memory", size]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(POLL_SECONDS)
    return process.returncode, process.stderr.read(), peak / 1e9


def asked_and_used(name, *arguments):
    size = "0.53"
    for _ in range(ATTEMPTS):
        status, message, peak = peak_of(arguments, f"{size}GB")
        if status == 0:
            return name, verdict(f"{peak:.2f}", size, peak <= float(size))
        if not (asked := re.search(r"--memory\s+([\d.]+)GB", message)):
            break
        size = asked[1]
    raise RuntimeError(message)


def cases(quick):
    n_cells, n_samples = (2_000_000, 3_000) if quick else (5_000_000, 10_000)
    many_cells = atlas(cells=n_cells, samples=100, genes=0, dimensions=10)
    many_samples = atlas(cells=50 * n_samples, samples=n_samples, genes=0, dimensions=10, states=8)
    many_genes = atlas(cells=30_000, samples=100, genes=8_000, depth=1_000, states=12)
    wide = atlas(cells=60_000, samples=200, genes=0, dimensions=50, states=20)
    points = np.random.default_rng(0).normal(size=(n_samples, 5))
    np.save(WORK / "matrix.npy", cdist(points, points))
    results = WORK / "memory"
    fresh = ["-o", results, "--overwrite"]
    elsewhere = ["-o", WORK / "placed", "--overwrite"]

    yield f"`run`, {n_cells:,} cells", "run", many_cells, *ROLES, *fresh
    yield "`subpopulations` on that", "subpopulations", results
    yield "`run --spatial`, 1,000,000 cells", "run", tissue(1_000_000), *ROLES, *SPATIAL, *fresh
    yield f"`run -k 12`, {2 * n_cells:,} cells in FCS files", "run", fcs_folder(2 * n_cells), "-k", 12, *fresh
    yield "`predict`, 200 samples", "predict", wide, *KEYS, "--target", "condition", *fresh
    yield f"`run -k 10`, {n_cells:,} cells", "run", many_cells, *ROLES, "-k", 10, "--fit-cells", 10_000, *fresh
    yield f"`run`, {n_samples:,} samples", "run", many_samples, *ROLES, *fresh
    yield "`survival` on that", "survival", results, "--time-key", "time", "--event-key", "event"
    yield "`project` on that", "project", results, many_samples, "--subset", "batch=batch_1", *elsewhere
    yield "the same `run` with `--remove`", "run", many_samples, *ROLES, "--remove", "batch", *fresh
    yield "the same `run` by `pilot`", "run", many_samples, *ROLES, "--method", "pilot", *fresh
    yield f"`analyze`, {n_samples:,} samples", "analyze", WORK / "matrix.npy", *fresh
    yield "`bures`, 4,000 Gaussians in 50 dimensions", "distances", wide, *ROLES, "--method", "bures", *fresh
    yield "`run`, 30,000 cells x 8,000 genes", "run", many_genes, *ROLES, *fresh
    yield "`genes` on that", "genes", results
    yield "`evaluate`, all methods", "evaluate", atlas(cells=20_000, samples=40), *ROLES, *fresh


def run(quick):
    WORK.mkdir(exist_ok=True)
    rows = (asked_and_used(*case) for case in cases(quick))
    table("Peak memory, with `--memory` at the size that a refusal names", ["Command", "GB (asked for)"], rows)
