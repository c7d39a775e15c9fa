"""Linear algebra. A matrix is the last two axes of a tensor, and the axes before are a batch."""

import functools
import math
from collections.abc import Sequence
from typing import Unpack

from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.ops import contractions, indexing, joining, reductions
from nnlite.ops.elimination import lu, lu_factor, lu_solve
from nnlite.ops.exporting import export
from nnlite.ops.factorizations import LinAlgError
from nnlite.ops.matrices import (
    cholesky,
    cholesky_ex,
    det,
    eigh,
    eigvalsh,
    inv,
    lstsq,
    matrices,
    matrix_exp,
    matrix_power,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    solve,
    solve_triangular,
    svd,
    svdvals,
)
from nnlite.ops.operands import Dims, TensorLike, axes, axis, read, tensor_pair
from nnlite.ops.precision import autocast_as, widened
from nnlite.ops.products import matmul

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_power",
    "matrix_rank",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
]


@export
@widened
def vector_norm(
    x: TensorLike,
    ord: float = 2,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """(Σ|x|ᵒʳᵈ)^(1/ord), over some axes or over all."""
    vectors = read("vector_norm", x).to(dtype=dtype)
    return reductions.norm_for("vector_norm", vectors, ord, dim, keepdim, {})


@export
@widened
def matrix_norm(
    input: TensorLike,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The Frobenius norm, or "nuc", the sum of the singular values.

    Orders 2, 1 and ∞ give the largest singular value, column sum and row sum; −2, −1 and −∞ the
    smallest.
    """
    x = read("matrix_norm", input).to(dtype=dtype)
    if len(dims := axes("matrix_norm", dim, x.ndim)) != 2:
        raise ValueError(f"matrix_norm: got dim {dim} for shape {x.shape}, expected two axes")
    if ord in ("fro", "nuc"):
        return reductions.norm_for("matrix_norm", x, ord, dims, keepdim, {})
    if isinstance(ord, str) or abs(ord) not in (1, 2, math.inf):
        raise ValueError(f"matrix_norm: got ord={ord!r}, expected 'fro', 'nuc', ±1, ±2 or ±inf")
    x = reductions.floats("matrix_norm", x).movedim(dims, (-2, -1))
    sizes = svdvals(x) if abs(ord) == 2 else x.abs().sum(-2 if abs(ord) == 1 else -1)
    choose = Tensor.amin if ord < 0 else Tensor.amax if sizes.shape[-1] else Tensor.sum
    result = choose(sizes, -1)
    return result[..., None, None].movedim((-2, -1), dims) if keepdim else result


@export
def norm(
    input: TensorLike,
    ord: float | str | None = None,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    **names: Unpack[reductions.NumpyNames],
) -> Tensor:
    """`vector_norm` over one axis, and `matrix_norm` over two. By default, √Σx²."""
    x = read("norm", input)
    dims, keepdim = reductions.reduction("norm", x, dim, keepdim, names)
    if ord is None or (len(dims) < 2 and not isinstance(ord, str)):
        return reductions.norm(x, 2 if ord is None else ord, dims, keepdim, dtype=dtype)
    if len(dims) != 2:
        raise ValueError(
            f"norm: got ord={ord!r} for {len(dims)} axes, expected those of a matrix. "
            "To treat all the elements as one vector, use vector_norm"
        )
    return matrix_norm(x, ord, dims, keepdim, dtype=dtype)


@export
@autocast_as("linear_algebra")
def cond(input: TensorLike, p: float | str | None = None) -> Tensor:
    """The condition number: the `matrix_norm` of x times that of its inverse."""
    x = matrices("cond", input, square=p not in (None, 2, -2))
    if p is not None and p not in (2, -2):
        return matrix_norm(x, p) * matrix_norm(inv(x), p)
    values = svdvals(x)
    if values.shape[-1] == 0:
        return values.sum(-1)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


@export
def cross(input: TensorLike, other: TensorLike, *, dim: int = -1) -> Tensor:
    """The cross products of the vectors of 3 along `dim`."""
    return contractions.cross(input, other, dim)


@export
@widened
def vecdot(x: TensorLike, y: TensorLike, *, dim: int = -1) -> Tensor:
    """The inner products of the vectors along `dim`."""
    a, b = tensor_pair("vecdot", x, y)
    return (a * b).sum(axis("vecdot", dim, max(a.ndim, b.ndim)))


@export
def diagonal(A: TensorLike, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of each matrix's diagonal."""
    return indexing.diagonal(A, offset, dim1, dim2)


@export
def multi_dot(tensors: Sequence[TensorLike]) -> Tensor:
    """The product of a chain of matrices, from left to right. Its ends may be vectors."""
    if len(tensors) < 2:
        raise ValueError(f"multi_dot: got {len(tensors)} tensors, expected at least 2")
    return functools.reduce(matmul, tensors[2:], matmul(*tensors[:2]))


@export
def vander(x: TensorLike, N: int | None = None) -> Tensor:
    """The powers from 0 to N − 1 of each element, as a new last axis."""
    column = read("vander", x).unsqueeze(-1)
    count = (column.shape[:-1] or (1,))[-1] if N is None else N
    if count < 2:
        raise ValueError(f"vander: got N={count}, expected at least 2")
    column = column if column.ndim > 1 else column[None]
    return joining.cat([column.new_ones(column.shape), *[column] * (count - 1)], -1).cumprod(-1)
