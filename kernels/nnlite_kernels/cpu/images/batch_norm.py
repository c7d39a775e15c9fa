"""Batch norm in two passes each way: one for two sums a channel, and one to scale and shift.

Channels-last images are a matrix with a column for each channel. The sums are taken about a guess
of the mean, so that the variance does not cancel. What is done once a channel is done in NumPy.
"""

from collections.abc import Sequence

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu import small
from nnlite_kernels.cpu.images.geometry import AHEAD, prefetch_run, channels_first, channels_last
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Matrix,
    ceil_div,
    count_tasks,
    empty,
    kernel,
    load,
    prefetch,
    load_tile,
    new_tile,
    round_up,
    span,
    store,
    store_tile,
)

VECTORS = 2
WIDTH = VECTORS * LANES
#: Rows that are summed in registers, then in memory. The rest is summed in float64.
RUN, PART = 32, 4096

_quiet = np.errstate(all="ignore")


@kernel
def _channel_sums(
    task: int, n_tasks: int, x: Matrix, centre: Floats, grad: Floats, sums: Floats, parts: int
) -> None:
    """Σ u and Σ u·(x − centre) over each part of the rows, where u is `grad` or else x − centre."""
    zero = new_tile(1, VECTORS)
    first_part, last_part = span(task, n_tasks, parts, 1)
    for part in range(first_part, last_part):
        start, stop = span(part, parts, x.rows, 1)
        for first in range(start, stop, RUN):
            for j in range(0, x.cols, WIDTH):
                count, out = x.cols - j, sums + (2 * part * x.cols + j)
                middle, plain, weighted = load_tile(zero, centre + j, 0, 1, count), zero, zero
                for i in range(first, min(first + RUN, stop)):
                    later = (i + RUN) * x.cols + j
                    prefetch_run(x.data + later, WIDTH)
                    u = gap = load_tile(zero, x.data + (i * x.cols + j), 0, 1, count) - middle
                    if grad:
                        prefetch_run(grad + later, WIDTH)
                        u = load_tile(zero, grad + (i * x.cols + j), 0, 1, count)
                    plain, weighted = plain + u, weighted + u * gap
                if first > start:
                    plain += load_tile(zero, out, 0, 1, count)
                    weighted += load_tile(zero, out + x.cols, 0, 1, count)
                store_tile(plain, out, 0, 1, count)
                store_tile(weighted, out + x.cols, 0, 1, count)


@kernel
def _channel_affine(
    task: int, n_tasks: int, x: Matrix, terms: Floats, grad: Floats, out: Floats
) -> None:
    """(x − centre)·scale + shift + grad·factor. `terms` has those four rows; `grad` is optional."""
    cols = x.cols
    start, stop = span(task, n_tasks, x.rows, 1)
    for i in range(start * cols, stop * cols, cols):
        for j in range(0, cols, LANES):
            count = cols - j
            prefetch(x.data, i + j + AHEAD)
            prefetch(out, i + j + AHEAD)
            value = load(x.data, i + j, count) - load(terms, j, count)
            value = value * load(terms, cols + j, count) + load(terms, 2 * cols + j, count)
            if grad:
                prefetch(grad, i + j + AHEAD)
                value += load(grad, i + j, count) * load(terms, 3 * cols + j, count)
            store(out, i + j, value, count)


def _as_matrix(x: Array) -> tuple[Array, int]:
    """With few channels, several pixels share a row, to fill its vectors. Also returns how many."""
    channels = x.shape[3]
    fold = max(WIDTH // channels, 1)
    while x.size // channels % fold:
        fold -= 1
    return x.reshape(-1, fold * channels), fold


def _terms(fold: int, channels: int, *rows: Array | float) -> Array:
    terms = np.empty((len(rows), fold, channels), FLOAT32)
    for index, row in enumerate(rows):
        terms[index] = row
    return terms


def _sums(x: Array, centre: Array, grad: Array | None) -> Array:
    (matrix, fold), channels = _as_matrix(x), x.shape[3]
    n_tasks = count_tasks(x.size, GRAIN)
    parts = min(round_up(ceil_div(len(matrix), PART), n_tasks), len(matrix))
    sums = empty((parts, 2, fold, channels))
    _channel_sums.launch(n_tasks, matrix, _terms(fold, channels, centre), grad, sums, parts)
    totals: Array = np.add.reduce(sums, (0, 2), np.float64)
    return totals


def _affine(x: Array, grad: Array | None, *rows: Array | float) -> Array:
    (matrix, fold), out = _as_matrix(x), empty(x.shape)
    terms = _terms(fold, x.shape[3], *rows)
    _channel_affine.launch(count_tasks(x.size, GRAIN), matrix, terms, grad, out)
    return channels_first(out)


def _statistics(x: Array) -> tuple[Array, Array, Array]:
    """A float32 near each channel's mean, the mean's offset from that, and the variance."""
    pixels = x.reshape(-1, x.shape[3])
    sample = pixels[:: len(pixels) // 16 | 1]
    centre = np.add.reduce(sample, 0) / len(sample)
    offset, square = _sums(x, centre, None) / len(pixels)
    if (offset * offset > 0.9 * square).any():  # a poor guess, but now the mean is known
        centre = (centre + offset).astype(FLOAT32)
        offset, square = _sums(x, centre, None) / len(pixels)
    return centre, offset, np.maximum(square - offset * offset, 0)


def _accepts(x: Array) -> bool:
    return x.dtype == FLOAT32 and x.size >= (1 if settings.forced else small.SIZE)


def _wanted(needs: Sequence[bool], *sums: Array) -> list[Array | None]:
    return [each.astype(FLOAT32) if need else None for need, each in zip(needs, sums, strict=True)]


@_quiet
def batch_norm(x: Array, weight: Array | None, bias: Array | None, *, eps: float) -> Result | None:
    if not _accepts(x):
        return None
    x, count = channels_last(x), x.size // x.shape[1]
    centre, offset, var = _statistics(x)
    inverse = 1 / np.sqrt(var + eps)
    scale = inverse if weight is None else inverse * weight
    y = _affine(x, None, centre, scale, (0 if bias is None else bias) - offset * scale)

    @_quiet
    def backward(needs: Sequence[bool], grad: Array, *_: Array) -> list[Array | None]:
        grad, for_x = channels_last(grad), None
        for_bias, moment = _sums(x, centre, grad)
        for_weight = (moment - offset * for_bias) * inverse
        if needs[0]:
            slope = for_weight * inverse * scale / -count
            for_x = _affine(
                x, grad, centre, slope, for_bias * scale / -count - offset * slope, scale
            )
        return [for_x, *_wanted(needs[1:], for_weight, for_bias)]

    return (y, (centre + offset).astype(FLOAT32), var.astype(FLOAT32)), backward


@_quiet
def batch_norm_eval(
    x: Array, mean: Array, var: Array, weight: Array | None, bias: Array | None, *, eps: float
) -> Result | None:
    if not _accepts(x):
        return None
    x, inverse = channels_last(x), 1 / np.sqrt(var + eps)
    scale = inverse if weight is None else inverse * weight

    @_quiet
    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        grad = channels_last(grad)
        for_x = _affine(grad, None, 0, scale, 0) if needs[0] else None
        if not any(needs[3:]):
            return [for_x, None, None, None, None]
        for_bias, moment = _sums(x, mean, grad)
        return [for_x, None, None, *_wanted(needs[3:], moment * inverse, for_bias)]

    return _affine(x, None, mean, scale, 0 if bias is None else bias), backward
