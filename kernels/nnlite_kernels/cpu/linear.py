"""The dense layer and `matmul`: one product forward and two backward, with no transposed copies."""

import math
from collections.abc import Sequence

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.halves import pairs_pay
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, in_c_order
from nnlite_kernels.cpu.products import PRODUCT_GRAIN, batched, product, thin
from nnlite_kernels.cpu.products.dense import dense_product
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Matrix,
    ceil_div,
    count_tasks,
    empty,
    kernel,
    load_tile,
    new_tile,
    round_up,
    span,
    store_tile,
)


@kernel
def _column_sums(task: int, n_tasks: int, m: Matrix, parts: int, sums: Floats) -> None:
    """Sum each of `parts` runs of rows. The tasks share out the runs, or the columns of one."""
    zero = new_tile(1, 4)
    start, stop = span(task, n_tasks, m.cols, LANES) if parts == 1 else (0, m.cols)
    first_part, last_part = (0, 1) if parts == 1 else span(task, n_tasks, parts, 1)
    for part in range(first_part, last_part):
        (top, bottom), out = span(part, parts, m.rows, 1), sums + part * m.cols
        for first in range(top, bottom, 32):  # summing in levels keeps a long column accurate
            for j in range(start, stop, 4 * LANES):
                total = zero
                for i in range(first, min(first + 32, bottom)):
                    total += load_tile(zero, m.data + (i * m.row_stride + j), 0, 1, stop - j)
                if first > top:
                    total += load_tile(zero, out + j, 0, 1, stop - j)
                store_tile(total, out + j, 0, 1, stop - j)


def column_sums(matrix: Array) -> Array:
    """`matrix.sum(0)`, for at least one row."""
    matrix, (rows, cols) = in_c_order(matrix), matrix.shape
    n_tasks = count_tasks(matrix.size, GRAIN)
    if rows > 512:
        fold = math.gcd(rows, 16) if cols < 4 * LANES else 1  # short rows fill vectors together
        parts = min(round_up(ceil_div(rows, 4096), n_tasks), rows // 32)
        partial = empty((parts * fold, cols))
        _column_sums.launch(n_tasks, matrix.reshape(rows // fold, -1), parts, partial)
        if len(partial) > 4096:
            return column_sums(partial)
        matrix, n_tasks = partial, 1
    sums = empty((cols,))
    _column_sums.launch(n_tasks, matrix, 1, sums)
    return sums


def linear(x: Array, weight: Array, bias: Array | None) -> Result | None:
    if x.dtype != FLOAT32 or not (x.size and weight.size):
        return None
    if x.ndim != 2:
        return _over_rows(x, weight, bias)
    if bias is not None and bias.strides != (4,):
        bias = bias.copy()
    rows, (outputs, inputs) = len(x), weight.shape
    if rows * outputs * inputs < PRODUCT_GRAIN and not settings.forced:
        if rows * (inputs + outputs) < settings.SMALL and inputs * outputs < 2 * settings.SMALL:
            return None
        if thin.FEW_ROWS < rows <= 512:
            return _modest(x, weight, bias)

    pairs = pairs_pay()

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        return (
            product(grad, weight, None, pairs) if needs[0] else None,
            product(grad.T, x, None, pairs) if needs[1] else None,
            column_sums(grad) if needs[2] else None,
        )

    return product(x, weight.T, bias, pairs), backward


def _modest(x: Array, weight: Array, bias: Array | None) -> Result:
    """A layer so small that choosing a technique, threads and buffers would take longer than it."""
    y = np.empty((len(x), len(weight)), FLOAT32)
    dense_product.launch(1, x, weight.T, y, bias)

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        for_x = for_weight = for_bias = None
        if needs[0]:
            dense_product.launch(1, grad, weight, for_x := np.empty(x.shape, FLOAT32), None)
        if needs[1]:
            dense_product.launch(1, grad.T, x, for_weight := np.empty(weight.shape, FLOAT32), None)
        if needs[2]:
            _column_sums.launch(1, in_c_order(grad), 1, for_bias := np.empty(len(weight), FLOAT32))
        return for_x, for_weight, for_bias

    return y, backward


def _over_rows(x: Array, weight: Array, bias: Array | None) -> Result | None:
    """`linear` over any leading axes, which keep their order in memory."""
    if x.flags.c_contiguous:
        order = back = None
        leading = x.shape[:-1]
    else:
        order = [*sorted(range(x.ndim - 1), key=lambda axis: -x.strides[axis]), x.ndim - 1]
        back = [order.index(axis) for axis in range(x.ndim)]
        leading = tuple(x.shape[axis] for axis in order[:-1])

    def flatten(array: Array) -> Array:
        return in_c_order(array.transpose(order) if order else array).reshape(-1, array.shape[-1])

    def restore(rows: Array) -> Array:
        rows = rows.reshape(*leading, -1)
        return rows.transpose(back) if back else rows

    found = linear(flatten(x), weight, bias)
    if found is None:
        return None
    assert not isinstance(found[0], tuple)

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        for_x, *others = rows_backward(needs, flatten(grad))
        return None if for_x is None else restore(for_x), *others

    rows_backward = found[1]
    return restore(found[0]), backward


def matmul(a: Array, b: Array) -> Result | None:
    if a.dtype != FLOAT32 or not (a.size and b.size):
        return None
    largest = max(a.size, a.size // a.shape[-1] * b.shape[-1], b.size // 2)
    if largest < settings.SMALL and not settings.forced:
        return None
    pairs = pairs_pay()

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        return (
            batched(grad, b.mT, pairs) if needs[0] else None,
            batched(a.mT, grad, pairs) if needs[1] else None,
        )

    return batched(a, b, pairs), backward
