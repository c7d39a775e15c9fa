"""Elementwise ops on operands that broadcast. In a derivative, g is the result's gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from nnlite.core.dtypes import check_fits
from nnlite.ops.operands import (
    NUMBERS,
    Operand,
    TensorLike,
    broadcast_shape,
    broadcasting,
    colocated,
    pair,
    promoted,
    read,
    read_for,
)
from nnlite.ops.recording import quiet, record

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@quiet
def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """x + alpha·other."""
    a, b = pair("add", input, other)
    if alpha != 1:
        a, b = pair("add", a, b * (bool(alpha) if b.dtype.kind == "b" else alpha))
    return record("add", a.array + b.array, (a, lambda g: g), (b, lambda g: g))


@quiet
def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """x − alpha·other."""
    a, b = pair("sub", input, other)
    _refuse_booleans("sub", a)
    if alpha != 1:
        a, b = pair("sub", a, b * alpha)
    return record("sub", a.array - b.array, (a, lambda g: g), (b, lambda g: -g))


def neg(input: Operand) -> Tensor:
    """−x."""
    x = read("neg", input)
    _refuse_booleans("neg", x)
    return record("neg", -x.array, (x, lambda g: -g))


@quiet
def mul(input: Operand, other: Operand) -> Tensor:
    """x·other."""
    a, b = pair("mul", input, other)
    return record("mul", a.array * b.array, (a, lambda g: g * b), (b, lambda g: g * a))


@quiet
def div(
    input: Operand, other: Operand, *, rounding_mode: Literal["floor", "trunc"] | None = None
) -> Tensor:
    """x / other, as a float unless it is rounded down ("floor") or toward zero ("trunc")."""
    if rounding_mode is None:
        a, b = pair("div", input, other, to_float=True)
        return record(
            "div", a.array / b.array, (a, lambda g: g / b), (b, lambda g: -g * (a / b) / b)
        )
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f"div: got rounding_mode {rounding_mode!r}, expected 'floor' or 'trunc'")
    a, b = _divisible("div", input, other)
    if rounding_mode == "floor":
        value = a.array // b.array
    elif a.is_floating_point():
        value = np.trunc(a.array / b.array)
    else:
        value = (a.array - np.fmod(a.array, b.array)) // b.array
    return record("div", value, (a, lambda g: g * 0), (b, lambda g: g * 0))


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """x // other."""
    return div(*_divisible("floor_divide", input, other), rounding_mode="floor")


