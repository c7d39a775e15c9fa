"""The filters' gradient: inputs and output gradients both go to the points, and meet there.

Their products are summed over many tiles before the one transform back. A task holds those sums
for a slice of the channels, so its memory does not grow with the layer or with the batch.
"""

import functools

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.contraction import tile_vectors
from nnlite_kernels.cpu.images.geometry import (
    PLANS,
    Images,
    Shape,
    Window,
    even_split,
    prefetch_run,
)
from nnlite_kernels.cpu.images.winograd.tiles import (
    BLOCK,
    TILE_ROWS,
    Tile,
    Tiling,
    lay_tiles,
    locate,
    make_product,
    plane_size,
    upcoming,
)
from nnlite_kernels.cpu.images.winograd.transforms import (
    Axis,
    Place,
    make_transform,
    matrix_a,
    matrix_b,
    matrix_g,
)
from nnlite_kernels.cpu.linear import column_sums
from nnlite_kernels.cpu.products import PRODUCT_GRAIN
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Kernel,
    Matrix,
    ceil_div,
    count_tasks,
    empty,
    kernel,
    round_up,
    span,
)

#: The most channels of a slice, on each side, and the most blocks that one sum runs over.
SLICE, MOST_BLOCKS = 64, 64


@functools.cache
def _make_kernel(down: Axis, across: Axis, vectors: int) -> Kernel:
    from_inputs = make_transform(matrix_b, down, across, True)
    from_outputs = make_transform(matrix_a, down, across, True)
    to_filters = make_transform(matrix_g, down, across, False)
    multiply, width, points = make_product(vectors), vectors * LANES, down.points * across.points
    tile_rows, tile_cols, height = down.outputs, across.outputs, TILE_ROWS[vectors]

    @kernel
    def winograd_gradient(
        task: int,
        n_tasks: int,
        x: Images,
        grad: Images,
        sums: Images,
        tiling: Tiling,
        inputs: int,
        outputs: int,
        work: Floats,
        each: int,
    ) -> None:
        """Each unit sums a part of the tiles, for a slice of `inputs` × `outputs` channels."""
        v_plane, g_plane = plane_size(BLOCK, inputs), plane_size(BLOCK, outputs)
        panel_size = round_up(inputs, height) * width
        u_plane = plane_size(outputs // width, panel_size)
        v = work + task * each
        g = v + points * v_plane
        u = g + points * g_plane
        tall, wide = ceil_div(x.channels, inputs), ceil_div(grad.channels, outputs)
        parts = sums.count // x.channels
        start, stop = span(task, n_tasks, parts * tall * wide, 1)
        for unit in range(start, stop):
            part, c, k = unit // (tall * wide), unit // wide % tall * inputs, unit % wide * outputs
            c_stop, k_stop = min(c + inputs, x.channels), min(k + outputs, grad.channels)
            first, last = span(part, parts, tiling.total, 1)
            blocks = ceil_div(last - first, BLOCK)
            for index in range(blocks):
                low, high = span(index, blocks, last - first, 1)
                for t in range(high - low):
                    source, place = locate(tiling, first + low + t, tile_rows, tile_cols)
                    from_inputs(x, source, c, c_stop, v + t * inputs, v_plane)
                    from_outputs(grad, place, k, k_stop, g + t * outputs, g_plane)
                next_x, x_share = upcoming(x, tiling, first + high, high - low, points)
                next_g, g_share = upcoming(grad, tiling, first + high, high - low, points)
                for point in range(points):
                    prefetch_run(next_x + point * x_share, x_share)
                    prefetch_run(next_g + point * g_share, g_share)
                    tiles = Matrix(v + point * v_plane, c_stop - c, high - low, 1, inputs)
                    for panel in range(ceil_div(k_stop - k, width)):
                        right = g + (point * g_plane + panel * width)
                        total = u + (point * u_plane + panel * panel_size)
                        multiply(tiles, right, outputs, total, index > 0, total + panel_size)
            for j in range(k, k_stop, width):
                for i in range(c, c_stop):
                    total = u + ((j - k) // width * panel_size + (i - c) * width)
                    place = Place(part * x.channels + i, 0, 0, 1, 1)
                    to_filters(sums, place, j, min(j + width, k_stop), total, u_plane)

    return winograd_gradient


@functools.lru_cache(PLANS)
def _plan(
    tile: Tile, grad: Shape, inputs: int, window: Window, n_tasks: int
) -> tuple[Kernel, int, int, Tiling, int, int]:
    """The kernel, parts, the floats for each task, tiles, and the channels of a slice."""
    vectors, tiling = tile_vectors(grad[3]), lay_tiles(*tile, grad, window)
    tall, wide = ceil_div(inputs, SLICE), ceil_div(grad[3], SLICE)
    rows = round_up(ceil_div(inputs, tall), LANES)
    cols = round_up(ceil_div(grad[3], wide), vectors * LANES)
    parts = even_split(ceil_div(tiling.total, BLOCK * MOST_BLOCKS), tall * wide, n_tasks)
    room = plane_size(BLOCK, rows) + plane_size(BLOCK, cols)
    room += plane_size(round_up(rows, TILE_ROWS[vectors]), cols)
    each = tile[0].points * tile[1].points * room
    return _make_kernel(*tile, vectors), min(parts, tiling.total), each, tiling, rows, cols


def filter_gradient(tile: Tile, x: Array, grad: Array, window: Window) -> Array:
    """One group's gradient, as (inputs, rows, columns, outputs)."""
    shape = x.shape[3], tile[0].taps, tile[1].taps, grad.shape[3]
    n_tasks = count_tasks(grad.size * shape[0], PRODUCT_GRAIN // 4)
    gradient, parts, each, *cuts = _plan(tile, grad.shape, shape[0], window, n_tasks)
    sums = empty((parts * shape[0], *shape[1:]))
    gradient.launch(n_tasks, x, grad, sums, *cuts, empty((n_tasks * each,)), each)
    return sums if parts == 1 else column_sums(sums.reshape(parts, -1)).reshape(shape)
