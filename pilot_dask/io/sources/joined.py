"""Several inputs as one atlas: their cells one after another, their features matched by name."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique
from scipy import sparse

from pilot_dask.engine import Blocks
from pilot_dask.engine.block import as_block
from pilot_dask.errors import InputError, listing
from pilot_dask.io.digest import digest
from pilot_dask.io.sources.base import EVERY, MatrixInfo, Source
from pilot_dask.io.streaming import Streamer
from pilot_dask.labels import as_labels
from pilot_dask.schema import SAMPLE

INPUT, N_INPUTS = "input", "n_inputs"
# Where an input keeps its genes' other names: Ensembl ids beside symbols, or the reverse.
OTHER_NAMES = ("feature_name", "gene_symbols", "gene_symbol", "gene_name", "symbol", "gene_ids", "gene_id")
log = logging.getLogger("pilot_dask")


@dataclass(frozen=True)
class Alignment:
    """The joined features, and for each input where its own are among them, or -1."""

    table: pd.DataFrame
    places: list[np.ndarray]


class JoinedSource(Source):
    """Cells of an input without the column `sample_key` get the input's name there.

    It has the matrices that all inputs have. Whatever else an input holds is an extra, under `uns/inputs`.
    """

    def __init__(
        self, parts: Mapping[str, Source], sample_key: str | None, inner: bool = False, location: str | None = None
    ) -> None:
        self.names, self.parts, self.location = list(parts), list(parts.values()), location
        self.n_cells, self._key = sum(part.n_cells for part in self.parts), sample_key or SAMPLE
        self.sample_key = self._key if all(part.sample_key for part in self.parts) else None
        self.notes = list(dict.fromkeys(note for part in self.parts for note in part.notes))
        columns = [name for part in self.parts for name in part.columns]
        self._named = {self._key, INPUT} if self._key in columns else {self._key}
        self.columns = list(dict.fromkeys([self._key, *columns, *sorted(self._named)]))
        self._alignment = cache(lambda table: _align(self.names, [part.features(table) for part in self.parts], inner))
        everywhere = [name for name in self.parts[0].matrices if all(name in part.matrices for part in self.parts)]
        self.matrices = {name: info for name in everywhere if (info := self._describe(name))}
        self._unsaid = self._caveats()
        lacking = [name for name, part in parts.items() if "X" not in part.matrices]
        if 0 < len(lacking) < len(parts):
            raise InputError(f"The inputs {listing(lacking)} have no X, so they cannot be joined to the others.")

    @property
    def inputs(self) -> Mapping[str, Source]:
        return {name: part for name, part in zip(self.names, self.parts) if part.n_cells}

    def column(self, name: str, rows: slice = EVERY) -> pd.Series:
        pieces: list[pd.Series | int] = []
        for label, part in zip(self.names, self.parts):
            if name in part.columns:
                pieces.append(part.column(name))
            elif name in self._named:
                pieces.append(pd.Series(pd.Categorical.from_codes(np.zeros(part.n_cells, np.int8), [label])))
            else:
                pieces.append(part.n_cells)
        return _stack_columns(pieces).iloc[rows].reset_index(drop=True).rename(name)

    def cell_names(self) -> pd.Index:
        own = [part.cell_names() for part in self.parts]
        names = own[0].append(own[1:])
        if names.is_unique:
            return names
        prefixed = [f"{label}_{name}" for label, each in zip(self.names, own) for name in each]
        return pd.Index(prefixed, dtype=object, name=names.name)

    def features(self, matrix: str) -> pd.DataFrame:
        return self._aligned(matrix).table

    def blocks(self, matrix: str, chunk_rows: int | None = None) -> Blocks:
        info = self.matrices[matrix]
        own = [
            part.blocks(matrix, chunk_rows).map(_move_columns, places, info).map(as_block)
            for part, places in zip(self.parts, self._places(matrix))
        ]
        offsets = np.concatenate([[0], *(np.diff(each.offsets) for each in own)]).cumsum()
        return Blocks([step for each in own for step in each.steps], offsets, info.n_features, info.is_sparse)

    def peek(self, matrix: str) -> np.ndarray:
        return np.concatenate([part.peek(matrix)[:10_000] for part in self.parts])

    @property
    def fingerprint(self) -> str:
        return digest([self.names, [part.fingerprint for part in self.parts]])

    def version(self, matrix: str) -> str:
        return digest([part.version(matrix) for part in self.parts])

    def stream(self, matrix: str, streamer: Streamer) -> Iterator[Any]:
        for part, places in zip(self.parts, self._places(matrix)):
            yield from (_move_columns(block, places, self.matrices[matrix]) for block in part.stream(matrix, streamer))

    def extras(self, streamer: Streamer) -> Iterator[tuple[str, Any]]:
        for label, part in zip(self.names, self.parts):
            home = f"uns/inputs/{quote(label, safe=' ')}/" if len(self.parts) > 1 else ""
            extras = set()
            for name, value in part.extras(streamer):
                extras.add(name)
                yield f"{home}{name}", value
            for name in part.matrices.keys() - self.matrices.keys() - extras:
                yield f"{home}{name}", part.streamed(name, streamer)
            if "raw/X" in part.matrices.keys() - self.matrices.keys():
                yield f"{home}raw/var", part.features("raw/X")

    def _caveats(self) -> Iterator[str]:
        """What may make the joined atlas mislead."""
        if "X" in self.matrices and len(self.parts) > 1:
            if n_partial := int((self.features("X")[N_INPUTS] < len(self.parts)).sum()):
                filler = "NaN" if _filler(self.matrices["X"]) else "0"
                yield f"{n_partial:,} features are not in every input, and {filler} where absent. --inner drops them."
            counted = [name for name, part in zip(self.names, self.parts) if part.holds_counts("X")]
            if 0 < len(counted) < len(self.parts):
                yield f"X holds counts in {listing(counted)} but not in the other inputs, so they are not comparable."
        is_dense = {name: not info.is_sparse for name, info in self.matrices.items()}
        if embeddings := [
            name for name in self.matrices if name.startswith("obsm/") and is_dense[name] and name != "obsm/spatial"
        ]:
            yield f"Joined {listing(embeddings)} as stored. An embedding made for each input alone is not comparable."
        if apart := {name for part in self.parts for name in part.matrices} - self.matrices.keys():
            yield f"{listing(sorted(apart))} could not be joined across all inputs; see uns['inputs']."

    def _aligned(self, matrix: str) -> Alignment:
        return self._alignment("raw/X" if matrix == "raw/X" else "X")

    def _places(self, matrix: str) -> Sequence[np.ndarray]:
        # Said once, when the first matrix is read.
        for caveat in self._unsaid:
            log.warning(caveat)
        if matrix.startswith("obsm/"):
            return [np.arange(part.matrices[matrix].n_features) for part in self.parts]
        return self._aligned(matrix).places

    def _describe(self, matrix: str) -> MatrixInfo | None:
        infos = [part.matrices[matrix] for part in self.parts]
        widths = {info.n_features for info in infos} if matrix.startswith("obsm/") else {len(self.features(matrix))}
        if len(widths) > 1:
            return None
        dtype = reduce(np.promote_types, (info.dtype for info in infos))
        return MatrixInfo(widths.pop(), any(info.is_sparse for info in infos), dtype)


def _align(labels: list[str], tables: list[pd.DataFrame], inner: bool) -> Alignment:
    named: list[pd.DataFrame] = []
    for label, table in zip(labels, tables):
        names = table.index
        if named:
            spellings = [names, *(table[key] for key in OTHER_NAMES if key in table)]
            names = max(spellings, key=lambda spelling: spelling.isin(named[0].index).sum())
            if len(names) and not names.isin(named[0].index).any():
                raise InputError(
                    f"{labels[0]!r} and {label!r} have no feature in common: one has {listing(named[0].index, 3)}, "
                    f"the other {listing(table.index, 3)}. Name them alike."
                )
        index = make_index_unique(pd.Index(list(map(str, names)), dtype=object, name=tables[0].index.name))
        named.append(table.set_axis(index))
    stacked = pd.concat(named)
    n_inputs = stacked.groupby(level=0, sort=False).size()
    first = stacked.groupby(level=0, sort=False).first() if stacked.shape[1] else n_inputs.to_frame()[[]]
    table = first.infer_objects().assign(**{N_INPUTS: n_inputs}) if len(named) > 1 else named[0]
    table = table[n_inputs == len(named)] if inner else table
    if inner and not len(table):
        raise InputError("No feature is in every input. Leave out --inner.")
    return Alignment(table, [table.index.get_indexer(each.index) for each in named])


def _filler(info: MatrixInfo) -> float:
    """A gene that was not listed was not counted, but a measurement that was not made is unknown."""
    return np.nan if not info.is_sparse and info.dtype.kind == "f" else 0


def _move_columns(block: Any, places: np.ndarray, info: MatrixInfo) -> Any:
    block = sparse.csr_matrix(block) if info.is_sparse else block
    if np.array_equal(places, np.arange(info.n_features)):
        return block.astype(info.dtype, copy=False)
    block, places, shape = block[:, places >= 0], places[places >= 0], (block.shape[0], info.n_features)
    if info.is_sparse:
        return sparse.csr_matrix((block.data, places[block.indices], block.indptr), shape, info.dtype).sorted_indices()
    moved = np.full(shape, _filler(info), info.dtype)
    moved[:, places] = block
    return moved


def _stack_columns(pieces: list[pd.Series | int]) -> pd.Series:
    """A number stands for that many missing values. Pieces of different kinds meet as text."""
    present = [piece for piece in pieces if isinstance(piece, pd.Series)]
    is_numeric = all(piece.dtype.kind in "iuf" for piece in present)
    if not is_numeric and any(piece.dtype != present[0].dtype for piece in present):
        present = [pd.Series(as_labels(piece)) for piece in present]
        levels = as_labels([level for piece in present for level in piece.cat.categories])
        present = [piece.cat.set_categories(levels.categories) for piece in present]
    blank, filled = present[0].iloc[:0].reset_index(drop=True), iter(present)
    blank = blank.astype("boolean") if blank.dtype == bool else blank
    whole = [blank.reindex(range(piece)) if isinstance(piece, int) else next(filled) for piece in pieces]
    return pd.concat(whole, ignore_index=True)
