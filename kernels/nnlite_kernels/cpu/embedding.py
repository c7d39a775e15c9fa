"""Embedding. For the gradient, each task owns some rows of the table and adds only to those, so
repeated indices need no locks and are always summed in the same order."""

from collections.abc import Sequence

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, in_c_order
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Longs,
    Matrix,
    add_compensated,
    count_tasks,
    empty,
    kernel,
    load,
    span,
    splat,
    store,
    zeros,
)

#: The most terms of a plain float32 sum.
OFTEN = 512


@kernel
def _take_rows(
    task: int, n_tasks: int, table: Matrix, indices: Longs, count: int, out: Floats
) -> None:
    start, stop = span(task, n_tasks, count, 1)
    for n in range(start, stop):
        source, row = table.data + indices[n] * table.row_stride, out + n * table.cols
        for j in range(0, table.cols, LANES):
            store(row, j, load(source, j, table.cols - j), table.cols - j)


@kernel
def _add_rows(
    task: int,
    n_tasks: int,
    grad: Floats,
    indices: Longs,
    count: int,
    skipped: int,
    table: Matrix,
    slots: Longs,
    carries: Floats,
) -> None:
    """A row with a slot above 0 is a compensated sum, and has that row of `carries`."""
    start, stop = span(task, n_tasks, table.rows, 1)
    for i in range(start * table.cols, stop * table.cols, LANES):
        store(table.data, i, splat(0.0), stop * table.cols - i)
    for n in range(count):
        if start <= indices[n] < stop and indices[n] != skipped:
            source, row = grad + n * table.cols, table.data + indices[n] * table.cols
            slot = slots[indices[n]] * table.cols if slots else 0
            for j in range(0, table.cols, LANES):
                lanes = table.cols - j
                total, term = load(row, j, lanes), load(source, j, lanes)
                if slot:
                    total, carry = add_compensated(total, load(carries, slot + j, lanes), term)
                    store(carries, slot + j, carry, lanes)
                else:
                    total += term
                store(row, j, total, lanes)


def _room_for_carries(indices: Array, cols: int) -> tuple[Array | None, Array | None]:
    """Slots and carries for the rows that are picked too often for a plain sum."""
    if indices.size <= OFTEN:
        return None, None
    often = np.bincount(indices.reshape(-1)) > OFTEN
    slots = often.cumsum()
    return slots * often, zeros((int(slots[-1]) + 1, cols))


def take_rows(table: Array, indices: Array, out: Array) -> None:
    """Fill `out` with the rows at these indices, which are in C order."""
    rows = table if table.strides[1] == 4 else in_c_order(table)
    _take_rows.launch(count_tasks(out.size, GRAIN), rows, indices, indices.size, out)


def add_rows(terms: Array, indices: Array, table: Array, skipped: int = -1) -> None:
    """Fill each row of `table` with the sum of the rows of `terms` whose index names it."""
    n_tasks = count_tasks(terms.size + table.size, GRAIN)
    room = _room_for_carries(indices, table.shape[1])
    _add_rows.launch(n_tasks, in_c_order(terms), indices, indices.size, skipped, table, *room)


def embedding(weight: Array, indices: Array, *, padding_idx: int | None) -> Result | None:
    size = indices.size * weight.shape[1]
    if weight.dtype != FLOAT32 or size < (1 if settings.forced else settings.SMALL):
        return None
    y, flat = empty((*indices.shape, weight.shape[1])), in_c_order(indices)
    take_rows(weight, flat, y)

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        table = empty(weight.shape)
        add_rows(grad, flat, table, -1 if padding_idx is None else padding_idx)
        return table, None

    return y, backward
