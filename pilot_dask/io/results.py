"""The results of a command, in memory and as a folder."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask import schema
from pilot_dask.errors import InputError
from pilot_dask.io import export
from pilot_dask.io.arrays import load_arrays, save_arrays
from pilot_dask.schema import PRODUCT

MANIFEST = "manifest.json"
MAX_DISTANCE_TABLE = 2_000


@dataclass(frozen=True, repr=False)
class Results:
    """What a command found.

    Attributes
    ----------
    manifest
        The parameters, versions and input, and under ``"facts"`` and ``"notes"`` what the run has to say.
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

    manifest: Mapping[str, Any]
    samples: AnnData | None = None
    cells: AnnData | None = None
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    model: Mapping[str, np.ndarray] = field(default_factory=dict)
    path: Path | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "tables", {**self.tables, **_sample_tables(self.samples)})

    @property
    def parameters(self) -> Mapping[str, Any]:
        return self.manifest["parameters"]

    @property
    def facts(self) -> Mapping[str, Any]:
        return self.manifest["facts"]

    @property
    def notes(self) -> list[str]:
        return self.manifest["notes"]

    @property
    def distances(self) -> pd.DataFrame:
        """The distances between samples, indexed by sample id."""
        samples = self.require_samples()
        if schema.DISTANCES not in samples.obsp:
            raise InputError(f"The results of `{self.manifest['command']}` hold no distances between samples.")
        return pd.DataFrame(samples.obsp[schema.DISTANCES], samples.obs_names, samples.obs_names, copy=False)

    def with_tables(self, **tables: pd.DataFrame) -> Self:
        """With these tables too, and with the table of samples as `samples.obs` now is."""
        return replace(self, tables={**self.tables, **tables})

    def require_samples(self, *columns: str) -> AnnData:
        if self.samples is None or not set(columns) <= set(self.samples.obs):
            lacking = columns[0] if columns else "samples"
            raise InputError(f"The results of `{self.manifest['command']}` have no {lacking}. Use those of `run`.")
        return self.samples

    def __repr__(self) -> str:
        lines = [self.manifest["title"], *(f"- {sentence}" for sentence in self.manifest["findings"])]
        ending = f"Report: {self.path / 'report.html'}" if self.path else f"Tables: {', '.join(self.tables)}"
        return "\n".join([*lines, ending])

    def _repr_html_(self) -> str:
        findings = "".join(f"<li>{escape(sentence)}</li>" for sentence in self.manifest["findings"])
        tables = "".join(
            f"<details><summary><code>{name}</code>, {len(table):,} rows</summary>"
            f"{table.to_html(max_rows=10, max_cols=12, index=False)}</details>"
            for name, table in self.tables.items()
        )
        return f"<p><b>{escape(self.manifest['title'])}</b></p><ul>{findings}</ul>{tables}"


ResultsLike: TypeAlias = Results | str | os.PathLike[str]


def open_results(path: ResultsLike) -> Results:
    """Read a results folder.

    Examples
    --------
    >>> open_results("results").tables["associations"]  # doctest: +SKIP
    """
    if isinstance(path, Results):
        return path
    folder = Path(path)
    manifest = read_manifest(folder)
    if manifest is None:
        raise InputError(f"{folder} is not a results folder: it has no {MANIFEST} of {PRODUCT}.")
    if manifest["status"] != "complete":
        raise InputError(f"The results in {folder} are unfinished. Give the same command again to complete them.")
    for name in manifest["files"]:
        if not name.startswith(("figures/", "report.html")) and not (folder / name).exists():
            raise InputError(f"{folder / name} is missing. Give the same command again to restore it.")
    samples, cells = (
        export.read_anndata(folder / name) if name in manifest["files"] else None
        for name in ("samples.zarr", "cells.zarr")
    )
    tables = {
        name: export.read_csv(folder / "tables" / f"{name}.csv", kinds) for name, kinds in manifest["tables"].items()
    }
    model = load_arrays(folder / "model.npz") if "model.npz" in manifest["files"] else {}
    return Results(manifest, samples, cells, tables, model, folder)


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """None when the folder holds no results of ours."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    if not isinstance(manifest, dict) or manifest.get("product") != PRODUCT:
        return None
    if manifest["format_version"] > schema.RESULTS_FORMAT:
        raise InputError(
            f"The results in {folder} have format version {manifest['format_version']}, and this "
            f"{PRODUCT} reads up to {schema.RESULTS_FORMAT}. Upgrade it."
        )
    if any(Path(name).is_absolute() or not Path(name).parts or ".." in Path(name).parts for name in manifest["files"]):
        raise InputError(f"{folder / MANIFEST} is damaged: it lists files outside its folder.")
    return manifest


def write_data(results: Results, folder: Path) -> dict[str, dict[str, str]]:
    """Write all but the manifest and the report. Returns the column kinds of the tables to read back."""
    for name, adata in (("samples.zarr", results.samples), ("cells.zarr", results.cells)):
        if adata is not None:
            export.write_anndata(adata, folder / name)
    if results.model:
        save_arrays(folder / "model.npz", results.model)
    (folder / "tables").mkdir()
    for name, table in results.tables.items():
        export.write_csv(table, folder / "tables" / f"{name}.csv")
    derived = ("samples", "distances")
    return {name: export.column_kinds(table) for name, table in results.tables.items() if name not in derived}


def _sample_tables(samples: AnnData | None) -> dict[str, pd.DataFrame]:
    if samples is None:
        return {}
    frames = {"samples": samples.obs.reset_index(drop=True)}
    if schema.DISTANCES in samples.obsp and samples.n_obs <= MAX_DISTANCE_TABLE:
        frames["distances"] = pd.DataFrame(samples.obsp[schema.DISTANCES], columns=samples.obs_names, copy=False)
    for frame in frames.values():
        frame.insert(0, schema.SAMPLE, samples.obs_names, allow_duplicates=True)
    return frames
