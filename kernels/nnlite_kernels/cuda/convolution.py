"""Convolution as matrix products: each window becomes a row, and cuBLAS does the arithmetic.

The rows take as many times the image's memory as the filter has taps. So they are made a slice at a
time, in a workspace of bounded size, and made again for the backward pass instead of being kept.
A transposed convolution is the same three products with their roles exchanged.
"""

from collections.abc import Iterator, Sequence

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cuda import grids, implicit
from nnlite_kernels.cuda.blas import product
from nnlite_kernels.cuda.columns import add_bias, sum_columns
from nnlite_kernels.cuda.launcher import ByWidth
from nnlite_kernels.cuda.layout import dense, empty, images, pixels
from nnlite_kernels.cuda.windows import Axis, Geometry, Padding, Pair, slide

#: The most floats of workspace (128 MiB), unless a single window is larger.
WORKSPACE = 1 << 25

_kernels = ByWidth("convolution.cu")


class _Convolution:
    """One layer's geometry and filters. Its methods take and return dense (N, H, W, C) arrays."""

    def __init__(self, geometry: Geometry, weight: Array, groups: int) -> None:
        self.geometry, self.groups = geometry, groups
        self.channels, self.weight_shape = weight.shape[1] * groups, weight.shape
        self.filters = pixels(weight).reshape(groups, len(weight) // groups, -1)
        self.kernels, self.depth = _kernels(weight.shape[1])
        #: The windows of a plain 1×1 convolution are the pixels themselves.
        self.pointwise = all(
            (axis.taps, axis.stride, axis.before, axis.windows) == (1, 1, 0, axis.pixels)
            for axis in (geometry.down, geometry.across)
        )

    def forward(self, x: Array) -> Array:
        y = empty(*self.geometry.window_shape, self.weight_shape[0])
        for rows, patches in self._unfolded(x):
            product(patches, self.filters.mT, self._grouped(y)[:, rows])
        return y

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        total = empty(*self.filters.shape)
        for rows, patches in self._unfolded(x):
            product(self._grouped(dy)[:, rows].mT, patches, total, add=rows.start > 0)
        filters, depth, height, width = self.weight_shape
        return dense(images(total.reshape(filters, height, width, depth)))

    def input_gradient(self, dy: Array) -> Array:
        geometry = self.geometry
        dx = empty(*geometry.pixel_shape, self.channels)
        if self.pointwise:
            product(self._grouped(dy), self.filters, self._grouped(dx))
            return dx
        windows, area = geometry.windows // geometry.images, geometry.pixels // geometry.images
        fresh = 0
        for rows, patches in self._slices():
            product(self._grouped(dy)[:, rows], self.filters, self._grouped(patches))
            # The pixels of every image that these windows touch.
            start, stop = rows.start // windows * area, grids.ceil_div(rows.stop, windows) * area
            grid = grids.tiles(stop - start, self.groups * self.depth)
            where = rows.start, len(patches), self.groups, self.depth, start, fresh, stop
            self.kernels.fold(grid, geometry.fields, patches, dx, *where)
            fresh = stop
        return dx

    def _slices(self) -> Iterator[tuple[slice, Array]]:
        """Runs of windows, each with room for its patches."""
        count, length = self.geometry.windows, self.geometry.taps * self.channels
        step = grids.ceil_div(count, grids.ceil_div(count, max(WORKSPACE // length, 1)))
        workspace = empty(step, length)
        for first in range(0, count, step):
            yield slice(first, min(first + step, count)), workspace[: count - first]

    def _unfolded(self, x: Array) -> Iterator[tuple[slice, Array]]:
        if self.pointwise:
            yield slice(0, None), self._grouped(x)
            return
        for rows, patches in self._slices():
            grid = grids.tiles(len(patches), self.groups * self.geometry.taps * self.depth)
            where = rows.start, len(patches), self.groups, self.depth
            self.kernels.unfold(grid, self.geometry.fields, x, patches, *where)
            yield rows, self._grouped(patches)

    def _grouped(self, x: Array) -> Array:
        """A view with a matrix for each group, and a row for each pixel or window."""
        return x.reshape(-1, self.groups, x.shape[-1] // self.groups).transpose(1, 0, 2)


def _choose(geometry: Geometry, weight: Array, groups: int) -> _Convolution | implicit.Convolution:
    is_implicit = settings.implicit_convolution and implicit.takes(geometry, weight, groups)
    return (implicit.Convolution if is_implicit else _Convolution)(geometry, weight, groups)


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    groups: int,
) -> Result | None:
    geometry = slide(x.shape, weight.shape[2:], stride, padding, dilation)
    if not geometry.fits_32_bits:
        return None
    layer, x = _choose(geometry, weight, groups), pixels(x)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        grad = pixels(grad)
        return [
            images(layer.input_gradient(grad)) if needs[0] else None,
            layer.weight_gradient(x, grad) if needs[1] else None,
            sum_columns(grad) if needs[2] else None,
        ]

    return images(add_bias(layer.forward(x), bias)), backward


def conv_transpose2d(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
    size: Pair,
) -> Result | None:
    down, across = map(Axis, size, x.shape[2:], weight.shape[2:], stride, dilation, padding)
    geometry = Geometry(len(x), down, across)
    if not geometry.fits_32_bits:
        return None
    layer, x = _choose(geometry, weight, groups), pixels(x)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        grad = pixels(grad)
        return [
            images(layer.forward(grad)) if needs[0] else None,
            layer.weight_gradient(grad, x) if needs[1] else None,
            sum_columns(grad) if needs[2] else None,
        ]

    return images(add_bias(layer.input_gradient(x), bias)), backward
