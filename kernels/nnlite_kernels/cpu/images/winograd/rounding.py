"""How far Winograd may be off, and how to show that an output can bear it.

An output must be within `TOLERANCE` of S, the sum of its own terms' magnitudes. Winograd rounds in
proportion to its whole tile, so each output has a *need*: the least S beside which that rounding is
small enough. Three lower bounds on S are tried, the cheapest first:

1. The output's own magnitude.
2. For terms a·b and any level β, S ≥ β·Σ|a| − ‖a‖·‖max(β − |b|, 0)‖, by Cauchy and Schwarz. That
   takes two numbers from each side, and is enough where neither is mostly near zero.
3. The terms themselves, a run at a time. If they end first, their sum replaces the output.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.winograd.profiles import (
    LEVEL,
    SHORTFALL,
    VECTORS,
    WIDTH,
    larger,
    prefetch_channels,
    take,
)
from nnlite_kernels.cpu.images.winograd.tiles import Tile
from nnlite_kernels.cpu.images.winograd.transforms import Axis, matrix_a, matrix_b, matrix_g
from nnlite_kernels.cpu.layout import FLOAT32
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Longs,
    Matrix,
    Vec,
    add_compensated,
    any_lane,
    helper,
    lane_bits,
    lane_max,
    lane_numbers,
    load,
    new_tile,
    routine,
    splat,
    store_tile,
    where,
)

TOLERANCE = 1e-4
#: One rounding's standard deviation, relative to its result, and how many of those to allow for.
ROUNDING, DEVIATIONS = 2.5e-8, 5
#: Beside the largest result of a tile, the typical one is taken to be at least this large.
PEAK = 0.8
#: A result below this share of its need may have the wrong sign, which a ReLU would magnify.
UNSIGNED = TOLERANCE / 4
#: Terms that are added between two looks at their sum.
RUN = 16
#: Beyond this share of all terms, the direct product is quicker than going on with the third bound.
PATIENCE = 1 / 6
#: The most results in a tile.
CELLS = 64
#: Room for `add_terms`.
SUMS = 2 * WIDTH


@functools.cache
def needs(tile: Tile, additions: int, gradient: bool) -> Array:
    """For each place in a tile's results, its need over their typical size.

    The transforms round about a dozen times, and a running sum's roundings count half.
    """

    def gains(axis: Axis) -> Array:
        back, forth = matrix_a(axis), matrix_g(axis)
        if gradient:
            back, forth = forth, back
        at_points = (matrix_b(axis) ** 2).sum(1) * (forth**2).mean(1)
        return np.asarray(np.sqrt(at_points @ back**2))

    each = DEVIATIONS * ROUNDING * math.sqrt(12 + additions / 2) / TOLERANCE
    return (each * np.outer(*map(gains, tile))).astype(FLOAT32)


class Cells(NamedTuple):
    """A tile's results: where each lies, its entry of `needs`, and Σ|a| and ‖a‖ of its terms.

    The next tile lies `ahead`. `sizes` is room for the typical result of `WIDTH` channels.
    """

    count: int  # type: ignore[assignment]
    offsets: Longs
    needs: Floats
    masses: Floats
    norms: Floats
    ahead: int
    sizes: Floats


@helper
def _cleared(cells: Cells, level: Vec, shortfall: Vec) -> int:
    """A bit for each cell that the second bound clears in all channels, which have a size of 1.

    The worst channel's bound is concave in ‖a‖ / Σ|a|, so a chord stands in for all channels.
    """
    ratios, bits = splat(0.0), 0
    for n in range(0, cells.count, LANES):
        ratio = load(cells.norms, n) / load(cells.masses, n)
        ratios = where((ratio > ratios) & (lane_numbers() + n < cells.count), ratio, ratios)
    widest, height = lane_max(ratios), -lane_max(-level)
    slope = (height + lane_max(widest * shortfall - level)) / widest
    for n in range(0, cells.count, LANES):
        floor = height * load(cells.masses, n) - slope * load(cells.norms, n)
        bits |= lane_bits(floor >= load(cells.needs, n, cells.count - n)) << n
    return bits


@routine
def doubts(
    cells: Cells, corner: Floats, lanes: int, expected: Vec, notes: Floats, stride: int
) -> int:
    """A bit for each cell that the second bound does not clear as a whole.

    `expected` is the size of a result whose terms have random signs, and `notes` the profile of b.
    """
    peak = new_tile(1, VECTORS)
    least = peak + math.inf
    for n in range(cells.count):
        source = corner + cells.offsets[n]
        prefetch_channels(source + cells.ahead)
        values = abs(take(source, lanes))
        peak, least = larger(peak, values), where(least < values, least, values)
    size = larger(expected, PEAK * peak)
    size += 0 * size  # infinity becomes NaN, which nothing meets
    store_tile(size, cells.sizes, 0)
    every = (1 << cells.count) - 1
    if any_lane(~(least >= UNSIGNED * size)):
        return every
    level, shortfall = take(notes + LEVEL * stride, WIDTH), take(notes + SHORTFALL * stride, WIDTH)
    return every & ~_cleared(cells, level / size, shortfall / size)


@helper
def unmet(cells: Cells, n: int, values: Vec, notes: Floats, stride: int) -> Vec:
    """The needs that the first two bounds leave to the third, with −1 for the others."""
    need = take(cells.sizes, WIDTH) * cells.needs[n]
    floor = take(notes + LEVEL * stride, WIDTH) * cells.masses[n]
    floor -= take(notes + SHORTFALL * stride, WIDTH) * cells.norms[n]
    left = where((abs(values) >= need) | (floor >= need), -1.0, need)
    return where(abs(values) >= UNSIGNED * need, left, math.inf)


@helper
def is_met(need: Vec) -> bool:
    return not any_lane(~(need < 0))


@helper
def meet(need: Vec, a: Floats, stride: int, b: Matrix) -> tuple[Vec, int]:
    """Take the magnitudes of `a[i * stride] * b[i]` from a need until it is met, and count them."""
    done, row = 0, b.data
    while done < b.rows and not is_met(need):
        count = min(RUN, b.rows - done)
        for _ in range(count):
            need -= abs(take(row, b.cols)) * abs(splat(a[0]))
            a, row = a + stride, row + b.row_stride
        done += count
    return need, done


@routine
def add_terms(a: Floats, stride: int, b: Matrix, sums: Floats) -> None:
    """Add each `a[i * stride] * b[i]` to `WIDTH` sums, behind which lie their carries."""
    for first in range(0, b.rows, 8 * RUN):
        part = new_tile(1, VECTORS)
        for i in range(first, min(first + 8 * RUN, b.rows)):
            part += take(b.data + i * b.row_stride, b.cols) * a[i * stride]
        total, carry = add_compensated(take(sums, WIDTH), take(sums + WIDTH, WIDTH), part)
        store_tile(total, sums, 0)
        store_tile(carry, sums + WIDTH, 0)
