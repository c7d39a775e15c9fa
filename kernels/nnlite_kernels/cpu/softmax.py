"""Softmax and log-softmax, a row at a time, so that all passes but the first hit the cache.

Along a short axis that is not the fastest in memory, each lane works on a softmax of its own.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnlite_kernels import Array, Op, Result, settings
from nnlite_kernels.cpu.layout import FLOAT32, gapless, in_c_order, laid_like
from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    LANES,
    PAGE,
    Floats,
    Kernel,
    Vec,
    ceil_div,
    count_tasks,
    empty_like,
    exp,
    helper,
    kernel,
    lane_max,
    lane_numbers,
    lane_sum,
    load,
    maximum,
    missing,
    prefetch,
    prefetch_to_write,
    scratch,
    span,
    splat,
    store,
    stream,
    where,
)

#: Long sums move to double precision after this many terms.
CHUNK = 64 * LANES
#: Exponentials that are worth a thread.
EXP_GRAIN = 1 << 12
#: A slow axis longer than this is transposed to be the fastest.
LONGEST_ACROSS = 128


@helper
def load_logits(x: Floats, index: int, count: int) -> Vec:
    """`load`, but with −∞ in the lanes past the end, which then weigh nothing."""
    return where(lane_numbers() < min(count, LANES), stream(x, index, count), -math.inf)


@helper
def row_max(x: Floats, size: int) -> float:
    """The largest of `size` numbers. A NaN may be passed over, but then shows in `sum_powers`."""
    top = splat(-math.inf)
    for j in range(0, size, LANES):
        values = load_logits(x, j, size - j)
        top = where(values > top, values, top)
    return lane_max(top)


@helper
def sum_powers(x: Floats, size: int, shift: float, powers: Floats) -> float:
    """Σ exp(x − shift). The terms go to `powers`, if that is given."""
    total = 0.0
    for start in range(0, size, CHUNK):
        part = splat(0.0)
        for j in range(start, min(start + CHUNK, size), LANES):
            terms = exp(load_logits(x, j, size - j) - shift)
            part += terms
            if powers:
                prefetch_to_write(powers, j + PAGE)
                store(powers, j, terms, size - j)
        total += lane_sum(part)
    return total


@helper
def scale_row(x: Floats, size: int, factor: float) -> None:
    for j in range(0, size, LANES):
        store(x, j, load(x, j, size - j) * factor, size - j)


@helper
def row_dot(a: Floats, b: Floats, size: int) -> float:
    """Σ a·b, or Σ a if `b` is not given."""
    total = 0.0
    for start in range(0, size, CHUNK):
        part = splat(0.0)
        for j in range(start, min(start + CHUNK, size), LANES):
            terms = stream(a, j, size - j)
            part += terms * stream(b, j, size - j) if b else terms
        total += lane_sum(part)
    return total


@helper
def softmax_row_gradient(grad: Floats, y: Floats, out: Floats, size: int) -> None:
    """The gradient of a softmax's input, from its result `y`. `out` may be `grad`."""
    mean = row_dot(grad, y, size)
    for j in range(0, size, LANES):
        store(out, j, load(y, j, size - j) * (load(grad, j, size - j) - mean), size - j)


@kernel
def _softmax(task: int, n_tasks: int, x: Floats, y: Floats, rows: int, size: int) -> None:
    start, stop = span(task, n_tasks, rows, 1)
    for at in range(start * size, stop * size, size):
        scale_row(y + at, size, 1 / sum_powers(x + at, size, row_max(x + at, size), y + at))


@kernel
def _softmax_gradient(
    task: int, n_tasks: int, grad: Floats, y: Floats, out: Floats, rows: int, size: int
) -> None:
    start, stop = span(task, n_tasks, rows, 1)
    for at in range(start * size, stop * size, size):
        softmax_row_gradient(grad + at, y + at, out + at, size)


@kernel
def _log_softmax(task: int, n_tasks: int, x: Floats, y: Floats, rows: int, size: int) -> None:
    start, stop = span(task, n_tasks, rows, 1)
    for at in range(start * size, stop * size, size):
        top = row_max(x + at, size)
        log_total = math.log(sum_powers(x + at, size, top, missing(Floats)))
        for j in range(0, size, LANES):
            prefetch_to_write(y, at + j + PAGE)
            store(y, at + j, load(x, at + j, size - j) - top - log_total, size - j)


