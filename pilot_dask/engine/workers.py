"""What a cluster must have for work to go on: workers that can take tasks, with this version of the package."""

import logging
import time
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pilot_dask import __version__
from pilot_dask.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

POLL_SECONDS, QUIET_SECONDS = 0.25, 3.0
log = logging.getLogger("pilot_dask")


def workers_of(client: "Client") -> dict[str, dict[str, Any]]:
    return client.scheduler_info(n_workers=-1)["workers"]


def check_cluster(client: "Client", wait: float) -> None:
    if not workers_of(client):
        # An adaptive cluster starts workers only once it has a task.
        demand = client.submit(int, pure=False)
        has_workers = _await_workers(client, wait)
        demand.cancel()
        if not has_workers:
            raise InputError(
                f"The scheduler at {client.scheduler.address} has no workers after {wait:g} s. "
                "Start some or look at their logs, or give them longer with --wait."
            )
    for name, version in _versions(client).items():
        if version != __version__:
            has = f"pilot-dask {version}" if isinstance(version, str) else "no pilot-dask"
            raise InputError(
                f"The cluster has {has} on {name}, and this client has {__version__}. "
                "Install the same version on the scheduler and every worker, and restart them."
            )


def require_workers(client: "Client", wait: float) -> None:
    if not _await_workers(client, wait):
        raise ConnectionError(f"For {wait:g} s every worker has been gone, or paused for lack of memory")


def _await_workers(client: "Client", wait: float) -> bool:
    """Whether a worker can take tasks within `wait` seconds. Time in a batch system's queue is not counted."""
    start = since = time.monotonic()
    is_announced = False
    while not any(worker["status"] == "running" for worker in workers_of(client).values()):
        now = time.monotonic()
        if now - since >= wait:
            if workers_of(client) or not _expects_workers(client.cluster):
                return False
            since = now
        if now - start > QUIET_SECONDS and not is_announced:
            log.info("Waiting for workers.")
            is_announced = True
        time.sleep(POLL_SECONDS)
    return True


def _versions(client: "Client") -> dict[str, str | Exception]:
    # Asked through the standard library, which every member has.
    question = resolve_name, "pilot_dask:__version__"
    try:
        found = {"the scheduler": client.run_on_scheduler(*question)}
    except ImportError as error:
        found = {"the scheduler": error}
    answers = client.run(*question, on_error="return")
    # A worker that dies just now is left out: the run can do without it.
    return found | {f"the worker {name}": each for name, each in answers.items() if not isinstance(each, OSError)}


def _expects_workers(cluster: Any) -> bool:
    return cluster.has_jobs() if hasattr(cluster, "has_jobs") else bool(getattr(cluster, "plan", None))
