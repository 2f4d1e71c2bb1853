"""Declaring an option, and checking its value."""

import csv
import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from inspect import get_annotations
from typing import Any, Self

from pilot_dask.errors import InputError, require_known

LIST_TYPES = (tuple[str, ...], tuple[str, ...] | None)
WHOLE_TYPES = (int, int | None)


@dataclass(frozen=True)
class Rules:
    """How an option is shown, and which values it takes. `accepts` is its type in Python, if wider than its own."""

    metavar: str
    about: str
    choices: Sequence[str] = ()
    least: float | None = None
    most: float = math.inf
    repeatable: bool = False
    accepts: str | None = None


@dataclass(frozen=True)
class Declared:
    """One option. `panel` is the heading under which the help shows it."""

    name: str
    type: Any
    default: Any
    rules: Rules
    panel: str

    @property
    def is_list(self) -> bool:
        return self.type in LIST_TYPES

    @property
    def help(self) -> str:
        if self.rules.choices:
            return f"{self.rules.about} One of: {', '.join(self.rules.choices)}."
        return self.rules.about


def option(default: Any, metavar: str, about: str, **rules: Any) -> Any:
    """Declare an option, as a field of an `Options` class."""
    return field(default=default, metadata={"rules": Rules(metavar, about, **rules)})


def as_list(value: Any) -> tuple[str, ...]:
    """`A,B`, or a sequence, as names. A name that holds a comma goes in double quotes."""
    if value is None:
        return ()
    if isinstance(value, str):
        value = next(csv.reader([value], skipinitialspace=True), [])
    items = value if hasattr(value, "__iter__") else [value]
    return tuple(str(item).strip() for item in items)


def flag(name: str) -> str:
    return "-k" if name == "k" else "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    """A group of options. Each value is checked, and put in one canonical form. None means the default."""

    def __post_init__(self) -> None:
        for each in self.declared():
            value = getattr(self, each.name)
            object.__setattr__(self, each.name, each.default if value is None else _canonical(value, each))

    @classmethod
    def declared(cls) -> Iterator[Declared]:
        homes = {name: group for group in reversed(cls.__mro__) for name in get_annotations(group)}
        for each in fields(cls):
            panel = (homes[each.name].__doc__ or "").splitlines()[0]
            yield Declared(each.name, each.type, each.default, each.metadata["rules"], panel)

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in fields(cls)]

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """From a user's keywords. An unknown one is refused, with the nearest names."""
        for name in values:
            require_known(name, cls.names(), "option")
        return cls(**values)

    @classmethod
    def taken_from(cls, *sources: "Options | Mapping[str, Any]") -> Self:
        """This group's share of other groups or of stored parameters. What they lack gets its default."""
        values: dict[str, Any] = {}
        for source in sources:
            values |= source.values() if isinstance(source, Options) else source
        return cls(**{name: values[name] for name in cls.names() if name in values})

    def values(self, *groups: type["Options"]) -> dict[str, Any]:
        """The values of some groups of options, or of all."""
        return {name: getattr(self, name) for group in groups or [type(self)] for name in group.names()}

    def changed(self) -> dict[str, Any]:
        """The values that differ from their defaults."""
        defaults = {each.name: each.default for each in fields(self)}
        return {name: value for name, value in self.values().items() if _differs(value, defaults[name])}

    def refuse(self, names: Collection[str], why: str) -> None:
        """These options would change nothing, so to give one is a mistake."""
        if given := [flag(name) for name in self.changed() if name in names]:
            raise InputError(f"{', '.join(given)} would have no effect: {why}.")

    def in_use(self) -> dict[str, Any]:
        """The values that take effect."""
        return {name: value for name, value in self.values().items() if name not in self._idle()}

    def _idle(self) -> tuple[str, ...]:
        """A group in which one option leaves others without effect names those here."""
        return ()


def _differs(value: Any, default: Any) -> bool:
    # A value whose default is None may be a table, which cannot be compared.
    return value is not None if default is None else value != default


def _canonical(value: Any, declared: Declared) -> Any:
    rules = declared.rules
    if rules.repeatable:
        return _as_repeated(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if declared.is_list:
        return as_list(value)
    if rules.choices:
        return require_known(str(value).lower(), rules.choices, flag(declared.name))
    if rules.least is not None:
        return _as_number(value, declared, rules.least, rules.most)
    return value


def _as_repeated(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        return tuple(as_filter(column, levels) for column, levels in value.items())
    if isinstance(value, str) or not isinstance(value, Iterable):
        return (str(value),)
    return tuple(str(item) for item in value)


def as_filter(column: str, levels: Any) -> str:
    """As `--subset` and `--exclude` take it."""
    names = [levels] if isinstance(levels, str) else as_list(levels)
    quoted = ['"' + name.replace('"', '""') + '"' for name in names]
    return f"{column}={','.join(quoted)}"


def _as_number(value: Any, declared: Declared, least: float, most: float) -> int | float:
    must_be_whole = declared.type in WHOLE_TYPES
    is_in_range = not isinstance(value, str) and least <= value <= most and math.isfinite(value)
    if not is_in_range or (must_be_whole and value % 1):
        kind = "whole number" if must_be_whole else "number"
        bounds = f"from {least:,} to {most:,}" if math.isfinite(most) else f"of at least {least}"
        raise InputError(f"{flag(declared.name)} must be a {kind} {bounds}, not {value!r}.")
    return int(value) if must_be_whole else float(value)
