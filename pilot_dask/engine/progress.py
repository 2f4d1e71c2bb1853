"""Progress on standard error, for work that turns out to be long."""

import logging
import sys
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

QUIET_SECONDS = 1.0
LOG_SECONDS = 20.0
DASK_LOGGERS = ("distributed", "distributed.client")

# Under this name, workers tell the scheduler how far their long tasks are.
TOPIC = "pilot-dask-progress"
# The progress that each task on a local thread counts in, and the task that each thread is running.
_followed: dict[Hashable, "Progress"] = {}
_thread = threading.local()


class Progress:
    """A bar in a terminal or notebook and an occasional line in a log. Short work shows nothing."""

    def __init__(self, label: str | None, total: float | None) -> None:
        self.label = label
        self.total = total
        self.done = 0.0
        self._start = self._logged = time.monotonic()
        self._bar: Any = None
        self._shares: dict[Hashable, float] = {}
        self._lock = threading.Lock()

    def advance_task(self, key: Hashable, share: float) -> None:
        """A task has done this share of its work. If it starts again elsewhere, the progress waits for it."""
        with self._lock:
            before = self._shares.get(key, 0.0)
            self._shares[key] = max(share, before)
            self.advance(self._shares[key] - before)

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


@dataclass
class _Running:
    key: Hashable
    told_at: float


@contextmanager
def running(key: Hashable) -> Iterator[None]:
    """This thread works on the task of that key."""
    outer = getattr(_thread, "task", None)
    _thread.task = _Running(key, time.monotonic())
    try:
        yield
    finally:
        _thread.task = outer


@contextmanager
def following(keys: Sequence[Hashable], progress: Progress) -> Iterator[None]:
    """What these tasks tell on local threads counts in the progress."""
    _followed.update(dict.fromkeys(keys, progress))
    try:
        yield
    finally:
        for key in keys:
            _followed.pop(key, None)


def tell_share_done(share: float) -> None:
    """From within a long task, wherever it runs."""
    task: _Running | None = getattr(_thread, "task", None)
    if task is None:
        return
    if progress := _followed.get(task.key):
        progress.advance_task(task.key, share)
    elif "distributed" in sys.modules and time.monotonic() - task.told_at >= QUIET_SECONDS:
        task.told_at = time.monotonic()
        # Outside a worker there is nobody to tell.
        with suppress(ValueError):
            sys.modules["distributed"].get_worker().log_event(TOPIC, {"key": task.key, "share": share})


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
