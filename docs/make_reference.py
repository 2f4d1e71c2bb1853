"""Write cli.md, api.md, tables.md and the package's stub from the code: `python docs/make_reference.py`.

A test keeps them current.
"""

import ast
import inspect
import re
import textwrap
from pathlib import Path

import typer.main

import pilot_dask
from pilot_dask.options.keywords import OTHER_PARAMETERS, keywords_of
from pilot_dask.schema.tables import TABLES
from pilot_dask_cli import app

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "<!-- Written by make_reference.py. -->"
CLI_INTRO = """The exit status is 0 on success, 2 for bad input or usage, and 1 for anything else. Bad input gets one
message on standard error. In a list such as `A,B`, a name that holds a comma goes in double quotes."""
API_INTRO = """Every function that computes takes `client=`: a `distributed.Client`, or what `connect` gives. The
default is the current client, else local threads. Functions leave their inputs unchanged and write only where told.
The options of the [commands](cli.md) are keywords, with underscores; `help` and editors show them all. Bad input
raises `InputError`. What the commands print goes to the logger `pilot_dask` at level INFO."""
TABLES_INTRO = """Each is a file `tables/NAME.csv` of the [results](results.md), and `results.tables[NAME]` in Python.
A command writes those for which it has the data. Some have further columns, such as one for each sample or level."""
STUB_START = """# Written by docs/make_reference.py, so that editors see every keyword.
# ruff: noqa
# fmt: off
"""
# What the options' own annotations may name
KEYWORD_IMPORTS = {
    "Any": "from typing import Any",
    "Mapping": "from collections.abc import Mapping",
    "Sequence": "from collections.abc import Sequence",
    "TableLike": "from pilot_dask.io.tables.grid import TableLike",
}
COMMANDS = typer.main.get_command(app).commands
PUBLIC = {name: getattr(pilot_dask, name) for name in sorted(pilot_dask.__all__)}


def shared_options():
    """The options that stand under a heading, by heading and name."""
    panels = {}
    for command in COMMANDS.values():
        for each in command.params:
            if each.param_type_name == "option" and each.rich_help_panel:
                panels.setdefault(each.rich_help_panel, {})[each.name] = each
    return panels


PANELS = shared_options()


def links_to_options(panel_of, spell, page=""):
    """A link to each heading. Where only some of its options apply, they are named."""
    links = []
    for title in dict.fromkeys(panel_of.values()):
        anchor = re.sub(r"[^a-z -]", "", title.lower()).replace(" ", "-")
        taken = [name for name in PANELS[title] if name in panel_of]
        lacking = [name for name in PANELS[title] if name not in panel_of]
        link = f"[{title}]({page}#{anchor}-options)"
        if lacking:
            word, names = ("only", taken) if len(taken) <= len(lacking) else ("without", lacking)
            link += f" ({word} {', '.join(f'`{spell(PANELS[title][name])}`' for name in names)})"
        links.append(link)
    return "; ".join(links)


def option_rows(options):
    yield "| Option | Meaning |\n| --- | --- |"
    for each in options:
        name = " ".join(filter(None, [" / ".join(each.opts + each.secondary_opts), each.metavar]))
        is_shown = each.default not in (None, False, 0) and each.show_default
        default = f" Default: `{each.default}`." if is_shown else ""
        meaning = each.help.replace("|", r"\|")
        yield f"| `{name}` | {meaning}{default} |"
    yield ""


def cli_page():
    lines = ["# Commands", "", NOTICE, "", CLI_INTRO, ""]
    for name, command in COMMANDS.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each.param_type_name == "option"]
        lines += [f"## {name}", "", f"`pilot-dask {' '.join([name, *(each.metavar for each in arguments)])}`", ""]
        lines += [" ".join([command.help, *(f"{each.metavar}: {each.help}" for each in arguments)]), ""]
        if own := [each for each in options if not each.rich_help_panel]:
            lines += option_rows(own)
        if shared := {each.name: each.rich_help_panel for each in options if each.rich_help_panel}:
            lines += [f"More options: {links_to_options(shared, lambda each: each.opts[0])}.", ""]
    for title, options in PANELS.items():
        lines += [f"## {title}: options", "", *option_rows(options.values())]
    return "\n".join(lines)


