"""Named arrays in one file, without pickle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pilot_dask.io.atomic import replacing


def save_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    plain = {name: np.asarray(values) for name, values in arrays.items()}
    plain = {name: values.astype(str) if values.dtype == object else values for name, values in plain.items()}
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **plain)  # type: ignore[arg-type]


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as stored:
        return dict(stored)


def nest(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Put several groups of arrays in one mapping, as `prefix.name`."""
    return {f"{prefix}.{name}": values for name, values in arrays.items()}


def unnest(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    start = f"{prefix}."
    return {name.removeprefix(start): values for name, values in arrays.items() if name.startswith(start)}
