"""Turning the option classes of `pilot_dask.options` into Typer parameters."""

import inspect
import logging
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from pilot_dask.credentials import redacted
from pilot_dask.options import EngineOptions, Options, flag
from pilot_dask.options.base import Declared
from pilot_dask.pipeline.first_run import start_filling_caches

Command = Callable[..., Any]


def with_options(
    *groups: type[Options], engine: bool = True, is_main_job: bool = False
) -> Callable[[Command], Command]:
    """Give a command the options of `groups` as keywords, and print the summary of what it returns.

    With `engine`, it also gets the options for where work runs, opened and passed as `client`. The main job's kernels
    start compiling at once, if they must, since importing leaves a core idle.
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def invoke(**given: Any) -> None:
            given = {name: value for name, value in given.items() if value is not None}
            where = {name: given.pop(name) for name in EngineOptions.names() if name in given}
            logging.getLogger("pilot_dask").setLevel(logging.WARNING if where.get("quiet") else logging.INFO)
            if is_main_job:
                start_filling_caches(where.get("threads") != 1)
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
        all_groups: tuple[type[Options], ...] = (*groups, EngineOptions) if engine else groups
        declared = {each.name: each for group in all_groups for each in group.declared()}
        parameters = own + [_parameter(each) for each in declared.values()]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {each.name: each.annotation for each in parameters}
        return invoke

    return decorate


def _parameter(declared: Declared) -> inspect.Parameter:
    name = flag(declared.name)
    if declared.default is True:
        name = f"{name}/--no-{name.removeprefix('--')}"
    kind: Any = declared.type
    default = declared.default
    if declared.is_list:
        # A list is typed as A,B, unless its option can be repeated.
        kind = list[str] | None if declared.rules.repeatable else str | None
        default = None
    metavar = declared.rules.metavar or None
    option = typer.Option(name, help=declared.help, metavar=metavar, rich_help_panel=declared.panel)
    return inspect.Parameter(
        declared.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )
