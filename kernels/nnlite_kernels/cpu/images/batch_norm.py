"""Batch norm in two passes each way: one for two sums a channel, and one to scale and shift.

Channels-last images are a matrix with a column for each channel. Between the passes, a few scalar
formulas turn each channel's sums into the terms of the second pass.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.images.geometry import (
    channels_first,
    channels_last,
    prefetch_run,
)
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, in_c_order
from nnlite_kernels.cpu.runtime import (
    LANES,
    PAGE,
    Floats,
    Matrix,
    ceil_div,
    count_tasks,
    empty,
    helper,
    kernel,
    load,
    load_tile,
    new_tile,
    prefetch_to_write,
    round_up,
    span,
    store,
    store_tile,
    stream,
    zeros,
)

VECTORS = 2
WIDTH = VECTORS * LANES
#: Rows that are summed in registers, then in memory. The rest is summed in float64.
RUN, PART = 16, 2048
#: The rows of the terms, in y = (x − centre)·scale + shift + grad·factor.
CENTRE, SCALE, SHIFT, FACTOR = range(4)


class _Layer(NamedTuple):
    """A channel's mean is its centre plus its `offset`, which keeps what a float32 would lose."""

    channels: int
    #: One over the number of pixels.
    share: float
    eps: float
    weight: Floats
    offset: Floats
    var: Floats
    terms: Matrix


@helper
def _terms_of(terms: Matrix, sample: int) -> Floats:
    """Batch norm has one set of terms, as if its batch were one sample."""
    return terms.data + 4 * sample * terms.cols


