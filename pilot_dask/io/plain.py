"""Typed values as JSON's plain ones, and back. Arrays and tables inside them pass through untouched."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np


def to_plain(value: Any) -> Any:
    if is_dataclass(value):
        return {each.name: to_plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Mapping):
        return {name: to_plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return value


def from_plain(kind: Any, value: Any) -> Any:
    """The value of type `kind`. Only that annotation says what is built, so a stored file cannot name a class."""
    if value is None:
        return None
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return from_plain(next(each for each in arguments if each is not NoneType), value)
    if origin is tuple:
        kinds = [arguments[0]] * len(value) if arguments[-1] is Ellipsis else arguments
        return tuple(from_plain(each, item) for each, item in zip(kinds, value))
    if origin is list:
        return [from_plain(arguments[0], item) for item in value]
    if origin in (dict, Mapping):
        return {name: from_plain(arguments[1], item) for name, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        stored = [each.name for each in fields(kind) if each.name in value]
        return kind(**{name: from_plain(hints[name], value[name]) for name in stored})
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(value)
    return value
