"""What `rounding` needs to know of each channel of some images, or of each filter."""

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import Images, pixel
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN
from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    LANES,
    Floats,
    Matrix,
    Vec,
    as_bits,
    as_floats,
    ceil_div,
    count_tasks,
    helper,
    kernel,
    lane_numbers,
    load,
    load_tile,
    new_tile,
    prefetch,
    round_up,
    routine,
    span,
    splat,
    sqrt,
    store,
    where,
)

#: Channels that are checked together.
VECTORS = 4
WIDTH = VECTORS * LANES
#: The rows of a profile: Σ|a|, ‖a‖, β and ‖max(β − |b|, 0)‖. For filters also the typical output
#: from a pixel of norm 1, the count of zeros, the sum, and from `TOTALS` on each tap's Σ|b|.
MASS, NORM, LEVEL, SHORTFALL, GAIN, ZEROS, SUM, TOTALS = range(8)
#: β over the mean of |b|, which suits an `a` that has been through a ReLU. Any β gives a true
#: bound, so the mean is that of a sample.
_LEVEL, _SAMPLE = 0.33, 128
#: What a sum of squares may have lost to underflow.
UNDERFLOW = 1e-34


@helper
def take(source: Floats, count: int) -> Vec:
    """Up to `WIDTH` channels."""
    if count >= WIDTH:
        return load_tile(new_tile(1, VECTORS), source, 0)
    return load_tile(new_tile(1, VECTORS), source, 0, 1, count)


@helper
def prefetch_channels(source: Floats) -> None:
    """Ask for `WIDTH` channels. A loop over their cache lines would cost as much as their use."""
    prefetch(source, 0)
    if WIDTH > CACHE_LINE:
        prefetch(source, CACHE_LINE)
    if WIDTH > 2 * CACHE_LINE:
        prefetch(source, 2 * CACHE_LINE)
        prefetch(source, 3 * CACHE_LINE)


@helper
def larger(a: Vec, b: Vec) -> Vec:
    """`maximum` for magnitudes, in one instruction: their bits have their order, with NaN last."""
    return as_floats(where(as_bits(a) > as_bits(b), as_bits(a), as_bits(b)))


@helper
def _add_to(notes: Floats, index: int, value: Vec) -> None:
    store(notes, index, load(notes, index) + value)


@routine
def _add_image(x: Images, image: int, c: int, notes: Floats, stride: int, filters: bool) -> None:
    """Add a vector of channels to their `notes`, with each norm still squared."""
    mass = squares = gaps = zeros = signed = splat(0.0)
    level, total, lanes = load(notes, LEVEL * stride), TOTALS * stride, x.channels - c
    for i in range(x.rows):
        cell = pixel(x, image, i, 0) + c
        for _ in range(x.cols):
            prefetch(cell, x.image_stride)
            values = load(cell, 0, lanes)
            size, cell = abs(values), cell + x.col_stride
            gap = where(size < level, level - size, 0.0)
            mass, squares, gaps = mass + size, squares + size * size, gaps + gap * gap
            if filters:
                zeros, signed = zeros + where(size == 0, 1.0, 0.0), signed + values
                _add_to(notes, total, size)
                total += stride
    _add_to(notes, MASS * stride, mass)
    _add_to(notes, SUM * stride, signed)
    _add_to(notes, NORM * stride, squares)
    _add_to(notes, SHORTFALL * stride, gaps)
    _add_to(notes, ZEROS * stride, where(lane_numbers() < min(lanes, LANES), zeros, 0.0))
    store(notes, GAIN * stride, larger(load(notes, GAIN * stride), squares))


@kernel
def _profile(task: int, n_tasks: int, x: Images, notes: Matrix) -> None:
    (start, stop), cells = span(task, n_tasks, x.channels, WIDTH), x.count * x.rows * x.cols
    step = ceil_div(cells, _SAMPLE) | 1
    for n in range(0, cells, step):
        cell = pixel(x, n // x.cols // x.rows, n // x.cols % x.rows, n % x.cols)
        for c in range(start, stop, LANES):
            share = abs(load(cell, c, stop - c)) * (_LEVEL * step / cells)
            _add_to(notes.data, LEVEL * notes.cols + c, share)
    for image in range(x.count):
        for c in range(start, stop, LANES):
            _add_image(x, image, c, notes.data + c, notes.cols, notes.rows > TOTALS)
    for c in range(start, stop, LANES):
        column, alike = notes.data + c, splat(0.0)
        for row in range(TOTALS, notes.rows):
            alike += load(column, row * notes.cols) * load(column, row * notes.cols)
        # Weights of one size, or of one sign, can round alike, which adds up faster than by chance.
        alike = where(alike > 0.85 * x.count * load(column, NORM * notes.cols), alike, 0.0)
        signed = load(column, SUM * notes.cols)
        alike = larger(alike, signed * signed * (x.count / cells))
        gain = larger(load(column, GAIN * notes.cols), alike * (2 / x.count))
        store(column, GAIN * notes.cols, gain)
        for row in NORM, SHORTFALL, GAIN:
            root = sqrt(load(column, row * notes.cols) + UNDERFLOW)
            store(column, row * notes.cols, root, stop - c)


def profile(images: Array, filters: bool = False) -> Array:
    """A column for each channel, in whole tiles. Filters have an image for each input channel."""
    _, rows, cols, channels = images.shape
    notes = np.zeros((TOTALS + filters * rows * cols, round_up(channels, WIDTH)), FLOAT32)
    _profile.launch(
        min(count_tasks(images.size, 4 * GRAIN), ceil_div(channels, WIDTH)), images, notes
    )
    return notes
