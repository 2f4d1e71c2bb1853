"""Opening an h5ad file or a zarr store, here or in object storage."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import fsspec
import h5py
import zarr

from pilot_dask.credentials import has_userinfo, redacted
from pilot_dask.errors import InputError
from pilot_dask.io.sources.fingerprint import is_on_the_web

# HDF5 reads in small scattered pieces, for which the usual read-ahead of 50 MB is mostly waste.
REMOTE_BLOCK_BYTES = 2**21
ZARR_MARKS = (".zgroup", "zarr.json")
NETWORK_LIBRARIES = ("aiobotocore", "aiohttp", "botocore")


@dataclass(frozen=True)
class Store:
    """Where an AnnData lies. Small enough to travel with every task."""

    url: str
    is_zarr: bool
    group: str = ""
    # The user's own process has the file open to write, and so holds HDF5's lock on it.
    is_held_for_writing: bool = False

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The root group."""
        with self.reading(), ExitStack() as stack:
            root = self._root(stack)
            yield root[self.group] if self.group else root

    @contextmanager
    def reading(self) -> Iterator[None]:
        """What goes wrong meanwhile is blamed on the file, unless a network or disk failed."""
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            # Not chained, since a library's own message may quote the whole URL.
            place = redacted(self.url)
            cause = redacted(str(error))
            if self.is_remote and _is_network_fault(error):
                raise ConnectionError(f"Cannot reach {place} ({cause})") from None
            kind = "zarr store" if self.is_zarr else "h5ad file"
            raise InputError(f"Cannot read {place}: it is truncated, damaged or no AnnData {kind} ({cause}).") from None

    @property
    def is_remote(self) -> bool:
        return "://" in self.url

    @property
    def is_folder(self) -> bool:
        return self.is_zarr and not self.url.lower().endswith(".zip")

    @property
    def is_web_folder(self) -> bool:
        return self.is_folder and is_on_the_web(self.url)

    def __repr__(self) -> str:
        return f"Store({redacted(self.url)!r})"

    def _root(self, stack: ExitStack) -> Any:
        if not self.is_zarr:
            return stack.enter_context(h5py.File(self._hdf5_file(stack), "r"))
        if self.is_folder:
            return zarr.open_group(self.url, mode="r")
        archive = stack.enter_context(zarr.storage.ZipStore(self.url, mode="r"))
        # An archive may hold the store's folder rather than its content.
        return zarr.open_group(archive, mode="r", path=_top_folder(self.url))

    def _hdf5_file(self, stack: ExitStack) -> Any:
        if self.is_remote:
            filesystem, path = fsspec.core.url_to_fs(self.url)
            return stack.enter_context(filesystem.open(path, block_size=REMOTE_BLOCK_BYTES, cache_type="blockcache"))
        # HDF5 asks for no lock on a file that Python has opened for it.
        return stack.enter_context(Path(self.url).open("rb")) if self.is_held_for_writing else self.url


def locate(location: str) -> Store:
    location = location.removeprefix("file://")
    if "://" in location:
        return _locate_remote(location)
    path = Path(location).expanduser()
    if not path.exists():
        raise InputError(f"There is no file or folder {location}.")
    return Store(str(path.resolve()), path.is_dir() or path.suffix.lower() == ".zip")


def _locate_remote(url: str) -> Store:
    shown = redacted(url)
    is_s3 = url.startswith(("s3://", "s3a://"))
    if is_s3 and has_userinfo(url):
        raise InputError(f"Write the address as {shown}, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead.")
    if shown.lower().endswith(".zip"):
        raise InputError(f"A zipped store is read from a local disk only. Download {shown}, or upload it unzipped.")
    try:
        filesystem, path = fsspec.core.url_to_fs(url)
        filesystem.invalidate_cache()
        return Store(url.rstrip("/"), _is_folder(filesystem, path.rstrip("/")))
    except ImportError as error:
        fix = "Install the `s3` extra: pip install '.[s3]' in the source folder." if is_s3 else error
        raise InputError(f"A package for reading {shown} is missing. {fix}") from None
    except FileNotFoundError:
        raise InputError(f"There is no file or folder {shown}, or it is not open to these credentials.") from None
    except Exception as error:
        raise InputError(
            f"Cannot open {shown} ({redacted(str(error))}). Check the credentials and the endpoint's address."
        ) from None


def _is_folder(filesystem: fsspec.AbstractFileSystem, path: str) -> bool:
    # To a web server everything is a file, and a folder may be nothing at all.
    may_be_store = is_on_the_web(path) and "?" not in path and not path.lower().endswith((".h5ad", ".h5mu", ".h5"))
    if may_be_store and any(filesystem.exists(f"{path}/{mark}") for mark in ZARR_MARKS):
        return True
    return filesystem.info(path)["type"] == "directory"


def _is_network_fault(error: Exception) -> bool:
    library = type(error).__module__.partition(".")[0]
    return library in NETWORK_LIBRARIES or isinstance(error, ConnectionError | TimeoutError | PermissionError)


def _top_folder(archive: str) -> str:
    with ZipFile(archive) as opened:
        marks = [name for name in opened.namelist() if name.rsplit("/", 1)[-1] in ZARR_MARKS]
    return min(marks, key=lambda name: name.count("/")).rpartition("/")[0]
