"""With few output channels, the taps join them to fill the vectors.

One matrix product gives what each pixel adds to an output through each tap, and a walk over the
windows adds those shares up. For the filters' gradient, the image and the output's gradient trade
places, which needs a stride of 1.
"""

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.images import direct
from nnlite_kernels.cpu.images.geometry import ONE_CELL, Slide, Window, covering
from nnlite_kernels.cpu.images.walk import Visit, walker
from nnlite_kernels.cpu.layout import GRAIN
from nnlite_kernels.cpu.runtime import LANES, Floats, count_tasks, empty, helper, load, splat, store


@helper
def _add_shares(at: Visit, bias: Floats, _: float) -> None:
    for k in range(at.first, at.last, LANES):
        total = load(bias, k, at.last - k) if bias else splat(0.0)
        for i in range(at.cells):
            total += load(at.corner, at.offsets[i] + at.taps[i] * at.y.channels + k, at.last - k)
        store(at.y.data, at.place + k, total, at.last - k)


_walk = walker(_add_shares, Floats)


def correlate(x: Array, filters: Array, bias: Array | None, window: Window, out: Array) -> None:
    """Fill `out` with the product of each window of `x` and the filters, which are one group."""
    if not np.isfinite(filters).all():  # the walk skips padding, but 0 × ∞ is NaN
        x, window = covering(x, window, out.shape[1:3])
    pointwise = filters.transpose(0, 3, 1, 2, 4).reshape(1, 1, 1, x.shape[3], -1)
    shares = empty((*x.shape[:3], pointwise.shape[4]))
    direct.correlate(x, pointwise, None, ONE_CELL, shares)
    _walk(count_tasks(shares.size, GRAIN), shares, out, window, bias, 0.0)


def filter_gradient(x: Array, grad: Array, window: Window, groups: int) -> Array:
    """Partial sums of the filters' gradient, along a new first axis."""
    x, window = covering(x, window, grad.shape[1:3])
    down, across = (Slide(s.taps, 1, s.dilation, 1 - s.extent(1) - s.first) for s in window)
    sums = direct.filter_gradient(grad, x, Window(down, across), groups)
    if not np.isfinite(sums).all():  # perhaps from the gradient's padding, which is no term
        return direct.filter_gradient(x, grad, window, groups)
    return sums[:, :, ::-1, ::-1].swapaxes(4, 5)
