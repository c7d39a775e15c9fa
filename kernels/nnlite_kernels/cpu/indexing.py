"""Picking and placing elements by their positions along one axis.

Every array is seen as three axes: those before that one, itself, and those after it. A list of
slices is then an index that is broadcast along the other two. Whole rows go to the kernels of
`embedding`. In placing, each task owns its cells, so sums need no locks and keep their order.
"""

import math
from typing import NamedTuple

import numpy as np

from nnlite_kernels import AnyOp, Array, Value, settings
from nnlite_kernels.cpu import embedding
from nnlite_kernels.cpu.layout import GRAIN, copy_into, in_c_order, is_large, reshaped
from nnlite_kernels.cpu.runtime import (
    LANES,
    Doubles,
    Floats,
    Ints,
    Longs,
    count_tasks,
    empty,
    helper,
    kernel,
    span,
    zeros,
)
from nnlite_kernels.orders import Shape

#: So few terms for a cell can be summed in float32.
_FEW = 64


class _Values(NamedTuple):
    data: Floats
    outer: int
    size: int
    inner: int
    outer_stride: int
    stride: int
    inner_stride: int


class _Index(NamedTuple):
    data: Longs
    outer: int
    size: int
    inner: int
    outer_stride: int
    stride: int
    inner_stride: int


@helper
def _place(position: int, size: int) -> int:
    return position + size if position < 0 else position


@kernel
def _gather(task: int, n_tasks: int, x: _Values, index: _Index, y: Floats) -> None:
    start, stop = span(task, n_tasks, index.outer * index.size, 1)
    n, first = start // index.size, start % index.size
    while start < stop:
        source, count = x.data + n * x.outer_stride, min(stop - start, index.size - first)
        places = index.data + (n * index.outer_stride + first * index.stride)
        if index.inner == 1:
            for i in range(count):
                y[start + i] = source[_place(places[i * index.stride], x.size) * x.stride]
        else:
            for i in range(count):
                row = y + (start + i) * index.inner
                for j in range(index.inner):
                    place = _place(places[i * index.stride + j * index.inner_stride], x.size)
                    row[j] = source[place * x.stride + j * x.inner_stride]
        start, n, first = start + count, n + 1, 0


@helper
def _share(task: int, n_tasks: int, index: _Index) -> tuple[int, int, int, int]:
    """A task's range of the outer axis, and of the inner one."""
    if index.outer >= n_tasks:
        start, stop = span(task, n_tasks, index.outer, 1)
        return start, stop, 0, index.inner
    left, right = span(task, n_tasks, index.inner, 1)
    return 0, index.outer, left, right


@kernel
def _scatter(
    task: int, n_tasks: int, x: _Values, index: _Index, y: _Values, room: Doubles, each: int
) -> None:
    """Add up in double precision, since one cell may get any number of terms."""
    start, stop, left, right = _share(task, n_tasks, index)
    totals, width = room + task * each, right - left
    for n in range(start, stop):
        for i in range(y.size * width):
            totals[i] = 0
        source = x.data + (n * x.outer_stride + left * x.inner_stride)
        places = index.data + (n * index.outer_stride + left * index.inner_stride)
        target = y.data + (n * y.outer_stride + left)
        if y.inner == width == 1:
            for i in range(index.size):
                totals[_place(places[i * index.stride], y.size)] += source[i * x.stride]
            for i in range(y.size):
                target[i] = totals[i]
            continue
        for i in range(index.size):
            for j in range(width):
                place = _place(places[i * index.stride + j * index.inner_stride], y.size)
                totals[place * width + j] += source[i * x.stride + j * x.inner_stride]
        for i in range(y.size):
            for j in range(width):
                target[i * y.inner + j] = totals[i * width + j]


@kernel
def _last_writers(task: int, n_tasks: int, index: _Index, size: int, writers: Ints) -> None:
    start, stop, left, right = _share(task, n_tasks, index)
    for n in range(start, stop):
        for i in range(index.size):
            places = index.data + (n * index.outer_stride + i * index.stride)
            for j in range(left, right):
                cell = (n * size + places[j * index.inner_stride]) * index.inner + j
                writers[cell] = (n * index.size + i) * index.inner + j


