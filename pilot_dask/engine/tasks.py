"""Building Dask graphs from plain functions.

Dask's own collections cost milliseconds to build and optimise, which iterative stages pay hundreds of times,
so tasks are written straight to its task specification.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import iadd
from typing import Any
from uuid import uuid4

from dask import task_spec

import pilot_dask
from pilot_dask.engine.blas import blas_limit_for_task
from pilot_dask.engine.progress import running, tell_share_done

# How many results one task of a `fold` combines.
FAN_IN = 4


@dataclass(frozen=True, eq=False)
class Task:
    """One result in a Dask graph: its key, the graph's entries that make it, and the tasks that those need.

    A result that a cluster holds already has no entries, but a `future`.
    """

    key: Any
    nodes: Mapping[Any, Any] = field(repr=False)
    needs: Sequence["Task"] = field(default=(), repr=False)
    future: Any = None
    is_fold: bool = False


@dataclass(frozen=True)
class _Input:
    """Stands for the result of a task among a step's arguments."""

    key: Any


class Step:
    """A lazy call that runs inside whichever task uses it, so that its result never travels or lingers.

    Arguments that are steps or tasks are replaced by their results. None may be changed in place.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function = function
        self.arguments = [_Input(each.key) if isinstance(each, Task) else each for each in arguments]
        self.needs: dict[Any, Task] = {}
        for argument in arguments:
            if isinstance(argument, Task):
                self.needs[argument.key] = argument
            elif isinstance(argument, Step):
                self.needs |= argument.needs

    def __getstate__(self) -> dict[str, Any]:
        # A worker gets the results of the tasks needed, never their graphs.
        return {**self.__dict__, "needs": {}}

    def evaluate(self, inputs: Mapping[Any, Any]) -> Any:
        return self.function(*self._values(inputs))

    def _values(self, inputs: Mapping[Any, Any]) -> Iterator[Any]:
        for argument in self.arguments:
            if isinstance(argument, Step):
                yield argument.evaluate(inputs)
            elif isinstance(argument, _Input):
                yield inputs[argument.key]
            else:
                yield argument


class Stream(Step):
    """Steps that a task receives as an iterator, and so holds one at a time."""

    def __init__(self, steps: Iterable[Step]) -> None:
        super().__init__(iter, *steps)

    def evaluate(self, inputs: Mapping[Any, Any]) -> Iterator[Any]:
        for n_done, value in enumerate(self._values(inputs)):
            tell_share_done(n_done / len(self.arguments))
            yield value


class _Runner:
    """What Dask calls: a step, given the results of the tasks that it needs."""

    def __init__(self, key: str, step: Step) -> None:
        self.key = key
        self.step = step
        self.keys = list(step.needs)
        self.version = pilot_dask.__version__

    def __call__(self, *results: Any) -> Any:
        # A worker that joined late has not been through the check at the start.
        if self.version != pilot_dask.__version__:
            raise ChildProcessError(f"A worker has pilot-dask {pilot_dask.__version__}, not {self.version}. Stop it")
        with blas_limit_for_task(), running(self.key):
            return self.step.evaluate(dict(zip(self.keys, results)))


def task(function: Callable[..., Any], *arguments: Any) -> Task:
    """A `Step` that Dask schedules by itself, and whose result several tasks can share."""
    step = Step(function, *arguments)
    key = _new_key(function)
    needs = list(step.needs.values())
    references = (need.future or task_spec.TaskRef(need.key) for need in needs)
    return Task(key, {key: task_spec.Task(key, _Runner(key, step), *references)}, needs)


def share(value: Any) -> Task:
    """A value that many tasks read. It travels once, and is sent again if its worker dies."""
    key = _new_key(share)
    return Task(key, {key: task_spec.DataNode(key, value)})


def fold(combine: Callable[..., Any], parts: Sequence[Task]) -> Task:
    """Combine results in a tree of fixed shape, so that the order of finishing changes nothing."""
    while len(parts) > 1:
        groups = [parts[at : at + FAN_IN] for at in range(0, len(parts), FAN_IN)]
        parts = [replace(task(combine, *group), is_fold=True) for group in groups]
    return parts[0]


def unfolded(tasks: Iterable[Task]) -> list[Task]:
    """The tasks, with each `fold` replaced by its parts, which do the work."""
    parts = []
    for each in tasks:
        parts += unfolded(each.needs) if each.is_fold else [each]
    return parts


def graph_of(tasks: Iterable[Task]) -> dict[Any, Any]:
    """The Dask graph of these tasks, and of all that they need."""
    graph: dict[Any, Any] = {}
    pending = list(tasks)
    seen = set()
    while pending:
        current = pending.pop()
        if current.key not in seen:
            seen.add(current.key)
            graph.update(current.nodes)
            pending.extend(current.needs)
    return graph


def add(first: Any, *others: Any) -> Any:
    """Sum arrays, or tuples of arrays."""
    if isinstance(first, tuple):
        return tuple(map(add, first, *others))
    if not others:
        return first
    # The first sum is a new array, so the rest can be added in place.
    return reduce(iadd, others[1:], first + others[0])


def identity(value: Any) -> Any:
    return value


def _new_key(function: Callable[..., Any]) -> str:
    """Dask's reports group tasks by what stands before the dash."""
    name = getattr(function, "__name__", type(function).__name__)
    return f"{name.strip('_<>')}-{uuid4().hex}"
