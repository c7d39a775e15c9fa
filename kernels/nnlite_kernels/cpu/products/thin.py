"""The matrix product with only a few rows, as at batch 1, or with very few columns.

Each number of the right operand is used about once, so packing it would double the work. It is
read once, in the order that it lies in memory.
"""

from nnlite_kernels.cpu.blocks import Stack, block, finish_tile, matrix_at
from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    LANES,
    PAGE,
    Doubles,
    Floats,
    Matrix,
    Vec,
    add_outer,
    ceil_div,
    helper,
    kernel,
    lane_sum,
    load,
    load_tile,
    missing,
    new_tile,
    prefetch,
    routine,
    scratch,
    span,
    store_tile,
)

#: The rows up to which this technique always wins, and up to which it wins on a large operand.
FEW_ROWS, MOST_ROWS = 3, 8
STREAMS = 8  # rows of memory that are read side by side
RUN = 128 * LANES  # terms of a dot product after which it moves to double precision
_SUMS, _SQUARE = STREAMS * LANES, LANES * LANES


def suits(rows: int, depth: int, cols: int) -> bool:
    """Whether a product of these sizes is better off with its right operand unpacked."""
    return rows <= FEW_ROWS or (rows <= MOST_ROWS and depth >= 8 * LANES and cols >= 4 * LANES)


@routine
def _dot_block(a: Matrix, b: Matrix, first: int, out: Floats) -> None:
    """Lane by lane, a run of the dot products of 1 row with 8 columns, or of 4 rows with 2."""
    last = min(first + RUN, a.cols)
    if a.rows == 1:
        tile = new_tile(STREAMS, 1)
        whole = last - last % LANES if b.cols == STREAMS else first
        for k in range(first, whole, LANES):
            tile += load(a.data, k) * load_tile(tile, b.data + k, b.col_stride)
        for k in range(whole, last, LANES):
            edge = load_tile(tile, b.data + k, b.col_stride, b.cols, last - k)
            tile += load(a.data, k, last - k) * edge
        store_tile(tile, out, LANES)
    else:
        left = right = new_tile(4, 1)
        other = b.data + (b.cols - 1) * b.col_stride
        whole = last - last % LANES
        for k in range(first, whole, LANES):
            prefetch(b.data, k + PAGE)
            prefetch(other, k + PAGE)
            rows = load_tile(left, a.data + k, a.row_stride)
            left, right = left + rows * load(b.data, k), right + rows * load(other, k)
        if whole < last:
            rows = load_tile(left, a.data + whole, a.row_stride, 4, last - whole)
            left += rows * load(b.data, whole, last - whole)
            right += rows * load(other, whole, last - whole)
        store_tile(left, out, 2 * LANES)
        store_tile(right, out + LANES, 2 * LANES)


@routine
def dots(a: Matrix, b: Matrix, c: Matrix, bias: Floats) -> None:
    """c = bias + a·b, where a's rows and b's columns are contiguous."""
    lanes, totals = scratch(Floats, _SUMS), scratch(Doubles, STREAMS)
    height, width = (1, STREAMS) if c.rows < 4 else (4, 2)
    passes, gap = ceil_div(c.rows, height), ceil_div(c.cols, width)
    # Columns that are read together lie far apart, so that each is part of one long run of memory.
    for j in range(gap):
        count = ceil_div(c.cols - j, gap)
        right = Matrix(b.data + j * b.col_stride, b.rows, count, 1, gap * b.col_stride)
        for n in range(passes):
            i = min(n * height, c.rows - height)  # the last rows may overlap those before
            left = block(a, i, height, 0, a.cols)
            for cell in range(STREAMS):
                totals[cell] = 0
            for first in range(0, a.cols, RUN):
                _dot_block(left, right, first, lanes)
                for cell in range(STREAMS):
                    totals[cell] += lane_sum(load(lanes, cell * LANES))
            for row in range(height):
                for col in range(right.cols):
                    total = totals[row * width + col] + (bias[j + col * gap] if bias else 0)
                    c.data[(i + row) * c.row_stride + j + col * gap] = total


@helper
def _add_rows(
    zero: Vec, row: Vec, height: int, width: int, a: Matrix, b: Matrix, c: Matrix, start: Matrix
) -> None:
    """c = start + a·b for a few rows of each, in tiles like `zero`, whose rows are like `row`."""
    for j in range(0, c.cols, width):
        tile, whole, source = zero, j + width <= c.cols, b.data + j
        for k in range(a.cols):
            for line in range(0, width if height > 1 else 0, CACHE_LINE):
                prefetch(source, line + a.cols * b.row_stride)
            factors = a.data + k * a.col_stride
            if whole:
                tile = add_outer(tile, factors, a.row_stride, source, a.rows)
            else:
                edge = load_tile(row, source, 0, 1, c.cols - j)
                tile = add_outer(tile, factors, a.row_stride, edge, a.rows)
            source += b.row_stride
        before = block(start, 0, height, j, width) if start.data else start
        finish_tile(tile, whole and c.rows == height, before, block(c, 0, height, j, width), 0)


@routine
def sums(a: Matrix, b: Matrix, c: Matrix, bias: Floats) -> None:
    """c = bias + a·b, where b's rows are contiguous."""
    height = 1 if c.rows < 3 else 4
    for k in range(0, a.cols, 2 * STREAMS):
        right = block(b, k, 2 * STREAMS, 0, b.cols)
        for i in range(0, c.rows, height):
            left, out = block(a, i, height, k, 2 * STREAMS), block(c, i, height, 0, c.cols)
            before = out if k else Matrix(bias, out.rows, out.cols, 0, 1)
            if height == 1:
                _add_rows(new_tile(1, 4), new_tile(1, 4), 1, 4 * LANES, left, right, out, before)
            else:
                _add_rows(new_tile(4, 2), new_tile(1, 2), 4, 2 * LANES, left, right, out, before)


@kernel
def by_dots(task: int, n_tasks: int, a: Matrix, b: Matrix, c: Matrix, bias: Floats) -> None:
    start, stop = span(task, n_tasks, c.cols, STREAMS)
    right, out = block(b, 0, b.rows, start, stop - start), block(c, 0, c.rows, start, stop - start)
    dots(a, right, out, bias + start if bias else bias)


@kernel
def by_sums(task: int, n_tasks: int, a: Matrix, b: Matrix, c: Matrix, bias: Floats) -> None:
    start, stop = span(task, n_tasks, c.cols, LANES)
    right, out = block(b, 0, b.rows, start, stop - start), block(c, 0, c.rows, start, stop - start)
    sums(a, right, out, bias + start if bias else bias)


@kernel
def thin_products(task: int, n_tasks: int, a: Stack, b: Stack, c: Stack) -> None:
    """c = a·b for each matrix of the stacks, which suit `sums` or else `dots`."""
    start, stop = span(task, n_tasks, c.outer * c.inner, 1)
    for index in range(start, stop):
        left, right, out = matrix_at(a, index), matrix_at(b, index), matrix_at(c, index)
        if b.col_stride == 1:
            sums(left, right, out, missing(Floats))
        else:
            dots(left, right, out, missing(Floats))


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
