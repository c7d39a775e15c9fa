"""Pooling, a vector of channels at a time.

Max-pooling notes which cell of each window won, in a byte where that is enough, so its backward
pass never reads the images again. That pass builds one row of the gradient at a time, so tasks do
not collide where windows overlap.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.images.geometry import (
    Images,
    Padding,
    Pair,
    Window,
    channels_first,
    channels_last,
    fill_zeros,
    pixel,
    prefetch_run,
    slide_over,
)
from nnlite_kernels.cpu.images.walk import Visit, walker
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN
from nnlite_kernels.cpu.runtime import (
    LANES,
    Bytes,
    Floats,
    Ints,
    Kernel,
    Vec,
    add_compensated,
    ceil_div,
    count_tasks,
    empty,
    helper,
    kernel,
    load,
    load_tile,
    new_tile,
    prefetch,
    routine,
    span,
    splat,
    store,
    store_tile,
    where,
    zeros,
)

MINUS_INFINITY = -math.inf
#: A sum of more terms than this is compensated.
RUN = 256


@helper
def _keep_larger(value: Vec, tap: int, best: Vec, winner: Vec) -> tuple[Vec, Vec]:
    wins = (value >= best) | (value != value)
    return where(wins, value, best), where(wins, tap, winner)


@helper
def _max_pool(at: Visit, won: Bytes | Ints, _: float) -> None:
    """Cells come last to first, so that the first of equal ones, or of NaNs, is the one kept."""
    c = at.first
    while c < at.last:  # two vectors at a time, which halves the loops' own cost
        count, place, i = at.last - c, at.place + c, at.cells
        low = high = splat(MINUS_INFINITY), splat(0)
        while i:
            i -= 1
            cell, tap = at.corner + (at.offsets[i] + c), at.taps[i]
            low = _keep_larger(load(cell, 0, count), tap, *low)
            high = _keep_larger(load(cell, LANES, count - LANES), tap, *high)
        store(at.y.data, place, low[0], count)
        store(won, place, low[1], count)
        store(at.y.data, place + LANES, high[0], count - LANES)
        store(won, place + LANES, high[1], count - LANES)
        c += 2 * LANES


@helper
def _sum_pool(at: Visit, _: Bytes, scale: float) -> None:
    zero = new_tile(1, 2)
    for c in range(at.first, at.last, 2 * LANES):
        total = carry = zero
        for start in range(0, at.cells, RUN):
            part = zero
            for i in range(start, min(start + RUN, at.cells)):
                part += load_tile(zero, at.corner + (at.offsets[i] + c), 0, 1, at.last - c)
            total, carry = add_compensated(total, carry, part)
        store_tile(total * scale, at.y.data + (at.place + c), 0, 1, at.last - c)


@functools.cache
def _make_kernels(largest: bool, numbers: Any) -> tuple[Callable[..., None], Kernel]:
    """Both passes of taking the largest cell or else the sum. `numbers` can number the taps."""

    @routine
    def send(
        grad: Floats,
        won: Any,
        tap: int,
        target: Floats,
        carries: Floats,
        step: int,
        cols: int,
        size: int,
        scale: float,
    ) -> None:
        """Add `cols` pixels of `size` channels, where `tap` won, to pixels `step` apart."""
        for c in range(0, size, LANES):
            for col in range(cols):
                prefetch(grad, (col + cols) * size + c)
                share = load(grad, col * size + c, size - c)
                if largest:
                    share = where(load(won, col * size + c, size - c) == tap, share, 0.0)
                else:
                    share *= scale
                cell = col * step + c
                total = load(target, cell, size - c)
                if carries:
                    total, carry = add_compensated(total, load(carries, cell, size - c), share)
                    store(carries, cell, carry, size - c)
                else:
                    total += share
                store(target, cell, total, size - c)

    @kernel
    def unpool(
        task: int,
        n_tasks: int,
        grad: Images,
        out: Images,
        carries: Floats,
        won: numbers,
        window: Window,
        scale: float,
    ) -> None:
        (down, across), size = window, out.channels
        start, stop = span(task, n_tasks, out.count * out.rows, 1)
        for line in range(start, stop):
            image, row = divmod(line, out.rows)
            prefetch_run(pixel(out, image, row + 2, 0), out.cols * size)
            fill_zeros(pixel(out, image, row, 0), out.cols * size)
            for i in range(down.taps):
                source, off_grid = divmod(row - down.first - i * down.dilation, down.stride)
                if off_grid or not 0 <= source < grad.rows:
                    continue
                for j in range(across.taps):
                    left = across.first + j * across.dilation
                    first = max(ceil_div(-left, across.stride), 0)
                    last = min(ceil_div(out.cols - left, across.stride), grad.cols)
                    place = ((image * grad.rows + source) * grad.cols + first) * size
                    cell = (line * out.cols + left + first * across.stride) * size
                    ends = out.data + cell, carries + cell if carries else carries
                    tap, step, cols = i * across.taps + j, across.stride * size, last - first
                    send(
                        grad.data + place,
                        won + place,
                        tap,
                        ends[0],
                        ends[1],
                        step,
                        cols,
                        size,
                        scale,
                    )

    return walker(_max_pool if largest else _sum_pool, numbers), unpool


def _pool(
    x: Array,
    largest: bool,
    taps: Pair,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    scale: float,
) -> Result | None:
    if x.dtype != FLOAT32 or x.size < (1 if settings.forced else settings.SMALL):
        return None
    x = channels_last(x)
    window, size = slide_over(x.shape, taps, stride, padding, dilation)
    numbers = Ints if largest and math.prod(taps) > 256 else Bytes
    pool, unpool = _make_kernels(largest, numbers)
    shape, n_tasks = x.shape, count_tasks(x.size, GRAIN)
    y = empty((len(x), *size, shape[3]))
    won = empty(y.shape, np.dtype(numbers.dtype)) if largest else None
    pool(n_tasks, x, y, window, won, scale)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
        overlaps = math.prod(map(min, map(ceil_div, taps, stride), size))
        out, carries = empty(shape), zeros(shape) if overlaps > RUN else None
        unpool.launch(n_tasks, channels_last(grad), out, carries, won, window, scale)
        return [channels_first(out)]

    return channels_first(y), backward


def max_pool2d(
    x: Array, *, kernel: Pair, stride: Pair, padding: Padding, dilation: Pair
) -> Result | None:
    return _pool(x, True, kernel, stride, padding, dilation, 1.0)


def avg_pool2d(
    x: Array, *, kernel: Pair, stride: Pair, padding: Padding, divisor: int
) -> Result | None:
    return _pool(x, False, kernel, stride, padding, (1, 1), 1 / divisor)
