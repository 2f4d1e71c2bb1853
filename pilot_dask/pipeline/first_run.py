"""On the first run after installing, another process fills the kernels' cache while this one reads the cells."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread

from pilot_dask.installation import kernel_cache

FILLED = "filled"
PATIENCE_SECONDS = 60
_compiling: list[Thread] = []


def start_filling_caches(has_second_thread: bool) -> None:
    folder = kernel_cache()
    if folder and has_second_thread and not _compiling and not (folder / FILLED).exists():
        _compiling.append(_in_background(["-m", "pilot_dask.kernels.ahead"], folder / FILLED))


def wait_for_kernels() -> None:
    """Which is sooner than compiling them a second time."""
    for thread in _compiling:
        thread.join()


def _in_background(arguments: list[str], mark: Path) -> Thread:
    def work() -> None:
        # After a failure, whatever is missing is made where it is first used. -P ignores the working directory.
        with suppress(OSError, subprocess.SubprocessError):
            command = [sys.executable, "-P", *arguments]
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE_SECONDS)
            mark.touch()

    thread = Thread(target=work, daemon=True)
    thread.start()
    return thread
