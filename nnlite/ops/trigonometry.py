"""Inverse trigonometric functions, and angles."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.op import Op
from nnlite.core.primitives import (
    MUL,
    WHERE,
)
from nnlite.ops.elementwise import COS, RSQRT
from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    Operand,
    floating,
    pair,
)

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


ASIN = Op("asin", lambda x: np.arcsin(x), lambda g, x: g * RSQRT(1 - x * x))
ACOS = Op("acos", lambda x: np.arccos(x), lambda g, x: -g * RSQRT(1 - x * x))
ASINH = Op("asinh", lambda x: np.arcsinh(x), lambda g, x: g * RSQRT(x * x + 1))
ACOSH = Op("acosh", lambda x: np.arccosh(x), lambda g, x: g * RSQRT(x * x - 1))
ATANH = Op("atanh", lambda x: np.arctanh(x), lambda g, x: g / (1 - x * x))
HYPOT = Op(
    "hypot",
    lambda a, b: np.hypot(a, b),
    lambda g, a, result: g * (a / result),
    lambda g, b, result: g * (b / result),
)


def _over_squared_radius(side: Any, other: Any) -> Any:
    squared = side * side + other * other
    return side / WHERE(squared == 0, 1, squared)  # At the origin the slope is taken to be 0.


ATAN2 = Op(
    "atan2",
    lambda a, b: np.arctan2(a, b),
    lambda g, a, b: g * _over_squared_radius(b, a),
    lambda g, a, b: -g * _over_squared_radius(a, b),
)


def _slope_of_sinc(g: Any, x: Any, result: Any) -> Any:
    # The formula is 0/0 at 0. There the first term of its series has the same value and slope.
    slope = (COS(math.pi * x) - result) / WHERE(x == 0, 1, x)
    return g * WHERE(x == 0, x * (-(math.pi**2) / 3), slope)


SINC = Op("sinc", lambda x: WHERE(x == 0, 1, np.sin(math.pi * x) / (math.pi * x)), _slope_of_sinc)


@export
def asin(input: Operand) -> Tensor:
    """The inverse sine."""
    return apply(ASIN, floating("asin", input))


@export
def acos(input: Operand) -> Tensor:
    """The inverse cosine."""
    return apply(ACOS, floating("acos", input))


@export
def asinh(input: Operand) -> Tensor:
    """The inverse hyperbolic sine."""
    return apply(ASINH, floating("asinh", input))


@export
def acosh(input: Operand) -> Tensor:
    """The inverse hyperbolic cosine."""
    return apply(ACOSH, floating("acosh", input))


@export
def atanh(input: Operand) -> Tensor:
    """The inverse hyperbolic tangent."""
    return apply(ATANH, floating("atanh", input))


@export
def atan2(input: Operand, other: Operand) -> Tensor:
    """The angle of the point (other, x), from −π to π."""
    return apply(ATAN2, *pair("atan2", input, other, True))


@export
def hypot(input: Operand, other: Operand) -> Tensor:
    """√(x² + other²), without overflow."""
    return apply(HYPOT, *pair("hypot", input, other, True))


@export
def sinc(input: Operand) -> Tensor:
    """sin(πx) / (πx), and 1 at 0."""
    return apply(SINC, floating("sinc", input))


@export
def deg2rad(input: Operand) -> Tensor:
    """Degrees as radians."""
    return apply(MUL, floating("deg2rad", input), math.pi / 180)


@export
def rad2deg(input: Operand) -> Tensor:
    """Radians as degrees."""
    return apply(MUL, floating("rad2deg", input), 180 / math.pi)
