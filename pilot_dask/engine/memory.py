"""How much memory a command may use, and the refusal of work that needs more."""

import ctypes
import math
import platform
from pathlib import Path, PurePosixPath

import psutil
from dask.utils import parse_bytes

from pilot_dask.errors import InputError

# The interpreter with the scientific libraries loaded, and a few blocks in flight.
BASELINE_BYTES = 500 * 2**20
# Linux lists a process's control groups in the first, and keeps their limits under the second.
MEMBERSHIP, CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def machine_memory() -> int:
    """All the memory of this machine, or the limit of the container or batch job if that is lower."""
    return min([psutil.virtual_memory().total, *_control_group_limits()])


def process_memory() -> int:
    return psutil.Process().memory_info().rss


def return_freed_memory() -> None:
    """glibc keeps what the tasks' threads have freed, so this thread's next arrays would come on top of it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def available_memory() -> int:
    """What this process could grow to just now: what it holds and what is free, within `machine_memory`."""
    return min(process_memory() + psutil.virtual_memory().available, machine_memory())


def memory_limit(size: str | int | None) -> int:
    """The bytes that `--memory SIZE` allows. No size makes the machine larger."""
    if size is None:
        return available_memory()
    try:
        limit = parse_bytes(size)
    except ValueError:
        raise InputError(f"Cannot read the memory size {size!r}. Write it as '4GB' or '512MB'.") from None
    if limit < BASELINE_BYTES:
        raise InputError(f"A memory limit of {size!r} is too small: a run needs at least 525MB.")
    return min(limit, machine_memory())


def require_memory(needed: float, limit: int, work: str, remedy: str = "") -> None:
    """Refuse `work` ("Comparing 9,000 samples") that does not fit. A `remedy` ("use fewer states") makes it smaller."""
    if needed <= limit:
        return
    # Rounded up, so that the size named is enough.
    size = f"{math.ceil(needed / 1e8) / 10:.1f}GB"
    if needed > machine_memory():
        obstacle = f"this machine, container or batch job has {machine_memory() / 1e9:.1f}GB. Use a larger one"
    else:
        obstacle = f"{limit / 1e9:.1f}GB are allowed or free. Give it --memory {size}"
    alternative = f", or {remedy}" if remedy else ""
    raise InputError(f"{work} needs about {size} of memory, and {obstacle}{alternative}.")


def _control_group_limits() -> list[int]:
    """The limits of this process's control groups and of all above them, since any may be the job's."""
    if not MEMBERSHIP.exists():
        return []
    files = []
    for line in MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        own = PurePosixPath(group.lstrip("/"))
        if not controllers:  # version 2 has one tree for all controllers
            files += [CONTROL_GROUPS / folder / "memory.max" for folder in (own, *own.parents)]
        elif "memory" in controllers.split(","):
            files += [CONTROL_GROUPS / controllers / folder / "memory.limit_in_bytes" for folder in (own, *own.parents)]
    texts = [file.read_text().strip() for file in files if file.exists()]
    # A group without a limit says "max".
    return [int(text) for text in texts if text.isdigit()]
