"""Winograd's convolution: up to six times fewer multiplications, in all three passes.

Images are cut into tiles and moved to Winograd's points (`transforms` has the mathematics). There,
each point is a plain matrix product over the channels.
"""

from typing import NamedTuple

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import Window
from nnlite_kernels.cpu.images.winograd import forward, gradient
from nnlite_kernels.cpu.images.winograd.transforms import Axis


class Winograd(NamedTuple):
    """The technique with this tile, for a stride of 1."""

    down: Axis
    across: Axis

    def correlate(
        self, x: Array, filters: Array, bias: Array | None, window: Window, out: Array
    ) -> None:
        forward.correlate(self, x, filters, bias, window, out)

    def filter_gradient(self, x: Array, grad: Array, window: Window, groups: int) -> Array:
        return gradient.filter_gradient(self, x, grad, window, groups)
