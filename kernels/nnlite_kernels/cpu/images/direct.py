"""The direct convolution: windows times filters, as one product for each group.

A register tile holds a few pixels by a few vectors of output channels. It serves every stride,
dilation and group count, and even one input channel fills its vectors.
"""

import functools
import math

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.halves import paired, pairs_pay
from nnlite_kernels.cpu.images.contraction import LONGEST_SUM, contract, count_parts
from nnlite_kernels.cpu.images.geometry import (
    PLANS,
    Shape,
    Window,
    by_group,
    memory_order,
    patches,
    with_fastest,
)
from nnlite_kernels.cpu.linear import column_sums
from nnlite_kernels.cpu.runtime import ceil_div, empty

#: The fewest channels, in and out, for which a pass that pairs up bfloat16s pays.
_WORTH_PAIRING = 16


def correlate(x: Array, filters: Array, bias: Array | None, window: Window, out: Array) -> None:
    """Fill `out` with the product of each window of `x` and the filters."""
    groups = len(filters)
    if pairs := groups == 1 and pairs_pay() and min(filters.shape[3:]) >= _WORTH_PAIRING:
        x, filters = paired(x, 3), paired(filters, 3)
    filter_axes, window_axes = _tap_order(filters.strides)
    filters = filters.transpose(filter_axes)
    if not filters[0, ..., 0].flags.c_contiguous:
        filters = with_fastest(filters, 4)
    windows = patches(x, window, out.shape[1:3], groups).transpose(window_axes)
    target, parts = by_group(out, groups), ceil_div(math.prod(filters.shape[1:4]), LONGEST_SUM)
    if parts == 1:
        contract(windows, filters, target[None], bias, pairs)
        return
    contract(windows, filters, sums := empty((parts, *target.shape)), None, pairs)
    target[...] = column_sums(sums.reshape(parts, -1)).reshape(target.shape)
    if bias is not None:
        with np.errstate(all="ignore"):
            out += bias


@functools.lru_cache(PLANS)
def _tap_order(strides: Shape) -> tuple[Shape, Shape]:
    """Taps go in the filters' memory order, so that packing them is a plain transpose."""
    order = memory_order(strides[1:4])[0]
    return (0, *(1 + axis for axis in order), 4), (0, 1, 2, 3, *(4 + axis for axis in order))


def filter_gradient(x: Array, grad: Array, window: Window, groups: int) -> Array:
    """Partial sums of the filters' gradient, along a new first axis."""
    pairs = pairs_pay() and min(x.shape[3], grad.shape[3]) >= _WORTH_PAIRING * groups
    if pairs := pairs and len(x) > 1:  # The sum runs over the batch, so whole images pair up.
        x, grad = paired(x, 0), paired(grad, 0)
    windows = patches(x, window, grad.shape[1:3], groups).transpose(0, 4, 5, 6, 1, 2, 3)
    _, rows, cols, inputs = windows.shape[:4]
    outputs = grad.shape[3] // groups
    parts = count_parts(rows * cols * inputs, grad.size // grad.shape[3], grad.shape[3])
    # In a weight's usual order but for the outputs, so that one plain transpose finishes it.
    sums = empty((parts, groups, inputs, rows, cols, outputs)).transpose(0, 1, 3, 4, 2, 5)
    contract(windows, by_group(grad, groups), sums, None, pairs)
    return sums
