"""The other ways to normalise each sample by itself: in groups, by channel, or without a mean."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnlite.ops.exporting import export
from nnlite.ops.fusion import fused
from nnlite.ops.normalization import batch_norm, check_shapes, layer_norm, normalized_axes
from nnlite.ops.operands import (
    Dims,
    TensorLike,
    read,
    same_dtype,
)
from nnlite.ops.padding import pad
from nnlite.ops.pooling import avg_pool2d
from nnlite.ops.precision import autocast_as, widened

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@fused("group_norm", saves_result=False)
def _in_groups(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, groups: int, eps: float
) -> Tensor:
    size = math.prod(x.shape[1:]) // max(groups, 1)
    y = layer_norm(x.reshape(len(x), groups, size), size, eps=eps).reshape(x.shape)
    per_channel = (x.shape[1], *[1] * (x.ndim - 2))
    y = y if weight is None else y * weight.reshape(per_channel)
    return y if bias is None else y + bias.reshape(per_channel)


@export
@widened
def group_norm(
    input: TensorLike,
    num_groups: int,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give each group of channels of each sample of (N, C, ...) mean 0 and variance 1."""
    x, w, b = same_dtype("group_norm", input, weight, bias)
    if x.ndim < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"group_norm: got shape {x.shape}, expected (N, C·{num_groups}, ...)")
    check_shapes("group_norm", x.shape[1:2], weight=w, bias=b)
    return _in_groups(x, w, b, groups=int(num_groups), eps=float(eps))


@export
@autocast_as("instance_norm")
def instance_norm(
    input: TensorLike,
    running_mean: TensorLike | None = None,
    running_var: TensorLike | None = None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Give each channel of each sample of (N, C, ...) mean 0 and variance 1.

    Running statistics move, and without `use_input_stats` are used, as in `batch_norm`.
    """
    op = "instance_norm"
    x, mean, var, w, b = same_dtype(op, input, running_mean, running_var, weight, bias)
    if x.ndim < 2 or (use_input_stats and math.prod(x.shape[2:]) == 1):
        raise ValueError(f"{op}: got shape {x.shape}, expected more than 1 value per channel")
    check_shapes(op, x.shape[1:2], running_mean=mean, running_var=var, weight=w, bias=b)
    if (mean is None) != (var is None) or (mean is None and not use_input_stats):
        raise ValueError(f"{op}: got None for a running statistic, expected both")
    if not use_input_stats:
        return batch_norm(x, mean, var, w, b, eps=eps)
    if mean is not None and x.numel():
        values = x.detach().flatten(2)
        for running, each in ((running_mean, values.mean(2)), (running_var, values.var(2))):
            average = read(op, running).detach()
            average.lerp_(each.mean(0).to(average.dtype), momentum)
    return group_norm(x, x.shape[1], w, b, eps) if x.shape[1] else x.clone()


@fused("rms_norm")
def _rms_norm(x: Tensor, weight: Tensor | None, *, eps: float) -> Tensor:
    y: Tensor = x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    return y if weight is None else y * weight


@export
@widened
def rms_norm(
    input: TensorLike,
    normalized_shape: Dims,
    weight: TensorLike | None = None,
    eps: float | None = None,
) -> Tensor:
    """x / √(mean(x²) + eps) over the last axes, times `weight`. eps defaults to the dtype's."""
    x, w = same_dtype("rms_norm", input, weight)
    shape = normalized_axes("rms_norm", x, normalized_shape, weight=w)
    eps = float(np.finfo(x.dtype).eps if eps is None else eps)
    if len(shape) == 1:
        return _rms_norm(x, w, eps=eps)
    flat = None if w is None else w.flatten()
    return _rms_norm(x.flatten(-len(shape)), flat, eps=eps).reshape(x.shape)


@export
@widened
def local_response_norm(
    input: TensorLike, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """x / (k + alpha·mean(x²))^beta, where the mean is over `size` neighbouring channels."""
    op = "local_response_norm"
    x: Tensor = same_dtype(op, input)[0]
    if x.ndim < 3 or size < 1:
        raise ValueError(
            f"{op}: got shape {x.shape} and size={size}, expected (N, C, L, ...) and 1 or more"
        )
    if not x.numel():
        return x.clone()
    squares = pad(x.square().flatten(2), (0, 0, size // 2, (size - 1) // 2))
    return x / (k + alpha * avg_pool2d(squares, (size, 1), 1).reshape(x.shape)) ** beta
