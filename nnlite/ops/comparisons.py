"""Comparisons and logic. Their results are not floats, so they leave nothing on the tape."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nnlite.ops.operands import Operand, TensorLike, pair, read
from nnlite.ops.recording import quiet, wrap

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _test(op: str, test: np.ufunc, x: Operand, other: Operand) -> Tensor:
    a, b = pair(op, x, other)
    return wrap(test(a.array, b.array))


def _bitwise(op: str, combine: np.ufunc, x: Operand, other: Operand) -> Tensor:
    a, b = pair(op, x, other)
    if a.is_floating_point():
        raise TypeError(f"{op}: got dtype {a.dtype}, expected booleans or integers")
    return wrap(combine(a.array, b.array))


def eq(input: Operand, other: Operand) -> Tensor:
    """x == other."""
    return _test("eq", np.equal, input, other)


def ne(input: Operand, other: Operand) -> Tensor:
    """x != other."""
    return _test("ne", np.not_equal, input, other)


def lt(input: Operand, other: Operand) -> Tensor:
    """x < other."""
    return _test("lt", np.less, input, other)


def le(input: Operand, other: Operand) -> Tensor:
    """x <= other."""
    return _test("le", np.less_equal, input, other)


def gt(input: Operand, other: Operand) -> Tensor:
    """x > other."""
    return _test("gt", np.greater, input, other)


def ge(input: Operand, other: Operand) -> Tensor:
    """x >= other."""
    return _test("ge", np.greater_equal, input, other)


def logical_and(input: Operand, other: Operand) -> Tensor:
    """Where both are non-zero."""
    return _test("logical_and", np.logical_and, input, other)


def logical_or(input: Operand, other: Operand) -> Tensor:
    """Where either is non-zero."""
    return _test("logical_or", np.logical_or, input, other)


def logical_xor(input: Operand, other: Operand) -> Tensor:
    """Where just one is non-zero."""
    return _test("logical_xor", np.logical_xor, input, other)


def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """x & other."""
    return _bitwise("bitwise_and", np.bitwise_and, input, other)


def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """x | other."""
    return _bitwise("bitwise_or", np.bitwise_or, input, other)


def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """x ^ other."""
    return _bitwise("bitwise_xor", np.bitwise_xor, input, other)


def bitwise_not(input: Operand) -> Tensor:
    """~x."""
    x = read("bitwise_not", input)
    return _bitwise("bitwise_not", np.bitwise_xor, x, True if x.dtype.kind == "b" else -1)


def logical_not(input: Operand) -> Tensor:
    """Where x is zero."""
    return wrap(np.logical_not(read("logical_not", input).array))


def isnan(input: Operand) -> Tensor:
    """Where x is NaN."""
    return wrap(np.isnan(read("isnan", input).array))


def isinf(input: Operand) -> Tensor:
    """Where x is ±∞."""
    return wrap(np.isinf(read("isinf", input).array))


def isfinite(input: Operand) -> Tensor:
    """Where x is neither NaN nor ±∞."""
    return wrap(np.isfinite(read("isfinite", input).array))


@quiet
def isclose(
    input: Operand, other: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where |x − other| <= atol + rtol·|other|."""
    a, b = pair("isclose", input, other)
    return wrap(np.isclose(a.array, b.array, rtol, atol, equal_nan))


def allclose(
    input: Operand, other: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(*pair("allclose", input, other), rtol, atol, equal_nan).array.all())


def equal(input: TensorLike, other: TensorLike) -> bool:
    """Whether both have the same shape and the same elements."""
    same_shape = read("equal", input).shape == read("equal", other).shape
    return same_shape and bool(eq(input, other).array.all())
