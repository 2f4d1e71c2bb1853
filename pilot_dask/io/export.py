"""Writing tables and AnnData so that users' names stay text, and reading them back unchanged."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import zarr
from anndata import AnnData
from pyarrow import csv

from pilot_dask import schema
from pilot_dask.errors import InputError
from pilot_dask.schema import MAPPINGS, tables

# A spreadsheet runs a cell that starts so, unless it is a plain number. An apostrophe makes it text.
FORMULA = re.compile(r"^(?![+-]?\d+\.?\d*$)(?=[=+\-@\t\r'])")
# A column becomes a folder in a zarr store, on whatever system the store is copied to.
UNSAFE_KEY = re.compile(
    r"""
    [/\\<>:"|?*\x00-\x1f] | [. ]$ | (?i:^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).)  # no file may be named so
    | ^\. | ^_(?=_|index$) | ^z(?=arr\.json$)                                       # zarr's and anndata's own names
    | %(?=[0-9A-Fa-f]{2})                                                           # would read back as an escape
    """,
    re.VERBOSE,
)
COLUMN_KINDS = {"f": "float64", "i": "int64", "u": "int64", "b": "bool"}
# What `tables_of` gives. These are never read back.
RESTATED = (tables.SAMPLES, tables.DISTANCES)
MAX_DISTANCE_TABLE = 2_000


def column_kinds(table: pd.DataFrame) -> dict[str, str]:
    """What `read_csv` must be told, to give back the columns as they were."""
    return {str(name): COLUMN_KINDS.get(dtype.kind, "text") for name, dtype in table.dtypes.items()}


def write_csv(table: pd.DataFrame, target: Path | BinaryIO) -> None:
    columns = [_as_arrow(column) for _, column in table.items()]
    csv.write_csv(pa.table(columns, [_inert(name) for name in table.columns]), target)


def read_csv(path: Path, kinds: Mapping[str, str]) -> pd.DataFrame:
    """Our columns of a table that we wrote. The user may have added others."""
    types = {_inert(name): pa.type_for_alias("string" if kind == "text" else kind) for name, kind in kinds.items()}
    typing = csv.ConvertOptions(
        column_types=types, include_columns=list(types), null_values=[""], strings_can_be_null=True
    )
    try:
        table = csv.read_csv(
            str(path), csv.ReadOptions(block_size=2**24), csv.ParseOptions(newlines_in_values=True), typing
        )
    except pa.ArrowException as error:
        raise InputError(
            f"{path} was changed, and no longer reads as the table that it was ({error}). "
            "Move it out of the folder, and give the command that made it again."
        ) from None
    return pd.DataFrame(dict(zip(kinds, map(_from_arrow, table.columns))), copy=False)


def storable(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame as every version of anndata can write it: plain text, under keys that are safe as paths."""
    keys = _safe_keys(map(str, frame.columns))
    columns = {key: _plain_column(column).reset_index(drop=True) for key, (_, column) in zip(keys, frame.items())}
    index = frame.index
    # Plain names stay as they are: millions of them are dear to copy.
    if index.dtype != object or index.name is not None or pd.api.types.infer_dtype(index, skipna=False) != "string":
        index = pd.Index(index.astype(str), dtype=object).rename(None)
    stored = pd.DataFrame(columns, index=pd.RangeIndex(len(frame)))
    stored.index = index
    return stored


def named_items(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """The items of one of AnnData's mappings. Newer versions list X among the layers, under None."""
    return {name: value for name, value in mapping.items() if name is not None}


@contextmanager
def any_names() -> Iterator[None]:
    """For making an AnnData. An atlas may repeat a cell's name, and looking for that takes a second a million."""
    with warnings.catch_warnings(action="ignore"), anndata.settings.override(check_uniqueness=False):
        yield


def write_anndata(adata: AnnData, path: Path) -> None:
    parts = {name: named_items(getattr(adata, name)) for name in MAPPINGS}
    with (
        any_names(),
        anndata.settings.override(allow_write_nullable_strings=True),
        # By default ten chunks are encoded at once, which copies nearly all of the cells' names twice.
        zarr.config.set({"async.concurrency": 2}),
    ):
        AnnData(adata.X, obs=storable(adata.obs), var=storable(adata.var), **parts).write_zarr(path)


def read_anndata(path: Path) -> AnnData:
    with any_names():
        adata = anndata.read_zarr(path)
    adata.obs = adata.obs.rename(columns=unquote)
    return adata


def tables_of(samples: AnnData | None) -> dict[str, pd.DataFrame]:
    """The tables that only restate `samples`, for those who work in a spreadsheet."""
    if samples is None:
        return {}
    frames = {tables.SAMPLES: samples.obs.reset_index(drop=True)}
    if schema.DISTANCES in samples.obsp and samples.n_obs <= MAX_DISTANCE_TABLE:
        frames[tables.DISTANCES] = pd.DataFrame(samples.obsp[schema.DISTANCES], columns=samples.obs_names, copy=False)
    for frame in frames.values():
        frame.insert(0, schema.SAMPLE, samples.obs_names, allow_duplicates=True)
    return frames


def _inert(text: object) -> str:
    return FORMULA.sub("'", str(text))


def _as_arrow(column: pd.Series) -> pa.Array:
    if column.dtype.kind in COLUMN_KINDS:
        return pa.array(column.to_numpy(), from_pandas=True)
    # Each distinct text is looked at once. An empty one is written as a gap, which is how it reads back.
    levels = column.astype("category").cat
    texts = pa.array([_inert(level) or None for level in levels.categories], pa.string())
    codes = levels.codes.to_numpy()
    return texts.take(pa.array(codes, mask=codes < 0))


def _from_arrow(column: pa.ChunkedArray) -> pd.Series:
    if column.type != pa.string():
        return pd.Series(column.to_numpy(), copy=True)
    coded = column.combine_chunks().dictionary_encode()
    texts = [text.removeprefix("'") for text in coded.dictionary.to_pylist()]
    # A missing value gets the code -1, which picks the NaN at the end.
    values = np.array([*texts, np.nan], object)[coded.indices.fill_null(-1).to_numpy()]
    return pd.Series(values, dtype=object)


def _plain_column(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories
        return column.cat.rename_categories(levels if levels.dtype.kind in "biuf" else levels.astype(object))
    if not pd.api.types.is_string_dtype(column.dtype):
        return column
    column = column.astype(object)
    if column.hasnans:
        return column.astype(pd.CategoricalDtype(pd.Index(column.dropna().unique(), dtype=object)))
    return column


def _safe_keys(names: Iterable[str]) -> list[str]:
    """The names, percent-encoded where a file system would refuse one, or take two for the same."""
    keys: list[str] = []
    taken: set[str] = set()
    for name in names:
        key = _safe_key(name)
        # A name's start is escaped, and as little of it as will do, since a file's name cannot be long.
        for length in range(1, len(name) + 1):
            if _as_file_systems_see(key) not in taken:
                break
            key = _escaped(name[:length]) + _safe_key(name[length:])
        taken.add(_as_file_systems_see(key))
        keys.append(key)
    return keys


def _safe_key(name: str) -> str:
    return UNSAFE_KEY.sub(lambda match: _escaped(match[0]), name)


def _as_file_systems_see(key: str) -> str:
    return unicodedata.normalize("NFC", key).casefold()


def _escaped(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode())
