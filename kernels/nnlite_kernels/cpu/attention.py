"""Attention, a block of queries at a time, so that the scores never leave the cache.

The weights are not kept either: the backward pass works them out again, which makes memory linear
in the sequence's length. A head's keys and values are packed once for all its blocks, and a block
skips the keys before the first and after the last that its queries may see.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.blocks import Stack, block, flipped, matrix_at
from nnlite_kernels.cpu.dropout import Draw, draw, factors
from nnlite_kernels.cpu.elementwise import Loop
from nnlite_kernels.cpu.layout import FLOAT32, in_c_order
from nnlite_kernels.cpu.products import LONGEST_SUM, PRODUCT_GRAIN, thin
from nnlite_kernels.cpu.products.dense import WIDTH, multiply_packed, packed
from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    LANES,
    Floats,
    Kernel,
    Matrix,
    Vec,
    any_lane,
    ceil_div,
    count_tasks,
    empty,
    exp,
    helper,
    kernel,
    lane_max,
    lane_numbers,
    lane_sum,
    load,
    missing,
    round_up,
    routine,
    span,
    splat,
    store,
    where,
    zeros,
)
from nnlite_kernels.cpu.softmax import CHUNK
from nnlite_kernels.expressions import MASK, trace


class _Problem(NamedTuple):
    """The operands. Each head's blocks of `height` queries are dealt in turn to `pieces` tasks."""

    q: Stack
    k: Stack
    v: Stack
    mask: Stack  # added to the scores; it has no rows if there is none
    boolean: bool  # whether −∞ in the mask hides a score, even a NaN
    scale: float
    causal: bool
    dropout: Draw
    height: int
    pieces: int


class _Block(NamedTuple):
    """Some queries of a head, and the keys that they look at, which start at a panel's edge."""

    head: int
    query: int
    rows: int
    first: int
    last: int


@routine
def _is_finite(m: Matrix) -> bool:
    """Skipping a key leaves out products with 0, which only finite numbers allow."""
    found = splat(0)
    for i in range(m.rows):
        for j in range(0, m.cols, LANES):
            found |= where(abs(load(m.data, i * m.row_stride + j, m.cols - j)) < math.inf, 0, 1)
    return not any_lane(found != 0)


@routine
def _is_hidden(mask: Matrix, key: int) -> bool:
    """Whether no row of `mask` lets through any of a vector of keys."""
    for i in range(mask.rows if mask.row_stride else 1):
        shown = load(mask.data, i * mask.row_stride + key, mask.cols - key) != -math.inf
        if any_lane(shown & (lane_numbers() + key < mask.cols)):
            return False
    return True


@helper
def _block_at(p: _Problem, head: int, query: int, skips: bool) -> _Block:
    rows, first, last = min(p.height, p.q.rows - query), 0, p.k.rows
    if skips and p.causal:
        last = min(round_up(query + rows, LANES), last)
    if skips and p.mask.rows:
        mask = _rows(p.mask, head, query, rows)
        while last > LANES and _is_hidden(mask, round_up(last, LANES) - LANES):
            last = round_up(last, LANES) - LANES
        while first + LANES < last and _is_hidden(mask, first):
            first += LANES
    return _Block(head, query, rows, first - first % WIDTH, last)


@helper
def _rows(stack: Stack, index: int, first: int, count: int) -> Matrix:
    return block(matrix_at(stack, index), first, count, 0, stack.cols)


@helper
def _seen(m: Matrix, b: _Block) -> Matrix:
    """The columns of `m` that belong to the block's keys, up to a whole vector if it has them."""
    return block(m, 0, m.rows, b.first, round_up(b.last, LANES) - b.first)


@helper
def _table(room: Floats, rows: int, keys: int) -> Matrix:
    """Room for a number for each query and key, in rows of whole vectors."""
    return Matrix(room, rows, round_up(keys, LANES), round_up(keys, LANES) + CACHE_LINE, 1)


