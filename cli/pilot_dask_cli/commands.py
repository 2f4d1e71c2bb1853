"""The commands. Each imports what it calls, so that `--help` imports nothing heavy."""

from typing import Annotated, Any

import typer

import pilot_dask
from pilot_dask import options as declared
from pilot_dask_cli.declare import with_options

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
SheetKey = Annotated[
    str | None, typer.Option("--sample-key", metavar="COL", help="The sheet's column of ids. Default: the first.")
]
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


@app.command()
@with_options(*RUN_OPTIONS)
def run(atlas: Atlas, output: Output, overwrite: Overwrite = False, **options: Any) -> object:
    """The main job: distances, subgroups, trajectory, associations and a report."""
    return pilot_dask.run(atlas, output=output, overwrite=overwrite, **options)


@app.command()
@with_options(*RUN_OPTIONS)
def distances(atlas: Atlas, output: Output, overwrite: Overwrite = False, **options: Any) -> object:
    """Stop after the distances between samples."""
    from pilot_dask.pipeline.run import distances

    return distances(atlas, output=output, overwrite=overwrite, **options)


@app.command()
@with_options(declared.StudyOptions, declared.AnalysisOptions, declared.SeedOptions)
def analyze(
    matrix: Annotated[str, typer.Argument(metavar="MATRIX", help="A table with ids, or .npy in the sheet's order.")],
    output: Output,
    sample_key: SheetKey = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> object:
    """The sample-level half of `run`, from a distance matrix made elsewhere."""
    return pilot_dask.analyze(matrix, output=output, sample_key=sample_key, overwrite=overwrite, **options)


@app.command()
@with_options()
def convert(atlas: Atlas, output: Output, overwrite: Overwrite = False, **options: Any) -> object:
    """Stream input into a chunked AnnData zarr store."""
    return f"Wrote {pilot_dask.convert(atlas, output, overwrite=overwrite, **options)}"


@app.command()
@with_options(declared.SimulationOptions)
def simulate(output: Output, overwrite: Overwrite = False, **options: Any) -> object:
    """Write a seeded atlas with known truth."""
    path = pilot_dask.simulate(output, overwrite=overwrite, **options)
    return (
        f"Wrote {path}. To analyse it:\n  pilot-dask run {path} --sample-key sample --cell-type-key cell_type "
        "--condition-key condition --condition-order healthy,mild,severe -o results"
    )


@app.command()
@with_options(engine=False)
def report(results: Results) -> object:
    """Rebuild the figures and report.html from stored results."""
    from pilot_dask.pipeline.amend import rebuild_report

    return rebuild_report(results)
