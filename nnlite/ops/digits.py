"""Elementwise ops on the signs, digits and divisors of numbers."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnlite.core import dtypes
from nnlite.core.apply import apply
from nnlite.core.op import Op
from nnlite.core.primitives import (
    WHERE,
)
from nnlite.core.seam import run_ufunc
from nnlite.ops.arithmetic import TRUNC_DIVIDE, divisible, flat, pow, sub
from nnlite.ops.comparisons import EQ
from nnlite.ops.elementwise import SIGN
from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    Operand,
    floating,
    pair,
    read,
    read_for,
    tensor_pair,
)
from nnlite.ops.precision import widened

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


TRUNC = Op("trunc", lambda x: np.trunc(x), flat)
FRAC = Op("frac", lambda x: x - np.trunc(x), lambda g: g)
FMOD = Op("fmod", lambda a, b: np.fmod(a, b), lambda g: g, lambda g, a, b: -g * TRUNC_DIVIDE(a, b))
EXP2 = Op("exp2", lambda x: np.exp2(x), lambda g, result: g * result * math.log(2))
SIGNBIT = Op("signbit", lambda x: np.signbit(x))
COPYSIGN = Op(
    "copysign",
    lambda a, b: np.copysign(a, b),
    lambda g, a, result: g * SIGN(a) * SIGN(result),
    flat,
)
NEXTAFTER = Op(
    "nextafter",
    lambda a, b: run_ufunc(np.nextafter, a, b),
    lambda g, a, b: WHERE(a == b, 0, g),
    flat,
)
HEAVISIDE = Op("heaviside", lambda a, b: np.where(a == 0, b, a > 0))
GCD = Op("gcd", lambda a, b: run_ufunc(np.gcd, a, b))
LCM = Op("lcm", lambda a, b: run_ufunc(np.lcm, a, b))
LEFT_SHIFT = Op("bitwise_left_shift", lambda a, b: a << b)
RIGHT_SHIFT = Op("bitwise_right_shift", lambda a, b: a >> b)


@export
def trunc(input: Operand) -> Tensor:
    """x without its fraction."""
    x = read("trunc", input)
    return apply(TRUNC, x) if x.is_floating_point() else x.clone()


@export
def frac(input: Operand) -> Tensor:
    """The fraction of x, with x's sign."""
    return apply(FRAC, floating("frac", input))


@export
def fmod(input: Operand, other: Operand) -> Tensor:
    """What is left of x after dividing by `other`, with the sign of x."""
    return apply(FMOD, *divisible("fmod", input, other))


@export
def exp2(input: Operand) -> Tensor:
    """2ˣ."""
    return apply(EXP2, floating("exp2", input))


@export
@widened
def ldexp(input: Operand, other: Operand) -> Tensor:
    """x·2^other."""
    x, power = tensor_pair("ldexp", input, other, True)
    return x * apply(EXP2, power)


@export
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`pow` in float64."""
    return pow(*[read_for("float_power", x, dtypes.float64) for x in (input, exponent)])


@export
def rsub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """other − alpha·x."""
    return sub(*pair("rsub", input, other)[::-1], alpha=alpha)


@export
def positive(input: Operand) -> Tensor:
    """x itself."""
    return read("positive", input)


@export
def signbit(input: Operand) -> Tensor:
    """Where x is negative, or −0."""
    return apply(SIGNBIT, read("signbit", input))


@export
def copysign(input: Operand, other: Operand) -> Tensor:
    """|x| with the sign of `other`."""
    return apply(COPYSIGN, *tensor_pair("copysign", input, other, True))


@export
def nextafter(input: Operand, other: Operand) -> Tensor:
    """The float next to x, in the direction of `other`."""
    return apply(NEXTAFTER, *pair("nextafter", input, other, True))


@export
def heaviside(input: Operand, values: Operand) -> Tensor:
    """0 below 0, 1 above it, and `values` at 0."""
    return apply(HEAVISIDE, *tensor_pair("heaviside", input, values))


@export
def fmax(input: Operand, other: Operand) -> Tensor:
    """The larger of each pair, or the one that is not NaN."""
    a, b = tensor_pair("fmax", input, other)
    return apply(WHERE, (a >= b) | b.isnan(), a, b)


@export
def fmin(input: Operand, other: Operand) -> Tensor:
    """The smaller of each pair, or the one that is not NaN."""
    a, b = tensor_pair("fmin", input, other)
    return apply(WHERE, (a <= b) | b.isnan(), a, b)


@export
def isposinf(input: Operand) -> Tensor:
    """Where x is ∞."""
    return apply(EQ, read("isposinf", input), math.inf)


@export
def isneginf(input: Operand) -> Tensor:
    """Where x is −∞."""
    return apply(EQ, read("isneginf", input), -math.inf)


def _of_integers(op: Op, input: Operand, other: Operand) -> Tensor:
    a, b = tensor_pair(op.name, input, other)
    if a.dtype.kind not in "iu":
        raise TypeError(f"{op.name}: got dtype {a.dtype}, expected integers")
    return apply(op, a, b)


@export
def gcd(input: Operand, other: Operand) -> Tensor:
    """The greatest common divisor."""
    return _of_integers(GCD, input, other)


@export
def lcm(input: Operand, other: Operand) -> Tensor:
    """The least common multiple."""
    return _of_integers(LCM, input, other)


@export
def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """x << other."""
    return _of_integers(LEFT_SHIFT, input, other)


@export
def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """x >> other."""
    return _of_integers(RIGHT_SHIFT, input, other)
