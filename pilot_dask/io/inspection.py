"""A first look at an atlas, ending in a command that analyses it."""

import shlex
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io.atlas import Atlas, AtlasLike, open_atlas
from pilot_dask.io.guess import FEWEST_SAMPLES, Column, Guess
from pilot_dask.io.sources.base import Source
from pilot_dask.io.tables.grid import TABLE_SUFFIXES
from pilot_dask.io.tables.matrices import read_counts
from pilot_dask.options import MAX_SAMPLES, flag

LEVELS_WIDTH = 72


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `inspect_atlas` found. `options` are keywords for `run`; they and `command` are None if none would work."""

    location: str
    n_cells: int
    matrices: pd.DataFrame
    columns: pd.DataFrame
    options: dict[str, Any] | None
    notes: list[str]

    @property
    def command(self) -> str | None:
        return None if self.options is None else _command(self.location, self.options)

    def __repr__(self) -> str:
        is_embedding, is_constant = self.matrices.index.str.startswith("obsm/"), self.columns["per_sample"]
        matrices = self.matrices["features"].map("{:,} features".format) + ", " + self.matrices["storage"]
        sections = {
            "Matrices and layers": matrices[~is_embedding],
            "Embeddings": matrices[is_embedding].rename(lambda name: name.removeprefix("obsm/")),
            "Columns that are constant within a sample (with samples at each level)": self.columns["values"][
                is_constant
            ],
            "Columns of cells (with cells at each level)": self.columns["values"][~is_constant],
        }
        parts = [f"{self.location}: {self.n_cells:,} cells"]
        for title, entries in sections.items():
            names = [_printable(name) for name in entries.index]
            lines = [f"  {name:{max(map(len, names))}}  {_printable(text)}" for name, text in zip(names, entries)]
            parts.append("\n".join([title, *(lines or ["  none"])]))
        parts += ["\n".join(self.notes)] * bool(self.notes)
        parts += [f"To analyse it (check the guesses first):\n  {self.command}"] * bool(self.command)
        return "\n\n".join(parts)


def inspect_atlas(atlas: AtlasLike, **options: Any) -> Inspection:
    """Describe an atlas, and guess how to run it. Reads no matrix.

    Parameters
    ----------
    atlas
        What `open_atlas` gives, or takes.
    **options
        Those of `open_atlas`. A `sample_key` or `cell_type_key` replaces the guess.

    Examples
    --------
    >>> found = inspect_atlas("atlas.h5ad")  # doctest: +SKIP
    >>> run("atlas.h5ad", **found.options)  # doctest: +SKIP
    """
    opened = open_atlas(atlas, **options)
    source, guess = opened.source, Guess(opened)
    location = (source.location or "ATLAS") if not isinstance(atlas, str) else atlas
    matrices = pd.DataFrame(
        [
            (info.n_features, f"{'sparse' if info.is_sparse else 'dense'} {info.dtype}")
            for info in source.matrices.values()
        ],
        pd.Index(list(source.matrices), dtype=object),
        ["features", "storage"],
        dtype=object,
    )
    columns = pd.DataFrame(
        [
            (column.n_values, column.n_missing, name in guess.per_sample, _values(column, guess.per_sample.get(name)))
            for name, column in guess.columns.items()
        ],
        pd.Index(source.columns, dtype=object),
        ["n_values", "n_missing", "per_sample", "values"],
    ).astype({"per_sample": bool})
    found: dict[str, Any] | None = guess.options()
    notes = _notes(guess)
    if guess.sample_key is None and _is_count_table(source):
        found, notes = {"cost": "uniform"}, ["Its rows are taken as samples, and its values as counts of cells."]
    return Inspection(location, source.n_cells, matrices, columns, found, notes)


def missing_sample_key(atlas: Atlas) -> InputError:
    guess = Guess(atlas)
    if guess.sample_key is None:
        return InputError(
            "--sample-key is missing, and no cell column looks like a sample's name. "
            f"The columns are: {listing(atlas.source.columns, 20) or 'none'}."
        )
    likely = ", ".join(f"{name!r} ({guess.columns[name].n_values:,} values)" for name in guess.sample_keys[:4])
    options = guess.options()
    line = f" For example:\n  {_command(atlas.source.location, options)}" if options and atlas.source.location else ""
    return InputError(f"--sample-key is missing: name the cell column of sample ids. Likely: {likely}.{line}")


def _command(location: str, options: dict[str, Any]) -> str:
    given = [word for name, value in options.items() for word in (flag(name), str(value))]
    return shlex.join(["pilot-dask", "run", location, *given, "-o", "results"])


def _notes(guess: Guess) -> list[str]:
    key = guess.sample_key
    if key is None:
        return [
            f"No column looks like the ids of {FEWEST_SAMPLES} or more samples. Name one with --sample-key or, if this "
            "is one sample of several, join them: pilot-dask convert INPUT... -o atlas.zarr"
        ]
    notes = [f"Samples: {guess.columns[key].n_values:,} in {key!r}."]
    if others := [name for name in guess.sample_keys if name not in (key, guess.subject_key)]:
        notes[0] += f" {listing(others, 3)} could serve instead."
    if guess.subject_key:
        notes.append(f"Some samples share a {guess.subject_key!r}, so the tests should respect it.")
    if not guess.has_features:
        way_out = "every two cell types cost the same" if guess.cell_type_key else "without cell types, nothing can run"
        notes.append(f"There is no X and no embedding: {way_out}.")
    elif not guess.cell_type_key:
        notes.append("No column tells cell types apart, so -k finds states by clustering.")
    condition = guess.condition_key
    if condition is None:
        notes.append("No condition is evident. Every column that is constant within a sample is tested anyway.")
    elif condition not in guess.per_sample:
        notes.append(f"{condition!r} varies within samples, so each is split by it.")
    elif guess.control_of(condition) is None:
        notes.append(f"No level of {condition!r} is evidently the control: add --control or --condition-order.")
    return notes


def _values(column: Column, by_sample: pd.Series | None) -> str:
    n_missing = column.n_missing if by_sample is None else int(by_sample.isna().sum())
    gaps = f"; missing in {n_missing:,}" * bool(n_missing)
    if column.span and (column.is_fractional or column.n_values > 20):
        return f"{column.n_values:,} values from {column.span[0]:.6g} to {column.span[1]:.6g}{gaps}"
    if column.labels is None:
        return f"{column.n_values:,} values{gaps}"
    counts = (pd.Series(column.labels) if by_sample is None else by_sample).value_counts(sort=False)
    levels = pd.Series([f"{level} ({count:,})" for level, count in counts[:LEVELS_WIDTH].items()], dtype=object)
    shown = levels[((levels.str.len() + 2).cumsum() <= LEVELS_WIDTH) | (levels.index == 0)]
    rest = ", ..." * (len(shown) < len(counts))
    return f"{len(counts):,} level{'s' * (len(counts) != 1)}: {', '.join(shown)}{rest}{gaps}"


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


def _is_count_table(source: Source) -> bool:
    if not str(source.location).lower().endswith(TABLE_SUFFIXES) or source.n_cells > MAX_SAMPLES:
        return False
    try:
        read_counts(str(source.location))
    except InputError:
        return False
    return True
