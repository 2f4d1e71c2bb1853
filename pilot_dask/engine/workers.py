"""What a cluster must have for work to go on: workers that can take tasks, with this version of the package."""

import logging
import time
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeAlias

from pilot_dask import __version__
from pilot_dask.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

# What the scheduler knows of each worker, by its address.
Workers: TypeAlias = dict[str, dict[str, Any]]

POLL_SECONDS = 0.25
QUIET_SECONDS = 3.0
log = logging.getLogger("pilot_dask")


def check_cluster(client: "Client", wait: float) -> None:
    if not _await_workers(client, wait):
        raise InputError(
            f"The scheduler at {client.scheduler_info()['address']} has no workers after {wait:g} s. "
            "Start some or look at their logs, or give them longer with --wait."
        )
    for name, version in _versions(client).items():
        if version != __version__:
            installed = f"pilot-dask {version}" if isinstance(version, str) else "no pilot-dask"
            raise InputError(
                f"The cluster has {installed} on {name}, and this client has {__version__}. "
                "Install the same version on the scheduler and every worker, and restart them."
            )


def require_workers(client: "Client", wait: float) -> Workers:
    workers = _await_workers(client, wait)
    if not workers:
        raise ConnectionError(f"For {wait:g} s every worker has been gone, or paused for lack of memory")
    return workers


def _await_workers(client: "Client", wait: float) -> Workers:
    """The workers, once one can take tasks; none after `wait` seconds. Time in a batch queue is not counted."""
    workers = _workers_of(client)
    if _can_work(workers):
        return workers
    # An adaptive cluster that has scaled to zero starts workers only once it has a task.
    demand = client.submit(int, pure=False)
    try:
        return _poll_workers(client, wait)
    finally:
        demand.release()


def _poll_workers(client: "Client", wait: float) -> Workers:
    start = time.monotonic()
    deadline = start + wait
    is_announced = False
    while not _can_work(workers := _workers_of(client)):
        now = time.monotonic()
        if now >= deadline:
            if workers or not _expects_workers(client.cluster):
                return {}
            deadline = now + wait
        if now - start > QUIET_SECONDS and not is_announced:
            log.info("Waiting for workers.")
            is_announced = True
        time.sleep(POLL_SECONDS)
    return workers


def _workers_of(client: "Client") -> Workers:
    return client.scheduler_info(n_workers=-1)["workers"]


def _can_work(workers: Workers) -> bool:
    return any(worker["status"] == "running" for worker in workers.values())


def _versions(client: "Client") -> dict[str, str | Exception]:
    # Asked through the standard library, which every member has.
    question = resolve_name, "pilot_dask:__version__"
    try:
        versions = {"the scheduler": client.run_on_scheduler(*question)}
    except ImportError as error:
        versions = {"the scheduler": error}
    for address, answer in client.run(*question, on_error="return").items():
        # A worker that dies just now is left out: the run can do without it.
        if not isinstance(answer, OSError):
            versions[f"the worker {address}"] = answer
    return versions


def _expects_workers(cluster: Any) -> bool:
    """Whether the cluster has asked for workers that have not come yet."""
    if hasattr(cluster, "has_jobs"):
        return cluster.has_jobs()
    return bool(getattr(cluster, "worker_spec", None))
