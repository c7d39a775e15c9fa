"""Batch norm, which reduces the columns of a matrix, and layer norm, which reduces its rows."""

from collections.abc import Sequence
from typing import Any

import cupy

from nnlite_kernels import Array, Backward, Result
from nnlite_kernels.cuda import flag, grids
from nnlite_kernels.cuda.columns import sum_parts
from nnlite_kernels.cuda.launcher import ByWidth
from nnlite_kernels.cuda.layout import dense, dense_or_none, empty, images, pixels
from nnlite_kernels.cuda.updates import Options, can_edit

_batch_norm = ByWidth("batch_norm.cu")
_layer_norm = ByWidth("layer_norm.cu")


def batch_norm(x: Array, weight: Array | None, bias: Array | None, *, eps: float) -> Result:
    x, channels = pixels(x), x.shape[1]
    (kernels, columns), rows = _batch_norm(channels), x.size // channels
    parts = grids.parts(grid := grids.by_column(rows, columns))
    partial = empty(parts, channels), empty(parts, channels), empty(parts)
    mean, variance = empty(channels), empty(channels)
    kernels.partial_moments(grid, x, *partial, rows, columns)
    grid = grids.by_column(parts, columns, split=False)
    kernels.total_moments(grid, *partial, mean, variance, parts, columns)
    y, backward = _normalize_channels(x, mean, variance, weight, bias, eps, training=True)
    return (y, mean, variance), lambda needs, grad, *unused: backward(needs, grad)


def batch_norm_eval(
    x: Array, mean: Array, var: Array, weight: Array | None, bias: Array | None, *, eps: float
) -> Result:
    y, backward = _normalize_channels(
        pixels(x), dense(mean), dense(var), weight, bias, eps, training=False
    )

    def with_statistics(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        dx, *of_parameters = backward([needs[0], *needs[3:]], grad)
        return [dx, None, None, *of_parameters]  # Running statistics are never on the tape.

    return y, with_statistics


def running_statistics(
    running: list[Array], batch: list[Array], _slots: Any, _steps: Any, options: Options
) -> bool:
    momentum, channels = options["momentum"], len(running[0])
    share, given = (momentum, None) if isinstance(momentum, int | float) else (0, momentum)
    arrays = [*running, *batch] if given is None else [*running, *batch, given]
    if not all(isinstance(x, cupy.ndarray) for x in arrays) or not can_edit(arrays) or not channels:
        return False
    kernels, _ = _batch_norm(channels)
    shares = options["unbias"], share, given
    kernels.track(grids.line(channels), *running, *batch, channels, *shares, flag.words())
    return True


def _normalize_channels(
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    training: bool,
) -> tuple[Array, Backward]:
    channels, weight = len(mean), dense_or_none(weight)
    (kernels, columns), rows = _batch_norm(channels), x.size // channels
    inputs, options = (x, mean, variance), (rows, columns, eps)
    tiles, y = grids.tiles(rows, columns), empty(*x.shape)
    kernels.normalize(tiles, *inputs, weight, dense_or_none(bias), y, *options)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        grad, sums, dx = pixels(grad), None, None
        if training or any(needs[1:]):
            grid = grids.by_column(rows, columns)
            partial = empty(grids.parts(grid), 2 * channels)
            kernels.parameter_gradients(grid, *inputs, grad, partial, *options)
            sums = sum_parts(partial)
        if needs[0]:
            dx, shared = empty(*x.shape), sums if training else None
            kernels.input_gradient(tiles, *inputs, grad, weight, shared, dx, *options)
        return [None if dx is None else images(dx), *_weight_and_bias(sums, needs[1:])]

    return images(y), backward


def layer_norm(x: Array, weight: Array | None, bias: Array | None, *, eps: float) -> Result:
    x, weight, length = dense(x), dense_or_none(weight), x.shape[-1]
    (kernels, columns), rows = _layer_norm(length), x.size // length
    by_row, y, saved = grids.by_row(rows, columns), empty(*x.shape), empty(rows, 2)
    kernels.forward(by_row, x, weight, dense_or_none(bias), y, saved, rows, columns, eps)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        grad, sums, dx = dense(grad), None, None
        if needs[0]:
            dx = empty(*x.shape)
            kernels.input_gradient(by_row, x, saved, grad, weight, dx, rows, columns)
        if any(needs[1:]):
            grid = grids.by_column(rows, columns)
            partial = empty(grids.parts(grid), 2 * length)
            kernels.parameter_gradients(grid, x, saved, grad, partial, rows, columns)
            sums = sum_parts(partial)
        return [dx, *_weight_and_bias(sums, needs[1:])]

    return y, backward


def _weight_and_bias(sums: Array | None, needs: Sequence[bool]) -> list[Array | None]:
    """The two halves of what `parameter_gradients` finds."""
    return [
        sums.reshape(2, -1)[i] if need and sums is not None else None
        for i, need in enumerate(needs)
    ]
