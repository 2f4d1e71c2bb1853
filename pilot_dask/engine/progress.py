"""Progress on standard error, for work that turns out to be long."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

QUIET_SECONDS = 1.0
LOG_SECONDS = 20.0
DASK_LOGGERS = ("distributed", "distributed.client")


class Progress:
    """A bar in a terminal or notebook and an occasional line in a log. Short work shows nothing."""

    def __init__(self, label: str | None, total: float | None) -> None:
        self.label = label
        self.total = total
        self.done = 0.0
        self._start = self._logged = time.monotonic()
        self._bar: Any = None

    def advance(self, amount: float = 1, detail: str = "") -> None:
        self.done += amount
        now = time.monotonic()
        if self.label is None or now - self._start < QUIET_SECONDS:
            return
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            self._bar = self._bar or self._open_bar()
            self._bar.update(self._bar.task_ids[0], completed=self.done, detail=detail)
        elif now - self._logged > LOG_SECONDS:
            self._logged = now
            share = f"{self.done / self.total:.0%}" if self.total else f"step {self.done:.0f}"
            print(f"{self.label}: {share} after {now - self._start:.0f} s {detail}".rstrip(), file=sys.stderr)

    def _open_bar(self) -> Any:
        from rich import console, progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            console=console.Console(stderr=True),
            transient=True,
        )
        bar.add_task(str(self.label), total=self.total, detail="")
        bar.start()
        return bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar:
            self._bar.stop()


@contextmanager
def silenced_dask() -> Iterator[None]:
    """For steps whose failure is told in one message of ours, and by Dask in pages of tracebacks."""
    levels = {logger: logger.level for logger in map(logging.getLogger, DASK_LOGGERS)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
