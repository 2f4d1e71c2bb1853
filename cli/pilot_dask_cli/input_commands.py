"""The commands that look at and convert input."""

import shlex
from typing import Annotated, Any

import typer

import pilot_dask
from pilot_dask.options import FileOptions
from pilot_dask_cli.app import Atlas, app
from pilot_dask_cli.declare import with_options


def _text(name: str, metavar: str, about: str) -> Any:
    return typer.Option(name, metavar=metavar, help=about)


@app.command()
@with_options(FileOptions, engine=False)
def inspect(
    atlas: Atlas,
    sample_key: Annotated[str | None, _text("--sample-key", "COL", "The column of samples. Default: a guess.")] = None,
    cell_type_key: Annotated[
        str | None, _text("--cell-type-key", "COL", "The column of cell types. Default: a guess.")
    ] = None,
    **options: Any,
) -> object:
    """Show what an atlas holds, and a `run` line to copy. Reads no matrix."""
    from pilot_dask.io.inspection import inspect_atlas

    return inspect_atlas(atlas, sample_key=sample_key, cell_type_key=cell_type_key, **options)


@app.command()
@with_options(FileOptions)
def convert(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Files or folders of any format that `run` takes."),
    ],
    output: Annotated[str, typer.Option("-o", "--output", metavar="ATLAS.zarr", help="The store to write.")],
    samples: Annotated[str | None, _text("--samples", "SHEET", "Sample covariates (CSV, TSV, xlsx) to add.")] = None,
    sample_key: Annotated[
        str | None,
        _text("--sample-key", "COL", "The column of samples; inputs without it get their name there. Default: sample."),
    ] = None,
    obs_columns: Annotated[
        str | None, _text("--obs-columns", "A,B*", "Columns of a cell table that are no measurements.")
    ] = None,
    feature_columns: Annotated[
        str | None, _text("--feature-columns", "A,B*", "The only columns of a cell table that go to X.")
    ] = None,
    inner: Annotated[bool, typer.Option("--inner", help="Keep only the features that every input has.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an atlas written earlier.")] = False,
    **options: Any,
) -> object:
    """Stream input into a chunked AnnData zarr store. Several inputs are joined by gene name."""
    path = pilot_dask.convert(
        inputs,
        output,
        samples=samples,
        sample_key=sample_key,
        obs_columns=obs_columns,
        feature_columns=feature_columns,
        inner=inner,
        overwrite=overwrite,
        **options,
    )
    return f"Wrote {path}. To see what it holds and how to run it:\n  pilot-dask inspect {shlex.quote(str(path))}"
