"""The matrix product that skips the zeros of its left operand.

After ReLU, dropout or max-pooling most activations and gradients are exactly 0. One pass marks, for
each pair of rows, the columns where either is not. That pair of the result's rows then adds up only
the marked rows of the right operand, from a panel that fits the first-level cache. Single rows
would skip more, but would wait for a load at every multiply-add.

0·∞ is NaN, and skipping would lose that. So a right operand that turns out not to be finite is left
to the dense product.
"""

from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.blocks import (
    block,
    by_rows,
    claim_rows,
    copy,
    finish_tile,
    flipped,
    following,
    pack,
    prefetch_rows,
    share,
)
from nnlite_kernels.cpu.runtime import (
    LANES,
    REGISTERS,
    Floats,
    Longs,
    Matrix,
    Vec,
    add_outer,
    any_lane,
    ceil_div,
    empty,
    helper,
    kernel,
    lane_bits,
    lane_sum,
    load,
    load_tile,
    lowest_bit,
    new_tile,
    round_up,
    routine,
    scratch,
    span,
    splat,
    store,
    where,
)

VECTORS = REGISTERS // 4
HALF = VECTORS // 2
WIDTH = VECTORS * LANES
DEPTH = 48 if LANES == 16 else 64  # a panel of 24 KB at most, and a mark in one integer
HEIGHT = 256
PANEL, SUMS = DEPTH * WIDTH, HEIGHT * WIDTH
GROUP = 32  # rows that are marked together
LARGEST_COPY = 1 << 24
INT64 = np.dtype(np.int64)


class Marked(NamedTuple):
    """The left operand in blocks of `DEPTH` columns, and for each pair of rows a bit a column."""

    values: Floats
    marks: Longs


