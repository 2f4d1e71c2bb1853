"""Keeping what a stage made, a frozen dataclass, as JSON, arrays and Parquet tables. Nothing is pickled."""

import json
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pilot_dask.io.arrays import load_arrays, save_arrays
from pilot_dask.io.atomic import replacing
from pilot_dask.io.plain import from_plain, to_plain

Value = TypeVar("Value")
# In the JSON, {ARRAY: name} and {TABLE: name} stand for what is stored beside it.
ARRAY = "$array"
TABLE = "$table"


def save_stage(path: Path, value: object, seconds: float) -> None:
    arrays: dict[str, np.ndarray] = {}
    tables: dict[str, pd.DataFrame] = {}

    def set_aside(item: Any) -> dict[str, str]:
        name = str(len(arrays) + len(tables))
        if isinstance(item, np.ndarray):
            arrays[name] = item
            return {ARRAY: name}
        if isinstance(item, pd.DataFrame):
            tables[name] = item
            return {TABLE: name}
        raise TypeError(f"A stage cannot keep a {type(item).__name__}.")

    text = json.dumps({"value": to_plain(value), "seconds": seconds}, default=set_aside)
    with replacing(path) as draft:
        draft.mkdir()
        (draft / "values.json").write_text(text)
        save_arrays(draft / "arrays.npz", arrays)
        for name, table in tables.items():
            table.to_parquet(draft / f"{name}.parquet")


def load_stage(path: Path, kind: type[Value]) -> tuple[Value, float]:
    """The value, and the seconds that it took to compute."""
    arrays = load_arrays(path / "arrays.npz")

    def fetch(item: dict[str, Any]) -> Any:
        if ARRAY in item:
            return arrays[item[ARRAY]]
        if TABLE in item:
            return pd.read_parquet(path / f"{item[TABLE]}.parquet")
        return item

    stored = json.loads((path / "values.json").read_text(), object_hook=fetch)
    return from_plain(kind, stored["value"]), stored["seconds"]
