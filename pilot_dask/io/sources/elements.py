"""Reading parts of the arrays, sparse matrices and tables of an HDF5 file or a zarr store.

anndata reads each element that is wanted whole. What it cannot give is one column of a table, or some rows.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import zarr
from scipy import sparse

from pilot_dask.engine.blocks import VALUES_PER_BLOCK
from pilot_dask.io.sources.base import EVERY, MatrixInfo
from pilot_dask.io.sources.chunks import native, read_span, without_gaps
from pilot_dask.io.sources.structure import check_indices, check_indptr
from pilot_dask.io.streaming import Entries
from pilot_dask.schema import PRODUCT

SPARSE = ("csr_matrix", "csc_matrix")
SPARSE_PARTS = ("data", "indices", "indptr")


@dataclass(frozen=True)
class TableKeys:
    """Under which keys a stored table has its index, if any, and its columns."""

    index: str | None
    index_name: str | None
    columns: Mapping[str, str]


def is_array(element: Any) -> bool:
    return isinstance(element, h5py.Dataset | zarr.Array)


def encoding_of(element: Any) -> str | None:
    return _text(element, "encoding-type")


def members(group: Any) -> dict[str, str]:
    """The key of each entry of a mapping such as `obsm`, by its name."""
    if is_array(group):
        return {}
    if _text(group, "encoding-version") == "0.2.0":
        return {name: f"item_{at}" for at, name in enumerate(_listed(group, "dict:keys", "keys"))}
    # A web server may not list a folder, so our own groups name their members.
    keys = sorted(group) or [key for key in group.attrs.get(PRODUCT, {}).get("members", []) if key in group]
    return {key: key for key in keys}


def table_keys(table: Any) -> TableKeys:
    if _text(table, "encoding-version") == "0.3.0":
        keyed = [(name, f"column_{at}") for at, name in enumerate(_listed(table, "df:columns", "columns"))]
        name, key = keyed.pop(int(table.attrs["df:index"])) if "df:index" in table.attrs else (None, None)
        return TableKeys(key, name or None, dict(keyed))
    # SeuratDisk leaves out some attributes.
    index = _text(table, "_index") or ("_index" if "_index" in table else "index")
    if "column-order" in table.attrs:
        names = _texts(table, "column-order")
    else:
        names = [key for key in table if key not in (index, "__categories")]
    return TableKeys(index, None if index == "_index" else index, {name: name for name in names})


def table_length(table: Any) -> int:
    index = table_keys(table).index
    if index is None:
        return int(table.attrs["df:shape"][0])
    # Categorical and nullable columns are groups.
    names = table[index]
    return (names if is_array(names) else names["codes" if "codes" in names else "values"]).shape[0]


def shape_of(matrix: Any) -> tuple[int, ...]:
    if is_array(matrix):
        return matrix.shape or ()
    if encoding_of(matrix) == "dataframe":
        return table_length(matrix), len(table_keys(matrix).columns)
    return tuple(int(length) for length in matrix.attrs["shape"])


def describe(element: Any) -> MatrixInfo | None:
    """None for what is no numeric matrix."""
    encoding = encoding_of(element)
    if encoding in SPARSE:
        dtype = element["data"].dtype
    elif encoding == "dataframe":
        columns = [element[key] for key in table_keys(element).columns.values()]
        if not columns or not all(map(_is_plain_numbers, columns)):
            return None
        dtype = np.result_type(*(column.dtype for column in columns))
    elif is_array(element) and len(shape_of(element)) == 2:
        dtype = element.dtype
    else:
        return None
    width = shape_of(element)[1]
    return MatrixInfo(width, encoding in SPARSE, dtype.newbyteorder("=")) if width and dtype.kind in "buif" else None


def read_whole(element: Any) -> Any:
    encoding = encoding_of(element)
    if encoding == "dataframe":
        return read_table(element)
    if encoding == "dict":
        return {name: read_whole(element[key]) for name, key in members(element).items()}
    if encoding and _text(element, "encoding-version") == "0.2.0":
        return anndata.experimental.read_dispatched(without_gaps(element), _in_plain_types)
    # Elements from before anndata 0.8 are read well, but with a warning.
    with warnings.catch_warnings(action="ignore"):
        return anndata.experimental.read_dispatched(without_gaps(element), _in_plain_types)


def read_table(table: Any) -> pd.DataFrame:
    columns = {name: read_column(table, key) for name, key in table_keys(table).columns.items()}
    return pd.DataFrame(columns, read_index(table))


def read_index(table: Any) -> pd.Index:
    keys = table_keys(table)
    if keys.index is None:
        return pd.RangeIndex(table_length(table)).astype(str)
    return pd.Index(np.asarray(read_column(table, keys.index), object), dtype=object, name=keys.index_name)


def read_column(table: Any, key: str, rows: slice = EVERY) -> Any:
    element = table[key]
    if not is_array(element):
        return read_whole(element)[rows]
    if isinstance(element, h5py.Dataset) and h5py.check_string_dtype(element.dtype):
        return element.asstr("utf-8")[rows]
    values = read_span(element, rows) if element.dtype.kind in "buif" else _plain(without_gaps(element)[rows])
    if "categories" in element.attrs:  # anndata 0.7
        levels = table["__categories"]
        return pd.Categorical.from_codes(values, read_column(levels, key), bool(levels[key].attrs.get("ordered")))
    return values.astype(object) if values.dtype.kind in "TU" else values


def read_rows(matrix: Any, rows: slice) -> Any:
    """Rows of an array, a table of numbers or a CSR matrix, in the stored type."""
    if is_array(matrix):
        return read_span(matrix, rows)
    if encoding_of(matrix) == "dataframe":
        return np.column_stack([read_span(matrix[key], rows) for key in table_keys(matrix).columns.values()])
    return read_compressed(matrix, rows, shape_of(matrix)[1])


def check_compressed(group: Any, n_rows: int, width: int) -> None:
    """To be called once, before `read_compressed`."""
    if group["data"].shape != group["indices"].shape:
        raise ValueError("its sparse matrix has other numbers of values than of indices")
    check_indptr(without_gaps(group["indptr"]), n_rows, width, group["data"].shape[0])


def read_compressed(group: Any, rows: slice, width: int) -> sparse.csr_matrix:
    """Part of the matrix that `data`, `indices` and `indptr` hold."""
    bounds = read_span(group["indptr"], slice(rows.start, rows.stop + 1)).astype(np.int64)
    stored = slice(int(bounds[0]), int(bounds[-1]))
    indices = read_span(group["indices"], stored)
    indptr = bounds - bounds[0]
    check_indices(indices, indptr, width)
    return sparse.csr_matrix((read_span(group["data"], stored), indices, indptr), (len(bounds) - 1, width))


def csc_entries(matrix: Any) -> Iterator[Entries]:
    """The entries of a CSC matrix, a block of columns at a time."""
    height, width = shape_of(matrix)
    bounds = matrix["indptr"][:].astype(np.int64)
    start = 0
    while start < width:
        last_that_fits = int(np.searchsorted(bounds, bounds[start] + VALUES_PER_BLOCK, "right")) - 1
        stop = max(start + 1, last_that_fits)
        turned = read_compressed(matrix, slice(start, stop), height).tocoo()
        yield turned.col, turned.row + start, turned.data
        start = stop


def _texts(element: Any, attribute: str) -> list[str]:
    """Writers other than anndata store text as bytes of a fixed length, and one text as a list."""
    values = np.ravel(np.asarray(element.attrs.get(attribute, []), object))
    return [value.decode() if isinstance(value, bytes) else value for value in values if isinstance(value, str | bytes)]


def _text(element: Any, attribute: str) -> str | None:
    return next(iter(_texts(element, attribute)), None)


def _listed(group: Any, attribute: str, key: str) -> list[str]:
    """Since anndata 0.14, members may be numbered, with their names in an attribute or an array."""
    return _texts(group, attribute) if attribute in group.attrs else list(read_column(group, key))


def _in_plain_types(read: Callable[[Any], Any], elem_name: str, elem: Any, iospec: Any) -> Any:
    value = read(elem)
    return _plain(value) if isinstance(value, np.ndarray) else value


def _plain(values: np.ndarray) -> np.ndarray:
    """pandas takes no foreign byte order, and would print bytes with their quotes."""
    return np.char.decode(values, "utf-8").astype(object) if values.dtype.kind == "S" else native(values)


def _is_plain_numbers(column: Any) -> bool:
    return is_array(column) and column.dtype.kind in "buif" and "categories" not in column.attrs
