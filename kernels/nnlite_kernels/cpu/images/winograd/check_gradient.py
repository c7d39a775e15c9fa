"""Hold each entry of Winograd's filter gradient to its own terms, as `rounding` describes.

The terms are an input channel's values under a tap, `a`, times an output channel's gradient, `b`.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import Images, Slide, Window, pixel
from nnlite_kernels.cpu.images.winograd import rounding
from nnlite_kernels.cpu.images.winograd.gradient import MOST_BLOCKS
from nnlite_kernels.cpu.images.winograd.rounding import (
    LEVEL,
    MASS,
    NORM,
    SHORTFALL,
    TALLY,
    VECTORS,
    WIDTH,
    add_terms,
    doubted,
    larger,
    noted,
    profile,
    take,
    typical,
)
from nnlite_kernels.cpu.images.winograd.tiles import BLOCK, Tile, Tiling, lay_tiles, locate
from nnlite_kernels.cpu.images.winograd.transforms import Place, cells_inside
from nnlite_kernels.cpu.layout import GRAIN
from nnlite_kernels.cpu.products import product
from nnlite_kernels.cpu.runtime import (
    Floats,
    Longs,
    Matrix,
    ceil_div,
    count_tasks,
    empty,
    kernel,
    new_tile,
    routine,
    scratch,
    span,
    sqrt,
    store_tile,
    where,
)

#: Peaks are scaled up, and kept above a floor, so that a product of two squares cannot underflow.
_GAIN, _FLOOR = 256.0, 2e-19
#: A tile counts as noise of this size beside its peak. A lone spike rounds as much as that does.
_SPREAD = 0.5


class _Layer(NamedTuple):
    """`variances` is inputs × outputs. Rows of the gradient are visited `leap` apart."""

    x: Images
    grad: Images
    window: Window
    x_notes: Matrix
    grad_notes: Matrix
    variances: Matrix
    needs: Matrix
    leap: int


@routine
def _square_peaks(x: Images, at: Place, rows: int, cols: int, out: Floats) -> None:
    top, bottom = cells_inside(at.row, at.row_step, rows, x.rows)
    start, stop = cells_inside(at.col, at.col_step, cols, x.cols)
    for c in range(0, x.channels, WIDTH):
        peak = new_tile(1, VECTORS)
        for i in range(top, bottom):
            for j in range(start, stop):
                cell = pixel(x, at.image, at.row + i * at.row_step, at.col + j * at.col_step)
                peak = larger(peak, abs(take(cell + c, x.channels - c)))
        peak *= _GAIN
        store_tile(where(peak == 0, peak, peak * peak + _FLOOR), out + c, 0, 1, x.channels - c)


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
        _square_peaks(x, source, rows + down.taps - 1, cols + across.taps - 1, out)
        _square_peaks(grad, place, rows, cols, for_grad + tile * grad.channels)


@routine
def _settle(layer: _Layer, c: int, i: int, j: int, k: int, tally: Floats, out: Floats) -> int:
    """Go through the terms of some doubted entries. Returns how many that took."""
    (down, across), x, g = layer.window, layer.x, layer.grad
    top, left, lines = down.first + i * down.dilation, across.first + j * across.dilation, 0
    first, last, done = max(-left, 0), min(x.cols - left, g.cols), 0
    for _ in range(g.count * g.rows if first < last else 0):
        lines = (lines + layer.leap) % (g.count * g.rows)
        image, row = divmod(lines, g.rows)
        if 0 <= top + row < x.rows:
            values = pixel(x, image, top + row, left + first) + c
            slopes = pixel(g, image, row, first) + k
            run = Matrix(slopes, last - first, g.channels - k, g.col_stride, 1)
            enough = add_terms(values, x.col_stride, run, tally)
            if enough:
                return done + enough
            done += run.rows
    store_tile(take(tally + WIDTH, WIDTH), out, 0, 1, g.channels - k)
    return done


@kernel
def _check_gradient(
    task: int, n_tasks: int, layer: _Layer, scale: float, sums: Images, allowances: Longs
) -> None:
    """A task stops when it has used up its allowance of terms."""
    tally, needs, a, b = scratch(Floats, TALLY), layer.needs, layer.x_notes, layer.grad_notes
    for c in range(task, sums.count, n_tasks):
        mass, norm = a.data[MASS * a.cols + c], a.data[NORM * a.cols + c]
        for k in range(0, sums.channels, WIDTH):
            peak, count = new_tile(1, VECTORS), sums.channels - k
            for i in range(sums.rows):
                for j in range(sums.cols):
                    peak = larger(peak, abs(take(pixel(sums, c, i, j) + k, count)))
            variance = take(layer.variances.data + (c * sums.channels + k), count)
            size = typical(abs(sqrt(variance)) * scale, peak)
            floor = noted(b, LEVEL, k) * mass - noted(b, SHORTFALL, k) * norm
            for i in range(sums.rows):
                for j in range(sums.cols):
                    need, out = size * needs.data[i * needs.cols + j], pixel(sums, c, i, j) + k
                    if doubted(need, take(out, count), floor, tally):
                        allowances[task] -= _settle(layer, c, i, j, k, tally, out)
            if allowances[task] < 0:
                return


def check_gradient(tile: Tile, x: Array, grad: Array, window: Window, sums: Array) -> bool:
    """Mend one group's `sums`, or return False if too many need it.

    A gradient that is not finite is refused, as its products with the padding would count.
    """
    tiling, n_tasks = lay_tiles(*tile, grad.shape, window), count_tasks(x.size + grad.size, GRAIN)
    peaks = empty((tiling.total, x.shape[3])), empty((tiling.total, grad.shape[3]))
    rows, cols = tile[0].outputs, tile[1].outputs
    _measure_tiles.launch(n_tasks, x, grad, tiling, rows, cols, *peaks)
    if not np.isfinite(peaks[1].max()):
        return False

    # Rounding grows as the root of the number of terms, so that many make an ample second bound.
    pixels, lines = math.prod(grad.shape[:3]), len(grad) * grad.shape[1]
    wanted = ceil_div(32 * math.isqrt(pixels), grad.shape[2])
    sample = grad[: ceil_div(wanted, grad.shape[1]), : wanted + window.down.extent(1)]
    core = x[: len(sample), *map(_under_every_tap, window, sample.shape[1:3])]
    leap = next(n for n in itertools.count(int(0.618 * lines)) if math.gcd(n, lines) == 1)
    additions = BLOCK + min(ceil_div(tiling.total, BLOCK), MOST_BLOCKS)
    variances, needs = product(peaks[0].T, peaks[1]), rounding.needs(tile, additions, True)
    layer = x, grad, window, profile(core), profile(sample), variances, needs, leap

    terms = pixels * math.prod(sums.shape[:3]) * ceil_div(sums.shape[3], WIDTH)
    allowances = np.full(n_tasks, int(rounding.PATIENCE * terms / n_tasks))
    scale = math.sqrt(rows * cols) * (_SPREAD / _GAIN) ** 2
    _check_gradient.launch(n_tasks, layer, scale, sums, allowances)
    return bool(allowances.min() >= 0)


def _under_every_tap(slide: Slide, windows: int) -> slice:
    """The cells that each tap meets in one of the first `windows`."""
    return slice(max(slide.first + slide.extent(1) - 1, 0), max(slide.first + windows, 0))
