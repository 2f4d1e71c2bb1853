"""A first look at an atlas, ending in a command that analyses it."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io.atlas import Atlas, AtlasLike, open_atlas
from pilot_dask.io.guess import FEWEST_SAMPLES, Column, Guess
from pilot_dask.io.sources.base import Source
from pilot_dask.io.tables.grid import TABLE_SUFFIXES
from pilot_dask.io.tables.matrices import read_counts
from pilot_dask.options import MAX_SAMPLES, AtlasOptions, flag, with_keywords

LEVELS_WIDTH = 72
# A column of more whole numbers than this is shown by its range.
MAX_SHOWN_NUMBERS = 20


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `inspect_atlas` found. `options` are keywords for `run`; they and `command` are None if none would work."""

    location: str
    n_cells: int
    matrices: pd.DataFrame
    columns: pd.DataFrame
    options: dict[str, Any] | None
    notes: list[str]
    _atlas: Atlas | None = None

    @property
    def command(self) -> str | None:
        return None if self.options is None else _command(self.location, self.options)

    @cached_property
    def scale(self) -> str | None:
        """What the expression matrix holds, in a sentence. Only this reads values, those of a few hundred cells."""
        try:
            expression = self._atlas.expression() if self._atlas else None
        except InputError as error:
            return str(error)
        return expression.sentence if expression else None

    def __repr__(self) -> str:
        matrices = self.matrices["features"].map("{:,} features".format) + ", " + self.matrices["storage"]
        is_embedding = matrices.index.str.startswith("obsm/")
        values = self.columns["values"]
        is_constant = self.columns["per_sample"]
        parts = [
            f"{self.location}: {self.n_cells:,} cells",
            _section("Matrices and layers", matrices[~is_embedding]),
            _section("Embeddings", matrices[is_embedding].rename(lambda name: name.removeprefix("obsm/"))),
            _section("Columns that are constant within a sample (with samples at each level)", values[is_constant]),
            _section("Columns of cells (with cells at each level)", values[~is_constant]),
            "\n".join(filter(None, [self.scale, *self.notes])),
        ]
        if self.command:
            parts.append(f"To analyse it (check the guesses first):\n  {self.command}")
        return "\n\n".join(parts)


@with_keywords
def inspect_atlas(atlas: AtlasLike, *, options: AtlasOptions) -> Inspection:
    """Describe an atlas, and guess how to run it. An option that is given replaces its guess.

    Parameters
    ----------
    atlas
        What `open_atlas` gives, or takes.

    Examples
    --------
    >>> found = inspect_atlas("atlas.zarr")
    >>> found.options["sample_key"], found.options["cell_type_key"]
    ('sample', 'cell_type')
    """
    opened = open_atlas(atlas, **options.changed())
    source = opened.source
    guess = Guess(opened)
    location = atlas if isinstance(atlas, str) else source.location or "ATLAS"
    described = location, source.n_cells, _matrix_table(source), _column_table(guess)
    if guess.sample_key is None and _is_count_table(source):
        return Inspection(*described, {}, ["Its rows are taken as samples, and its values as counts of cells."])
    return Inspection(*described, guess.options(), [*source.notes, *_notes(guess)], opened)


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


def _matrix_table(source: Source) -> pd.DataFrame:
    rows = [
        (info.n_features, f"{'sparse' if info.is_sparse else 'dense'} {info.dtype}")
        for info in source.matrices.values()
    ]
    return pd.DataFrame(rows, pd.Index(list(source.matrices), dtype=object), ["features", "storage"], dtype=object)


def _column_table(guess: Guess) -> pd.DataFrame:
    rows = [
        (column.n_values, column.n_missing, name in guess.per_sample, _values(column, guess.per_sample.get(name)))
        for name, column in guess.columns.items()
    ]
    names = pd.Index(list(guess.columns), dtype=object)
    return pd.DataFrame(rows, names, ["n_values", "n_missing", "per_sample", "values"]).astype({"per_sample": bool})


