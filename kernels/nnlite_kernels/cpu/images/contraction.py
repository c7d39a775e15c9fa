"""A matrix product whose rows and inner axis are each three axes of a strided array.

A convolution is such a product of windows and filters, and so is its weight gradient, with pixels
and taps trading places. Element (i, k) of the left matrix lies at `rows[i] + steps[k]`, so two
small tables of offsets stand in for the matrix of windows, which is never written out.
"""

import functools
from typing import NamedTuple

from nnlite_kernels import Array
from nnlite_kernels.cpu.blocks import by_rows, pack, prefetch_rows
from nnlite_kernels.cpu.images.geometry import PLANS, Shape, even_split, fill_zeros
from nnlite_kernels.cpu.products import PRODUCT_GRAIN
from nnlite_kernels.cpu.runtime import (
    LANES,
    REGISTERS,
    Floats,
    Kernel,
    Longs,
    Matrix,
    add_outer,
    add_paired_outer,
    ceil_div,
    count_tasks,
    kernel,
    load_tile,
    new_tile,
    prefetch_to_write,
    round_up,
    routine,
    scratch,
    span,
    store_tile,
)

#: The rows of a register tile, by its width in vectors. Narrow tiles keep the processor less busy.
TILE_ROWS = {4: 6, 3: 8, 2: 9, 1: 9} if REGISTERS == 32 else {2: 6, 1: 9}
SLOWDOWN = {4: 1.0, 3: 1.02, 2: 1.05, 1: 1.3}
#: The most rows and inner steps that one packed panel serves. Every tile's rows divide `BLOCK`.
BLOCK, DEPTH = 576, 192
#: The most inner steps that one float32 sum runs over, `DEPTH` at a time.
LONGEST_SUM = 256 * DEPTH


class Grid(NamedTuple):
    """Three axes of an array that count as one."""

    data: Floats
    outer: int
    middle: int
    inner: int
    outer_stride: int
    middle_stride: int
    inner_stride: int


class Plan(NamedTuple):
    """The work is parts × groups × blocks of rows × panels of columns. Strides are in floats."""

    parts: int
    groups: int
    blocks: int
    cols: int
    a_group_stride: int
    b_group_stride: int
    b_col_stride: int
    out_part_stride: int
    out_group_stride: int


@routine
def _list_offsets(grid: Grid, start: int, count: int, table: Longs, size: int) -> None:
    """The offsets of `count` elements from number `start` on. The last is repeated up to `size`."""
    line, inner = divmod(start, grid.inner)
    outer, middle = divmod(line, grid.middle)
    done = 0
    while done < count:
        offset = outer * grid.outer_stride + middle * grid.middle_stride + inner * grid.inner_stride
        stop = min(done + grid.inner - inner, count)
        for i in range(done, stop):
            table[i] = offset
            offset += grid.inner_stride
        done, inner, middle = stop, 0, middle + 1
        if middle == grid.middle:
            outer, middle = outer + 1, 0
    for i in range(count, size):
        table[i] = table[count - 1]