@quiet
def remainder(input: Operand, other: Operand) -> Tensor:
    """x % other, with the sign of `other`."""
    a, b = _divisible("remainder", input, other)
    return record("remainder", a.array % b.array, (a, lambda g: g), (b, lambda g: -g * (a // b)))


@quiet
def pow(input: Operand, exponent: Operand) -> Tensor:
    """x to the power `exponent`."""
    a, b = pair("pow", input, exponent)
    if not b.is_floating_point() and (b.array < 0).any():
        raise ValueError("pow: got an integer to a negative power, expected floats. Use .float()")
    value = (a.array**b.array).astype(a.dtype, copy=False)  # NumPy's powers of booleans are int8.
    # At a = 0 the formulas meet 0·∞, where the true slope is 0. A base of 1 gives that 0.
    return record(
        "pow",
        value,
        (a, lambda g: g * b * where((a == 0) & (b == 0), 1, a) ** (b - 1)),
        (b, lambda g: g * a**b * where((a == 0) & (b >= 0), 1, a).log()),
    )


@overload
def where(condition: TensorLike) -> tuple[Tensor, ...]: ...
@overload
def where(condition: TensorLike, input: Operand, other: Operand) -> Tensor: ...
def where(condition: TensorLike, input: Any = None, other: Any = None) -> Any:
    """x where the condition holds, and `other` elsewhere. Alone, the positions where it holds."""
    if input is None and other is None:
        return read("where", condition).nonzero(as_tuple=True)
    a, b = promoted("where", input, other)
    if (mask := read("where", condition)).dtype.kind != "b":
        raise TypeError(f"where: got a condition of dtype {mask.dtype}, expected bool")
    mask, a, b = colocated("where", condition, a, b)
    broadcast_shape("where", mask.shape, a.shape, b.shape)
    return record(
        "where",
        np.where(mask.array, a.array, b.array),
        (a, lambda g: where(mask, g, 0)),
        (b, lambda g: where(mask, 0, g)),
    )


def masked_fill(input: TensorLike, mask: TensorLike, value: Operand) -> Tensor:
    """x with `value` wherever the mask is True."""
    x, mask = read("masked_fill", input), read("masked_fill", mask)
    if mask.dtype.kind != "b":
        raise TypeError(f"masked_fill: got a mask of dtype {mask.dtype}, expected bool")
    broadcast_shape("masked_fill", x.shape, mask.shape)
    return where(mask, read_for("masked_fill", value, x.dtype), x)


def maximum(input: Operand, other: Operand) -> Tensor:
    """The larger of each pair. A tie shares the gradient equally."""
    a, b = pair("maximum", input, other)
    value = np.maximum(a.array, b.array)
    return record(
        "maximum", value, (a, lambda g: _if_larger(g, a, b)), (b, lambda g: _if_larger(g, b, a))
    )


def minimum(input: Operand, other: Operand) -> Tensor:
    """The smaller of each pair. A tie shares the gradient equally."""
    a, b = pair("minimum", input, other)
    value = np.minimum(a.array, b.array)
    return record(
        "minimum", value, (a, lambda g: _if_larger(g, b, a)), (b, lambda g: _if_larger(g, a, b))
    )


def clamp(input: Operand, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """x limited to [min, max]. On a limit itself, the gradient goes to x."""
    if min is None and max is None:
        raise ValueError("clamp: got no limits, expected min, max or both")
    x = input
    if min is not None and max is not None:
        stays = isinstance(max, NUMBERS) and read("clamp", x).is_floating_point()
        if not stays:  # `max` may widen the dtype, which must happen before `min` is converted.
            x = broadcasting("clamp", x, min, max)[0]
    if min is not None:
        x, min = _with_limit("clamp", x, min)
        x = where((x < min) | min.isnan(), min, x)
    if max is not None:
        x, max = _with_limit("clamp", x, max)
        x = where((x > max) | max.isnan(), max, x)
    return read("clamp", x)


def clamp_min(input: Operand, min: Operand) -> Tensor:
    """`clamp` from below."""
    return clamp(*_with_limit("clamp_min", input, min))


def clamp_max(input: Operand, max: Operand) -> Tensor:
    """`clamp` from above."""
    x, max = _with_limit("clamp_max", input, max)
    return clamp(x, max=max)


def lerp(input: Operand, end: Operand, weight: Operand) -> Tensor:
    """The point that lies the fraction `weight` of the way from x to `end`."""
    start, end, weight = broadcasting("lerp", input, end, weight)
    # Starting from the nearer end makes the result exact at both ends.
    return where(weight < 0.5, start + (end - start) * weight, end - (end - start) * (1 - weight))


def addcmul(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Tensor:
    """x + value·tensor1·tensor2."""
    a, b, c = broadcasting("addcmul", input, tensor1, tensor2)
    return add(a, b * c, alpha=value)


def addcdiv(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Tensor:
    """x + value·tensor1/tensor2."""
    a, b, c = broadcasting("addcdiv", input, tensor1, tensor2)
    return add(a, b / c, alpha=value)


def _if_larger(grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return where(a < b, 0, where(a == b, grad / 2, grad))


def _with_limit(op: str, input: Operand, limit: Operand) -> tuple[Tensor, Tensor]:
    x, bound = pair(op, input, limit)
    if isinstance(limit, NUMBERS):
        check_fits(op, limit, x.dtype)
    return x, bound


def _divisible(op: str, x: Operand, other: Operand) -> tuple[Tensor, Tensor]:
    a, b = pair(op, x, other)
    _refuse_booleans(op, a)
    if not b.is_floating_point() and not b.array.all():
        raise ZeroDivisionError(f"{op}: got an integer divisor of 0")
    return a, b


def _refuse_booleans(op: str, x: Tensor) -> None:
    if x.array.dtype.kind == "b":
        raise TypeError(f"{op}: got dtype bool, expected numbers. For masks, use ~, &, | and ^")
