"""Special functions, under SciPy's names. Many are also in `nnlite` itself."""

import math

from nnlite.core.apply import apply
from nnlite.core.op import Op
from nnlite.core.primitives import EXP, LOG, WHERE
from nnlite.core.tensor import Tensor
from nnlite.ops.activations import log_softmax, softmax
from nnlite.ops.digits import exp2
from nnlite.ops.elementwise import ERFC, by_scipy, erf, erfc, expm1, log1p, round, sigmoid as expit
from nnlite.ops.exporting import export
from nnlite.ops.operands import Operand, floating, tensor_pair
from nnlite.ops.reductions import logsumexp
from nnlite.ops.special import (
    I0E,
    I1,
    I1E,
    XLOG1PY,
    digamma,
    digamma as psi,
    erfinv,
    i0,
    igamma as gammainc,
    igammac as gammaincc,
    lgamma as gammaln,
    logit,
    mvlgamma as multigammaln,
    no_derivative,
    polygamma,
    xlogy,
)
from nnlite.ops.trigonometry import sinc

__all__ = [
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "log1p",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "polygamma",
    "psi",
    "round",
    "sinc",
    "softmax",
    "xlogy",
]

_ROOT_2_PI = math.sqrt(2 * math.pi)

NDTR = Op(
    "ndtr", lambda x: ERFC(x / -math.sqrt(2)) / 2, lambda g, x: g * EXP(x * x / -2) / _ROOT_2_PI
)
NDTRI = Op(
    "ndtri",
    lambda x: by_scipy("ndtri", x),
    lambda g, result: g * EXP(result * result / 2) * _ROOT_2_PI,
)
LOG_NDTR = Op(
    "log_ndtr",
    lambda x: by_scipy("log_ndtr", x),
    lambda g, x, result: g * EXP(x * x / -2 - result) / _ROOT_2_PI,
)
ERFCX = Op(
    "erfcx",
    lambda x: by_scipy("erfcx", x),
    lambda g, x, result: g * (2 * x * result - 2 / math.sqrt(math.pi)),
)
ENTR = Op(
    "entr",
    lambda x: WHERE(x == 0, 0, WHERE(x < 0, -math.inf, -x * LOG(x))),
    lambda g, x: -g * (1 + LOG(x)),
)
ZETA: Op = Op(
    "zeta",
    lambda s, q: by_scipy("zeta", s, q),
    no_derivative("zeta", "input"),
    lambda g, s, q: -g * s * ZETA(s + 1, q),
)


@export
def ndtr(input: Operand) -> Tensor:
    """The probability that a standard normal draw is below x."""
    return apply(NDTR, floating("ndtr", input))


@export
def ndtri(input: Operand) -> Tensor:
    """The inverse of `ndtr`."""
    return apply(NDTRI, floating("ndtri", input))


@export
def log_ndtr(input: Operand) -> Tensor:
    """The logarithm of `ndtr`, accurate far below 0."""
    return apply(LOG_NDTR, floating("log_ndtr", input))


@export
def erfcx(input: Operand) -> Tensor:
    """exp(x²)·erfc(x), without overflow."""
    return apply(ERFCX, floating("erfcx", input))


@export
def entr(input: Operand) -> Tensor:
    """−x·log(x), with 0 at 0 and −∞ below it."""
    return apply(ENTR, floating("entr", input))


@export
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """x·log(1 + other), and 0 where x is 0."""
    return apply(XLOG1PY, *tensor_pair("xlog1py", input, other, True))


@export
def i0e(input: Operand) -> Tensor:
    """exp(−|x|)·i0(x), without overflow."""
    return apply(I0E, floating("i0e", input))


@export
def i1(input: Operand) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return apply(I1, floating("i1", input))


@export
def i1e(input: Operand) -> Tensor:
    """exp(−|x|)·i1(x), without overflow."""
    return apply(I1E, floating("i1e", input))


@export
def zeta(input: Operand, other: Operand) -> Tensor:
    """Hurwitz's zeta function: the sum of (k + other)⁻ˣ over k = 0, 1, 2, ..."""
    return apply(ZETA, *tensor_pair("zeta", input, other, True))
