"""Activation functions that are made of straight lines, as the ReLU is."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnlite.core.apply import apply
from nnlite.core.op import Op
from nnlite.core.primitives import WHERE
from nnlite.ops.activations import leaky_relu
from nnlite.ops.arithmetic import CLAMP, where
from nnlite.ops.elementwise import ABS, SIGN
from nnlite.ops.exporting import export
from nnlite.ops.in_place import edited
from nnlite.ops.operands import (
    Operand,
    TensorLike,
    floating,
    read,
    same_dtype,
)
from nnlite.ops.precision import autocast_as
from nnlite.ops.sampling import rand_like

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

# It is not `clamp`, whose gradient at a limit is 1.
HARDTANH = Op(
    "hardtanh",
    lambda x, *, low, high: CLAMP(x, low, high),
    lambda g, x, low, high: WHERE((x <= low) | (x >= high), 0, g),
)


@export
def hardtanh(
    input: Operand, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """x, kept between two limits."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: got min_val={min_val}, expected at most max_val={max_val}")
    if inplace:
        return edited("hardtanh_", hardtanh, input, min_val, max_val)
    x = read("hardtanh", input)
    if not x.is_floating_point():
        return x.clamp(int(min_val), int(max_val))
    return apply(HARDTANH, x, low=float(min_val), high=float(max_val))


@export
def relu6(input: Operand, inplace: bool = False) -> Tensor:
    """x, kept between 0 and 6."""
    return hardtanh(read("relu6", input), 0, 6, inplace)


HARDSIGMOID = Op(
    "hardsigmoid",
    lambda x: CLAMP(x + 3, 0, 6) / 6,
    lambda g, x: WHERE((x <= -3) | (x >= 3), 0, g / 6),
)
HARDSWISH = Op(
    "hardswish",
    lambda x: x * HARDSIGMOID(x),
    lambda g, x: WHERE(x <= -3, 0, WHERE(x >= 3, g, g * (x / 3 + 0.5))),
)


@export
def hardsigmoid(input: Operand, inplace: bool = False) -> Tensor:
    """A straight line from 0 at −3 to 1 at 3, and flat outside."""
    if inplace:
        return edited("hardsigmoid_", hardsigmoid, input)
    return apply(HARDSIGMOID, floating("hardsigmoid", input))


@export
def hardswish(input: Operand, inplace: bool = False) -> Tensor:
    """x·hardsigmoid(x)."""
    if inplace:
        return edited("hardswish_", hardswish, input)
    return apply(HARDSWISH, floating("hardswish", input))


@export
def threshold(input: Operand, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """x above the threshold, and `value` elsewhere."""
    x = read("threshold", input)
    return (x.masked_fill_ if inplace else x.masked_fill)(x <= threshold, value)


def _shrunk(y: Any, x: Any, lambd: float) -> Any:
    return WHERE(ABS(x) <= lambd, 0, y)


HARDSHRINK = Op("hardshrink", lambda x, *, lambd: _shrunk(x, x, lambd), _shrunk)
SOFTSHRINK = Op("softshrink", lambda x, *, lambd: _shrunk(x - lambd * SIGN(x), x, lambd), _shrunk)


@export
def hardshrink(input: Operand, lambd: float = 0.5) -> Tensor:
    """0 within `lambd` of 0, and x elsewhere."""
    return apply(HARDSHRINK, floating("hardshrink", input), lambd=float(lambd))


@export
def softshrink(input: Operand, lambd: float = 0.5) -> Tensor:
    """x, moved toward 0 by up to `lambd`."""
    if lambd < 0:
        raise ValueError(f"softshrink: got lambd={lambd}, expected 0 or more")
    return apply(SOFTSHRINK, floating("softshrink", input), lambd=float(lambd))


@export
@autocast_as("prelu")
def prelu(input: TensorLike, weight: TensorLike) -> Tensor:
    """x above 0, and weight·x elsewhere. There is one weight, or one for each channel."""
    x, w = same_dtype("prelu", input, weight)
    channels = x.shape[1:2] or (1,)
    if w.shape not in ((), (1,), channels):
        raise ValueError(f"prelu: got a weight of shape {w.shape}, expected (1,) or {channels}")
    slopes = w.reshape(() if w.numel() == 1 else channels + (1,) * (x.ndim - 2))
    return where(x > 0, x, slopes * x)


@export
def rrelu(
    input: Operand,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """A leaky ReLU whose slopes are drawn from [lower, upper) in training, or else are the mean."""
    if lower > upper:
        raise ValueError(f"rrelu: got lower={lower}, expected at most upper={upper}")
    if inplace:
        return edited("rrelu_", rrelu, input, lower, upper, training)
    x = floating("rrelu", input)
    if not training:
        return leaky_relu(x, (lower + upper) / 2)
    return where(x > 0, x, (lower + (upper - lower) * rand_like(x)) * x)
