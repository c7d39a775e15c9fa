"""One walk over arrays of any strides, for copies and for every generated elementwise loop.

The work is cut into tiles of two axes. A loop sees only floats that lie along memory. An array
that is broadcast, transposed, stepped or boolean passes through a tile on the stack, so each
formula is compiled once, whatever the layouts.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.blocks import copy
from nnlite_kernels.cpu.runtime import (
    LANES,
    Anything,
    Bytes,
    Floats,
    Ints,
    Longs,
    Matrix,
    address_of,
    as_floats,
    call_c,
    ceil_div,
    helper,
    kernel,
    load,
    pointer_to,
    round_up,
    routine,
    scratch,
    span,
    splat,
    store,
)
from nnlite_kernels.orders import Layout, Shape

MOST_ARRAYS = 12
#: Elements in a tile that is staged. One that is not may have four times as many.
_TILE = 2048
#: An axis this short would leave most of each vector empty.
_NARROW = LANES // 2
_STAGES, _PLACES = MOST_ARRAYS * _TILE, 2 * MOST_ARRAYS
# A plan is a row of integers: these seven, the size of each axis, and then each array's strides.
_RESULTS, _ARRAYS, _MASKS, _RANK, _ROWS, _COLS, _TILES, _SIZES = range(8)


class _Axis(NamedTuple):
    size: int
    strides: Shape


@functools.lru_cache(4096)
def plan(layouts: tuple[Layout, ...], results: int) -> Array:
    """How to walk arrays that broadcast to the first, in its memory order. Results come first."""
    shape = layouts[0][0]
    axes: list[_Axis] = []
    for axis in sorted(range(-len(shape), 0), key=lambda axis: -abs(layouts[0][1][axis])):
        size = shape[axis]
        steps = tuple(
            strides[axis] // item if len(sizes) >= -axis and sizes[axis] > 1 else 0
            for sizes, strides, item in layouts
        )
        if size > 1:
            joins = bool(axes) and axes[-1].strides == tuple(size * step for step in steps)
            axes.append(_Axis(axes.pop().size * size if joins else size, steps))
    *slower, across = [_Axis(1, (0,) * len(layouts))] * (2 - len(axes)) + axes
    if across.size <= _NARROW < slower[-1].size:
        slower[-1], across = across, slower[-1]
    # A transposed array is read in squares, whose rows are its own fastest axis.
    turned = [k for k, step in enumerate(across.strides) if abs(step) > 1]
    slower.sort(key=lambda axis: any(axis.strides[k] == 1 for k in turned))
    down, masks = slower[-1], sum((layout[2] == 1) << k for k, layout in enumerate(layouts))
    tile = _TILE if masks or set(across.strides) != {1} else 4 * _TILE
    if any(down.strides[k] == 1 for k in turned):
        cols = min(across.size, max(64, _TILE // down.size // LANES * LANES))
    else:
        cols = min(across.size, tile)
    rows = tile // round_up(cols, LANES)
    if rows > LANES:
        rows -= rows % LANES
    axes = [*slower, across]
    tiles = math.prod(axis.size for axis in axes[:-2])
    tiles *= ceil_div(down.size, rows) * ceil_div(across.size, cols)
    head = results, len(layouts), masks, len(axes), rows, cols, tiles
    table = zip(*[(axis.size, *axis.strides) for axis in axes], strict=True)
    return np.array(sum(table, head), np.int64)


def plan_for(arrays: Sequence[Array], results: int) -> Array:
    return plan(tuple([(x.shape, x.strides, x.itemsize) for x in arrays]), results)


@helper
def _tile_of(data: Bytes, k: int, plan: Longs, index: int, i: int, j: int) -> Matrix:
    """Array k's part of the tile at row i and column j of the matrix with this index."""
    rank, sizes = plan[_RANK], plan + _SIZES
    strides = sizes + (k + 1) * rank
    offset = i * strides[rank - 2] + j * strides[rank - 1]
    for axis in range(rank - 3, -1, -1):
        offset += index % sizes[axis] * strides[axis]
        index //= sizes[axis]
    start = pointer_to(Floats, address_of(data) + (offset if plan[_MASKS] >> k & 1 else 4 * offset))
    rows, cols = min(plan[_ROWS], sizes[rank - 2] - i), min(plan[_COLS], sizes[rank - 1] - j)
    return Matrix(start, rows, cols, strides[rank - 2], strides[rank - 1])