@helper
def _masked(p: _Problem, mask: Matrix, query: int, j: int, x: Vec, hidden: float) -> Vec:
    """`x` for the keys from `j` on, with `hidden` for those that the query may not look at."""
    x = where(lane_numbers() + j < (min(query + 1, p.k.rows) if p.causal else p.k.rows), x, hidden)
    if p.boolean:
        x = where(load(mask.data, query * mask.row_stride + j, p.k.rows - j) == 0, x, hidden)
    return x


@routine
def _weigh(p: _Problem, b: _Block, table: Matrix) -> None:
    """Turn the products of queries and keys into their weights before dropout."""
    mask = matrix_at(p.mask, b.head)
    for i in range(b.rows):
        row, query, tops = table.data + i * table.row_stride, b.query + i, splat(-math.inf)
        for j in range(b.first, b.last, LANES):
            scores = load(row, j) * p.scale
            if mask.rows:
                scores += load(mask.data, query * mask.row_stride + j, p.k.rows - j)
            scores = _masked(p, mask, query, j, scores, -math.inf)
            tops = where(scores > tops, scores, tops)
            store(row, j, scores)
        row[table.cols] = lane_max(tops)
    for i in range(b.rows):
        row, total = table.data + i * table.row_stride, 0.0
        top = 0 if row[table.cols] == -math.inf else row[table.cols]
        for edge in range(b.first - b.first % CHUNK, b.last, CHUNK):
            part = splat(0.0)
            for j in range(max(edge, b.first), min(edge + CHUNK, b.last), LANES):
                powers = exp(load(row, j) - top)
                part += powers
                store(row, j, powers)
            total += lane_sum(part)
        row[table.cols] = 1 / total if total else 0  # a query that sees nothing weighs nothing
    for i in range(b.rows):
        row = table.data + i * table.row_stride
        factor = row[table.cols]
        for j in range(b.first, b.last, LANES):
            store(row, j, load(row, j) * factor)


@routine
def _drop(p: _Problem, b: _Block, table: Matrix) -> None:
    for i in range(b.rows if p.dropout.threshold else 0):
        row, index = table.data + i * table.row_stride, (b.head * p.q.rows + b.query + i) * p.k.rows
        for j in range(b.first, b.last, LANES):
            store(row, j, load(row, j) * factors(lane_numbers() + (index + j), p.dropout))


@helper
def _panel_room(m: Matrix) -> int:
    """The numbers that `m` or its transpose takes once it is packed."""
    return round_up(m.rows, WIDTH) * round_up(m.cols, WIDTH)


@kernel
def _attend(task: int, n_tasks: int, p: _Problem, rooms: Matrix, y: Stack) -> None:
    start, stop = span(task, n_tasks, y.outer * y.inner * p.pieces, 1)
    room = rooms.data + task * rooms.row_stride
    for unit in range(start, stop):
        head = unit // p.pieces
        q, k, v = matrix_at(p.q, head), matrix_at(p.k, head), matrix_at(p.v, head)
        keys, values = packed(flipped(k), room), packed(v, room + _panel_room(k))
        skips = (p.causal or p.mask.rows > 0) and _is_finite(v)
        if p.mask.rows and not p.boolean:
            skips = skips and _is_finite(q) and _is_finite(k)
        for query in range(unit % p.pieces * p.height, y.rows, p.pieces * p.height):
            b = _block_at(p, head, query, skips)
            weights = _table(values.data + _panel_room(v), b.rows, k.rows)
            queries, out = _rows(p.q, head, query, b.rows), _rows(y, head, query, b.rows)
            multiply_packed(queries, _seen(keys, b), _seen(weights, b), 0, k.cols, False)
            _weigh(p, b, weights)
            _drop(p, b, weights)
            multiply_packed(weights, values, out, b.first, b.last, False)


