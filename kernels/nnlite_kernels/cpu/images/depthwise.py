"""One filter for each channel: the lanes of a vector are different groups, and never mix.

There are too few multiplications to pay for a padded copy of the whole image. So a task pads a
strip of a few rows, which stays in its cache, and where no load needs a mask or a test for edges.
"""

import functools
from typing import NamedTuple, cast

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import (
    PLANS,
    Images,
    Shape,
    Window,
    even_split,
    fill_zeros,
    pixel,
)
from nnlite_kernels.cpu.layout import GRAIN, in_c_order
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Longs,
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
    prefetch_to_write,
    round_up,
    routine,
    span,
    store,
    store_tile,
    stream,
    zeros,
)

#: A register tile holds this many pixels, or this many taps of the filters' gradient.
PIXELS, TAPS = 7, 9
#: Floats that a strip should not exceed.
STRIP = 1 << 16
#: A plain sum runs over at most this many pixels in registers, and this many of those in memory.
RUN, PART = 256, 128


class _Strips(NamedTuple):
    """A strip serves `height` rows of windows, and is `cols` pixels of `depth` floats wide."""

    window: Window
    per_image: int
    height: int
    cols: int
    depth: int
    size: int
    #: Where each tap lies from its window's corner. Zeros fill up a last tile.
    offsets: Longs


@routine
def _fill_strip(x: Images, image: int, top: int, bottom: int, s: _Strips, strip: Floats) -> None:
    """Copy in what the windows of rows `top` to `bottom` cover. The side borders stay zero."""
    down, across = s.window
    for i in range((bottom - top - 1) * down.stride + (down.taps - 1) * down.dilation + 1):
        row, line = down.first + top * down.stride + i, strip + i * s.cols * s.depth
        if not 0 <= row < x.rows:
            fill_zeros(line, s.cols * s.depth)
            continue
        for col in range(max(across.first, 0), min(across.first + s.cols, x.cols)):
            source, target = pixel(x, image, row, col), line + (col - across.first) * s.depth
            for c in range(0, x.channels, LANES):
                store(target, c, stream(source, c, x.channels - c))


@helper
def _rows_of(unit: int, s: _Strips, y: Images) -> tuple[int, int, int]:
    image, index = divmod(unit, s.per_image)
    return image, index * s.height, min((index + 1) * s.height, y.rows)


@kernel
def _depthwise(
    task: int,
    n_tasks: int,
    x: Images,
    filters: Floats,
    bias: Floats,
    y: Images,
    s: _Strips,
    work: Floats,
) -> None:
    (down, across), strip = s.window, work + task * s.size
    fill_zeros(strip, s.size)
    start, stop = span(task, n_tasks, y.count * s.per_image, 1)
    for unit in range(start, stop):
        image, top, bottom = _rows_of(unit, s, y)
        _fill_strip(x, image, top, bottom, s, strip)
        for row in range(top, bottom):
            for col in range(0, y.cols, PIXELS):
                corner = (
                    strip + ((row - top) * down.stride * s.cols + col * across.stride) * s.depth
                )
                out, step = pixel(y, image, row, col), across.stride * s.depth
                for c in range(0, y.channels, LANES):
                    tile, count = new_tile(PIXELS, 1), y.channels - c
                    for tap in range(down.taps * across.taps):
                        weights = load(filters, tap * y.channels + c, count)
                        tile += load_tile(tile, corner + (s.offsets[tap] + c), step) * weights
                    if bias:
                        tile += load(bias, c, count)
                    for i in range(PIXELS):
                        prefetch_to_write(out, (PIXELS + i) * y.col_stride + c)
                    store_tile(tile, out + c, y.col_stride, y.cols - col, count)


