"""The matrix product with only a few rows, as at batch 1.

Each number of the right operand is used about once, so packing it would double the work. It is
read once, in the order that it lies in memory.
"""

from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Matrix,
    add_outer,
    kernel,
    lane_sum,
    load,
    load_tile,
    new_tile,
    scratch,
    span,
    store_tile,
)

MOST_ROWS = 3
STREAMS = 8  # rows of memory that are read side by side
_SUMS = STREAMS * LANES


@kernel
def by_dots(task: int, n_tasks: int, a: Matrix, b: Matrix, c: Matrix, bias: Floats) -> None:
    """c = bias + a·b, where a's rows and b's columns are contiguous."""
    start, stop = span(task, n_tasks, c.cols, STREAMS)
    sums, zero = scratch(Floats, _SUMS), new_tile(STREAMS, 1)
    for j in range(start, stop, STREAMS):
        count, columns = min(STREAMS, stop - j), b.data + j * b.col_stride
        for i in range(c.rows):
            row, tile = a.data + i * a.row_stride, zero
            whole = a.cols - a.cols % LANES if count == STREAMS else 0
            for k in range(0, whole, LANES):
                tile += load(row, k) * load_tile(zero, columns + k, b.col_stride)
            for k in range(whole, a.cols, LANES):
                edge = load_tile(zero, columns + k, b.col_stride, count, a.cols - k)
                tile += load(row, k, a.cols - k) * edge
            store_tile(tile, sums, LANES)
            for n in range(count):
                total = lane_sum(load(sums, n * LANES))
                c.data[i * c.row_stride + j + n] = total + bias[j + n] if bias else total


@kernel
def by_sums(task: int, n_tasks: int, a: Matrix, b: Matrix, c: Matrix, bias: Floats) -> None:
    """c = bias + a·b, where b's rows are contiguous."""
    start, stop = span(task, n_tasks, c.cols, LANES)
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
