"""Running tasks, in the same way on local threads and on a Dask cluster."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from dask import threaded
from dask.system import CPU_COUNT

from pilot_dask.engine.blas import limit_blas
from pilot_dask.engine.memory import BASELINE_BYTES, available_memory, process_memory
from pilot_dask.engine.progress import Progress, following
from pilot_dask.engine.tasks import Task, add, fold, graph_of, share, unfolded
from pilot_dask.engine.workers import require_workers
from pilot_dask.options.engine import WAIT_SECONDS

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Engine:
    """Local threads, or the cluster behind `client`. `memory` bounds the whole local run, in bytes.

    `wait` is how many seconds the cluster may be without workers. `n_local_workers` are the processes that share
    `memory` with this one, and `reserved` is how much of it the command holds outside its tasks.
    """

    client: "Client | None" = None
    threads: int = CPU_COUNT
    memory: int = field(default_factory=available_memory)
    show_progress: bool = True
    resources: Mapping[str, float] | None = None
    wait: float = WAIT_SECONDS
    n_local_workers: int = 0
    reserved: int = 0
    memory_at_start: int = field(default_factory=process_memory)

    @property
    def slots(self) -> int:
        """How many tasks run at once."""
        if self.client is None:
            return self.threads
        return max(1, sum(self.client.nthreads().values()))

    @property
    def n_lanes(self) -> int:
        """How many tasks to make of one pass over the cells. A cluster gets spare ones, for workers that join late."""
        return self.slots if self.client is None else 2 * self.slots

    @property
    def worker_memory(self) -> int:
        """The bytes that all workers together may hold."""
        left_here = self.memory - self.reserved
        if self.client is None:
            return left_here
        workers = require_workers(self.client, self.wait).values()
        limits = sum(worker["memory_limit"] or self.memory // len(workers) for worker in workers)
        return min(limits, left_here - BASELINE_BYTES) if self.n_local_workers else limits

    def on_resource(self, name: str) -> "Engine":
        """An engine whose tasks run on workers with this Dask resource, if the cluster has any."""
        if self.client is None:
            return self
        workers = require_workers(self.client, self.wait).values()
        if any(name in worker["resources"] for worker in workers):
            return replace(self, resources={name: 1})
        return self

    def progress(self, label: str | None, total: float | None) -> Progress:
        return Progress(label if self.show_progress else None, total)

    def compute(self, tasks: Sequence[Task], label: str | None = None) -> list[Any]:
        """The result of each task. A `label` names the progress bar."""
        return self.advance([], tasks, label)[1]

    def reduce(self, tasks: Sequence[Task], combine: Callable[..., Any] = add, label: str | None = None) -> Any:
        """The tasks' results, combined on the workers. `combine` takes several, and must leave them unchanged."""
        return self.compute([fold(combine, tasks)], label)[0]

    def persist(self, tasks: Sequence[Task], label: str | None = None) -> list[Task]:
        """Compute the tasks and keep their results on the workers, for as long as they are referred to."""
        return self.advance(tasks, [], label)[0]

    def advance(
        self, keep: Sequence[Task], fetch: Sequence[Task], label: str | None = None
    ) -> tuple[list[Task], list[Any]]:
        """`persist` some tasks and `compute` others in one round: a step of an iterative stage."""
        counted = unfolded([*keep, *fetch])
        with self.progress(label, len(counted)) as progress, limit_blas(1):
            if self.client is None:
                return self._run_on_threads(keep, fetch, counted, progress)
            from pilot_dask.engine.remote import run_round

            return run_round(self.client, keep, fetch, counted, progress, self.resources, self.wait)

    def _run_on_threads(
        self, keep: Sequence[Task], fetch: Sequence[Task], counted: Sequence[Task], progress: Progress
    ) -> tuple[list[Task], list[Any]]:
        outputs = [*keep, *fetch]
        counted_keys = {each.key for each in counted}

        def after_task(key: Any, *details: Any) -> None:
            if key in counted_keys:
                progress.advance_task(key, 1.0)

        # Dask's five hooks: start, start_state, pretask, posttask and finish.
        hooks = None, None, None, after_task, None
        keys = [each.key for each in outputs]
        with following(list(counted_keys), progress):
            results = threaded.get(graph_of(outputs), keys, num_workers=self.threads, callbacks=[hooks])
        return [share(result) for result in results[: len(keep)]], list(results[len(keep) :])


ClientLike: TypeAlias = "Client | Engine | None"


def engine_for(client: ClientLike) -> Engine:
    """The engine behind a `client=` argument: that client, else the current one, else local threads."""
    if isinstance(client, Engine):
        return client
    # Without that import there can be no current client, and it would cost more than a small run.
    if client is None and "distributed" in sys.modules:
        try:
            client = sys.modules["distributed"].Client.current()
        except ValueError:
            return Engine()
    return Engine(client)
