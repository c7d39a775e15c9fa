"""The matrix product with only a few rows, as at batch 1, or with very few columns.

Each number of the right operand is used about once, so packing it would double the work. It is
read once, in the order that it lies in memory.
"""

from nnlite_kernels.cpu.blocks import Stack, matrix_at
from nnlite_kernels.cpu.runtime import (
    LANES,
    Doubles,
    Floats,
    Matrix,
    add_outer,
    helper,
    kernel,
    lane_sum,
    load,
    load_tile,
    missing,
    new_tile,
    scratch,
    span,
    store_tile,
)

MOST_ROWS = 3
STREAMS = 8  # rows of memory that are read side by side
RUN = 128 * LANES  # terms of a dot product after which it moves to double precision
_SUMS, _SQUARE = STREAMS * LANES, LANES * LANES


@helper
def _dots(a: Matrix, b: Matrix, c: Matrix, bias: Floats, start: int, stop: int) -> None:
    """Some columns of c = bias + a·b, where a's rows and b's columns are contiguous."""
    sums, totals, zero = scratch(Floats, _SUMS), scratch(Doubles, STREAMS), new_tile(STREAMS, 1)
    for j in range(start, stop, STREAMS):
        count, columns = min(STREAMS, stop - j), b.data + j * b.col_stride
        for i in range(c.rows):
            row = a.data + i * a.row_stride
            for n in range(count):
                totals[n] = bias[j + n] if bias else 0
            for first in range(0, a.cols, RUN):
                tile, last = zero, min(first + RUN, a.cols)
                whole = last - last % LANES if count == STREAMS else first
                for k in range(first, whole, LANES):
                    tile += load(row, k) * load_tile(zero, columns + k, b.col_stride)
                for k in range(whole, last, LANES):
                    edge = load_tile(zero, columns + k, b.col_stride, count, last - k)
                    tile += load(row, k, last - k) * edge
                store_tile(tile, sums, LANES)
                for n in range(count):
                    totals[n] += lane_sum(load(sums, n * LANES))
            for n in range(count):
                c.data[i * c.row_stride + j + n] = totals[n]


@helper
def _sums(a: Matrix, b: Matrix, c: Matrix, bias: Floats, start: int, stop: int) -> None:
    """Some columns of c = bias + a·b, where b's rows are contiguous."""
    zero = new_tile(1, 4)
    for k in range(0, a.cols, 2 * STREAMS):
        for i in range(c.rows):
            row, out = a.data + i * a.row_stride, c.data + i * c.row_stride
            before = out if k else bias
            for j in range(start, stop, 4 * LANES):
                tile = zero
                for n in range(k, min(k + 2 * STREAMS, a.cols)):
                    part = load_tile(zero, b.data + (n * b.row_stride + j), 0, 1, stop - j)
                    tile = add_outer(tile, row + n * a.col_stride, 0, part)
                if before:
                    tile += load_tile(zero, before + j, 0, 1, stop - j)
                store_tile(tile, out + j, 0, 1, stop - j)


@kernel
def by_dots(task: int, n_tasks: int, a: Matrix, b: Matrix, c: Matrix, bias: Floats) -> None:
    start, stop = span(task, n_tasks, c.cols, STREAMS)
    _dots(a, b, c, bias, start, stop)


@kernel
def by_sums(task: int, n_tasks: int, a: Matrix, b: Matrix, c: Matrix, bias: Floats) -> None:
    start, stop = span(task, n_tasks, c.cols, LANES)
    _sums(a, b, c, bias, start, stop)


@kernel
def thin_products(task: int, n_tasks: int, a: Stack, b: Stack, c: Stack) -> None:
    """c = a·b for each matrix of the stacks, which suit `_sums` or else `_dots`."""
    start, stop = span(task, n_tasks, c.outer * c.inner, 1)
    for index in range(start, stop):
        left, right, out = matrix_at(a, index), matrix_at(b, index), matrix_at(c, index)
        if b.col_stride == 1:
            _sums(left, right, out, missing(Floats), 0, c.cols)
        else:
            _dots(left, right, out, missing(Floats), 0, c.cols)


@kernel
def tiny_products(task: int, n_tasks: int, a: Stack, b: Stack, c: Stack) -> None:
    """c = a·b for stacks of matrices with no more than `LANES` columns."""
    start, stop = span(task, n_tasks, c.outer * c.inner, 1)
    turned = scratch(Floats, _SQUARE)
    for index in range(start, stop):
        left, right, out = matrix_at(a, index), matrix_at(b, index), matrix_at(c, index)
        rows, stride = right.data, b.row_stride
        if b.col_stride != 1:
            rows, stride = turned, LANES
            for k in range(b.rows):
                for j in range(b.cols):
                    turned[k * LANES + j] = right.data[k * b.row_stride + j * b.col_stride]
        for i in range(0, c.rows, 4):
            tile, source = new_tile(4, 1), left.data + i * a.row_stride
            for k in range(a.cols):
                row = load(rows, k * stride, c.cols)
                tile = add_outer(tile, source + k * a.col_stride, a.row_stride, row, c.rows - i)
            store_tile(tile, out.data + i * c.row_stride, c.row_stride, c.rows - i, c.cols)
