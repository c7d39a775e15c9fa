"""What both passes share: where the tiles lie, and the matrix product at one point."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from nnlite_kernels.cpu.images.geometry import (
    Images,
    Shape,
    Window,
)
from nnlite_kernels.cpu.images.winograd.transforms import (
    Axis,
    Place,
)
from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    LANES,
    REGISTERS,
    Floats,
    Matrix,
    add_outer,
    ceil_div,
    helper,
    load_tile,
    new_tile,
    prefetch,
    round_up,
    routine,
    store_tile,
)

TILE_ROWS = {4: 6, 3: 8, 2: 8, 1: 8} if REGISTERS == 32 else {2: 6, 1: 8}
#: Tiles in a block. Every register tile's rows divide it.
BLOCK = 24
#: The transforms magnify rounding, so a sum is set aside after this many terms.
LONGEST_SUM = 128

#: Down, and across.
Tile = tuple[Axis, Axis]


class Tiling(NamedTuple):
    """How many tiles cover the outputs: in all, and down and across one image."""

    total: int
    down: int
    across: int
    window: Window


def lay_tiles(down: Axis, across: Axis, outputs: Shape, window: Window) -> Tiling:
    """The tiles for outputs of this shape."""
    tall, wide = window.down.dilation, window.across.dilation
    rows = ceil_div(outputs[1], down.outputs * tall) * tall
    cols = ceil_div(outputs[2], across.outputs * wide) * wide
    return Tiling(outputs[0] * rows * cols, rows, cols, window)


@helper
def locate(tiling: Tiling, tile: int, height: int, width: int) -> tuple[Place, Place]:
    """Where a tile's inputs are, and its outputs. With a dilation, tiles are interleaved."""
    down, across = tiling.window
    line, col = divmod(tile, tiling.across)
    image, row = divmod(line, tiling.down)
    row = row * height - row % down.dilation * (height - 1)
    col = col * width - col % across.dilation * (width - 1)
    inputs = Place(image, row + down.first, col + across.first, down.dilation, across.dilation)
    return inputs, Place(image, row, col, down.dilation, across.dilation)


@helper
def upcoming(
    images: Images, tiling: Tiling, tile: int, count: int, steps: int
) -> tuple[Floats, int]:
    """About where some tiles lie, a row of tiles early, and a step's share of their floats."""
    each = ceil_div(images.count * images.image_stride, tiling.total)
    share = round_up(ceil_div(count * each, steps), CACHE_LINE)
    return images.data + (tile + tiling.across) * each, share


@helper
def plane_size(rows: int, cols: int) -> int:
    """Room for one point's matrix: an odd count of cache lines, so that points do not collide."""
    return (ceil_div(rows * cols, CACHE_LINE) | 1) * CACHE_LINE


@functools.cache
def make_product(vectors: int) -> Callable[[Matrix, Floats, int, Floats, bool, Floats], None]:
    height, width = TILE_ROWS[vectors], vectors * LANES

    @routine
    def multiply(a: Matrix, b: Floats, b_stride: int, c: Floats, add: bool, ahead: Floats) -> None:
        """c = a·b or c += a·b, one tile wide. All three have room for whole tiles.

        Memory from `ahead` on is prefetched meanwhile.
        """
        for first in range(0, a.cols, LONGEST_SUM):
            for i in range(0, a.rows, height):
                tile = new_tile(height, vectors)
                left = a.data + (i * a.row_stride + first * a.col_stride)
                right = b + first * b_stride
                for _ in range(min(a.cols - first, LONGEST_SUM)):
                    tile = add_outer(tile, left, a.row_stride, right)
                    prefetch(ahead, 0)
                    left, right, ahead = left + a.col_stride, right + b_stride, ahead + CACHE_LINE
                if add or first:
                    tile += load_tile(tile, c + i * width, width)
                store_tile(tile, c + i * width, width)

    return multiply
