"""How results stay as they are: whoever reads a part of them gets a copy, or a large array that is read-only."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np
import pandas as pd
from anndata import AnnData

from pilot_dask import schema
from pilot_dask.io.export import any_names, named_items

Item = TypeVar("Item", pd.DataFrame, np.ndarray)
# The distances alone can take gigabytes.
MOST_BYTES_COPIED = 2**23


class Shelf(Mapping[str, Item], Generic[Item]):
    """Tables or arrays by name. `|` and `without` make another shelf, and copy nothing."""

    def __init__(self, items: Mapping[str, Item]) -> None:
        self._items: dict[str, Item] = dict(items._items if isinstance(items, Shelf) else items)

    def __getitem__(self, name: str) -> Item:
        return _lent(self._items[name])

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)

    def __or__(self, newer: Mapping[str, Item]) -> "Shelf[Item]":
        return Shelf(self._items | Shelf(newer)._items)

    def without(self, names: Collection[str]) -> "Shelf[Item]":
        return Shelf({name: item for name, item in self._items.items() if name not in names})


class LentAnnData:
    """A field of a frozen dataclass that gives a new AnnData each time that it is read. Its default is None."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._stored = f"_{name}"

    def __set__(self, instance: object, value: AnnData | None) -> None:
        vars(instance)[self._stored] = value

    def __get__(self, instance: object, owner: type | None = None) -> AnnData | None:
        adata = None if instance is None else vars(instance)[self._stored]
        if adata is None:
            return None
        mappings = {name: _lent(named_items(getattr(adata, name))) for name in schema.MAPPINGS}
        with any_names():
            return AnnData(_lent(adata.X), obs=adata.obs.copy(), var=adata.var.copy(), **mappings)


def _refuse(self: object, *arguments: Any, **keywords: Any) -> NoReturn:
    raise TypeError("Results do not change. Make a copy of your own first.")


class FrozenDict(dict[str, Any]):
    """Unlike `types.MappingProxyType`, it can be copied and written as JSON."""

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FrozenList(list[Any]):
    """Unlike a tuple, it equals the list that JSON gives."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def frozen(value: Any) -> Any:
    """The same plain value, with every mapping and list in it read-only."""
    if isinstance(value, Mapping):
        return FrozenDict({name: frozen(item) for name, item in value.items()})
    if isinstance(value, list):
        return FrozenList(map(frozen, value))
    return value


def _lent(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _lent(item) for name, item in value.items()}
    if isinstance(value, np.ndarray) and value.nbytes > MOST_BYTES_COPIED:
        view = value.view()
        view.flags.writeable = False
        return view
    return value.copy() if isinstance(value, np.ndarray | pd.DataFrame) else value
