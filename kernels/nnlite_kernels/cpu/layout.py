"""Bring arrays into the memory order that a kernel wants, copying only when they are not.

A copy that changes which axis is fastest is a batch of transposes, done block by block in
registers, where an element-by-element copy would miss the cache on one side.
"""

import functools

import numpy as np

from nnlite_kernels import Array, settings
from nnlite_kernels.cpu.runtime import count_tasks, empty, empty_like
from nnlite_kernels.cpu.strided import plan_for, walk
from nnlite_kernels.orders import Shape

FLOAT32 = np.dtype(np.float32)
#: Elements that are worth a thread in a kernel that does little with each.
GRAIN = 1 << 14


def is_large(x: Array, size: int | None = None) -> bool:
    """Whether x is float32, and a pass over it, or over `size` elements, is worth a kernel."""
    size = x.size if size is None else size
    return (size >= settings.LARGE or (settings.forced and size > 0)) and x.dtype == FLOAT32


def copy_into(target: Array, source: Array) -> Array:
    """Fill `target` with the values of `source`, which may broadcast, and return it."""
    if is_large(source, target.size):
        arrays = [target, source]
        walk.launch(count_tasks(target.size, GRAIN), plan_for(arrays, 1), arrays, 0, None)
    else:
        np.copyto(target, source)
    return target


def in_c_order(x: Array) -> Array:
    """`x`, or a copy of it, in C order."""
    return x if x.flags.c_contiguous else copy_into(empty(x.shape, x.dtype), x)


def gapless(x: Array) -> Array:
    """`x`, or a copy with the same order of axes, as one forward run of memory."""
    if x.flags.c_contiguous or not _has_gaps(x.shape, x.strides, x.itemsize):
        return x
    return copy_into(empty_like(x), x)


@functools.lru_cache(1024)
def _has_gaps(shape: Shape, strides: Shape, expected: int) -> bool:
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride != expected:
            return True
        expected *= size
    return False


def laid_like(x: Array, model: Array) -> Array:
    """`x`, or a copy of it, in the same memory order as the gapless `model`."""
    if x.strides == model.strides or (x.flags.c_contiguous and model.flags.c_contiguous):
        return x
    return copy_into(empty_like(model), x)


def reshaped(x: Array, shape: Shape) -> Array:
    """`x.reshape(shape)`, with a quick copy if it takes one."""
    try:
        return x.reshape(shape, copy=False)
    except ValueError:
        return in_c_order(x).reshape(shape)


def around(x: Array, dim: int) -> tuple[int, int, int]:
    """A gapless array in memory order: the elements before an axis, along it, and after it."""
    size = x.shape[dim]
    inner = x.strides[dim] // x.itemsize if size > 1 else 1
    return x.size // (size * inner), size, inner


def empty_in_order(shape: Shape, model: Array) -> Array:
    """An uninitialised array whose axes lie in memory in the order of `model`'s."""
    if model.flags.c_contiguous or 0 in model.strides:
        return empty(shape, model.dtype)
    order = sorted(range(model.ndim), key=lambda axis: -abs(model.strides[axis]))
    array = empty([shape[axis] for axis in order], model.dtype)
    return array.transpose([order.index(axis) for axis in range(model.ndim)])
