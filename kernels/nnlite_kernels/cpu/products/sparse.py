"""The matrix product that skips the zeros of its left operand.

After ReLU, dropout or max-pooling most activations and gradients are exactly 0. One pass lists the
others. Each row of the result then adds up only the listed rows of the right operand, from a panel
that fits the first-level cache.

0·∞ is NaN, and skipping would lose that. So every sum starts from a row of zeros times the panel:
0 in a finite column, and NaN in any other.
"""

from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.blocks import (
    block,
    by_rows,
    claim_rows,
    copy,
    flipped,
    following,
    pack,
    prefetch_rows,
    share,
)
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Ints,
    Matrix,
    add_outer,
    ceil_div,
    empty,
    kernel,
    lane_numbers,
    lane_sum,
    load,
    load_tile,
    new_tile,
    round_up,
    routine,
    scratch,
    span,
    splat,
    store_selected,
    store_tile,
    where,
)

VECTORS = 8  # enough independent sums to hide the latency of a multiply-add
WIDTH = VECTORS * LANES
DEPTH = 48 if LANES == 16 else 96  # 24 KB at most
HEIGHT = 256
PANEL, SUMS = DEPTH * WIDTH, HEIGHT * WIDTH
GROUP = 32  # rows that are listed together
GROUP_SIZE = GROUP * DEPTH
LONGEST_LIST = 1 << 24  # bounds the memory that the lists take
INT32 = np.dtype(np.int32)


class Nonzeros(NamedTuple):
    """For each block of `DEPTH` columns and each row, a range of `values` and their panel rows."""

    values: Floats
    offsets: Ints
    ranges: Ints


@kernel
def _count_sample(task: int, n_tasks: int, a: Matrix, fraction: Floats) -> None:
    m, nonzero, seen = by_rows(a), splat(0.0), 0
    for sample in range(64 if m.col_stride == 1 else 0):
        # Steps of the golden ratio spread the samples evenly, and fall in with no pattern.
        row, col = m.rows * sample // 64, m.cols * (sample * 633 % 1024) // 1024
        values = load(m.data, row * m.row_stride + col, m.cols - col)
        nonzero += where(values != 0, 1.0, 0.0)
        seen += min(LANES, m.cols - col)
    fraction[0] = lane_sum(nonzero) / seen if seen else 1.0


@kernel
def _list_nonzeros(task: int, n_tasks: int, a: Matrix, lists: Nonzeros) -> None:
    packed, groups = scratch(Floats, GROUP_SIZE), ceil_div(a.rows, GROUP)
    layers = ceil_div(a.cols, DEPTH)
    start, stop = span(task, n_tasks, layers * groups, 1)
    for unit in range(start, stop):
        layer, row = unit // groups, unit % groups * GROUP
        part = block(a, row, GROUP, layer * DEPTH, DEPTH)
        pack(part, packed, DEPTH)
        slot = layer * a.rows + row
        end = slot * DEPTH
        for i in range(part.rows):
            lists.ranges[2 * (slot + i)] = end
            for k in range(0, part.cols, LANES):
                values = load(packed, i * DEPTH + k)
                store_selected(lists.values, end, values, values != 0)
                end += store_selected(lists.offsets, end, (lane_numbers() + k) * WIDTH, values != 0)
            lists.ranges[2 * (slot + i) + 1] = end


@routine
def _add_rows(
    lists: Nonzeros,
    panel: Floats,
    depth: int,
    c: Matrix,
    start: Floats,
    start_stride: int,
    upcoming: Matrix,
) -> None:
    """c = start + (listed rows)·panel. `upcoming` is prefetched meanwhile."""
    zero = new_tile(1, VECTORS)
    seed = zero
    for k in range(depth):
        seed += zero * load_tile(zero, panel + k * WIDTH, 0)
    quota = ceil_div(upcoming.rows, c.rows)
    for i in range(c.rows):
        prefetch_rows(upcoming, i * quota, quota)
        claim_rows(c, i + 4, 1)
        total = seed
        for n in range(lists.ranges[2 * i], lists.ranges[2 * i + 1]):
            total = add_outer(total, lists.values + n, 0, panel + lists.offsets[n])
        if start:
            total += load_tile(zero, start + i * start_stride, 0, 1, c.cols)
        store_tile(total, c.data + i * c.row_stride, 0, 1, c.cols)


@kernel
def _sparse_product(
    task: int, n_tasks: int, a: Nonzeros, b: Matrix, c: Matrix, bias: Floats
) -> None:
    panel, sums = scratch(Floats, PANEL), scratch(Floats, SUMS)
    row, rows, col, cols = share(task, n_tasks, c, 1, WIDTH)
    b, transposes = block(b, 0, b.rows, 0, col + cols), c.col_stride != 1
    for i in range(row, row + rows, HEIGHT):
        for j in range(col, col + cols, WIDTH):
            out = block(c, i, min(HEIGHT, row + rows - i), j, WIDTH)
            partial = Matrix(sums, out.rows, out.cols, WIDTH, 1)
            start, stride = bias + j if bias else bias, 0
            for k in range(0, b.rows, DEPTH):
                part = block(b, k, DEPTH, j, WIDTH)
                pack(part, panel, WIDTH)
                lists = Nonzeros(a.values, a.offsets, a.ranges + 2 * (k // DEPTH * c.rows + i))
                target = partial if k + DEPTH < b.rows or transposes else out
                upcoming = following(b, k, DEPTH, j, WIDTH)
                _add_rows(lists, panel, part.rows, target, start, stride, upcoming)
                start, stride = sums, WIDTH
            if transposes:
                copy(flipped(partial), out.data, out.col_stride, out.rows)


def cost(a: Array, cols: int) -> float:
    """The time to multiply `a` by `cols` columns, over the dense product's, judged by a sample."""
    if cols < WIDTH // 2 or a.size > LONGEST_LIST:
        return 1
    density = np.empty(1, np.float32)
    _count_sample.launch(1, a, density)
    listing = 16 if LANES == 16 else 48
    return float((1.75 * density.item() + 0.2) * round_up(cols, WIDTH) + listing) / cols


def sparse_product(n_tasks: int, a: Array, b: Array, c: Array, bias: Array | None) -> None:
    """c = bias + a·b, where `c` may be in C order or transposed."""
    slots = len(a) * ceil_div(len(b), DEPTH)
    lists = empty((slots, DEPTH)), empty((slots, DEPTH), INT32), empty((slots, 2), INT32)
    _list_nonzeros.launch(n_tasks, a, lists)
    _sparse_product.launch(n_tasks, lists, b, c, bias)
