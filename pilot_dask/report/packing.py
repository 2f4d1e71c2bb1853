"""Values packed small for the page, which unpacks each only when it is first shown (`web/packs.js`).

A pack is deflated and in base64. It holds the length of a JSON text, that text, and then the columns to which the text
refers. A number is a decimal mantissa and an exponent. Their bytes go plane by plane, as like bytes deflate well.
"""

import json
import math
import zlib
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.schema import ALPHA

# An exponent is stored with this added, and 0 stands for a number that is not finite.
EXPONENT_BIAS = 400
INTEGER_DIGITS = 9
COMPRESSION = 3


@dataclass(frozen=True)
class Precise:
    """A column that keeps more digits than the rest of its pack."""

    column: pd.Series
    digits: int


def pack(value: Any, digits: int = 5) -> str:
    """Dataclasses, mappings, lists and columns, with the columns' fractions rounded to so many significant digits."""
    packer = _Packer(digits)
    text = json.dumps(packer.plain(value), separators=(",", ":"), allow_nan=False).encode()
    content = b"".join([len(text).to_bytes(4, "little"), text, *packer.offsets])
    return b64encode(zlib.compress(content, COMPRESSION)).decode()


@dataclass
class _Packer:
    """The variants of a figure share most of their columns, so equal ones are stored once."""

    digits: int
    offsets: dict[bytes, int] = field(default_factory=dict)
    size: int = 0
    # By the id of a column, which is kept alive with its reference
    known: dict[int, tuple[Any, Any]] = field(default_factory=dict)

    def plain(self, value: Any) -> Any:
        """The value as JSON."""
        if value is None or isinstance(value, str | bool | int):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if isinstance(value, np.generic):
            return self.plain(value.item())
        if isinstance(value, np.ndarray | pd.Series | pd.Index):
            if id(value) not in self.known:
                self.known[id(value)] = value, self._column(value, self.digits)
            return self.known[id(value)][1]
        if isinstance(value, Precise):
            return self._column(value.column, value.digits)
        if is_dataclass(value):
            own = {each.name: self.plain(getattr(value, each.name)) for each in fields(value)}
            return {"kind": type(value).__name__, **own}
        if isinstance(value, Mapping):
            # As pairs, since JavaScript would reorder the keys that look like numbers.
            return {"pairs": [[str(key), self.plain(each)] for key, each in value.items()]}
        return [self.plain(each) for each in value]

    def _column(self, column: Any, digits: int) -> dict[str, Any]:
        if column.dtype.kind in "fiu":
            digits = digits if column.dtype.kind == "f" else INTEGER_DIGITS
            numbers = np.asarray(column.astype(float))
            return {"numbersAt": self._store(_planes(numbers.ravel(), digits)), "shape": numbers.shape}
        codes, levels = pd.factorize(column)
        texts = json.dumps([str(level) for level in levels.tolist()]).encode()
        return {"codes": self._column(codes, digits), "textsAt": self._store(texts), "size": len(texts)}

    def _store(self, content: bytes) -> int:
        if content not in self.offsets:
            self.offsets[content] = self.size
            self.size += len(content)
        return self.offsets[content]


def _planes(numbers: np.ndarray, digits: int) -> bytes:
    is_finite = np.isfinite(numbers)
    sizes = np.where(is_finite & (np.abs(numbers) >= np.finfo(float).tiny), np.abs(numbers), 0)
    exponents = np.floor(np.log10(np.where(sizes > 0, sizes, 1))) - (digits - 1)
    if digits == INTEGER_DIGITS:
        exponents = exponents.clip(min=0)
    # In two steps, since ten to the power of 308 and more is no float.
    scaled = sizes / 10 ** np.ceil(exponents / 2) / 10 ** np.floor(exponents / 2)
    # Rounding must not carry a p-value up to the threshold.
    is_at_threshold = (sizes < ALPHA) & (sizes > ALPHA * (1 - 10.0 ** (1 - digits)))
    mantissas = np.where(is_at_threshold, np.floor(scaled), np.round(scaled)) + np.isinf(numbers)

    parts = np.empty(len(numbers), [("mantissa", "<u4"), ("exponent", "<u2")])
    parts["mantissa"] = 2 * mantissas + (numbers < 0)
    parts["exponent"] = np.where(is_finite, exponents + EXPONENT_BIAS, 0)
    return parts.view(np.uint8).reshape(-1, parts.itemsize).T.tobytes()
