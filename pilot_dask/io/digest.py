"""A short name for a value, the same in every process and with every version of the libraries."""

import json
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd
from xxhash import xxh3_128


@dataclass(frozen=True)
class Digested:
    """Whatever has its digest already."""

    key: str


def digest(value: Any) -> str:
    """Identifies JSON values, arrays and tables. A function stands for its result."""
    return sha256(json.dumps(value, default=_summary).encode()).hexdigest()[:16]


def digest_matrix(matrix: Any) -> str:
    """Identifies a dense or sparse matrix of numbers, about as fast as memory can be read."""
    if hasattr(matrix, "tocsr"):
        matrix = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
        layout, arrays = matrix.format, [matrix.data, matrix.indices, matrix.indptr]
    else:
        values = np.asarray(matrix)
        # Its transpose needs no copy.
        layout, arrays = ("columns", [values.T]) if values.flags.f_contiguous else ("rows", [values])
    contents = [[array.dtype.str, xxh3_128(_as_bytes(array)).hexdigest()] for array in arrays]
    return digest([layout, matrix.shape, contents])


def digest_column(column: pd.Series) -> str:
    """Identifies each row's value, whatever type holds it."""
    if column.dtype.kind == "f":
        return digest_matrix(column.to_numpy(float, na_value=np.nan))
    codes, levels = pd.factorize(column)
    return digest([digest_matrix(codes.astype(np.int64, copy=False)), [str(level) for level in levels]])


def _summary(item: Any) -> Any:
    if callable(item):
        return item()
    if isinstance(item, Digested):
        return item.key
    if isinstance(item, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(item)
        kinds = [list(kind.categories) if kind == "category" else kind.kind for kind in frame.dtypes]
        return [list(frame.columns), kinds, pd.util.hash_pandas_object(frame).to_numpy()]
    if isinstance(item, np.ndarray) and item.dtype != object:
        return [item.shape, sha256(_as_bytes(item)).hexdigest()]
    return item.tolist()


def _as_bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
