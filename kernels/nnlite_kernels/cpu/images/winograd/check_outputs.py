"""Hold each of Winograd's outputs to its own terms, as `rounding` describes.

The terms are a window's values, `a`, times a filter's weights, `b`.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import PLANS, Images, Shape, Window, pixel
from nnlite_kernels.cpu.images.winograd import rounding
from nnlite_kernels.cpu.images.winograd.profiles import (
    GAIN,
    UNDERFLOW,
    VECTORS,
    WIDTH,
    larger,
    prefetch_channels,
    take,
)
from nnlite_kernels.cpu.images.winograd.rounding import (
    CELLS,
    SUMS,
    Cells,
    add_terms,
    doubts,
    is_met,
    meet,
    unmet,
)
from nnlite_kernels.cpu.images.winograd.tiles import LONGEST_SUM, Tile, Tiling, lay_tiles, locate
from nnlite_kernels.cpu.images.winograd.transforms import Place
from nnlite_kernels.cpu.layout import GRAIN
from nnlite_kernels.cpu.runtime import (
    LANES,
    PAGE,
    Floats,
    Longs,
    Matrix,
    Vec,
    ceil_div,
    count_tasks,
    empty,
    helper,
    kernel,
    lane_max,
    lane_numbers,
    lane_sum,
    load,
    lowest_bit,
    new_tile,
    round_up,
    routine,
    scratch,
    span,
    splat,
    sqrt,
    store,
    store_tile,
    where,
)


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
    left, channels = window.across.first, x.channels
    for line in range(start, stop):
        image, row = line // s.rows, line % s.rows + window.down.first
        masses, energies = s.mass + line * s.cols, s.squares + line * s.cols
        for col in range(0, s.cols, LANES):
            store(masses, col, splat(0.0))
            store(energies, col, splat(0.0))
        source = pixel(x, image, row, max(left, 0))
        for col in range(max(-left, 0), min(s.cols, x.cols - left) if 0 <= row < x.rows else 0):
            mass, squares, c = new_tile(1, VECTORS), new_tile(1, VECTORS), 0
            while c < channels:
                prefetch_channels(source + (c + PAGE))
                values = take(source + c, channels - c)
                mass, squares, c = mass + abs(values), squares + values * values, c + WIDTH
            masses[col], source = lane_sum(mass), source + x.col_stride
            energies[col] = lane_sum(squares)
        for col in range(0, s.cols, LANES):
            store(
                energies, col, load(energies, col) + where(load(masses, col) == 0, 0.0, UNDERFLOW)
            )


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


@routine
def _list_cells(layer: _Layer, s: _Sizes, y: Images, at: Place, cells: Cells) -> float:
    """Fill in a tile's cells, `_cols` to a row. Returns the norm of its largest pixel."""
    needs, cols, n = layer.needs, _cols(layer, y, at), 0
    corner, down = (at.image * s.rows + at.row) * s.cols + at.col, at.row_step * s.cols
    while n < cells.count:
        i = n // cols
        cell, offset = corner + i * down, i * at.row_step * y.row_stride
        for j in range(cols):
            cells.offsets[n], cells.needs[n] = offset, needs.data[i * needs.cols + j]
            cells.masses[n], cells.norms[n] = s.window_mass[cell], s.window_norm[cell]
            n, cell, offset = n + 1, cell + at.col_step, offset + at.col_step * y.col_stride
    most, extent = splat(0.0), (needs.cols + layer.filters.cols - 2) * at.col_step + 1
    for i in range(needs.rows + layer.filters.rows - 1):
        for j in range(0, extent, LANES):
            squares = load(s.squares, corner + i * down + j)
            most = larger(most, where(lane_numbers() + j < extent, squares, 0.0))
    return math.sqrt(lane_max(most))


@helper
def _cols(layer: _Layer, y: Images, at: Place) -> int:
    return max(min(layer.needs.cols, ceil_div(y.cols - at.col, at.col_step)), 0)


