"""Convolution, its gradients and its transpose, from two products that each technique provides.

`correlate` multiplies windows by filters, and `filter_gradient` multiplies windows by a gradient.
The input's gradient is `correlate` again, with the filters turned around.
"""

import itertools
import math
from collections.abc import Sequence

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu import small
from nnlite_kernels.cpu.images import choice, subpixel
from nnlite_kernels.cpu.images.geometry import (
    Padding,
    Pair,
    Slide,
    Window,
    channels_first,
    channels_last,
    padded,
    slide_over,
    with_fastest,
)
from nnlite_kernels.cpu.layout import FLOAT32, copy_into, in_c_order
from nnlite_kernels.cpu.linear import column_sums
from nnlite_kernels.cpu.runtime import ceil_div, empty, empty_like


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    groups: int,
) -> Result | None:
    if not _worth_a_kernel(x, weight):
        return None
    x, filters = channels_last(x), _as_filters(weight, groups)
    window, size = slide_over(x, weight.shape[2:], stride, padding, dilation)

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        grad = channels_last(grad)
        for_bias = _bias_gradient(grad) if needs[2] else None
        for_weight = _weight_gradient(x, grad, window, weight, groups) if needs[1] else None
        for_x = _spread(grad, filters, None, window, x.shape[1:3]) if needs[0] else None
        return for_x, for_weight, for_bias

    return _gather(x, filters, bias, window, size), backward


def conv_transpose2d(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
    size: Pair,
) -> Result | None:
    if not _worth_a_kernel(x, weight):
        return None
    x, filters = channels_last(x), _as_filters(weight, groups)
    window = Window(*map(Slide, weight.shape[2:], stride, dilation, (-padding[0], -padding[1])))

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        grad = channels_last(grad)
        for_bias = _bias_gradient(grad) if needs[2] else None
        for_weight = _weight_gradient(grad, x, window, weight, groups) if needs[1] else None
        for_x = _gather(grad, filters, None, window, x.shape[1:3]) if needs[0] else None
        return for_x, for_weight, for_bias

    return _spread(x, filters, bias, window, size), backward


def _worth_a_kernel(x: Array, weight: Array) -> bool:
    large = max(x.size, weight.size // 2) >= small.SIZE or x.size * weight.size >= small.SIZE << 7
    return x.dtype == FLOAT32 and x.size > 0 and (large or settings.forced)


def _as_filters(weight: Array, groups: int) -> Array:
    return weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)


def _correlate(x: Array, filters: Array, bias: Array | None, window: Window, out: Array) -> None:
    technique = choice.for_values(out.shape[:3], filters.shape, window)
    technique.correlate(x, filters, None if bias is None else in_c_order(bias), window, out)


def _gather(
    x: Array, filters: Array, bias: Array | None, window: Window, size: tuple[int, ...]
) -> Array:
    """The convolution of `x`, in NCHW."""
    out = empty((len(x), *size, len(filters) * filters.shape[4]))
    _correlate(x, filters, bias, window, out)
    return channels_first(out)


def _spread(
    y: Array, filters: Array, bias: Array | None, window: Window, size: tuple[int, ...]
) -> Array:
    """Each pixel of `y` sent back through the filters to the cells of its window, in NCHW.

    Cells that lie a stride apart meet the same taps, so each such phase of the image is a plain
    convolution of `y` with a few of the taps, and nothing is multiplied by inserted zeros.
    """
    if choice.merges_phases(filters.shape, window):
        return channels_first(subpixel.spread(_correlate, y, filters, bias, window, size))
    out = empty((len(y), *size, len(filters) * filters.shape[3]))
    down, across = _phases(window.down, size[0]), _phases(window.across, size[1])
    if len(down) * len(across) < window.down.stride * window.across.stride:
        out[...] = 0 if bias is None else bias
    top = left = 0
    if len(down) * len(across) > 1 and filters.shape[3] > 1:  # once, instead of in each phase
        y, top, left = padded(y, _reach(down, size[0]), _reach(across, size[1]))
        filters = with_fastest(filters, 3)
    for (rows, row_taps, v), (cols, col_taps, h) in itertools.product(down, across):
        moved = Window(v.moved(top), h.moved(left))
        turned = filters[:, row_taps, col_taps].swapaxes(3, 4)
        _correlate(y, turned, bias, moved, out[:, rows, cols])
    return channels_first(out)


def _phases(slide: Slide, size: int) -> list[tuple[slice, slice, Slide]]:
    """For each phase that a tap reaches: its cells, its taps last first, and how those slide."""
    taps, stride, dilation, first = slide
    common, phases = math.gcd(stride, dilation), []
    period = stride // common
    for last in range(max(taps - period, 0), taps):
        windows_back, cell = divmod(first + last * dilation, stride)
        if cell < size:
            backwards = Slide(last // period + 1, 1, dilation // common, -windows_back)
            phases.append((slice(cell, None, stride), slice(last, None, -period), backwards))
    return phases


def _reach(phases: list[tuple[slice, slice, Slide]], size: int) -> Pair:
    """The range of cells that the windows of all phases cover."""
    ends = (s.first + s.extent(ceil_div(size - cells.start, cells.step)) for cells, _, s in phases)
    return min(s.first for *_, s in phases), max(ends)


def _weight_gradient(x: Array, grad: Array, window: Window, weight: Array, groups: int) -> Array:
    """Laid out as `weight` is, so that an optimizer can walk the two together."""
    result = empty_like(weight)
    target = _as_filters(result, groups)
    technique = choice.for_filter_gradient(grad.shape[:3], target.shape, window)
    sums = technique.filter_gradient(x, grad, window, groups)
    copy_into(target, _total(sums))
    return result


def _total(sums: Array) -> Array:
    """`sums.sum(0)`, in the same memory order."""
    if len(sums) == 1:
        return sums.squeeze(0)
    order = sorted(range(1, sums.ndim), key=lambda axis: -abs(sums.strides[axis]))
    lying = sums.transpose(0, *order)
    total = column_sums(lying.reshape(len(sums), -1)).reshape(lying.shape[1:])
    return total.transpose([order.index(axis) for axis in range(1, sums.ndim)])


def _bias_gradient(grad: Array) -> Array:
    return column_sums(grad.reshape(-1, grad.shape[3]))
