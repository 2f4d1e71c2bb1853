"""The application, and the arguments that commands share."""

from typing import Annotated

import typer

import pilot_dask
from pilot_dask import options as declared

app = typer.Typer(
    help="Compare patients from single-cell and pathomics atlases.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Atlas = Annotated[str, typer.Argument(metavar="ATLAS", help="An h5ad file, a zarr store or a cell table.")]
Results = Annotated[str, typer.Argument(metavar="RESULTS", help="A results folder.")]
Output = Annotated[str, typer.Option("-o", "--output", metavar="FOLDER", help="Where to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace other results in the folder.")]
MovedAtlas = Annotated[str | None, typer.Option("--atlas", metavar="PATH", help="The atlas, if it has moved.")]
RUN_OPTIONS = (declared.AtlasOptions, declared.Settings)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"pilot-dask {pilot_dask.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    pass
