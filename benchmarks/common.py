"""Timing, peers' environments, simulated atlases and printing."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import anndata

import pilot_dask
from pilot_dask.engine import Engine

os.environ.setdefault("POT_BACKEND_DISABLE_PYTORCH", "1")
HERE = Path(__file__).resolve().parent
WORK, SHARED = HERE / ".work", HERE.parents[1] / "shared"
COMMAND = [sys.executable, "-m", "pilot_dask_cli"]
KEYS = ["--sample-key", "sample", "--cell-type-key", "cell_type"]
ROLES = [*KEYS, "--condition-key", "condition", "--control", "healthy"]
ENGINE, ONE_THREAD = Engine(show_progress=False), Engine(threads=1, show_progress=False)
# Each figure that had a target, with its table and its row.
JUDGED = []
CONSTRAINED = ["--constraint", HERE.parent / "constraints.txt"]
VERSION_0_1_0 = "43dbd35"
PEERS = {
    "released": [*CONSTRAINED, f"pilot-dask[gmvae] @ git+file://localhost{HERE.parent}@{VERSION_0_1_0}"],
    "installed": [*CONSTRAINED, f"pilot-dask[gmvae] @ git+file://localhost{HERE.parent}"],
    "pilotpy": ["pilotpy==2.0.15", "scikit-learn<1.6", "numpy<2"],
    "patpy": [*CONSTRAINED, "torch", "patpy", "pynndescent", "phate"],
    # Later versions of pynndescent give scanpy a matrix that it cannot read.
    "cna": ["cna", "scanpy", "pynndescent<0.6"],
    "squidpy": ["squidpy"],
}


def timed(function, repeats=1):
    """The best of some runs, in seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def process(*arguments):
    """A whole process's seconds and peak memory in GB. Bytecode is cached, as after a normal installation."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    launcher = [sys.executable, HERE / "peak.py", *map(str, arguments)]
    WORK.mkdir(exist_ok=True)
    done = subprocess.run(launcher, cwd=WORK, env=environment | {"MPLBACKEND": "Agg"}, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return tuple(map(float, done.stdout.split()))


def command(*arguments, output, repeats=1):
    """`process` of a pilot-dask command into a fresh results folder; the fastest of some runs."""
    runs = []
    for _ in range(repeats):
        shutil.rmtree(WORK / output, ignore_errors=True)
        runs.append(process(*COMMAND, *arguments, "-o", WORK / output))
    return min(runs)


def peer_python(name):
    folder = WORK / name
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *PEERS[name]], check=True, capture_output=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def atlas(**size):
    """A simulated atlas, kept for the next run."""
    path = WORK / ("_".join(f"{name}{value}" for name, value in sorted(size.items())) + ".zarr")
    return path if path.exists() else pilot_dask.simulate(path, **size, client=ENGINE)


def as_h5ad(store):
    if not store.with_suffix(".h5ad").exists():
        anndata.read_zarr(store).write_h5ad(store.with_suffix(".h5ad"))
    return store.with_suffix(".h5ad")


def table(title, header, rows):
    """Print a Markdown table, each row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        JUDGED.extend((title, row[0], cell) for cell in row if isinstance(cell, Verdict))
        print(f"| {' | '.join(map(shown, row))} |", flush=True)


def shown(cell):
    if not isinstance(cell, int | float):
        return str(cell)
    return f"{cell:,.0f}" if isinstance(cell, int) or cell >= 100 else f"{cell:.3g}"


class Verdict(str):
    is_met: bool


def verdict(figure, target, is_met):
    text = Verdict(f"{figure} ({target}{'' if is_met else ', missed'})")
    text.is_met = is_met
    return text


def ratio(theirs, ours, target):
    return verdict(f"{theirs / ours:.{2 if target < 2 else 1}f}x", f"{target}x", theirs / ours >= target)
