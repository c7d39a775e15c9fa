"""Kernels read plain row-major memory. These functions provide it, with no copy if it is there.

Images are kept channels-last: (N, C, H, W) to the user, and (N, H, W, C) in memory. A batch is then
a matrix with a row for each pixel, which is the shape that cuBLAS takes and returns.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import cupy
import numpy as np

from nnlite_kernels import Array, Result
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.launcher import Module

Rearrangement: TypeAlias = Callable[[Array], Array]

_kernels = Module("layout.cu")
_PACK_BYTES = 16


def empty(*shape: int, dtype: Any = np.float32) -> Array:
    """Memory from CuPy's pool, which neither calls the driver nor waits once it is warm."""
    array: Array = cupy.empty(shape, dtype)
    return array


def address(array: Any) -> int:
    return int(array.data.ptr)


def dense(x: Array) -> Array:
    """x in row-major memory that starts on a whole pack."""
    if x.flags.c_contiguous:
        return x.copy() if address(x) % _PACK_BYTES else x
    if x.dtype == np.float32:
        for start in (1, 0):
            for middle in range(start + 1, x.ndim):
                stored = x.transpose(*range(start), *range(middle, x.ndim), *range(start, middle))
                if stored.flags.c_contiguous:
                    return _transposed(stored, x.shape, start, middle)
    return x.copy(order="C")


def dense_or_none(x: Array | None) -> Array | None:
    return None if x is None else dense(x)


def _transposed(stored: Array, shape: tuple[int, ...], start: int, middle: int) -> Array:
    batch, columns, rows = map(math.prod, (shape[:start], shape[start:middle], shape[middle:]))
    count = batch * grids.ceil_div(rows, grids.WARP) * grids.ceil_div(columns, grids.WARP)
    grid = (min(count, grids.MAX_BLOCKS), 1), grids.WARPS
    _kernels.transpose(grid, stored, y := empty(*shape), batch, rows, columns)
    return y


def pixels(images: Array) -> Array:
    """(N, C, ...) as dense (N, ..., C)."""
    return dense(images.transpose(0, *range(2, images.ndim), 1))


def images(pixels: Array) -> Array:
    """A view of (N, ..., C) as (N, C, ...)."""
    return pixels.transpose(0, pixels.ndim - 1, *range(1, pixels.ndim - 1))


def is_channels_last(x: Array) -> bool:
    return x.ndim == 4 and not x.flags.c_contiguous and x.transpose(0, 2, 3, 1).flags.c_contiguous


def memory_order(x: Array) -> tuple[Rearrangement, Rearrangement]:
    """For elementwise work: a way to make arrays dense that leaves x as it is, and its undoing."""
    return (pixels, images) if is_channels_last(x) else (dense, lambda y: y)


def contiguous(x: Array) -> Result:
    y = dense(x)
    return x.copy() if y is x else y, lambda needs, grad: [grad.copy()]
