"""Write cli.md and api.md from the code: `python docs/make_reference.py`. A test keeps them current."""

import inspect
import re
from pathlib import Path

import typer.main

import pilot_dask
from pilot_dask_cli import app

NOTICE = "<!-- Written by make_reference.py. -->"
CLI_INTRO = """The exit status is 0 on success, 2 for bad input or usage, and 1 for anything else. Bad input gets one
message on standard error. In a list such as `A,B`, a name that holds a comma goes in double quotes."""
API_INTRO = """Every function that computes takes `client=`: a `distributed.Client`, or what `connect` gives. The
default is the current client, else local threads. Functions leave their inputs unchanged and write only where told.
Options are those of the [commands](cli.md), with underscores. Bad input raises `InputError`. What the commands
print goes to the logger `pilot_dask` at level INFO."""


def option_rows(options):
    yield "| Option | Meaning |\n| --- | --- |"
    for each in options:
        name = " ".join(filter(None, [" / ".join(each.opts + each.secondary_opts), each.metavar]))
        is_shown = each.default not in (None, False, 0) and each.show_default
        yield f"| `{name}` | {each.help}{f' Default: `{each.default}`.' if is_shown else ''} |"
    yield ""


def anchor(title):
    return re.sub(r"[^a-z -]", "", title.lower()).replace(" ", "-")


def cli_page():
    lines, groups = ["# Commands", "", NOTICE, "", CLI_INTRO, ""], {}
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each.param_type_name == "option"]
        lines += [f"## {name}", "", f"`pilot-dask {' '.join([name, *(each.metavar for each in arguments)])}`", ""]
        lines += [" ".join([command.help, *(f"{each.metavar}: {each.help}" for each in arguments)]), ""]
        if own := [each for each in options if not each.rich_help_panel]:
            lines += option_rows(own)
        shared = [each for each in options if each.rich_help_panel]
        for each in shared:
            groups.setdefault(each.rich_help_panel, {})[each.name] = each
        titles = dict.fromkeys(each.rich_help_panel for each in shared)
        lines += [
            "More options: " + "; ".join(f"[{title}](#{anchor(title)}-options)" for title in titles) + ".",
            "",
        ] * bool(titles)
    for title, options in groups.items():
        lines += [f"## {title}: options", "", *option_rows(options.values())]
    return "\n".join(lines)


def signature(function):
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return f"{function.__name__}{inspect.Signature(parameters)}"


def api_page():
    lines = ["# Python", "", NOTICE, "", API_INTRO, ""]
    for name in sorted(set(pilot_dask.__all__) - {"pl", "InputError"}):
        function = getattr(pilot_dask, name)
        lines += [f"## {name}", "", "```text", signature(function), "", inspect.getdoc(function), "```", ""]
    lines += ["## Plots", "", inspect.getdoc(pilot_dask.pl), "", "| `pilot_dask.pl.` | Shows |", "| --- | --- |"]
    plots = (getattr(pilot_dask.pl, name) for name in pilot_dask.pl.__all__)
    return "\n".join([*lines, *(f"| `{signature(plot)}` | {inspect.getdoc(plot)} |" for plot in plots), ""])


PAGES = {"cli.md": cli_page, "api.md": api_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), encoding="utf-8")