@kernel
def _combine(task: int, n_tasks: int, x: _Values, index: _Index, y: _Values, sign: float) -> None:
    """In place: the largest value that meets a cell if `sign` is 1, the least, or at 0 the sum."""
    start, stop, left, right = _share(task, n_tasks, index)
    for n in range(start, stop):
        for i in range(index.size):
            source = x.data + (n * x.outer_stride + i * x.stride)
            places = index.data + (n * index.outer_stride + i * index.stride)
            for j in range(left, right):
                place = _place(places[j * index.inner_stride], y.size)
                cell, value = n * y.outer_stride + place * y.stride + j, source[j * x.inner_stride]
                old = y.data[cell]
                wins = (sign * value > sign * old) | (value != value)
                y.data[cell] = (value if wins else old) if sign else old + value


@kernel
def _find_maxima(
    task: int, n_tasks: int, x: _Values, down: _Index, across: _Index, y: Longs
) -> None:
    """The first of equal cells wins, and so does the first NaN."""
    start, stop = span(task, n_tasks, x.outer * down.size, 1)
    for line in range(start, stop):
        plane = x.data + line // down.size * x.outer_stride
        rows = down.data + line % down.size * down.inner
        for window in range(across.size):
            columns = across.data + window * across.inner
            best, top = rows[0] * x.inner + columns[0], plane[rows[0] * x.inner + columns[0]]
            for i in range(down.inner):
                for j in range(across.inner):
                    cell = rows[i] * x.inner + columns[j]
                    wins = (top == top) & (not plane[cell] <= top)
                    best, top = cell if wins else best, plane[cell] if wins else top
            y[line * across.size + window] = best


def _three(shape: Shape, dim: int, count: int = 1) -> tuple[int, int, int]:
    """A shape as three axes, of which the middle one joins `count` axes from `dim` on."""
    stop = dim + count
    return math.prod(shape[:dim]), math.prod(shape[dim:stop]), math.prod(shape[stop:])


def _row_numbers(index: Array, size: int) -> Array | None:
    """The rows that an index of three axes picks from one matrix, if it picks them whole."""
    outer, _, inner = index.shape
    if index.strides[2] or inner < LANES // 2:
        return None
    numbers = index[:, :, 0]
    if numbers.min() < 0:
        numbers = numbers % size
    return in_c_order(numbers + size * np.arange(outer)[:, None] if outer > 1 else numbers)


