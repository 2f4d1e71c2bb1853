"""Choosing where work runs: local threads, local processes or a running cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from dask.system import CPU_COUNT

from pilot_dask.engine.memory import available_memory, parse_memory
from pilot_dask.engine.scheduler import Engine, limit_blas
from pilot_dask.errors import InputError

LOOPBACK = "127.0.0.1"


@contextmanager
def connect(
    *,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    memory: str | int | None = None,
    progress: bool = True,
) -> Iterator[Engine]:
    """Open an engine, to pass as `client=`.

    Parameters
    ----------
    threads
        Local threads, in all. Default: the cores that this process may use.
    workers
        Start this many local processes, on loopback.
    scheduler
        The address of a running Dask cluster.
    memory
        The peak memory of the whole local run, as ``"4GB"``. Default: what is available.
    progress
        Show progress on standard error.

    Examples
    --------
    >>> with connect(threads=2, memory="4GB") as engine:
    ...     engine.slots
    2
    """
    if workers and scheduler:
        raise InputError("Give either --workers or --scheduler, not both.")
    if min(1 if threads is None else threads, 1 if workers is None else workers) < 1:
        raise InputError("--threads and --workers must be at least 1.")
    limit = available_memory() if memory is None else parse_memory(memory)
    threads = threads or CPU_COUNT
    if not workers and not scheduler:
        with limit_blas(threads):
            yield Engine(None, threads, limit, progress)
        return

    from distributed import Client, LocalCluster

    if scheduler:
        with Client(scheduler, set_as_default=False) as client:
            yield Engine(client, threads, limit, progress)
        return
    assert workers
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=max(1, threads // workers),
            memory_limit=limit // (workers + 1),
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield Engine(client, threads, limit, progress)
