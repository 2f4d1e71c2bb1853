"""The measured costs of each stage, carried over to a large cluster. Computed, not measured."""

from benchmarks.common import table
from benchmarks.stages import GENE_SAMPLES, TALL
from pilot_dask.options import DEFAULT_FIT_CELLS

CELLS, SAMPLES, WORKERS = 100_000_000, 10_000, 64
LINK_BYTES_PER_SECOND = 1.25e9
PROJECTED = ("Medians", "PCA", "PAM", "Moments", "Transport", "Gene pass")
START_UP = "Start-up and cell labels"
# Past this many, transport tiles grow rather than multiply.
MOST_TILES = 150 * 151 // 2


def growth(name, stage, cost):
    """By what factor the stage's work, its tasks, its traffic and the client's time grow."""
    size = {"PAM": DEFAULT_FIT_CELLS, "Transport": SAMPLES}.get(name, CELLS) / stage.n
    work, lanes = size**stage.power, WORKERS / 2
    return {
        "Medians": (work, lanes * min(WORKERS, 8) / 4, work, work),
        "PCA": (work, lanes, lanes, 1),
        "PAM": (work, lanes, lanes * size, lanes),
        "Moments": (work, lanes, max(work, lanes), work),
        "Transport": (work, min(work, MOST_TILES / cost.n_tasks), work, work),
        # Sorted by sample, the sums are moved once at each of the fold's four levels, instead of once.
        "Gene pass": (work, lanes, 4 * SAMPLES / GENE_SAMPLES, work),
    }[name]


def project(stages, on_one, on_two, parts, peak):
    rows = []
    for name in PROJECTED:
        stage = stages[name]
        cost, (work, tasks, traffic, client) = on_two[name], growth(name, stage, on_two[name])
        workers = (on_one[name].seconds - on_one[name].client_seconds) * work / WORKERS
        network = cost.n_bytes * traffic / LINK_BYTES_PER_SECOND
        rows.append(
            [name, *map(round, (workers, cost.other_threads_seconds * tasks, network, cost.client_seconds * client))]
        )
    cells = CELLS / TALL["cells"]
    rows.append([START_UP, "", "", "", round(parts[START_UP] * cells)])
    title = f"Projection, not measured: {CELLS:,} cells and {SAMPLES:,} samples on {WORKERS} workers"
    table(title, ["Stage", "Workers, s", "Scheduler, s", "Network, s", "Client, s"], rows)
    print(f"\nThe client's memory, if all of it grew with the cells: {peak * cells:.0f} GB.")