@helper
def _cost(a: Matrix, cols: int) -> float:
    """The time to multiply `a` by `cols` columns, over the dense product's, judged by a sample."""
    m, marked, seen = by_rows(block(a, 0, a.rows - 1, 0, a.cols)), splat(0.0), 0
    if m.col_stride != 1 or a.rows == 1 or cols < WIDTH // 2 or a.rows * a.cols > LARGEST_COPY:
        return 1.0
    for sample in range(64):
        # Steps of the golden ratio spread the samples evenly, and fall in with no pattern.
        row, col = m.rows * sample // 64, m.cols * (sample * 633 % 1024) // 1024
        at, lanes = row * m.row_stride + col, min(LANES, m.cols - col)
        first, second = load(m.data, at, lanes), load(m.data, at + a.row_stride, lanes)
        marked += where((first != 0) | (second != 0), 1.0, 0.0)
        seen += lanes
    return ((lane_sum(marked) / seen + 0.12) * round_up(cols, WIDTH // 2) + 24) / cols


@kernel
def _choose(task: int, n_tasks: int, a: Matrix, b: Matrix, bias: Floats, choice: Longs) -> None:
    """0 for the dense product, 1 to skip the zeros of `a`, and 2 for those of `b`."""
    left = _cost(a, b.cols)
    right = 1.0 if bias else _cost(flipped(b), a.rows) + 16 / a.cols  # c must then be transposed
    choice[0] = 0 if min(left, right) >= 1 else 1 if left <= right else 2


@kernel
def _mark(task: int, n_tasks: int, a: Matrix, marked: Marked) -> None:
    layers, height = ceil_div(a.cols, DEPTH), round_up(a.rows, 2)
    start, stop = span(task, n_tasks, ceil_div(a.rows, GROUP) * layers, 1)
    for unit in range(start, stop):
        row, layer = unit // layers * GROUP, unit % layers
        part, slot = block(a, row, GROUP, layer * DEPTH, DEPTH), layer * height + row
        values = marked.values + slot * DEPTH
        prefetch_rows(by_rows(block(a, row, GROUP, (layer + 1) * DEPTH, DEPTH)), 0, DEPTH)
        claim_rows(Matrix(values + height * DEPTH, GROUP, DEPTH, DEPTH, 1), 0, GROUP)
        pack(part, values, DEPTH)
        for i in range(0, part.rows, 2):
            first, second, mark = values + i * DEPTH, values + (i + 1) * DEPTH, 0
            for k in range(0, part.cols, LANES):
                if i + 1 == part.rows:
                    store(second, k, splat(0.0))
                mark |= lane_bits((load(first, k) != 0) | (load(second, k) != 0)) << k
            marked.marks[(slot + i) // 2] = mark


@routine
def _add_rows(
    zero: Vec, a: Marked, panel: Floats, c: Matrix, start: Matrix, upcoming: Matrix
) -> None:
    """c = start + a·panel, in tiles like `zero`. `upcoming` is prefetched meanwhile."""
    quota = ceil_div(2 * upcoming.rows, c.rows)
    for i in range(0, c.rows, 2):
        prefetch_rows(upcoming, i // 2 * quota, quota)
        if c.row_stride != WIDTH:  # not the partial sums, which are in the cache already
            claim_rows(c, i + 4, 2)
        total, values, mark = zero, a.values + i * DEPTH, a.marks[i // 2]
        while mark:
            k = lowest_bit(mark)
            total = add_outer(total, values + k, DEPTH, panel + k * WIDTH)
            mark &= mark - 1
        finish_tile(total, c.cols == WIDTH and i + 2 <= c.rows, start, c, i)


@helper
def _is_finite(panel: Floats, depth: int, cols: int) -> bool:
    zero = new_tile(1, VECTORS)
    found = zero
    for k in range(depth):
        found += zero * load_tile(zero, panel + k * WIDTH, 0, 1, cols)
    return not any_lane(found != 0)


@kernel
def _sparse_product(
    task: int, n_tasks: int, a: Marked, b: Matrix, c: Matrix, bias: Floats, choice: Longs
) -> None:
    """c = bias + a·b, where `c` is in C order or transposed; or else `choice` becomes 0."""
    panel, sums = scratch(Floats, PANEL), scratch(Floats, SUMS)
    row, rows, col, cols = share(task, n_tasks, c, 2, WIDTH)
    b, transposes = block(b, 0, b.rows, 0, col + cols), c.col_stride != 1
    for i in range(row, row + rows, HEIGHT):
        for j in range(col, col + cols, WIDTH):
            out = block(c, i, min(HEIGHT, row + rows - i), j, WIDTH)
            partial = Matrix(sums, out.rows, out.cols, WIDTH, 1)
            start = Matrix(bias + j if bias else bias, out.rows, out.cols, 0, 1)
            for k in range(0, b.rows, DEPTH):
                part = block(b, k, DEPTH, j, WIDTH)
                pack(part, panel, WIDTH)
                if not _is_finite(panel, part.rows, part.cols):
                    choice[0] = 0
                    return
                slot = k // DEPTH * round_up(c.rows, 2) + i
                left = Marked(a.values + slot * DEPTH, a.marks + slot // 2)
                target = partial if k + DEPTH < b.rows or transposes else out
                upcoming = following(b, k, DEPTH, j, WIDTH)
                if out.cols > WIDTH // 2:
                    _add_rows(new_tile(2, VECTORS), left, panel, target, start, upcoming)
                else:
                    _add_rows(new_tile(2, HALF), left, panel, target, start, upcoming)
                start = partial
            if transposes:
                copy(flipped(partial), out.data, out.col_stride, out.rows)


def try_product(n_tasks: int, a: Array, b: Array, c: Array, bias: Array | None) -> bool:
    """c = bias + a·b if either operand has enough zeros to gain. Tells whether it was done."""
    choice = np.empty(1, INT64)
    _choose.launch(1, a, b, bias, choice)
    if not choice:
        return False
    if choice.item() == 2:
        a, b, c = b.T, a.T, c.T
    pairs = (len(a) + 1) // 2 * ceil_div(len(b), DEPTH)
    marked = empty((pairs, 2, DEPTH)), empty((pairs,), INT64)
    _mark.launch(n_tasks, a, marked)
    _sparse_product.launch(n_tasks, marked, b, c, bias, choice)
    return bool(choice)
