"""Resizing along one axis. Each new slice is a weighted sum of a few old ones, in memory order.

The gradient is the same loop over the table turned around, so no two tasks write to one cell.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnlite_kernels import Array, Result
from nnlite_kernels.cpu.embedding import OFTEN
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, in_c_order, is_large
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Longs,
    count_tasks,
    empty,
    kernel,
    load_tile,
    new_tile,
    span,
    store_tile,
)


class _Table(NamedTuple):
    """New slice i takes the cells and weights from `starts[i]` up to `starts[i + 1]`."""

    size: int
    starts: Longs
    cells: Longs
    weights: Floats


@kernel
def _blend(
    task: int, n_tasks: int, x: Floats, outer: int, size: int, inner: int, table: _Table, y: Floats
) -> None:
    start, stop = span(task, n_tasks, outer * table.size, 1)
    source, i, blank = x + start // table.size * size * inner, start % table.size, new_tile(1, 2)
    for unit in range(start, stop):
        first, last = table.starts[i], table.starts[i + 1]
        if inner == 1:
            value: Any = np.float32(-0.0)
            for k in range(first, last):
                value += table.weights[k] * source[table.cells[k]]
            y[unit] = value
        else:
            for j in range(0, inner, 2 * LANES):
                total = -blank
                for k in range(first, last):
                    old = load_tile(blank, source + (table.cells[k] * inner + j), 0, 1, inner - j)
                    total += table.weights[k] * old
                store_tile(total, y + (unit * inner + j), 0, 1, inner - j)
        i += 1
        if i == table.size:
            source, i = source + size * inner, 0


def resample(x: Array, *, dim: int, cells: Array, weights: Array | None) -> Result | None:
    size, (count, taps), flat = x.shape[dim], cells.shape, cells.ravel()
    if not is_large(x, x.size // size * max(size, count)):
        return None
    uses = np.bincount(flat, minlength=size)
    if max(taps, uses.max()) > OFTEN:
        return None
    shares = np.ones(flat.size, FLOAT32) if weights is None else weights.astype(FLOAT32).ravel()
    order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
    back, place = [order.index(axis) for axis in range(x.ndim)], order.index(dim)

    def blended(old: Array, table: tuple[int, Array, Array, Array]) -> Array:
        old = in_c_order(old.transpose(order))
        before, after = old.shape[:place], old.shape[place + 1 :]
        new = empty((*before, table[0], *after))
        sizes = math.prod(before), old.shape[place], math.prod(after)
        _blend.launch(count_tasks(old.size + new.size, GRAIN), old, *sizes, table, new)
        return new.transpose(back)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
        by_cell, starts = flat.argsort(kind="stable"), np.cumulative_sum(uses, include_initial=True)
        return [blended(grad, (size, starts, by_cell // taps, shares[by_cell]))]

    return blended(x, (count, np.arange(0, flat.size + 1, taps), flat, shares)), backward
