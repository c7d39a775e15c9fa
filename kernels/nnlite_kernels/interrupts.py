"""Ctrl-C waits for work that it would break, or be lost in.

A large package whose import is cut short cannot be imported again. And an exception that is raised
inside a finalizer, of which llvmlite and Python's own imports have many, is printed and dropped.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """Run Python's signal handlers when the block ends, and not within it."""
    if threading.current_thread() is not threading.main_thread():  # Only that one runs handlers.
        yield
        return
    received: dict[int, FrameType | None] = {}
    handlers: dict[int, Callable[..., object]] = {
        n: each for n in signal.valid_signals() if callable(each := signal.getsignal(n))
    }
    try:
        for number in handlers:
            signal.signal(number, received.__setitem__)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught, frame in received.items():
            handlers[caught](caught, frame)