@helper
def _add_run(
    corner: Floats, first: Floats, count: int, grad: Images, s: _Strips, totals: Floats
) -> None:
    """Add `count` windows from `corner` on, times their gradients from `first` on, to `totals`."""
    down, across = s.window
    for c in range(0, grad.channels, LANES):
        for tap in range(0, down.taps * across.taps, TAPS):
            tile, cells, above = new_tile(TAPS, 1), corner + c, first + c
            for _ in range(count):
                prefetch(above, grad.row_stride)
                tile += load_tile(tile, cells, s.offsets + tap) * load(above, 0, grad.channels - c)
                cells, above = cells + across.stride * s.depth, above + grad.channels
            total = totals + (tap * s.depth + c)
            store_tile(load_tile(tile, total, s.depth) + tile, total, s.depth)


@routine
def _set_aside(recent: Floats, size: int) -> None:
    """Move the `recent` sums to the compensated ones that follow them, ahead of their carries."""
    for i in range(0, size, LANES):
        before = load(recent, size + i), load(recent, 2 * size + i)
        total, carry = add_compensated(before[0], before[1], load(recent, i))
        store(recent, size + i, total)
        store(recent, 2 * size + i, carry)
    fill_zeros(recent, size)


@kernel
def _depthwise_gradient(
    task: int, n_tasks: int, x: Images, grad: Images, sums: Floats, s: _Strips, work: Floats
) -> None:
    (down, across), strip = s.window, work + task * s.size
    fill_zeros(strip, s.size)
    size = round_up(down.taps * across.taps, TAPS) * s.depth
    recent, runs = sums + 3 * task * size, 0
    start, stop = span(task, n_tasks, grad.count * s.per_image, 1)
    for unit in range(start, stop):
        image, top, bottom = _rows_of(unit, s, grad)
        _fill_strip(x, image, top, bottom, s, strip)
        for row in range(top, bottom):
            line = strip + (row - top) * down.stride * s.cols * s.depth
            for col in range(0, grad.cols, RUN):
                corner, count = line + col * across.stride * s.depth, min(grad.cols - col, RUN)
                _add_run(corner, pixel(grad, image, row, col), count, grad, s, recent)
                runs += 1
                if runs % PART == 0:
                    _set_aside(recent, size)
    _set_aside(recent, size)


@functools.lru_cache(PLANS)
def _cut_strips(outputs: Shape, window: Window, n_tasks: int) -> _Strips:
    (count, rows, cols, channels), (down, across) = outputs, window
    width, depth = across.extent(round_up(cols, PIXELS)), round_up(channels, LANES)
    most = max(STRIP // (width * depth * down.stride), down.taps)
    height = ceil_div(rows, even_split(ceil_div(rows, most), count, n_tasks))
    offsets = np.zeros(round_up(down.taps * across.taps, TAPS), np.int64)
    for tap, (i, j) in enumerate(np.ndindex(down.taps, across.taps)):
        offsets[tap] = (i * down.dilation * width + j * across.dilation) * depth
    size = down.extent(height) * width * depth
    return _Strips(window, ceil_div(rows, height), height, width, depth, size, cast(Longs, offsets))


def correlate(x: Array, filters: Array, bias: Array | None, window: Window, out: Array) -> None:
    """Fill `out` with the product of each window of `x` and its channel's filter."""
    n_tasks = count_tasks(out.size, GRAIN)
    strips, filters = _cut_strips(out.shape, window, n_tasks), in_c_order(filters.swapaxes(0, 4))
    _depthwise.launch(n_tasks, x, filters, bias, out, strips, empty((n_tasks, strips.size)))


def filter_gradient(x: Array, grad: Array, window: Window, groups: int) -> Array:
    """Partial sums of the filters' gradient, along a new first axis."""
    n_tasks, rows, cols = count_tasks(grad.size, GRAIN), window.down.taps, window.across.taps
    strips = _cut_strips(grad.shape, window, n_tasks)
    sums = zeros((n_tasks, 3, round_up(rows * cols, TAPS), strips.depth))
    _depthwise_gradient.launch(n_tasks, x, grad, sums, strips, empty((n_tasks, strips.size)))
    totals = sums[:, 1, : rows * cols, :groups]
    return totals.reshape(n_tasks, 1, rows, cols, 1, groups).swapaxes(1, 5)
