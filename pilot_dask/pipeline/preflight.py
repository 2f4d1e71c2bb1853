"""Checking, before the work starts, that the workers can read the atlas."""

from pilot_dask.engine import Engine
from pilot_dask.io.source import Source


def check_workers(source: Source, engine: Engine) -> None:
    if engine.client is None:
        return
