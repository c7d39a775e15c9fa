"""Bring arrays into the memory order that a kernel wants, copying only when they are not.

A copy that changes which axis is fastest is a batch of transposes, done block by block in
registers, where an element-by-element copy would miss the cache on one side.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.blocks import block, copy
from nnlite_kernels.cpu.runtime import (
    Floats,
    Matrix,
    ceil_div,
    count_tasks,
    empty,
    empty_like,
    kernel,
    span,
)

Shape = tuple[int, ...]

FLOAT32 = np.dtype(np.float32)
#: Elements that are worth a thread in a kernel that does little with each.
GRAIN = 1 << 14
_BLOCK = 64


class _Axis(NamedTuple):
    """An axis of a copy: its size, and its stride in the source and in the target."""

    size: int
    old: int
    new: int


@kernel
def _copy_axes(task: int, n_tasks: int, source: Floats, target: Floats, axes: list[_Axis]) -> None:
    """Copy along four axes, of which the last is the target's fastest."""
    outer, inner, rows, cols = axes[0], axes[1], axes[2], axes[3]
    down, across = ceil_div(rows.size, _BLOCK), ceil_div(cols.size, _BLOCK)
    start, stop = span(task, n_tasks, outer.size * inner.size * down * across, 1)
    for unit in range(start, stop):
        index = unit // (down * across)
        i = unit // across % down * _BLOCK
        j = unit % across * _BLOCK
        m, n = index // inner.size, index % inner.size
        whole = Matrix(
            source + (m * outer.old + n * inner.old), rows.size, cols.size, rows.old, cols.old
        )
        part = block(whole, i, _BLOCK, j, _BLOCK)
        copy(part, target + (m * outer.new + n * inner.new + i * rows.new + j), rows.new, part.cols)


def copy_into(target: Array, source: Array) -> Array:
    """Fill `target`, which has no gaps, with the values of `source`, and return it."""
    large = source.dtype == FLOAT32 and source.size >= (2 if settings.forced else GRAIN)
    if large and (axes := _four_axes(source.shape, source.strides, target.strides)):
        _copy_axes.launch(count_tasks(source.size, GRAIN), source, target, axes)
    else:
        np.copyto(target, source)
    return target


@functools.lru_cache(1024)
def _four_axes(shape: Shape, old_strides: Shape, new_strides: Shape) -> list[_Axis] | None:
    """The copy as a batch of matrices, if it is one, with the source's fastest axis for rows."""
    axes: list[_Axis] = []
    for new, old, size in sorted(zip(new_strides, old_strides, shape, strict=True), reverse=True):
        if old % 4:
            return None
        if size > 1:
            joins = bool(axes) and axes[-1].old * 4 == size * old
            axes.append(_Axis(axes.pop().size * size if joins else size, old // 4, new // 4))
    if not 2 <= len(axes) <= 4:
        return None
    slower = sorted(axes[:-1], key=lambda axis: axis.old == 1)
    return [*[_Axis(1, 0, 0)] * (4 - len(axes)), *slower, axes[-1]]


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


def contiguous(x: Array) -> Result | None:
    """A copy in C order, whose gradient goes back to the order of `x`."""
    if x.dtype != FLOAT32 or (x.size < GRAIN and not settings.forced):
        return None

    def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
        return [copy_into(empty_like(x), grad)]

    return copy_into(empty(x.shape), x), backward
