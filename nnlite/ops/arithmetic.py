"""Elementwise ops on operands that broadcast. In a derivative, g is the result's gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.dtypes import check_fits
from nnlite.core.events import event
from nnlite.core.op import Op
from nnlite.core.primitives import ADD, DIV, LOG, MUL, SUB, WHERE
from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    NUMBERS,
    Operand,
    TensorLike,
    broadcast_shape,
    broadcasting,
    colocated,
    is_tensor,
    pair,
    read,
    read_for,
    tensor_pair,
)
from nnlite.ops.precision import widened
from nnlite.ops.spellings import factors_by_position

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@export
def add(input: Operand, other: Any, term: Operand | None = None, *, alpha: float = 1) -> Tensor:
    """x + alpha·other. In PyTorch's older form, with a third operand, x + other·term."""
    if term is not None:
        other, alpha = term, other
    if alpha != 1:
        input, b = tensor_pair("add", input, other)
        other = b * (bool(alpha) if b.dtype.kind == "b" else alpha)
    return apply(ADD, *pair("add", input, other))


@export
def sub(input: Operand, other: Any, term: Operand | None = None, *, alpha: float = 1) -> Tensor:
    """x − alpha·other. In PyTorch's older form, with a third operand, x − other·term."""
    if term is not None:
        other, alpha = term, other
    a, b = pair("sub", input, other)
    _refuse_booleans("sub", a)
    return apply(SUB, a, b) if alpha == 1 else sub(a, b * alpha)


NEG = Op("neg", lambda x: -x, lambda g: -g)


@export
def neg(input: Operand) -> Tensor:
    """−x."""
    x = read("neg", input)
    _refuse_booleans("neg", x)
    return apply(NEG, x)


@export
def mul(input: Operand, other: Operand) -> Tensor:
    """x·other."""
    return apply(MUL, *pair("mul", input, other))


def flat(g: Any) -> Any:
    """The derivative of a staircase."""
    return ZEROS_LIKE(g)


def _truncated_quotient(a: Any, b: Any) -> Any:
    return np.trunc(a / b) if np.result_type(a, b).kind in "fV" else (a - np.fmod(a, b)) // b


