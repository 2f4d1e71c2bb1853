"""What each stage adds to the results, and the one place where those parts are put together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api.extensions import take

from pilot_dask.facts import Facts
from pilot_dask.io.export import any_names
from pilot_dask.io.lending import Shelf
from pilot_dask.io.results import Results
from pilot_dask.schema.tables import TABLES


@dataclass(frozen=True)
class CellColumns:
    """Columns for `cells.zarr`, with a value for each cell that took part. `keep` marks those among the atlas's."""

    names: pd.Index
    keep: np.ndarray
    columns: Mapping[str, Any]

    def for_all_cells(self) -> pd.DataFrame:
        """The cells that took no part are there too, with their values missing."""
        if self.keep.all():
            return pd.DataFrame(dict(self.columns), self.names, copy=False)
        rows = np.where(self.keep, self.keep.cumsum() - 1, -1)
        filled = {}
        for name, values in self.columns.items():
            blank = False if values.dtype == bool else np.nan
            filled[name] = take(values, rows, allow_fill=True, fill_value=blank)
        return pd.DataFrame(filled, self.names)


@dataclass(frozen=True, kw_only=True)
class Part:
    """One stage's share of the results. `columns`, `obsm`, `obsp` and `varp` go to `samples.zarr`."""

    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    columns: Mapping[str, Any] = field(default_factory=dict)
    obsm: Mapping[str, np.ndarray] = field(default_factory=dict)
    obsp: Mapping[str, np.ndarray] = field(default_factory=dict)
    varp: Mapping[str, np.ndarray] = field(default_factory=dict)
    cells: CellColumns | None = None
    model: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, table in self.tables.items():
            if lacking := [column for column in TABLES[name].columns if column not in table]:
                raise ValueError(f"The table {name!r} lacks its declared columns {lacking}.")


def with_parts(results: Results, parts: Sequence[Part]) -> Results:
    """The results with these parts too. Of two that give the same thing, the later one counts."""
    facts = results.facts
    tables = Shelf(results.tables)
    model = Shelf(results.model)
    for part in parts:
        facts = facts.updated(part.facts)
        tables |= part.tables
        model |= part.model
    return replace(
        results,
        record=replace(results.record, facts=facts),
        samples=_samples_with(results.samples, parts),
        cells=_cells_with(results.cells, parts),
        tables=tables,
        model=model,
    )


def _samples_with(samples: AnnData | None, parts: Sequence[Part]) -> AnnData | None:
    if samples is None:
        return None
    for part in parts:
        samples.obs = samples.obs.assign(**part.columns)
        samples.obsm.update(part.obsm)
        samples.obsp.update(part.obsp)
        samples.varp.update(part.varp)
    return samples


def _cells_with(cells: AnnData | None, parts: Sequence[Part]) -> AnnData | None:
    frames = [part.cells.for_all_cells() for part in parts if part.cells is not None]
    if not frames:
        return cells
    obs = frames[0][[]] if cells is None else cells.obs
    for frame in frames:
        obs = obs.assign(**{name: column.array for name, column in frame.items()})
    with any_names():
        return AnnData(obs=obs)
