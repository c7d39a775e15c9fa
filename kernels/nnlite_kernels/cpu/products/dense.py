"""The matrix product, a register tile at a time.

A tile of the result stays in registers while a whole block of the inner axis goes by, so each
number that is loaded feeds several multiply-adds. The right operand is packed into panels as wide
as the tile; the left one is read where it lies, one number at a time.
"""

from nnlite_kernels.cpu.blocks import (
    CACHE_LINE,
    Stack,
    block,
    claim_rows,
    following,
    matrix_at,
    pack,
    share,
)
from nnlite_kernels.cpu.runtime import (
    LANES,
    REGISTERS,
    Floats,
    Matrix,
    Vec,
    add_outer,
    ceil_div,
    helper,
    kernel,
    load_tile,
    new_tile,
    prefetch,
    round_up,
    routine,
    scratch,
    span,
    store_tile,
)

ROWS = 6
VECTORS = REGISTERS // 8  # three quarters of the registers hold the tile
WIDTH = VECTORS * LANES
DEPTH = 512
PANEL = DEPTH * WIDTH


@routine
def _tile(
    tile: Vec,
    a: Matrix,
    panel: Floats,
    c: Matrix,
    start: Floats,
    start_stride: int,
    upcoming: Matrix,
) -> None:
    """c = start + a·panel, for a `c` that fits `tile`. Each step prefetches some of `upcoming`."""
    source, i, j = a.data, 0, 0
    for _ in range(a.cols):
        if i < upcoming.rows:
            prefetch(upcoming.data, i * upcoming.row_stride + j)
            j += CACHE_LINE
            if j >= upcoming.cols:
                i, j = i + 1, 0
        tile = add_outer(tile, source, a.row_stride, panel, a.rows)
        source += a.col_stride
        panel += WIDTH
    if start:
        tile += load_tile(tile, start, start_stride, c.rows, c.cols)
    store_tile(tile, c.data, c.row_stride, c.rows, c.cols)


@routine
def multiply_panel(
    a: Matrix, panel: Floats, c: Matrix, start: Floats, start_stride: int, upcoming: Matrix
) -> None:
    """c = start + a·panel, for at most `WIDTH` columns. `upcoming` is prefetched meanwhile."""
    row, fetched = 0, 0
    quota = ceil_div(upcoming.rows * ROWS, max(c.rows, 1))
    while row < c.rows:
        ahead = block(upcoming, fetched, quota, 0, upcoming.cols)
        fetched += quota
        rows = 2 if c.rows - row <= 4 and c.cols > WIDTH - LANES else ROWS
        left, out = block(a, row, rows, 0, a.cols), block(c, row, rows, 0, c.cols)
        first = start + row * start_stride if start else start
        claim_rows(c, row, rows)
        if rows == 2:
            _tile(new_tile(2, VECTORS), left, panel, out, first, start_stride, ahead)
        elif c.cols <= LANES:
            _tile(new_tile(ROWS, 1), left, panel, out, first, start_stride, ahead)
        elif c.cols <= 2 * LANES or VECTORS == 2:
            _tile(new_tile(ROWS, 2), left, panel, out, first, start_stride, ahead)
        elif c.cols <= 3 * LANES:
            _tile(new_tile(ROWS, 3), left, panel, out, first, start_stride, ahead)
        else:
            _tile(new_tile(ROWS, VECTORS), left, panel, out, first, start_stride, ahead)
        row += rows


@routine
def multiply(a: Matrix, b: Matrix, c: Matrix, start: Floats, start_stride: int) -> None:
    """c = start + a·b on one thread. `start` may be missing, a bias with stride 0, or `c` itself.

    The rows of `c` are contiguous, and the inner axis is not empty.
    """
    panel = scratch(Floats, PANEL)
    # With a short inner axis the time goes to writing `c`, which is fastest a few rows at a time.
    height = ceil_div(c.rows, max(1, c.rows // min(max(2 * a.cols, 24), 256)))
    height = round_up(max(height, 1), ROWS)
    for i in range(0, c.rows, height):
        for j in range(0, c.cols, WIDTH):
            out = block(c, i, height, j, WIDTH)
            first, stride = start + (i * start_stride + j) if start else start, start_stride
            for k in range(0, a.cols, DEPTH):
                pack(block(b, k, DEPTH, j, WIDTH), panel, WIDTH)
                upcoming = following(b, k, DEPTH, j, WIDTH)
                multiply_panel(block(a, i, height, k, DEPTH), panel, out, first, stride, upcoming)
                first, stride = out.data, out.row_stride


@kernel
def dense_product(task: int, n_tasks: int, a: Matrix, b: Matrix, c: Matrix, bias: Floats) -> None:
    """c = bias + a·b."""
    _multiply_share(task, n_tasks, a, b, c, bias)


@kernel
def batched_product(task: int, n_tasks: int, a: Stack, b: Stack, c: Stack, bias: Floats) -> None:
    """c = bias + a·b for each matrix of the stacks. A short batch is split within its matrices."""
    count = c.outer * c.inner
    pieces = n_tasks if count % n_tasks and count < 8 * n_tasks else 1
    start, stop = span(task, n_tasks, count * pieces, 1)
    for unit in range(start, stop):
        index = unit // pieces
        left, right, out = matrix_at(a, index), matrix_at(b, index), matrix_at(c, index)
        _multiply_share(unit % pieces, pieces, left, right, out, bias)


@helper
def _multiply_share(task: int, n_tasks: int, a: Matrix, b: Matrix, c: Matrix, bias: Floats) -> None:
    i, rows, j, cols = share(task, n_tasks, c, 2, LANES)
    left, right = block(a, i, rows, 0, a.cols), block(b, 0, b.rows, j, cols)
    multiply(left, right, block(c, i, rows, j, cols), bias + j if bias else bias, 0)
