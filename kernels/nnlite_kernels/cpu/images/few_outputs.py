"""With few output channels, vectors run along the input channels, or most lanes would be idle.

Each output is then a vector of partial sums, whose lanes a second product adds up. The weight
gradient lets the image and the gradient trade places, which needs a stride of 1.
"""

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.images import direct
from nnlite_kernels.cpu.images.contraction import contract
from nnlite_kernels.cpu.images.geometry import Slide, Window, patches, with_fastest
from nnlite_kernels.cpu.runtime import LANES, empty


def count_sums(inputs: int) -> int:
    """The partial sums of an output: the least divisor of `inputs` that fills a vector."""
    return next((size for size in range(LANES, inputs // 2 + 1) if inputs % size == 0), inputs)


def correlate(x: Array, filters: Array, bias: Array | None, window: Window, out: Array) -> None:
    """Fill `out` with the product of each window of `x` and the filters, which are one group."""
    size = count_sums(x.shape[3])
    windows = patches(x, window, out.shape[1:3], 1)[..., ::size]
    filters = with_fastest(filters, 3)
    sums, ones = empty((1, 1, *out.shape[:3], size)), np.ones((1, 1, 1, size, 1), np.float32)
    for k in range(out.shape[3]):
        weights = filters[..., k].reshape(*filters.shape[:3], -1, size)
        contract(windows, weights, sums, None, lanewise=True)
        shift = None if bias is None else bias[k:]
        contract(sums[0, ..., None, None, :], ones, out[None, None, ..., k : k + 1], shift)


def filter_gradient(x: Array, grad: Array, window: Window, groups: int) -> Array:
    """Partial sums of the filters' gradient, along a new first axis."""
    down, across = (Slide(s.taps, 1, s.dilation, 1 - s.extent(1) - s.first) for s in window)
    sums = direct.filter_gradient(grad, x, Window(down, across), groups)
    return sums[:, :, ::-1, ::-1].swapaxes(4, 5)
