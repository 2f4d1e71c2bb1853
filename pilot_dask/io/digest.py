"""A short name for a value, the same in every process and with every version of the libraries."""

import json
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Digested:
    """Whatever has its digest already."""

    key: str


def digest(value: Any) -> str:
    """Identifies JSON values, arrays and tables. A function stands for its result."""

    def summarise(item: Any) -> Any:
        if callable(item):
            return item()
        if isinstance(item, Digested):
            return item.key
        if isinstance(item, pd.DataFrame | pd.Series):
            frame = pd.DataFrame(item)
            kinds = [list(kind.categories) if kind == "category" else kind.kind for kind in frame.dtypes]
            return [list(frame.columns), kinds, pd.util.hash_pandas_object(frame).to_numpy()]
        if isinstance(item, np.ndarray) and item.dtype != object:
            return [item.shape, sha256(np.ascontiguousarray(item).view(np.uint8).data).hexdigest()]
        return item.tolist()

    return sha256(json.dumps(value, default=summarise).encode()).hexdigest()[:16]
