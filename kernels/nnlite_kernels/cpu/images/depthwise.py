"""One filter for each channel: the lanes of a vector are different groups, and never mix.

This is the direct product with a vector of channels in place of each single number.
"""

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.contraction import contract, count_parts
from nnlite_kernels.cpu.images.geometry import Window, patches, with_fastest
from nnlite_kernels.cpu.runtime import empty


def correlate(x: Array, filters: Array, bias: Array | None, window: Window, out: Array) -> None:
    """Fill `out` with the product of each window of `x` and its channel's filter."""
    windows = patches(x, window, out.shape[1:3], len(filters))[:1]
    filters = with_fastest(filters, 0).swapaxes(0, 4)
    contract(windows, filters, out[None, None], bias, lanewise=True)


def filter_gradient(x: Array, grad: Array, window: Window, groups: int) -> Array:
    """Partial sums of the filters' gradient, along a new first axis."""
    windows = patches(x, window, grad.shape[1:3], groups)[:1].transpose(0, 4, 5, 6, 1, 2, 3)
    _, rows, cols, _ = windows.shape[:4]
    sums = empty((count_parts(rows * cols, grad.size // groups, groups), 1, rows, cols, 1, groups))
    contract(windows, grad[None], sums, None, lanewise=True)
    return sums.swapaxes(1, 5)
