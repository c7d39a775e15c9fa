"""Attention, a block of queries at a time, so that the scores never leave the cache.

The weights are not kept either: the backward pass works them out again, which makes memory linear
in the sequence's length. Under a causal mask, the keys after a block's last query are skipped.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.blocks import Stack, block, copy, flipped, matrix_at
from nnlite_kernels.cpu.dropout import Draw, draw, factors
from nnlite_kernels.cpu.layout import FLOAT32, in_c_order
from nnlite_kernels.cpu.products import PRODUCT_GRAIN
from nnlite_kernels.cpu.products.dense import multiply
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Kernel,
    Matrix,
    ceil_div,
    count_tasks,
    empty,
    helper,
    kernel,
    lane_numbers,
    load,
    missing,
    round_up,
    routine,
    span,
    store,
    where,
    zeros,
)
from nnlite_kernels.cpu.softmax import row_dot, row_max, scale_row, softmax_row_gradient, sum_powers

QUERIES = 96  # in a block


class _Problem(NamedTuple):
    """The operands. Each head's blocks of queries are dealt out in turn to `pieces` tasks."""

    q: Stack
    k: Stack
    v: Stack
    mask: Stack  # added to the scores; it has no rows if there is none
    boolean: bool  # whether −∞ in the mask hides a score, even a NaN
    scale: float
    causal: bool
    skips: bool
    dropout: Draw
    pieces: int


@helper
def _weigh(p: _Problem, head: int, first: int, room: Floats, stride: int) -> Matrix:
    """The weights of the block of queries from `first` on, before dropout, written in `room`."""
    q, k = block(matrix_at(p.q, head), first, QUERIES, 0, p.q.cols), matrix_at(p.k, head)
    keys = min(first + q.rows, k.rows) if p.skips else k.rows
    weights, mask = Matrix(room, q.rows, keys, stride, 1), matrix_at(p.mask, head)
    multiply(q, flipped(block(k, 0, keys, 0, k.cols)), weights, missing(Floats), 0)
    for i in range(q.rows):
        row, seen = room + i * stride, min(first + i + 1, keys) if p.causal else keys
        for j in range(0, keys, LANES):
            scores = load(row, j) * p.scale
            if mask.rows:
                added = load(mask.data, (first + i) * mask.row_stride + j, keys - j)
                scores = where(added == 0, scores, added) if p.boolean else scores + added
            store(row, j, where(lane_numbers() + j < seen, scores, -math.inf))
        top = row_max(row, keys)
        total = sum_powers(row, keys, 0 if top == -math.inf else top, row)
        scale_row(row, keys, 1 / total if total else 0)  # a query that sees nothing weighs nothing
    return weights


@helper
def _drop(p: _Problem, head: int, first: int, weights: Matrix) -> None:
    for i in range(weights.rows if p.dropout.threshold else 0):
        row, index = weights.data + i * weights.row_stride, (head * p.q.rows + first + i) * p.k.rows
        for j in range(0, weights.cols, LANES):
            store(row, j, load(row, j) * factors(lane_numbers() + (index + j), p.dropout))


@kernel
def _attend(task: int, n_tasks: int, p: _Problem, rooms: Stack, y: Stack) -> None:
    start, stop = span(task, n_tasks, y.outer * y.inner * p.pieces, 1)
    room = matrix_at(rooms, 2 * task)
    for unit in range(start, stop):
        head = unit // p.pieces
        for first in range(unit % p.pieces * QUERIES, y.rows, p.pieces * QUERIES):
            weights = _weigh(p, head, first, room.data, room.row_stride)
            _drop(p, head, first, weights)
            out = block(matrix_at(y, head), first, QUERIES, 0, y.cols)
            v = block(matrix_at(p.v, head), 0, weights.cols, 0, y.cols)
            multiply(weights, v, out, missing(Floats), 0)


@routine
def _hide(p: _Problem, head: int, query: int, weights: Floats, slopes: Floats, keys: int) -> None:
    """Hidden scores have no gradient, though a weight of 0 times a NaN has given them one."""
    mask, blind = matrix_at(p.mask, head), row_dot(weights, missing(Floats), keys) == 0
    for j in range(keys):
        masked = p.boolean and mask.data[query * mask.row_stride + j] != 0
        if blind or masked or (p.causal and j > query):
            slopes[j] = 0


class _Gradients(NamedTuple):
    """Each piece has its own share of `k` and `v`, which starts at 0. `mask` may have no rows."""

    y: Stack
    q: Stack
    k: Stack
    v: Stack
    mask: Stack


