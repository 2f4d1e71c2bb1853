"""The `pilot-dask` command: parse, call, print."""

import errno
import gc
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from pilot_dask.credentials import redacted
from pilot_dask.errors import InputError
from pilot_dask_cli import cluster_commands, commands, input_commands  # noqa: F401  (they register themselves)
from pilot_dask_cli.app import app
from pilot_dask_cli.interrupts import interruptible


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redacted(super().format(record))


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 on success, 2 for bad input or usage, and 1 for anything else."""
    if arguments is None:
        # Most of a short run is importing, whose objects all live on; collecting them often is wasted time.
        gc.set_threshold(200_000)
        # A finished run must not fail over a name that the terminal cannot show.
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log, handler = logging.getLogger("pilot_dask"), logging.StreamHandler(sys.stdout)
    handler.setFormatter(_Redacting())
    log.addHandler(handler)
    try:
        with interruptible() if arguments is None else nullcontext():
            app(arguments, prog_name="pilot-dask")
    except InputError as error:
        _fail(str(error), 2)
    except InterruptedError:
        print("Interrupted. The same command continues from the finished stages.", file=sys.stderr, flush=True)
        if arguments is None and "distributed" not in sys.modules:
            # All is cleaned up, and a usual exit would wait for the threads' tasks, which can take minutes.
            os._exit(1)
        sys.exit(1)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cause = "The disk is full: no space is left for the results. Free some" if is_full else error
        _fail(f"{cause}. Finished stages are kept: the same command continues from them.", 1)
    finally:
        log.removeHandler(handler)
        if arguments is None:
            gc.freeze()


def _fail(message: str, status: int) -> None:
    print(f"Error: {redacted(message)}", file=sys.stderr)
    sys.exit(status)
