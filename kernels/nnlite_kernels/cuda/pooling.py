"""Max and average pooling of channels-last images."""

from collections.abc import Sequence

import numpy as np

from nnlite_kernels import Array, Result
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.launcher import ByWidth
from nnlite_kernels.cuda.layout import empty, images, pixels
from nnlite_kernels.cuda.windows import Geometry, Padding, Pair, slide

_kernels = ByWidth("pooling.cu")


def max_pool2d(
    x: Array, *, kernel: Pair, stride: Pair, padding: Padding, dilation: Pair
) -> Result | None:
    geometry = slide(x.shape, kernel, stride, padding, dilation)
    return _pool(x, geometry, largest=True) if geometry.taps < 2**16 else None


def avg_pool2d(
    x: Array, *, kernel: Pair, stride: Pair, padding: Padding, divisor: int
) -> Result | None:
    return _pool(x, slide(x.shape, kernel, stride, padding, (1, 1)), False, 1 / divisor)


def _pool(x: Array, geometry: Geometry, largest: bool, scale: float = 1) -> Result | None:
    if not geometry.fits_32_bits:
        return None
    channels, fields = x.shape[1], geometry.fields
    (kernels, columns), y = _kernels(channels), empty(*geometry.window_shape, channels)
    winners = empty(*y.shape, dtype=np.uint16) if largest else None
    shape = geometry.windows, columns
    if largest:
        kernels.max_forward(grids.tiles(*shape), fields, pixels(x), y, winners, *shape)
    else:
        kernels.sum_forward(grids.tiles(*shape), fields, pixels(x), y, *shape, scale)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
        dx, shape = empty(*geometry.pixel_shape, channels), (geometry.pixels, columns)
        kernels.backward(grids.tiles(*shape), fields, pixels(grad), winners, dx, *shape, scale)
        return [images(dx)]

    return images(y), backward
