"""Writing under another name, then one rename."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path at which to make a file or folder. It takes the place of `path` only if all goes well."""
    draft = _beside(path)
    try:
        yield draft
        move(draft, path)
    finally:
        remove(draft)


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


def _beside(path: Path) -> Path:
    return path.with_name(f".partial-{uuid4().hex[:8]}-{path.name}")
