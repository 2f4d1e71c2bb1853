"""Opening an h5ad file or a zarr store, here or in object storage."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import fsspec
import h5py
import zarr

from pilot_dask.errors import InputError


@dataclass(frozen=True)
class Store:
    """Where an AnnData lies. Small enough to travel with every task."""

    url: str
    is_zarr: bool
    group: str = ""

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The root group. Whatever goes wrong while it is read is blamed on the file."""
        try:
            with ExitStack() as stack:
                root = self._root(stack)
                yield root[self.group] if self.group else root
        except (InputError, MemoryError):
            raise
        except Exception as error:
            kind = "zarr store" if self.is_zarr else "h5ad file"
            raise InputError(
                f"Cannot read {self.url}: it is truncated, damaged or no AnnData {kind} ({error})."
            ) from error

    def _root(self, stack: ExitStack) -> Any:
        is_local = "://" not in self.url
        if not self.is_zarr:
            file = self.url if is_local else stack.enter_context(fsspec.open(self.url))
            return stack.enter_context(h5py.File(file, "r"))
        if not self.url.lower().endswith(".zip"):
            return zarr.open_group(self.url, mode="r")
        archive = stack.enter_context(zarr.storage.ZipStore(self.url, mode="r"))
        # An archive may hold the store's folder rather than its content.
        return zarr.open_group(archive, mode="r", path=_top_folder(self.url))


def locate(location: str) -> Store:
    filesystem, path = fsspec.core.url_to_fs(location)
    if not filesystem.exists(path):
        raise InputError(f"There is no file or folder {location}.")
    url = location if "://" in location else str(Path(path).resolve())
    return Store(url, filesystem.isdir(path) or path.lower().endswith(".zip"))


def _top_folder(archive: str) -> str:
    with ZipFile(archive) as opened:
        marks = [name for name in opened.namelist() if name.rsplit("/", 1)[-1] in (".zgroup", "zarr.json")]
    return min(marks, key=lambda name: name.count("/")).rpartition("/")[0]
