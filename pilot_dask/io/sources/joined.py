"""Several inputs as one atlas: their cells one after another, their features matched."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from scipy import sparse

from pilot_dask.engine import Blocks
from pilot_dask.engine.block import as_block
from pilot_dask.errors import InputError, listing
from pilot_dask.io import vocabulary
from pilot_dask.io.digest import digest
from pilot_dask.io.scale import verdicts
from pilot_dask.io.sources.alignment import N_INPUTS, Alignment, align
from pilot_dask.io.sources.base import EVERY, SPATIAL, VALUES_PER_PEEK, MatrixInfo, Scale, Source
from pilot_dask.io.sources.namesakes import Namesakes, find_namesakes
from pilot_dask.io.streaming import Streamer
from pilot_dask.labels import as_labels
from pilot_dask.schema import SAMPLE

INPUT = "input"


class JoinedSource(Source):
    """Cells of an input without the column `sample_key` get the input's name there.

    It has the matrices that all inputs have. Whatever else an input holds is an extra, under `uns/inputs`.
    """

    def __init__(
        self, parts: Mapping[str, Source], sample_key: str | None, inner: bool = False, location: str | None = None
    ) -> None:
        lacking = [name for name, part in parts.items() if "X" not in part.matrices]
        if 0 < len(lacking) < len(parts):
            raise InputError(f"The inputs {listing(lacking)} have no X, so they cannot be joined to the others.")
        self.parts = dict(parts)
        self.location = location
        self.n_cells = sum(part.n_cells for part in parts.values())
        self._inner = inner
        self._alignments: dict[str, Alignment] = {}

        self._key = sample_key or SAMPLE
        self.sample_key = self._key if all(part.sample_key for part in parts.values()) else None
        columns = [name for part in parts.values() for name in part.columns]
        # The columns in which an input that lacks them gives its name.
        self._named = {self._key, INPUT} if self._key in columns else {self._key}
        self.columns = list(dict.fromkeys([self._key, *columns, *sorted(self._named)]))

        first, *others = parts.values()
        everywhere = [name for name in first.matrices if all(name in part.matrices for part in others)]
        self.matrices = {name: info for name in everywhere if (info := self._describe(name))}

    @property
    def inputs(self) -> Mapping[str, Source]:
        return {name: part for name, part in self.parts.items() if part.n_cells}

    @cached_property
    def scales(self) -> Mapping[str, Scale]:  # type: ignore[override]
        first, *others = (part.scales for part in self.parts.values())
        return {name: scale for name, scale in first.items() if all(each.get(name) == scale for each in others)}

    @cached_property
    def notes(self) -> Sequence[str]:  # type: ignore[override]
        notes = list(dict.fromkeys(note for part in self.parts.values() for note in part.notes))
        if len(self.parts) > 1:
            notes += [*self._notes_on_ids(), *self._notes_on_features(), *self._notes_on_other_matrices()]
        return notes

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        pieces: list[pd.Series | int] = []
        for label, part in self.parts.items():
            if name in part.columns:
                pieces.append(self._told_apart(part.column(name), name, label))
            elif name in self._named:
                pieces.append(pd.Series(pd.Categorical.from_codes(np.zeros(part.n_cells, np.int8), [label])))
            else:
                pieces.append(part.n_cells)
        return _stack_columns(pieces).iloc[rows].reset_index(drop=True).rename(name)

    def cell_names(self) -> pd.Index:
        own = [part.cell_names() for part in self.parts.values()]
        names = own[0].append(own[1:])
        if names.is_unique:
            return names
        prefixed = [f"{label}_{name}" for label, each in zip(self.parts, own) for name in each]
        return pd.Index(prefixed, dtype=object, name=names.name)

    def features(self, matrix: str) -> pd.DataFrame:
        return self._aligned(matrix).table

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        info = self.matrices[matrix]
        own = [
            part.blocks(matrix, chunk_rows).map(_move_columns, places, info).map(as_block)
            for part, places in self._placed(matrix)
        ]
        offsets = np.concatenate([[0], *(np.diff(each.offsets) for each in own)]).cumsum()
        return Blocks([step for each in own for step in each.steps], offsets, info.n_features, info.is_sparse)

    def peek(self, matrix: str) -> np.ndarray:
        return np.concatenate([part.peek(matrix)[:VALUES_PER_PEEK] for part in self.parts.values()])

    @property
    def fingerprint(self) -> str:
        return digest([list(self.parts), [part.fingerprint for part in self.parts.values()]])

    def version(self, matrix: str) -> str | None:
        versions = [(part.version(matrix), places) for part, places in self._placed(matrix)]
        return digest(versions) if all(version for version, _ in versions) else None

    def stream(self, matrix: str, streamer: Streamer) -> Iterator[Any]:
        for part, places in self._placed(matrix):
            for block in part.stream(matrix, streamer):
                yield _move_columns(block, places, self.matrices[matrix])

    def extras(self, streamer: Streamer) -> Iterator[tuple[str, Any]]:
        for label, part in self.parts.items():
            home = f"uns/inputs/{quote(label, safe=' ')}/" if len(self.parts) > 1 else ""
            given = set()
            for name, value in part.extras(streamer):
                given.add(name)
                yield f"{home}{name}", value
            unjoined = part.matrices.keys() - self.matrices.keys()
            for name in unjoined - given:
                yield f"{home}{name}", part.streamed(name, streamer)
            if "raw/X" in unjoined:
                yield f"{home}raw/var", part.features("raw/X")

    @cached_property
    def _namesakes(self) -> dict[str, Namesakes]:
        columns = [name for name in self.columns if self._names_people(name)]
        return {name: found for name in columns if (found := find_namesakes(self.parts, name)).ids}

    def _names_people(self, column: str) -> bool:
        return column == self._key or vocabulary.fits(column, vocabulary.SUBJECT, vocabulary.SPECIMEN)

    def _told_apart(self, values: pd.Series, column: str, label: str) -> pd.Series:
        """One input's column, with the input's name before each id that another study gave to someone else."""
        namesakes = self._namesakes.get(column) if self._names_people(column) else None
        if namesakes is None or namesakes.told_apart_by is None:
            return values
        return pd.Series(as_labels(values).rename_categories({name: f"{label}_{name}" for name in namesakes.ids}))

    def _notes_on_ids(self) -> Iterator[str]:
        for column, namesakes in self._namesakes.items():
            fact = f"Several inputs have the ids {listing(namesakes.ids)} in {column!r}"
            if namesakes.told_apart_by:
                yield (
                    f"{fact}, but not the same {namesakes.told_apart_by} for them. They are taken as different "
                    "people, and each such id now starts with its input's name."
                )
            else:
                way_out = f"add --split-by {INPUT}" if column == self._key else "rename them"
                yield f"{fact}, and each id is taken as one. If they are different, {way_out}."

    def _notes_on_features(self) -> Iterator[str]:
        if "X" not in self.matrices:
            return
        if n_partial := int((self.features("X")[N_INPUTS] < len(self.parts)).sum()):
            filler = "NaN" if np.isnan(_filler(self.matrices["X"])) else "0"
            yield (
                f"{n_partial:,} features are not in every input, and are {filler} where absent. "
                "`convert --inner` drops them."
            )
        if guessed := self._aligned("X").guessed:
            yield f"Several features are named {listing(guessed, 3)}. With no ids to go by, they are matched in order."
        found = verdicts(self, "X")
        counted = [name for name, verdict in found.items() if verdict.is_counts]
        if 0 < len(counted) < len(found):
            yield f"X holds counts in {listing(counted)} but not in the other inputs, so they are not comparable."

    def _notes_on_other_matrices(self) -> Iterator[str]:
        dense = [name for name, info in self.matrices.items() if not info.is_sparse]
        if embeddings := [name for name in dense if name.startswith("obsm/") and name != SPATIAL]:
            yield f"Joined {listing(embeddings)} as stored. An embedding made for each input alone is not comparable."
        if apart := {name for part in self.parts.values() for name in part.matrices} - self.matrices.keys():
            yield f"{listing(sorted(apart))} could not be joined across all inputs; `convert` keeps them in uns."

    def _aligned(self, matrix: str) -> Alignment:
        # Layers have the features of X.
        owner = "raw/X" if matrix == "raw/X" else "X"
        if owner not in self._alignments:
            tables = {label: part.features(owner) for label, part in self.parts.items()}
            self._alignments[owner] = align(tables, self._inner)
        return self._alignments[owner]

    def _placed(self, matrix: str) -> list[tuple[Source, np.ndarray]]:
        """Each input, with the places of its columns among the joined ones."""
        if matrix.startswith("obsm/"):
            return [(part, np.arange(part.matrices[matrix].n_features)) for part in self.parts.values()]
        return list(zip(self.parts.values(), self._aligned(matrix).places))

    def _describe(self, matrix: str) -> MatrixInfo | None:
        infos = [part.matrices[matrix] for part in self.parts.values()]
        widths = {info.n_features for info in infos} if matrix.startswith("obsm/") else {len(self.features(matrix))}
        if len(widths) > 1:
            return None
        dtype = reduce(np.promote_types, (info.dtype for info in infos))
        return MatrixInfo(widths.pop(), any(info.is_sparse for info in infos), dtype)


def _filler(info: MatrixInfo) -> float:
    """A gene that was not listed was not counted, but a measurement that was not made is unknown."""
    return np.nan if not info.is_sparse and info.dtype.kind == "f" else 0


def _move_columns(block: Any, places: np.ndarray, info: MatrixInfo) -> Any:
    if info.is_sparse:
        block = sparse.csr_matrix(block)
    if np.array_equal(places, np.arange(info.n_features)):
        return block.astype(info.dtype, copy=False)
    kept = block[:, places >= 0]
    targets = places[places >= 0]
    shape = block.shape[0], info.n_features
    if info.is_sparse:
        return sparse.csr_matrix((kept.data, targets[kept.indices], kept.indptr), shape, info.dtype).sorted_indices()
    moved = np.full(shape, _filler(info), info.dtype)
    moved[:, targets] = kept
    return moved


def _stack_columns(pieces: list[pd.Series | int]) -> pd.Series:
    """A number stands for that many missing values."""
    present = _of_one_kind([piece for piece in pieces if isinstance(piece, pd.Series)])
    blank = present[0].iloc[:0].reset_index(drop=True)
    if blank.dtype == bool:
        blank = blank.astype("boolean")
    filled = iter(present)
    whole = [blank.reindex(range(piece)) if isinstance(piece, int) else next(filled) for piece in pieces]
    return pd.concat(whole, ignore_index=True)


def _of_one_kind(pieces: list[pd.Series]) -> list[pd.Series]:
    """Pieces of different kinds meet as text."""
    are_numbers = all(piece.dtype.kind in "iuf" for piece in pieces)
    if are_numbers or all(piece.dtype == pieces[0].dtype for piece in pieces):
        return pieces
    labelled = [as_labels(piece) for piece in pieces]
    levels = as_labels([level for labels in labelled for level in labels.categories]).categories
    return [pd.Series(labels.set_categories(levels)) for labels in labelled]
