"""PNG files, several times faster than from Pillow, which tries five filters on every row and deflates with zlib."""

import struct

import deflate
import numpy as np
from PIL import Image

SIGNATURE = b"\x89PNG\r\n\x1a\n"
BITS, RGB, IN_METRES = 8, 2, 1
# Each row is stored as its difference from the one above, which in a figure is mostly zero.
UP_FILTER = 2
INCHES_PER_METRE = 1 / 0.0254


def as_png(rgba: np.ndarray, dpi: int) -> bytes:
    """From opaque pixels."""
    height, width, _ = rgba.shape
    rgb = Image.frombuffer("RGBX", (width, height), rgba, "raw", "RGBX", 0, 1).tobytes("raw", "RGB")
    rows = np.frombuffer(rgb, np.uint8).reshape(height, -1)
    filtered = np.empty((height, 1 + 3 * width), np.uint8)
    filtered[:, 0] = UP_FILTER
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])

    resolution = round(dpi * INCHES_PER_METRE)
    chunks = [
        _chunk(b"IHDR", struct.pack(">IIBB3x", width, height, BITS, RGB)),
        _chunk(b"pHYs", struct.pack(">IIB", resolution, resolution, IN_METRES)),
        _chunk(b"IDAT", bytes(deflate.zlib_compress(filtered.data, 1))),
        _chunk(b"IEND", b""),
    ]
    return SIGNATURE + b"".join(chunks)


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", deflate.crc32(kind + content))