def _pick(x: Array, index: Array, shape: Shape) -> Value:
    y, (outer, size, inner) = empty(shape), x.shape
    if (outer == 1 or x.flags.c_contiguous) and (rows := _row_numbers(index, size)) is not None:
        embedding.take_rows(x.reshape(-1, inner), rows, y)
    else:
        _gather.launch(count_tasks(y.size, GRAIN // 4), x, index, y)
    return y, None


def _add(x: Array, index: Array, shape: Shape) -> Value:
    y, (outer, _, inner) = empty(shape), index.shape
    size = y.size // (outer * inner)
    if (rows := _row_numbers(index, size)) is not None:
        embedding.add_rows(x, rows, y.reshape(-1, inner))
    elif index.shape[1] <= _FEW:
        cells = copy_into(y, np.zeros((), y.dtype)).reshape(outer, size, inner)
        _combine.launch(count_tasks(x.size, GRAIN // 4), x, index, cells, 0)
    else:
        n_tasks = min(count_tasks(x.size + y.size, GRAIN // 4), max(outer, inner))
        each = size * (inner if outer >= n_tasks else -(-inner // n_tasks))
        room = empty((n_tasks * each,), np.dtype(np.float64))
        _scatter.launch(n_tasks, x, index, y.reshape(outer, size, inner), room, each)
    return y, None


def _joined(indices: tuple[Array, ...], dims: Shape, shape: Shape) -> Array | None:
    """One index for neighbouring axes, as if they were one axis."""
    if dims != tuple(range(dims[0], dims[0] + len(dims))):
        return None
    joined = indices[0].astype(np.int64, copy=False)
    for dim, index in zip(dims[1:], indices[1:], strict=True):
        size = shape[dim]  # A negative result counts from the end, as the first index did.
        joined = joined * size + index
        if index.size and index.min() < 0:
            joined += (index < 0) * size
    return joined


def _for_all(index: Array, outer: int, inner: int) -> Array:
    flat = in_c_order(index)
    return np.ndarray((outer, flat.size, inner), flat.dtype, flat.data, 0, (0, flat.itemsize, 0))


def take(x: Array, *indices: Array, dims: Shape) -> Value | None:
    if x.size * indices[0].size < settings.LARGE and not settings.forced:
        return None
    outer, size, inner = _three(x.shape, dims[0], len(dims))
    count = outer * np.broadcast(*indices).size * inner
    if not is_large(x, count) or (index := _joined(indices, dims, x.shape)) is None:
        return None
    try:
        source = x.reshape((outer, size, inner), copy=x.size <= 4 * count and None)
    except ValueError:  # A copy of all would cost more than the picking.
        return None
    shape = (*x.shape[: dims[0]], *index.shape, *x.shape[dims[-1] + 1 :])
    return _pick(source, _for_all(index, outer, inner), shape)


def put(x: Array, *indices: Array, dims: Shape, shape: Shape) -> Value | None:
    if not (x.size and is_large(x, x.size + math.prod(shape))):
        return None
    outer, _, inner = _three(shape, dims[0], len(dims))
    index = _joined(indices, dims, shape)
    if index is None or x.size != outer * index.size * inner:
        return None
    return _add(reshaped(x, (outer, index.size, inner)), _for_all(index, outer, inner), shape)


def _reached(index: Array, shape: Shape, dim: int) -> Shape:
    """The corner of an array that an index along `dim` can reach."""
    return (*index.shape[:dim], shape[dim], *index.shape[dim + 1 :])


def gather(x: Array, index: Array, *, dim: int) -> Value | None:
    if not is_large(x, index.size):
        return None
    x = x[tuple(map(slice, _reached(index, x.shape, dim)))]
    source = reshaped(x, _three(x.shape, dim))
    return _pick(source, reshaped(index, _three(index.shape, dim)), index.shape)


def scatter(x: Array, index: Array, *, dim: int, shape: Shape) -> Value | None:
    if not (x.size and is_large(x, x.size + math.prod(shape))):
        return None
    three, reached = _three(index.shape, dim), _reached(index, shape, dim)
    y, _ = _add(reshaped(x, three), reshaped(index, three), reached)
    if reached == shape:
        return y, None
    whole = zeros(shape)
    copy_into(whole[tuple(map(slice, reached))], y)
    return whole, None


def last_writer(index: Array, *, dim: int, shape: Shape) -> Value | None:
    least = 1 if settings.forced else settings.LARGE
    if not least <= index.size < 2**31 or _reached(index, shape, dim) != shape:
        return None
    writers = empty(shape, np.dtype(np.int32))
    writers.fill(-1)
    three = reshaped(index, _three(index.shape, dim))
    _last_writers.launch(count_tasks(index.size, GRAIN), three, shape[dim], writers)
    return writers, None


def scatter_extreme(x: Array, src: Array, index: Array, *, dim: int, ufunc: str) -> Value | None:
    if not is_large(x, src.size) or _reached(index, x.shape, dim) != x.shape:
        return None
    y, three = copy_into(empty(x.shape), x), _three(index.shape, dim)
    arrays = reshaped(src, three), reshaped(index, three), y.reshape(_three(x.shape, dim))
    _combine.launch(count_tasks(src.size, GRAIN // 4), *arrays, 1 if ufunc == "maximum" else -1)
    return y, None


def places_of_maxima(x: Array, *tables: Array) -> Value | None:
    if not is_large(x) or len(tables) > 2 or any(table.ndim != 2 for table in tables):
        return None
    first = x.ndim - len(tables)
    y = empty((*x.shape[:first], *map(len, tables)), np.dtype(np.int64))
    padded = [np.zeros((1, 1)), *tables][-2:]
    down, across = (np.ascontiguousarray(table, np.int64)[None] for table in padded)
    planes = in_c_order(x).reshape(-1, *(1, *x.shape[first:])[-2:])
    _find_maxima.launch(count_tasks(x.size, GRAIN // 4), planes, down, across, y)
    return y, None


OPS: dict[str, AnyOp] = {
    "gather": gather,
    "last_writer": last_writer,
    "places_of_maxima": places_of_maxima,
    "put": put,
    "scatter": scatter,
    "scatter_extreme": scatter_extreme,
    "take": take,
}
