"""Turning the option classes of `pilot_dask.options` into Typer parameters."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import Field, fields
from functools import wraps
from typing import Annotated, Any

import typer

from pilot_dask.credentials import redacted
from pilot_dask.options import EngineOptions, Options, flag

Command = Callable[..., Any]


def with_options(*groups: type[Options], engine: bool = True) -> Callable[[Command], Command]:
    """Give a command the options of `groups` as keywords, and print the summary of what it returns.

    With `engine`, it also gets the options for where work runs, opened and passed as `client`.
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def invoke(**given: Any) -> None:
            given = {name: value for name, value in given.items() if value is not None}
            where = {name: given.pop(name) for name in EngineOptions.names() if name in given}
            logging.getLogger("pilot_dask").setLevel(logging.WARNING if where.get("quiet") else logging.INFO)
            try:
                if engine:
                    from pilot_dask.engine.cluster import connect

                    with connect(**where) as client:
                        outcome = command(**given, client=client)
                else:
                    outcome = command(**given)
            except KeyboardInterrupt:
                # Under another name, which Typer lets through.
                raise InterruptedError from None
            print(redacted(str(outcome)))

        own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
        declared = {
            each.name: (each, group) for group in (*groups, *[EngineOptions] * engine) for each in fields(group)
        }
        parameters = own + [_parameter(each, group) for each, group in declared.values()]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {each.name: each.annotation for each in parameters}
        return invoke

    return decorate


def _parameter(declared: Field[Any], group: type[Options]) -> inspect.Parameter:
    rules, name, default = declared.metadata, flag(declared.name), declared.default
    home = next(each for each in group.__mro__ if declared.name in vars(each).get("__annotations__", {}))
    about = rules["about"] + (f" One of: {', '.join(rules['choices'])}." if "choices" in rules else "")
    kind: Any = declared.type
    if kind == tuple[str, ...]:
        kind, default = (list[str] if rules.get("repeatable") else str) | None, None
    if default is True:
        name = f"{name}/--no-{name[2:]}"
    panel = (home.__doc__ or "").splitlines()[0]
    option = typer.Option(name, help=about, metavar=rules["metavar"] or None, rich_help_panel=panel)
    return inspect.Parameter(
        declared.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )
