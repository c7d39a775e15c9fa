"""The matrix product whose operands outgrow the caches, with a block for each level.

All threads first pack a slab of the right operand into panels, which they share in the last-level
cache. Each task then copies a strip of the left operand, which stays in the second level while the
panels go by, and each panel stays close by while it meets all of the strip's tiles.
"""

import functools
from typing import NamedTuple

from nnlite_kernels import Array
from nnlite_kernels.cpu.blocks import block, by_rows, pack
from nnlite_kernels.cpu.products.dense import ROWS, WIDTH, Step, multiply_panel
from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    Floats,
    Kernel,
    Matrix,
    add_outer,
    ceil_div,
    empty,
    helper,
    kernel,
    round_up,
    scratch,
    span,
)

DEPTH, HEIGHT = 512, 96
#: Rows a power of two apart would all fall in the same few sets of a cache.
STRIDE = DEPTH + CACHE_LINE
STRIP = HEIGHT * STRIDE
#: The most numbers, and the most columns, in a slab.
SLAB, SLAB_WIDTH = 1 << 20, 1024


class _Cuts(NamedTuple):
    """A strip's size, and how many tasks share its columns of the result."""

    height: int
    depth: int
    across: int


@helper
def _place(k: int, j: int, depth: int, cols: int) -> int:
    """Where the panel that starts at (k, j) lies in its slab."""
    return k * round_up(cols, WIDTH) + j * depth


@kernel
def _pack_slab(task: int, n_tasks: int, b: Matrix, depth: int, slab: Floats) -> None:
    layers, panels = ceil_div(b.rows, depth), ceil_div(b.cols, WIDTH)
    start, stop = span(task, n_tasks, layers * panels, 1)
    for unit in range(start, stop):  # in the order of b's memory
        k, j = unit // panels * depth, unit % panels * WIDTH
        if b.col_stride != 1:
            k, j = unit % layers * depth, unit // layers * WIDTH
        pack(block(b, k, depth, j, WIDTH), slab + _place(k, j, depth, b.cols), WIDTH)


@functools.cache
def _make_kernel(add: Step) -> Kernel:
    @kernel
    def large_product(
        task: int,
        n_tasks: int,
        a: Matrix,
        slab: Floats,
        c: Matrix,
        start: Floats,
        stride: int,
        cuts: _Cuts,
    ) -> None:
        """This task's block of c = start + a·slab. The rows of `start` are `stride` apart."""
        strip, i = scratch(Floats, STRIP), task // cuts.across * cuts.height
        first, last = span(task % cuts.across, cuts.across, c.cols, WIDTH)
        before = start + i * stride if start else start
        for k in range(0, a.cols, cuts.depth):
            left = block(a, i, cuts.height, k, cuts.depth)
            if a.col_stride != 1 or last - first >= 8 * WIDTH:
                pack(left, strip, STRIDE)
                left = Matrix(strip, left.rows, left.cols, STRIDE, 1)
            following = by_rows(block(a, i, cuts.height, k + cuts.depth, cuts.depth))
            part = ceil_div(following.rows, 4) if following.cols > 0 else 0
            for j in range(first, last, WIDTH):
                panel, to_go = slab + _place(k, j, cuts.depth, c.cols), (last - j - 1) // WIDTH
                # The last panels fetch the next strip, and each of the others the next panel.
                upcoming = Matrix(panel + cuts.depth * WIDTH, left.cols, WIDTH - 1, WIDTH, 1)
                if to_go < 4:
                    upcoming = block(following, to_go * part, part, 0, following.cols)
                out = block(c, i, cuts.height, j, WIDTH)
                multiply_panel(
                    add, left, panel, out, before + j if before else before, stride, upcoming
                )
            before, stride = c.data + i * c.row_stride, c.row_stride

    return large_product


def suits(a: Array, b: Array) -> bool:
    """Whether these copies pay: if `a` lies across memory, or if the operands are both large."""
    if a.strides[1] != 4:
        return len(a) >= 128 and b.shape[1] >= 64 and len(a) * b.size >= 1 << 25
    return len(a) >= 512 and b.size >= 1 << 19


def multiply(
    threads: int, a: Array, b: Array, c: Array, bias: Array | None, add: Step = add_outer
) -> None:
    """c = bias + a·b, for a `c` in C order."""
    rows, (inner, cols) = len(a), b.shape
    width, depth = _even(cols, SLAB_WIDTH, WIDTH), _even(inner, DEPTH, 1)
    deep = _even(inner, SLAB // (width * depth) * depth, depth)
    # Cores are seldom equally fast. Each strip is a task, so that the faster take more of them.
    strips = min(round_up(ceil_div(rows, HEIGHT), threads), ceil_div(rows, HEIGHT // 2))
    height = round_up(ceil_div(rows, strips), ROWS)
    cuts = height, depth, ceil_div(threads, strips)
    slab, n_tasks = empty((deep * width,)), ceil_div(rows, height) * cuts[2]
    for j in range(0, cols, width):
        out, start, stride = c[:, j : j + width], None if bias is None else bias[j:], 0
        for k in range(0, inner, deep):
            _pack_slab.launch(threads, b[k : k + deep, j : j + width], depth, slab)
            _make_kernel(add).launch(n_tasks, a[:, k : k + deep], slab, out, start, stride, cuts)
            start, stride = out, cols


def _even(size: int, most: int, unit: int) -> int:
    """The length of the fewest equal blocks of at most `most`, in whole units."""
    return round_up(ceil_div(size, ceil_div(size, most)), unit)
