"""The user's choices about how to read an input."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """Columns of a cell table and channels of an FCS file are chosen by name or pattern.

    `obs_columns` describe cells, whatever they look like. `features` are in X, whatever they look like.
    `feature_columns`, if given, are all of X.
    """

    modality: str | None = None
    sample_key: str | None = None
    obs_columns: tuple[str, ...] = ()
    feature_columns: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    cofactor: float | None = None
    compensation: bool = True
