"""Checking, before the work starts, that the workers can read the atlas."""

import asyncio

from pilot_dask.credentials import redacted
from pilot_dask.engine import Engine
from pilot_dask.engine.workers import check_cluster
from pilot_dask.errors import InputError, listing
from pilot_dask.io.sources.base import Source
from pilot_dask.io.sources.fingerprint import fingerprint_of
from pilot_dask.io.sources.store import Store, locate


def check_workers(source: Source, engine: Engine) -> None:
    if engine.client is None:
        return
    check_cluster(engine.client, engine.wait)
    store: Store | None = getattr(source, "store", None)
    if store is None:
        # Cells in this process's memory travel with the tasks.
        return
    # A worker that dies just now is left out: the run can do without it.
    views = engine.client.run(_look_at, store.url, on_error="ignore")
    place = redacted(store.url)
    if faults := {worker: fault for worker, (_, fault) in views.items() if fault}:
        fix = "Give every worker the credentials and the endpoint" if store.is_remote else "Mount it there at that path"
        raise InputError(
            f"{len(faults)} of {len(views)} workers cannot read {place}: {listing(faults, 3)}. "
            f"{next(iter(faults.values()))} {fix}, or move the atlas to storage that all share."
        )
    expected = _content(store)
    if others := [worker for worker, (content, _) in views.items() if content != expected]:
        raise InputError(
            f"{len(others)} of {len(views)} workers see other data at {place} than this client does: "
            f"{listing(others, 3)}. Bring their copies up to date, or move the atlas to storage that all share."
        )


async def _look_at(url: str) -> tuple[str | None, str | None]:
    """On a worker: the atlas's fingerprint, or why there is none."""
    try:
        # Off the event loop, which must go on answering the scheduler.
        return await asyncio.to_thread(lambda: _content(locate(url))), None
    except Exception as error:
        return None, redacted(str(error)).rstrip(".") + "."


def _content(store: Store) -> str | None:
    """A web server need not list a store's files. It is enough that the workers reach it."""
    return None if store.is_web_folder else fingerprint_of(store.url).content