@routine
def _settle(layer: _Layer, s: _Sizes, at: Place, k: int, need: Vec, out: Floats) -> int:
    """Meet a need from the terms, or else sum them into `out`. Returns how many that took."""
    (down, across), w, done = layer.tiling.window, layer.filters, 0
    sums, lanes = scratch(Floats, SUMS), w.channels - k
    for summing in range(2):
        for i in range(down.taps):
            for j in range(across.taps):
                row, col = at.row + i * at.row_step, at.col + j * at.col_step
                if not s.mass[(at.image * s.rows + row) * s.cols + col]:
                    continue
                values = pixel(layer.x, at.image, row + down.first, col + across.first)
                weights = Matrix(pixel(w, 0, i, j) + k, w.count, lanes, w.image_stride, 1)
                if summing:
                    add_terms(values, 1, weights, sums)
                    continue
                need, count = meet(need, values, 1, weights)
                done += count
                if is_met(need):
                    return done
        if not summing:
            store_tile(new_tile(2, VECTORS), sums, WIDTH)
    total = take(sums, WIDTH)
    store_tile(total + take(layer.bias + k, lanes) if layer.bias else total, out, 0, 1, lanes)
    return done


@kernel
def _check_outputs(
    task: int, n_tasks: int, layer: _Layer, s: _Sizes, y: Images, allowances: Longs
) -> None:
    """A task stops when it has used up its allowance of terms."""
    needs, notes = layer.needs, layer.notes
    lists = (
        scratch(Longs, CELLS),
        scratch(Floats, CELLS),
        scratch(Floats, CELLS),
        scratch(Floats, CELLS),
    )
    start, stop = span(task, n_tasks, layer.tiling.total, 1)
    for tile in range(start, stop):
        at = locate(layer.tiling, tile, needs.rows, needs.cols)[1]
        rows, cols = min(needs.rows, ceil_div(y.rows - at.row, at.row_step)), _cols(layer, y, at)
        cells = Cells(rows * cols, *lists, needs.cols * y.col_stride, scratch(Floats, WIDTH))
        loudest = _list_cells(layer, s, y, at, cells)
        for k in range(0, y.channels, WIDTH):
            corner, lanes, b = (
                pixel(y, at.image, at.row, at.col) + k,
                y.channels - k,
                notes.data + k,
            )
            expected = take(b + GAIN * notes.cols, WIDTH) * loudest
            bits = doubts(cells, corner, lanes, expected, b, notes.cols)
            while bits:
                n, bits = lowest_bit(bits), bits & (bits - 1)
                out = corner + cells.offsets[n]
                need = unmet(cells, n, take(out, lanes), b, notes.cols)
                if not is_met(need):
                    row, col = at.row + n // cols * at.row_step, at.col + n % cols * at.col_step
                    place = Place(at.image, row, col, at.row_step, at.col_step)
                    allowances[task] -= _settle(layer, s, place, k, need, out)
        if allowances[task] < 0:
            return


@functools.lru_cache(PLANS)
def _plan(
    tile: Tile, out: Shape, inputs: int, window: Window
) -> tuple[Tiling, Array, int, int, int]:
    """The tiles, their needs, the rows and columns that they read, and the count of all terms."""
    tiling, (down, across) = lay_tiles(*tile, out, window), window
    rows = down.extent(tiling.down * tile[0].outputs)
    cols = round_up(across.extent(tiling.across * tile[1].outputs), LANES) + LANES
    terms = math.prod(out[:3]) * down.taps * across.taps * inputs * ceil_div(out[3], WIDTH)
    return tiling, rounding.needs(tile, min(inputs, LONGEST_SUM), False), rows, cols, terms


def check_outputs(
    tile: Tile, x: Array, filters: Array, notes: Array, bias: Array | None, window: Window, y: Array
) -> bool:
    """Mend the outputs `y` of one group, or return False if too many need it."""
    tiling, needs, rows, cols, terms = _plan(tile, y.shape, len(filters), window)
    n_tasks, planes = count_tasks(x.size + y.size, GRAIN), empty((4, len(x), rows, cols))
    sizes = rows, cols, planes[0], planes[1], planes[2], planes[3]
    allowances = np.array([int(rounding.PATIENCE * terms / n_tasks)] * n_tasks)
    _measure_pixels.launch(n_tasks, x, window, sizes)
    _measure_windows.launch(n_tasks, y, window, sizes)
    _check_outputs.launch(n_tasks, (x, filters, bias, notes, needs, tiling), sizes, y, allowances)
    return all(left >= 0 for left in allowances.tolist())
