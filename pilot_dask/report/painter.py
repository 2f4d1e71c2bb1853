"""Drawing the figures on two cores.

matplotlib holds the interpreter's lock, so threads do not help. A command therefore starts a second process, which
imports matplotlib while the analysis runs and then takes charts from the same pile as this one. It only returns bytes,
and ends when its input closes.
"""

import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pilot_dask.report.chart import Chart

# The painter draws so many in the time that this process would take to import matplotlib.
FEW_CHARTS = 2
_waiting: list[subprocess.Popen[bytes]] = []


def start_painter(n_threads: int) -> None:
    if n_threads > 1:
        _start_once()


@cache
def _start_once() -> None:
    """For the first report of this process. Later ones find matplotlib imported, and gain less than a start costs."""
    # -P ignores the working directory.
    command = [sys.executable, "-P", "-m", "pilot_dask.report.paper"]
    _waiting.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))


@contextmanager
def painting(charts: Mapping[str, Chart], folder: Path) -> Iterator[None]:
    """The painter starts on the charts at once. When the block ends, this process joins in until all are written."""
    # Those with many panels take longest, so they go first.
    pile = deque(sorted(charts, key=lambda name: -len(charts[name].panels)))
    with ThreadPoolExecutor(1) as threads:
        painted = threads.submit(_hand_over, _waiting.pop(), charts, pile) if _waiting else None
        try:
            yield
            if painted and len(pile) <= FEW_CHARTS:
                painted.result()
            for name in _taken(pile):
                _write(_render(charts[name]), folder / name)
        finally:
            pile.clear()
    for name, files in painted.result().items() if painted else ():
        _write(files or _render(charts[name]), folder / name)


def _taken(pile: deque[str]) -> Iterator[str]:
    """Two threads may take from one pile."""
    with suppress(IndexError):
        while True:
            yield pile.popleft()


def _hand_over(
    painter: subprocess.Popen[bytes], charts: Mapping[str, Chart], pile: deque[str]
) -> dict[str, dict[str, bytes]]:
    """If the painter dies, its last chart has no files. Drawing that again here raises the error where it is seen."""
    assert painter.stdin is not None and painter.stdout is not None
    painted: dict[str, dict[str, bytes]] = {}
    with suppress(OSError, EOFError, pickle.UnpicklingError), painter:
        for name in _taken(pile):
            painted[name] = {}
            _WithoutPandas(painter.stdin).dump(charts[name])
            painter.stdin.flush()
            painted[name] = pickle.load(painter.stdout)
    return painted


class _WithoutPandas(pickle.Pickler):
    """Sends columns as arrays, which spares the painter an import."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, pd.Series | pd.Index):
            return np.asarray, (value.to_numpy(na_value=np.nan) if value.hasnans else value.to_numpy(),)
        return NotImplemented


def _render(chart: Chart) -> dict[str, bytes]:
    from pilot_dask.report.paper.files import render

    return render(chart)


def _write(files: Mapping[str, bytes], stem: Path) -> None:
    for suffix, content in files.items():
        stem.with_suffix(f".{suffix}").write_bytes(content)
