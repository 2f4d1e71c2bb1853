"""Running tasks, in the same way on local threads and on a Dask cluster."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import dask
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from pilot_dask.engine.memory import available_memory
from pilot_dask.engine.progress import Progress
from pilot_dask.engine.tasks import Task, add, fold, share, task

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Engine:
    """Local threads, or the cluster behind `client`. `memory` bounds the whole local run, in bytes."""

    client: "Client | None" = None
    threads: int = CPU_COUNT
    memory: int = field(default_factory=available_memory)
    show_progress: bool = True

    @property
    def slots(self) -> int:
        """How many tasks run at once."""
        return max(1, sum(self.client.nthreads().values())) if self.client else self.threads

    @property
    def worker_memory(self) -> int:
        """The bytes that all workers together may hold."""
        if self.client is None:
            return self.memory
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return sum(worker["memory_limit"] or self.memory // len(workers) for worker in workers)

    def quiet(self) -> "Engine":
        return replace(self, show_progress=False)

    def progress(self, label: str | None, total: float | None) -> Progress:
        return Progress(label if self.show_progress else None, total)

    def compute(self, tasks: Sequence[Task], label: str | None = None) -> list[Any]:
        """The result of each task. A `label` names the progress bar."""
        return self._run(tasks, tasks, label)

    def reduce(
        self, tasks: Sequence[Task], combine: Callable[[Any, Any], Any] = add, label: str | None = None
    ) -> Any:
        """The tasks' results, combined on the workers. `combine` must leave its arguments unchanged."""
        return self._run([fold(combine, tasks)], tasks, label)[0]

    def persist(self, tasks: Sequence[Task], label: str | None = None) -> list[Task]:
        """Compute the tasks and keep their results on the workers, for as long as they are referred to."""
        if self.client is None:
            return [share(result) for result in self.compute(tasks, label)]
        kept = self.client.persist(list(tasks), optimize_graph=False)
        self._run([], kept, label)
        return kept

    def _run(self, outputs: Sequence[Task], steps: Sequence[Task], label: str | None) -> list[Any]:
        with self.progress(label, len(steps)) as progress, limit_blas(1):
            if self.client is None:
                return self._run_on_threads(outputs, steps, progress)
            return self._run_on_cluster(self.client, outputs, steps, progress)

    def _run_on_threads(self, outputs: Sequence[Task], steps: Sequence[Task], progress: Progress) -> list[Any]:
        keys = {step.key for step in steps}
        count = Callback(posttask=lambda key, *_: progress.advance(key in keys))
        options = {"scheduler": "threads", "num_workers": self.threads, "callbacks": [count._callback]}
        return list(dask.compute(*outputs, optimize_graph=False, traverse=False, **options))

    @staticmethod
    def _run_on_cluster(
        client: "Client", outputs: Sequence[Task], steps: Sequence[Task], progress: Progress
    ) -> list[Any]:
        from distributed import as_completed

        # Waiting on a marker, not on the step itself, lets the cluster free each partial result.
        markers = [task(_finished, step) for step in steps] if progress.label or not outputs else []
        futures = client.compute([*outputs, *markers], optimize_graph=False, traverse=False)
        for _ in as_completed(futures[len(outputs) :], with_results=True, loop=client.loop):
            progress.advance()
        return client.gather(futures[: len(outputs)])


ClientLike: TypeAlias = "Client | Engine | None"


def engine_for(client: ClientLike) -> Engine:
    """The engine behind a `client=` argument: that client, else the current one, else local threads."""
    if isinstance(client, Engine):
        return client
    if client is None and "distributed" in sys.modules:
        try:
            client = sys.modules["distributed"].default_client()
        except ValueError:
            return Engine()
    return Engine(client)


def limit_blas(threads: int) -> AbstractContextManager[Any]:
    """Dask supplies the threads; a BLAS that starts its own would oversubscribe the cores."""
    return _thread_pools(len(sys.modules), os.getpid()).limit(limits=threads, user_api="blas")


@lru_cache(maxsize=1)
def _thread_pools(n_modules: int, process: int) -> ThreadpoolController:
    """Finding the loaded libraries takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()


def _finished(result: Any) -> None:
    return None
