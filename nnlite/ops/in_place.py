"""Edits in place, on the tape and off it.

Every edit ends in `store`, which writes the new values, and notes the time so that a backward pass
that needed the old ones stops. On the tape, it also gives the edited tensor's base a new node.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import numpy as np

from nnlite.core import dtypes, seam, views
from nnlite.core.apply import Node, apply
from nnlite.core.device import move
from nnlite.core.grad_mode import enable_grad, mode
from nnlite.core.interception import effect
from nnlite.core.memory import edit_now
from nnlite.core.op import Op
from nnlite.core.primitives import SLICE
from nnlite.core.tensor_base import wrap
from nnlite.core.variadic import Variadic
from nnlite.ops.indexing import TAKE, at, parse_index
from nnlite.ops.operands import (
    Operand,
    Shape,
    broadcast_shape,
    cast,
    is_tensor,
    read,
    read_for,
    transfer,
)

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

Options = ParamSpec("Options")
Path = Sequence[views.Step]


def _overwritten(base: Any, value: Any, *indices: Any, path: Path, dims: Shape) -> Any:
    """A copy of `base` that has `value` in the view that `path` leads to, or at indices in it."""
    stages = [base.copy()]
    for step in path:
        stages.append(views.follow(stages[-1], [step]))
    stages[-1][at(dims, indices) if dims else ...] = value
    for view, source in itertools.pairwise(reversed(stages)):
        if view.size and not np.may_share_memory(view, source):  # A reshape had to copy.
            source[...] = view.reshape(source.shape)
    return stages[0]


def _divided(
    grads: Sequence[Any], indices: Sequence[Any], path: Path, dims: Shape, **_: Any
) -> Any:
    """The overwritten part's gradient goes to the value, and the rest to the old base."""
    part = views.follow(grads[0], path)
    rest = OVERWRITE(grads[0], 0, *indices, path=path, dims=dims)
    return rest, TAKE(part, *indices, dims=dims) if dims else part


OVERWRITE: Op = Variadic("overwrite", _overwritten, _divided, kind="copy", saves=slice(2, None))


@effect("store")
def store(
    x: Tensor, value: Tensor, *indices: Tensor, op: str, dims: Shape = (), spare: bool = False
) -> None:
    """Put `value`, of x's dtype, in x or at its `indices`. A `spare` value has no other use."""
    edges = [views.base_of(x)._edge(), value._edge()] if mode.recording else [None, None]
    if spare and not x._memory.shared and not (x._requires_grad and x._node is None):
        _swap(op, x, value)
    else:
        source = value.array
        is_number = isinstance(source, np.ndarray) and source.ndim == 0  # It needs no upload.
        index = at(dims, [i.array for i in indices]) if dims else ...
        if dims or not seam.run_copy(x.array, source):
            x.array[index] = source[()] if is_number else move(source, x.device)
        x._memory.note_edit(op, x.array)
        if x._view is not None and views.base_of(x)._is_data:
            x._memory.note_part(x.array)
    if any(edges):
        _record(x, value, edges, indices, dims, whole=spare)


def _record(
    x: Tensor, value: Tensor, edges: list[Any], indices: Sequence[Tensor], dims: Shape, whole: bool
) -> None:
    """Give x's base a new node. If `value` replaced the whole of it, that is the value's."""
    base = views.base_of(x)
    if not (whole and base is x and value._node is not None):
        result, options = base._alias(), {"path": views.path_to(x), "dims": dims}
        Node(OVERWRITE, (base, value, *indices), edges + [None] * len(indices), options, [result])
        value = result
    views.retie(base, value)


def adopt(op: str, x: Tensor, value: Tensor) -> None:
    """Tell the tape of an edit that is done already: x's memory now holds the result `value`."""
    _check_tape(op, x)
    _record(x, value, [views.base_of(x)._edge(), value._edge()], (), (), whole=True)


def _swap(op: str, x: Tensor, value: Tensor) -> None:
    """Nothing else can see x's memory, so taking the value's is an edit too, and copies nothing."""
    if value._memory.shared or value.array.strides != x.array.strides:
        array = np.empty_like(x.array)
        array[...] = value.array
        value = wrap(array, shared=False)
    value._memory.is_rearranged = x._memory.is_rearranged
    x._memory.note_edit(op, x.array)
    x._last_swap = x._memory.last_edit
    x.array, x._memory = value.array, value._memory


def _check_tape(op: str, x: Tensor) -> None:
    base = views.base_of(x)
    if not (mode.recording and base._requires_grad):
        return
    if base._node is None:
        raise RuntimeError(
            f"{op}: cannot edit a leaf that needs a gradient, or a view of one. To change weights, "
            "edit under `with nnlite.no_grad():`. Otherwise edit a clone()"
        )
    if not x.requires_grad:
        raise RuntimeError(
            f"{op}: got a view that was taken under no_grad() of a tensor on the tape. Take the "
            "view and edit it both inside that block, or both outside"
        )


