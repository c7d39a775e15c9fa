"""Losses in one pass each way. Cross-entropy keeps two numbers a row, never the probabilities.

Each task adds up its own rows, and the tasks' sums are added in task order.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, gapless, in_c_order, laid_like
from nnlite_kernels.cpu.runtime import (
    LANES,
    Doubles,
    Floats,
    Longs,
    Matrix,
    Vec,
    count_tasks,
    empty,
    empty_like,
    exp,
    helper,
    kernel,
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
from nnlite_kernels.cpu.softmax import CHUNK, EXP_GRAIN, row_max, sum_powers

#: NumPy needs a dozen calls for a cross-entropy, so the kernel pays sooner than others do.
FEW_LOGITS = settings.SMALL // 4


class _Targets(NamedTuple):
    """A class's target probability is `floor`, plus `peak` if it is the label."""

    labels: Longs
    weights: Floats
    ignored: int
    peak: float
    floor: float
    total_weight: float


@kernel
def _cross_entropy(
    task: int, n_tasks: int, logits: Matrix, targets: _Targets, notes: Matrix, sums: Doubles
) -> None:
    """The three rows of `notes` get each prediction's loss, largest logit and log Σ exp."""
    start, stop = span(task, n_tasks, logits.rows, 1)
    size, weights, loss_sum, weight_sum = logits.cols, targets.weights, 0.0, 0.0
    for i in range(start, stop):
        x, label, loss = logits.data + i * logits.row_stride, targets.labels[i], 0.0
        if label != targets.ignored:
            top = row_max(x, size)
            log_total = math.log(sum_powers(x, size, top, missing(Floats)))
            weight = weights[label] if weights else 1.0
            loss = targets.peak * weight * (top - x[label] + log_total)
            if targets.floor:
                spread = _weighted_gaps(x, weights, size, top) + targets.total_weight * log_total
                loss += targets.floor * spread
            notes.data[notes.row_stride + i], notes.data[2 * notes.row_stride + i] = top, log_total
            loss_sum += loss
            weight_sum += weight
        notes.data[i] = loss
    sums[2 * task], sums[2 * task + 1] = loss_sum, weight_sum


@helper
def _weighted_gaps(x: Floats, weights: Floats, size: int, top: float) -> float:
    total = 0.0
    for start in range(0, size, CHUNK):
        part = splat(0.0)
        for j in range(start, min(start + CHUNK, size), LANES):
            part += _weights_at(weights, j, size - j) * (top - load(x, j, size - j))
        total += lane_sum(part)
    return total


@helper
def _weights_at(weights: Floats, j: int, count: int) -> Vec:
    if weights:
        return load(weights, j, count)
    return where(lane_numbers() < min(count, LANES), 1.0, 0.0)


@kernel
def _cross_entropy_gradient(
    task: int,
    n_tasks: int,
    logits: Matrix,
    targets: _Targets,
    notes: Matrix,
    scale: float,
    row_scales: Floats,
    out: Floats,
) -> None:
    start, stop = span(task, n_tasks, logits.rows, 1)
    size, weights = logits.cols, targets.weights
    for i in range(start, stop):
        x, label, row = logits.data + i * logits.row_stride, targets.labels[i], out + i * size
        if label == targets.ignored:
            for j in range(0, size, LANES):
                store(row, j, splat(0.0), size - j)
            continue
        top, log_total = notes.data[notes.row_stride + i], notes.data[2 * notes.row_stride + i]
        grad = row_scales[i] if row_scales else scale
        peak = grad * targets.peak * (weights[label] if weights else 1.0)
        floor = grad * targets.floor
        for j in range(0, size, LANES):
            predicted = exp(stream(x, j, size - j) - top - log_total)
            wanted = where(lane_numbers() + j == label, peak, 0.0)
            if floor:
                wanted += floor * _weights_at(weights, j, size - j)
            store(row, j, predicted * (peak + floor * targets.total_weight) - wanted, size - j)


def cross_entropy(
    logits: Array,
    labels: Array,
    weight: Array | None,
    *,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> Result | None:
    if logits.dtype != FLOAT32 or not logits.size:
        return None
    rows, classes = logits.shape
    if logits.size < FEW_LOGITS and not settings.forced:
        return None
    total_weight = classes
    if weight is not None:
        if not np.isfinite(weight).all():
            return None
        weight, total_weight = in_c_order(weight), weight.sum(dtype=np.float64)
    logits, n_tasks = in_c_order(logits), count_tasks(logits.size, EXP_GRAIN)
    peak, floor = 1 - label_smoothing, label_smoothing / classes
    targets = in_c_order(labels), weight, ignore_index, peak, floor, total_weight
    notes, sums = empty((3, rows)), np.empty(2 * n_tasks)
    _cross_entropy.launch(n_tasks, logits, targets, notes, sums)
    partial = sums.tolist()
    share = 1 / (sum(partial[1::2]) or 1) if reduction == "mean" else 1

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        if needs[2]:
            raise RuntimeError("cross_entropy: class weights cannot take a gradient; detach them")
        scales = (0, in_c_order(grad)) if reduction == "none" else (share * grad.item(), None)
        out = empty(logits.shape)
        _cross_entropy_gradient.launch(n_tasks, logits, targets, notes, *scales, out)
        return out, None, None

    return notes[0] if reduction == "none" else _scalar(share * sum(partial[::2])), backward


@kernel
def _squared_errors(
    task: int, n_tasks: int, x: Floats, y: Floats, size: int, sums: Doubles
) -> None:
    start, stop = span(task, n_tasks, size, LANES)
    sums[task] = 0
    for first in range(start, stop, CHUNK):
        part = splat(0.0)
        for i in range(first, min(first + CHUNK, stop), LANES):
            error = stream(x, i, stop - i) - stream(y, i, stop - i)
            part += error * error
        sums[task] += lane_sum(part)


@kernel
def _scaled_errors(
    task: int, n_tasks: int, x: Floats, y: Floats, size: int, scale: float, out: Floats
) -> None:
    start, stop = span(task, n_tasks, size, LANES)
    for i in range(start, stop, LANES):
        store(out, i, scale * (stream(x, i, stop - i) - stream(y, i, stop - i)), stop - i)


def mse_loss(x: Array, target: Array, *, reduction: str) -> Result | None:
    if x.dtype != FLOAT32 or reduction == "none" or not x.size:
        return None
    share = 1 / x.size if reduction == "mean" else 1
    if x.size < settings.SMALL and not settings.forced:
        return None
    x, n_tasks = gapless(x), count_tasks(x.size, GRAIN)
    target, sums = laid_like(target, x), np.empty(n_tasks)
    _squared_errors.launch(n_tasks, x, target, x.size, sums)

    def scaled_errors(scale: float) -> Array:
        out = empty_like(x)
        _scaled_errors.launch(n_tasks, x, target, x.size, scale, out)
        return out

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        scale = 2 * share * grad.item()
        for_x = scaled_errors(scale) if needs[0] else None
        return for_x, scaled_errors(-scale) if needs[1] else None

    return _scalar(share * sum(sums.tolist())), backward


@np.errstate(over="ignore")
def _scalar(value: float) -> Array:
    return np.array(value, FLOAT32)
