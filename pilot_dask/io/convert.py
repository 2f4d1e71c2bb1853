"""Streaming other formats into a chunked AnnData zarr store."""

import logging
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import take

from pilot_dask.engine import ClientLike, engine_for
from pilot_dask.engine.needs import engine_within_memory, need_to_write_atlas
from pilot_dask.errors import InputError, listing, require_known
from pilot_dask.io.sources.base import Source
from pilot_dask.io.sources.cell_table import TableSource
from pilot_dask.io.sources.fcs.source import FcsSource
from pilot_dask.io.sources.inputs import Input, open_parts
from pilot_dask.io.sources.joined import JoinedSource
from pilot_dask.io.sources.reading import Reading
from pilot_dask.io.sources.tenx import TenxSource
from pilot_dask.io.streaming import Streamed, Streamer
from pilot_dask.io.tables.grid import TableLike
from pilot_dask.io.tables.sheets import join_sheet, read_sheet
from pilot_dask.io.writer import new_atlas, scratch_for, write_element, write_streamed
from pilot_dask.labels import as_labels, is_categorical
from pilot_dask.options import FileOptions, as_list, with_keywords
from pilot_dask.schema import PRODUCT, SAMPLE

log = logging.getLogger("pilot_dask")


@with_keywords
def convert(
    source: Input | Sequence[Input],
    output: str | os.PathLike[str],
    *,
    samples: TableLike | None = None,
    sample_key: str | None = None,
    obs_columns: str | Sequence[str] | None = None,
    feature_columns: str | Sequence[str] | None = None,
    inner: bool = False,
    overwrite: bool = False,
    client: ClientLike = None,
    options: FileOptions,
) -> Path:
    """Write one or more inputs as a zarr store that is chunked by rows, a block at a time.

    Parameters
    ----------
    source
        An h5ad, MuData, FCS or .rds file, a zarr store, the output of 10x, Xenium, CosMx or MERSCOPE, a table of
        cells, a folder of these, or a list of them.
    output
        The store, whose name ends in ``.zarr``. It appears once it is whole.
    samples
        A sample sheet, whose columns are added to `obs`.
    sample_key
        The cell column that names the sample; ``sample`` by default. When there are several inputs, those that
        lack it get their own name there.
    obs_columns, feature_columns
        Columns of a cell table, or FCS channels, that go to `obs`, or the only ones that go to `X`: names, or
        patterns with ``*``.
    inner
        Keep only the features that every input has.

    Examples
    --------
    >>> cells = pd.DataFrame({"biopsy": ["a", "a", "b", "b"], "area": [41.5, 38.2, 52.9, 47.1]})
    >>> sheet = pd.DataFrame({"biopsy": ["a", "b"], "disease": ["none", "IgAN"]})
    >>> open_atlas(convert(cells, "cells.zarr", samples=sheet, sample_key="biopsy")).source.columns
    ['biopsy', 'disease']
    """
    engine = engine_for(client)
    notes: list[str] = []
    reading = Reading(
        sample_key=sample_key,
        obs_columns=as_list(obs_columns),
        feature_columns=as_list(feature_columns),
        **options.values(),
    )
    sheet = None if samples is None else read_sheet(samples, sample_key or SAMPLE, notes=notes)
    # The sheet, and the output of an earlier try, may lie among the inputs.
    skipped = [Path(path) for path in (samples, output) if isinstance(path, str | os.PathLike) and Path(path).exists()]
    with new_atlas(os.fspath(output), overwrite) as root:
        parts = open_parts(source, reading, skipped)
        _check_columns(list(parts.values()), reading)
        opened = _as_one(parts, sample_key, inner)
        notes += opened.notes
        root.attrs[PRODUCT] = root.attrs.asdict()[PRODUCT] | {"scales": dict(opened.scales)}  # type: ignore[operator]
        engine = engine_within_memory(engine, need_to_write_atlas(opened.n_cells, len(opened.columns)))
        cells = opened.cell_table()
        if sheet is not None or sample_key:
            key = require_known(sample_key or SAMPLE, cells.columns, "--sample-key column")
            cells = cells if sheet is None else _with_sheet(cells, key, sheet, notes)
        write_element(root, "obs", cells)
        del cells
        for name, value in _elements(opened, Streamer(engine, scratch_for(root))):
            if isinstance(value, Streamed):
                write_streamed(root, name, value, engine)
            else:
                write_element(root, name, value)
    for note in notes:
        log.warning(note)
    return Path(output)


def _as_one(parts: dict[str, Source], sample_key: str | None, inner: bool) -> Source:
    if not any(part.n_cells for part in parts.values()):
        raise InputError("The input has no cells.")
    if len(parts) > 1:
        log.info(f"Joining {len(parts):,} inputs: {listing(parts)}.")
    first = next(iter(parts.values()))
    if isinstance(first, TableSource):
        features = first.features("X").index
        log.info(f"To obs: {listing(first.columns, 30) or 'nothing'}.\nTo X: {listing(features, 30) or 'nothing'}.")
    if len(parts) == 1 and not isinstance(first, TenxSource):
        return first
    return JoinedSource(parts, sample_key, inner)


def _check_columns(parts: list[Source], reading: Reading) -> None:
    names = [name for part in parts if isinstance(part, TableSource) for name in part.rows.names]
    names += [name for part in parts if isinstance(part, FcsSource) for name in part.channel_names]
    for pattern in (*reading.obs_columns, *reading.feature_columns):
        if not names:
            raise InputError(
                "--obs-columns and --feature-columns are for tables of cells and FCS files, and no input is one."
            )
        if not any(fnmatchcase(name, pattern) for name in names):
            require_known(pattern, names, "column")


def _with_sheet(cells: pd.DataFrame, key: str, sheet: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    samples = as_labels(cells[key])
    joined = join_sheet(sheet, samples.categories, notes)
    if clashes := {name: f"{name}_atlas" for name in joined if name in cells}:
        notes.append(f"The sheet replaces {listing(clashes)}; the old values are in {listing(clashes.values())}.")
    added = {
        name: take(column.array if is_categorical(column) else np.asarray(column), samples.codes, allow_fill=True)
        for name, column in joined.items()
    }
    return pd.concat([cells.rename(columns=clashes), pd.DataFrame(added, cells.index)], axis=1)


def _elements(source: Source, streamer: Streamer) -> Iterator[tuple[str, Any]]:
    yield "var", source.features("X")
    if "raw/X" in source.matrices:
        yield "raw/var", source.features("raw/X")
    written = set()
    for name, value in source.extras(streamer):
        written.add(name)
        yield name, value
    for name in source.matrices:
        if name not in written:
            yield name, source.streamed(name, streamer)