@functools.cache
def _make_kernel(vectors: int, pairs: bool) -> Kernel:
    height, width = TILE_ROWS[vectors], vectors * LANES
    panel_size, advance = DEPTH * width, add_paired_outer if pairs else add_outer

    @routine
    def pack_panel(b: Floats, steps: Longs, depth: int, cols: int, stride: int, to: Floats) -> None:
        if stride == 1:
            for k in range(depth):
                row = load_tile(new_tile(1, vectors), b + steps[k], 0, 1, cols)
                store_tile(row, to + k * width, 0)
        else:
            pack(Matrix(b + steps[0], depth, cols, 1, stride), to, width)

    @routine
    def multiply_tile(
        a: Floats,
        rows: Longs,
        steps: Longs,
        depth: int,
        panel: Floats,
        out: Floats,
        places: Longs,
        cols: int,
        bias: Floats,
        add: bool,
    ) -> None:
        tile, row = new_tile(height, vectors), new_tile(1, vectors)
        for i in range(height):
            for j in range(vectors):
                prefetch_to_write(out, places[i] + j * LANES)
        for k in range(depth):
            tile = advance(tile, a + steps[k], rows, panel + k * width)
        if add:
            tile += load_tile(tile, out, places, height, cols)
        elif bias:
            tile += load_tile(row, bias, 0, 1, cols)
        store_tile(tile, out, places, height, cols)

    @kernel
    def contraction(
        task: int,
        n_tasks: int,
        a_rows: Grid,
        a_steps: Grid,
        b_steps: Grid,
        out_rows: Grid,
        bias: Floats,
        plan: Plan,
    ) -> None:
        rows, places = scratch(Longs, BLOCK), scratch(Longs, BLOCK)
        steps, panel = scratch(Longs, DEPTH), scratch(Floats, panel_size)
        fill_zeros(panel, panel_size)
        all_rows = a_rows.outer * a_rows.middle * a_rows.inner
        all_steps = a_steps.outer * a_steps.middle * a_steps.inner
        panels = ceil_div(plan.cols, width)
        start, stop = span(task, n_tasks, plan.parts * plan.blocks * plan.groups * panels, 1)
        for unit in range(start, stop):
            rest, group = divmod(unit // panels, plan.groups)
            part, block = divmod(rest, plan.blocks)
            i, end = span(block, plan.blocks, all_rows, height)
            if unit == start or unit % (panels * plan.groups) == 0:
                _list_offsets(a_rows, i, end - i, rows, round_up(end - i, height))
                _list_offsets(out_rows, i, end - i, places, round_up(end - i, height))
            j = unit % panels * width
            cols = min(plan.cols - j, width)
            a = a_rows.data + group * plan.a_group_stride
            b = b_steps.data + (group * plan.b_group_stride + j * plan.b_col_stride)
            out = out_rows.data + (part * plan.out_part_stride + group * plan.out_group_stride + j)
            shift = bias + (group * plan.cols + j) if bias else bias
            first, last = span(part, plan.parts, all_steps, 1)
            for k in range(first, last, DEPTH):
                depth = min(last - k, DEPTH)
                _list_offsets(b_steps, k, depth, steps, depth)
                pack_panel(b, steps, depth, cols, plan.b_col_stride, panel)
                step = steps[1] - steps[0] if depth > 1 else 0
                later = b + (steps[depth - 1] + step)
                upcoming = by_rows(
                    Matrix(later, min(last - k - depth, DEPTH), cols, step, plan.b_col_stride)
                )
                quota = ceil_div(upcoming.rows * height, end - i)
                _list_offsets(a_steps, k, depth, steps, depth)
                for r in range(0, end - i, height):
                    prefetch_rows(upcoming, r // height * quota, quota)
                    multiply_tile(
                        a, rows + r, steps, depth, panel, out, places + r, cols, shift, k > first
                    )

    return contraction


@functools.cache
def tile_vectors(cols: int) -> int:
    """The width of tile, in vectors, that covers this many columns soonest."""
    return min(TILE_ROWS, key=lambda vectors: round_up(cols, vectors * LANES) * SLOWDOWN[vectors])


def count_parts(rows: int, steps: int, cols: int) -> int:
    """Into how many partial sums a long inner axis is split, for accuracy and for the threads."""
    shared = min(count_tasks(rows * steps * cols, PRODUCT_GRAIN), ceil_div(steps, 2 * rows))
    return round_up(ceil_div(steps, LONGEST_SUM), shared)


def contract(a: Array, b: Array, out: Array, bias: Array | None, pairs: bool) -> None:
    """The sum of `out[:, g, i, j]` is `bias[g, j] + Σₖ a[g, i, k] · b[g, k, j]`.

    i and k are three axes each. `out` and `bias` are contiguous along j, and `b` along j or k. With
    `pairs`, each word of `a` and `b` holds two bfloat16s.
    """
    n_tasks = count_tasks(a.size * max(out.shape[-1], LANES), PRODUCT_GRAIN)
    compiled, plan = _plan(out.shape, a.strides, b.strides, out.strides, n_tasks, pairs)
    grids = a[0, ..., 0, 0, 0], a[0, 0, 0, 0], b[0, ..., 0], out[0, 0, ..., 0]
    compiled.launch(n_tasks, *grids, bias, plan)


@functools.lru_cache(PLANS)
def _plan(
    shape: Shape, a: Shape, b: Shape, out: Shape, n_tasks: int, pairs: bool
) -> tuple[Kernel, Plan]:
    """For a result of this shape, from the strides of the three arrays."""
    parts, groups, outer, middle, inner, cols = shape
    rows, vectors = outer * middle * inner, tile_vectors(cols)
    others = parts * groups * ceil_div(cols, vectors * LANES)
    blocks = even_split(ceil_div(rows, BLOCK), others, n_tasks)
    blocks = min(blocks, ceil_div(rows, TILE_ROWS[vectors]))
    strides = (stride // 4 for stride in (a[0], b[0], b[-1] if cols > 1 else 4, *out[:2]))
    return _make_kernel(vectors, pairs), Plan(parts, groups, blocks, cols, *strides)
