"""The results of a command, in memory and as a folder."""

import json
import logging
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
from pilot_dask.io.edits import has_other_values
from pilot_dask.io.folder import finished_record
from pilot_dask.io.lending import LentAnnData, Shelf, frozen
from pilot_dask.io.record import CELLS, MODEL, REPORT, SAMPLES, TABLES, Record, table_file
from pilot_dask.schema import tables
from pilot_dask.study import Study

log = logging.getLogger("pilot_dask")


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    """What a command found. It never changes: a command that adds to it gives another.

    Each reading of `samples`, `cells`, a table or an array gives a copy to change freely, but for arrays over 8 MB,
    which are read-only.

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
    samples: LentAnnData = LentAnnData()  # noqa: RUF009
    cells: LentAnnData = LentAnnData()  # noqa: RUF009
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    model: Mapping[str, np.ndarray] = field(default_factory=dict)
    path: Path | None = None

    def __post_init__(self) -> None:
        own_tables = Shelf(self.tables).without(export.RESTATED)
        object.__setattr__(self, "tables", own_tables | export.tables_of(self.samples))
        object.__setattr__(self, "model", Shelf(self.model))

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
        return self.record.study_of(table)

    def table(self, name: str) -> pd.DataFrame:
        """The table with all its declared columns. It has no rows if it is absent, and gaps where it is older."""
        table = self.tables.get(name, pd.DataFrame())
        lacking = [column for column in tables.TABLES[name].columns if column not in table]
        return table.assign(**dict.fromkeys(lacking, np.nan)) if lacking else table

    def require_samples(self, *columns: str) -> AnnData:
        samples = self.samples
        if samples is None or not set(columns) <= set(samples.obs):
            lacking = columns[0] if columns else "samples"
            raise InputError(f"The results of `{self.command}` have no {lacking}. Use those of `run`.")
        return samples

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
    needed = {SAMPLES, CELLS, MODEL, *map(table_file, record.tables)}
    for name in record.files:
        if name in needed and not (folder / name).exists():
            raise InputError(f"{folder / name} is missing. Give the `{record.command}` command again to restore it.")
    read = {name: export.read_csv(folder / table_file(name), kinds) for name, kinds in record.tables.items()}
    edits = [
        f"{table_file(name)} was edited after it was made, and is taken as it stands. "
        f"`{record.command} --overwrite` makes the tables anew."
        for name, table in read.items()
        if has_other_values(folder, table_file(name), table, record)
    ]
    for note in edits:
        log.warning(note)
    return Results(
        replace(record, notes=tuple(dict.fromkeys([*record.notes, *edits]))),
        samples=export.read_anndata(folder / SAMPLES) if SAMPLES in record.files else None,
        cells=export.read_anndata(folder / CELLS) if CELLS in record.files else None,
        tables=read,
        model=load_arrays(folder / MODEL) if MODEL in record.files else {},
        path=folder,
    )


def write_data(results: Results, folder: Path) -> None:
    """Write all but the manifest and the report."""
    for name, adata in ((SAMPLES, results.samples), (CELLS, results.cells)):
        if adata is not None:
            export.write_anndata(adata, folder / name)
    if results.model:
        save_arrays(folder / MODEL, results.model)
    (folder / TABLES).mkdir()
    for name, table in results.tables.items():
        export.write_csv(table, folder / table_file(name))


def with_table_kinds(results: Results) -> Results:
    """The results, whose record now lists the columns of each table that is to be read back."""
    names = [name for name in results.tables if name not in export.RESTATED]
    kinds = {name: export.column_kinds(results.tables[name]) for name in names}
    return replace(results, record=replace(results.record, tables=kinds).as_stored())
