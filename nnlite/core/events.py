"""What a program does that is no op: it reads a value, detaches, checks indices or draws.

Most interceptors have no use for these, so each lists the `events` that it wants.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

from nnlite.core.grad_mode import Function, mode


def event(name: str) -> Callable[[Function], Function]:
    """Hand each call of a function to `on_event` of the innermost interceptor that wants it."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def offered(*inputs: Any, **options: Any) -> Any:
            innermost = taker = mode.interceptor
            while taker is not None and name not in taker.events:
                taker = taker._outer
            if taker is None:
                return function(*inputs, **options)
            try:
                mode.interceptor = taker._outer
                return taker.on_event(name, offered, inputs, options)
            finally:
                mode.interceptor = innermost

        return cast(Function, offered)

    return decorate