@kernel
def _channel_sums(
    task: int, n_tasks: int, x: Matrix, terms: Matrix, grad: Floats, sums: Floats, parts: int
) -> None:
    """Σ u and Σ u·(x − centre) over each part of the rows, where u is `grad` or else x − centre."""
    zero, ahead, samples = new_tile(1, VECTORS), RUN * x.cols, terms.rows // 4
    rows = x.rows // samples
    first_part, last_part = span(task, n_tasks, parts, 1)
    for part in range(first_part, last_part):
        sample, piece = divmod(part, parts // samples)
        start, stop = span(piece, parts // samples, rows, 1)
        start, stop, centre = sample * rows + start, sample * rows + stop, _terms_of(terms, sample)
        for first in range(start, stop, RUN):
            for j in range(0, x.cols, WIDTH):
                count, out = x.cols - j, sums + (part * x.cols + j)
                middle, plain, weighted = load_tile(zero, centre + j, 0, 1, count), zero, zero
                for i in range(first, min(first + RUN, stop)):
                    place = i * x.cols + j
                    prefetch_run(x.data + (place + ahead), WIDTH)
                    u = gap = load_tile(zero, x.data + place, 0, 1, count) - middle
                    if grad:
                        prefetch_run(grad + (place + ahead), WIDTH)
                        u = load_tile(zero, grad + place, 0, 1, count)
                    plain, weighted = plain + u, weighted + u * gap
                if first > start:
                    plain += load_tile(zero, out, 0, 1, count)
                    weighted += load_tile(zero, out + parts * x.cols, 0, 1, count)
                store_tile(plain, out, 0, 1, count)
                store_tile(weighted, out + parts * x.cols, 0, 1, count)


@kernel
def _channel_affine(
    task: int, n_tasks: int, x: Matrix, all_terms: Matrix, grad: Floats, out: Floats
) -> None:
    cols, rows = x.cols, x.rows // (all_terms.rows // 4)
    start, stop = span(task, n_tasks, x.rows, 1)
    terms, edge = _terms_of(all_terms, start // rows), (start // rows + 1) * rows * cols
    for i in range(start * cols, stop * cols, cols):
        if i == edge:
            terms, edge = terms + 4 * cols, edge + rows * cols
        for j in range(0, cols, LANES):
            count = cols - j
            value = stream(x.data, i + j, count) - load(terms, CENTRE * cols + j, count)
            value *= load(terms, SCALE * cols + j, count)
            value += load(terms, SHIFT * cols + j, count)
            if grad:
                value += stream(grad, i + j, count) * load(terms, FACTOR * cols + j, count)
            prefetch_to_write(out, i + j + PAGE)
            store(out, i + j, value, count)


@helper
def _totals(sums: Matrix, c: int) -> tuple[float, float]:
    plain, weighted, half = 0.0, 0.0, sums.rows // 2
    for i in range(half):
        plain += sums.data[i * sums.cols + c]
        weighted += sums.data[(half + i) * sums.cols + c]
    return plain, weighted


@helper
def _set_term(layer: _Layer, row: int, c: int, value: float) -> None:
    while c < layer.terms.cols:
        layer.terms.data[row * layer.terms.cols + c] = value
        c += layer.channels


@helper
def _factors(layer: _Layer, c: int) -> tuple[float, float]:
    """1 / σ, and weight / σ."""
    inverse = 1 / math.sqrt(layer.var[c] + layer.eps)
    return inverse, inverse * layer.weight[c] if layer.weight else inverse


@kernel
def _statistics(
    task: int, n_tasks: int, layer: _Layer, sums: Matrix, mean: Floats, cancelled: Floats
) -> None:
    cancelled[0] = 0
    for c in range(layer.channels):
        plain, square = _totals(sums, c)
        offset, square = plain * layer.share, square * layer.share
        if offset * offset > 0.8 * square:
            cancelled[0] = 1
        centre = layer.terms.data[c]
        mean[c], layer.var[c] = centre + offset, abs(square - offset * offset)
        layer.offset[c] = centre - mean[c] + offset


@kernel
def _forward_terms(task: int, n_tasks: int, layer: _Layer, mean: Floats, bias: Floats) -> None:
    for c in range(layer.channels):
        scale = _factors(layer, c)[1]
        _set_term(layer, CENTRE, c, mean[c])
        _set_term(layer, SCALE, c, scale)
        _set_term(layer, SHIFT, c, (bias[c] if bias else 0) - layer.offset[c] * scale)


@kernel
def _backward_terms(
    task: int, n_tasks: int, layer: _Layer, sums: Matrix, for_weight: Floats, for_bias: Floats
) -> None:
    for c in range(layer.channels):
        (inverse, scale), (plain, weighted) = _factors(layer, c), _totals(sums, c)
        moment = (weighted - layer.offset[c] * plain) * inverse
        for_weight[c], for_bias[c] = moment, plain
        slope = -moment * inverse * scale * layer.share
        _set_term(layer, SCALE, c, slope)
        _set_term(layer, SHIFT, c, -plain * scale * layer.share - layer.offset[c] * slope)
        _set_term(layer, FACTOR, c, scale)


class Passes:
    """The passes over one batch. With few channels, several pixels share a row to fill vectors."""

    def __init__(self, x: Array, samples: int = 1) -> None:
        x = channels_last(x)
        self.shape, self.channels, pixels = x.shape, x.shape[-1], x.size // x.shape[-1] // samples
        fold = 1 if self.channels % WIDTH == 0 else max(8 * WIDTH // self.channels, 1)
        while pixels % fold:
            fold -= 1
        self.x, self.n_tasks = x.reshape(-1, fold * self.channels), count_tasks(x.size, GRAIN)
        self.terms, rows = zeros((4 * samples, fold * self.channels)), pixels // fold
        pieces = self.n_tasks // math.gcd(self.n_tasks, samples)
        self._parts = samples * min(round_up(ceil_div(rows, PART), pieces), rows)

    def sums(self, grad: Array | None) -> Array:
        sums = empty((2 * self._parts * self.x.shape[1] // self.channels, self.channels))
        _channel_sums.launch(self.n_tasks, self.x, self.terms, grad, sums, self._parts)
        return sums

    def affine(self, x: Array, terms: Array, grad: Array | None) -> Array:
        out = empty(self.shape)
        _channel_affine.launch(self.n_tasks, x, terms, grad, out)
        return channels_first(out)


class _Passes(Passes):
    def __init__(self, x: Array, weight: Array | None, var: Array, eps: float) -> None:
        super().__init__(x)
        numbers, offset = (self.channels, self.channels / x.size, eps), zeros((self.channels,))
        self.layer = *numbers, _vector(weight), offset, in_c_order(var), self.terms

    def parameter_gradients(self, grad: Array) -> tuple[Array, Array, Array]:
        """Also returns the terms of the input's gradient in training."""
        found = empty((self.channels,)), empty((self.channels,)), self.terms.copy()
        _backward_terms.launch(1, (*self.layer[:-1], found[2]), self.sums(grad), *found[:2])
        return found


def _vector(values: Array | None) -> Array | None:
    return None if values is None else in_c_order(values)


def _accepts(x: Array) -> bool:
    return x.dtype == FLOAT32 and x.size >= (1 if settings.forced else settings.SMALL)


def batch_norm(x: Array, weight: Array | None, bias: Array | None, *, eps: float) -> Result | None:
    if not _accepts(x):
        return None
    mean, var, cancelled = empty(x.shape[1:2]), empty(x.shape[1:2]), zeros((1,))
    passes = _Passes(x, weight, var, eps)
    # Sums about 0 lose the variance of a channel far from 0. Then sum again, about the mean,
    # which itself gains some six digits each time.
    for _ in range(4):
        _statistics.launch(1, passes.layer, passes.sums(None), mean, cancelled)
        _forward_terms.launch(1, passes.layer, mean, _vector(bias))
        if not cancelled[0]:
            break

    def backward(needs: Sequence[bool], grad: Array, *_: Array) -> Sequence[Array | None]:
        grad = channels_last(grad)
        for_weight, for_bias, terms = passes.parameter_gradients(grad)
        for_x = passes.affine(passes.x, terms, grad) if needs[0] else None
        return for_x, for_weight if needs[1] else None, for_bias if needs[2] else None

    return (passes.affine(passes.x, passes.terms, None), mean, var), backward


def batch_norm_eval(
    x: Array, mean: Array, var: Array, weight: Array | None, bias: Array | None, *, eps: float
) -> Result | None:
    if not _accepts(x):
        return None
    passes = _Passes(x, weight, var, eps)
    _forward_terms.launch(1, passes.layer, in_c_order(mean), _vector(bias))

    def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
        grad, found = channels_last(grad), list[Array | None]([None] * 5)
        if needs[0]:
            only_scale = zeros(passes.terms.shape)
            only_scale[SCALE] = passes.terms[SCALE]
            found[0] = passes.affine(grad.reshape(passes.x.shape), only_scale, None)
        if any(needs[3:]):
            found[3:] = passes.parameter_gradients(grad)[:2]
        return [each if need else None for each, need in zip(found, needs, strict=True)]

    return passes.affine(passes.x, passes.terms, None), backward
