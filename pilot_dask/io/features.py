"""The markers or genes that `--features` names."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError, listing
from pilot_dask.io import vocabulary as words
from pilot_dask.io.tables.gene_sets import spellings


def chosen_features(var: pd.DataFrame, wanted: Sequence[str]) -> np.ndarray:
    """The places of the wanted features, in the atlas's order; of all, if none is named.

    Each name or pattern is looked for in the index, then in columns such as symbols or channels, and at last without
    regard to letter case. One that fits nothing is refused, since it is probably misspelt.
    """
    if not wanted:
        return np.arange(len(var))
    namings = spellings(var)
    return np.unique(np.concatenate([_places(pattern, namings) for pattern in wanted]))


def _places(pattern: str, namings: list[pd.Series]) -> np.ndarray:
    is_pattern = any(mark in pattern for mark in "*?[")
    for ignores_case in (False, True):
        wanted = pattern.casefold() if ignores_case else pattern
        for naming in namings:
            names = naming.str.casefold() if ignores_case else naming
            fits = names == wanted
            if is_pattern and not fits.any():
                fits = np.array([words.matches(name, [wanted]) for name in names])
            if fits.any():
                return np.flatnonzero(fits)
    near = get_close_matches(pattern, pd.concat(namings).unique())
    hint = f"Did you mean {listing(near)}?" if near else f"It has {listing(namings[0])}."
    raise InputError(f"--features names {pattern!r}, but the atlas has no such feature. {hint}")
