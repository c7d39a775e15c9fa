"""The direct convolution: windows times filters, as one product for each group.

A register tile holds a few pixels by a few vectors of output channels. It serves every stride,
dilation and group count, and even one input channel fills its vectors.
"""

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.contraction import contract, count_parts
from nnlite_kernels.cpu.images.geometry import Window, by_group, patches, with_fastest
from nnlite_kernels.cpu.runtime import empty


def correlate(x: Array, filters: Array, bias: Array | None, window: Window, out: Array) -> None:
    """Fill `out` with the product of each window of `x` and the filters."""
    groups, strides = len(filters), filters.strides
    windows = patches(x, window, out.shape[1:3], groups)
    # The taps go in the filters' memory order, so that packing them is a plain transpose.
    order = sorted((1, 2, 3), key=lambda axis: (filters.shape[axis] > 1, -abs(strides[axis])))
    filters = filters.transpose(0, *order, 4)
    if not filters[0, ..., 0].flags.c_contiguous:
        filters = with_fastest(filters, 4)
    windows = windows.transpose(0, 1, 2, 3, *(3 + axis for axis in order))
    contract(windows, filters, by_group(out, groups)[None], bias)


def filter_gradient(x: Array, grad: Array, window: Window, groups: int) -> Array:
    """Partial sums of the filters' gradient, along a new first axis."""
    windows = patches(x, window, grad.shape[1:3], groups).transpose(0, 4, 5, 6, 1, 2, 3)
    _, rows, cols, inputs = windows.shape[:4]
    outputs = grad.shape[3] // groups
    parts = count_parts(rows * cols * inputs, grad.size // grad.shape[3], grad.shape[3])
    # In a weight's usual order but for the outputs, so that one plain transpose finishes it.
    sums = empty((parts, groups, inputs, rows, cols, outputs)).transpose(0, 1, 3, 4, 2, 5)
    contract(windows, by_group(grad, groups), sums, None)
    return sums
