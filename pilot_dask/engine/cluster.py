"""Choosing where work runs: local threads, local processes, SLURM jobs or a running cluster."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask
from dask.system import CPU_COUNT

from pilot_dask.engine.blas import limit_blas
from pilot_dask.engine.memory import BASELINE_BYTES, available_memory, parse_memory
from pilot_dask.engine.scheduler import Engine
from pilot_dask.engine.security import HTTP_ADDRESS, LOOPBACK, NO_ROUTES, require_extra, security_of, tls_files
from pilot_dask.engine.workers import check_cluster
from pilot_dask.errors import InputError
from pilot_dask.options import EngineOptions

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

# Dask has its workers hand every freed block back to the system, and getting it again costs more than reading it.
HEAP = {"MALLOC_TRIM_THRESHOLD_": 2**27, "MALLOC_MMAP_THRESHOLD_": 2**25}
BATCH_SECONDS = 2e-4


@contextmanager
def connect(**options: Any) -> Iterator[Engine]:
    """Open an engine, to pass as `client=`.

    Parameters
    ----------
    **options
        The command line's options for where work runs: `threads`, `workers`, `scheduler`, `scheduler_file`,
        `slurm`, `tls`, `wait`, `performance_report`, `memory`, `quiet`.

    Examples
    --------
    >>> with connect(threads=2, memory="4GB") as engine:
    ...     engine.slots
    2
    """
    chosen = EngineOptions.parse(options)
    limit = available_memory() if chosen.memory is None else parse_memory(chosen.memory)
    threads = chosen.threads or CPU_COUNT
    report = chosen.performance_report and _report_path(chosen.performance_report)
    with ExitStack() as stack:
        stack.enter_context(limit_blas(threads))
        client = None
        if chosen.workers or chosen.is_remote:
            client = _open_client(chosen, threads, limit, stack)
            check_cluster(client, chosen.wait)
            if chosen.workers:
                _send_at_once(client)
            if report:
                stack.enter_context(_performance_report(client, report))
        yield Engine(client, threads, limit, not chosen.quiet, wait=chosen.wait)


def _open_client(chosen: EngineOptions, threads: int, limit: int, stack: ExitStack) -> "Client":
    from distributed import Client, Security

    security = None
    if chosen.has_tls:
        security = security_of(tls_files(chosen.tls, chosen.tls_ca_file, chosen.tls_cert, chosen.tls_key))
    heap = {f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in HEAP.items()}
    stack.enter_context(dask.config.set(NO_ROUTES | heap))
    if chosen.workers:
        # Sampling the workers' stacks takes a twentieth of their time, and only the performance report shows it.
        stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": bool(chosen.performance_report)}))
        target = stack.enter_context(_local_cluster(chosen.workers, threads, limit))
    elif chosen.slurm:
        require_extra("dask_jobqueue", "--slurm")
        from pilot_dask.engine.slurm import slurm_cluster

        target = stack.enter_context(slurm_cluster(chosen.slurm, security))
    else:
        from pilot_dask.engine.running import reach

        target = reach(chosen.scheduler, chosen.scheduler_file, security or Security())
    client = Client(target, security=security, set_as_default=False)
    stack.callback(_close, client)
    return client


def _close(client: "Client") -> None:
    from distributed.utils import silence_logging_cmgr

    # A client that has lost its scheduler logs a traceback as it stops trying to reconnect.
    with silence_logging_cmgr(logging.CRITICAL):
        client.close()


def _local_cluster(workers: int, threads: int, limit: int) -> "LocalCluster":
    from distributed import LocalCluster

    # This process, which also holds the scheduler, gets a share like a worker's.
    share = limit // (workers + 1)
    if share < BASELINE_BYTES:
        raise InputError(
            f"{limit / 1e9:.1f}GB are too little for {workers} workers, which need "
            f"{(workers + 1) * BASELINE_BYTES / 1e9:.1f}GB. Raise --memory, or use fewer --workers or just --threads."
        )
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=max(1, threads // workers),
        memory_limit=share,
        host=LOOPBACK,
        dashboard_address=HTTP_ADDRESS,
        scheduler_kwargs={"dashboard": False},
        # Ctrl-C reaches every process of a terminal. This one hears it and closes the workers in good order.
        preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
        # A task's error is raised in this process, so the workers need not print it as well.
        silence_logs=logging.CRITICAL,
    )


def _send_at_once(client: "Client") -> None:
    """Dask gathers messages for up to 10 ms, which spares a large scheduler, but is most of a short round here."""
    scheduler = client.cluster.scheduler
    for stream in (client.scheduler_comm, *scheduler.client_comms.values(), *scheduler.stream_comms.values()):
        stream.interval = BATCH_SECONDS
    client.run(lambda dask_worker: setattr(dask_worker.batched_stream, "interval", BATCH_SECONDS), on_error="ignore")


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