def is_read_only(x: Tensor, one_value: bool = False) -> bool:
    """An expanded tensor is, unless all its elements are to get `one_value`."""
    array = x.array
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        return True
    if one_value or 0 not in array.strides or not array.size:
        return False
    return any(n > 1 and not stride for n, stride in zip(array.shape, array.strides, strict=True))


def _check_editable(op: str, x: Tensor, one_value: bool = False) -> None:
    _check_tape(op, x)
    if is_read_only(x, one_value):
        raise RuntimeError(f"{op}: got an expanded or read-only tensor. Edit a clone() of it")


def overwrite(
    op: str, x: Tensor, value: Operand, dims: Shape = (), indices: Sequence[Tensor] = ()
) -> Tensor:
    """Store any value that broadcasts to x, or to its part at `indices` along `dims`."""
    source = read_for(op, value, x.array.dtype)
    is_constant = not (mode.recording and source.requires_grad)
    _check_editable(op, x, one_value=source.array.ndim == 0 and is_constant)
    shape = _part_shape(x.array.shape, dims, indices) if dims else x.array.shape
    while source.array.ndim > len(shape) and source.array.shape[0] == 1:
        source = source[0]
    if broadcast_shape(op, shape, source.array.shape) != shape:
        raise ValueError(f"{op}: got values of shape {source.shape}, expected {shape}")
    store(x, source if is_constant else transfer(source, x.device), *indices, op=op, dims=dims)
    return x


def _part_shape(shape: Shape, dims: Shape, indices: Sequence[Tensor]) -> Shape:
    """NumPy's rule: the indices' axes stay in place if they are neighbours, or else go first."""
    picked = broadcast_shape("index", *[index.array.shape for index in indices])
    rest = tuple([size for dim, size in enumerate(shape) if dim not in dims])
    place = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
    return rest[:place] + picked + rest[place:]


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
    basic, dims, indices = parse_index(x, index)
    values = np.asarray(value) if isinstance(value, list | tuple) else value
    kept = [transfer(i, x.device).clone() for i in indices]  # The caller may change theirs.
    overwrite("item assignment", apply(SLICE, x, index=basic), values, dims, kept)


def edited(name: str, op: Callable[..., Tensor], input: Any, *args: Any, **kwargs: Any) -> Tensor:
    """Store `op(input, ...)` in `input`."""
    x = read(name, input)
    _check_editable(name, x)
    tensors = [t for t in (x, *args, *kwargs.values()) if is_tensor(t)]
    if mode.recording and any(t.requires_grad for t in tensors):
        # The op may save what is about to be overwritten.
        old = {id(t): _snapshot(t) for t in tensors if t._memory is x._memory}
        args = tuple([old.get(id(t), t) for t in args])
        result = op(old[id(x)], *args, **{key: old.get(id(t), t) for key, t in kwargs.items()})
    else:
        result = op(x, *args, **kwargs)
    if result.array.dtype is not x.array.dtype:
        if not dtypes.can_hold(x.dtype, result.dtype):
            raise TypeError(
                f"{name}: got a result of dtype {result.dtype}, expected one that fits {x.dtype}"
            )
        result = cast(result, x.dtype)
    if result.array.shape != x.array.shape:
        raise ValueError(f"{name}: got a result of shape {result.shape}, expected {x.shape}")
    store(x, result, op=name, spare=id(result) not in map(id, tensors))
    return x


def _snapshot(x: Any) -> Any:
    """x as it is now. Memory that is not shared will be swapped out whole, and needs no copy."""
    if x._memory.shared or mode.interceptor is not None:
        return x.clone()
    old = wrap(x.array)
    old._memory.is_rearranged = x._memory.is_rearranged
    old._tie(x._node, x._result_index)
    return old


def edit(
    op: Callable[Concatenate[Any, Options], Tensor],
) -> Callable[Concatenate[Tensor, Options], Tensor]:
    """The in-place form of an op: `x.add_(y)` stores `x.add(y)` in x."""
    name = f"{op.__name__}_"

    def method(x: Tensor, /, *args: Options.args, **kwargs: Options.kwargs) -> Tensor:
        return edited(name, op, x, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"`{op.__name__}`, in place."
    return method


def reshaping(
    op: Callable[Concatenate[Any, Options], Tensor],
) -> Callable[Concatenate[Tensor, Options], Tensor]:
    """The in-place form of a view: x becomes that view of its former self."""
    name = f"{op.__name__}_"

    def method(x: Tensor, /, *args: Options.args, **kwargs: Options.kwargs) -> Tensor:
        _check_tape(name, x)
        former = x._alias()
        former._tie(x.grad_fn, x._result_index)
        former._view = x._view
        with enable_grad():
            view = op(former, *args, **kwargs)
        x.array, x._last_swap = view.array, edit_now(name)
        if x._node is not None or not x._requires_grad:  # A weight stays a leaf.
            x._view = view._view
            views.retie(x, view)
        return x

    method.__name__, method.__doc__ = name, f"`{op.__name__}`, in place."
    return method