@kernel
def _log_softmax_gradient(
    task: int, n_tasks: int, grad: Floats, y: Floats, out: Floats, rows: int, size: int
) -> None:
    start, stop = span(task, n_tasks, rows, 1)
    for at in range(start * size, stop * size, size):
        total = row_dot(grad + at, missing(Floats), size)
        for j in range(at, at + size, LANES):
            count = at + size - j
            prefetch_to_write(out, j + PAGE)
            store(out, j, load(grad, j, count) - exp(stream(y, j, count)) * total, count)


class _Shape(NamedTuple):
    """An array in memory order: the axes before the softmax's, that one, and those after it."""

    outer: int
    size: int
    inner: int


@helper
def _columns(shape: _Shape, unit: int) -> tuple[int, int, int]:
    """Where the nth vector of side-by-side softmaxes starts and stops, and its lanes."""
    vectors = ceil_div(shape.inner, LANES)
    col = unit % vectors * LANES
    first = unit // vectors * shape.size * shape.inner + col
    return first, first + shape.size * shape.inner, shape.inner - col


@kernel
def _across(task: int, n_tasks: int, x: Floats, y: Floats, shape: _Shape, log: bool) -> None:
    start, stop = span(task, n_tasks, shape.outer * ceil_div(shape.inner, LANES), 1)
    for unit in range(start, stop):
        first, last, lanes = _columns(shape, unit)
        top, total = splat(-math.inf), splat(0.0)
        for i in range(first, last, shape.inner):
            prefetch(x, i + 4 * CACHE_LINE)
            prefetch_to_write(y, i + 4 * CACHE_LINE)
            top = maximum(top, load(x, i, lanes))
        for i in range(first, last, shape.inner):
            powers = exp(load(x, i, lanes) - top)
            total += powers
            store(y, i, powers, lanes)
        amount = _log(total) if log else 1 / total
        for i in range(first, last, shape.inner):
            store(
                y, i, load(x, i, lanes) - top - amount if log else load(y, i, lanes) * amount, lanes
            )


@helper
def _log(x: Vec) -> Vec:
    lanes = scratch(Floats, LANES)
    store(lanes, 0, x)
    for lane in range(LANES):
        lanes[lane] = math.log(lanes[lane])
    return load(lanes, 0)


@kernel
def _across_gradient(
    task: int, n_tasks: int, grad: Floats, y: Floats, out: Floats, shape: _Shape, log: bool
) -> None:
    start, stop = span(task, n_tasks, shape.outer * ceil_div(shape.inner, LANES), 1)
    for unit in range(start, stop):
        first, last, lanes = _columns(shape, unit)
        total = splat(0.0)
        for i in range(first, last, shape.inner):
            prefetch(grad, i + 4 * CACHE_LINE)
            prefetch(y, i + 4 * CACHE_LINE)
            prefetch_to_write(out, i + 4 * CACHE_LINE)
            total += load(grad, i, lanes) if log else load(grad, i, lanes) * load(y, i, lanes)
        for i in range(first, last, shape.inner):
            g, value = load(grad, i, lanes), load(y, i, lanes)
            store(out, i, g - exp(value) * total if log else value * (g - total), lanes)


def _op(log: bool, by_rows: tuple[Kernel, Kernel]) -> Op:
    def op(x: Array, *, dim: int) -> Result | None:
        if x.dtype != FLOAT32 or not x.ndim or x.size < (1 if settings.forced else settings.SMALL):
            return None
        x, size = gapless(x), x.shape[dim]
        inner = x.strides[dim] // 4 if size > 1 else 1
        sizes: tuple[object, ...]
        if inner >= LANES // 2 and size <= LONGEST_ACROSS:
            forward, reverse = _across, _across_gradient
            sizes = ((x.size // size // inner, size, inner), log)
        else:
            (forward, reverse), sizes = by_rows, (x.size // size, size)
            if inner > 1:
                x = in_c_order(x.swapaxes(dim, -1)).swapaxes(dim, -1)
        y, n_tasks = empty_like(x), count_tasks(x.size, EXP_GRAIN)
        forward.launch(n_tasks, x, y, *sizes)

        def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
            out = empty_like(y)
            reverse.launch(n_tasks, laid_like(grad, y), y, out, *sizes)
            return [out]

        return y, backward

    return op


OPS = {
    "softmax": _op(False, (_softmax, _softmax_gradient)),
    "log_softmax": _op(True, (_log_softmax, _log_softmax_gradient)),
}
