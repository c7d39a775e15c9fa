"""Convolution, its gradients and its transpose, from two products that each technique provides.

`correlate` multiplies windows by filters, and `filter_gradient` multiplies windows by a gradient.
The input's gradient is `correlate` again, with the filters turned around.
"""

import functools
from collections.abc import Sequence

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.census import all_finite, census
from nnlite_kernels.cpu.images import choice, direct, phases, stamping, subpixel
from nnlite_kernels.cpu.images.geometry import (
    ONE_CELL,
    Padding,
    Pair,
    Shape,
    Slide,
    Window,
    channels_first,
    channels_last,
    memory_order,
    slide_over,
)
from nnlite_kernels.cpu.images.winograd import Winograd, is_mask
from nnlite_kernels.cpu.layout import FLOAT32, copy_into, in_c_order
from nnlite_kernels.cpu.linear import column_sums
from nnlite_kernels.cpu.runtime import empty, empty_like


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
    if not worth_a_kernel(x, weight):
        return None
    x, filters = channels_last(x), _as_filters(weight, groups)
    window, size = slide_over(x.shape, weight.shape[2:], stride, padding, dilation)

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
    if not worth_a_kernel(x, weight):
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


def worth_a_kernel(x: Array, weight: Array) -> bool:
    large = (
        max(x.size, weight.size // 2) >= settings.SMALL
        or x.size * weight.size >= settings.SMALL << 7
    )
    return x.dtype == FLOAT32 and x.size > 0 and (large or settings.forced)


def _as_filters(weight: Array, groups: int) -> Array:
    return weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)


def _correlate(
    x: Array, filters: Array, bias: Array | None, window: Window, out: Array, masked: bool = False
) -> None:
    technique = choice.for_values(out.shape[:3], filters.shape, window)
    if masked and isinstance(technique, Winograd):
        technique = direct
    technique.correlate(x, filters, None if bias is None else in_c_order(bias), window, out)


def _gather(x: Array, filters: Array, bias: Array | None, window: Window, size: Shape) -> Array:
    """The convolution of `x`, in NCHW."""
    out = empty((len(x), *size, len(filters) * filters.shape[4]))
    _correlate(x, filters, bias, window, out)
    return channels_first(out)


def _spread(y: Array, filters: Array, bias: Array | None, window: Window, size: Shape) -> Array:
    """Each pixel of `y` sent back through the filters to the cells of its window, in NCHW."""
    if stamping.suits(y.shape, filters.shape, window, size):
        return channels_first(stamping.spread(y, filters, bias, window, size))
    merged, (zeros, finite) = choice.merges_phases(filters.shape, window), census(filters)
    correlate = functools.partial(_correlate, masked=is_mask(zeros, filters.size))
    out = (subpixel if merged else phases).spread(correlate, y, filters, bias, window, size)
    # Both pad `y` with zeros, and merged phases pad the filters too. Neither zero is a term.
    if not finite or (merged and not all_finite(y)):
        np.copyto(out, _stamp(y, filters, bias, window, size), where=~np.isfinite(out))
    return channels_first(out)


@np.errstate(all="ignore")
def _stamp(y: Array, filters: Array, bias: Array | None, window: Window, size: Shape) -> Array:
    """The transposed convolution a tap at a time: slowly, but from nothing except its terms."""
    out = np.zeros((len(y), *size, len(filters) * filters.shape[3]), FLOAT32)
    share = empty((*y.shape[:3], out.shape[3]))
    for i, j in np.ndindex(filters.shape[1:3]):
        tap = filters[:, i : i + 1, j : j + 1].swapaxes(3, 4)
        direct.correlate(y, tap, None, ONE_CELL, share)
        (rows, down), (cols, across) = map(Slide.under, window, (i, j), y.shape[1:3], size)
        out[:, down, across] += share[:, rows, cols]
    return out if bias is None else out + bias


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
    order, back = memory_order(sums.strides[1:])
    lying = sums.transpose(0, *[axis + 1 for axis in order])
    return column_sums(lying.reshape(len(sums), -1)).reshape(lying.shape[1:]).transpose(back)


def _bias_gradient(grad: Array) -> Array:
    return column_sums(grad.reshape(-1, grad.shape[3]))
