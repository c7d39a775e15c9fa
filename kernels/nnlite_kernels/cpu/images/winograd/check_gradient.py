"""Hold each entry of Winograd's filter gradient to its own terms, as `rounding` describes.

The terms are an input channel's values under a tap, `a`, times an output channel's gradient, `b`.
"""

import functools
import itertools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.census import all_finite
from nnlite_kernels.cpu.images.geometry import PLANS, Images, Pair, Shape, Slide, Window, pixel
from nnlite_kernels.cpu.images.winograd import rounding
from nnlite_kernels.cpu.images.winograd.gradient import MOST_BLOCKS
from nnlite_kernels.cpu.images.winograd.profiles import (
    MASS,
    NORM,
    UNDERFLOW,
    VECTORS,
    WIDTH,
    larger,
    prefetch_channels,
    profile,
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
from nnlite_kernels.cpu.images.winograd.tiles import BLOCK, Tile, Tiling, lay_tiles, locate
from nnlite_kernels.cpu.images.winograd.transforms import Place, cells_inside
from nnlite_kernels.cpu.layout import GRAIN
from nnlite_kernels.cpu.products import product
from nnlite_kernels.cpu.runtime import (
    Floats,
    Longs,
    Matrix,
    Vec,
    ceil_div,
    count_tasks,
    empty,
    kernel,
    lowest_bit,
    new_tile,
    routine,
    scratch,
    span,
    sqrt,
    store_tile,
    where,
)

Index: TypeAlias = tuple[slice, ...]

#: Variances are scaled up, and kept above a floor, so that no product underflows.
_GAIN, _FLOOR = 65536.0, 2e-19
#: Where it rounds most, a lone spike rounds like noise with this share of its square.
_SPIKE = 0.5
#: For what lies between noise and a spike.
_MARGIN = 1.25


class _Leap(NamedTuple):
    """From one row of the gradient to the next that is visited. Neighbours may all be zeros."""

    images: int
    rows: int


class _Layer(NamedTuple):
    """`variances` is inputs × outputs."""

    x: Images
    grad: Images
    window: Window
    x_notes: Matrix
    grad_notes: Matrix
    variances: Matrix
    needs: Matrix
    leap: _Leap


@routine
def _noise(x: Images, at: Place, rows: int, cols: int, out: Floats) -> None:
    """For each channel of a tile, the variance of noise that would round as much."""
    top, bottom = cells_inside(at.row, at.row_step, rows, x.rows)
    start, stop = cells_inside(at.col, at.col_step, cols, x.cols)
    channels, step = x.channels, at.col_step * x.col_stride
    for c in range(0, channels, WIDTH):
        peak = squares = new_tile(1, VECTORS)
        for i in range(top, bottom):
            cell = pixel(x, at.image, at.row + i * at.row_step, at.col) + (start * step + c)
            for _ in range(stop - start):
                prefetch_channels(cell + cols * step)
                values, cell = take(cell, channels - c), cell + step
                peak, squares = larger(peak, abs(values)), squares + values * values
        # The peak counts as a spike as far as it stands alone.
        spike = _SPIKE * peak * peak * (peak * peak / (squares + UNDERFLOW))
        variance = larger(squares * (1 / (rows * cols)), spike) * _GAIN + _FLOOR
        store_tile(where(peak == 0, peak, variance), out + c, 0, 1, channels - c)


@kernel
def _measure_tiles(
    task: int,
    n_tasks: int,
    x: Images,
    grad: Images,
    tiling: Tiling,
    rows: int,
    cols: int,
    for_x: Floats,
    for_grad: Floats,
) -> None:
    down, across = tiling.window
    start, stop = span(task, n_tasks, tiling.total, 1)
    for tile in range(start, stop):
        source, place = locate(tiling, tile, rows, cols)
        out = for_x + tile * x.channels
        _noise(x, source, rows + down.taps - 1, cols + across.taps - 1, out)
        _noise(grad, place, rows, cols, for_grad + tile * grad.channels)


@routine
def _settle(layer: _Layer, c: int, tap: int, k: int, need: Vec, out: Floats) -> int:
    """Meet a need from the terms, or else sum them into `out`. Returns how many that took."""
    (down, across), x, g, sums = layer.window, layer.x, layer.grad, scratch(Floats, SUMS)
    top = down.first + tap // across.taps * down.dilation
    left = across.first + tap % across.taps * across.dilation
    first, last = max(-left, 0), min(x.cols - left, g.cols)
    (images, rows), image, row, done = layer.leap, 0, 0, 0
    for summing in range(2):
        for _ in range(g.count * g.rows if first < last else 0):
            image, row = image + images, row + rows
            if row >= g.rows:
                image, row = image + 1, row - g.rows
            if image >= g.count:
                image -= g.count
            if not 0 <= top + row < x.rows:
                continue
            values, start = (
                pixel(x, image, top + row, left + first) + c,
                pixel(g, image, row, first),
            )
            slopes = Matrix(start + k, last - first, g.channels - k, g.col_stride, 1)
            if summing:
                add_terms(values, x.col_stride, slopes, sums)
                continue
            need, count = meet(need, values, x.col_stride, slopes)
            done += count
            if is_met(need):
                return done
        if not summing:
            store_tile(new_tile(2, VECTORS), sums, WIDTH)
    store_tile(take(sums, WIDTH), out, 0, 1, g.channels - k)
    return done


@kernel
def _check_gradient(
    task: int, n_tasks: int, layer: _Layer, scale: float, sums: Images, allowances: Longs
) -> None:
    """A task stops when it has used up its allowance of terms."""
    a, b = layer.x_notes, layer.grad_notes
    lists = scratch(Longs, CELLS), layer.needs.data, scratch(Floats, CELLS), scratch(Floats, CELLS)
    cells = Cells(
        sums.rows * sums.cols, *lists, n_tasks * sums.image_stride, scratch(Floats, WIDTH)
    )
    for c in range(task, sums.count, n_tasks):
        for n in range(cells.count):
            cells.offsets[n] = n * sums.channels
            cells.masses[n], cells.norms[n] = a.data[MASS * a.cols + c], a.data[NORM * a.cols + c]
        for k in range(0, sums.channels, WIDTH):
            corner, lanes = pixel(sums, c, 0, 0) + k, sums.channels - k
            variance = take(layer.variances.data + (c * sums.channels + k), lanes)
            expected, notes = abs(sqrt(variance)) * scale, b.data + k
            bits = doubts(cells, corner, lanes, expected, notes, b.cols)
            while bits:
                n, bits = lowest_bit(bits), bits & (bits - 1)
                out = corner + cells.offsets[n]
                need = unmet(cells, n, take(out, lanes), notes, b.cols)
                if not is_met(need):
                    allowances[task] -= _settle(layer, c, n, k, need, out)
            if allowances[task] < 0:
                return


@functools.lru_cache(PLANS)
def _plan(tile: Tile, grad: Shape, window: Window) -> tuple[Tiling, Array, Pair, Index, Index]:
    """The tiles, their needs, the leap, and the samples of the gradient and of the images."""
    tiling, (count, rows, cols, _) = lay_tiles(*tile, grad, window), grad
    additions = BLOCK + min(ceil_div(tiling.total, BLOCK), MOST_BLOCKS)
    lines = count * rows
    leap = next(n for n in itertools.count(int(0.618 * lines)) if math.gcd(n, lines) == 1)
    step = divmod(leap, rows)
    # Rounding grows as the root of the number of terms, so that many make an ample second bound.
    wanted = ceil_div(24 * math.isqrt(lines * cols), cols)
    images, rows = slice(ceil_div(wanted, rows)), min(rows, wanted + window.down.extent(1))
    core = images, *map(_under_every_tap, window, (rows, cols))
    return tiling, rounding.needs(tile, additions, True), step, (images, slice(rows)), core


def _under_every_tap(slide: Slide, windows: int) -> slice:
    """The cells that each tap meets in one of the first `windows`."""
    return slice(max(slide.first + slide.extent(1) - 1, 0), max(slide.first + windows, 0))


def check_gradient(tile: Tile, x: Array, grad: Array, window: Window, sums: Array) -> bool:
    """Mend one group's `sums`, in C order, or return False if too many need it.

    A gradient that is not finite is refused, as its products with the padding would count.
    """
    tiling, needs, leap, sample, core = _plan(tile, grad.shape, window)
    n_tasks, rows, cols = count_tasks(x.size + grad.size, GRAIN), tile[0].outputs, tile[1].outputs
    noises = empty((tiling.total, x.shape[3])), empty((tiling.total, grad.shape[3]))
    _measure_tiles.launch(n_tasks, x, grad, tiling, rows, cols, *noises)
    if not all_finite(noises[1]):
        return False
    variances = product(noises[0].T, noises[1])
    layer = x, grad, window, profile(x[core]), profile(grad[sample]), variances, needs, leap
    terms = math.prod(grad.shape[:3] + sums.shape[:3]) * ceil_div(sums.shape[3], WIDTH)
    allowances = np.array([int(rounding.PATIENCE * terms / n_tasks)] * n_tasks)
    scale = math.sqrt(rows * cols) * _MARGIN / _GAIN
    _check_gradient.launch(n_tasks, layer, scale, sums, allowances)
    return all(left >= 0 for left in allowances.tolist())
