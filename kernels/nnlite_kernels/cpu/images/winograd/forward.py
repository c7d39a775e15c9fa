"""The outputs: a block of tiles goes to the points, through the filters, and back.

The filters are transformed once. A task then takes a block of tiles at a time, so that transformed
tiles never leave its cache.
"""

import functools

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.contraction import tile_vectors
from nnlite_kernels.cpu.images.geometry import (
    PLANS,
    Images,
    Shape,
    Window,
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
    load,
    round_up,
    span,
    store,
)

#: Filters of up to this many inputs × outputs are quick to reread, so half a block is enough.
FEW_WEIGHTS = 1 << 12


@functools.cache
def _make_kernels(down: Axis, across: Axis, vectors: int) -> tuple[Kernel, Kernel]:
    from_filters = make_transform(matrix_g, down, across, True)
    from_inputs = make_transform(matrix_b, down, across, True)
    to_outputs = make_transform(matrix_a, down, across, False)
    multiply, width, points = make_product(vectors), vectors * LANES, down.points * across.points
    tile_rows, tile_cols = down.outputs, across.outputs

    @kernel
    def winograd_filters(task: int, n_tasks: int, filters: Images, u: Floats) -> None:
        """u[panel, point] is a matrix of inputs × `width` outputs."""
        inputs, plane = filters.count, plane_size(filters.count, width)
        start, stop = span(task, n_tasks, ceil_div(filters.channels, width) * inputs, 1)
        for unit in range(start, stop):
            panel, c = divmod(unit, inputs)
            last = min((panel + 1) * width, filters.channels)
            row = panel * points * plane + c * width
            from_filters(filters, Place(c, 0, 0, 1, 1), panel * width, last, u + row, plane)

    @kernel
    def winograd(
        task: int,
        n_tasks: int,
        x: Images,
        u: Floats,
        bias: Floats,
        y: Images,
        tiling: Tiling,
        block: int,
        work: Floats,
        each: int,
    ) -> None:
        """v holds a block of transformed tiles, and m their products with one panel of u."""
        depth, panels = round_up(x.channels, LANES), ceil_div(y.channels, width)
        v_plane, m_plane = plane_size(block, depth), plane_size(block, width)
        u_plane = plane_size(x.channels, width)
        v = work + task * each
        m = v + points * v_plane
        start, stop = span(task, n_tasks, ceil_div(tiling.total, block) * panels, 1)
        for unit in range(start, stop):
            first, panel = unit // panels * block, unit % panels
            count = min(block, tiling.total - first)
            if unit == start or not panel:
                for t in range(count):
                    place = locate(tiling, first + t, tile_rows, tile_cols)[0]
                    from_inputs(x, place, 0, x.channels, v + t * depth, v_plane)
            next_x, x_share = upcoming(x, tiling, first + count, count, panels * points)
            next_y, y_share = upcoming(y, tiling, first, count, panels * points)
            for point in range(points):
                prefetch_run(next_x + (panel * points + point) * x_share, x_share)
                prefetch_run(next_y + (panel * points + point) * y_share, y_share)
                tiles = Matrix(v + point * v_plane, count, x.channels, depth, 1)
                filters = u + (panel * points + point) * u_plane
                multiply(tiles, filters, width, m + point * m_plane, False, filters + u_plane)
            j, last = panel * width, min((panel + 1) * width, y.channels)
            for t in range(count):
                sums = m + t * width
                if bias:  # the first point is 1, and what is added there reaches every output once
                    for k in range(0, last - j, LANES):
                        store(sums, k, load(sums, k) + load(bias, j + k, last - j - k))
                place = locate(tiling, first + t, tile_rows, tile_cols)[1]
                to_outputs(y, place, j, last, sums, m_plane)

    return winograd_filters, winograd


@functools.lru_cache(PLANS)
def _plan(
    tile: Tile, out: Shape, inputs: int, window: Window, n_tasks: int
) -> tuple[tuple[Kernel, Kernel], Tiling, int, int, int]:
    """Kernels, tiles, the tiles in a block, and the floats for each task and for the filters."""
    vectors, tiling = tile_vectors(out[3]), lay_tiles(*tile, out, window)
    width, points = vectors * LANES, tile[0].points * tile[1].points
    most = BLOCK if inputs * out[3] > FEW_WEIGHTS else BLOCK // 2
    block = round_up(min(most, ceil_div(tiling.total, n_tasks)), TILE_ROWS[vectors])
    each = points * (plane_size(block, round_up(inputs, LANES)) + plane_size(block, width))
    shared = ceil_div(out[3], width) * points * plane_size(inputs, width)
    return _make_kernels(*tile, vectors), tiling, block, each, shared


def correlate(
    tile: Tile, x: Array, filters: Array, bias: Array | None, window: Window, out: Array
) -> None:
    """Fill one group's `out`, from filters of (inputs, rows, columns, outputs)."""
    n_tasks = count_tasks(out.size * len(filters), PRODUCT_GRAIN // 4)
    plan = _plan(tile, out.shape, len(filters), window, n_tasks)
    (transform_filters, convolve), tiling, block, each, shared = plan
    work = empty((n_tasks * each + shared,))
    transform_filters.launch(n_tasks, filters, work)
    convolve.launch(n_tasks, x, work, bias, out, tiling, block, work[shared:], each)
