"""Two threads or workers against one, ten times the cells, and a whole run on ten million."""

import time
import tracemalloc
from typing import NamedTuple

import psutil

import pilot_dask
from benchmarks.common import ONE_THREAD, ROLES, WORK, atlas, command, ratio, table, timed, verdict
from benchmarks.projection import START_UP, project
from benchmarks.stages import TALL, heavy_stages


class Cost(NamedTuple):
    seconds: float
    n_tasks: int
    n_bytes: int
    other_threads_seconds: float
    client_seconds: float


def cost_so_far(engine):
    """With workers, the scheduler is this process's other threads, and all traffic is loopback's."""
    n_tasks = engine.client.cluster.scheduler.n_tasks if engine.client else 0
    n_bytes = sum(card.bytes_sent for name, card in psutil.net_io_counters(True).items() if name in ("lo", "lo0"))
    return Cost(time.perf_counter(), n_tasks, n_bytes, time.process_time() - time.thread_time(), time.thread_time())


def cost_of(stage, engine):
    before = cost_so_far(engine)
    stage.compute(engine)
    return Cost(*(after - start for start, after in zip(before, cost_so_far(engine))))


def measure(stages, small, **where):
    costs = {}
    with pilot_dask.connect(**where, quiet=True) as engine:
        for name, stage in stages.items():
            small[name].compute(engine)  # imports and the loading of kernels are not what scales
            costs[name] = cost_of(stage, engine)
    return costs


def loss_row(name, costs):
    one, two, workers = costs["threads", 1][name], costs["threads", 2][name], costs["workers", 2][name]
    alone, together = (each.other_threads_seconds + each.client_seconds for each in (one, two))
    shares = f"{together / alone - 1:.0%}", f"{1 - together / (2 * two.seconds):.0%}"
    return name, *shares, workers.n_tasks, workers.n_bytes / 1e6, workers.other_threads_seconds, workers.client_seconds


def peak_megabytes(stage):
    tracemalloc.start()
    stage.compute(ONE_THREAD)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def tenfold_rows(stages, small, costs):
    for name, stage in stages.items():
        if stage.power == 1:
            before, after = timed(lambda: small[name].compute(ONE_THREAD), 2)[0], costs[name].seconds  # noqa: B023
            # Whole blocks make the sizes differ by not quite ten.
            growth = after / before * 10 * small[name].n / stage.n
            outcome = verdict(f"{growth:.1f}x", "at most 11x", growth <= 11)
            yield name, small[name].n, before, after, outcome, peak_megabytes(small[name]), peak_megabytes(stage)


def whole_run(size):
    """The command's seconds, its peak GB, and the seconds of its parts."""
    seconds, peak = command("run", atlas(**size), *ROLES, "--memory", "4GB", output="scaling")
    parts = dict.fromkeys(("Passes over cells", "Distances", "Sample-level analysis"), 0.0)
    for name, stage in pilot_dask.open_results(WORK / "scaling").manifest["stages"].items():
        is_pass = name in ("finite", "embedding", "measures")
        parts[list(parts)[0 if is_pass else 1 if name == "distances" else 2]] += stage["seconds"]
    return seconds, peak, parts | {START_UP: seconds - sum(parts.values())}


def run(quick):
    share = 0.25 if quick else 1
    stages, small = heavy_stages(share, quick), heavy_stages(share / 10, quick)
    kinds = ("threads", "workers")
    costs = {(kind, n): measure(stages, small, **{"threads": n, kind: n}) for kind in kinds for n in (1, 2)}

    rows = {name: [name, f"{stage.n:,} {stage.unit}"] for name, stage in stages.items()}
    for kind in kinds:
        for name, row in rows.items():
            one, two = (costs[kind, n][name].seconds for n in (1, 2))
            row += [one, two, ratio(one, two, 1.8)]
    header = ["1 thread, s", "2 threads, s", "Ratio (target)", "1 worker, s", "2 workers, s", "Ratio (target)"]
    table("Two against one", ["Stage", "Size", *header], rows.values())
    header = ["Stage", "Threads: extra processor time", "Threads: idle", "Workers: tasks", "Moved, MB", "Scheduler, s"]
    table("Where the rest goes, with two", [*header, "Client, s"], (loss_row(name, costs) for name in stages))
    header = ["Stage", "Cells", "Seconds", "Tenfold, s", "Ratio (target)", "MB", "Tenfold, MB"]
    table("Ten times the cells, on one thread", header, tenfold_rows(stages, small, costs["threads", 1]))
    if quick:
        return
    seconds, peak, parts = whole_run(TALL)
    table(
        f"`run --memory 4GB` on {TALL['cells']:,} cells x 50 and {TALL['samples']:,} samples",
        ["Seconds", "Peak memory, GB", *(f"{name}, s" for name in parts)],
        [[seconds, peak, *parts.values()]],
    )
    project(stages, costs["workers", 1], costs["workers", 2], parts, peak)
