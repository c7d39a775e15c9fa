"""Winograd's convolution: up to five times fewer multiplications, in all three passes.

Images are cut into tiles and moved to Winograd's points (see `transforms`). There, each point is a
plain matrix product over channels. A task does that for a block of tiles at a time, so that the
transformed tiles never leave its cache.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.contraction import tile_vectors
from nnlite_kernels.cpu.images.geometry import (
    PLANS,
    Images,
    Shape,
    Window,
    by_group,
    even_split,
    prefetch_run,
    with_fastest,
)
from nnlite_kernels.cpu.images.transforms import (
    Axis,
    Place,
    make_transform,
    matrix_a,
    matrix_b,
    matrix_g,
)
from nnlite_kernels.cpu.products import PRODUCT_GRAIN
from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    LANES,
    REGISTERS,
    Floats,
    Kernel,
    Matrix,
    add_outer,
    ceil_div,
    count_tasks,
    empty,
    helper,
    kernel,
    load,
    load_tile,
    new_tile,
    prefetch,
    round_up,
    routine,
    span,
    store,
    store_tile,
)

TILE_ROWS = {4: 6, 3: 8, 2: 8, 1: 8} if REGISTERS == 32 else {2: 6, 1: 8}
#: Tiles in a block, which every register tile's rows divide. Half as many keep the cache freer,
#: and are enough for filters of up to `FEW_WEIGHTS` inputs × outputs, which it can reread quickly.
BLOCK, FEW_WEIGHTS = 24, 1 << 12
#: The transforms magnify rounding, so a sum is set aside after this many terms or blocks.
LONGEST_SUM, MOST_BLOCKS = 128, 64
#: The most channels, of each side, whose gradient a task holds at once.
SLICE = 64


class Tiling(NamedTuple):
    """How many tiles cover the outputs: in all, and down and across one image."""

    total: int
    down: int
    across: int
    window: Window


@helper
def _locate(tiling: Tiling, tile: int, height: int, width: int) -> tuple[Place, Place]:
    """Where a tile's inputs are, and its outputs. With a dilation, tiles are interleaved."""
    down, across = tiling.window
    line, col = divmod(tile, tiling.across)
    image, row = divmod(line, tiling.down)
    row = row * height - row % down.dilation * (height - 1)
    col = col * width - col % across.dilation * (width - 1)
    inputs = Place(image, row + down.first, col + across.first, down.dilation, across.dilation)
    return inputs, Place(image, row, col, down.dilation, across.dilation)


@helper
def _upcoming(
    images: Images, tiling: Tiling, tile: int, count: int, steps: int
) -> tuple[Floats, int]:
    """About where some tiles lie, a row of tiles early, and a step's share of their floats."""
    each = ceil_div(images.count * images.image_stride, tiling.total)
    return images.data + (tile + tiling.across) * each, round_up(
        ceil_div(count * each, steps), CACHE_LINE
    )


@helper
def _plane(rows: int, cols: int) -> int:
    """Room for one point's matrix: an odd count of cache lines, so that points do not collide."""
    return (ceil_div(rows * cols, CACHE_LINE) | 1) * CACHE_LINE


@functools.cache
def _make_product(vectors: int) -> Callable[[Matrix, Floats, int, Floats, bool, Floats], None]:
    height, width = TILE_ROWS[vectors], vectors * LANES

    @routine
    def multiply(a: Matrix, b: Floats, b_stride: int, c: Floats, add: bool, ahead: Floats) -> None:
        """c = a·b or c += a·b, one tile wide. All three have room for whole tiles."""
        for first in range(0, a.cols, LONGEST_SUM):
            for i in range(0, a.rows, height):
                tile = new_tile(height, vectors)
                left, right = (
                    a.data + (i * a.row_stride + first * a.col_stride),
                    b + first * b_stride,
                )
                for _ in range(min(a.cols - first, LONGEST_SUM)):
                    tile = add_outer(tile, left, a.row_stride, right)
                    prefetch(ahead, 0)
                    left, right, ahead = left + a.col_stride, right + b_stride, ahead + CACHE_LINE
                if add or first:
                    tile += load_tile(tile, c + i * width, width)
                store_tile(tile, c + i * width, width)

    return multiply


