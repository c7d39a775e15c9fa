"""How images and filters are held here, and how a window slides over an image.

Images are (batch, rows, columns, channels) with the channels side by side in memory, so that one
vector holds many channels of a pixel. nnlite sees the same memory as NCHW, through strides.
Filters are (groups, rows, columns, inputs, outputs) views of a weight, in any memory order.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.layout import GRAIN, in_c_order
from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    LANES,
    PAGE,
    Floats,
    ceil_div,
    count_tasks,
    empty,
    helper,
    kernel,
    prefetch,
    prefetch_to_write,
    round_up,
    routine,
    span,
    splat,
    store,
    stream,
)

#: What is worked out from a layer's shapes is remembered, for this many layers.
PLANS = 1024

Shape: TypeAlias = tuple[int, ...]
Pair: TypeAlias = tuple[int, int]
#: ((top, bottom), (left, right))
Padding: TypeAlias = tuple[Pair, Pair]


class Images(NamedTuple):
    """A batch of images as a kernel sees it. `channel_stride` is 1."""

    data: Floats
    count: int  # type: ignore[assignment]
    rows: int
    cols: int
    channels: int
    image_stride: int
    row_stride: int
    col_stride: int
    channel_stride: int


class Slide(NamedTuple):
    """Along one axis, tap t of window i reads the cell `first + i * stride + t * dilation`."""

    taps: int
    stride: int
    dilation: int
    first: int

    def extent(self, windows: int) -> int:
        """How many cells this many windows cover from end to end."""
        return (windows - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def under(self, tap: int, windows: int, size: int) -> tuple[slice, slice]:
        """Those of the windows in which this tap meets one of `size` cells, and those cells."""
        start = self.first + tap * self.dilation
        first = max(ceil_div(-start, self.stride), 0)
        last = max(min(ceil_div(size - start, self.stride), windows), first)
        cells = slice(start + first * self.stride, start + last * self.stride, self.stride)
        return slice(first, last), cells

    def moved(self, cells: int) -> "Slide":
        """The same windows, when this many cells are put before the image."""
        return Slide(self.taps, self.stride, self.dilation, self.first + cells) if cells else self


class Window(NamedTuple):
    """Cells outside the image are padding."""

    down: Slide
    across: Slide


ONE_CELL = Window(Slide(1, 1, 1, 0), Slide(1, 1, 1, 0))

#: `correlate(x, filters, bias, window, out)`
Correlate: TypeAlias = Callable[[Array, Array, Array | None, Window, Array], None]


@functools.lru_cache(PLANS)
def slide_over(
    images: Shape, taps: Shape, stride: Pair, padding: Padding, dilation: Pair
) -> tuple[Window, Pair]:
    """The window with these options, and how many times it fits down and across the images."""
    (top, bottom), (left, right) = padding
    down = Slide(taps[0], stride[0], dilation[0], -top)
    across = Slide(taps[1], stride[1], dilation[1], -left)
    rows = (top + images[1] + bottom - down.extent(1)) // down.stride + 1
    cols = (left + images[2] + right - across.extent(1)) // across.stride + 1
    return Window(down, across), (rows, cols)


def even_split(pieces: int, others: int, n_tasks: int) -> int:
    """At least this many pieces, such that `others` times as many go evenly to the tasks."""
    return round_up(pieces, n_tasks // math.gcd(n_tasks, others) if others < 8 * n_tasks else 1)


def channels_last(x: Array) -> Array:
    """(N, C, ...) as (N, ..., C) in C order. The results of these kernels need no copy for that."""
    return in_c_order(x.transpose(0, *range(2, x.ndim), 1))


def channels_first(x: Array) -> Array:
    """A view of (N, ..., C) as (N, C, ...)."""
    return x.transpose(0, -1, *range(1, x.ndim - 1))


@functools.lru_cache(PLANS)
def memory_order(strides: Shape, last: int | None = None) -> tuple[Shape, Shape]:
    """The axes from slowest to fastest in memory, but for `last`; and the order that undoes it."""
    axes = range(len(strides))
    order = tuple(sorted(axes, key=lambda axis: (axis == last, -abs(strides[axis]))))
    return order, tuple(map(order.index, axes))


def with_fastest(array: Array, axis: int) -> Array:
    """`array`, or a copy of it, with the elements along `axis` side by side in memory."""
    if array.strides[axis] == array.itemsize or array.shape[axis] == 1:
        return array
    order, back = memory_order(array.strides, axis)
    return in_c_order(array.transpose(order)).transpose(back)


@helper
def pixel(images: Images, image: int, row: int, col: int) -> Floats:
    """The first channel of a pixel."""
    offset = image * images.image_stride + row * images.row_stride + col * images.col_stride
    return images.data + offset


@helper
def prefetch_run(start: Floats, size: int) -> None:
    """Ask for some floats that will soon be needed. Processors foresee few of these patterns."""
    i = 0
    while i < size:
        prefetch(start, i)
        i += CACHE_LINE


@routine
def fill_zeros(target: Floats, size: int) -> None:
    for i in range(0, size, LANES):
        store(target, i, splat(0.0), size - i)


@kernel
def _pad(task: int, n_tasks: int, x: Images, out: Images, top: int, left: int) -> None:
    start, stop = span(task, n_tasks, out.count * out.rows, 1)
    before, size, total = left * x.channels, x.cols * x.channels, out.cols * x.channels
    for line in range(start, stop):
        target, row = out.data + line * total, line % out.rows - top
        if 0 <= row < x.rows:
            source = pixel(x, line // out.rows, row, 0)
            fill_zeros(target, before)
            for i in range(0, size, LANES):
                prefetch_to_write(target, i + PAGE)
                store(target, before + i, stream(source, i, size - i), size - i)
            fill_zeros(target + before + size, total - before - size)
        else:
            fill_zeros(target, total)


def padded(x: Array, rows: Pair, cols: Pair) -> tuple[Array, int, int]:
    """Images in C order that reach over these ranges, with zeros where `x` does not.

    Also returns how many rows and columns now come before those of `x`.
    """
    count, height, width, channels = x.shape
    top, left = max(-rows[0], 0), max(-cols[0], 0)
    shape = count, top + max(rows[1], height), left + max(cols[1], width), channels
    if shape == x.shape:
        return x, 0, 0
    out = empty(shape)
    _pad.launch(count_tasks(out.size, GRAIN), x, out, top, left)
    return out, top, left


def covering(x: Array, window: Window, size: Shape) -> tuple[Array, Window]:
    """The images padded for this many windows down and across, and the window to slide there."""
    down, across = window
    x, top, left = padded(
        x,
        (down.first, down.first + down.extent(size[0])),
        (across.first, across.first + across.extent(size[1])),
    )
    return x, Window(down.moved(top), across.moved(left))


def patches(x: Array, window: Window, size: Shape, groups: int) -> Array:
    """Every window as a view: (group, image, window's row and column, tap's, channel)."""
    x, (down, across) = covering(x, window, size)
    channels, (image, row, col, item) = x.shape[3] // groups, x.strides
    shape = groups, len(x), *size, down.taps, across.taps, channels
    moves = row * down.stride, col * across.stride, row * down.dilation, col * across.dilation
    start = down.first * row + across.first * col
    return np.ndarray(shape, x.dtype, x, start, (channels * item, image, *moves, item))


def by_group(x: Array, groups: int) -> Array:
    """Images as a view: (group, image, row, column, channel)."""
    return x.reshape(*x.shape[:3], groups, -1).transpose(3, 0, 1, 2, 4)
