"""What a recording is made of: steps, and the values that pass between them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnlite.core.device import is_array, to_host
from nnlite.core.op import Op, Options


class CaptureError(RuntimeError):
    """A function does something that a recording cannot hold."""


class CaptureWarning(UserWarning):
    """A captured function runs eagerly."""


class Value:
    """An array of the program. One with no `shape` is a random key, or a kernel's shortcut."""

    def __init__(self, number: int, array: Any = None, base: Value | None = None) -> None:
        self.number = number
        self.shape: Any = getattr(array, "shape", None)
        self.dtype: Any = getattr(array, "dtype", None)
        self.strides: Any = getattr(array, "strides", None)
        self.nbytes: int = getattr(array, "nbytes", 0)
        self.on_host = isinstance(array, np.ndarray)
        self.in_c_order = array is not None and array.flags.c_contiguous
        #: The value whose memory this one shows, if it is a view.
        self.base = base and base.root
        #: The array itself, if it is the same at every call, as a weight's is.
        self.array: Any = None
        #: Whether it follows from numbers in the function's text alone.
        self.is_constant = False
        self.is_edited = False
        #: Whether the program's meaning depends on its strides, as that of an edited view does.
        self.keeps_layout = False

    @property
    def root(self) -> Value:
        return self.base or self

    def __repr__(self) -> str:
        return f"v{self.number}"


@dataclasses.dataclass(eq=False)
class Step:
    """`results = function(*inputs, **options)`, on arrays. Inputs and options may be `Value`s."""

    name: str
    function: Callable[..., Sequence[Any]]
    inputs: Sequence[Any]
    options: Options
    results: Sequence[Value | None] = ()
    #: The op, if the step is one's value.
    op: Op | None = None
    #: An effect is never dropped, and no step moves past it.
    is_effect: bool = False
    #: The steps that a fused one stands for.
    parts: Sequence[Step] = ()

    @functools.cached_property
    def reads(self) -> list[Value]:
        return [x for x in (*self.inputs, *self.options.values()) if type(x) is Value]

    @functools.cached_property
    def writes(self) -> list[Value]:
        return [y for y in self.results if y is not None]

    def __str__(self) -> str:
        given = [repr(x) for x in self.inputs if x is not None]
        if self.op is not None:
            given += [f"{name}={_brief(x)}" for name, x in self.options.items()]
        made = ", ".join(map(declared, self.writes))
        return f"{made}{' = ' * bool(made)}{self.name}({', '.join(given)})"


def declared(value: Value) -> str:
    return f"{value}: {value.dtype}{list(value.shape)}" if value.dtype is not None else str(value)


def _brief(option: Any) -> str:
    return "..." if len(text := str(option)) > 40 else text


def without_dead(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step]:
    """The steps that an output or an effect depends on, without the shortcuts that none uses."""
    live, kept = set(outputs), []
    for step in reversed(steps):
        if step.is_effect or live.intersection(step.writes):
            results = [
                y if y in live or (y and y.shape is not None) else None for y in step.results
            ]
            kept.append(dataclasses.replace(step, results=results))
            live.update(step.reads)
    return kept[::-1]


def same(a: Any, b: Any) -> bool:
    """Whether parts of two recordings would do the same."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Value):
        return (a.number, a.shape, a.dtype) == (b.number, b.shape, b.dtype) and a.array is b.array
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, dict):
        return same(list(a.items()), list(b.items()))
    if isinstance(a, Step):
        return all(same(getattr(a, n), getattr(b, n)) for n in ("function", "inputs", "options"))
    if isinstance(a, functools.partial):
        return same((a.func, a.args), (b.func, b.args))
    if isinstance(a, float | np.floating):
        return repr(a) == repr(b)  # It tells −0 from 0, and NaN equals NaN.
    if is_array(a):
        alike = (a.shape, a.dtype) == (b.shape, b.dtype)
        return alike and to_host(a).tobytes() == to_host(b).tobytes()
    return not hasattr(a, "__apply__") and bool(a == b)
