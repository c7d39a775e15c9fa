"""Softmax and log-softmax, a row at a time, so that all passes but the first hit the cache."""

import math
from collections.abc import Sequence

from nnlite_kernels import Array, Op, Result, settings
from nnlite_kernels.cpu import small
from nnlite_kernels.cpu.layout import FLOAT32, gapless, in_c_order, laid_like
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Kernel,
    Vec,
    count_tasks,
    empty_like,
    exp,
    helper,
    kernel,
    lane_max,
    lane_numbers,
    lane_sum,
    load,
    missing,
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
            store(out, j, load(grad, j, count) - exp(load(y, j, count)) * total, count)


def _along(forward: Kernel, reverse: Kernel) -> Op:
    def op(x: Array, *, dim: int) -> Result | None:
        if x.dtype != FLOAT32 or not x.ndim or x.size < (1 if settings.forced else small.SIZE):
            return None
        size = x.shape[dim]
        x = gapless(x) if x.strides[dim] == 4 else in_c_order(x.swapaxes(dim, -1)).swapaxes(dim, -1)
        y, rows, n_tasks = empty_like(x), x.size // size, count_tasks(x.size, EXP_GRAIN)
        forward.launch(n_tasks, x, y, rows, size)

        def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
            out = empty_like(y)
            reverse.launch(n_tasks, laid_like(grad, y), y, out, rows, size)
            return [out]

        return y, backward

    return op


OPS = {
    "softmax": _along(_softmax, _softmax_gradient),
    "log_softmax": _along(_log_softmax, _log_softmax_gradient),
}
