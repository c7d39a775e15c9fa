"""Hold each of Winograd's outputs to its own terms, as `rounding` describes.

The terms are a window's values, `a`, times a filter's weights, `b`.
"""

import math
from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import Images, Window, fill_zeros, pixel
from nnlite_kernels.cpu.images.winograd import rounding
from nnlite_kernels.cpu.images.winograd.rounding import (
    GAIN,
    LEVEL,
    SHORTFALL,
    TALLY,
    UNDERFLOW,
    VECTORS,
    WIDTH,
    add_terms,
    doubted,
    larger,
    noted,
    take,
    typical,
)
from nnlite_kernels.cpu.images.winograd.tiles import LONGEST_SUM, Tile, Tiling, lay_tiles, locate
from nnlite_kernels.cpu.images.winograd.transforms import Place
from nnlite_kernels.cpu.layout import GRAIN
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Longs,
    Matrix,
    ceil_div,
    count_tasks,
    empty,
    helper,
    kernel,
    lane_sum,
    load,
    new_tile,
    routine,
    scratch,
    span,
    splat,
    sqrt,
    store,
    store_tile,
    stream,
    where,
)

#: An output below this share of its need may have the wrong sign, which a ReLU would magnify.
UNSIGNED = rounding.TOLERANCE / 4


class _Sizes(NamedTuple):
    """Σ|x| and Σx² of each padded pixel, and Σ|x| and ‖x‖ of the window that starts there."""

    rows: int
    cols: int
    mass: Floats
    squares: Floats
    window_mass: Floats
    window_norm: Floats


class _Layer(NamedTuple):
    """`filters` has an image for each input channel."""

    x: Images
    filters: Images
    bias: Floats
    notes: Matrix
    needs: Matrix
    tiling: Tiling


