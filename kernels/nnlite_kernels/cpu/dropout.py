"""Dropout without a stored mask: both passes hash each element's index as they go."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, gapless, laid_like
from nnlite_kernels.cpu.runtime import (
    LANES,
    PAGE,
    Floats,
    Vec,
    count_tasks,
    empty_like,
    helper,
    kernel,
    lane_numbers,
    prefetch_to_write,
    span,
    store,
    stream,
    where,
)


class Draw(NamedTuple):
    """One mask: an element is kept, times `scale`, if its hash reaches `threshold`."""

    first_key: int
    second_key: int
    threshold: int
    scale: float


def draw(p: float, key: tuple[int, int]) -> Draw:
    return Draw(*key, int(p * 2**32), 1 / (1 - p))


class _Axes(NamedTuple):
    """An array's axes, fastest in memory first, each with its step in the logical index."""

    rank: int
    sizes: list[int]
    steps: list[int]


@helper
def _mix(x: Vec) -> Vec:
    x = (x ^ x >> 16) * 0x7FEB352D
    x = (x ^ x >> 15) * 0x846CA68B
    return x ^ x >> 16


@helper
def factors(index: Vec, mask: Draw) -> Vec:
    """What dropout multiplies the elements with these logical indices by."""
    bits = _mix(_mix(index ^ mask.first_key) + mask.second_key)
    return where(bits >= mask.threshold, mask.scale, 0.0)


@kernel
def _drop(
    task: int, n_tasks: int, x: Floats, y: Floats, size: int, axes: _Axes, mask: Draw
) -> None:
    start, stop = span(task, n_tasks, size, LANES)
    run, step = axes.sizes[0], axes.steps[0]
    while start < stop:
        first, rest = 0, start
        for axis in range(axes.rank):
            first += rest % axes.sizes[axis] * axes.steps[axis]
            rest //= axes.sizes[axis]
        index, end = lane_numbers() * step + first, min(stop, start - start % run + run)
        for i in range(start, end, LANES):
            prefetch_to_write(y, i + PAGE)
            store(y, i, stream(x, i, end - i) * factors(index, mask), end - i)
            index += LANES * step
        start = end


def dropout(x: Array, *, p: float, key: tuple[int, int]) -> Result | None:
    if x.dtype != FLOAT32 or (x.size < settings.SMALL and not settings.forced):
        return None
    x, sizes, steps = gapless(x), [x.size], [1]
    if not x.flags.c_contiguous:
        axes = sorted((stride, axis) for axis, stride in enumerate(x.strides) if x.shape[axis] > 1)
        sizes = [x.shape[axis] for _, axis in axes]
        steps = [math.prod(x.shape[axis + 1 :]) for _, axis in axes]
    layout, mask = _Axes(len(sizes), sizes, steps), draw(p, key)

    def masked(values: Array) -> Array:
        out = empty_like(x)
        _drop.launch(count_tasks(x.size, GRAIN), laid_like(values, x), out, x.size, layout, mask)
        return out

    def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
        return [masked(grad)]

    return masked(x), backward
