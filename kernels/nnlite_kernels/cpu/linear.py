"""The dense layer and `matmul`: one product forward and two backward, with no transposed copies."""

from collections.abc import Sequence

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu import small
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, in_c_order
from nnlite_kernels.cpu.products import PRODUCT_GRAIN, batched, product, thin
from nnlite_kernels.cpu.products.dense import dense_product
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Matrix,
    count_tasks,
    empty,
    kernel,
    load_tile,
    new_tile,
    span,
    store_tile,
)


@kernel
def _column_sums(task: int, n_tasks: int, m: Matrix, sums: Floats) -> None:
    start, stop = span(task, n_tasks, m.cols, LANES)
    zero = new_tile(1, 4)
    for first in range(0, m.rows, 32):  # summing in two levels keeps a long column accurate
        for j in range(start, stop, 4 * LANES):
            total = zero
            for i in range(first, min(first + 32, m.rows)):
                total += load_tile(zero, m.data + (i * m.row_stride + j), 0, 1, stop - j)
            if first:
                total += load_tile(zero, sums + j, 0, 1, stop - j)
            store_tile(total, sums + j, 0, 1, stop - j)


def column_sums(matrix: Array) -> Array:
    """`matrix.sum(0)`, for at least one row."""
    sums = empty(matrix.shape[1:])
    _column_sums.launch(count_tasks(matrix.size, GRAIN), in_c_order(matrix), sums)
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
        if rows * (inputs + outputs) < small.SIZE and inputs * outputs < 2 * small.SIZE:
            return small.linear(x, weight, bias)
        if rows > thin.MOST_ROWS:
            return _modest(x, weight, bias)

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        return (
            product(grad, weight) if needs[0] else None,
            product(grad.T, x) if needs[1] else None,
            column_sums(grad) if needs[2] else None,
        )

    return product(x, weight.T, bias), backward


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
            _column_sums.launch(1, in_c_order(grad), for_bias := np.empty(len(weight), FLOAT32))
        return for_x, for_weight, for_bias

    return y, backward


def _over_rows(x: Array, weight: Array, bias: Array | None) -> Result:
    """`linear` over any leading axes, which keep their order in memory."""
    order = [*sorted(range(x.ndim - 1), key=lambda axis: -x.strides[axis]), x.ndim - 1]
    back = [order.index(axis) for axis in range(x.ndim)]
    leading = [x.shape[axis] for axis in order[:-1]]

    def flatten(array: Array) -> Array:
        return in_c_order(array.transpose(order)).reshape(-1, array.shape[-1])

    def restore(rows: Array) -> Array:
        return rows.reshape(*leading, -1).transpose(back)

    found = linear(flatten(x), weight, bias)
    assert found and not isinstance(found[0], tuple)

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        for_x, *others = rows_backward(needs, flatten(grad))
        return None if for_x is None else restore(for_x), *others

    rows_backward = found[1]
    return restore(found[0]), backward


def matmul(a: Array, b: Array) -> Result | None:
    if a.dtype != FLOAT32 or not (a.size and b.size):
        return None
    largest = max(a.size, a.size // a.shape[-1] * b.shape[-1], b.size // 2)
    if largest < small.SIZE and not settings.forced:
        return None

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        return (
            batched(grad, b.mT) if needs[0] else None,
            batched(a.mT, grad) if needs[1] else None,
        )

    return batched(a, b), backward
