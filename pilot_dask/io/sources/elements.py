"""Reading parts of the arrays, sparse matrices and tables of an HDF5 file or a zarr store."""

import warnings
from collections.abc import Iterator
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import zarr
from scipy import sparse

from pilot_dask.engine.blocks import VALUES_PER_BLOCK
from pilot_dask.io.sources.base import EVERY, MatrixInfo
from pilot_dask.io.sources.chunks import read_span
from pilot_dask.io.streaming import Entries


def is_array(element: Any) -> bool:
    return isinstance(element, h5py.Dataset | zarr.Array)


def encoding_of(element: Any) -> str | None:
    return element.attrs.get("encoding-type")


def column_names(table: Any) -> list[str]:
    return [str(name) for name in table.attrs["column-order"]]


def shape_of(element: Any) -> tuple[int, ...]:
    if is_array(element):
        return element.shape or ()
    if encoding_of(element) == "dataframe":
        return shape_of(element[element.attrs["_index"]])[0], len(column_names(element))
    if "shape" in element.attrs:
        return tuple(map(int, element.attrs["shape"]))
    return element["codes" if "codes" in element else "values"].shape


def describe(element: Any) -> MatrixInfo | None:
    """None for what is no numeric matrix."""
    encoding = encoding_of(element)
    if encoding in ("csr_matrix", "csc_matrix"):
        info = MatrixInfo(shape_of(element)[1], True, element["data"].dtype)
    elif encoding == "dataframe":
        columns = [element[name] for name in column_names(element)]
        if not columns or not all(_is_numeric(column) and "categories" not in column.attrs for column in columns):
            return None
        info = MatrixInfo(len(columns), False, np.result_type(*(column.dtype for column in columns)))
    elif is_array(element) and len(shape_of(element)) == 2:
        info = MatrixInfo(element.shape[1], False, element.dtype)
    else:
        return None
    return info if info.n_features and info.dtype.kind in "buif" else None


def read_whole(element: Any) -> Any:
    # Elements from before anndata 0.8 are read well, but with a warning.
    if encoding_of(element) and element.attrs.get("encoding-version") == "0.2.0":
        return anndata.io.read_elem(element)
    with warnings.catch_warnings(action="ignore"):
        return anndata.io.read_elem(element)


def read_column(table: Any, name: str, rows: slice = EVERY) -> Any:
    element = table[name]
    if not is_array(element):
        return read_whole(element)[rows]
    if "categories" in element.attrs:  # anndata 0.7
        is_ordered = bool(table["__categories"][name].attrs.get("ordered"))
        return pd.Categorical.from_codes(element[rows], read_column(table["__categories"], name), is_ordered)
    if isinstance(element, h5py.Dataset) and h5py.check_string_dtype(element.dtype):
        return element.asstr("utf-8")[rows]
    values = read_span(element, rows)
    return values.astype(object) if values.dtype.kind in "TU" else values


def read_rows(element: Any, rows: slice) -> Any:
    """Rows of an array, a table of numbers or a CSR matrix, in the stored type."""
    if is_array(element):
        return read_span(element, rows)
    if encoding_of(element) == "dataframe":
        return np.column_stack([read_span(element[name], rows) for name in column_names(element)])
    return read_compressed(element, rows, shape_of(element)[1])


def read_compressed(group: Any, rows: slice, width: int) -> sparse.csr_matrix:
    """Part of the matrix that `data`, `indices` and `indptr` hold."""
    bounds = group["indptr"][rows.start : rows.stop + 1].astype(np.int64)
    stored = slice(int(bounds[0]), int(bounds[-1]))
    parts = read_span(group["data"], stored), read_span(group["indices"], stored), bounds - bounds[0]
    block = sparse.csr_matrix(parts, shape=(len(bounds) - 1, width))
    # Kernels index without checks, so a damaged index must stop here.
    block.check_format()
    return block


def csc_entries(element: Any) -> Iterator[Entries]:
    (height, width), bounds = shape_of(element), element["indptr"][:].astype(np.int64)
    start = 0
    while start < width:
        stop = max(start + 1, int(np.searchsorted(bounds, bounds[start] + VALUES_PER_BLOCK, "right")) - 1)
        turned = read_compressed(element, slice(start, stop), height).tocoo()
        yield turned.col, turned.row + start, turned.data
        start = stop


def _is_numeric(element: Any) -> bool:
    return is_array(element) and element.dtype.kind in "buif"
