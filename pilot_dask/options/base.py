"""Declaring an option, and checking its value."""

import csv
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import chain
from typing import Any, Self

from pilot_dask.errors import InputError, require_known


def option(default: Any, metavar: str, about: str, **rules: Any) -> Any:
    """Declare an option. `rules`: `choices`, `least`, `most`, `repeatable`, `flags`."""
    return field(default=default, metadata={"metavar": metavar, "about": about, **rules})


def as_list(value: Any) -> tuple[str, ...]:
    """`A,B`, or a sequence, as names. A name that holds a comma goes in double quotes."""
    if value is None:
        return ()
    if isinstance(value, str):
        value = next(csv.reader([value], skipinitialspace=True), [])
    return tuple(str(item).strip() for item in (value if hasattr(value, "__iter__") else [value]))


def flag(name: str) -> str:
    return "-k" if name == "k" else "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checks each value against its declaration, and puts it in one canonical form. None means the default."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = getattr(self, declared.name)
            object.__setattr__(self, declared.name, declared.default if value is None else _canonical(value, declared))

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        return cls(**split_options(options, [cls])[0])

    @classmethod
    def names(cls) -> list[str]:
        return [declared.name for declared in fields(cls)]

    def values(self, *groups: type["Options"]) -> dict[str, Any]:
        """The values of some groups of options, or of all."""
        return {name: getattr(self, name) for group in groups or [type(self)] for name in group.names()}


def split_options(options: Mapping[str, Any], *parts: Sequence[type[Options]]) -> list[dict[str, Any]]:
    """Share out keywords among parts, each some groups of options. Any other keyword is refused."""
    names = [[name for group in part for name in group.names()] for part in parts]
    for name in options:
        require_known(name, chain(*names), "option")
    return [{name: options[name] for name in part if name in options} for part in names]


def _canonical(value: Any, declared: Any) -> Any:
    rules, name = declared.metadata, flag(declared.name)
    if rules.get("repeatable"):
        if isinstance(value, Mapping):
            return tuple(_as_filter(column, levels) for column, levels in value.items())
        return tuple(map(str, [value] if isinstance(value, str | os.PathLike) else value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if declared.type == tuple[str, ...]:
        return as_list(value)
    if "choices" in rules:
        return require_known(str(value).lower(), rules["choices"], name)
    if "least" in rules:
        whole = declared.type in (int, int | None)
        least, most = rules["least"], rules.get("most", math.inf)
        if isinstance(value, str) or not (least <= value <= most and value < math.inf) or (whole and value % 1):
            bounds = f"from {least:,} to {most:,}" if most < math.inf else f"of at least {least}"
            raise InputError(f"{name} must be a {'whole ' * whole}number {bounds}, not {value!r}.")
        return int(value) if whole else float(value)
    return value


def _as_filter(column: str, levels: Any) -> str:
    names = [levels] if isinstance(levels, str) else as_list(levels)
    return column + "=" + ",".join('"' + name.replace('"', '""') + '"' for name in names)
