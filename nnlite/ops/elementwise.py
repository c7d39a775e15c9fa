"""Elementwise functions of one operand. In each derivative, g is the result's gradient."""

from __future__ import annotations

import importlib
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.dtypes import float_info
from nnlite.core.numerics import module_of
from nnlite.core.op import Op
from nnlite.core.primitives import EXP, LOG, WHERE
from nnlite.core.seam import run_ufunc
from nnlite.ops.arithmetic import flat
from nnlite.ops.exporting import export
from nnlite.ops.operands import Operand, floating, read

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


EXPM1 = Op("expm1", lambda x: np.expm1(x), lambda g, result: g * (result + 1))
LOG1P = Op("log1p", lambda x: np.log1p(x), lambda g, x: g / (1 + x))
LOG2 = Op("log2", lambda x: np.log2(x), lambda g, x: g / (x * math.log(2)))
LOG10 = Op("log10", lambda x: np.log10(x), lambda g, x: g / (x * math.log(10)))
SQRT = Op("sqrt", lambda x: np.sqrt(x), lambda g, result: g / (2 * result))
RSQRT = Op("rsqrt", lambda x: 1 / np.sqrt(x), lambda g, result: -0.5 * g * result * result * result)
RECIPROCAL = Op("reciprocal", lambda x: 1 / x, lambda g, result: -g * result * result)
SIN: Op = Op("sin", lambda x: np.sin(x), lambda g, x: g * COS(x))
COS: Op = Op("cos", lambda x: np.cos(x), lambda g, x: -g * SIN(x))
TAN = Op("tan", lambda x: np.tan(x), lambda g, result: g * (1 + result * result))
ATAN = Op("atan", lambda x: np.arctan(x), lambda g, x: g / (1 + x * x))
SINH: Op = Op("sinh", lambda x: np.sinh(x), lambda g, x: g * COSH(x))
COSH: Op = Op("cosh", lambda x: np.cosh(x), lambda g, x: g * SINH(x))
TANH = Op("tanh", lambda x: np.tanh(x), lambda g, result: g * (1 - result * result))
SIGMOID = Op("sigmoid", lambda x: 1 / (1 + np.exp(-x)), lambda g, result: g * result * (1 - result))
ERF = Op("erf", lambda x: by_scipy("erf", x), lambda g, x: g * _bell(x))
ERFC = Op("erfc", lambda x: by_scipy("erfc", x), lambda g, x: -g * _bell(x))
SQUARE = Op("square", lambda x: x * x, lambda g, x: 2 * g * x)
ABS = Op("abs", lambda x: np.abs(x), lambda g, x: g * SIGN(x))
SIGN: Op = Op("sign", lambda x: ((x > 0).astype(np.int8) - (x < 0)).astype(x.dtype), flat)
FLOOR = Op("floor", lambda x: np.floor(x), flat)
CEIL = Op("ceil", lambda x: np.ceil(x), flat)
ROUND = Op("round", lambda x, *, decimals: np.round(x, decimals), flat)


def by_scipy(name: str, *arrays: Any) -> Any:
    """One of SciPy's special functions, in the dtype of the last array."""
    home = "scipy.special" if module_of(arrays[-1]) is np else "cupyx.scipy.special"
    values = run_ufunc(getattr(importlib.import_module(home), name), *arrays)
    return values.astype(arrays[-1].dtype, copy=False)


def _bell(x: Any) -> Any:
    return EXP(-x * x) * (2 / math.sqrt(math.pi))


@export
def exp(input: Operand) -> Tensor:
    """eˣ."""
    return apply(EXP, floating("exp", input))


@export
def expm1(input: Operand) -> Tensor:
    """eˣ − 1, accurate near 0."""
    return apply(EXPM1, floating("expm1", input))


@export
def log(input: Operand) -> Tensor:
    """The natural logarithm."""
    return apply(LOG, floating("log", input))


@export
def log1p(input: Operand) -> Tensor:
    """log(1 + x), accurate near 0."""
    return apply(LOG1P, floating("log1p", input))


