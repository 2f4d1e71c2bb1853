"""Recognising a file or store again without reading all of it."""

import os
import re
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem

READ_WHOLE_BYTES = 32 * 2**20
N_PROBES = 64
PROBE_BYTES = 2**14
# What file managers leave in the folders that they show.
LITTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.directory")


@dataclass(frozen=True)
class Fingerprint:
    """`content` survives a move, but of a large file it knows only some probes.

    `version` changes with any edit. It is None where the storage cannot vouch for that.
    """

    content: str
    version: str | None


@dataclass(frozen=True)
class File:
    path: str
    size: int
    # Changes whenever the file is written.
    stamp: Any


def fingerprint_of(url: str, with_litter: bool = False) -> Fingerprint:
    filesystem, root = fsspec.core.url_to_fs(url)
    root = root.rstrip("/")
    found = _local_files(root) if isinstance(filesystem, LocalFileSystem) else _remote_files(filesystem, root)
    # Object stores mark folders with empty objects, and refuse to read a range of one.
    files = [file for file in found if file.size and (with_litter or not LITTER.fullmatch(Path(file.path).name))]
    files.sort(key=lambda file: file.path)
    sizes = [file.size for file in files]
    digest = sha256(repr([(file.path.removeprefix(root), file.size) for file in files]).encode())
    if sum(sizes) <= READ_WHOLE_BYTES:
        for content in filesystem.cat_ranges([file.path for file in files], 0, sizes, on_error="raise"):
            digest.update(content)
        return Fingerprint(digest.hexdigest(), digest.hexdigest())

    # The probes are spread evenly over the files, laid end to end.
    ends = np.cumsum(sizes)
    for position in np.linspace(0, ends[-1] - PROBE_BYTES, N_PROBES, dtype=np.int64):
        at = int(np.searchsorted(ends, position, "right"))
        start = int(position - ends[at]) + sizes[at]
        digest.update(filesystem.cat_file(files[at].path, start=start, end=min(start + PROBE_BYTES, sizes[at])))
    content = digest.hexdigest()
    stamps = [file.stamp for file in files]
    digest.update(repr(stamps).encode())
    return Fingerprint(content, None if None in stamps else digest.hexdigest())


def is_on_the_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _local_files(root: str) -> list[File]:
    paths = [Path(folder, name) for folder, _, names in os.walk(root, followlinks=True) for name in names]
    files = []
    for path in paths if Path(root).is_dir() else [Path(root)]:
        status = path.stat()
        # A program can put back the time of modification, but not that of the last change.
        files.append(File(path.as_posix(), status.st_size, (status.st_mtime_ns, status.st_ctime_ns)))
    return files


def _remote_files(filesystem: fsspec.AbstractFileSystem, root: str) -> list[File]:
    # A long-lived process may remember an object store's listing from before an upload.
    filesystem.invalidate_cache()
    top = filesystem.info(root)
    found = {root: top} if top["type"] == "file" else filesystem.find(root, detail=True)
    # An object store's tag follows the content. A web server's may follow no more than the size and the second.
    tags = () if is_on_the_web(root) else ("ETag", "etag")
    return [
        File(path, int(about["size"]), next((about[tag] for tag in tags if tag in about), None))
        for path, about in found.items()
    ]
