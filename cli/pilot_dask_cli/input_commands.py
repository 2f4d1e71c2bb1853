"""The commands that look at and convert input."""

from typing import Any

import pilot_dask
from pilot_dask_cli.app import Atlas, Output, Overwrite, app
from pilot_dask_cli.declare import with_options


@app.command()
@with_options()
def convert(atlas: Atlas, output: Output, overwrite: Overwrite = False, **options: Any) -> object:
    """Stream input into a chunked AnnData zarr store."""
    return f"Wrote {pilot_dask.convert(atlas, output, overwrite=overwrite, **options)}"
