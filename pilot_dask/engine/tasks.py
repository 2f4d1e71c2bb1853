"""Building Dask graphs from plain functions."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias
from uuid import uuid4

from dask.delayed import Delayed, delayed
from dask.utils import funcname

Task: TypeAlias = Delayed
FAN_IN = 4


class _Call:
    """A function with its plain arguments bound, which keeps Dask from walking through them."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self.function = function
        self.slots = [slot for slot, argument in enumerate(arguments) if isinstance(argument, Delayed)]
        self.arguments = [None if isinstance(argument, Delayed) else argument for argument in arguments]

    def __call__(self, *computed: Any) -> Any:
        arguments = list(self.arguments)
        for slot, value in zip(self.slots, computed):
            arguments[slot] = value
        return self.function(*arguments)


def task(function: Callable[..., Any], *arguments: Any) -> Task:
    """A lazy call. Arguments that are tasks are replaced by their results; none may be changed in place."""
    call = _Call(function, arguments)
    name = f"{funcname(function).strip('_')}-{uuid4().hex}"
    return delayed(call, name=f"call-{name}", traverse=False)(
        *(arguments[slot] for slot in call.slots), dask_key_name=name
    )


def share(value: Any) -> Task:
    """A value that many tasks read. It travels once, and is sent again if its worker dies."""
    return task(_shared, value)


def fold(combine: Callable[[Any, Any], Any], parts: Sequence[Task]) -> Task:
    """Combine results in a tree of fixed shape, so that the order of finishing changes nothing."""
    while len(parts) > 1:
        parts = [task(_combine, combine, *parts[at : at + FAN_IN]) for at in range(0, len(parts), FAN_IN)]
    return parts[0]


def add(left: Any, right: Any) -> Any:
    """Sum two arrays, or two tuples of arrays."""
    return tuple(map(add, left, right)) if isinstance(left, tuple) else left + right


def _shared(value: Any) -> Any:
    return value


def _combine(combine: Callable[[Any, Any], Any], *parts: Any) -> Any:
    return reduce(combine, parts)
