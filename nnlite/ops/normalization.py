"""Normalisation: subtract a mean, divide by a standard deviation, then scale and shift."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from nnlite.core import seam
from nnlite.core.grad_mode import is_grad_enabled
from nnlite.core.interception import effect
from nnlite.core.numerics import quiet
from nnlite.ops.arithmetic import div
from nnlite.ops.exporting import export
from nnlite.ops.fusion import fused
from nnlite.ops.operands import (
    Dims,
    Shape,
    TensorLike,
    axes,
    floating,
    is_tensor,
    same_dtype,
    sizes,
)
from nnlite.ops.precision import widened

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _standardize(
    x: Tensor, mean: Tensor, var: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    y = (x - mean) * (var + eps).rsqrt()
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


@fused("layer_norm", saves_result=False)
def _layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *, eps: float) -> Tensor:
    mean, var = x.mean(-1, keepdim=True), x.var(-1, correction=0, keepdim=True)
    return _standardize(x, mean, var, weight, bias, eps)


@export
def layer_norm(
    input: TensorLike,
    normalized_shape: Dims,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give each sample mean 0 and variance 1 over its last axes, which have `normalized_shape`."""
    x, w, b = same_dtype("layer_norm", input, weight, bias)
    shape = normalized_axes("layer_norm", x, normalized_shape, weight=w, bias=b)
    if len(shape) == 1:
        return _layer_norm(x, w, b, eps=float(eps))
    flat = [None if t is None else t.flatten(-len(shape)) for t in (w, b)]
    return _layer_norm(x.flatten(-len(shape)), *flat, eps=float(eps)).reshape(x.shape)


@export
@widened
def normalize(input: TensorLike, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """Vectors along `dim`, divided by their p-norm, or by `eps` if that is larger."""
    (x,) = same_dtype("normalize", input)
    return div(x, x.norm(p, axes("normalize", dim, x.ndim), keepdim=True).clamp(min=eps))


@fused("batch_norm_eval", saves_result=False)
def _batch_norm_eval(
    x: Tensor, mean: Tensor, var: Tensor, weight: Tensor | None, bias: Tensor | None, *, eps: float
) -> Tensor:
    return _standardize(x.movedim(1, -1), mean, var, weight, bias, eps).movedim(-1, 1)


@fused("batch_norm", saves_result=False)
def _batch_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Also returns each channel's mean and variance, off the tape, for the running statistics."""
    others = (0, *range(2, x.ndim))
    mean, var = x.mean(others), x.var(others, correction=0)
    y = _standardize(x.movedim(1, -1), mean, var, weight, bias, eps).movedim(-1, 1)
    return y, mean.detach(), var.detach()


@export
def batch_norm(
    input: TensorLike,
    running_mean: TensorLike | None,
    running_var: TensorLike | None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Give each channel of (N, C, ...) mean 0 and variance 1.

    Training uses the batch's own statistics, and moves the running ones toward them, in place, by
    the fraction `momentum`. Evaluation uses the running ones.
    """
    op = "batch_norm"
    x, mean, var, w, b = same_dtype(op, input, running_mean, running_var, weight, bias)
    if x.ndim < 2:
        raise ValueError(f"{op}: got an input of shape {x.shape}, expected (N, C, ...)")
    check_shapes(op, x.shape[1:2], running_mean=mean, running_var=var, weight=w, bias=b)
    if (mean is None) != (var is None) or (mean is None and not training):
        raise ValueError(
            f"{op}: got None for a running statistic, expected both, or neither in training"
        )
    count = x.shape[0] * math.prod(x.shape[2:])
    if training and count == 1:
        raise ValueError(
            f"{op}: got an input of shape {x.shape}, expected more than 1 value per channel in "
            "training. Call eval(), or drop a last batch of one with drop_last=True"
        )
    if not training:
        if is_grad_enabled():  # A training step may move the originals before the backward pass.
            mean, var = mean.detach().clone(), var.detach().clone()
        return _batch_norm_eval(x, mean, var, w, b, eps=float(eps))
    y, batch_mean, batch_var = _batch_norm(x, w, b, eps=float(eps))
    if mean is not None and count:
        running = [floating(op, running_mean), floating(op, running_var)]
        _track(running, batch_mean, batch_var, momentum, count / (count - 1))
    return y


@effect("running_statistics")
@quiet
def _track(
    running: list[Tensor], mean: Tensor, var: Tensor, momentum: float | Tensor, unbias: float
) -> None:
    """Move the running mean and variance toward the batch's. The variance is kept unbiased."""
    share = momentum.array if is_tensor(momentum) else momentum
    averages, options = [x.array for x in running], {"momentum": share, "unbias": unbias}
    if not seam.run_update(
        "running_statistics", averages, [mean.array, var.array], {}, [], options
    ):
        for average, value in zip(averages, (mean.array, var.array * unbias), strict=True):
            average *= 1 - share
            average += share * value
    for x in running:
        x._memory.note_edit("batch_norm", x.array)


def normalized_axes(op: str, x: Tensor, normalized_shape: Dims, **weights: Tensor | None) -> Shape:
    shape = sizes(op, [normalized_shape])
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(
            f"{op}: got an input of shape {x.shape}, expected one that ends in {shape}"
        )
    check_shapes(op, shape, **weights)
    return shape


def check_shapes(op: str, expected: Shape, **given: Tensor | None) -> None:
    for what, x in given.items():
        if is_tensor(x) and x.shape != expected:
            raise ValueError(f"{op}: got a {what} of shape {x.shape}, expected {expected}")
