"""Standing between a program and its ops. Profilers, tracers and transforms are all made so."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, Self, cast

from nnlite.core.grad_mode import mode
from nnlite.core.numerics import Function
from nnlite.core.op import Formula, Op, Options


class Interceptor:
    """A `with` block in which every op of this thread is offered to `intercept`.

    While `intercept` runs, the interceptor is off, and the one around it is on. So ops that it
    calls go on outward, and interceptors nest in any order.
    """

    _outer: "Interceptor | None" = None
    _entered = False
    #: The names of the events, such as "read", that go to `on_event`. See `events.py`.
    events: Collection[str] = ()

    def intercept(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        """What the program gets as the op's result."""
        return op(*inputs, **options)

    def on_event(self, name: str, call: Formula, inputs: Sequence[Any], options: Options) -> Any:
        """`intercept`, for an event. `call` passes it on outward."""
        return call(*inputs, **options)

    def look_inside(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        """Within `intercept`: run a fused op or an effect, and be offered what it is made of."""
        mode.interceptor = self
        try:
            return op.value(*inputs, **options)
        finally:
            mode.interceptor = self._outer

    def offer(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        try:
            mode.interceptor = self._outer
            return self.intercept(op, inputs, options)
        finally:
            mode.interceptor = self

    def __enter__(self) -> Self:
        if self._entered:
            raise RuntimeError(f"{type(self).__name__}: this one is running. Make another")
        self._entered, self._outer, mode.interceptor = True, mode.interceptor, self
        return self

    def __exit__(self, *error: object) -> None:
        self._entered, self._outer, mode.interceptor = False, None, self._outer


class Effect(Op):
    """Something that changes state, such as an edit or an update. It is offered, not recorded."""

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if mode.interceptor is None:
            return self.value(*inputs, **options)
        return mode.interceptor.offer(self, inputs, options)


def effect(name: str) -> Callable[[Function], Function]:
    """Offer each call of a function or a method, as an op of this name and of the kind "effect"."""

    def decorate(function: Function) -> Function:
        op = Effect(name, function, kind="effect")

        @functools.wraps(function)
        def offered(*inputs: Any, **options: Any) -> Any:
            if mode.interceptor is None:
                return function(*inputs, **options)
            return mode.interceptor.offer(op, inputs, options)

        return cast(Function, offered)

    return decorate