@kernel
def _attend_backward(task: int, n_tasks: int, p: _Problem, rooms: Stack, d: _Gradients) -> None:
    heads, stride = p.q.outer * p.q.inner, rooms.row_stride
    start, stop = span(task, n_tasks, heads * p.pieces, 1)
    for unit in range(start, stop):
        head, piece = unit // p.pieces, unit % p.pieces
        for first in range(piece * QUERIES, p.q.rows, p.pieces * QUERIES):
            weights = _weigh(p, head, first, matrix_at(rooms, 2 * task).data, stride)
            rows, keys = weights.rows, weights.cols
            dy = _rows(d.y, head, first, rows)
            q = _rows(p.q, head, first, rows)
            dq = _rows(d.q, head, first, rows)
            k, v = _rows(p.k, head, 0, keys), _rows(p.v, head, 0, keys)
            dk = _rows(d.k, piece * heads + head, 0, keys)
            dv = _rows(d.v, piece * heads + head, 0, keys)

            slopes = Matrix(matrix_at(rooms, 2 * task + 1).data, rows, keys, stride, 1)
            multiply(dy, flipped(v), slopes, missing(Floats), 0)
            _drop(p, head, first, slopes)
            for i in range(rows):
                row = slopes.data + i * stride
                softmax_row_gradient(row, weights.data + i * stride, row, keys)
                if not math.isfinite(row[0]):  # one such slope spoils the row's mean, and so all
                    _hide(p, head, first + i, weights.data + i * stride, row, keys)
                if d.mask.rows:
                    copy(
                        block(slopes, i, 1, 0, keys),
                        _rows(d.mask, head, first + i, 1).data,
                        0,
                        keys,
                    )
                scale_row(row, keys, p.scale)
            _drop(p, head, first, weights)
            multiply(slopes, k, dq, missing(Floats), 0)
            multiply(flipped(slopes), q, dk, dk.data, dk.row_stride)
            multiply(flipped(weights), dy, dv, dv.data, dv.row_stride)


@helper
def _rows(stack: Stack, index: int, first: int, count: int) -> Matrix:
    return block(matrix_at(stack, index), first, count, 0, stack.cols)


_NO_MASK = np.empty((1, 1, 0, 0), FLOAT32)


def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    *,
    causal: bool,
    scale: float,
    p: float,
    key: tuple[int, int] | None,
) -> Result | None:
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    scores = batch * heads * queries * keys
    if q.dtype != FLOAT32 or not (q.size and v.size):
        return None
    if max(scores, q.size, v.size) < settings.SMALL and not settings.forced:
        return None
    n_tasks = count_tasks(scores * (q.shape[3] + v.shape[3] + 64), PRODUCT_GRAIN)
    pieces = min(n_tasks // math.gcd(n_tasks, batch * heads), ceil_div(queries, QUERIES))
    pieces = 1 if batch * heads >= 8 * n_tasks else pieces
    dropout = Draw(0, 0, 0, 1) if key is None else draw(p, key)
    added = _NO_MASK if mask is None else _additive(mask)
    boolean = mask is not None and mask.dtype != FLOAT32

    def launch(which: Kernel, factors: Sequence[Array], results: object) -> None:
        # Skipping a key leaves out products with 0, which only finite numbers allow.
        skips = causal and queries > QUERIES and all(map(_is_finite, factors))
        rooms = empty((n_tasks, 2, min(queries, QUERIES), round_up(keys, LANES)))
        problem = q, k, v, added, boolean, scale, causal, skips, dropout, pieces
        which.launch(n_tasks, problem, rooms, results)

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        dq, dk, dv = _like(q, q.shape), *(_like(x, (pieces * batch, *x.shape[1:])) for x in (k, v))
        dk.fill(0)
        dv.fill(0)
        dmask = zeros((batch, heads, queries, keys)) if needs[3] else _NO_MASK
        launch(_attend_backward, (q, k, v, grad), (grad, dq, dk, dv, dmask))
        if pieces > 1:
            with np.errstate(all="ignore"):
                dk, dv = (x.reshape(pieces, batch, *x.shape[1:]).sum(0) for x in (dk, dv))
        return [x if need else None for x, need in zip((dq, dk, dv, dmask), needs, strict=True)]

    y = _like(q, (batch, heads, queries, v.shape[3]))
    launch(_attend, (v,), y)
    return y, backward


def _like(model: Array, shape: Sequence[int]) -> Array:
    """A new array whose heads lie side by side if `model`'s do, so that joining them is free."""
    if model.strides[1] >= model.strides[2]:
        return empty(shape)
    return empty((shape[0], shape[2], shape[1], shape[3])).swapaxes(1, 2)


def _additive(mask: Array) -> Array:
    """A mask as numbers to add, in contiguous rows, with its repeats left as repeats."""
    distinct = mask[tuple(slice(None if stride else 1) for stride in mask.strides[:3])]
    if mask.dtype != FLOAT32:
        distinct = np.where(distinct, np.float32(0), np.float32(-np.inf))
    return np.broadcast_to(in_c_order(distinct), mask.shape)


@np.errstate(all="ignore")
def _is_finite(x: Array) -> bool:
    return math.isfinite(x.sum())