@kernel
def _attend_few(task: int, n_tasks: int, p: _Problem, rooms: Matrix, y: Stack) -> None:
    """For a few queries, as in decoding: the keys and values are read once, where they lie."""
    start, stop = span(task, n_tasks, y.outer * y.inner, 1)
    table = _table(rooms.data + task * rooms.row_stride, y.rows, p.k.rows)
    weights = block(table, 0, y.rows, 0, p.k.rows)
    for head in range(start, stop):
        b = _Block(head, 0, y.rows, 0, p.k.rows)
        thin.dots(matrix_at(p.q, head), flipped(matrix_at(p.k, head)), weights, missing(Floats))
        _weigh(p, b, table)
        _drop(p, b, table)
        thin.sums(weights, matrix_at(p.v, head), matrix_at(y, head), missing(Floats))


class _Gradients(NamedTuple):
    """Each piece has its own share of `k` and `v`. `mask` may have no rows."""

    y: Stack
    q: Stack
    k: Stack
    v: Stack
    mask: Stack


@routine
def _through_softmax(p: _Problem, b: _Block, weights: Matrix, slopes: Matrix, out: Matrix) -> None:
    """Turn the weights' gradients into the products'. The scores' go to `out`, if it has rows."""
    mask = matrix_at(p.mask, b.head)
    for i in range(b.rows):
        row, y = slopes.data + i * slopes.row_stride, weights.data + i * weights.row_stride
        mean = 0.0
        for edge in range(b.first - b.first % CHUNK, b.last, CHUNK):
            part = splat(0.0)
            for j in range(max(edge, b.first), min(edge + CHUNK, b.last), LANES):
                part += load(row, j, b.last - j) * load(y, j, b.last - j)
            mean += lane_sum(part)
        row[slopes.cols] = mean
    for i in range(b.rows):
        row, y = slopes.data + i * slopes.row_stride, weights.data + i * weights.row_stride
        mean, blind = row[slopes.cols], y[weights.cols] == 0
        spoiled = not math.isfinite(mean)
        for j in range(b.first, b.last, LANES):
            slope = load(y, j) * (load(row, j) - mean)
            if spoiled:  # hidden scores have no gradient, though 0 times a NaN has given them one
                slope = splat(0.0) if blind else _masked(p, mask, b.query + i, j, slope, 0.0)
            if out.rows:
                store(out.data, (b.query + i) * out.row_stride + j, slope, b.last - j)
            store(row, j, slope * p.scale)


@routine
def _clear(m: Matrix) -> None:
    for i in range(m.rows):
        for j in range(0, m.cols, LANES):
            store(m.data, i * m.row_stride + j, splat(0.0), m.cols - j)


@helper
def _add_for_keys(table: Matrix, b: _Block, factor: Matrix, room: Floats, total: Matrix) -> None:
    """total += tableᵀ·factor, for the block's keys."""
    count = b.last - b.first
    left, out = block(table, 0, b.rows, b.first, count), block(total, b.first, count, 0, total.cols)
    multiply_packed(flipped(left), packed(factor, room), out, 0, b.rows, True)


@kernel
def _attend_backward(task: int, n_tasks: int, p: _Problem, rooms: Matrix, d: _Gradients) -> None:
    heads, room = p.q.outer * p.q.inner, rooms.data + task * rooms.row_stride
    start, stop = span(task, n_tasks, heads * p.pieces, 1)
    for unit in range(start, stop):
        head, piece = unit // p.pieces, unit % p.pieces
        k, v = matrix_at(p.k, head), matrix_at(p.v, head)
        dk, dv = matrix_at(d.k, piece * heads + head), matrix_at(d.v, piece * heads + head)
        keys, plain_keys = packed(flipped(k), room), packed(k, room + _panel_room(k))
        values = packed(flipped(v), room + 2 * _panel_room(k))
        skips = (p.causal or p.mask.rows > 0) and _is_finite(k) and _is_finite(v)
        skips = skips and _is_finite(matrix_at(p.q, head)) and _is_finite(matrix_at(d.y, head))
        _clear(dk)
        _clear(dv)
        for query in range(piece * p.height, p.q.rows, p.pieces * p.height):
            b = _block_at(p, head, query, skips)
            weights = _table(values.data + _panel_room(v), b.rows, k.rows)
            slopes = _table(weights.data + b.rows * weights.row_stride, b.rows, k.rows)
            spare = slopes.data + b.rows * slopes.row_stride
            q, dy = _rows(p.q, head, query, b.rows), _rows(d.y, head, query, b.rows)
            multiply_packed(q, _seen(keys, b), _seen(weights, b), 0, k.cols, False)
            multiply_packed(dy, _seen(values, b), _seen(slopes, b), 0, v.cols, False)
            _weigh(p, b, weights)
            _drop(p, b, slopes)
            _through_softmax(p, b, weights, slopes, matrix_at(d.mask, head))
            _drop(p, b, weights)
            dq = _rows(d.q, head, query, b.rows)
            multiply_packed(slopes, plain_keys, dq, b.first, b.last, False)
            _add_for_keys(slopes, b, q, spare, dk)
            _add_for_keys(weights, b, dy, spare, dv)


