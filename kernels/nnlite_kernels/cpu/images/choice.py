"""Which technique computes a convolution. This goes by shapes and the machine alone.

Costs are estimates of time, in multiply-adds of one vector.
"""

import functools
import math
from typing import Protocol

from nnlite_kernels import Array
from nnlite_kernels.cpu.images import depthwise, direct, few_outputs
from nnlite_kernels.cpu.images.geometry import PLANS, Shape, Window
from nnlite_kernels.cpu.images.winograd import Winograd, rounding
from nnlite_kernels.cpu.images.winograd.tiles import BLOCK, lay_tiles
from nnlite_kernels.cpu.images.winograd.transforms import Axis
from nnlite_kernels.cpu.runtime import LANES, ceil_div

#: To move a vector of an image, a filter or a filter's gradient to or from a Winograd point.
TRANSFORM_COST, FILTER_COST, FILTER_GRADIENT_COST = 14, 50, 14
#: To pack a vector for the direct product, to add one tap's share, and to launch more kernels.
PACK_COST, SHARE_COST, LAUNCH_COST = 12, 6, 300_000
#: To check a vector of a filter's gradient, for each unit of need and of the root of the pixels.
CHECK_COST = 25
#: Winograd launches its kernels again for each group.
GROUP_COST = 30_000
#: By this factor a technique must beat the direct product.
MARGIN = 1.15
#: Points along an axis of a Winograd tile, and taps in its filter. More would round too much.
POINT_COUNTS, TAPS = (4, 6, 8), range(4, 26)
#: Only the direct product sums more taps than this accurately.
MOST_TAPS = 1024
#: The most floats in transformed filters.
MOST_FLOATS = 1 << 24
#: Shares for each input channel, which bounds their memory; and phases that may go singly.
MOST_SHARES, MOST_PHASES = 4, 9


class Technique(Protocol):
    """A way to multiply the windows of images, which are in C order."""

    def correlate(
        self, x: Array, filters: Array, bias: Array | None, window: Window, out: Array
    ) -> None:
        """Fill `out` with the product of each window of `x` and the filters, plus the bias."""

    def filter_gradient(self, x: Array, grad: Array, window: Window, groups: int) -> Array:
        """Partial sums of the filters' gradient, along a new first axis."""


@functools.lru_cache(PLANS)
def for_values(pixels: Shape, filters: Shape, window: Window) -> Technique:
    """The technique for outputs of (images, rows, columns) `pixels`, and filters of this shape."""
    groups, rows, cols, inputs, outputs = filters
    taps, cells = rows * cols, window.down.stride * window.across.stride
    if taps > MOST_TAPS:
        return direct
    if groups > 1 and inputs == outputs == 1:
        return depthwise
    few = groups == 1 and 2 * outputs <= LANES and taps * outputs <= MOST_SHARES * inputs
    shares = cells * inputs * ceil_div(taps * outputs, LANES) + SHARE_COST * taps
    if few and MARGIN * shares < taps * inputs:
        return few_outputs
    return _cheapest(pixels, filters, window, gradient=False)


@functools.lru_cache(PLANS)
def for_filter_gradient(pixels: Shape, filters: Shape, window: Window) -> Technique:
    """The technique for the gradient of these filters."""
    groups, _, _, inputs, outputs = filters
    if groups > 1 and inputs == outputs == 1:
        return depthwise
    if window.down.stride == window.across.stride == 1 and 2 * outputs <= min(inputs, LANES):
        return few_outputs
    return _cheapest(pixels, filters, window, gradient=True)


@functools.lru_cache(PLANS)
def merges_phases(filters: Shape, window: Window) -> bool:
    """Whether the phases of a transposed convolution are too narrow, or too many, to go singly."""
    (groups, _, _, channels, _), (down, across) = filters, window
    phases = down.stride * across.stride
    plain = groups == down.dilation == across.dilation == 1
    covered = down.taps >= down.stride and across.taps >= across.stride
    return plain and covered and phases > 1 and (2 * channels <= LANES or phases > MOST_PHASES)


def _cheapest(pixels: Shape, filters: Shape, window: Window, gradient: bool) -> Technique:
    """For one group: the direct product, or the Winograd tile that clearly beats it."""
    (count, height, width), (groups, rows, cols, inputs, outputs) = pixels, filters
    if window.down.stride * window.across.stride > 1 or rows * cols not in TAPS:
        return direct
    if 1 in (rows, cols, height, width):  # along a sequence, the future must not touch the rounding
        return direct
    vectors = inputs * ceil_div(outputs, LANES)
    moved = ceil_div(inputs, LANES) + ceil_div(outputs, LANES)
    filter_cost = FILTER_GRADIENT_COST if gradient else FILTER_COST
    plain = rows * cols * vectors * (count * height * width + PACK_COST)
    costs: dict[Technique, float] = {direct: plain / MARGIN - max(LAUNCH_COST / groups, GROUP_COST)}
    for points in POINT_COUNTS:
        if points > max(rows, cols):
            down, across = (Axis(points - n + 1, n) for n in (rows, cols))
            tiles = lay_tiles(down, across, pixels, window).total
            each_point = tiles * (vectors + TRANSFORM_COST * moved) + filter_cost * vectors
            need = float(rounding.needs((down, across), BLOCK, True).max()) if gradient else 0
            check = CHECK_COST * need * math.sqrt(count * height * width) * rows * cols * vectors
            if down.points * across.points * inputs * outputs <= MOST_FLOATS:
                costs[Winograd(down, across)] = down.points * across.points * each_point + check
    return min(costs, key=costs.__getitem__)
