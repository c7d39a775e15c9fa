"""Cut matrices into blocks, and copy a block of any strides into rows of whole vectors.

Products read their operands from such copies, which stay in the cache and never cross a cache
line. A transposed block is turned over in registers, `LANES` × `LANES` at a time.
"""

from typing import NamedTuple

from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    LANES,
    Floats,
    Matrix,
    Vec,
    ceil_div,
    helper,
    load,
    load_tile,
    new_tile,
    prefetch,
    prefetch_to_write,
    round_up,
    routine,
    span,
    store,
    store_tile,
    transposed,
)


class Stack(NamedTuple):
    """A 4-d array: matrices along two batch axes."""

    data: Floats
    outer: int
    inner: int
    rows: int
    cols: int
    outer_stride: int
    inner_stride: int
    row_stride: int
    col_stride: int


@helper
def matrix_at(stack: Stack, index: int) -> Matrix:
    """The matrix at this place of the flattened batch axes."""
    start = index // stack.inner * stack.outer_stride + index % stack.inner * stack.inner_stride
    return Matrix(stack.data + start, stack.rows, stack.cols, stack.row_stride, stack.col_stride)


@helper
def block(m: Matrix, row: int, rows: int, col: int, cols: int) -> Matrix:
    """`m[row : row + rows, col : col + cols]`."""
    data = m.data + (row * m.row_stride + col * m.col_stride)
    rows, cols = min(rows, m.rows - row), min(cols, m.cols - col)
    return Matrix(data, rows, cols, m.row_stride, m.col_stride)


@helper
def flipped(m: Matrix) -> Matrix:
    """`m.T`."""
    return Matrix(m.data, m.cols, m.rows, m.col_stride, m.row_stride)


@helper
def share(
    task: int, n_tasks: int, m: Matrix, row_unit: int, col_unit: int
) -> tuple[int, int, int, int]:
    """The block of a product's result `m` that falls to this task: row, rows, column, columns.

    The tasks form the grid whose largest block is cheapest. Each task copies its columns of the
    right operand, which takes about as long as a dozen more rows would, and fetches its rows of the
    left one, which takes as long as eight more columns.
    """
    across, least = 1, -1
    for count in range(1, n_tasks + 1):
        if n_tasks % count == 0:
            rows = round_up(ceil_div(m.rows, n_tasks // count), row_unit)
            cost = (rows + 12) * (round_up(ceil_div(m.cols, count), col_unit) + 8)
            if least < 0 or cost < least:
                across, least = count, cost
    row, row_stop = span(task // across, n_tasks // across, m.rows, row_unit)
    col, col_stop = span(task % across, across, m.cols, col_unit)
    return row, row_stop - row, col, col_stop - col


@routine
def copy(m: Matrix, target: Floats, stride: int, width: int) -> None:
    """Copy `m` into rows `stride` apart, with zeros up to `width` columns in the last vector."""
    if m.col_stride == 1:
        whole = m.cols - m.cols % LANES
        for i in range(m.rows):
            source, row = m.data + i * m.row_stride, target + i * stride
            for j in range(0, whole, LANES):
                store(row, j, load(source, j))
            if whole < width:
                store(row, whole, load(source, whole, m.cols - whole), width - whole)
    elif m.row_stride == 1:
        square = new_tile(LANES, 1)
        for j in range(0, m.cols, LANES):
            for i in range(0, m.rows, LANES):
                source, place = m.data + (j * m.col_stride + i), target + (i * stride + j)
                rows, cols = m.rows - i, m.cols - j
                if min(rows, cols) >= LANES:
                    store_tile(transposed(load_tile(square, source, m.col_stride)), place, stride)
                else:
                    edge = load_tile(square, source, m.col_stride, cols, rows)
                    store_tile(transposed(edge), place, stride, rows, width - j)
    else:
        for i in range(m.rows):
            source, row = m.data + i * m.row_stride, target + i * stride
            for j in range(width):
                row[j] = source[j * m.col_stride] if j < m.cols else 0


@helper
def pack(m: Matrix, target: Floats, stride: int) -> None:
    """Copy `m` into rows `stride` apart, each padded with zeros to a whole vector."""
    copy(m, target, stride, round_up(m.cols, LANES))


@helper
def finish_tile(tile: Vec, whole: bool, start: Matrix, c: Matrix, row: int) -> None:
    """Write start + `tile` to `c` from `row` on. `start` may have no data."""
    before, out = start.data + row * start.row_stride, c.data + row * c.row_stride
    if whole:
        if start.data:
            tile += load_tile(tile, before, start.row_stride)
        store_tile(tile, out, c.row_stride)
    else:
        if start.data:
            tile += load_tile(tile, before, start.row_stride, c.rows - row, c.cols)
        store_tile(tile, out, c.row_stride, c.rows - row, c.cols)


@helper
def by_rows(m: Matrix) -> Matrix:
    """`m` or its transpose, whichever has its rows along memory."""
    return m if m.col_stride == 1 else flipped(m)


@helper
def following(b: Matrix, k: int, depth: int, j: int, width: int) -> Matrix:
    """What to prefetch after the block at (k, j): the one below, or the next panel's first."""
    k, j = (k + depth, j) if k + depth < b.rows else (0, j + width)
    return by_rows(block(b, k, depth, j, width))


@helper
def prefetch_rows(m: Matrix, first: int, count: int) -> None:
    """Ask for some rows of a block that will be packed next, so that they arrive meanwhile."""
    for i in range(first, min(first + count, m.rows)):
        for j in range(0, m.cols, CACHE_LINE):
            prefetch(m.data, i * m.row_stride + j)
        prefetch(m.data, i * m.row_stride + m.cols - 1)  # an unaligned row ends in one more line


@helper
def claim_rows(m: Matrix, first: int, count: int) -> None:
    """Ask for some rows of a result that are about to be written."""
    for i in range(first, min(first + count, m.rows)):
        for j in range(0, m.cols, CACHE_LINE):
            prefetch_to_write(m.data, i * m.row_stride + j)
