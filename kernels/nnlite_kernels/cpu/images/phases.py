"""A transposed convolution as plain ones, with no multiplications by inserted zeros.

Cells of the result that lie a stride apart meet the same taps. So each such phase of the image is
a plain convolution with a few of the taps, turned around. A stride of 1 has a single phase.
"""

import functools
import itertools
import math
from typing import NamedTuple

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import (
    PLANS,
    Correlate,
    Pair,
    Shape,
    Slide,
    Window,
    padded,
    with_fastest,
)
from nnlite_kernels.cpu.runtime import ceil_div, empty


class _Phase(NamedTuple):
    """Along one axis: some cells of the result, their taps last first, and how those slide."""

    cells: slice
    taps: slice
    slide: Slide


def spread(
    correlate: Correlate, y: Array, filters: Array, bias: Array | None, window: Window, size: Shape
) -> Array:
    """Images of this size from `y`."""
    out = empty((len(y), *size, len(filters) * filters.shape[3]))
    down, across = _phases(window.down, size[0]), _phases(window.across, size[1])
    count, top, left = len(down) * len(across), 0, 0
    if count < window.down.stride * window.across.stride:
        out[...] = 0 if bias is None else bias
    if count > 1 and filters.shape[3] > 1:  # once, instead of in each phase
        y, top, left = padded(y, _reach(down, size[0]), _reach(across, size[1]))
        filters = with_fastest(filters, 3)
    for rows, cols in itertools.product(down, across):
        moved = Window(rows.slide.moved(top), cols.slide.moved(left))
        turned = filters[:, rows.taps, cols.taps].swapaxes(3, 4)
        correlate(y, turned, bias, moved, out[:, rows.cells, cols.cells])
    return out


@functools.lru_cache(PLANS)
def _phases(slide: Slide, size: int) -> list[_Phase]:
    """Those that some tap reaches."""
    taps, stride, dilation, first = slide
    common, phases = math.gcd(stride, dilation), []
    period = stride // common
    for last in range(max(taps - period, 0), taps):
        windows_back, cell = divmod(first + last * dilation, stride)
        if cell < size:
            backwards = Slide(last // period + 1, 1, dilation // common, -windows_back)
            phases.append(_Phase(slice(cell, None, stride), slice(last, None, -period), backwards))
    return phases


def _reach(phases: list[_Phase], size: int) -> Pair:
    """The range of cells that the windows of all phases cover."""
    ends = (s.first + s.extent(ceil_div(size - cells.start, cells.step)) for cells, _, s in phases)
    return min(phase.slide.first for phase in phases), max(ends)
