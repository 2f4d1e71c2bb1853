"""Writing under another name, then one rename."""

import glob
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

LOCK = "lock"
N_RANDOM_LETTERS = 8


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path at which to make a file or folder. It takes the place of `path` only if all goes well."""
    draft = _beside(path)
    try:
        yield draft
        move(draft, path)
    finally:
        remove(draft)


@contextmanager
def workshop_for(path: Path) -> Iterator[Path]:
    """A hidden folder beside `path` in which to make it. Those that killed processes have left are removed."""
    for other in path.parent.glob(f".partial-{'?' * N_RANDOM_LETTERS}-{glob.escape(path.name)}"):
        if _is_abandoned(other):
            remove(other)
    workshop = _beside(path)
    workshop.mkdir(parents=True)
    try:
        # The system lifts the lock however the process ends.
        with FileLock(workshop / LOCK):
            yield workshop
    finally:
        remove(workshop)


def move(source: Path, target: Path) -> None:
    # A rename cannot replace a folder, so the old one steps aside first.
    old = target.replace(_beside(target)) if target.is_dir() else None
    source.replace(target)
    if old:
        remove(old)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _is_abandoned(workshop: Path) -> bool:
    try:
        with FileLock(workshop / LOCK, blocking=False):
            return True
    except (Timeout, PermissionError):
        return False


def _beside(path: Path) -> Path:
    return path.with_name(f".partial-{uuid4().hex[:N_RANDOM_LETTERS]}-{path.name}")