@helper
def _step_over(source: Floats, source_step: int, target: Floats, step: int, count: int) -> None:
    """Copy floats one by one, two to a turn of the loop."""
    for j in range(0, count - 1, 2):
        a, b = source[j * source_step], source[(j + 1) * source_step]
        target[j * step], target[(j + 1) * step] = a, b
    target[(count - 1) * step] = source[(count - 1) * source_step]


@routine
def _stage(m: Matrix, is_mask: bool, target: Floats, stride: int) -> None:
    """Copy a tile into rows `stride` apart. A mask's bytes become the bits of floats."""
    if not is_mask and m.col_stride:
        if m.col_stride == 1 or (m.row_stride == 1 and min(m.rows, m.cols) > _NARROW):
            copy(m, target, stride, m.cols)
        else:
            for i in range(m.rows):
                _step_over(m.data + i * m.row_stride, m.col_stride, target + i * stride, 1, m.cols)
        return
    flags = pointer_to(Bytes, address_of(m.data))
    for i in range(m.rows):
        at, row, done = i * m.row_stride, target + i * stride, 0
        if m.col_stride == 0:
            same = as_floats(splat(flags[at])) if is_mask else splat(m.data[at])
            for j in range(0, m.cols, LANES):
                store(row, j, same, m.cols - j)
            continue
        if m.col_stride == 1:
            done = m.cols - m.cols % LANES
            for j in range(0, done, LANES):
                store(row, j, as_floats(load(flags, at + j)))
        for j in range(done, m.cols):
            row[j] = flags[at + j * m.col_stride]


@routine
def _unstage(source: Floats, stride: int, m: Matrix, is_mask: bool) -> None:
    """The way back, for a result that is a mask or has gaps. A true lane has the bits of 1."""
    flags, words = pointer_to(Bytes, address_of(m.data)), pointer_to(Ints, address_of(source))
    done = m.cols - m.cols % LANES if m.col_stride == 1 else 0
    for i in range(m.rows):
        if not is_mask:
            _step_over(source + i * stride, 1, m.data + i * m.row_stride, m.col_stride, m.cols)
            continue
        for j in range(0, done, LANES):
            store(flags, i * m.row_stride + j, load(words, i * stride + j))
        for j in range(done, m.cols):
            flags[i * m.row_stride + j * m.col_stride] = words[i * stride + j]


@kernel
def walk(
    task: int, n_tasks: int, plan: Longs, arrays: list[Anything], loop: int, numbers: Floats
) -> None:
    """Call `loop(rows, cols, places, numbers)` on each tile, or with no loop, copy one array.

    `places` has each array's address and row stride.
    """
    stages, places = scratch(Floats, _STAGES), scratch(Longs, _PLACES)
    stride, last = round_up(plan[_COLS], LANES), plan + _SIZES + plan[_RANK] - 1
    down, across = ceil_div(last[-1], plan[_ROWS]), ceil_div(last[0], plan[_COLS])
    start, stop = span(task, n_tasks, plan[_TILES], 1)
    for tile in range(start, stop):
        index, i = tile // (down * across), tile // across % down * plan[_ROWS]
        j, rows, cols, staged = tile % across * plan[_COLS], 0, 0, 0
        for k in range(plan[_ARRAYS]):
            m, is_mask = _tile_of(arrays[k], k, plan, index, i, j), plan[_MASKS] >> k & 1 == 1
            rows, cols, data, step = m.rows, m.cols, m.data, m.row_stride
            is_input = k >= plan[_RESULTS]
            if is_input and not loop:
                data, step = pointer_to(Floats, places[0]), places[1]
            elif is_mask or m.col_stride != 1:
                data, step = stages + k * _TILE, stride if step or not is_input else 0
                staged |= 1 << k
            if is_input and (staged >> k or not loop):
                part = Matrix(m.data, rows if step else 1, cols, m.row_stride, m.col_stride)
                _stage(part, is_mask, data, step)
            places[2 * k], places[2 * k + 1] = address_of(data), step
        if loop:
            call_c(loop, rows, cols, places, numbers)
        for k in range(plan[_RESULTS]):
            if staged >> k & 1:
                m = _tile_of(arrays[k], k, plan, index, i, j)
                _unstage(stages + k * _TILE, stride, m, plan[_MASKS] >> k & 1 == 1)
