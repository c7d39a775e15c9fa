"""Layer norm and RMS norm, a row at a time: all passes but the first find it in the cache.

A row keeps three numbers for the backward pass: a float32 near its mean, the mean's offset from
that, and 1 / σ. The weight's and the bias's gradients are summed as the rows go by. RMS norm is the
same with the mean taken as 0.
"""

import math
from collections.abc import Sequence

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.images.geometry import fill_zeros
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, in_c_order
from nnlite_kernels.cpu.linear import column_sums
from nnlite_kernels.cpu.runtime import (
    LANES,
    PAGE,
    Floats,
    Matrix,
    Vec,
    ceil_div,
    count_tasks,
    empty,
    helper,
    kernel,
    lane_numbers,
    lane_sum,
    load,
    missing,
    prefetch_to_write,
    round_up,
    span,
    splat,
    store,
    stream,
    where,
)

#: The most columns, and the most rows, that one float32 sum runs over.
RUN, PART = 256 * LANES, 512


@helper
def _means(
    x: Floats, size: int, centre: float, grad: Floats, weight: Floats
) -> tuple[float, float]:
    """The means of u and of u·(x − centre), where u is grad·weight or else x − centre."""
    plain, weighted = 0.0, 0.0
    for start in range(0, size, RUN):
        first, second = splat(0.0), splat(0.0)
        for j in range(start, min(start + RUN, size), LANES):
            count = min(size - j, LANES)
            u = gap = where(lane_numbers() < count, stream(x, j, count) - centre, 0.0)
            if grad:
                u = stream(grad, j, count) * load(weight, j, count)
            first, second = first + u, second + u * gap
        plain, weighted = plain + lane_sum(first), weighted + lane_sum(second)
    return plain * (1 / size), weighted * (1 / size)


@helper
def _normal(x: Vec, note: Floats) -> Vec:
    normal: Vec = (x - note[0] - note[1]) * note[2]
    return normal


@kernel
def _layer_norm(
    task: int,
    n_tasks: int,
    x: Matrix,
    weight: Floats,
    bias: Floats,
    eps: float,
    centres: bool,
    y: Floats,
    notes: Floats,
) -> None:
    size, none = x.cols, missing(Floats)
    start, stop = span(task, n_tasks, x.rows, 1)
    for i in range(start, stop):
        row, note = x.data + i * size, notes + 3 * i
        note[0] = _means(row, size, 0.0, none, none)[0] if centres else 0
        offset, square = _means(row, size, note[0], none, none)
        offset = offset if centres else 0
        if offset * offset > 0.8 * square:  # the first mean was off by more than the row varies
            note[0] += offset
            offset, square = _means(row, size, note[0], none, none)
        note[1], note[2] = offset, 1 / math.sqrt(abs(square - offset * offset) + eps)
        for j in range(0, size, LANES):
            value = _normal(load(row, j, size - j), note) * load(weight, j, size - j)
            if bias:
                value += load(bias, j, size - j)
            prefetch_to_write(y, i * size + j + PAGE)
            store(y, i * size + j, value, size - j)


@kernel
def _layer_norm_gradient(
    task: int,
    n_tasks: int,
    x: Matrix,
    weight: Floats,
    centres: bool,
    notes: Floats,
    grad: Floats,
    out: Floats,
    sums: Floats,
    parts: int,
) -> None:
    size, stride = x.cols, round_up(x.cols, LANES)
    first_part, last_part = span(task, n_tasks, parts, 1)
    for part in range(first_part, last_part):
        start, stop = span(part, parts, x.rows, 1)
        totals = sums + 2 * part * stride
        fill_zeros(totals, 2 * stride)
        for i in range(start, stop):
            row, above, note = x.data + i * size, grad + i * size, notes + 3 * i
            mean, moment = _means(row, size, note[0], above, weight)
            mean = mean if centres else 0
            slope = (moment - note[1] * mean) * note[2]
            for j in range(0, size, LANES):
                normal, g = _normal(load(row, j, size - j), note), load(above, j, size - j)
                value = (g * load(weight, j, size - j) - mean - normal * slope) * note[2]
                prefetch_to_write(out, i * size + j + PAGE)
                store(out, i * size + j, value, size - j)
                store(totals, j, load(totals, j) + g * normal)
                store(totals, stride + j, load(totals, stride + j) + g)


def layer_norm(x: Array, weight: Array | None, bias: Array | None, *, eps: float) -> Result | None:
    return _norm(x, weight, bias, eps, True)


def rms_norm(x: Array, weight: Array | None, *, eps: float) -> Result | None:
    return _norm(x, weight, None, eps, False)


def _norm(
    x: Array, weight: Array | None, bias: Array | None, eps: float, centres: bool
) -> Result | None:
    if x.dtype != FLOAT32 or not x.size:
        return None
    # Layers as wide as these rows are compiled anyway, and the definition takes eight ops.
    if x.size < settings.SMALL and x.shape[-1] ** 2 < 2 * settings.SMALL and not settings.forced:
        return None
    shape, size, n_tasks = x.shape, x.shape[-1], count_tasks(x.size, GRAIN)
    rows = in_c_order(x).reshape(-1, size)
    scale = np.ones(size, FLOAT32) if weight is None else in_c_order(weight)
    y, notes = empty(shape), empty((len(rows), 3))
    _layer_norm.launch(
        n_tasks, rows, scale, bias if bias is None else in_c_order(bias), eps, centres, y, notes
    )

    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        parts = min(round_up(ceil_div(len(rows), PART), n_tasks), len(rows))
        out, sums = empty(shape), empty((parts, 2 * round_up(size, LANES)))
        _layer_norm_gradient.launch(
            n_tasks, rows, scale, centres, notes, in_c_order(grad), out, sums, parts
        )
        totals = column_sums(sums).reshape(2, -1)[:, :size]
        found = out, totals[0].copy(), totals[1].copy()
        return [each if need else None for each, need in zip(found, needs, strict=False)]

    return y, backward
