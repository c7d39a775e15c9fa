"""Dropout without a stored mask: both passes hash each element's index as they go."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu import small
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, gapless, laid_like
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Vec,
    count_tasks,
    empty_like,
    helper,
    kernel,
    lane_numbers,
    load,
    span,
    store,
    where,
)


class _Mask(NamedTuple):
    """The axes, fastest in memory first, each with its step in the logical index; and the draw."""

    rank: int
    sizes: list[int]
    steps: list[int]
    first_key: int
    second_key: int
    threshold: int
    scale: float


@helper
def _mix(x: Vec) -> Vec:
    x = (x ^ x >> 16) * 0x7FEB352D
    x = (x ^ x >> 15) * 0x846CA68B
    return x ^ x >> 16


@kernel
def _drop(task: int, n_tasks: int, x: Floats, y: Floats, size: int, mask: _Mask) -> None:
    start, stop = span(task, n_tasks, size, LANES)
    run, step = mask.sizes[0], mask.steps[0]
    while start < stop:
        first, rest = 0, start
        for axis in range(mask.rank):
            first += rest % mask.sizes[axis] * mask.steps[axis]
            rest //= mask.sizes[axis]
        index, end = lane_numbers() * step + first, min(stop, start - start % run + run)
        for i in range(start, end, LANES):
            bits = _mix(_mix(index ^ mask.first_key) + mask.second_key)
            factor = where(bits >= mask.threshold, mask.scale, 0.0)
            store(y, i, load(x, i, end - i) * factor, end - i)
            index += LANES * step
        start = end


def dropout(x: Array, *, p: float, key: tuple[int, int]) -> Result | None:
    if x.dtype != FLOAT32 or (x.size < small.SIZE and not settings.forced):
        return None
    x, sizes, steps = gapless(x), [x.size], [1]
    if not x.flags.c_contiguous:
        axes = sorted((stride, axis) for axis, stride in enumerate(x.strides) if x.shape[axis] > 1)
        sizes = [x.shape[axis] for _, axis in axes]
        steps = [math.prod(x.shape[axis + 1 :]) for _, axis in axes]
    mask = len(sizes), sizes, steps, *key, int(p * 2**32), 1 / (1 - p)

    def masked(values: Array) -> Array:
        out = empty_like(x)
        _drop.launch(count_tasks(x.size, GRAIN), laid_like(values, x), out, x.size, mask)
        return out

    def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
        return [masked(grad)]

    return masked(x), backward
