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

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import Images, pixel
from nnlite_kernels.cpu.images.winograd.tiles import Tile
from nnlite_kernels.cpu.images.winograd.transforms import Axis, matrix_a, matrix_b, matrix_g
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Matrix,
    Vec,
    add_compensated,
    any_lane,
    as_bits,
    as_floats,
    count_tasks,
    helper,
    kernel,
    lane_numbers,
    load,
    load_tile,
    new_tile,
    round_up,
    routine,
    span,
    splat,
    sqrt,
    store,
    store_tile,
    where,
)

TOLERANCE = 1e-4
#: One rounding's standard deviation, relative to its result, and how many of those to allow for.
ROUNDING, DEVIATIONS = 2.5e-8, 5
#: Channels that are checked together, and terms that are added between two looks at their sum.
VECTORS, RUN = 4, 32
WIDTH = VECTORS * LANES
#: Beyond this share of all terms, the direct product is quicker than going on with the third bound.
PATIENCE = 1 / 6
#: The rows of a profile. `GAIN` is for filters: the most that a pixel of norm 1 typically gives.
MASS, NORM, GAIN, ZEROS, LEVEL, SHORTFALL = range(6)
#: β over the mean of |b|. This suits an `a` that has been through a ReLU.
_LEVEL = 0.33
#: What a sum of squares may have lost to underflow.
UNDERFLOW = 1e-34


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


@helper
def _add_to(notes: Matrix, row: int, c: int, value: Vec) -> None:
    store(notes.data, row * notes.cols + c, load(notes.data, row * notes.cols + c) + value)


@kernel
def _profile(task: int, n_tasks: int, x: Images, notes: Matrix, totals: Floats) -> None:
    start, stop = span(task, n_tasks, x.channels, LANES)
    gain, level = notes.data + GAIN * notes.cols, notes.data + LEVEL * notes.cols
    share = _LEVEL / (x.count * x.rows * x.cols)
    for image in range(x.count):
        for c in range(start, stop, LANES):
            mass = squares = zeros = splat(0.0)
            for i in range(x.rows):
                for j in range(x.cols):
                    size = abs(load(pixel(x, image, i, j), c, stop - c))
                    mass, squares = mass + size, squares + size * size
                    zeros += where(size == 0, 1.0, 0.0)
            _add_to(notes, MASS, c, mass)
            _add_to(notes, LEVEL, c, mass * share)
            _add_to(notes, NORM, c, squares)
            _add_to(notes, ZEROS, c, where(lane_numbers() + c < stop, zeros, 0.0))
            store(gain, c, larger(load(gain, c), squares))
    for image in range(x.count):
        for c in range(start, stop, LANES):
            squares = alike = splat(0.0)
            for i in range(x.rows):
                for j in range(x.cols):
                    values = load(pixel(x, image, i, j), c, stop - c)
                    gap = load(level, c) - abs(values)
                    squares += where(gap > 0, gap * gap, 0.0)
                    if totals:
                        place = (i * x.cols + j) * notes.cols + c
                        values += load(totals, place)
                        store(totals, place, values)
                        alike += values * values
            _add_to(notes, SHORTFALL, c, squares)
            if image == x.count - 1:  # inputs with like weights round alike, which adds up faster
                store(gain, c, larger(load(gain, c), alike * (2 / x.count)))
    for c in range(start, stop, LANES):
        for row in NORM, GAIN, SHORTFALL:
            place = row * notes.cols + c
            store(notes.data, place, sqrt(load(notes.data, place) + UNDERFLOW), stop - c)


def profile(images: Array, filters: bool = False) -> Array:
    """Each channel's sums for the second bound. Filters have an image for each input channel."""
    _, rows, cols, channels = images.shape
    notes = np.zeros((6 + filters * rows * cols, round_up(channels, WIDTH)), FLOAT32)
    _profile.launch(count_tasks(images.size, GRAIN), images, notes, notes[6:] if filters else None)
    return notes


@helper
def take(source: Floats, count: int) -> Vec:
    """Up to `WIDTH` channels."""
    return load_tile(new_tile(1, VECTORS), source, 0, 1, count)


@helper
def noted(notes: Matrix, row: int, channel: int) -> Vec:
    return take(notes.data + (row * notes.cols + channel), WIDTH)


@helper
def larger(a: Vec, b: Vec) -> Vec:
    """`maximum` for magnitudes, in one instruction: their bits have their order, with NaN last."""
    return as_floats(where(as_bits(a) > as_bits(b), as_bits(a), as_bits(b)))


@helper
def typical(expected: Vec, peak: Vec) -> Vec:
    """The size of a tile's results: that of a sum of random signs, unless the `peak` says more."""
    return larger(expected, 0.8 * peak)


#: A tally holds, for `WIDTH` outputs, the need that is left, the terms' sum and that sum's carry.
TALLY = 3 * WIDTH


@helper
def doubted(need: Vec, value: Vec, floor: Vec, tally: Floats) -> bool:
    """Whether the first two bounds leave some need, which then starts the `tally`.

    A need of 0 comes from a tile of zeros, and one that is not finite is never met.
    """
    doubt = ~((abs(value) > need) | (floor > need) | (need == 0))
    if not any_lane(doubt):
        return False
    store_tile(where(doubt, need, -1.0), tally, 0)
    store_tile(new_tile(2, VECTORS), tally + WIDTH, WIDTH)
    return True


@routine
def add_terms(a: Floats, stride: int, b: Matrix, tally: Floats) -> int:
    """Tally `a[i * stride] * b[i]`. Returns after how many rows all need was met, or else 0."""
    for first in range(0, b.rows, RUN):
        total = size = new_tile(1, VECTORS)
        last = min(first + RUN, b.rows)
        for i in range(first, last):
            terms = take(b.data + i * b.row_stride, b.cols) * a[i * stride]
            total, size = total + terms, size + abs(terms)
        left = take(tally, WIDTH) - size
        if not any_lane(~(left < 0)):
            return last
        total, carry = add_compensated(
            take(tally + WIDTH, WIDTH), take(tally + 2 * WIDTH, WIDTH), total
        )
        store_tile(left, tally, 0)
        store_tile(total, tally + WIDTH, 0)
        store_tile(carry, tally + 2 * WIDTH, 0)
    return 0