def short_signature(function):
    """Without annotations, and with `...` for the options."""
    keywords = keywords_of(function)
    parameters = inspect.signature(function).parameters.values()
    own = inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name not in keywords])
    if not keywords:
        return f"{function.__name__}{own}"
    return f"{function.__name__}({', '.join(filter(None, [str(own)[1:-1], '...']))})"


def api_page():
    lines = ["# Python", "", NOTICE, "", API_INTRO, ""]
    for name, function in PUBLIC.items():
        if not inspect.isfunction(function):
            continue
        text = re.sub(rf"\n\n{OTHER_PARAMETERS}.*?(?=\n\n|$)", "", inspect.getdoc(function), flags=re.DOTALL)
        lines += [f"## {name}", "", "```text", short_signature(function), "", text, "```", ""]
        if keywords := {name: each.panel for name, each in keywords_of(function).items()}:
            own = dict.fromkeys(inspect.signature(function).parameters, next(iter(keywords.values())))
            lines += [f"Keywords: {links_to_options(own | keywords, lambda each: each.name, 'cli.md')}.", ""]
    lines += ["## Plots", "", inspect.getdoc(pilot_dask.pl), "", "| `pilot_dask.pl.` | Shows |", "| --- | --- |"]
    for name in pilot_dask.pl.__all__:
        plot = getattr(pilot_dask.pl, name)
        lines.append(f"| `{short_signature(plot)}` | {' '.join(inspect.getdoc(plot).split())} |")
    return "\n".join([*lines, ""])


def tables_page():
    lines = ["# Tables", "", NOTICE, "", TABLES_INTRO, ""]
    lines += ["| Table | What it holds | A row for each | Other columns |", "| --- | --- | --- | --- |"]
    for table in TABLES.values():
        keys, values = (f"`{', '.join(names)}`" if names else "" for names in (table.keys, table.values))
        lines.append(f"| `{table.name}` | {table.meaning} | {keys} | {values} |")
    return "\n".join([*lines, ""])


def imports_of(module):
    """For each name that the module imports, a statement that does so."""
    statements = {}
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"from {node.module} import" if isinstance(node, ast.ImportFrom) else "import"
            statements |= {alias.asname or alias.name: f"{start} {ast.unparse(alias)}" for alias in node.names}
    return statements


def stub_of(function):
    """Its definition with every keyword, and the imports that this needs."""
    original = inspect.unwrap(function)
    [source] = ast.parse(inspect.getsource(original)).body
    written = {each.arg: ast.unparse(each.annotation) for each in source.args.args + source.args.kwonlyargs}
    decorators = [name for name in map(ast.unparse, source.decorator_list) if name != "with_keywords"]
    lines = [*(f"@{name}" for name in decorators), f"def {function.__name__}("]
    annotations = [ast.unparse(source.returns), *decorators]
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "    *," not in lines:
            lines.append("    *,")
        declared = each.annotation if isinstance(each.annotation, str) else inspect.formatannotation(each.annotation)
        annotations.append(written.get(each.name, declared))
        default = "" if each.default is each.empty else f" = {each.default!r}"
        lines.append(f"    {each.name}: {annotations[-1]}{default},")
    lines += [f") -> {annotations[0]}:", textwrap.indent(f'"""{inspect.getdoc(function)}\n"""', "    ")]

    module = inspect.getmodule(original)
    known = {name: f"from {module.__name__} import {name}" for name in vars(module)}
    known |= imports_of(module) | KEYWORD_IMPORTS
    names = re.findall(r"(?<![.\w])\w+", " ".join(annotations))
    return "\n".join(lines), {known[name] for name in names if name in known}


def stub():
    imports, definitions = set(), []
    for name, value in PUBLIC.items():
        if inspect.ismodule(value):
            imports.add(f"from . import {name} as {name}")
        elif inspect.isfunction(value) and keywords_of(value):
            definition, needed = stub_of(value)
            definitions.append(definition)
            imports |= needed
        else:
            imports.add(f"from {value.__module__} import {name} as {name}")
    names = f"__version__: str\n__all__ = {list(PUBLIC)}"
    return "\n\n".join([STUB_START + "\n".join(sorted(imports)), names, *definitions]) + "\n"


PAGES = {
    "docs/cli.md": cli_page,
    "docs/api.md": api_page,
    "docs/tables.md": tables_page,
    "pilot_dask/__init__.pyi": stub,
}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (ROOT / name).write_text(page(), encoding="utf-8")