def _section(title: str, entries: pd.Series) -> str:
    names = [_printable(name) for name in entries.index]
    width = max(map(len, names), default=0)
    lines = [f"  {name:{width}}  {_printable(text)}" for name, text in zip(names, entries)]
    return "\n".join([title, *(lines or ["  none"])])


def _command(location: str, options: dict[str, Any]) -> str:
    given = [word for name, value in options.items() for word in _as_flags(name, value)]
    return shlex.join(["pilot-dask", "run", location, *given, "-o", "results"])


def _as_flags(name: str, value: Any) -> list[str]:
    if value is False:
        return [flag(f"no_{name}")]
    if name in ("subset", "exclude"):
        return [word for rule in value for word in (flag(name), rule)]
    if isinstance(value, tuple):
        return [flag(name), ",".join(f'"{each}"' if "," in each else each for each in value)]
    return [flag(name), str(value)]


def _notes(guess: Guess) -> list[str]:
    key = guess.sample_key
    if key is None:
        return [
            f"No column looks like the ids of {FEWEST_SAMPLES} or more samples. Name one with --sample-key or, if this "
            "is one sample of several, give the folder that holds them all."
        ]
    notes = [f"Samples: {guess.columns[key].n_values:,} in {key!r}."]
    if others := [name for name in guess.sample_keys if name not in (key, guess.subject_key)]:
        notes[0] += f" {listing(others, 3)} could serve instead."
    if guess.subject_key:
        notes.append(f"Some samples share a {guess.subject_key!r}, so the tests should respect it.")
    notes += filter(None, [_note_on_states(guess), _note_on_space(guess), _note_on_condition(guess)])
    if guess.survival_keys:
        time, event = guess.survival_keys
        line = shlex.join(["pilot-dask", "survival", "results", "--time-key", time, "--event-key", event])
        notes.append(f"For survival, after the run: {line}")
    return notes


def _note_on_states(guess: Guess) -> str | None:
    key = guess.cell_type_key
    if not guess.has_features:
        way_out = "samples are compared by their proportions" if key else "without cell types, nothing can run"
        return f"There is no X and no embedding: {way_out}."
    if key is None:
        return "No column tells cell types apart, so states are found by clustering. -k sets their number."
    if guess.columns[key].n_values == 1:
        return f"All cells have one {key!r}, so samples are compared within it. To divide it, give -k instead."
    return None


def _note_on_space(guess: Guess) -> str | None:
    if guess.spatial is None:
        return None
    images = f", and {guess.image_key!r} parts the samples into images" if guess.image_key else ""
    return f"The cells have positions in {guess.spatial!r}{images}."


def _note_on_condition(guess: Guess) -> str | None:
    condition = guess.condition_key
    if condition is None:
        return "No condition is evident. Every column that is constant within a sample is tested anyway."
    if condition not in guess.per_sample:
        return f"{condition!r} varies within samples, so each is split by it."
    if guess.control_of(condition) is None:
        return f"No level of {condition!r} is evidently the control: add --control or --condition-order."
    return None


def _values(column: Column, by_sample: pd.Series | None) -> str:
    n_missing = column.n_missing if by_sample is None else int(by_sample.isna().sum())
    gaps = f"; missing in {n_missing:,}" if n_missing else ""
    if column.span and (column.is_fractional or column.n_values > MAX_SHOWN_NUMBERS):
        return f"{column.n_values:,} values from {column.span[0]:.6g} to {column.span[1]:.6g}{gaps}"
    if column.labels is None:
        return f"{column.n_values:,} values{gaps}"
    counts = (pd.Series(column.labels) if by_sample is None else by_sample).value_counts(sort=False)
    shown: list[str] = []
    for level, count in counts.items():
        entry = f"{level} ({count:,})"
        if shown and len(", ".join([*shown, entry])) > LEVELS_WIDTH:
            shown.append("...")
            break
        shown.append(entry)
    return f"{len(counts):,} {'level' if len(counts) == 1 else 'levels'}: {', '.join(shown)}{gaps}"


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
