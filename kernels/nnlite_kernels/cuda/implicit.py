"""Convolution as an implicit product, with no workspace and no copy of the filters."""

from nnlite_kernels import Array
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.columns import sum_parts
from nnlite_kernels.cuda.launcher import Module
from nnlite_kernels.cuda.layout import dense, empty
from nnlite_kernels.cuda.windows import Geometry

TILE = 64
#: The most terms that one thread sums within the contract, and the fewest that are worth a block.
LONGEST_SUM, SHORTEST_SUM = 1 << 14, 256
#: Tiles that keep a large card busy.
_ENOUGH = 512

_kernels = Module("implicit.cu")


def takes(geometry: Geometry, weight: Array, groups: int) -> bool:
    return geometry.taps * max(weight.shape[1], len(weight) // groups) <= LONGEST_SUM


class Convolution:
    """One layer's geometry and filters. Its methods take and return dense (N, H, W, C) arrays."""

    def __init__(self, geometry: Geometry, weight: Array, groups: int) -> None:
        self.geometry, self.weight, self.groups = geometry, dense(weight), groups
        self.depth, self.filters = weight.shape[1], len(weight) // groups
        self.layer = (
            geometry.fields,
            {"groups": groups, "depth": self.depth, "filters": self.filters},
        )

    def forward(self, x: Array) -> Array:
        y, windows = empty(*self.geometry.window_shape, len(self.weight)), self.geometry.windows
        grid = _grid(self._tiles(windows, self.filters))
        _kernels.forward(grid, *self.layer, x, self.weight, y, windows)
        return y

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        windows = self.geometry.windows
        tiles = self._tiles(self.filters, self.geometry.taps * self.depth)
        step = min(max(windows * tiles // _ENOUGH, SHORTEST_SUM), LONGEST_SUM)
        parts = empty(grids.ceil_div(windows, step), self.weight.size)
        _kernels.weight_gradient(
            _grid(tiles * len(parts)), *self.layer, x, dy, parts, windows, step
        )
        return sum_parts(parts).reshape(self.weight.shape)

    def input_gradient(self, dy: Array) -> Array:
        dx = empty(*self.geometry.pixel_shape, self.groups * self.depth)
        arguments, pixels = (*self.layer, dy, self.weight, dx), self.geometry.pixels
        _kernels.input_gradient(_grid(self._tiles(pixels, self.depth)), *arguments, pixels)
        _kernels.mend(grids.line(dx.size), *arguments, dx.size)
        return dx

    def _tiles(self, rows: int, columns: int) -> int:
        return self.groups * grids.ceil_div(rows, TILE) * grids.ceil_div(columns, TILE)


def _grid(tiles: int) -> grids.Grid:
    return grids.blocks(min(tiles, grids.MAX_BLOCKS))
