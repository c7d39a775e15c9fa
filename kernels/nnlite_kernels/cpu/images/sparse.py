"""The direct convolution that skips zeros, for a stride and a dilation of 1.

Behind a ReLU and a max-pool about a tenth of a gradient is not zero. Listing those values first
leaves fewer multiplications than Winograd's, and each result is the sum of its own terms. The other
operand must be finite, as 0·∞ is NaN.
"""

import functools
from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import Images, Window, fill_zeros, padded, pixel
from nnlite_kernels.cpu.layout import FLOAT32, in_c_order
from nnlite_kernels.cpu.products import PRODUCT_GRAIN
from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    LANES,
    Floats,
    Kernel,
    Longs,
    Vec,
    add_outer,
    ceil_div,
    count_tasks,
    empty,
    helper,
    kernel,
    lane_bits,
    lane_sum,
    load,
    load_tile,
    lowest_bit,
    new_tile,
    round_up,
    routine,
    span,
    splat,
    store_tile,
    where,
    zeros,
)

INT64 = np.dtype(np.int64)
#: Images with a smaller share of values that are not 0 are sparse, judged by this many pixels.
DENSITY, SAMPLES = 0.3, 61
#: Vectors in a register tile of outputs, and the most in one of the filters' gradient.
VECTORS, MOST_VECTORS = 4, 12
WIDTH = VECTORS * LANES
#: The most terms that one float32 sum runs over in registers, and the most sums of those in memory.
RUN, PART = 256, 256
_ROOM = RUN + CACHE_LINE  # so that the channels' lists do not collide in the cache


class _List(NamedTuple):
    """Values that are not 0, where the other factor of each lies, and where each run starts."""

    values: Floats
    offsets: Longs
    starts: Longs


def suits(x: Array, window: Window) -> bool:
    """Whether skipping the zeros of these images pays."""
    if window.down.dilation * window.across.dilation > 1:
        return False
    share = np.empty(1, FLOAT32)
    _sample.launch(1, x, share)
    return float(share[0]) < DENSITY


@kernel
def _sample(task: int, n_tasks: int, x: Images, share: Floats) -> None:
    seen = splat(0.0)
    for n in range(SAMPLES):
        values = x.data + n * 2_654_435_761 % (x.count * x.rows * x.cols) * x.channels
        for c in range(0, x.channels, LANES):
            seen += where(load(values, c, x.channels - c) != 0, 1.0, 0.0)
    share[0] = lane_sum(seen) / (SAMPLES * x.channels)


@kernel
def _list_rows(task: int, n_tasks: int, x: Images, found: _List) -> None:
    """List each row of the images in order, with a run for each pixel."""
    start, stop = span(task, n_tasks, x.count * x.rows, 1)
    n = start * x.cols * x.channels
    for line in range(start, stop):
        row, starts = x.data + line * x.cols * x.channels, found.starts + line * (x.cols + 1)
        for col in range(x.cols):
            starts[col], end = n, (col + 1) * x.channels
            for first in range(col * x.channels, end, 64):
                bits = _marks(row + first, min(end - first, 64))
                while bits:
                    at = first + lowest_bit(bits)
                    found.values[n], found.offsets[n] = row[at], at * WIDTH
                    n, bits = n + 1, bits & (bits - 1)
        starts[x.cols] = n


@helper
def _marks(values: Floats, count: int) -> int:
    bits = 0
    for i in range(0, count, LANES):
        bits |= lane_bits(load(values, i, count - i) != 0) << i
    return bits


@helper
def _sum_run(zero: Vec, found: _List, first: int, last: int, others: Floats) -> Vec:
    """Two sums side by side, so that neither waits for its last multiply-add."""
    even = odd = zero
    n = first
    while n + 1 < last:
        even = add_outer(even, found.values + n, 0, others + found.offsets[n])
        odd = add_outer(odd, found.values + (n + 1), 0, others + found.offsets[n + 1])
        n += 2
    if n < last:
        even = add_outer(even, found.values + n, 0, others + found.offsets[n])
    return even + odd


@kernel
def _sparse_windows(
    task: int,
    n_tasks: int,
    x: Images,
    found: _List,
    panels: Floats,
    bias: Floats,
    window: Window,
    y: Images,
) -> None:
    """A row of a window is one stretch of the list. A panel is (taps, inputs, `WIDTH`)."""
    (down, across), zero, tap = window, new_tile(1, VECTORS), x.channels * WIDTH
    start, stop = span(task, n_tasks, y.count * y.rows, 1)
    for k in range(0, y.channels, WIDTH):
        panel, count = panels + k * x.channels * down.taps * across.taps, y.channels - k
        shift = load_tile(zero, bias + k, 0, 1, count) if bias else zero
        for line in range(start, stop):
            image, row = divmod(line, y.rows)
            top, out = row + down.first, pixel(y, image, row, 0) + k
            for col in range(y.cols):
                store_tile(shift, out + col * y.col_stride, 0, 1, count)
            for i in range(max(-top, 0), min(down.taps, x.rows - top)):
                starts = found.starts + (image * x.rows + top + i) * (x.cols + 1)
                for col in range(y.cols):
                    left, cell = col + across.first, out + col * y.col_stride
                    first = starts[min(max(left, 0), x.cols)]
                    last = starts[min(max(left + across.taps, 0), x.cols)]
                    total = load_tile(zero, cell, 0, 1, count)
                    weights = panel + (i * across.taps - left) * tap
                    while first < last:
                        total += _sum_run(zero, found, first, min(first + RUN, last), weights)
                        first += RUN
                    store_tile(total, cell, 0, 1, count)


