"""Activation functions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from nnlite.core.apply import apply
from nnlite.core.dtypes import DType
from nnlite.core.op import Op
from nnlite.core.primitives import EXP, SUM, WHERE
from nnlite.ops.cross_entropy import LOG_SOFTMAX, below_zero
from nnlite.ops.elementwise import ERFC, EXPM1, LOG1P, SIGMOID
from nnlite.ops.exporting import export
from nnlite.ops.in_place import edited
from nnlite.ops.operands import Operand, TensorLike, axis, floating, read

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


LEAKY_RELU = Op(
    "leaky_relu",
    lambda x, *, slope: WHERE(x > 0, x, slope * x),
    lambda g, x, slope: WHERE(x > 0, g, slope * g),
)


@export
def leaky_relu(input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x above 0, and negative_slope·x elsewhere."""
    if inplace:
        return edited("leaky_relu_", leaky_relu, input, negative_slope)
    return apply(LEAKY_RELU, floating("leaky_relu", input), slope=float(negative_slope))


# ½·(1 + tanh u) is sigmoid(2u), and 2u is x·(_LINEAR + _CUBIC·x²).
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _normal_cdf(x: Any, approximate: str) -> Any:
    if approximate == "tanh":
        return SIGMOID(x * (_LINEAR + _CUBIC * x * x))
    return 0.5 * ERFC(x * -math.sqrt(0.5))


def _gelu_slope(g: Any, x: Any, approximate: str) -> Any:
    cdf = _normal_cdf(x, approximate)
    if approximate == "tanh":
        density = cdf * (1 - cdf) * (_LINEAR + 3 * _CUBIC * x * x)
    else:
        density = EXP(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return g * (cdf + x * density)


GELU = Op("gelu", lambda x, *, approximate: x * _normal_cdf(x, approximate), _gelu_slope)


@export
def gelu(input: Operand, approximate: str = "none") -> Tensor:
    """x·Φ(x), where Φ is the normal distribution function, or its approximation by "tanh"."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: got approximate={approximate!r}, expected 'none' or 'tanh'")
    return apply(GELU, floating("gelu", input), approximate=approximate)


SILU = Op("silu", lambda x: x * SIGMOID(x), lambda g, x: g * SIGMOID(x) * (1 + x * SIGMOID(-x)))


@export
def silu(input: Operand, inplace: bool = False) -> Tensor:
    """x·sigmoid(x), also known as swish."""
    return edited("silu_", silu, input) if inplace else apply(SILU, floating("silu", input))


# The branch that is not taken must stay finite too, or its second derivative would be 0·∞.
ELU = Op(
    "elu",
    lambda x, *, alpha: WHERE(x > 0, x, alpha * EXPM1(x)),
    lambda g, x, alpha: WHERE(x > 0, g, g * alpha * EXP(WHERE(x > 0, 0, x))),
)


@export
def elu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x above 0, and alpha·(eˣ − 1) elsewhere."""
    if inplace:
        return edited("elu_", elu, input, alpha)
    return apply(ELU, floating("elu", input), alpha=float(alpha))


SOFTPLUS = Op(
    "softplus",
    lambda x, *, beta, threshold: WHERE(beta * x > threshold, x, LOG1P(EXP(beta * x)) / beta),
    lambda g, x, beta, threshold: WHERE(beta * x > threshold, g, g * SIGMOID(beta * x)),
)


@export
def softplus(input: Operand, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta·x)) / beta, a smooth ReLU. It is x itself once beta·x > threshold."""
    if beta == 0:
        raise ValueError("softplus: got beta=0, expected another number")
    x = floating("softplus", input)
    return apply(SOFTPLUS, x, beta=float(beta), threshold=float(threshold))


@export
def logsigmoid(input: Operand) -> Tensor:
    """log(sigmoid(x)), which stays finite where the sigmoid would round to 0."""
    # Past this threshold the two branches agree to the last digit of a float64.
    return apply(SOFTPLUS, floating("logsigmoid", input), beta=-1.0, threshold=40.0)


def _softmax(x: Any, *, dim: int) -> Any:
    powers = EXP(below_zero(x, dim))
    return powers / SUM(powers, dims=(dim,), keepdim=True)


SOFTMAX = Op(
    "softmax",
    _softmax,
    lambda g, result, dim: result * (g - SUM(g * result, dims=(dim,), keepdim=True)),
    kind="along_dim",
)


@export
def softmax(
    input: TensorLike,
    dim: int | None = None,
    dtype: DType | None = None,
    *,
    axis: int | None = None,
) -> Tensor:
    """eˣ / Σeˣ along `dim`: numbers that are positive and add up to 1."""
    return _along(SOFTMAX, input, axis if dim is None else dim, dtype)


@export
def log_softmax(
    input: TensorLike,
    dim: int | None = None,
    dtype: DType | None = None,
    *,
    axis: int | None = None,
) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that would round to 0."""
    return _along(LOG_SOFTMAX, input, axis if dim is None else dim, dtype)


def _along(op: Op, input: TensorLike, dim: int | None, dtype: DType | None) -> Tensor:
    x = floating(op.name, input if dtype is None else read(op.name, input).to(dtype))
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1  # PyTorch's guess at the axis of classes.
    dim = axis(op.name, dim, x.ndim)
    return apply(op, x, dim=dim) if x.ndim else apply(op, x[None], dim=0)[0]
