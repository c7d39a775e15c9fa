"""The transposed convolution of a few pixels through a large filter, as in a CNN for text.

Turned into a convolution, it would mostly multiply padding. Here one product gives each pixel's
whole window, and the windows are added where they lie.
"""

import math
from typing import NamedTuple

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import Images, Shape, Window, pixel
from nnlite_kernels.cpu.layout import GRAIN, in_c_order
from nnlite_kernels.cpu.products import product
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    ceil_div,
    count_tasks,
    kernel,
    load,
    span,
    store,
    zeros,
)

#: The least ratio of a convolution's products to the true terms at which this pays.
WASTE = 3
#: The most windows on one cell that a plain sum takes, and the most floats of windows at a time.
MOST_OVERLAPS, ROOM = 1024, 1 << 24


class _Shares(NamedTuple):
    """For each pixel of `rows` × `cols`, and each tap, `depth` channels."""

    values: Floats
    rows: int
    cols: int
    depth: int


def suits(y: Shape, filters: Shape, window: Window, size: Shape) -> bool:
    (groups, *taps, inputs, outputs), pixels = filters, y[1] * y[2]
    wasteful = math.prod(size) > WASTE * pixels * window.down.stride * window.across.stride
    fits = pixels * math.prod(taps) * inputs <= ROOM
    fits &= math.prod(map(min, taps, y[1:3])) <= MOST_OVERLAPS
    return wasteful and fits and groups <= inputs * outputs  # Each group takes its own launches.


@kernel
def _add_windows(
    task: int, n_tasks: int, shares: _Shares, window: Window, out: Images, channel: int
) -> None:
    (down, across), (data, rows, cols, depth) = window, shares
    together = across.dilation == 1 and depth == out.channels
    start, stop = span(task, n_tasks, out.count * out.rows, 1)
    for line in range(start, stop):
        image, row = divmod(line, out.rows)
        for i in range(down.taps):
            source, off_grid = divmod(row - down.first - i * down.dilation, down.stride)
            for col in range(0 if off_grid or not 0 <= source < rows else cols):
                left = across.first + col * across.stride
                first = max(ceil_div(-left, across.dilation), 0)
                last = min(ceil_div(out.cols - left, across.dilation), across.taps)
                run = max(last - first, 1) if together else 1
                taps = (((image * rows + source) * cols + col) * down.taps + i) * across.taps
                for j in range(first, last, run):
                    part = data + (taps + j) * depth
                    target = pixel(out, image, row, left + j * across.dilation) + channel
                    for k in range(0, run * depth, LANES):
                        count = run * depth - k
                        store(target, k, load(target, k, count) + load(part, k, count), count)


def spread(y: Array, filters: Array, bias: Array | None, window: Window, size: Shape) -> Array:
    (groups, *_, inputs, outputs), (_, rows, cols, _) = filters.shape, y.shape
    matrices = in_c_order(filters.transpose(0, 4, 1, 2, 3)).reshape(groups, outputs, -1)
    out, step = zeros((len(y), *size, groups * inputs)), ROOM // (rows * cols * matrices.shape[2])
    if bias is not None:
        out[...] = bias
    for first in range(0, len(y), step):
        pixels, images = y[first : first + step].reshape(-1, groups, outputs), out[first:][:step]
        for group, matrix in enumerate(matrices):
            shares = product(pixels[:, group], matrix), rows, cols, inputs
            n_tasks = count_tasks(shares[0].size, GRAIN)
            _add_windows.launch(n_tasks, shares, window, images, group * inputs)
    return out
