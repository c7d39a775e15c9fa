"""Which technique computes a convolution. The choice depends on shapes and the machine alone."""

import functools
from typing import Protocol

from nnlite_kernels import Array
from nnlite_kernels.cpu.images import depthwise, direct, few_outputs
from nnlite_kernels.cpu.images.geometry import Window
from nnlite_kernels.cpu.runtime import LANES, ceil_div

Shape = tuple[int, ...]


class Technique(Protocol):
    """A way to multiply the windows of images, which are in C order."""

    def correlate(
        self, x: Array, filters: Array, bias: Array | None, window: Window, out: Array
    ) -> None:
        """Fill `out` with the product of each window of `x` and the filters, plus the bias."""

    def filter_gradient(self, x: Array, grad: Array, window: Window, groups: int) -> Array:
        """Partial sums of the filters' gradient, along a new first axis."""


@functools.lru_cache(1024)
def for_values(pixels: Shape, filters: Shape, window: Window) -> Technique:
    """The technique for outputs of (images, rows, columns) `pixels`, and filters of this shape."""
    groups, rows, cols, inputs, outputs = filters
    if groups > 1:
        return depthwise if inputs == outputs == 1 else direct
    dots = rows * cols * ceil_div(inputs, LANES) + few_outputs.count_sums(inputs)
    if 2 * outputs * dots < rows * cols * inputs:
        return few_outputs
    return direct


@functools.lru_cache(1024)
def for_filter_gradient(pixels: Shape, filters: Shape, window: Window) -> Technique:
    """The technique for the gradient of these filters."""
    groups, _, _, inputs, outputs = filters
    if groups > 1 and inputs == outputs == 1:
        return depthwise
    if window.down.stride == window.across.stride == 1 and 2 * outputs <= min(inputs, LANES):
        return few_outputs
    return direct
