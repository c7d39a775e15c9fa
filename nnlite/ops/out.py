"""`out=`, which every function of `nnlite`, `linalg` and `special` takes."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from nnlite.core.dtypes import can_hold
from nnlite.core.grad_mode import mode
from nnlite.core.nested import leaves
from nnlite.ops.in_place import overwrite
from nnlite.ops.operands import is_tensor
from nnlite.ops.strides import resize_


def accept_out(namespace: dict[str, Any]) -> None:
    """Give it to each public op of a module. The methods stay the bare ops."""
    home = namespace["__name__"]
    for name in namespace["__all__"]:
        op = namespace.get(name)
        if inspect.isfunction(op) and (op.__module__ == home or ".ops." in op.__module__):
            namespace[name] = _with_out(op)
            namespace[name].__module__, namespace[name].__qualname__ = home, name  # For pickle.


def _with_out(op: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return op(*args)
        if (out := kwargs.pop("out", None)) is None:
            return op(*args, **kwargs)
        if is_tensor(out) and not any(map(is_tensor, leaves((args, kwargs)))):
            kwargs = {"dtype": out.dtype, **kwargs}  # A new tensor is made for `out`.
        return _stored(op.__name__, op(*args, **kwargs), out)

    return call


def _stored(op: str, result: Any, out: Any) -> Any:
    """Copy each result into its tensor, which is resized if need be."""
    results, targets = leaves(result), leaves(out)
    if len(results) != len(targets) or not all(map(is_tensor, results + targets)):
        raise TypeError(f"{op}: got out of {type(out).__name__}, expected a tensor for each result")
    for y, target in zip(results, targets, strict=True):
        if mode.recording and (y.requires_grad or target.requires_grad):
            raise RuntimeError(
                f"{op}: got out= and a tensor that needs a gradient, expected either"
            )
        if not can_hold(target.dtype, y.dtype):
            raise TypeError(
                f"{op}: got out of dtype {target.dtype}, expected one that holds {y.dtype}"
            )
    for y, target in zip(results, targets, strict=True):
        overwrite(op, resize_(target, y.shape), y)
    return out if is_tensor(result) else getattr(result, "_make", tuple)(targets)
