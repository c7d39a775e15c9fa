"""Elementwise functions of one operand. In each derivative, g is the result's gradient."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnlite.core import special
from nnlite.ops.arithmetic import where
from nnlite.ops.operands import Operand, floating, read
from nnlite.ops.recording import quiet, record

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@quiet
def exp(x: Operand, /) -> Tensor:
    """eˣ."""
    a = floating("exp", x)
    return record("exp", np.exp(a.array), (a, lambda g: g * exp(a)))


@quiet
def expm1(x: Operand, /) -> Tensor:
    """eˣ − 1, accurate near 0."""
    a = floating("expm1", x)
    return record("expm1", np.expm1(a.array), (a, lambda g: g * exp(a)))


@quiet
def log(x: Operand, /) -> Tensor:
    """The natural logarithm."""
    a = floating("log", x)
    return record("log", np.log(a.array), (a, lambda g: g / a))


@quiet
def log1p(x: Operand, /) -> Tensor:
    """log(1 + x), accurate near 0."""
    a = floating("log1p", x)
    return record("log1p", np.log1p(a.array), (a, lambda g: g / (1 + a)))


@quiet
def log2(x: Operand, /) -> Tensor:
    """The logarithm to base 2."""
    a = floating("log2", x)
    return record("log2", np.log2(a.array), (a, lambda g: g / (a * math.log(2))))


@quiet
def log10(x: Operand, /) -> Tensor:
    """The logarithm to base 10."""
    a = floating("log10", x)
    return record("log10", np.log10(a.array), (a, lambda g: g / (a * math.log(10))))


@quiet
def sqrt(x: Operand, /) -> Tensor:
    """√x."""
    a = floating("sqrt", x)
    return record("sqrt", np.sqrt(a.array), (a, lambda g: g / (2 * sqrt(a))))


@quiet
def rsqrt(x: Operand, /) -> Tensor:
    """1/√x."""
    a = floating("rsqrt", x)
    return record("rsqrt", 1 / np.sqrt(a.array), (a, lambda g: -0.5 * g * rsqrt(a) / a))


@quiet
def reciprocal(x: Operand, /) -> Tensor:
    """1/x."""
    a = floating("reciprocal", x)
    return record("reciprocal", 1 / a.array, (a, lambda g: -g / a / a))


@quiet
def square(x: Operand, /) -> Tensor:
    """x²."""
    a = read("square", x)
    a = a.long() if a.array.dtype.kind == "b" else a
    return record("square", a.array * a.array, (a, lambda g: 2 * g * a))


@quiet
def sin(x: Operand, /) -> Tensor:
    """The sine, of radians."""
    a = floating("sin", x)
    return record("sin", np.sin(a.array), (a, lambda g: g * cos(a)))


@quiet
def cos(x: Operand, /) -> Tensor:
    """The cosine, of radians."""
    a = floating("cos", x)
    return record("cos", np.cos(a.array), (a, lambda g: -g * sin(a)))


@quiet
def tan(x: Operand, /) -> Tensor:
    """The tangent, of radians."""
    a = floating("tan", x)
    return record("tan", np.tan(a.array), (a, lambda g: g / square(cos(a))))


@quiet
def atan(x: Operand, /) -> Tensor:
    """The inverse tangent."""
    a = floating("atan", x)
    return record("atan", np.arctan(a.array), (a, lambda g: g / (1 + a * a)))


@quiet
def sinh(x: Operand, /) -> Tensor:
    """The hyperbolic sine."""
    a = floating("sinh", x)
    return record("sinh", np.sinh(a.array), (a, lambda g: g * cosh(a)))


@quiet
def cosh(x: Operand, /) -> Tensor:
    """The hyperbolic cosine."""
    a = floating("cosh", x)
    return record("cosh", np.cosh(a.array), (a, lambda g: g * sinh(a)))


def erf(x: Operand, /) -> Tensor:
    """The error function."""
    a = floating("erf", x)
    return record(
        "erf", special.erf(a.array), (a, lambda g: g * exp(-a * a) * (2 / math.sqrt(math.pi)))
    )


def abs(x: Operand, /) -> Tensor:
    """|x|. Its gradient at 0 is 0."""
    a = read("abs", x)
    return record("abs", np.abs(a.array), (a, lambda g: g * sign(a)))


def sign(x: Operand, /) -> Tensor:
    """−1, 0 or 1. A NaN gives 0."""
    a = read("sign", x)
    value = (a.array > 0).astype(np.int8) - (a.array < 0)
    return record("sign", value.astype(a.dtype), (a, _flat))


def floor(x: Operand, /) -> Tensor:
    """The nearest whole number at or below x."""
    a = read("floor", x)
    return record("floor", np.floor(a.array), (a, _flat)) if a.is_floating_point() else a.clone()


def ceil(x: Operand, /) -> Tensor:
    """The nearest whole number at or above x."""
    a = read("ceil", x)
    return record("ceil", np.ceil(a.array), (a, _flat)) if a.is_floating_point() else a.clone()


@quiet
def round(x: Operand, /, *, decimals: int = 0) -> Tensor:
    """The nearest number with that many decimals. A half goes to the even neighbour."""
    a = read("round", x)
    if not a.is_floating_point() and decimals >= 0:
        return a.clone()
    value = np.round(a.array.astype(np.promote_types(a.dtype, np.float32)), decimals)
    return record("round", value.astype(a.dtype), (a, _flat))


def nan_to_num(
    x: Operand, /, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """x with NaN and ±∞ replaced: by default with 0 and the largest finite numbers."""
    a = read("nan_to_num", x)
    if not a.is_floating_point():
        return a.clone()
    largest = float(np.finfo(a.dtype).max)
    a = where(a == math.inf, largest if posinf is None else posinf, a)
    a = where(a == -math.inf, -largest if neginf is None else neginf, a)
    return where(a.isnan(), nan, a)


def _flat(grad: Tensor) -> Tensor:
    """The derivative of a staircase."""
    return grad.new_zeros(grad.shape)
