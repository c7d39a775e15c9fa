"""The special functions that probability needs. SciPy computes most of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.numerics import module_of
from nnlite.core.op import Op
from nnlite.core.primitives import (
    EXP,
    LOG,
    WHERE,
)
from nnlite.ops.elementwise import LOG1P, SIGMOID, SIGN, by_scipy
from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    Operand,
    floating,
    pair,
    tensor_pair,
)
from nnlite.ops.precision import widened

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _polygamma(x: Any, *, n: int) -> Any:
    if n == 0:
        return by_scipy("digamma", x)
    order = module_of(x).full((), n + 1, x.dtype)
    return by_scipy("zeta", order, x) * ((-1.0) ** (n + 1) * math.factorial(n))


POLYGAMMA: Op = Op("polygamma", _polygamma, lambda g, x, n: g * POLYGAMMA(x, n=n + 1))
LGAMMA = Op("lgamma", lambda x: by_scipy("gammaln", x), lambda g, x: g * POLYGAMMA(x, n=0))
ERFINV = Op(
    "erfinv",
    lambda x: by_scipy("erfinv", x),
    lambda g, result: g * EXP(result * result) * (math.sqrt(math.pi) / 2),
)
LOGIT = Op(
    "logit",
    lambda x: np.log(x / (1 - x)),
    lambda g, x: g / WHERE((x < 0) | (x > 1), math.nan, x * (1 - x)),
)
XLOGY: Op = Op(
    "xlogy",
    lambda a, b: WHERE((a == 0) & (b == b), 0, a * np.log(b)),
    lambda g, a, b: g * LOG(WHERE((a == 0) & (b <= 0), 1, b)),
    lambda g, a, b: g * a / b,
)
XLOG1PY: Op = Op(
    "xlog1py",
    lambda a, b: WHERE((a == 0) & (b == b), 0, a * np.log1p(b)),
    lambda g, a, b: g * LOG1P(WHERE((a == 0) & (b <= -1), 0, b)),
    lambda g, a, b: g * a / (1 + b),
)
LOGADDEXP = Op(
    "logaddexp",
    lambda a, b: np.logaddexp(a, b),
    lambda g, a, b: g * SIGMOID(a - b),
    lambda g, a, b: g * SIGMOID(b - a),
)


def _over_x(bessel: Any, x: Any) -> Any:
    """I₁(x)/x, which tends to ½."""
    return WHERE(x == 0, 0.5, bessel / WHERE(x == 0, 1, x))


I0: Op = Op("i0", lambda x: by_scipy("i0", x), lambda g, x: g * I1(x))
I1: Op = Op(
    "i1", lambda x: by_scipy("i1", x), lambda g, x, result: g * (I0(x) - _over_x(result, x))
)
I0E: Op = Op(
    "i0e", lambda x: by_scipy("i0e", x), lambda g, x, result: g * (I1E(x) - SIGN(x) * result)
)
I1E: Op = Op(
    "i1e",
    lambda x: by_scipy("i1e", x),
    lambda g, x, result: g * (I0E(x) - SIGN(x) * result - _over_x(result, x)),
)


def no_derivative(op: str, what: str) -> Callable[[Any], Any]:
    def refuse(g: Any) -> Any:
        raise NotImplementedError(f"{op}: there is no derivative for {what}. Pass it detached")

    return refuse


def _gamma_density(a: Any, x: Any) -> Any:
    return EXP((a - 1) * LOG(x) - x - LGAMMA(a))


IGAMMA = Op(
    "igamma",
    lambda a, x: by_scipy("gammainc", a, x),
    no_derivative("igamma", "input"),
    lambda g, a, x: g * _gamma_density(a, x),
)
IGAMMAC = Op(
    "igammac",
    lambda a, x: by_scipy("gammaincc", a, x),
    no_derivative("igammac", "input"),
    lambda g, a, x: -g * _gamma_density(a, x),
)


@export
def lgamma(input: Operand) -> Tensor:
    """log |Γ(x)|."""
    return apply(LGAMMA, floating("lgamma", input))


@export
def digamma(input: Operand) -> Tensor:
    """The derivative of `lgamma`."""
    return apply(POLYGAMMA, floating("digamma", input), n=0)


@export
def polygamma(n: int, input: Operand) -> Tensor:
    """The nth derivative of `digamma`."""
    if n < 0:
        raise ValueError(f"polygamma: got n={n}, expected at least 0")
    return apply(POLYGAMMA, floating("polygamma", input), n=n)


@export
@widened
def mvlgamma(input: Operand, p: int) -> Tensor:
    """The logarithm of the gamma function of p dimensions."""
    x = floating("mvlgamma", input)
    if p < 1:
        raise ValueError(f"mvlgamma: got p={p}, expected at least 1")
    first = lgamma(x) + p * (p - 1) / 4 * math.log(math.pi)
    return sum((lgamma(x - i / 2) for i in range(1, p)), first)


@export
def erfinv(input: Operand) -> Tensor:
    """The inverse of `erf`."""
    return apply(ERFINV, floating("erfinv", input))


@export
def logit(input: Operand, eps: float | None = None) -> Tensor:
    """log(x / (1 − x)), the inverse of `sigmoid`. `eps` first keeps x that far from 0 and 1."""
    x = floating("logit", input)
    return apply(LOGIT, x if eps is None else x.clamp(eps, 1 - eps))


@export
def xlogy(input: Operand, other: Operand) -> Tensor:
    """x·log(other), and 0 where x is 0."""
    return apply(XLOGY, *tensor_pair("xlogy", input, other, True))


@export
def logaddexp(input: Operand, other: Operand) -> Tensor:
    """log(eˣ + e^other), without overflow."""
    return apply(LOGADDEXP, *pair("logaddexp", input, other, True))


@export
@widened
def logaddexp2(input: Operand, other: Operand) -> Tensor:
    """log₂(2ˣ + 2^other), without overflow."""
    a, b = tensor_pair("logaddexp2", input, other, True)
    return apply(LOGADDEXP, a * math.log(2), b * math.log(2)) / math.log(2)


@export
def i0(input: Operand) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return apply(I0, floating("i0", input))


@export
def igamma(input: Operand, other: Operand) -> Tensor:
    """The share of Γ(x)'s integral that lies below `other`."""
    return apply(IGAMMA, *tensor_pair("igamma", input, other, True))


@export
def igammac(input: Operand, other: Operand) -> Tensor:
    """The share of Γ(x)'s integral that lies above `other`."""
    return apply(IGAMMAC, *tensor_pair("igammac", input, other, True))
