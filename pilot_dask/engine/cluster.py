"""Choosing where work runs: local threads, local processes or a running cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dask.system import CPU_COUNT

from pilot_dask.engine.memory import available_memory, parse_memory
from pilot_dask.engine.scheduler import Engine, limit_blas
from pilot_dask.errors import InputError
from pilot_dask.options import EngineOptions

LOOPBACK = "127.0.0.1"


@contextmanager
def connect(**options: Any) -> Iterator[Engine]:
    """Open an engine, to pass as `client=`.

    Parameters
    ----------
    **options
        The command line's options for where work runs: `threads`, `workers`, `scheduler`, `memory`, `quiet`.

    Examples
    --------
    >>> with connect(threads=2, memory="4GB") as engine:
    ...     engine.slots
    2
    """
    chosen = EngineOptions.parse(options)
    workers, scheduler, progress = chosen.workers, chosen.scheduler, not chosen.quiet
    if workers and scheduler:
        raise InputError("Give either --workers or --scheduler, not both.")
    limit = available_memory() if chosen.memory is None else parse_memory(chosen.memory)
    threads = chosen.threads or CPU_COUNT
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
