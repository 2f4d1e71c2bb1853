"""What identifies this copy of the code, and where its compiled kernels are kept."""

import os
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

PACKAGE = Path(__file__).parent


@cache
def code_digest(folder: Path = PACKAGE) -> str:
    """Two installations from git can share a version number, and must not share what they cache."""
    return sha256(b"".join(map(Path.read_bytes, sorted(folder.rglob("*.py"))))).hexdigest()[:16]


@cache
def kernel_cache() -> Path | None:
    """The first writable one of numba's usual places. None if there is none, as in some containers.

    numba notices a change only in a kernel's own file, not in those that it calls, so the name covers them all.
    """
    kernels, user_cache = PACKAGE / "kernels", os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    for parent in filter(None, (os.environ.get("NUMBA_CACHE_DIR"), f"{kernels}/__pycache__", user_cache)):
        with suppress(OSError, RuntimeError):
            folder = Path(parent, "pilot-dask", code_digest(kernels)).expanduser().absolute()
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None