@functools.cache
def _make_forward(down: Axis, across: Axis, vectors: int) -> tuple[Kernel, Kernel]:
    from_filters = make_transform(matrix_g, down, across, True)
    from_inputs = make_transform(matrix_b, down, across, True)
    to_outputs = make_transform(matrix_a, down, across, False)
    multiply, width, points = _make_product(vectors), vectors * LANES, down.points * across.points
    tile_rows, tile_cols = down.outputs, across.outputs

    @kernel
    def winograd_filters(task: int, n_tasks: int, filters: Images, u: Floats) -> None:
        """u[panel, point] is a matrix of inputs × `width` outputs."""
        inputs, plane = filters.count, _plane(filters.count, width)
        start, stop = span(task, n_tasks, ceil_div(filters.channels, width) * inputs, 1)
        for unit in range(start, stop):
            panel, c = divmod(unit, inputs)
            last, row = (
                min((panel + 1) * width, filters.channels),
                panel * points * plane + c * width,
            )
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
        depth, panels = round_up(x.channels, LANES), ceil_div(y.channels, width)
        u_plane, v_plane, m_plane = (
            _plane(x.channels, width),
            _plane(block, depth),
            _plane(block, width),
        )
        v = work + task * each
        m = v + points * v_plane
        start, stop = span(task, n_tasks, ceil_div(tiling.total, block) * panels, 1)
        for unit in range(start, stop):
            first, panel = unit // panels * block, unit % panels
            count = min(block, tiling.total - first)
            if unit == start or not panel:
                for t in range(count):
                    place = _locate(tiling, first + t, tile_rows, tile_cols)[0]
                    from_inputs(x, place, 0, x.channels, v + t * depth, v_plane)
            next_x, x_share = _upcoming(x, tiling, first + count, count, panels * points)
            next_y, y_share = _upcoming(y, tiling, first, count, panels * points)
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
                place = _locate(tiling, first + t, tile_rows, tile_cols)[1]
                to_outputs(y, place, j, last, sums, m_plane)

    return winograd_filters, winograd


