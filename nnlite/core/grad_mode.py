"""Whether ops are recorded on the tape, and who intercepts them. Each thread has its own mode."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

__all__ = ["enable_grad", "inference_mode", "is_grad_enabled", "no_grad", "set_grad_enabled"]

Function = TypeVar("Function", bound=Callable[..., Any])


class _Mode(threading.local):
    def __init__(self) -> None:
        self.recording = True
        self.outer: list[bool] = []
        #: The innermost `Interceptor`, if any.
        self.interceptor: Any = None


mode = _this_thread = _Mode()


def is_grad_enabled() -> bool:
    """Whether ops in this thread are recorded."""
    return mode.recording


class _Switch:
    """A `with` block or a decorator. It keeps no state, so it can be nested and shared."""

    recording: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """`@no_grad` means `@no_grad()`."""
        return cls()(args[0]) if args and callable(args[0]) else super().__new__(cls)

    def __init__(self) -> None:
        pass

    def __enter__(self) -> None:
        mode.outer.append(mode.recording)
        mode.recording = self.recording

    def __exit__(self, *error: object) -> None:
        mode.recording = mode.outer.pop()

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            # Not `with self`: a Ctrl-C can come as `__exit__` begins, and the mode would stay.
            before, depth = mode.recording, len(mode.outer)
            try:
                mode.recording = self.recording
                return function(*args, **kwargs)
            finally:
                mode.recording = before
                del mode.outer[depth:]

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The caller runs between the items, in its own mode.
            items, reply = function(*args, **kwargs), None
            while True:
                try:
                    with self:
                        item = items.send(reply)
                except StopIteration as stop:
                    return stop.value
                reply = yield item

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(Function, functools.wraps(function)(wrapper))


class no_grad(_Switch):
    """Record nothing inside this block or function: for evaluation, and for editing weights."""

    recording = False


class enable_grad(_Switch):
    """Record inside this block or function, even within `no_grad`."""

    recording = True


class inference_mode(_Switch):
    """The same as `no_grad`, unless `mode` is False."""

    def __init__(self, mode: bool = True) -> None:
        self.recording = not mode


class set_grad_enabled:
    """Switch recording on or off: from now on, or within a `with` block or a decorated function."""

    def __init__(self, mode: bool) -> None:
        self._before, _this_thread.recording = is_grad_enabled(), bool(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        mode.recording = self._before

    def __call__(self, function: Function) -> Function:
        switch = enable_grad() if mode.recording else no_grad()
        mode.recording = self._before
        return switch(function)
