"""Biases and sums of columns. A tall matrix is summed in parts, and then the parts are."""

from nnlite_kernels import Array
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.launcher import ByWidth
from nnlite_kernels.cuda.layout import dense, empty

_kernels = ByWidth("columns.cu")


def add_bias(x: Array, bias: Array | None) -> Array:
    """Add `bias` along the last axis of the dense array x, in place."""
    if bias is not None:
        (kernels, columns), rows = _kernels(len(bias)), x.size // len(bias)
        kernels.add_bias(grids.tiles(rows, columns), x, dense(bias), rows, columns)
    return x


def sum_columns(x: Array, split: bool = True) -> Array:
    """The sum of the dense array x over all its axes but the last."""
    length = x.shape[-1]
    (kernels, columns), rows = _kernels(length), x.size // length
    grid = grids.by_column(rows, columns, split)
    kernels.sum_columns(grid, x, sums := empty(grids.parts(grid), length), rows, columns)
    return sum_parts(sums)


def sum_parts(sums: Array) -> Array:
    """The total of a (parts, length) array of partial sums."""
    return sums.reshape(-1) if len(sums) == 1 else sum_columns(sums, split=False)