@kernel
def _measure_pixels(task: int, n_tasks: int, x: Images, window: Window, s: _Sizes) -> None:
    start, stop = span(task, n_tasks, x.count * s.rows, 1)
    left = window.across.first
    for line in range(start, stop):
        row = line % s.rows + window.down.first
        fill_zeros(s.mass + line * s.cols, s.cols)
        fill_zeros(s.squares + line * s.cols, s.cols)
        for col in range(max(left, 0), min(left + s.cols, x.cols) if 0 <= row < x.rows else 0):
            source, mass, squares = pixel(x, line // s.rows, row, col), splat(0.0), splat(0.0)
            for c in range(0, x.channels, LANES):
                values = stream(source, c, x.channels - c)
                mass, squares = mass + abs(values), squares + values * values
            at, total = line * s.cols + col - left, lane_sum(mass)
            s.mass[at], s.squares[at] = total, lane_sum(squares + UNDERFLOW) if total else 0


@kernel
def _measure_windows(task: int, n_tasks: int, y: Images, window: Window, s: _Sizes) -> None:
    down, across = window
    start, stop = span(task, n_tasks, y.count * y.rows, 1)
    for line in range(start, stop):
        first = (line // y.rows * s.rows + line % y.rows) * s.cols
        for at in range(first, first + y.cols, LANES):
            mass = squares = splat(0.0)
            for i in range(down.taps):
                for j in range(across.taps):
                    cell = at + i * down.dilation * s.cols + j * across.dilation
                    mass, squares = mass + load(s.mass, cell), squares + load(s.squares, cell)
            store(s.window_mass, at, mass)
            store(s.window_norm, at, sqrt(squares))


@helper
def _loudest(s: _Sizes, at: Place, rows: int, cols: int) -> float:
    """The largest norm of a tile's pixels."""
    most = s.squares[(at.image * s.rows + at.row) * s.cols + at.col]
    for i in range(rows):
        line = s.squares + ((at.image * s.rows + at.row + i * at.row_step) * s.cols + at.col)
        for j in range(cols):
            most = max(most, line[j * at.col_step])
    return math.sqrt(most)


@routine
def _settle(layer: _Layer, s: _Sizes, at: Place, k: int, tally: Floats, out: Floats) -> int:
    """Go through the terms of some doubted outputs. Returns how many that took."""
    (down, across), w, done = layer.tiling.window, layer.filters, 0
    for i in range(down.taps):
        for j in range(across.taps):
            row, col = at.row + i * at.row_step, at.col + j * at.col_step
            if s.mass[(at.image * s.rows + row) * s.cols + col]:
                values = pixel(layer.x, at.image, row + down.first, col + across.first)
                weights = Matrix(pixel(w, 0, i, j) + k, w.count, w.channels - k, w.image_stride, 1)
                enough = add_terms(values, 1, weights, tally)
                if enough:
                    return done + enough
                done += w.count
    total = take(tally + WIDTH, WIDTH)
    if layer.bias:
        total += take(layer.bias + k, w.channels - k)
    store_tile(total, out, 0, 1, w.channels - k)
    return done


@kernel
def _check_outputs(
    task: int, n_tasks: int, layer: _Layer, s: _Sizes, y: Images, allowances: Longs
) -> None:
    """A task stops when it has used up its allowance of terms."""
    tally, needs, w = scratch(Floats, TALLY), layer.needs, layer.filters
    start, stop = span(task, n_tasks, layer.tiling.total, 1)
    for tile in range(start, stop):
        at = locate(layer.tiling, tile, needs.rows, needs.cols)[1]
        rows = min(needs.rows, ceil_div(y.rows - at.row, at.row_step))
        cols = min(needs.cols, ceil_div(y.cols - at.col, at.col_step))
        loudest = _loudest(s, at, needs.rows + w.rows - 1, needs.cols + w.cols - 1)
        down, across = at.row_step * y.row_stride, at.col_step * y.col_stride
        for k in range(0, y.channels, WIDTH):
            corner, count = pixel(y, at.image, at.row, at.col) + k, y.channels - k
            peak = new_tile(1, VECTORS)
            bias = take(layer.bias + k, count) if layer.bias else peak
            for i in range(rows):
                for j in range(cols):
                    peak = larger(peak, abs(take(corner + (i * down + j * across), count) - bias))
            size = typical(noted(layer.notes, GAIN, k) * loudest, peak)
            level, shortfall = noted(layer.notes, LEVEL, k), noted(layer.notes, SHORTFALL, k)
            for i in range(rows):
                for j in range(cols):
                    row, col = at.row + i * at.row_step, at.col + j * at.col_step
                    cell = (at.image * s.rows + row) * s.cols + col
                    floor = level * s.window_mass[cell] - shortfall * s.window_norm[cell]
                    need, out = (
                        size * needs.data[i * needs.cols + j],
                        corner + i * down + j * across,
                    )
                    value = take(out, count)
                    need = where(abs(value) < UNSIGNED * need, math.inf, need)
                    if doubted(need, value, floor, tally):
                        place = Place(at.image, row, col, at.row_step, at.col_step)
                        allowances[task] -= _settle(layer, s, place, k, tally, out)
        if allowances[task] < 0:
            return


def check_outputs(
    tile: Tile, x: Array, filters: Array, notes: Array, bias: Array | None, window: Window, y: Array
) -> bool:
    """Mend the outputs `y` of one group, or return False if too many need it."""
    tiling, n_tasks = lay_tiles(*tile, y.shape, window), count_tasks(x.size + y.size, GRAIN)
    rows = window.down.extent(tiling.down * tile[0].outputs)
    cols = window.across.extent(tiling.across * tile[1].outputs) + LANES
    sizes = rows, cols, *empty((4, len(x), rows, cols))
    needs = rounding.needs(tile, min(len(filters), LONGEST_SUM), False)
    terms = math.prod(y.shape[:3]) * math.prod(filters.shape[:3]) * ceil_div(y.shape[3], WIDTH)
    allowances = np.full(n_tasks, int(rounding.PATIENCE * terms / n_tasks))
    _measure_pixels.launch(n_tasks, x, window, sizes)
    _measure_windows.launch(n_tasks, y, window, sizes)
    _check_outputs.launch(n_tasks, (x, filters, bias, notes, needs, tiling), sizes, y, allowances)
    return bool(allowances.min() >= 0)
