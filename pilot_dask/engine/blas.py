"""Dask supplies the threads; a BLAS that starts its own would oversubscribe the cores."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import lru_cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController


def limit_blas(threads: int) -> AbstractContextManager[Any]:
    return _thread_pools(len(sys.modules)).limit(limits=threads, user_api="blas")


def blas_limit_for_task() -> AbstractContextManager[Any]:
    """One thread on a cluster's worker. Local threads need nothing: the engine that started them holds the limit."""
    if "distributed" not in sys.modules:
        return nullcontext()
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return nullcontext()
    return _WORKER_LIMIT


class _SharedLimit:
    """Holds BLAS to one thread while any task is inside this context, and then gives the worker its own limit back.

    The limit belongs to the whole process, so a task that ends must not lift it under those that still run.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._n_tasks = 0
        self._limit = ExitStack()
        # threadpoolctl lets only the thread that set a limit lift it, and the first task in is seldom the last out.
        self._keeper = ThreadPoolExecutor(1)

    def __enter__(self) -> None:
        with self._lock:
            if self._n_tasks == 0:
                self._keeper.submit(lambda: self._limit.enter_context(limit_blas(1))).result()
            self._n_tasks += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._n_tasks -= 1
            if self._n_tasks == 0:
                self._keeper.submit(self._limit.close).result()


_WORKER_LIMIT = _SharedLimit()


@lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    """Finding the loaded libraries takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()
