"""Giving a public function a keyword for each of its options."""

import inspect
import textwrap
from collections.abc import Callable
from functools import wraps
from inspect import Parameter
from typing import Any, TypeVar

from pilot_dask.errors import require_known
from pilot_dask.options.base import Declared, Options

Returned = TypeVar("Returned")
DOCSTRING_WIDTH = 116
OTHER_PARAMETERS = "Other Parameters\n----------------"


def with_keywords(function: Callable[..., Returned]) -> Callable[..., Returned]:
    """Spell out each parameter whose type is a group of options.

    Callers, `help` and editors see one keyword for each option; the function gets the checked group. An option that
    the function names itself, so that it can be given by position, goes to both.
    """
    signature = inspect.signature(function)
    groups = _groups_of(function)
    own = {name: each for name, each in signature.parameters.items() if name not in groups}
    declared = keywords_of(function)
    public = signature.replace(parameters=[*own.values(), *map(_as_keyword, declared.values())])

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Returned:
        for name in keywords:
            require_known(name, public.parameters, "option")
        given = public.bind(*arguments, **keywords).arguments
        checked = {name: group.taken_from(given) for name, group in groups.items()}
        return function(**{name: given[name] for name in own if name in given}, **checked)

    call.__signature__ = public  # type: ignore[attr-defined]
    call.__annotations__ = {name: each.annotation for name, each in public.parameters.items()}
    call.__annotations__["return"] = public.return_annotation
    call.__doc__ = _with_other_parameters(inspect.getdoc(function) or "", list(declared.values()))
    return call


def keywords_of(function: Callable[..., Any]) -> dict[str, Declared]:
    """The options that `with_keywords` spells out for a function."""
    own = inspect.signature(inspect.unwrap(function)).parameters
    options = (each for group in _groups_of(function).values() for each in group.declared())
    return {each.name: each for each in options if each.name not in own}


def _groups_of(function: Callable[..., Any]) -> dict[str, type[Options]]:
    parameters = inspect.signature(inspect.unwrap(function)).parameters
    return {name: each.annotation for name, each in parameters.items() if _is_group(each.annotation)}


def _is_group(annotation: Any) -> bool:
    return inspect.isclass(annotation) and issubclass(annotation, Options)


def _as_keyword(declared: Declared) -> Parameter:
    annotation = declared.type
    if declared.rules.accepts:
        annotation = declared.rules.accepts
    elif declared.is_list:
        annotation = "str | Sequence[str] | None"
    return Parameter(declared.name, Parameter.KEYWORD_ONLY, default=declared.default, annotation=annotation)


def _with_other_parameters(docstring: str, options: list[Declared]) -> str:
    lines = [OTHER_PARAMETERS]
    for each in options:
        lines += [
            each.name,
            *textwrap.wrap(each.help, DOCSTRING_WIDTH, initial_indent="    ", subsequent_indent="    "),
        ]
    text, heading, examples = docstring.partition("\n\nExamples\n")
    return text + "\n\n" + "\n".join(lines) + heading + examples
