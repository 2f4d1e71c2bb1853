"""The results of a command, in memory and as a folder."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask import schema
from pilot_dask.errors import InputError
from pilot_dask.facts import Facts
from pilot_dask.io import export
from pilot_dask.io.arrays import load_arrays, save_arrays
from pilot_dask.io.folder import CELLS, MODEL, REPORT, SAMPLES, finished_record
from pilot_dask.io.plain import FrozenDict, frozen
from pilot_dask.io.record import Record
from pilot_dask.schema import tables
from pilot_dask.study import Study

MAX_DISTANCE_TABLE = 2_000


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    """What a command found. It never changes: a command that adds to it gives another.

    Attributes
    ----------
    record
        How it was made. `study`, `facts`, `parameters` and `notes` are its parts, and `manifest` its JSON form.
    samples
        Samples x states, with the distances, subgroups and pseudotime.
    cells
        Each cell's state, when states were computed.
    tables
        Tidy tables by name.
    model
        The arrays that place a new sample on this cohort.
    path
        The folder that holds all this, if there is one.
    """

    record: Record
    samples: AnnData | None = None
    cells: AnnData | None = None
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    model: Mapping[str, np.ndarray] = field(default_factory=dict)
    path: Path | None = None

    def __post_init__(self) -> None:
        # Results that were made from one another share their large arrays, but no container that could be added to.
        own_tables = {name: table.copy(deep=False) for name, table in self.tables.items()}
        object.__setattr__(self, "tables", FrozenDict(own_tables | _tables_of(self.samples)))
        object.__setattr__(self, "model", FrozenDict(self.model))
        if self.samples is not None:
            object.__setattr__(self, "samples", own_copy(self.samples))

    @cached_property
    def manifest(self) -> Mapping[str, Any]:
        return frozen(json.loads(self.record.to_json()))

    @property
    def command(self) -> str:
        return self.record.command

    @property
    def parameters(self) -> Mapping[str, Any]:
        return self.manifest["parameters"]

    @property
    def study(self) -> Study:
        return self.record.study

    @property
    def facts(self) -> Facts:
        return self.record.facts

    @property
    def notes(self) -> list[str]:
        """What the first command had to say of its input, and then those that added to it."""
        added = [note for addition in self.record.additions.values() for note in addition.notes]
        return list(dict.fromkeys([*self.record.notes, *added]))

    @property
    def distances(self) -> pd.DataFrame:
        """The distances between samples, indexed by sample id."""
        samples = self.require_samples()
        if schema.DISTANCES not in samples.obsp:
            raise InputError(f"The results of `{self.command}` hold no distances between samples.")
        return pd.DataFrame(samples.obsp[schema.DISTANCES], samples.obs_names, samples.obs_names, copy=False)

    def study_of(self, table: str) -> Study:
        """The study with which this table was made."""
        for addition in self.record.additions.values():
            if table in addition.tables:
                return addition.study
        return self.study

    def table(self, name: str) -> pd.DataFrame:
        """The table with all its declared columns. It has no rows if it is absent, and gaps where it is older."""
        table = self.tables.get(name, pd.DataFrame())
        lacking = [column for column in tables.TABLES[name].columns if column not in table]
        return table.assign(**dict.fromkeys(lacking, np.nan))

    def require_samples(self, *columns: str) -> AnnData:
        if self.samples is None or not set(columns) <= set(self.samples.obs):
            lacking = columns[0] if columns else "samples"
            raise InputError(f"The results of `{self.command}` have no {lacking}. Use those of `run`.")
        return self.samples

    def recording(self, **changes: Any) -> Self:
        """The same results, with these fields of the record changed."""
        return replace(self, record=replace(self.record, **changes))

    def __repr__(self) -> str:
        lines = [self.record.title, *(f"- {sentence}" for sentence in self.record.findings)]
        ending = f"Report: {self.path / REPORT}" if self.path else f"Tables: {', '.join(self.tables)}"
        return "\n".join([*lines, ending])

    def _repr_html_(self) -> str:
        findings = "".join(f"<li>{escape(sentence)}</li>" for sentence in self.record.findings)
        previews = "".join(
            f"<details><summary><code>{name}</code>, {len(table):,} rows</summary>"
            f"{table.to_html(max_rows=10, max_cols=12, index=False)}</details>"
            for name, table in self.tables.items()
        )
        return f"<p><b>{escape(self.record.title)}</b></p><ul>{findings}</ul>{previews}"


ResultsLike: TypeAlias = Results | str | os.PathLike[str]


def open_results(path: ResultsLike) -> Results:
    """Read a results folder, of this version or of an earlier one.

    Examples
    --------
    >>> _ = run("atlas.zarr", sample_key="sample", cell_type_key="cell_type", output="finished")
    >>> open_results("finished").tables["proportions"].columns.tolist()
    ['sample', 'state', 'count', 'proportion']
    """
    if isinstance(path, Results):
        return path
    folder = Path(path)
    record = finished_record(folder)
    for name in record.files:
        can_be_rebuilt = name == REPORT or name.startswith("figures/")
        if not can_be_rebuilt and not (folder / name).exists():
            raise InputError(f"{folder / name} is missing. Give the same command again to restore it.")
    return Results(
        record,
        samples=export.read_anndata(folder / SAMPLES) if SAMPLES in record.files else None,
        cells=export.read_anndata(folder / CELLS) if CELLS in record.files else None,
        tables={name: export.read_csv(_table_path(folder, name), kinds) for name, kinds in record.tables.items()},
        model=load_arrays(folder / MODEL) if MODEL in record.files else {},
        path=folder,
    )


def write_data(results: Results, folder: Path) -> dict[str, dict[str, str]]:
    """Write all but the manifest and the report. Returns the column kinds of the tables to read back."""
    for name, adata in ((SAMPLES, results.samples), (CELLS, results.cells)):
        if adata is not None:
            export.write_anndata(adata, folder / name)
    if results.model:
        save_arrays(folder / MODEL, results.model)
    (folder / "tables").mkdir()
    for name, table in results.tables.items():
        export.write_csv(table, _table_path(folder, name))
    derived = (tables.SAMPLES, tables.DISTANCES)
    return {name: export.column_kinds(table) for name, table in results.tables.items() if name not in derived}


def _table_path(folder: Path, name: str) -> Path:
    return folder / "tables" / f"{name}.csv"


def own_copy(samples: AnnData) -> AnnData:
    """A copy that shares the arrays, of which the distances alone can take gigabytes."""
    mappings = {name: export.named_items(getattr(samples, name)) for name in schema.MAPPINGS}
    return AnnData(samples.X, obs=samples.obs.copy(), var=samples.var.copy(), **mappings)


def _tables_of(samples: AnnData | None) -> dict[str, pd.DataFrame]:
    """The tables that only restate `samples`, for those who work in a spreadsheet."""
    if samples is None:
        return {}
    frames = {tables.SAMPLES: samples.obs.reset_index(drop=True)}
    if schema.DISTANCES in samples.obsp and samples.n_obs <= MAX_DISTANCE_TABLE:
        frames[tables.DISTANCES] = pd.DataFrame(samples.obsp[schema.DISTANCES], columns=samples.obs_names, copy=False)
    for frame in frames.values():
        frame.insert(0, schema.SAMPLE, samples.obs_names, allow_duplicates=True)
    return frames
