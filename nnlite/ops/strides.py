"""Views by strides, and where a tensor lies in its memory.

All of it describes the layout that a tensor would have if no kernel had run. A view in which
elements overlap is read-only.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core import views
from nnlite.core.apply import apply
from nnlite.core.numerics import module_of
from nnlite.core.op import Op
from nnlite.ops.creation import shape_from
from nnlite.ops.exporting import export
from nnlite.ops.indexing import PUT
from nnlite.ops.joining import cat
from nnlite.ops.operands import (
    Dims,
    Shape,
    TensorLike,
    axis,
    read,
    sizes,
)

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _strided(x: Any, shape: Sequence[int], strides: Sequence[int], overlaps: bool) -> Any:
    if isinstance(x, np.ndarray):
        return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=not overlaps)
    return module_of(x).lib.stride_tricks.as_strided(x, shape, strides)


def _windows(x: Any, *, dim: int, size: int, step: int) -> Any:
    shape, strides = [*x.shape, size], [*x.strides, x.strides[dim]]
    shape[dim], strides[dim] = (shape[dim] - size) // step + 1, strides[dim] * step
    return _strided(x, shape, strides, overlaps=step < size and shape[dim] > 1)


def _overlaid(windows: Any, *, dim: int, step: int, shape: Shape) -> Any:
    """Each window added back where it came from, in pieces that do not overlap."""
    total, size = module_of(windows).zeros(shape, windows.dtype), windows.shape[-1]
    targets = np.moveaxis(total, dim, -1)
    for start in range(0, size, step):
        length = min(step, size - start)
        end = shape[dim] - (size - start - length)
        part = _windows(targets[..., start:end], dim=len(shape) - 1, size=length, step=step)
        part += np.moveaxis(windows, dim, -2)[..., start : start + length]
    return total


UNFOLD: Op = Op(
    "unfold",
    _windows,
    lambda g, dim, step, input_shape: OVERLAY(g, dim=dim, step=step, shape=input_shape),
    kind="view",
)
OVERLAY: Op = Op(
    "overlay",
    _overlaid,
    lambda g, dim, step, input_shape: UNFOLD(g, dim=dim, size=input_shape[-1], step=step),
    kind="copy",
)


def unfold(input: TensorLike, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size`, `step` apart along an axis. Each is a new last axis."""
    x = read("unfold", input)
    dim = axis("unfold", dimension, x.ndim)
    if x.ndim == 0:
        return unfold(x[None], 0, size, step)[0]
    if not 0 <= size <= x.shape[dim] or step < 1:
        raise ValueError(
            f"unfold: got size {size} and step {step}, expected 0 to {x.shape[dim]} and at least 1"
        )
    return apply(UNFOLD, x, dim=dim, size=size, step=step)


def _may_overlap(shape: Shape, steps: Shape) -> bool:
    reach = 0
    for step, size in sorted(zip(steps, shape, strict=True)):
        if size > 1 and step <= reach:
            return True
        reach += step * max(size - 1, 0)
    return False


def _as_strided(x: Any, *, shape: Shape, steps: Shape) -> Any:
    return _strided(x, shape, [x.strides[0] * n for n in steps], _may_overlap(shape, steps))


def _gathered_back(x: Any, *, steps: Shape, length: int) -> Any:
    places = _as_strided(module_of(x).arange(length), shape=x.shape, steps=steps)
    return PUT(x.reshape(-1), places.reshape(-1), dims=(0,), shape=(length,))


AS_STRIDED: Op = Op(
    "as_strided",
    _as_strided,
    lambda g, steps, input_shape: UNSTRIDED(g, steps=steps, length=input_shape[0]),
    kind="view",
)
UNSTRIDED: Op = Op(
    "unstrided",
    _gathered_back,
    lambda g, steps, input_shape: AS_STRIDED(g, shape=input_shape, steps=steps),
    kind="copy",
)


@export
def as_strided(
    input: TensorLike, size: Dims, stride: Dims, storage_offset: int | None = None
) -> Tensor:
    """A view of the memory behind x, with these sizes and strides. It cannot reach outside it."""
    x, shape, steps = (
        read("as_strided", input),
        sizes("as_strided", [size]),
        sizes("as_strided", [stride]),
    )
    base = views.base_of(x) if x.requires_grad else views.base_of(x).detach()
    layout = views.logical_layout(base)
    order = sorted(range(base.ndim), key=lambda dim: -layout.strides[dim])
    if not layout.transpose(order).flags.c_contiguous:
        raise ValueError("as_strided: got memory with gaps, expected none. Call contiguous() first")
    start = offset_in_memory(x) if storage_offset is None else storage_offset
    last = start + sum(step * (n - 1) for step, n in zip(steps, shape, strict=False))
    inside = 0 in shape or last < base.numel()
    if len(shape) != len(steps) or min((start, *shape, *steps)) < 0 or not inside:
        raise ValueError(
            f"as_strided: got size {shape}, stride {steps} and offset {start}, "
            f"expected a view within {base.numel()} elements"
        )
    return apply(AS_STRIDED, base.permute(order).view(-1)[start:], shape=shape, steps=steps)


def stride(x: Tensor, /, dim: int | None = None) -> Any:
    """How many elements apart neighbours lie in memory, along each axis or along one."""
    layout = views.logical_layout(x)
    steps = [step // layout.itemsize for step in layout.strides]
    for i in reversed(range(x.ndim)):
        if x.shape[i] <= 1 and steps[i] == 0:  # NumPy gives any number where none matters.
            steps[i] = steps[i + 1] * max(x.shape[i + 1], 1) if i + 1 < x.ndim else 1
    return tuple(steps) if dim is None else steps[axis("stride", dim, x.ndim)]


def _address(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def data_ptr(x: Tensor, /) -> int:
    """The address of the first element. Edits in place keep it from now on."""
    x._memory.shared = True
    return _address(x._exported())


class Storage:
    """Where a tensor's memory is, how large it is, and the elements in it."""

    def __init__(self, x: Tensor, /) -> None:
        self._base = views.base_of(x)

    def data_ptr(self) -> int:
        return data_ptr(self._base)

    def nbytes(self) -> int:
        return self._base.array.nbytes

    def __len__(self) -> int:
        return self._base.numel()

    def tolist(self) -> Any:
        return self._base.as_strided([len(self)], [1], 0).tolist()

    __sizeof__, size = nbytes, __len__


def storage(x: Tensor, /) -> Storage:
    """The memory that x and its views share."""
    return Storage(x)


def offset_in_memory(x: Tensor, /) -> int:
    """How many elements into its base's memory a view starts."""
    whole = views.logical_layout(views.base_of(x))
    return (_address(views.follow(whole, views.path_to(x))) - _address(whole)) // whole.itemsize


def resize_(x: Tensor, /, *size: Dims) -> Tensor:
    """Give x another shape. It keeps its first elements, and any new ones are 0."""
    shape = shape_from("resize_", size)
    if shape != x.shape:
        if x.requires_grad:
            raise RuntimeError(
                "resize_: got a tensor that needs a gradient, expected a detached one"
            )
        kept = x.flatten()[: math.prod(shape)]
        missing = math.prod(shape) - len(kept)
        x.data = (cat([kept, x.new_zeros(missing)]) if missing else kept).view(shape)
    return x


def resize_as_(x: Tensor, /, the_template: TensorLike) -> Tensor:
    """`resize_` to another tensor's shape."""
    return resize_(x, the_template.shape)
