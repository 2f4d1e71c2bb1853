"""What an atlas's columns are likely to mean."""

import numpy as np
import pandas as pd

from pilot_dask.errors import InputError
from pilot_dask.io.atlas import Atlas
from pilot_dask.io.source import Source

HEAD = 2_000


def per_sample(column: pd.Series, samples: pd.Categorical) -> pd.Series | None:
    """The column's one value in each sample, ignoring gaps; None if a sample has two."""
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    coded = None if is_plain else pd.Categorical(column)
    values = column.to_numpy() if coded is None else coded.codes
    is_known = (values == values if coded is None else values >= 0) & (samples.codes >= 0)
    rows = np.flatnonzero(is_known)
    owners = samples.codes[rows].astype(np.intp)
    witness = np.full(len(samples.categories), -1)
    witness[owners] = rows
    if (values[witness][owners] != values[rows]).any():
        return None
    return column.iloc[witness].set_axis(samples.categories).where(witness >= 0)


def varies_at_once(source: Source, name: str, keep: np.ndarray, samples: pd.Categorical) -> bool:
    """Most cell-level columns give themselves away in the first rows, and need not be read whole."""
    if source.n_cells < 20 * HEAD:
        return False
    head = source.column(name, slice(HEAD))[keep[:HEAD]]
    return len(head) > 0 and per_sample(head, samples[: len(head)]) is None


def missing_sample_key(atlas: Atlas) -> InputError:
    return InputError("--sample-key is missing.")
