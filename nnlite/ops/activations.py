"""Activation functions. `inplace` is only a hint here, so always use the result."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnlite.core.dtypes import DType
from nnlite.ops.arithmetic import where
from nnlite.ops.fusion import fused
from nnlite.ops.operands import Operand, TensorLike, axis, floating, read
from nnlite.ops.recording import quiet, record

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@fused
def _relu(x: Tensor) -> Tensor:
    return where(x <= 0, 0, x)


def relu(input: Operand, inplace: bool = False) -> Tensor:
    """max(x, 0). Its gradient at 0 is 0."""
    return _relu(read("relu", input))


@fused
def _leaky_relu(x: Tensor, *, slope: float) -> Tensor:
    return where(x > 0, x, slope * x)


def leaky_relu(input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x above 0, and negative_slope·x elsewhere."""
    return _leaky_relu(floating("leaky_relu", input), slope=float(negative_slope))


@fused
def _tanh(x: Tensor) -> Tensor:
    return record("tanh", np.tanh(x.array), (x, lambda g: g * (1 - tanh(x).square())))


def tanh(input: Operand) -> Tensor:
    """The hyperbolic tangent."""
    return _tanh(floating("tanh", input))


@fused
@quiet
def _sigmoid(x: Tensor) -> Tensor:
    value = 1 / (1 + np.exp(-x.array))
    return record("sigmoid", value, (x, lambda g: g * sigmoid(x) * sigmoid(-x)))


def sigmoid(input: Operand) -> Tensor:
    """1 / (1 + e⁻ˣ)."""
    return _sigmoid(floating("sigmoid", input))


@fused
def _gelu(x: Tensor, *, approximate: str) -> Tensor:
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + (x / math.sqrt(2)).erf())


def gelu(input: Operand, approximate: str = "none") -> Tensor:
    """x·Φ(x), where Φ is the normal distribution function, or its approximation by "tanh"."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: got approximate={approximate!r}, expected 'none' or 'tanh'")
    return _gelu(floating("gelu", input), approximate=approximate)


@fused
def _silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


def silu(input: Operand, inplace: bool = False) -> Tensor:
    """x·sigmoid(x), also known as swish."""
    return _silu(floating("silu", input))


@fused
def _elu(x: Tensor, *, alpha: float) -> Tensor:
    # The branch that is not taken must stay finite too, or its gradient would be 0·∞.
    return where(x > 0, x, alpha * where(x > 0, 0, x).expm1())


def elu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x above 0, and alpha·(eˣ − 1) elsewhere."""
    return _elu(floating("elu", input), alpha=float(alpha))


@fused
def _softplus(x: Tensor, *, beta: float, threshold: float) -> Tensor:
    linear = beta * x > threshold
    return where(linear, x, where(linear, 0, beta * x).exp().log1p() / beta)


def softplus(input: Operand, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta·x)) / beta, a smooth ReLU. It is x itself once beta·x > threshold."""
    if beta == 0:
        raise ValueError("softplus: got beta=0, expected another number")
    return _softplus(floating("softplus", input), beta=float(beta), threshold=float(threshold))


def logsigmoid(input: Operand) -> Tensor:
    """log(sigmoid(x)), which stays finite where the sigmoid would round to 0."""
    # Past this threshold the two branches agree to the last digit of a float64.
    return -softplus(-floating("logsigmoid", input), threshold=40)


def _below_zero(x: Tensor, dim: int) -> Tensor:
    """Softmax ignores a shift of its input. This shift keeps eˣ from overflowing."""
    return x - x.detach().amax(dim, keepdim=True) if x.numel() else x


@fused
def _softmax(x: Tensor, *, dim: int) -> Tensor:
    powers = _below_zero(x, dim).exp()
    return powers / powers.sum(dim, keepdim=True)


def softmax(
    input: TensorLike,
    dim: int | None = None,
    dtype: DType | None = None,
    *,
    axis: int | None = None,
) -> Tensor:
    """eˣ / Σeˣ along `dim`: numbers that are positive and add up to 1."""
    x, dim = _logits("softmax", input, axis if dim is None else dim, dtype)
    return _softmax(x, dim=dim)


@fused
def _log_softmax(x: Tensor, *, dim: int) -> Tensor:
    x = _below_zero(x, dim)
    return x - x.exp().sum(dim, keepdim=True).log()


def log_softmax(
    input: TensorLike,
    dim: int | None = None,
    dtype: DType | None = None,
    *,
    axis: int | None = None,
) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that would round to 0."""
    x, dim = _logits("log_softmax", input, axis if dim is None else dim, dtype)
    return _log_softmax(x, dim=dim)


def _logits(op: str, input: TensorLike, dim: int | None, dtype: DType | None) -> tuple[Tensor, int]:
    x = floating(op, input if dtype is None else read(op, input).to(dtype))
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1  # PyTorch's guess at the axis of classes.
    return x, axis(op, dim, x.ndim)
