"""The datasets of `evaluate`, each with its options."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pilot_dask.errors import InputError, require_known
from pilot_dask.io.atlas import Atlas, AtlasLike
from pilot_dask.options import AtlasOptions, ComparisonOptions
from pilot_dask.pipeline.workspace import location_of

# A dataset as the user describes it: its `atlas`, and any options of its own.
Description = dict[str, Any]


@dataclass(frozen=True)
class Dataset:
    name: str
    source: AtlasLike
    atlas_options: AtlasOptions
    options: ComparisonOptions


def list_datasets(given: Any, atlas_options: AtlasOptions, options: ComparisonOptions) -> list[Dataset]:
    """A dataset's own options override those that hold for all."""
    known = ["atlas", *AtlasOptions.names(), *ComparisonOptions.names()]
    datasets = []
    for name, description in _by_name(given).items():
        for key in description:
            require_known(key, known, "option")
        if "atlas" not in description:
            raise InputError(f"The dataset {name!r} has options, but no `atlas`.")
        own_atlas_options = AtlasOptions.taken_from(atlas_options, description)
        own_options = ComparisonOptions.taken_from(options, description)
        datasets.append(Dataset(name, description["atlas"], own_atlas_options, own_options))
    return datasets


def _by_name(given: Any) -> dict[str, Description]:
    if isinstance(given, Mapping):
        return {str(name): dict(each) if isinstance(each, Mapping) else {"atlas": each} for name, each in given.items()}
    described: dict[str, Description] = {}
    for number, source in enumerate(given if isinstance(given, list | tuple) else [given], 1):
        location = source.source.location if isinstance(source, Atlas) else location_of(source)
        path = Path(location or f"dataset {number}")
        found = _read_list(path) if path.suffix == ".toml" else {path.stem: {"atlas": source}}
        for name, description in found.items():
            described[f"{name} ({number})" if name in described else name] = description
    return described


def _read_list(path: Path) -> dict[str, Description]:
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the list of datasets {path} ({error}).") from None
    described = {}
    for name, entry in entries.items():
        if not isinstance(entry, dict) or "atlas" not in entry:
            raise InputError(f'{path}: each dataset is a [table] with `atlas = "PATH"`, and {name!r} is not.')
        description = {key.replace("-", "_"): value for key, value in entry.items()}
        # Paths in the file are relative to it.
        for key in ("atlas", "samples"):
            if key in description and "://" not in description[key]:
                description[key] = str(path.parent / description[key])
        described[name] = description
    return described