def correlate(x: Array, filters: Array, bias: Array | None, window: Window, out: Array) -> None:
    """Fill `out` with the product of each window of `x` and the filters, which are one group."""
    outputs, n_tasks = out.shape[3], count_tasks(out.size * x.shape[3], PRODUCT_GRAIN)
    wide = zeros((*filters.shape[1:4], round_up(outputs, WIDTH)))
    wide[..., :outputs] = filters[0]
    panels = in_c_order(wide.reshape(-1, wide.shape[3] // WIDTH, WIDTH).swapaxes(0, 1))
    starts = empty((*x.shape[:2], x.shape[2] + 1), INT64)
    found = empty(x.shape), empty(x.shape, INT64), starts
    _list_rows.launch(n_tasks, x, found)
    _sparse_windows.launch(n_tasks, x, found, panels, bias, window, out)


@routine
def _list_channels(grad: Images, x: Images, start: int, stop: int, found: _List) -> None:
    """List some pixels with a run for each channel, `_ROOM` apart. `starts` gets where they end."""
    for k in range(grad.channels):
        found.starts[k] = k * _ROOM
    for at in range(start, stop):
        line, col = divmod(at, grad.cols)
        corner = line // grad.rows * x.image_stride + line % grad.rows * x.row_stride
        values = grad.data + at * grad.channels
        for first in range(0, grad.channels, 64):
            bits = _marks(values + first, min(grad.channels - first, 64))
            while bits:
                k = first + lowest_bit(bits)
                n = found.starts[k]
                found.values[n], found.offsets[n] = values[k], corner + col * x.col_stride
                found.starts[k], bits = n + 1, bits & (bits - 1)


@functools.cache
def _make_gradient(vectors: int) -> Kernel:
    width = vectors * LANES

    @routine
    def add_stretches(found: _List, cells: Floats, channels: int, out: Floats, stride: int) -> None:
        """Add to each channel's tile its values, times the stretch of `cells` that each meets."""
        for k in range(channels):
            total = new_tile(1, vectors)
            for n in range(k * _ROOM, found.starts[k]):
                total = add_outer(total, found.values + n, 0, cells + found.offsets[n])
            store_tile(total + load_tile(total, out + k * stride, 0), out + k * stride, 0)

    @kernel
    def sparse_gradient(
        task: int, n_tasks: int, x: Images, grad: Images, lists: _List, sums: Images
    ) -> None:
        """`sums` is (parts, outputs, rows, columns × inputs), as a window's row is one stretch."""
        room, size = task * grad.channels * _ROOM, sums.cols * sums.channels
        starts = lists.starts + task * (grad.channels + CACHE_LINE)
        found = _List(lists.values + room, lists.offsets + room, starts)
        first_part, last_part = span(task, n_tasks, sums.count, 1)
        for part in range(first_part, last_part):
            fill_zeros(pixel(sums, part, 0, 0), sums.rows * size)
            start, stop = span(part, sums.count, grad.count * grad.rows * grad.cols, 1)
            for first in range(start, stop, RUN):
                _list_channels(grad, x, first, min(first + RUN, stop), found)
                for i in range(sums.cols):
                    for j in range(0, sums.channels, width):
                        cells, out = x.data + (i * x.row_stride + j), pixel(sums, part, 0, i) + j
                        add_stretches(found, cells, sums.rows, out, size)

    return sparse_gradient


def filter_gradient(x: Array, grad: Array, window: Window, groups: int) -> Array:
    """Partial sums of the filters' gradient, along a new first axis."""
    (count, rows, cols, outputs), (down, across), inputs = grad.shape, window, x.shape[3]
    stretch = across.taps * inputs
    tiles = ceil_div(stretch, MOST_VECTORS * LANES)
    vectors = round_up(ceil_div(stretch, tiles * LANES), 2)
    room = round_up(stretch, vectors * LANES)  # a last tile may read past its window
    reach = down.first + down.extent(rows), across.first + cols - 1 + ceil_div(room, inputs)
    x, top, left = padded(x, (down.first, reach[0]), (across.first, reach[1]))
    n_tasks = count_tasks(grad.size * inputs, PRODUCT_GRAIN)
    parts = round_up(ceil_div(count * rows * cols, RUN * PART), n_tasks)
    sums, runs = empty((parts, outputs, down.taps, room)), (n_tasks, outputs, _ROOM)
    lists = empty(runs), empty(runs, INT64), empty((n_tasks, outputs + CACHE_LINE), INT64)
    corners = x[:, top + down.first :, left + across.first :]
    _make_gradient(vectors).launch(n_tasks, corners, grad, lists, sums)
    sums = sums[..., :stretch].reshape(parts, 1, outputs, down.taps, across.taps, inputs)
    return sums.transpose(0, 1, 3, 4, 5, 2)
