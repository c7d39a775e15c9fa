"""Pooling, a vector of channels at a time.

Max-pooling notes which cell of each window won, in a byte where that is enough, so its backward
pass never reads the images again. That pass builds one row of the gradient at a time, so tasks do
not collide where windows overlap.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu import small
from nnlite_kernels.cpu.images.geometry import (
    Images,
    Padding,
    Pair,
    Slide,
    Window,
    channels_first,
    channels_last,
    fill_zeros,
    pixel,
    slide_over,
)
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN
from nnlite_kernels.cpu.runtime import (
    LANES,
    Bytes,
    Ints,
    Kernel,
    ceil_div,
    count_tasks,
    empty,
    helper,
    kernel,
    load,
    span,
    splat,
    store,
    where,
)

MINUS_INFINITY = -math.inf


@helper
def _real_taps(slide: Slide, window: int, size: int) -> tuple[int, int, int]:
    """A window's first cell, and the range of its taps that fall inside the image."""
    cell = slide.first + window * slide.stride
    if cell >= 0 and cell + (slide.taps - 1) * slide.dilation < size:
        return cell, 0, slide.taps
    first = max(ceil_div(-cell, slide.dilation), 0)
    return cell, first, min(ceil_div(size - cell, slide.dilation), slide.taps)


@helper
def _share(task: int, n_tasks: int, images: Images) -> tuple[int, int, int, int]:
    """This task's range of rows, over all images, and of channels, which split if rows are few."""
    lines = images.count * images.rows
    if lines < n_tasks:
        return (0, lines, *span(task, n_tasks, images.channels, LANES))
    return (*span(task, n_tasks, lines, 1), 0, images.channels)


@functools.cache
def _make_kernels(largest: bool, numbers: Any) -> tuple[Kernel, Kernel]:
    """Both passes of taking the largest cell or else the sum. `numbers` can number the cells."""

    @kernel
    def pool(task: int, n_tasks: int, x: Images, y: Images, won: numbers, window: Window) -> None:
        down, across = window
        start, stop, first, last = _share(task, n_tasks, y)
        for line in range(start, stop):
            image, row = divmod(line, y.rows)
            top, i_start, i_stop = _real_taps(down, row, x.rows)
            for col in range(y.cols):
                left, j_start, j_stop = _real_taps(across, col, x.cols)
                place = (line * y.cols + col) * y.channels
                for c in range(first, last, LANES):
                    best = splat(MINUS_INFINITY if largest else 0.0)
                    winner = splat(i_start * across.taps + j_start)
                    for i in range(i_start, i_stop):
                        cells, total = pixel(x, image, top + i * down.dilation, left), splat(0.0)
                        for j in range(j_start, j_stop):
                            value = load(cells, j * across.dilation * x.channels + c, last - c)
                            if largest:
                                wins = ~(value <= best) & (best == best)  # the first NaN is final
                                best = where(wins, value, best)
                                winner = where(wins, i * across.taps + j, winner)
                            else:
                                total += value
                        if not largest:
                            best += total
                    store(y.data, place + c, best, last - c)
                    if largest:
                        store(won, place + c, winner, last - c)

    @kernel
    def unpool(
        task: int, n_tasks: int, grad: Images, out: Images, won: numbers, window: Window
    ) -> None:
        down, across = window
        start, stop, first, last = _share(task, n_tasks, out)
        for line in range(start, stop):
            image, row = divmod(line, out.rows)
            target = pixel(out, image, row, 0)
            if last - first == out.channels:
                fill_zeros(target, out.cols * out.channels)
            else:
                for col in range(out.cols):
                    fill_zeros(target + (col * out.channels + first), last - first)
            for i in range(down.taps):
                source, off_grid = divmod(row - down.first - i * down.dilation, down.stride)
                if off_grid or not 0 <= source < grad.rows:
                    continue
                for col in range(grad.cols):
                    left, j_start, j_stop = _real_taps(across, col, out.cols)
                    place = ((image * grad.rows + source) * grad.cols + col) * grad.channels
                    for c in range(first, last, LANES):
                        value = share = load(grad.data, place + c, last - c)
                        winner = load(won, place + c, last - c) if largest else splat(0)
                        for j in range(j_start, j_stop):
                            if largest:
                                share = where(winner == i * across.taps + j, value, 0.0)
                            cell = (left + j * across.dilation) * out.channels + c
                            store(target, cell, load(target, cell, last - c) + share, last - c)

    return pool, unpool


def _pool(
    x: Array, largest: bool, taps: Pair, stride: Pair, padding: Padding, dilation: Pair
) -> Result | None:
    if x.dtype != FLOAT32 or x.size < (1 if settings.forced else small.SIZE):
        return None
    x = channels_last(x)
    window, size = slide_over(x, taps, stride, padding, dilation)
    numbers = Ints if largest and math.prod(taps) > 256 else Bytes
    pool, unpool = _make_kernels(largest, numbers)
    shape, n_tasks = x.shape, count_tasks(x.size, GRAIN)
    y = empty((len(x), *size, shape[3]))
    won = empty(y.shape, np.dtype(numbers.dtype)) if largest else None
    pool.launch(n_tasks, x, y, won, window)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
        out = empty(shape)
        unpool.launch(n_tasks, channels_last(grad), out, won, window)
        return [channels_first(out)]

    return channels_first(y), backward


def max_pool2d(
    x: Array, *, kernel: Pair, stride: Pair, padding: Padding, dilation: Pair
) -> Result | None:
    return _pool(x, True, kernel, stride, padding, dilation)


def sum_pool2d(x: Array, *, kernel: Pair, stride: Pair, padding: Padding) -> Result | None:
    return _pool(x, False, kernel, stride, padding, (1, 1))
