"""Recognising a file or store again without reading all of it."""

from dataclasses import dataclass
from hashlib import sha256

import fsspec
import numpy as np

READ_WHOLE_BYTES = 32 * 2**20
N_PROBES, PROBE_BYTES = 64, 2**14


@dataclass(frozen=True)
class Fingerprint:
    """`content` survives a move. `version` also changes with any edit that the probes would miss."""

    content: str
    version: str


def fingerprint_of(url: str) -> Fingerprint:
    filesystem, root = fsspec.core.url_to_fs(url)
    # A long-lived process may remember an object store's listing from before an upload.
    filesystem.invalidate_cache()
    root, top = root.rstrip("/"), filesystem.info(root)
    found = {root: top} if top["type"] == "file" else filesystem.find(root, detail=True)
    # Object stores mark folders with empty objects, and refuse to read a range of one.
    files = {path: info for path, info in sorted(found.items()) if info["size"]}
    paths, sizes = list(files), np.array([info["size"] for info in files.values()])
    digest = sha256(repr([(path.removeprefix(root), int(size)) for path, size in zip(paths, sizes)]).encode())
    if sizes.sum() <= READ_WHOLE_BYTES:
        for content in filesystem.cat_ranges(paths, 0, sizes.tolist(), on_error="raise"):
            digest.update(content)
        return Fingerprint(digest.hexdigest(), digest.hexdigest())

    ends = sizes.cumsum()
    for position in np.linspace(0, ends[-1] - PROBE_BYTES, N_PROBES, dtype=np.int64):
        at = int(np.searchsorted(ends, position, "right"))
        start = int(position - ends[at] + sizes[at])
        digest.update(filesystem.cat_file(paths[at], start=start, end=min(start + PROBE_BYTES, int(sizes[at]))))
    content = digest.hexdigest()
    digest.update(repr([info.get("mtime", info.get("ETag")) for info in files.values()]).encode())
    return Fingerprint(content, digest.hexdigest())
