"""One filter for each channel: the lanes of a vector are different groups, and never mix.

There are so few multiplications for each number read that memory sets the pace. So each pass is one
walk over the image, and makes no padded copy.
"""

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import Window
from nnlite_kernels.cpu.images.walk import Visit, walker
from nnlite_kernels.cpu.layout import GRAIN, in_c_order
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Matrix,
    ceil_div,
    count_tasks,
    helper,
    load_tile,
    new_tile,
    round_up,
    store_tile,
    zeros,
)

VECTORS = 3
WIDTH = VECTORS * LANES
#: The most pixels that one float32 sum runs over.
PART = 4096


@helper
def _depthwise(at: Visit, filters: Floats, bias: Floats) -> None:
    for c in range(at.first, at.last, WIDTH):
        total, count = new_tile(1, VECTORS), at.last - c
        for i in range(at.cells):
            weights = load_tile(total, filters + (at.taps[i] * at.y.channels + c), 0, 1, count)
            total += weights * load_tile(total, at.corner + (at.offsets[i] + c), 0, 1, count)
        for i in range(at.cells, at.size):
            total += 0.0 * load_tile(total, filters + (at.taps[i] * at.y.channels + c), 0, 1, count)
        if bias:
            total += load_tile(total, bias + c, 0, 1, count)
        store_tile(total, at.y.data + (at.place + c), 0, 1, count)


@helper
def _depthwise_gradient(at: Visit, sums: Matrix, _: Floats) -> None:
    stride = sums.cols // at.size
    for c in range(at.first, at.last, WIDTH):
        count = at.last - c
        grad = load_tile(new_tile(1, VECTORS), at.y.data + (at.place + c), 0, 1, count)
        totals = sums.data + (at.task * sums.row_stride + c)
        for i in range(at.size):
            total, cell = totals + at.taps[i] * stride, new_tile(1, VECTORS)
            if i < at.cells:
                cell = load_tile(cell, at.corner + (at.offsets[i] + c), 0, 1, count)
            store_tile(load_tile(cell, total, 0) + grad * cell, total, 0)


_walk, _walk_gradient = walker(_depthwise), walker(_depthwise_gradient, Matrix)


def correlate(x: Array, filters: Array, bias: Array | None, window: Window, out: Array) -> None:
    """Fill `out` with the product of each window of `x` and its channel's filter."""
    filters = in_c_order(filters.swapaxes(0, 4))
    _walk(count_tasks(out.size, GRAIN), x, out, window, filters, bias)


def filter_gradient(x: Array, grad: Array, window: Window, groups: int) -> Array:
    """Partial sums of the filters' gradient, along a new first axis."""
    parts = round_up(ceil_div(grad.size // groups, PART), count_tasks(grad.size, GRAIN))
    sums = zeros(
        (parts, 1, window.down.taps, window.across.taps, 1, round_up(groups, WIDTH) + WIDTH)
    )
    _walk_gradient(parts, x, grad, window, sums.reshape(parts, -1), None)
    return sums[..., :groups].swapaxes(1, 5)