@functools.cache
def _make_gradient(down: Axis, across: Axis, vectors: int) -> Kernel:
    from_inputs = make_transform(matrix_b, down, across, True)
    from_outputs = make_transform(matrix_a, down, across, True)
    to_filters = make_transform(matrix_g, down, across, False)
    multiply, width, points = _make_product(vectors), vectors * LANES, down.points * across.points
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
        v_plane, g_plane = _plane(BLOCK, inputs), _plane(BLOCK, outputs)
        panel_size = round_up(inputs, height) * width
        u_plane = _plane(outputs // width, panel_size)
        v = work + task * each
        g = v + points * v_plane
        u = g + points * g_plane
        parts, tall, wide = (
            sums.count // x.channels,
            ceil_div(x.channels, inputs),
            ceil_div(grad.channels, outputs),
        )
        start, stop = span(task, n_tasks, parts * tall * wide, 1)
        for unit in range(start, stop):
            part, c, k = unit // (tall * wide), unit // wide % tall * inputs, unit % wide * outputs
            c_stop, k_stop = min(c + inputs, x.channels), min(k + outputs, grad.channels)
            first, last = span(part, parts, tiling.total, 1)
            blocks = ceil_div(last - first, BLOCK)
            for index in range(blocks):
                low, high = span(index, blocks, last - first, 1)
                for t in range(high - low):
                    source, place = _locate(tiling, first + low + t, tile_rows, tile_cols)
                    from_inputs(x, source, c, c_stop, v + t * inputs, v_plane)
                    from_outputs(grad, place, k, k_stop, g + t * outputs, g_plane)
                next_x, x_share = _upcoming(x, tiling, first + high, high - low, points)
                next_g, g_share = _upcoming(grad, tiling, first + high, high - low, points)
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


class Winograd(NamedTuple):
    """The technique with this tile, for a stride of 1."""

    down: Axis
    across: Axis

    def correlate(
        self, x: Array, filters: Array, bias: Array | None, window: Window, out: Array
    ) -> None:
        """Fill `out` with the product of each window of `x` and the filters."""
        inputs, outs = filters.shape[3], by_group(out, len(filters))
        n_tasks = count_tasks(outs[0].size * inputs, PRODUCT_GRAIN // 4)
        plan = _plan_forward(self, outs.shape[1:], inputs, window, n_tasks)
        (transform_filters, convolve), tiling, block, each, shared = plan
        work, filters = empty((n_tasks * each + shared,)), with_fastest(filters, 4)
        for group, images in enumerate(by_group(x, len(filters))):
            shift = None if bias is None else bias[group * outs.shape[4] :]
            transform_filters.launch(n_tasks, filters[group].transpose(2, 0, 1, 3), work)
            convolve.launch(
                n_tasks, images, work, shift, outs[group], tiling, block, work[shared:], each
            )

    def filter_gradient(self, x: Array, grad: Array, window: Window, groups: int) -> Array:
        """Partial sums of the filters' gradient, along a new first axis."""
        x, grad, taps = (
            by_group(x, groups),
            by_group(grad, groups),
            (self.down.taps, self.across.taps),
        )
        inputs, outputs = x.shape[4], grad.shape[4]
        n_tasks = count_tasks(grad[0].size * inputs, PRODUCT_GRAIN // 4)
        gradient, parts, each, *cuts = _plan_gradient(self, grad.shape[1:], inputs, window, n_tasks)
        sums, work = empty((groups, parts * inputs, *taps, outputs)), empty((n_tasks * each,))
        for group in range(groups):
            gradient.launch(n_tasks, x[group], grad[group], sums[group], *cuts, work, each)
        return sums.reshape(groups, parts, inputs, *taps, outputs).transpose(1, 0, 3, 4, 2, 5)


def lay_tiles(down: Axis, across: Axis, outputs: Shape, window: Window) -> Tiling:
    """The tiles for outputs of this shape."""
    tall, wide = window.down.dilation, window.across.dilation
    rows = ceil_div(outputs[1], down.outputs * tall) * tall
    cols = ceil_div(outputs[2], across.outputs * wide) * wide
    return Tiling(outputs[0] * rows * cols, rows, cols, window)


@functools.lru_cache(PLANS)
def _plan_forward(
    tile: Winograd, out: Shape, inputs: int, window: Window, n_tasks: int
) -> tuple[tuple[Kernel, Kernel], Tiling, int, int, int]:
    """Kernels, tiles, the tiles in a block, and the floats for each task and for the filters."""
    vectors, tiling = tile_vectors(out[3]), lay_tiles(*tile, out, window)
    width, points = vectors * LANES, tile.down.points * tile.across.points
    most = BLOCK if inputs * out[3] > FEW_WEIGHTS else BLOCK // 2
    block = round_up(min(most, ceil_div(tiling.total, n_tasks)), TILE_ROWS[vectors])
    each = points * (_plane(block, round_up(inputs, LANES)) + _plane(block, width))
    shared = ceil_div(out[3], width) * points * _plane(inputs, width)
    return _make_forward(*tile, vectors), tiling, block, each, shared


@functools.lru_cache(PLANS)
def _plan_gradient(
    tile: Winograd, grad: Shape, inputs: int, window: Window, n_tasks: int
) -> tuple[Kernel, int, int, Tiling, int, int]:
    """The kernel, parts, the floats for each task, tiles, and the channels of a slice."""
    vectors, tiling = tile_vectors(grad[3]), lay_tiles(*tile, grad, window)
    tall, wide = ceil_div(inputs, SLICE), ceil_div(grad[3], SLICE)
    rows = round_up(ceil_div(inputs, tall), LANES)
    cols = round_up(ceil_div(grad[3], wide), vectors * LANES)
    parts = even_split(ceil_div(tiling.total, BLOCK * MOST_BLOCKS), tall * wide, n_tasks)
    room = _plane(BLOCK, rows) + _plane(BLOCK, cols)
    room += _plane(round_up(rows, TILE_ROWS[vectors]), cols)
    each = tile.down.points * tile.across.points * room
    return _make_gradient(*tile, vectors), min(parts, tiling.total), each, tiling, rows, cols