@export
def log2(input: Operand) -> Tensor:
    """The logarithm to base 2."""
    return apply(LOG2, floating("log2", input))


@export
def log10(input: Operand) -> Tensor:
    """The logarithm to base 10."""
    return apply(LOG10, floating("log10", input))


@export
def sqrt(input: Operand) -> Tensor:
    """√x."""
    return apply(SQRT, floating("sqrt", input))


@export
def rsqrt(input: Operand) -> Tensor:
    """1/√x."""
    return apply(RSQRT, floating("rsqrt", input))


@export
def reciprocal(input: Operand) -> Tensor:
    """1/x."""
    return apply(RECIPROCAL, floating("reciprocal", input))


@export
def sin(input: Operand) -> Tensor:
    """The sine, of radians."""
    return apply(SIN, floating("sin", input))


@export
def cos(input: Operand) -> Tensor:
    """The cosine, of radians."""
    return apply(COS, floating("cos", input))


@export
def tan(input: Operand) -> Tensor:
    """The tangent, of radians."""
    return apply(TAN, floating("tan", input))


@export
def atan(input: Operand) -> Tensor:
    """The inverse tangent."""
    return apply(ATAN, floating("atan", input))


@export
def sinh(input: Operand) -> Tensor:
    """The hyperbolic sine."""
    return apply(SINH, floating("sinh", input))


@export
def cosh(input: Operand) -> Tensor:
    """The hyperbolic cosine."""
    return apply(COSH, floating("cosh", input))


@export
def tanh(input: Operand) -> Tensor:
    """The hyperbolic tangent."""
    return apply(TANH, floating("tanh", input))


@export
def sigmoid(input: Operand) -> Tensor:
    """1 / (1 + e⁻ˣ)."""
    return apply(SIGMOID, floating("sigmoid", input))


@export
def erf(input: Operand) -> Tensor:
    """The error function."""
    return apply(ERF, floating("erf", input))


@export
def erfc(input: Operand) -> Tensor:
    """1 − erf(x), accurate where that is near 0."""
    return apply(ERFC, floating("erfc", input))


@export
def square(input: Operand) -> Tensor:
    """x²."""
    x = read("square", input)
    return apply(SQUARE, x.long() if x.array.dtype.kind == "b" else x)


@export
def abs(input: Operand) -> Tensor:
    """|x|. Its gradient at 0 is 0."""
    return apply(ABS, read("abs", input))


@export
def sign(input: Operand) -> Tensor:
    """−1, 0 or 1. A NaN gives 0."""
    return apply(SIGN, read("sign", input))


@export
def floor(input: Operand) -> Tensor:
    """The nearest whole number at or below x."""
    x = read("floor", input)
    return apply(FLOOR, x) if x.is_floating_point() else x.clone()


@export
def ceil(input: Operand) -> Tensor:
    """The nearest whole number at or above x."""
    x = read("ceil", input)
    return apply(CEIL, x) if x.is_floating_point() else x.clone()


@export
def round(input: Operand, *, decimals: int = 0) -> Tensor:
    """The nearest number with that many decimals. A half goes to the even neighbour."""
    x = read("round", input)
    if x.is_floating_point():
        return apply(ROUND, x, decimals=decimals)
    return x.clone() if decimals >= 0 else round(x.double(), decimals=decimals).to(x.dtype)


NAN_TO_NUM = Op(
    "nan_to_num",
    lambda x, *, nan, high, low: WHERE(
        x != x, nan, WHERE(x == math.inf, high, WHERE(x == -math.inf, low, x))
    ),
    lambda g, x: WHERE(ABS(x) < math.inf, g, 0),
)


@export
def nan_to_num(
    input: Operand, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """x with NaN and ±∞ replaced: by default with 0 and the largest finite numbers."""
    x = read("nan_to_num", input)
    if not x.is_floating_point():
        return x.clone()
    largest = float(float_info(x.dtype).max)
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return apply(NAN_TO_NUM, x, nan=nan or 0.0, high=high, low=low)
