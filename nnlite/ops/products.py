"""Matrix products, and the dense layer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from nnlite.core.apply import apply
from nnlite.core.primitives import MATMUL
from nnlite.ops.errors import ShapeError
from nnlite.ops.exporting import export
from nnlite.ops.operands import TensorLike, promoted, same_dtype
from nnlite.ops.precision import autocast_as
from nnlite.ops.sparse import SparseTensor

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@export
def matmul(input: TensorLike | SparseTensor, other: TensorLike | SparseTensor) -> Tensor:
    """x @ other. Axes before the last two broadcast, and a vector acts as a row or a column."""
    if isinstance(input, SparseTensor) or isinstance(other, SparseTensor):
        return _with_sparse(input, other)
    a, b = same_dtype("matmul", input, other, kinds="fiu")
    left, right = a.array.shape, b.array.shape
    if not (left and right) or left[-1] != right[max(len(right) - 2, 0)]:
        raise ShapeError(
            f"matmul: got shapes {left} and {right}, expected (..., m, k) and (..., k, n)"
        )
    if len(left) != 2 and len(right) <= 2:
        # One tall product, so that b's gradient needs no copy for each matrix of the batch.
        a = a.reshape(math.prod(left[:-1]), left[-1])
        return matmul(a, b).view(left[:-1] + right[1:])
    if len(left) == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-2)
    if len(right) == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    batch_sizes = zip(left[-3::-1], right[-3::-1], strict=False)
    if left[:-2] != right[:-2] and any(m != n and 1 not in (m, n) for m, n in batch_sizes):
        raise ShapeError(
            f"matmul: got shapes {left} and {right}, expected batch axes that broadcast"
        )
    return apply(MATMUL, a, b)


@export
def mm(input: TensorLike | SparseTensor, mat2: TensorLike | SparseTensor) -> Tensor:
    """The product of two matrices."""
    if isinstance(input, SparseTensor) or isinstance(mat2, SparseTensor):
        return _with_sparse(input, mat2)
    return matmul(*_with_axes("mm", 2, input, mat2))


@export
def bmm(input: TensorLike, mat2: TensorLike) -> Tensor:
    """The products of two equally long batches of matrices."""
    return matmul(*_with_axes("bmm", 3, input, mat2))


@export
@autocast_as("dot")
def dot(input: TensorLike, other: TensorLike) -> Tensor:
    """The inner product of two vectors."""
    return matmul(*_with_axes("dot", 1, input, other))


@export
def outer(input: TensorLike, vec2: TensorLike) -> Tensor:
    """The matrix of all products of an element of x with one of `vec2`."""
    a, b = promoted("outer", input, vec2)
    if a.ndim != 1 or b.ndim != 1:
        raise ShapeError(f"outer: got shapes {a.shape} and {b.shape}, expected two vectors")
    return a[:, None] * b


def _with_sparse(a: Any, b: Any) -> Tensor:
    product: Tensor = a.matmul(b) if isinstance(a, SparseTensor) else b.__rmatmul__(a)
    return product


def _with_axes(op: str, count: int, x: TensorLike, other: TensorLike) -> tuple[Tensor, Tensor]:
    a, b = same_dtype(op, x, other, kinds="fiu")
    left, right = a.array.shape, b.array.shape
    if (
        not len(left) == len(right) == count
        or left[:-2] != right[:-2]
        or left[-1] != right[max(count - 2, 0)]
    ):
        expected = ["(k,) and (k,)", "(m, k) and (k, n)", "(b, m, k) and (b, k, n)"][count - 1]
        raise ShapeError(f"{op}: got shapes {a.shape} and {b.shape}, expected {expected}")
    return a, b
