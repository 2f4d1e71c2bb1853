"""How the heavy stages scale, a whole run on ten million cells, and a projection to a large cluster.

python -m benchmarks.scaling [--quick]
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import pilot_dask
from pilot_dask.cells.medians import grouped_medians
from pilot_dask.cells.moments import grouped_means, grouped_scatter
from pilot_dask.cells.normalize import normalized
from pilot_dask.cells.pca import principal_axes
from pilot_dask.cells.profiles import state_profiles
from pilot_dask.engine import Blocks, Engine
from pilot_dask.io.atomic import remove
from pilot_dask.labels import cross_count
from pilot_dask.options import DEFAULT_FIT_CELLS

WORK = Path(__file__).parent / ".work"
STATES, GENES = 30, 2_000
TARGET_CELLS, TARGET_SAMPLES, TARGET_WORKERS = 100_000_000, 10_000, 64
LINK_BYTES_PER_SECOND = 1.25e9
# Past this many, transport tiles grow rather than multiply.
MOST_TILES = 150 * 151 // 2


@dataclass(frozen=True)
class Sizes:
    cells: int
    samples: int
    gene_cells: int
    gene_samples: int
    pca_cells: int
    pam_cells: int
    transport_samples: int


FULL = Sizes(10_000_000, 2_000, 800_000, 100, 250_000, 30_000, 1_500)
QUICK = Sizes(100_000, 100, 20_000, 20, 20_000, 3_000, 200)


@dataclass(frozen=True)
class Stage:
    """`work`, `tasks`, `traffic` and `client` say by what factor each cost grows on the way to the target."""

    size: str
    compute: Callable[[Engine], Any]
    work: float
    tasks: float
    traffic: float
    client: float


@dataclass(frozen=True)
class Cost:
    seconds: float
    n_tasks: int
    n_bytes: int
    scheduler_seconds: float
    client_seconds: float


def run(quick: bool) -> None:
    sizes = QUICK if quick else FULL
    stages, small = stages_of(sizes), stages_of(QUICK)
    costs = {(kind, n): measure(stages, small, kind, n) for kind in ("threads", "workers") for n in (1, 2)}

    rows = []
    for name, stage in stages.items():
        rows.append([name, stage.size])
        for kind in ("threads", "workers"):
            one, two = (costs[kind, n][name].seconds for n in (1, 2))
            rows[-1] += [f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"]
    header = ["Stage", "Size", "1 thread, s", "2 threads, s", "Speed-up", "1 worker, s", "2 workers, s", "Speed-up"]
    show("Two against one", header, rows)
    show(
        "What each stage costs on two workers",
        ["Stage", "Tasks", "Moved, MB", "Scheduler, s", "Client, s"],
        (
            [name, f"{c.n_tasks:,}", f"{c.n_bytes / 1e6:,.0f}", f"{c.scheduler_seconds:.2f}", f"{c.client_seconds:.2f}"]
            for name, c in costs["workers", 2].items()
        ),
    )
    seconds, peak, parts = whole_run(sizes)
    show(
        f"A whole run on {sizes.cells:,} cells x 50 and {sizes.samples:,} samples, with --memory 4GB",
        ["Seconds", "Peak memory, GB", *(f"{name}, s" for name in parts)],
        [[f"{seconds:.1f}", f"{peak / 1e9:.2f}", *(f"{value:.1f}" for value in parts.values())]],
    )
    project(stages, costs["workers", 1], costs["workers", 2], sizes, parts, peak)


def simulated(cells: int, samples: int, genes: int) -> Path:
    path = WORK / f"scaling-{cells}-{samples}-{genes}.zarr"
    if not path.exists():
        with pilot_dask.connect(quiet=True) as engine:
            pilot_dask.simulate(path, cells=cells, samples=samples, genes=genes, states=STATES, client=engine)
    return path


def stages_of(sizes: Sizes) -> dict[str, Stage]:
    wide = pilot_dask.open_atlas(simulated(sizes.gene_cells, sizes.gene_samples, GENES))
    tall = pilot_dask.open_atlas(simulated(sizes.cells, sizes.samples, 0))
    embedding, counts = tall.blocks("obsm/X_pca"), wide.blocks("X")
    groups = tall.source.column("cell_type").array.codes
    samples, states = (wide.source.column(name).array for name in ("sample", "cell_type"))
    rng = np.random.default_rng(0)
    proportions, centres = rng.dirichlet(np.ones(STATES), sizes.transport_samples), rng.normal(size=(STATES, 50))
    cost = np.linalg.norm(centres[:, None] - centres, axis=2)

    def first(blocks: Blocks, n: int) -> Blocks:
        return blocks.select(np.arange(blocks.n_rows) < n)

    def moments(engine: Engine) -> Any:
        return grouped_scatter(embedding, groups, grouped_means(embedding, groups, STATES, engine)[0], engine)

    def gene_pass(engine: Engine) -> None:
        table, peers = cross_count(samples, states).to_numpy(), dict.fromkeys(range(STATES), ())
        for profiles in state_profiles(counts, True, samples.codes, states.codes, table, peers, engine):
            engine.persist(list(profiles.values()))

    cells, lanes = TARGET_CELLS / sizes.cells, TARGET_WORKERS / 2
    pairs, fitted = (TARGET_SAMPLES / sizes.transport_samples) ** 2, DEFAULT_FIT_CELLS / sizes.pam_cells
    logged, some = normalized(first(counts, sizes.pca_cells), "log1p"), first(embedding, sizes.pam_cells)
    by_genes, by_samples = TARGET_CELLS / sizes.gene_cells, TARGET_SAMPLES / sizes.gene_samples
    return {
        "Medians": Stage(
            f"{sizes.cells:,} x 50",
            lambda engine: grouped_medians(embedding, groups, STATES, engine),
            *[cells] * 4,
        ),
        "PCA": Stage(
            f"{sizes.pca_cells:,} x {GENES:,}",
            lambda engine: principal_axes(logged, 50, engine),
            *(TARGET_CELLS / sizes.pca_cells, lanes, lanes, 1),
        ),
        "PAM": Stage(
            f"{sizes.pam_cells:,} x 50, k = {STATES}",
            lambda engine: pilot_dask.pam(some, STATES, client=engine),
            *(fitted**2, lanes, lanes * fitted, lanes),
        ),
        "Moments": Stage(f"{sizes.cells:,} x 50", moments, cells, lanes, max(cells, lanes), cells),
        "Transport tiles": Stage(
            f"{sizes.transport_samples:,} samples x {STATES}",
            lambda engine: pilot_dask.pairwise_emd(proportions, cost, client=engine),
            *[pairs] * 4,
        ),
        "Gene pass": Stage(
            f"{sizes.gene_cells:,} x {GENES:,}", gene_pass, by_genes, lanes, lanes * by_samples, by_genes
        ),
    }


def measure(stages: dict[str, Stage], small: dict[str, Stage], kind: str, n: int) -> dict[str, Cost]:
    costs = {}
    with pilot_dask.connect(**{"threads": n, kind: n}, quiet=True) as engine:
        for name, stage in stages.items():
            # Imports and the loading of kernels are not what scales.
            small[name].compute(engine)
            runs = []
            for _ in range(2):
                before = counters(engine)
                stage.compute(engine)
                runs.append([after - start for start, after in zip(before, counters(engine))])
            costs[name] = Cost(*min(runs))
    return costs


def counters(engine: Engine) -> tuple[Any, ...]:
    """The fields of a `Cost`, so far. The scheduler is this process's other threads, and all traffic is loopback's."""
    n_tasks = engine.client.cluster.scheduler.n_tasks if engine.client else 0
    n_bytes = sum(card.bytes_sent for name, card in psutil.net_io_counters(True).items() if name in ("lo", "lo0"))
    return time.perf_counter(), n_tasks, n_bytes, time.process_time() - time.thread_time(), time.thread_time()


def whole_run(sizes: Sizes) -> tuple[float, int, dict[str, float]]:
    """The command's seconds, its peak memory in bytes, and the seconds of its parts."""
    output = WORK / "scaling-results"
    remove(output)
    command = [sys.executable, "-m", "pilot_dask_cli", "run", simulated(sizes.cells, sizes.samples, 0), "-o", output]
    command += ["--sample-key", "sample", "--cell-type-key", "cell_type", "--condition-key", "condition"]
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen([*command, "--control", "healthy", "--memory", "4GB"], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        # The kernel's own high-water mark: the child's `ru_maxrss` would start from this process's memory.
        with suppress(OSError, IndexError):
            peak = 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit("The whole run failed.")
    seconds = time.perf_counter() - start

    parts = dict.fromkeys(("Passes over cells", "Transport", "Sample-level analysis"), 0.0)
    for name, stage in json.loads((output / "manifest.json").read_text())["stages"].items():
        is_pass = name.startswith(("finite", "embedding", "measures"))
        parts[list(parts)[0 if is_pass else 1 if name == "distances" else 2]] += stage["seconds"]
    return seconds, peak, parts | {"Start-up and cell labels": seconds - sum(parts.values())}


def project(
    stages: dict[str, Stage],
    one: dict[str, Cost],
    two: dict[str, Cost],
    sizes: Sizes,
    parts: dict[str, float],
    peak: int,
) -> None:
    terms: dict[str, dict[str, float]] = {}
    for name, stage in stages.items():
        cost = two[name]
        growth = min(stage.tasks, MOST_TILES / cost.n_tasks) if name == "Transport tiles" else stage.tasks
        terms[name] = {
            "Workers": max(one[name].seconds - one[name].client_seconds, 0) * stage.work / TARGET_WORKERS,
            "Scheduler": cost.scheduler_seconds * growth,
            "Network": cost.n_bytes * stage.traffic / LINK_BYTES_PER_SECOND,
            "Client": cost.client_seconds * stage.client,
        }
    cells, pairs = TARGET_CELLS / sizes.cells, (TARGET_SAMPLES / sizes.samples) ** 2
    for name, growth in {"Sample-level analysis": pairs, "Start-up and cell labels": cells}.items():
        terms[name] = {"Client": parts[name] * growth}
    columns = list(terms["Medians"])
    show(
        f"Projection, not measured: {TARGET_CELLS:,} cells and {TARGET_SAMPLES:,} samples on {TARGET_WORKERS} workers",
        ["Stage", *(f"{column}, s" for column in columns)],
        (
            [name, *(f"{row[column]:,.0f}" if column in row else "" for column in columns)]
            for name, row in terms.items()
        ),
    )
    # More workers shorten only their own column, so the bottleneck is the largest of the others.
    fixed = [
        (value, name, column) for name, row in terms.items() for column, value in row.items() if column != "Workers"
    ]
    in_run = [each for each in fixed if each[1] not in ("PCA", "PAM", "Moments", "Gene pass")]
    for scope, (seconds, name, column) in {"a default run": max(in_run), "all stages": max(fixed)}.items():
        print(f"First bottleneck of {scope}: the {column.lower()}, in '{name}' ({seconds:,.0f} s).")
    print(f"The client's memory, if all of it grew with the cells: {peak * cells / 1e9:.0f} GB.")


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = ("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))
    print(f"\n### {title}\n", *lines, "", sep="\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    run(parser.parse_args().quick)
