"""One round of tasks on a Dask cluster: placing them, and watching them until they finish."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import cycle
from typing import Any

import dask
from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from pilot_dask.engine.progress import TOPIC, Progress
from pilot_dask.engine.tasks import Task, graph_of, identity, task
from pilot_dask.engine.workers import require_workers

TICK_SECONDS = 1.0


def run_round(
    client: Client,
    keep: Sequence[Task],
    fetch: Sequence[Task],
    counted: Sequence[Task],
    progress: Progress,
    resources: Mapping[str, float] | None,
    wait: float,
) -> tuple[list[Task], list[Any]]:
    """The tasks to `keep`, now held by the cluster, and the results of those to `fetch`. `counted` show progress."""
    # A result that the cluster holds already needs a task of its own to be in this graph.
    wanted = [task(identity, each) if each.future else each for each in (*keep, *fetch)]
    if not wanted:
        return [], []
    # Waiting on a marker, not on a partial result itself, lets the cluster free that result.
    is_reduction = len(counted) > len(wanted)
    markers = [task(_finished, each) for each in counted] if is_reduction and progress.label else []
    outputs = [*wanted, *markers]
    annotations = {"resources": dict(resources)} if resources else None
    with _explained(client):
        with (
            dask.annotate(**(annotations or _spread(counted, client))),
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}),
        ):
            futures = client.get(graph_of(outputs), [each.key for each in outputs], sync=False)
        try:
            signals = futures[len(wanted) :] if markers else futures
            _watch(futures, {each.key: signal for each, signal in zip(counted, signals)}, client, progress, wait)
            fetched = client.gather(futures[len(keep) : len(wanted)])
        except BaseException:
            # A traceback keeps the futures alive, and with them the work on somebody's cluster.
            for future in futures:
                future.release()
            raise
    return [Task(future.key, {}, future=future) for future in futures[: len(keep)]], fetched


def _spread(tasks: Sequence[Task], client: Client) -> dict[str, Any]:
    """Annotations that deal out a few tasks with common inputs, which Dask would pile on the inputs' worker.

    It spreads many tasks by itself, and one with an input of its own should follow that. The places are wishes:
    a task moves if its worker dies, or if another falls idle.
    """
    uses = Counter(need.key for each in tasks for need in each.needs)
    movable = [each.key for each in tasks if each.needs and all(uses[need.key] > 1 for need in each.needs)]
    if len(movable) < 2:
        return {}
    threads = client.nthreads()
    if len(threads) < 2 or len(movable) > 2 * sum(threads.values()):
        return {}
    # Every worker's first thread, then every worker's second, and so on.
    slots = sorted((thread, address) for address, count in threads.items() for thread in range(count))
    places = defaultdict(list, {key: [address] for key, (_, address) in zip(movable, cycle(slots))})
    return {"workers": places.__getitem__, "allow_other_workers": True}


def _watch(
    futures: list[Future], counted: Mapping[Any, Future], client: Client, progress: Progress, wait: float
) -> None:
    """Wait for the futures, and once a tick look for a failed one, show the progress and check for workers."""
    tick = time.monotonic()
    for future in futures:
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=TICK_SECONDS)
            if time.monotonic() - tick < TICK_SECONDS:
                continue
            if failed := [each for each in futures if each.status in ("error", "cancelled")]:
                client.gather(failed)  # raises the task's own error
            if progress.label:
                _show(counted, client, progress)
            require_workers(client, wait)
            tick = time.monotonic()
        if future.status != "finished":
            future.result()


def _show(counted: Mapping[Any, Future], client: Client, progress: Progress) -> None:
    shares = {told["key"]: told["share"] for _, told in client.get_events(TOPIC)}
    for key, future in counted.items():
        progress.advance_task(key, 1.0 if future.done() else shares.get(key, 0.0))


@contextmanager
def _explained(client: Client) -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise ChildProcessError(
            f"Several workers in a row died in the task {error.task}, most likely for lack of memory. "
            "Give each more memory or fewer threads, or lower --chunk-size"
        ) from error
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
            raise
        raise ConnectionError("The connection to the scheduler was lost") from error


def _finished(result: Any) -> None:
    return None
