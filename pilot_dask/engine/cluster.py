"""Choosing where work runs: local threads, local processes, SLURM jobs or a running cluster."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import dask
from dask.system import CPU_COUNT

from pilot_dask.engine.blas import limit_blas
from pilot_dask.engine.memory import BASELINE_BYTES, memory_limit, require_memory
from pilot_dask.engine.progress import silenced_dask
from pilot_dask.engine.scheduler import Engine
from pilot_dask.engine.security import HTTP_ADDRESS, LOOPBACK, NO_ROUTES, require_extra, security_of, tls_files
from pilot_dask.engine.workers import check_cluster
from pilot_dask.errors import InputError
from pilot_dask.options import EngineOptions, with_keywords

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

# Dask has its workers hand every freed block back to the system, and getting it again costs more than reading it.
HEAP = {"MALLOC_TRIM_THRESHOLD_": 2**27, "MALLOC_MMAP_THRESHOLD_": 2**25}


@with_keywords
@contextmanager
def connect(*, options: EngineOptions) -> Iterator[Engine]:
    """Open an engine, to pass as `client=`.

    Examples
    --------
    >>> with connect(threads=2, memory="4GB") as engine:
    ...     engine.slots
    2
    """
    limit = memory_limit(options.memory)
    threads = options.threads or CPU_COUNT
    report = options.performance_report and _report_path(options.performance_report)
    with ExitStack() as stack:
        stack.enter_context(limit_blas(threads))
        client = None
        if options.workers or options.is_remote:
            client = _open_client(options, threads, limit, stack)
            check_cluster(client, options.wait)
            if report:
                stack.enter_context(_performance_report(client, report))
        yield Engine(client, threads, limit, not options.quiet, wait=options.wait, n_local_workers=options.workers or 0)


def _open_client(options: EngineOptions, threads: int, limit: int, stack: ExitStack) -> "Client":
    from distributed import Client, Security

    security = None
    if options.has_tls:
        security = security_of(tls_files(options.tls, options.tls_ca_file, options.tls_cert, options.tls_key))
    heap = {f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in HEAP.items()}
    stack.enter_context(dask.config.set(NO_ROUTES | heap))
    if options.workers:
        # Sampling the workers' stacks takes a twentieth of their time, and only the performance report shows it.
        stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": bool(options.performance_report)}))
        target = stack.enter_context(_local_cluster(options.workers, threads, limit))
    elif options.slurm:
        require_extra("dask_jobqueue", "--slurm")
        from pilot_dask.engine.slurm import slurm_cluster

        target = stack.enter_context(slurm_cluster(options.slurm, security))
    else:
        from pilot_dask.engine.running import reach

        target = reach(options.scheduler, options.scheduler_file, security or Security())
    client = Client(target, security=security, set_as_default=False)
    stack.callback(_close, client)
    return client


def _close(client: "Client") -> None:
    # A client that has lost its scheduler logs a traceback as it stops trying to reconnect.
    with silenced_dask():
        client.close()


def _local_cluster(workers: int, threads: int, limit: int) -> "LocalCluster":
    from distributed import LocalCluster

    # This process, which also holds the scheduler, gets a share like a worker's.
    n_processes = workers + 1
    work = f"A run with {workers} workers"
    require_memory(n_processes * BASELINE_BYTES, limit, work, "use fewer --workers or just --threads")
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=max(1, threads // workers),
        memory_limit=limit // n_processes,
        host=LOOPBACK,
        dashboard_address=HTTP_ADDRESS,
        scheduler_kwargs={"dashboard": False},
        # Ctrl-C reaches every process of a terminal. This one hears it and closes the workers in good order.
        preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
        # A task's error is raised in this process, so the workers need not print it as well.
        silence_logs=logging.CRITICAL,
    )


def _report_path(name: str) -> Path:
    path = Path(name)
    if path.is_dir() or path.suffix.lower() != ".html":
        raise InputError(f"--performance-report names a page to write, so it must end in .html, unlike {name}.")
    return path


@contextmanager
def _performance_report(client: "Client", path: Path) -> Iterator[None]:
    from distributed import performance_report

    if not client.get_versions(packages=["bokeh"])["scheduler"]["packages"].get("bokeh"):
        raise InputError("--performance-report needs bokeh on the scheduler. Install the `cluster` extra there.")
    report = performance_report(str(path), mode="inline")
    with client.as_current():
        report.__enter__()
    yield
    # Only after a success: asking a lost scheduler for its report would hide the first error.
    with client.as_current():
        report.__exit__(None, None, None)
