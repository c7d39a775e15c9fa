"""The matrix product, a register tile at a time.

A tile of the result stays in registers while a whole block of the inner axis goes by, so each
number that is loaded feeds several multiply-adds. The right operand is packed into panels as wide
as the tile; the left one is read where it lies, one number at a time.
"""

from collections.abc import Callable

from nnlite_kernels.cpu.blocks import (
    Stack,
    block,
    claim_rows,
    finish_tile,
    following,
    matrix_at,
    pack,
    share,
)
from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    LANES,
    REGISTERS,
    Floats,
    Matrix,
    Vec,
    add_outer,
    ceil_div,
    helper,
    kernel,
    missing,
    new_tile,
    prefetch,
    round_up,
    routine,
    scratch,
    span,
)

ROWS = 6
VECTORS = REGISTERS // 8  # three quarters of the registers hold the tile
WIDTH = VECTORS * LANES
SHORT = 8 // VECTORS  # the fewest rows whose tile keeps the processor busy
DEPTH = 512
PANEL = DEPTH * WIDTH
#: `add_outer` or `add_paired_outer`.
Step = Callable[..., Vec]


@routine
def _tiles(
    add: Step,
    zero: Vec,
    height: int,
    width: int,
    a: Matrix,
    panel: Floats,
    c: Matrix,
    start: Matrix,
    upcoming: Matrix,
) -> None:
    """c = start + a·panel, in tiles of `height` × `width`. `upcoming` is prefetched meanwhile."""
    i, j, limit, step = 0, 0, 0, a.col_stride
    quota = ceil_div(upcoming.rows * height, max(c.rows, 1))
    for row in range(0, c.rows, height):
        claim_rows(c, row, height)
        tile, rows = zero, min(height, c.rows - row)
        left, right, steps = a.data + row * a.row_stride, panel, a.cols
        limit = min(upcoming.rows, limit + quota)
        while i < limit and steps:
            prefetch(upcoming.data, i * upcoming.row_stride + j)
            j += CACHE_LINE
            if j > upcoming.cols:  # an unaligned row ends in one more line
                i, j = i + 1, 0
            tile = add(tile, left, a.row_stride, right, rows)
            left, right, steps = left + step, right + WIDTH, steps - 1
        for _ in range(steps):
            tile = add(tile, left, a.row_stride, right, rows)
            left, right = left + step, right + WIDTH
        finish_tile(tile, rows == height and c.cols == width, start, c, row)


@routine
def multiply_panel(
    add: Step,
    a: Matrix,
    panel: Floats,
    c: Matrix,
    start: Floats,
    start_stride: int,
    upcoming: Matrix,
) -> None:
    """c = start + a·panel, for at most `WIDTH` columns. `upcoming` is prefetched meanwhile."""
    before = Matrix(start, c.rows, c.cols, start_stride, 1)
    if c.cols <= LANES:
        _tiles(add, new_tile(ROWS, 1), ROWS, LANES, a, panel, c, before, upcoming)
    elif VECTORS > 2 and c.cols <= 2 * LANES:
        _tiles(add, new_tile(ROWS, 2), ROWS, 2 * LANES, a, panel, c, before, upcoming)
    elif VECTORS > 2 and c.cols <= 3 * LANES:
        _tiles(add, new_tile(ROWS, 3), ROWS, 3 * LANES, a, panel, c, before, upcoming)
    else:
        # Up to four last rows are cheaper in short tiles than as one more whole one.
        rest = c.rows % ROWS % 5
        most = c.rows - rest - (ROWS if 0 < 2 * rest <= SHORT and c.rows > ROWS else 0)
        top, tall = block(c, 0, most, 0, WIDTH), new_tile(ROWS, VECTORS)
        _tiles(add, tall, ROWS, WIDTH, a, panel, top, before, upcoming)
        if rest:
            if start:
                before = block(before, most, c.rows, 0, WIDTH)
            a, c = block(a, most, c.rows, 0, a.cols), block(c, most, c.rows, 0, WIDTH)
            short, nothing = new_tile(SHORT, VECTORS), block(upcoming, 0, 0, 0, 0)
            _tiles(add, short, SHORT, WIDTH, a, panel, c, before, nothing)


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
                multiply_panel(
                    add_outer, block(a, i, height, k, DEPTH), panel, out, first, stride, upcoming
                )
                first, stride = out.data, out.row_stride


@routine
def packed(b: Matrix, room: Floats) -> Matrix:
    """`b` as whole panels in `room`. `block` can cut it at any row, and between panels."""
    for j in range(0, b.cols, WIDTH):
        pack(block(b, 0, b.rows, j, WIDTH), room + j * b.rows, WIDTH)
    return Matrix(room, b.rows, b.cols, WIDTH, b.rows)


@routine
def multiply_packed(a: Matrix, b: Matrix, c: Matrix, first: int, last: int, adds: bool) -> None:
    """c = a[:, first:last]·b[first:last], or c += that, for a `b` that is `packed`.

    The sum is cut at the same places whatever the range, so terms of 0 around it change no bit.
    """
    nothing = Matrix(b.data, 0, 0, 0, 0)
    for edge in range(first - first % DEPTH, last, DEPTH):
        k = max(edge, first)
        left = block(a, 0, a.rows, k, min(edge + DEPTH, last) - k)
        for j in range(0, c.cols, WIDTH):
            out, panel = block(c, 0, c.rows, j, WIDTH), b.data + (j * b.col_stride + k * WIDTH)
            start = out.data if adds or k > first else missing(Floats)
            multiply_panel(add_outer, left, panel, out, start, out.row_stride, nothing)


@kernel
def dense_product(task: int, n_tasks: int, a: Matrix, b: Matrix, c: Matrix, bias: Floats) -> None:
    """c = bias + a·b."""
    _multiply_share(task, n_tasks, a, b, c, bias)


@kernel
def batched_product(task: int, n_tasks: int, a: Stack, b: Stack, c: Stack) -> None:
    """c = a·b for each matrix of the stacks. A short batch is split within its matrices."""
    count = c.outer * c.inner
    pieces = n_tasks if count % n_tasks and count < 8 * n_tasks else 1
    start, stop = span(task, n_tasks, count * pieces, 1)
    for unit in range(start, stop):
        index = unit // pieces
        left, right, out = matrix_at(a, index), matrix_at(b, index), matrix_at(c, index)
        _multiply_share(unit % pieces, pieces, left, right, out, missing(Floats))


@helper
def _multiply_share(task: int, n_tasks: int, a: Matrix, b: Matrix, c: Matrix, bias: Floats) -> None:
    i, rows, j, cols = share(task, n_tasks, c, 2, LANES)
    left, right = block(a, i, rows, 0, a.cols), block(b, 0, b.rows, j, cols)
    multiply(left, right, block(c, i, rows, j, cols), bias + j if bias else bias, 0)
