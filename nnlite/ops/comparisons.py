"""Comparisons and logic. Their results are not floats, so they leave nothing on the tape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.op import Op
from nnlite.ops.exporting import export
from nnlite.ops.operands import Operand, TensorLike, is_tensor, pair, read, tensor_pair

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _binary(name: str, function: np.ufunc) -> Op:
    return Op(name, lambda a, b: function(a, b))


EQ, NE = _binary("eq", np.equal), _binary("ne", np.not_equal)
LT, LE = _binary("lt", np.less), _binary("le", np.less_equal)
GT, GE = _binary("gt", np.greater), _binary("ge", np.greater_equal)
LOGICAL_AND = _binary("logical_and", np.logical_and)
LOGICAL_OR = _binary("logical_or", np.logical_or)
LOGICAL_XOR = _binary("logical_xor", np.logical_xor)
BITWISE_AND = _binary("bitwise_and", np.bitwise_and)
BITWISE_OR = _binary("bitwise_or", np.bitwise_or)
BITWISE_XOR = _binary("bitwise_xor", np.bitwise_xor)
BITWISE_NOT = Op("bitwise_not", lambda x: ~x)
LOGICAL_NOT = Op("logical_not", lambda x: np.logical_not(x))
ISNAN = Op("isnan", lambda x: np.isnan(x))
ISINF = Op("isinf", lambda x: np.isinf(x))
ISFINITE = Op("isfinite", lambda x: np.isfinite(x))
EQUAL = Op("equal", lambda a, b: (a == b).all(), kind="reduction")
ISCLOSE = Op("isclose", lambda a, b, **tolerances: np.isclose(a, b, **tolerances))


def _bitwise(op: Op, *operands: Any) -> Tensor:
    for x in operands:
        if is_tensor(x) and x.array.dtype.kind in "fV":
            raise TypeError(f"{op.name}: got dtype {x.dtype}, expected booleans or integers")
    return apply(op, *operands)


@export
def eq(input: Operand, other: Operand) -> Tensor:
    """x == other."""
    return apply(EQ, *pair("eq", input, other))


@export
def ne(input: Operand, other: Operand) -> Tensor:
    """x != other."""
    return apply(NE, *pair("ne", input, other))


@export
def lt(input: Operand, other: Operand) -> Tensor:
    """x < other."""
    return apply(LT, *pair("lt", input, other))


@export
def le(input: Operand, other: Operand) -> Tensor:
    """x <= other."""
    return apply(LE, *pair("le", input, other))


@export
def gt(input: Operand, other: Operand) -> Tensor:
    """x > other."""
    return apply(GT, *pair("gt", input, other))


@export
def ge(input: Operand, other: Operand) -> Tensor:
    """x >= other."""
    return apply(GE, *pair("ge", input, other))


@export
def logical_and(input: Operand, other: Operand) -> Tensor:
    """Where both are non-zero."""
    return apply(LOGICAL_AND, *pair("logical_and", input, other))


@export
def logical_or(input: Operand, other: Operand) -> Tensor:
    """Where either is non-zero."""
    return apply(LOGICAL_OR, *pair("logical_or", input, other))


@export
def logical_xor(input: Operand, other: Operand) -> Tensor:
    """Where just one is non-zero."""
    return apply(LOGICAL_XOR, *pair("logical_xor", input, other))


@export
def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """x & other."""
    return _bitwise(BITWISE_AND, *pair("bitwise_and", input, other))


@export
def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """x | other."""
    return _bitwise(BITWISE_OR, *pair("bitwise_or", input, other))


@export
def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """x ^ other."""
    return _bitwise(BITWISE_XOR, *pair("bitwise_xor", input, other))


@export
def bitwise_not(input: Operand) -> Tensor:
    """~x."""
    return _bitwise(BITWISE_NOT, read("bitwise_not", input))


@export
def logical_not(input: Operand) -> Tensor:
    """Where x is zero."""
    return apply(LOGICAL_NOT, read("logical_not", input))


@export
def isnan(input: Operand) -> Tensor:
    """Where x is NaN."""
    return apply(ISNAN, read("isnan", input))


@export
def isinf(input: Operand) -> Tensor:
    """Where x is ±∞."""
    return apply(ISINF, read("isinf", input))


@export
def isfinite(input: Operand) -> Tensor:
    """Where x is neither NaN nor ±∞."""
    return apply(ISFINITE, read("isfinite", input))


@export
def isclose(
    input: Operand, other: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where |x − other| <= atol + rtol·|other|."""
    a, b = tensor_pair("isclose", input, other)
    return apply(ISCLOSE, a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)


@export
def allclose(
    input: Operand, other: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(*pair("allclose", input, other), rtol, atol, equal_nan).all())


@export
def equal(input: TensorLike, other: TensorLike) -> bool:
    """Whether both have the same shape and the same elements."""
    a, b = read("equal", input), read("equal", other)
    return a.array.shape == b.array.shape and bool(apply(EQUAL, *pair("equal", input, other)))