ZEROS_LIKE = Op("zeros_like", lambda x: np.zeros_like(x))
FLOOR_DIVIDE = Op("floor_divide", lambda a, b: a // b, flat, flat)
TRUNC_DIVIDE = Op("trunc_divide", _truncated_quotient, flat, flat)
REMAINDER = Op("remainder", lambda a, b: a % b, lambda g: g, lambda g, a, b: -g * (a // b))


@export
def div(
    input: Operand, other: Operand, *, rounding_mode: Literal["floor", "trunc"] | None = None
) -> Tensor:
    """x / other, as a float unless it is rounded down ("floor") or toward zero ("trunc")."""
    if rounding_mode is None:
        return apply(DIV, *pair("div", input, other, True))
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f"div: got rounding_mode {rounding_mode!r}, expected 'floor' or 'trunc'")
    op = FLOOR_DIVIDE if rounding_mode == "floor" else TRUNC_DIVIDE
    return apply(op, *divisible("div", input, other))


@export
def floor_divide(input: Operand, other: Operand) -> Tensor:
    """x // other."""
    return apply(FLOOR_DIVIDE, *divisible("floor_divide", input, other))


@export
def remainder(input: Operand, other: Operand) -> Tensor:
    """x % other, with the sign of `other`."""
    return apply(REMAINDER, *divisible("remainder", input, other))


# At a = 0 the formulas meet 0·∞, where the true slope is 0. A base of 1 gives that 0.
def _slope_in_base(g: Any, a: Any, b: Any) -> Any:
    if isinstance(b, int | float):
        return g * b * a ** (b - 1) if b else flat(g)
    return g * b * WHERE((a == 0) & (b == 0), 1, a) ** (b - 1)


def _slope_in_exponent(g: Any, a: Any, b: Any, result: Any) -> Any:
    return g * result * LOG(WHERE((a == 0) & (b >= 0), 1, a))


POW = Op("pow", lambda a, b: a**b, _slope_in_base, _slope_in_exponent)


@export
def pow(input: Operand, exponent: Operand) -> Tensor:
    """x to the power `exponent`."""
    a, b = (pair if is_tensor(input) else tensor_pair)("pow", input, exponent)
    if a.array.dtype.kind in "fV":
        return apply(POW, a, b)
    _refuse_negative(read("pow", b))
    return apply(POW, a, b).to(a.dtype)  # NumPy's powers of booleans are int8.


@overload
def where(condition: TensorLike) -> tuple[Tensor, ...]: ...
@overload
def where(condition: TensorLike, input: Operand, other: Operand) -> Tensor: ...
@export
def where(condition: TensorLike, input: Any = None, other: Any = None) -> Any:
    """x where the condition holds, and `other` elsewhere. Alone, the positions where it holds."""
    if input is None and other is None:
        return read("where", condition).nonzero(as_tuple=True)
    a, b = pair("where", input, other)
    if (mask := read("where", condition)).array.dtype == np.uint8:  # PyTorch's older masks.
        condition = mask = mask.bool()
    if mask.array.dtype.kind != "b":
        raise TypeError(f"where: got a condition of dtype {mask.dtype}, expected bool")
    chosen = a if is_tensor(a) else b  # NumPy would widen bfloat16 that stands beside a number.
    if type(mask.array) is not type(chosen.array) or chosen.array.dtype.kind == "V":
        mask, a, b = colocated("where", condition, *tensor_pair("where", a, b))
    broadcast_shape("where", mask.array.shape, chosen.array.shape, getattr(b, "shape", ()))
    return apply(WHERE, mask, a, b)


@export
def masked_fill(input: TensorLike, mask: TensorLike, value: Operand) -> Tensor:
    """x with `value` wherever the mask is True."""
    x, mask = read("masked_fill", input), read("masked_fill", mask)
    if mask.dtype.kind != "b":
        raise TypeError(f"masked_fill: got a mask of dtype {mask.dtype}, expected bool")
    broadcast_shape("masked_fill", x.array.shape, mask.array.shape)
    if type(value) not in (int, float) or x.array.dtype.kind not in "fV":
        value = read_for("masked_fill", value, x.dtype)
    return where(mask, value, x)


def _if_larger(g: Any, a: Any, b: Any) -> Any:
    return WHERE(a < b, 0, WHERE(a == b, g / 2, g))


def _if_smaller(g: Any, a: Any, b: Any) -> Any:
    return _if_larger(g, b, a)


MAXIMUM = Op("maximum", lambda a, b: np.maximum(a, b), _if_larger, _if_smaller)
MINIMUM = Op("minimum", lambda a, b: np.minimum(a, b), _if_smaller, _if_larger)


@export
def maximum(input: Operand, other: Operand) -> Tensor:
    """The larger of each pair. A tie shares the gradient equally."""
    return apply(MAXIMUM, *pair("maximum", input, other))


@export
def minimum(input: Operand, other: Operand) -> Tensor:
    """The smaller of each pair. A tie shares the gradient equally."""
    return apply(MINIMUM, *pair("minimum", input, other))


CLAMP_MIN = Op(
    "clamp_min",
    lambda x, low: np.maximum(x, low),
    lambda g, x, low: WHERE(x >= low, g, 0),
    lambda g, x, low: WHERE(x < low, g, 0),
)
CLAMP_MAX = Op(
    "clamp_max",
    lambda x, high: np.minimum(x, high),
    lambda g, x, high: WHERE(x <= high, g, 0),
    lambda g, x, high: WHERE(x > high, g, 0),
)
CLAMP = Op(
    "clamp",
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    lambda g, x, low, high: WHERE((x >= low) & (x <= high), g, 0),
    lambda g, x, low, high: WHERE((x < low) & (low < high), g, 0),
    lambda g, x, low, high: WHERE((x > high) | (high < low), g, 0),
)


@export
def clamp(input: Operand, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """x limited to [min, max]. On a limit itself, the gradient goes to x."""
    if min is None and max is None:
        raise ValueError("clamp: got no limits, expected min, max or both")
    if max is None or min is None:
        op, limit = (CLAMP_MIN, min) if max is None else (CLAMP_MAX, max)
        return apply(op, *_with_limit("clamp", input, limit))
    stays = isinstance(max, NUMBERS) and read("clamp", input).is_floating_point()
    # `max` may widen the dtype, which must happen before `min` is converted.
    x = input if stays else broadcasting("clamp", input, min, max)[0]
    x, low = _with_limit("clamp", x, min)
    x, high = _with_limit("clamp", x, max)
    return apply(CLAMP, x, low, high)


@export
def clamp_min(input: Operand, min: Operand) -> Tensor:
    """`clamp` from below."""
    return apply(CLAMP_MIN, *_with_limit("clamp_min", input, min))


@export
def clamp_max(input: Operand, max: Operand) -> Tensor:
    """`clamp` from above."""
    return apply(CLAMP_MAX, *_with_limit("clamp_max", input, max))


def _between(start: Any, end: Any, weight: Any) -> Any:
    # Starting from the nearer end makes the result exact at both ends.
    span = end - start
    return WHERE(weight < 0.5, start + span * weight, end - span * (1 - weight))


LERP = Op(
    "lerp",
    _between,
    lambda g, weight: g * (1 - weight),
    lambda g, weight: g * weight,
    lambda g, start, end: g * (end - start),
)


@export
def lerp(input: Operand, end: Operand, weight: Operand) -> Tensor:
    """The point that lies the fraction `weight` of the way from x to `end`."""
    return apply(LERP, *broadcasting("lerp", input, end, weight))


@export
@factors_by_position("value")
@widened
def addcmul(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Tensor:
    """x + value·tensor1·tensor2."""
    a, b, c = broadcasting("addcmul", input, tensor1, tensor2)
    return add(a, b * c, alpha=value)


@export
@factors_by_position("value")
@widened
def addcdiv(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Tensor:
    """x + value·tensor1/tensor2."""
    a, b, c = broadcasting("addcdiv", input, tensor1, tensor2)
    return add(a, b / c, alpha=value)


def _with_limit(op: str, input: Operand, limit: Any) -> tuple[Tensor, Any]:
    x, bound = pair(op, read(op, input) if isinstance(input, NUMBERS) else input, limit)
    if isinstance(limit, NUMBERS):
        check_fits(op, limit, x.dtype)
    return x, bound


def divisible(op: str, x: Operand, other: Operand) -> tuple[Any, Any]:
    a, b = pair(op, x, other)
    _refuse_booleans(op, a)
    if (a if is_tensor(a) else b).array.dtype.kind not in "fV":
        _refuse_zero(op, read(op, b))
    return a, b


@event("check")
def _refuse_negative(exponent: Tensor) -> None:
    if (exponent.array < 0).any():
        raise ValueError("pow: got an integer to a negative power, expected floats. Use .float()")


@event("check")
def _refuse_zero(op: str, divisor: Tensor) -> None:
    if not divisor.array.all():
        raise ZeroDivisionError(f"{op}: got an integer divisor of 0")


def _refuse_booleans(op: str, x: Any) -> None:
    if is_tensor(x) and x.array.dtype.kind == "b":
        raise TypeError(f"{op}: got dtype bool, expected numbers. For masks, use ~, &, | and ^")
