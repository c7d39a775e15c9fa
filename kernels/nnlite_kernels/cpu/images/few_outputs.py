"""With few output channels, vectors run along the input channels, or most lanes would be idle.

Each output is then a dot product. The filters' gradient lets the image and the output's gradient
trade places, which needs a stride of 1.
"""

from nnlite_kernels import Array
from nnlite_kernels.cpu.images import direct
from nnlite_kernels.cpu.images.geometry import Slide, Window, covering
from nnlite_kernels.cpu.images.walk import Visit, walker
from nnlite_kernels.cpu.layout import GRAIN, in_c_order
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Matrix,
    count_tasks,
    helper,
    lane_sum,
    load_tile,
    new_tile,
)

VECTORS = 4
WIDTH = VECTORS * LANES


@helper
def _dots(at: Visit, filters: Matrix, bias: Floats) -> None:
    size = at.x.channels
    for k in range(at.first, at.last):
        total = new_tile(1, VECTORS)
        for c in range(0, size, WIDTH):
            cells, weights = at.corner + c, filters.data + (k * filters.cols + c)
            for i in range(at.cells):
                cell = load_tile(total, cells + at.offsets[i], 0, 1, size - c)
                total += cell * load_tile(total, weights + at.taps[i] * size, 0, 1, size - c)
            for i in range(at.cells, at.size):
                total += 0.0 * load_tile(total, weights + at.taps[i] * size, 0, 1, size - c)
        at.y.data[at.place + k] = lane_sum(total) + (bias[k] if bias else 0)


_walk = walker(_dots, Matrix)


def correlate(x: Array, filters: Array, bias: Array | None, window: Window, out: Array) -> None:
    """Fill `out` with the product of each window of `x` and the filters, which are one group."""
    rows = in_c_order(filters.transpose(0, 4, 1, 2, 3)).reshape(out.shape[3], -1)
    _walk(count_tasks(out.size * rows.shape[1], 8 * GRAIN), x, out, window, rows, bias)


def filter_gradient(x: Array, grad: Array, window: Window, groups: int) -> Array:
    """Partial sums of the filters' gradient, along a new first axis."""
    x, window = covering(x, window, grad.shape[1:3])
    down, across = (Slide(s.taps, 1, s.dilation, 1 - s.extent(1) - s.first) for s in window)
    sums = direct.filter_gradient(grad, x, Window(down, across), groups)
    return sums[:, :, ::-1, ::-1].swapaxes(4, 5)
