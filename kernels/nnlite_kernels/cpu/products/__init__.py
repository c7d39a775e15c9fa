"""Matrix products. `product` picks the technique from the shapes, strides and zeros."""

import math
import platform
from typing import Any

import numpy as np

from nnlite_kernels import Array, settings
from nnlite_kernels.cpu.elementwise import loop
from nnlite_kernels.cpu.halves import paired
from nnlite_kernels.cpu.layout import in_c_order
from nnlite_kernels.cpu.products import dense, large, sparse, thin
from nnlite_kernels.cpu.runtime import LANES, add_paired_outer, count_tasks, empty, round_up

#: Multiply-adds that are worth a thread, and that are worth looking for zeros.
PRODUCT_GRAIN, WORTH_SAMPLING = 1 << 18, 1 << 24
#: Multiply-adds that make a task long enough to hide the cost of starting it.
LONG_TASK = 1 << 25
#: The least size along each axis for which a pass that pairs up bfloat16s pays.
WORTH_PAIRING = 64
#: A longer inner axis is halved, so that a sum's error grows only as the logarithm of its length.
LONGEST_SUM = 1 << 13
#: Apple's library drives a matrix unit that vector code cannot match.
PLATFORM_BLAS = platform.system() == "Darwin" and platform.machine() == "arm64"


def product(a: Array, b: Array, bias: Array | None = None, pairs: bool = False) -> Array:
    """bias + a @ b in C order, for float32 matrices of any strides that are not empty.

    `pairs` says that they hold bfloat16 numbers, which the processor takes two at a time.
    """
    (rows, depth), cols = a.shape, b.shape[1]
    platform_blas = PLATFORM_BLAS and not settings.forced
    unpacked = thin.suits(rows, depth, cols) and 4 in b.strides
    by_dots = unpacked and b.strides[0] == 4  # which sums in double precision
    if depth > LONGEST_SUM and (platform_blas or not by_dots):
        half = round_up(depth // 2, dense.DEPTH)
        return _added(
            product(a[:, :half], b[:half], bias, pairs), product(a[:, half:], b[half:], None, pairs)
        )
    if platform_blas:
        return _platform_product(a, b, bias)
    if depth == 1 and bias is None and rows * cols >= settings.LARGE:
        loop(_outer).into(c := empty((rows, cols)), a, b)
        return c
    if cols == 1 < rows and 4 in a.strides:
        repeated = None if bias is None else np.full(rows, bias[0])
        return product(b.T, a.T, repeated).reshape(rows, 1)
    if bias is not None and bias.strides != (4,):
        bias = bias.copy()
    c, work = empty((rows, cols)), (rows + 8) * (depth + 8) * (cols + 8)
    n_tasks = count_tasks(work, PRODUCT_GRAIN)
    if unpacked:
        if by_dots:
            thin.by_dots.launch(n_tasks, in_c_order(a), b, c, bias)
        else:
            thin.by_sums.launch(n_tasks, a, b, c, bias)
        return c
    if pairs and min(rows, depth, cols) >= WORTH_PAIRING:
        large.multiply(n_tasks, paired(a, 1), paired(b, 0), c, bias, add_paired_outer)
        return c
    threads = n_tasks
    if work >= LONG_TASK * n_tasks and n_tasks > 1:
        # Cores are seldom equally fast. Where blocks are plenty, the faster take more of them.
        blocks = max(1, cols // sparse.WIDTH) * max(1, rows // sparse.HEIGHT)
        n_tasks *= max(1, min(blocks, work // LONG_TASK) // n_tasks)
    samples = (work >= WORTH_SAMPLING and depth >= 16) or settings.forced
    if samples and sparse.try_product(n_tasks, a, b, c, bias):
        return c
    if large.suits(a, b):
        large.multiply(threads, a, b, c, bias)
    else:
        dense.dense_product.launch(n_tasks, a, b, c, bias)
    return c


def _outer(a: Any, b: Any) -> list[Any]:
    return [a * b]


def batched(a: Array, b: Array, pairs: bool = False) -> Array:
    """a @ b in C order, for float32 arrays whose batch axes broadcast and that are not empty."""
    if a.ndim == b.ndim == 2:
        return product(a, b, None, pairs)
    if a.shape[-1] > LONGEST_SUM:
        half = round_up(a.shape[-1] // 2, dense.DEPTH)
        return _added(
            batched(a[..., :half], b[..., :half, :]), batched(a[..., half:], b[..., half:, :])
        )
    if PLATFORM_BLAS and not settings.forced:
        return _platform_product(a, b, None)
    batch = a.shape[:-2]
    if b.shape[:-2] != batch:
        batch = np.broadcast_shapes(batch, b.shape[:-2])
        a, b = np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + b.shape[-2:])
    c, two_axes = empty((*batch, a.shape[-2], b.shape[-1])), (math.prod(batch[:-1]), batch[-1])
    stacks = [x.reshape(two_axes + x.shape[-2:]) for x in (a, b, c)]
    (rows, depth), cols = a.shape[-2:], b.shape[-1]
    n_tasks = count_tasks(math.prod(batch) * (rows + 8) * (depth + 8) * (cols + 8), PRODUCT_GRAIN)
    unpacked = b.strides[-1] == 4 or a.strides[-1] == b.strides[-2] == 4
    if max(depth, cols) <= LANES and math.prod(batch) >= n_tasks:
        thin.tiny_products.launch(n_tasks, *stacks)
    elif thin.suits(rows, depth, cols) and unpacked and math.prod(batch) >= n_tasks:
        thin.thin_products.launch(n_tasks, *stacks)
    else:
        dense.batched_product.launch(n_tasks, *stacks)
    return c


@np.errstate(all="ignore")
def _added(total: Array, more: Array) -> Array:
    total += more
    return total


@np.errstate(all="ignore")
def _platform_product(a: Array, b: Array, bias: Array | None) -> Array:
    c: Array = a @ b
    if bias is not None:
        c += bias
    return c
