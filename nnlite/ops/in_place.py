"""Edits in place. They are for tensors off the tape: weights under `no_grad`, gradients and data.

Each edit raises the tensor's version, so a backward pass that needed the old values stops.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import numpy as np

from nnlite.core import dtypes
from nnlite.core.device import Array, move
from nnlite.core.grad_mode import mode
from nnlite.ops.indexing import parse_index
from nnlite.ops.operands import Operand, Shape, broadcast_shape, is_tensor, read_for

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

Options = ParamSpec("Options")


def on_tape(*values: object) -> bool:
    return mode.recording and any(is_tensor(x) and x.requires_grad for x in values)


def _refuse_on_tape(op: str, values: tuple[object, ...], instead: str) -> None:
    if on_tape(*values):
        raise RuntimeError(
            f"{op}: cannot edit in place when a tensor needs a gradient. {instead} "
            "To change weights or store results, edit under `with nnlite.no_grad():`"
        )


def _check_editable(op: str, x: Tensor, others: tuple[object, ...], instead: str) -> None:
    _refuse_on_tape(op, (x, *others), instead)
    if isinstance(x.array, np.ndarray) and not x.array.flags.writeable:
        raise RuntimeError(f"{op}: got an expanded or read-only tensor. Edit a clone() of it")


def _store(op: str, x: Tensor, view: Array, index: Any, shape: Shape, value: Operand) -> Tensor:
    source = read_for(op, value, x.dtype).array
    while source.ndim > len(shape) and source.shape[0] == 1:
        source = source[0, ...]
    if broadcast_shape(op, shape, source.shape) != shape:
        raise ValueError(f"{op}: got values of shape {source.shape}, expected {shape}")
    is_number = isinstance(source, np.ndarray) and source.ndim == 0  # It needs no upload.
    view[index] = source[()] if is_number else move(source, x.device)
    x._version[0] += 1
    return x


def overwrite(op: str, x: Tensor, value: Operand) -> Tensor:
    _check_editable(op, x, (value,), "To stay on the tape, make a new tensor.")
    return _store(op, x, x.array, ..., x.shape, value)


def copy_(x: Tensor, /, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite x with `src`, which may broadcast, and have another dtype or device."""
    return overwrite("copy_", x, src)


def fill_(x: Tensor, /, value: Operand) -> Tensor:
    """Set every element to `value`."""
    return overwrite("fill_", x, value)


def zero_(x: Tensor, /) -> Tensor:
    """Set every element to 0."""
    return overwrite("zero_", x, 0)


def setitem(x: Tensor, index: Any, value: Any) -> None:
    """x[index] = value."""
    instead = "Build a new tensor with where, masked_fill, scatter, cat or stack."
    _check_editable("item assignment", x, (value,), instead)
    basic, fancy = parse_index(x, index)
    view = x.array[basic]
    shape = view[fancy].shape if fancy else view.shape
    values = np.asarray(value) if isinstance(value, list | tuple) else value
    _store("item assignment", x, view, fancy or ..., shape, values)


def edit(
    op: Callable[Concatenate[Any, Options], Tensor],
) -> Callable[Concatenate[Tensor, Options], Tensor]:
    """The in-place form of an op: `x.add_(y)` stores `x.add(y)` in x."""
    name = op.__name__

    def method(x: Tensor, /, *args: Options.args, **kwargs: Options.kwargs) -> Tensor:
        instead = f"Write `x = x.{name}(...)` to stay on the tape."
        _check_editable(f"{name}_", x, (*args, *kwargs.values()), instead)
        result = op(x, *args, **kwargs)
        if not dtypes.can_hold(x.dtype, result.dtype):
            raise TypeError(
                f"{name}_: got a result of dtype {result.dtype}, expected one that fits {x.dtype}"
            )
        if result.shape != x.shape:
            raise ValueError(f"{name}_: got a result of shape {result.shape}, expected {x.shape}")
        return _store(f"{name}_", x, x.array, ..., x.shape, result)

    method.__name__, method.__doc__ = f"{name}_", f"`{name}`, in place."
    return method


def reshaping(
    op: Callable[Concatenate[Any, Options], Tensor],
) -> Callable[Concatenate[Tensor, Options], Tensor]:
    """The in-place form of a view: x takes the view's shape, and its values stay as they are."""
    name = op.__name__

    def method(x: Tensor, /, *args: Options.args, **kwargs: Options.kwargs) -> Tensor:
        _refuse_on_tape(f"{name}_", (x,), f"Write `x = x.{name}(...)` to stay on the tape.")
        x.array = op(x, *args, **kwargs).array
        return x

    method.__name__, method.__doc__ = f"{name}_", f"`{name}`, in place."
    return method


def augmented(op: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    """`x += y` and its kin: in place off the tape, and `x = x + y` on it."""
    in_place = edit(op)

    def method(x: Tensor, other: Operand, /) -> Tensor:
        # Rebinding a weight would silently leave the model's own copy as it was, so that raises.
        is_weight = x.requires_grad and x.is_leaf
        return op(x, other) if on_tape(x, other) and not is_weight else in_place(x, other)

    return method