_HIDING = Loop(*trace(lambda shown: [np.where(shown, 0, -math.inf)], [MASK]))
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
    q, k, v = _in_rows(q), _in_rows(k), _in_rows(v)
    work = batch * heads * (queries + 8) * keys * (q.shape[3] + v.shape[3] + 64)
    n_tasks = count_tasks(work, PRODUCT_GRAIN)
    # Short blocks skip more of a mask's triangle, and tall ones make better products.
    height = min(queries, 24 if (causal or mask is not None) and keys <= 512 else 96)
    pieces = min(n_tasks // math.gcd(n_tasks, batch * heads), ceil_div(queries, height))
    pieces = 1 if batch * heads >= 8 * n_tasks else pieces
    dropout = Draw(0, 0, 0, 1) if key is None else draw(p, key)
    boolean = mask is not None and mask.dtype != FLOAT32
    table, width = height * (round_up(keys, LANES) + CACHE_LINE), max(q.shape[3], v.shape[3])
    panels = round_up(keys, WIDTH) * round_up(width, WIDTH)

    def launch(which: Kernel, room: int, results: object) -> None:
        added = _NO_MASK if mask is None else _additive(mask)
        problem = q, k, v, added, boolean, scale, causal, dropout, height, pieces
        which.launch(n_tasks, problem, empty((n_tasks, round_up(room, CACHE_LINE))), results)

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        dq, dk, dv = _like(q, q.shape), *(_like(x, (pieces * batch, *x.shape[1:])) for x in (k, v))
        dmask = zeros((batch, heads, queries, keys)) if needs[3] else _NO_MASK
        room = 3 * panels + 2 * table + height * round_up(width, WIDTH)
        launch(_attend_backward, room, (_in_rows(grad), dq, dk, dv, dmask))
        if pieces > 1:
            with np.errstate(all="ignore"):
                dk, dv = (x.reshape(pieces, batch, *x.shape[1:]).sum(0) for x in (dk, dv))
        return [x if need else None for x, need in zip((dq, dk, dv, dmask), needs, strict=True)]

    y = _like(q, (batch, heads, queries, v.shape[3]))
    if queries <= thin.MOST_ROWS and keys <= LONGEST_SUM:
        launch(_attend_few, table, y)
    else:
        launch(_attend, 2 * panels + table, y)
    return y, backward


def _in_rows(x: Array) -> Array:
    """`x`, or a copy of it if its rows are not contiguous."""
    return x if x.strides[3] == 4 else in_c_order(x)


def _like(model: Array, shape: Sequence[int]) -> Array:
    """A new array whose heads lie side by side if `model`'s do, so that joining them is free."""
    if model.strides[1] >= model.strides[2]:
        return empty(shape)
    return empty((shape[0], shape[2], shape[1], shape[3])).swapaxes(1, 2)


def _additive(mask: Array) -> Array:
    """A mask as numbers to add, in contiguous rows, with its repeats left as repeats."""
    distinct = mask[tuple(slice(None if stride else 1) for stride in mask.strides[:3])]
    if mask.dtype != FLOAT32:
        distinct = _HIDING(distinct)[0]
    return np.broadcast_to(in_c_order(distinct), mask.shape)
