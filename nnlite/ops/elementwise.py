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
def exp(input: Operand) -> Tensor:
    """eˣ."""
    a = floating("exp", input)
    return record("exp", np.exp(a.array), (a, lambda g: g * exp(a)))


@quiet
def expm1(input: Operand) -> Tensor:
    """eˣ − 1, accurate near 0."""
    a = floating("expm1", input)
    return record("expm1", np.expm1(a.array), (a, lambda g: g * exp(a)))


@quiet
def log(input: Operand) -> Tensor:
    """The natural logarithm."""
    a = floating("log", input)
    return record("log", np.log(a.array), (a, lambda g: g / a))


@quiet
def log1p(input: Operand) -> Tensor:
    """log(1 + x), accurate near 0."""
    a = floating("log1p", input)
    return record("log1p", np.log1p(a.array), (a, lambda g: g / (1 + a)))


@quiet
def log2(input: Operand) -> Tensor:
    """The logarithm to base 2."""
    a = floating("log2", input)
    return record("log2", np.log2(a.array), (a, lambda g: g / (a * math.log(2))))


@quiet
def log10(input: Operand) -> Tensor:
    """The logarithm to base 10."""
    a = floating("log10", input)
    return record("log10", np.log10(a.array), (a, lambda g: g / (a * math.log(10))))


@quiet
def sqrt(input: Operand) -> Tensor:
    """√x."""
    a = floating("sqrt", input)
    return record("sqrt", np.sqrt(a.array), (a, lambda g: g / (2 * sqrt(a))))


@quiet
def rsqrt(input: Operand) -> Tensor:
    """1/√x."""
    a = floating("rsqrt", input)
    return record("rsqrt", 1 / np.sqrt(a.array), (a, lambda g: -0.5 * g * rsqrt(a) / a))


@quiet
def reciprocal(input: Operand) -> Tensor:
    """1/x."""
    a = floating("reciprocal", input)
    return record("reciprocal", 1 / a.array, (a, lambda g: -g / a / a))


@quiet
def square(input: Operand) -> Tensor:
    """x²."""
    a = read("square", input)
    a = a.long() if a.array.dtype.kind == "b" else a
    return record("square", a.array * a.array, (a, lambda g: 2 * g * a))


@quiet
def sin(input: Operand) -> Tensor:
    """The sine, of radians."""
    a = floating("sin", input)
    return record("sin", np.sin(a.array), (a, lambda g: g * cos(a)))


@quiet
def cos(input: Operand) -> Tensor:
    """The cosine, of radians."""
    a = floating("cos", input)
    return record("cos", np.cos(a.array), (a, lambda g: -g * sin(a)))


@quiet
def tan(input: Operand) -> Tensor:
    """The tangent, of radians."""
    a = floating("tan", input)
    return record("tan", np.tan(a.array), (a, lambda g: g / square(cos(a))))


@quiet
def atan(input: Operand) -> Tensor:
    """The inverse tangent."""
    a = floating("atan", input)
    return record("atan", np.arctan(a.array), (a, lambda g: g / (1 + a * a)))


@quiet
def sinh(input: Operand) -> Tensor:
    """The hyperbolic sine."""
    a = floating("sinh", input)
    return record("sinh", np.sinh(a.array), (a, lambda g: g * cosh(a)))


@quiet
def cosh(input: Operand) -> Tensor:
    """The hyperbolic cosine."""
    a = floating("cosh", input)
    return record("cosh", np.cosh(a.array), (a, lambda g: g * sinh(a)))


def erf(input: Operand) -> Tensor:
    """The error function."""
    a = floating("erf", input)
    return record(
        "erf", special.erf(a.array), (a, lambda g: g * exp(-a * a) * (2 / math.sqrt(math.pi)))
    )


def abs(input: Operand) -> Tensor:
    """|x|. Its gradient at 0 is 0."""
    a = read("abs", input)
    return record("abs", np.abs(a.array), (a, lambda g: g * sign(a)))


def sign(input: Operand) -> Tensor:
    """−1, 0 or 1. A NaN gives 0."""
    a = read("sign", input)
    value = (a.array > 0).astype(np.int8) - (a.array < 0)
    return record("sign", value.astype(a.dtype), (a, _flat))


def floor(input: Operand) -> Tensor:
    """The nearest whole number at or below x."""
    a = read("floor", input)
    return record("floor", np.floor(a.array), (a, _flat)) if a.is_floating_point() else a.clone()


def ceil(input: Operand) -> Tensor:
    """The nearest whole number at or above x."""
    a = read("ceil", input)
    return record("ceil", np.ceil(a.array), (a, _flat)) if a.is_floating_point() else a.clone()


@quiet
def round(input: Operand, *, decimals: int = 0) -> Tensor:
    """The nearest number with that many decimals. A half goes to the even neighbour."""
    a = read("round", input)
    if not a.is_floating_point() and decimals >= 0:
        return a.clone()
    value = np.round(a.array.astype(np.promote_types(a.dtype, np.float32)), decimals)
    return record("round", value.astype(a.dtype), (a, _flat))


def nan_to_num(
    input: Operand, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """x with NaN and ±∞ replaced: by default with 0 and the largest finite numbers."""
    a = read("nan_to_num", input)
    if not a.is_floating_point():
        return a.clone()
    largest = float(np.finfo(a.dtype).max)
    a = where(a == math.inf, largest if posinf is None else posinf, a)
    a = where(a == -math.inf, -largest if neginf is None else neginf, a)
    return where(a.isnan(), nan, a)


def _flat(grad: Tensor) -> Tensor:
    """The derivative of a staircase."""
    return grad.new_zeros(grad.shape)
