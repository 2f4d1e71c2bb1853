"""The user's choices about how to read an input."""

from dataclasses import dataclass
from typing import Self

from pilot_dask.options import AtlasOptions, FileOptions, as_list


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

    @classmethod
    def of(cls, options: AtlasOptions) -> Self:
        """Every column that an option names describes the cells."""
        filtered = [rule.partition("=")[0] for rule in (*options.subset, *options.exclude)]
        named = [options.cell_type_key, options.split_by, options.image_key, *options.integrate, *filtered]
        named += [*as_list(options.embedding), *as_list(options.spatial)]
        return cls(
            sample_key=options.sample_key,
            obs_columns=tuple(filter(None, named)),
            features=options.features,
            **options.values(FileOptions),
        )
