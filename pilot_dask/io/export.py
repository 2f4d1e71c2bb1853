"""Writing tables and AnnData so that users' names stay text, and reading them back unchanged."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData
from pyarrow import csv

from pilot_dask.schema import MAPPINGS

# A spreadsheet runs a cell that starts so, unless it is a plain number. An apostrophe makes it text.
FORMULA = re.compile(r"^(?![+-]?\d+\.?\d*$)(?=[=+\-@\t\r'])")
# A column becomes a folder in a zarr store.
UNSAFE_KEY = re.compile(r"[/\\\x00-\x1f]|%(?=[0-9A-Fa-f]{2})|^\.|^_(?=_|index$)|^z(?=arr\.json$)")


def column_kinds(table: pd.DataFrame) -> dict[str, str]:
    """What `read_csv` must be told, to give back the columns as they were."""
    kinds = {"f": "float64", "i": "int64", "u": "int64", "b": "bool"}
    return {str(name): kinds.get(dtype.kind, "text") for name, dtype in table.dtypes.items()}


def write_csv(table: pd.DataFrame, path: Path) -> None:
    columns = []
    for _, column in table.items():
        if column.dtype.kind in "fiub":
            columns.append(pa.array(column.to_numpy(), from_pandas=True))
        else:
            levels = column.astype("category").cat
            texts = pa.array([FORMULA.sub("'", str(level)) for level in levels.categories], pa.string())
            columns.append(texts.take(pa.array(levels.codes.to_numpy(), mask=levels.codes.to_numpy() < 0)))
    csv.write_csv(pa.table(columns, [FORMULA.sub("'", str(name)) for name in table.columns]), str(path))


def read_csv(path: Path, kinds: Mapping[str, str]) -> pd.DataFrame:
    types = {name: pa.type_for_alias("string" if kind == "text" else kind) for name, kind in kinds.items()}
    reading = csv.ReadOptions(column_names=list(kinds), skip_rows_after_names=1, block_size=2**24)
    typing = csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    table = csv.read_csv(str(path), reading, csv.ParseOptions(newlines_in_values=True), typing)

    def values(column: pa.ChunkedArray) -> pd.Series:
        if column.type != pa.string():
            return pd.Series(column.to_numpy(), copy=True)
        coded = column.combine_chunks().dictionary_encode()
        texts = np.array([*(text.removeprefix("'") for text in coded.dictionary.to_pylist()), np.nan], object)
        return pd.Series(texts[coded.indices.fill_null(-1).to_numpy()], dtype=object)

    return pd.DataFrame(dict(zip(kinds, map(values, table.columns))), copy=False)


def storable(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame as every version of anndata can write it: plain text, under keys that are safe as paths."""
    columns = {}
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            levels = column.cat.categories
            column = column.cat.rename_categories(levels if levels.dtype.kind in "biuf" else levels.astype(object))
        elif pd.api.types.is_string_dtype(column.dtype):
            column = column.astype(object)
            if column.hasnans:
                column = column.astype(pd.CategoricalDtype(pd.Index(column.dropna().unique(), dtype=object)))
        columns[UNSAFE_KEY.sub(lambda match: f"%{ord(match[0]):02X}", str(name))] = column.reset_index(drop=True)
    index = pd.Index(frame.index.astype(str), dtype=object, name=None).rename(None)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(frame))).set_axis(index)


def write_anndata(adata: AnnData, path: Path) -> None:
    parts = {name: {key: value for key, value in getattr(adata, name).items() if key} for name in MAPPINGS}
    with warnings.catch_warnings(action="ignore"), anndata.settings.override(allow_write_nullable_strings=True):
        AnnData(adata.X, obs=storable(adata.obs), var=storable(adata.var), **parts).write_zarr(path)


def read_anndata(path: Path) -> AnnData:
    adata = anndata.read_zarr(path)
    adata.obs = adata.obs.rename(columns=unquote)
    return adata
