"""Matching the features of several inputs: by id where both sides have one, else by name."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from pilot_dask.errors import InputError, listing
from pilot_dask.io.vocabulary import fits

N_INPUTS = "n_inputs"
ID_COLUMNS = (r"(ensembl_)?(gene|feature)_?ids?|ensembl(_?ids?)?|ensg|accession",)
SYMBOL_COLUMNS = (r"(gene|feature)_?(names?|symbols?)|symbols?",)
# The stem is the gene; the number after the dot changes from one release of the annotation to the next.
ENSEMBL = r"^(ENS[A-Z]*G\d+)(?:\.\d+)?$"


@dataclass(frozen=True)
class Alignment:
    """The joined features, and for each input where its own are among them, or -1.

    `guessed` are the repeated names that had no id to tell them apart, and were matched in order.
    """

    table: pd.DataFrame
    places: list[np.ndarray]
    guessed: list[str]


def align(tables: Mapping[str, pd.DataFrame], inner: bool) -> Alignment:
    """A feature keeps the name, and the columns, that it has in the first input that lists it."""
    (first_label, first), *others = tables.items()
    known = _keys(first, first.index)
    places = [np.arange(len(first))]
    guessed: list[str] = []
    for label, table in others:
        own = _keys(table, _spelling(table, known["name"]))
        found, unsure = _find(own, known)
        if len(found) and (found < 0).all():
            raise InputError(
                f"{first_label!r} and {label!r} have no feature in common: one has {listing(first.index, 3)}, "
                f"the other {listing(table.index, 3)}. Name them alike."
            )
        is_new = found < 0
        found[is_new] = len(known) + np.arange(is_new.sum())
        known = pd.concat([known, own[is_new]], ignore_index=True)
        # A later input may bring the id that an earlier one lacked.
        known["id"] = known["id"].where(known["id"].notna(), _new_ids(own["id"].set_axis(found), known["id"]))
        places.append(found)
        guessed += unsure

    names = make_index_unique(pd.Index(known["name"], dtype=object).rename(first.index.name))
    if not others:
        return Alignment(first.set_axis(names), places, [])
    stacked = pd.concat([table.set_axis(own) for table, own in zip(tables.values(), places)])
    n_inputs = np.bincount(stacked.index.to_numpy(int), minlength=len(names))
    merged = stacked.groupby(level=0).first().infer_objects().assign(**{N_INPUTS: n_inputs}).set_axis(names)
    is_kept = n_inputs == len(tables) if inner else n_inputs > 0
    if inner and not is_kept.any():
        raise InputError("No feature is in every input. Leave out --inner.")
    new_places = np.where(is_kept, is_kept.cumsum() - 1, -1)
    return Alignment(merged[is_kept], [new_places[own] for own in places], list(dict.fromkeys(guessed)))


def _keys(table: pd.DataFrame, names: pd.Index | pd.Series) -> pd.DataFrame:
    """Each feature's name, its symbol (which may be the same) and, if the table has them, its id."""
    columns = [table[name] for name in table if fits(name, ID_COLUMNS)]
    is_indexed_by_id = _as_text(table.index).str.match(ENSEMBL).any()
    candidates = [table.index, *columns] if is_indexed_by_id else columns
    ids = _as_text(candidates[0]) if candidates else pd.Series(None, range(len(table)), object)
    stems = ids.str.replace(ENSEMBL, r"\1", regex=True) if ids.notna().any() else ids
    # An id that repeats, as the empty one does, identifies nothing.
    distinct = stems.mask(stems.duplicated(keep=False))
    symbols = next((table[name] for name in table if fits(name, SYMBOL_COLUMNS)), table.index)
    return pd.DataFrame(
        {"name": _as_text(names), "symbol": _as_text(symbols).astype(str), "id": distinct}, dtype=object
    )


def _as_text(values: pd.Index | pd.Series) -> pd.Series:
    return pd.Series([None if pd.isna(value) else str(value) for value in values], dtype=object)


def _spelling(table: pd.DataFrame, known_names: pd.Series) -> pd.Index | pd.Series:
    """The index, or the column, that names the features as the earlier inputs do."""
    columns = [table[name] for name in table if fits(name, SYMBOL_COLUMNS, ID_COLUMNS) and table[name].notna().all()]
    return max([table.index, *columns], key=lambda names: names.isin(known_names).sum())


def _find(own: pd.DataFrame, known: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """The place of each of an input's features among the known ones, or -1; and the names matched by a guess."""
    if own.equals(known):
        return np.arange(len(own)), []
    with_id = known["id"].dropna()
    found = own["id"].map(pd.Series(with_id.index, with_id)).fillna(-1).to_numpy(int, copy=True)
    has_ids = _are_real_ids(own[found >= 0], known.iloc[found[found >= 0]])
    if not has_ids:
        found[:] = -1

    waiting = own[found < 0]
    free = known.drop(found[found >= 0])
    spelling = max(["name", "symbol"], key=lambda column: own["name"].isin(known[column]).sum())
    by_name = _in_order(free[spelling]).get_indexer(_in_order(waiting["name"]))
    waiting = waiting[by_name >= 0]
    partners = free.iloc[by_name[by_name >= 0]]
    if has_ids:
        # Two genes with different ids are different, though they share a symbol.
        is_same = waiting["id"].isna().to_numpy() | partners["id"].isna().to_numpy()
        waiting, partners = waiting[is_same], partners[is_same]
    found[waiting.index] = partners.index
    repeated = {*own["name"][own["name"].duplicated()], *known[spelling][known[spelling].duplicated()]}
    return found, [name for name in waiting["name"] if name in repeated]


def _are_real_ids(own: pd.DataFrame, partners: pd.DataFrame) -> bool:
    """Whether the ids that matched name genes. Some programs only number the rows of each file."""
    if not len(own):
        return False
    have_one_name = own["name"].to_numpy() == partners["name"].to_numpy()
    return bool(own["id"].str.match(ENSEMBL).any() or have_one_name.mean() > 1 / 2)


def _new_ids(brought: pd.Series, known_ids: pd.Series) -> pd.Series:
    return brought[~brought.isin(known_ids)].reindex(known_ids.index)


def _in_order(names: pd.Series) -> pd.Index:
    return make_index_unique(pd.Index(names, dtype=object))
