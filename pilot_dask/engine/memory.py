"""How much memory a run may use."""

from pathlib import Path

import psutil
from dask.utils import parse_bytes

from pilot_dask.errors import InputError

# The interpreter with the scientific libraries loaded, and a few blocks in flight.
BASELINE_BYTES = 500 * 2**20


def available_memory() -> int:
    """Free memory, within the limit of the container or batch job if there is one."""
    return min([psutil.virtual_memory().available, *_control_group_limits()])


def parse_memory(size: str | int) -> int:
    try:
        limit = parse_bytes(size)
    except ValueError:
        raise InputError(f"Cannot read the memory size {size!r}. Write it as '4GB' or '512MB'.") from None
    if limit < BASELINE_BYTES:
        raise InputError(f"A memory limit of {size!r} is too small: a run needs at least 525MB.")
    return limit


def _control_group_limits() -> list[int]:
    membership, root = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
    if not membership.exists():
        return []
    own = root / membership.read_text().splitlines()[-1].split(":")[-1].lstrip("/")
    files = [folder / "memory.max" for folder in (own, *own.parents)] + [root / "memory/memory.limit_in_bytes"]
    texts = [file.read_text().strip() for file in files if file.exists()]
    return [int(text) for text in texts if text.isdigit()]
