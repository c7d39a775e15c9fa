"""Ctrl-C and SIGTERM wait until the step is finished and saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType


@contextlib.contextmanager
def deferred(on_signal: Callable[[str], None]) -> Iterator[None]:
    """Tell `on_signal` of a signal, and let it take its usual course only once the block ends.

    A second Ctrl-C does not wait. Python gives signals to the main thread alone, so in any other
    this does nothing.
    """
    in_main = threading.current_thread() is threading.main_thread()
    usual = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        # A handler that was set from C shows as None, and could not be put back.
        if in_main and (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None)
    }
    received: list[signal.Signals] = []

    def defer(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(signal.Signals(number))
        on_signal(received[-1].name)

    try:
        for number in usual:
            signal.signal(number, defer)
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    if received:
        if usual[received[0]] == signal.SIG_DFL:
            raise SystemExit(128 + received[0])  # Unlike the default, this flushes open files.
        signal.raise_signal(received[0])
