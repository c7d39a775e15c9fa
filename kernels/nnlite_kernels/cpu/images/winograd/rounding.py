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
    lowest_bit,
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
RUN = 32
#: Beyond this share of all terms, the direct product is quicker than going on with the third bound.
PATIENCE = 1 / 6
#: The most results in a tile.
CELLS = 64
#: A tally holds, for `WIDTH` results, the need that is left, the terms' sum and that sum's carry.
TALLY = 3 * WIDTH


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
def _unmet(cells: Cells, n: int, values: Vec, notes: Floats, stride: int) -> tuple[Vec, Vec, Vec]:
    """Where the first two bounds fall short of a need, that need, and where the sign is sure."""
    need = take(cells.sizes, WIDTH) * cells.needs[n]
    floor = take(notes + LEVEL * stride, WIDTH) * cells.masses[n]
    floor -= take(notes + SHORTFALL * stride, WIDTH) * cells.norms[n]
    signed = abs(values) >= UNSIGNED * need
    return ~((abs(values) >= need) | ((floor >= need) & signed)), need, signed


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
    """A bit for each cell with a result that the first two bounds do not clear.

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
    bits = open_cells = (1 << cells.count) - 1
    if not any_lane(~(least >= UNSIGNED * size)):
        level, shortfall = (
            take(notes + LEVEL * stride, WIDTH),
            take(notes + SHORTFALL * stride, WIDTH),
        )
        bits = open_cells = open_cells & ~_cleared(cells, level / size, shortfall / size)
    while open_cells:
        n, open_cells = lowest_bit(open_cells), open_cells & (open_cells - 1)
        if not any_lane(_unmet(cells, n, take(corner + cells.offsets[n], lanes), notes, stride)[0]):
            bits ^= 1 << n
    return bits


@routine
def start_tally(
    cells: Cells, n: int, corner: Floats, lanes: int, notes: Floats, stride: int, tally: Floats
) -> None:
    unmet, need, signed = _unmet(cells, n, take(corner + cells.offsets[n], lanes), notes, stride)
    store_tile(where(unmet, where(signed, need, math.inf), -1.0), tally, 0)
    store_tile(new_tile(2, VECTORS), tally + WIDTH, WIDTH)


@routine
def add_terms(a: Floats, stride: int, b: Matrix, tally: Floats) -> int:
    """Tally `a[i * stride] * b[i]`. Returns after how many rows all need was met, or else 0."""
    for first in range(0, b.rows, RUN):
        total = size = new_tile(1, VECTORS)
        last = min(first + RUN, b.rows)
        left, right = a + first * stride, b.data + first * b.row_stride
        for _ in range(last - first):
            row, factor = take(right, b.cols), splat(left[0])
            left, right = left + stride, right + b.row_stride
            total, size = total + row * factor, size + abs(row) * abs(factor)
        need = take(tally, WIDTH) - size
        if not any_lane(~(need < 0)):
            return last
        total, carry = add_compensated(
            take(tally + WIDTH, WIDTH), take(tally + 2 * WIDTH, WIDTH), total
        )
        store_tile(need, tally, 0)
        store_tile(total, tally + WIDTH, 0)
        store_tile(carry, tally + 2 * WIDTH, 0)
    return 0
