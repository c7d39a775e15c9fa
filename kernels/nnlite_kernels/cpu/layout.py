"""Bring arrays into the memory order that a kernel wants, copying only when they are not.

A copy that changes which axis is fastest is a batch of transposes, done block by block in
registers, where an element-by-element copy would miss the cache on one side.
"""

from collections.abc import Sequence

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.blocks import Stack, block, copy, matrix_at
from nnlite_kernels.cpu.runtime import ceil_div, count_tasks, empty, empty_like, kernel, span

FLOAT32 = np.dtype(np.float32)
#: Elements that are worth a thread in a kernel that does little with each.
GRAIN = 1 << 14
_BLOCK = 64


@kernel
def _copy_stack(task: int, n_tasks: int, source: Stack, target: Stack) -> None:
    down, across = ceil_div(source.rows, _BLOCK), ceil_div(source.cols, _BLOCK)
    start, stop = span(task, n_tasks, source.outer * source.inner * down * across, 1)
    for unit in range(start, stop):
        index, i, j = unit // (down * across), unit // across % down, unit % across
        part = block(matrix_at(source, index), i * _BLOCK, _BLOCK, j * _BLOCK, _BLOCK)
        place = block(matrix_at(target, index), i * _BLOCK, _BLOCK, j * _BLOCK, _BLOCK)
        copy(part, place.data, place.row_stride, part.cols)


def copy_into(target: Array, source: Array) -> Array:
    """Fill `target`, which has no gaps, with the values of `source`, and return it."""
    if source.dtype == FLOAT32 and source.size >= (2 if settings.forced else GRAIN):
        order = sorted(range(target.ndim), key=lambda axis: -target.strides[axis])
        turned = source.transpose(order)
        shape = _merged(turned)
        if 2 <= len(shape) <= 4:
            shape = [1] * (4 - len(shape)) + shape
            old, new = turned.reshape(shape), target.transpose(order).reshape(shape)
            rows = min((2, 1, 0), key=lambda axis: shape[axis] == 1 or old.strides[axis] != 4)
            n_tasks = count_tasks(source.size, GRAIN)
            _copy_stack.launch(n_tasks, old.swapaxes(rows, 2), new.swapaxes(rows, 2))
            return target
    np.copyto(target, source)
    return target


def _merged(x: Array) -> list[int]:
    """The shape of `x` with as few axes as a view of it can have."""
    shape: list[int] = []
    previous = None
    for size, stride in zip(x.shape, x.strides, strict=True):
        if size > 1:
            shape.append(shape.pop() * size if previous == size * stride else size)
            previous = stride
    return shape


def in_c_order(x: Array) -> Array:
    """`x`, or a copy of it, in C order."""
    return x if x.flags.c_contiguous else copy_into(empty(x.shape, x.dtype), x)


def gapless(x: Array) -> Array:
    """`x`, or a copy with the same order of axes, as one forward run of memory."""
    if x.flags.c_contiguous:
        return x
    expected = x.itemsize
    for stride, size in sorted(zip(x.strides, x.shape, strict=True)):
        if size > 1 and stride != expected:
            return copy_into(empty_like(x), x)
        expected *= size
    return x


def laid_like(x: Array, model: Array) -> Array:
    """`x`, or a copy of it, in the same memory order as the gapless `model`."""
    if x.strides == model.strides or (x.flags.c_contiguous and model.flags.c_contiguous):
        return x
    return copy_into(empty_like(model), x)


def contiguous(x: Array) -> Result | None:
    """A copy in C order, whose gradient goes back to the order of `x`."""
    if x.dtype != FLOAT32 or (x.size < GRAIN and not settings.forced):
        return None

    def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
        return [copy_into(empty_like(x), grad)]

    return copy_into(empty(x.shape), x), backward
