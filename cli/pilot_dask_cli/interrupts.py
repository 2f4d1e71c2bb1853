"""Making Ctrl-C, and a batch system's polite kill, end a command in one way wherever they strike."""

import signal
import sys
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Timer
from typing import Any


@contextmanager
def interruptible() -> Iterator[None]:
    """Raises `InterruptedError` after either signal, whatever a library made of it on the way up."""
    heard = Event()

    def hear(*_: Any) -> None:
        heard.set()
        raise KeyboardInterrupt

    def repeat(lost: Any) -> None:
        # Python drops an exception that is raised in a finaliser or in a callback from C.
        if lost.exc_type is KeyboardInterrupt:
            Timer(0.05, interrupt_main, [signal.SIGTERM]).start()
        else:
            sys.__unraisablehook__(lost)

    signal.signal(signal.SIGTERM, hear)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, hear)
    sys.unraisablehook = repeat
    try:
        yield
    except BaseException:
        if heard.is_set():
            raise InterruptedError from None
        raise
