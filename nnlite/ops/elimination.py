"""Gaussian elimination: P·L·U = A, for a permutation P and two triangles, with ones along L."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.dtypes import DType
from nnlite.core.op import Op
from nnlite.core.value_checks import check_range
from nnlite.core.variadic import Variadic
from nnlite.ops.arithmetic import ZEROS_LIKE
from nnlite.ops.creation import eye
from nnlite.ops.factorizations import SOLVE_TRIANGULAR, lapack
from nnlite.ops.indexing import ON_DIAGONAL
from nnlite.ops.joining import CAT
from nnlite.ops.matrices import matrices, solve_triangular, system
from nnlite.ops.operands import (
    TensorLike,
    integers,
)
from nnlite.ops.shapes import TRIL, TRIU

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


class Packed(NamedTuple):
    LU: Tensor
    pivots: Tensor


class Factors(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


def _eliminate(a: Any) -> Any:
    from scipy.linalg.lapack import get_lapack_funcs

    factorize, packed = get_lapack_funcs("getrf", [a]), a.copy()
    pivots = np.zeros((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    for i in np.ndindex(a.shape[:-2]) if a.size else ():
        packed[i], pivots[i], _ = factorize(a[i])
    return packed, pivots + 1


def _permutation(pivots: Any, size: int, dtype: DType) -> Any:
    """Row i was swapped with row pivots[i], counted from 1, for each i in turn."""
    swaps = pivots.reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1]) - 1
    order, each = np.tile(np.arange(size), (len(swaps), 1)), np.arange(len(swaps))
    for i, other in enumerate(swaps.T):
        order[:, i], order[each, other] = order[each, other], order[:, i].copy()
    matrices = np.arange(size)[:, None] == order[:, None]
    return matrices.astype(dtype).reshape(*pivots.shape[:-1], size, size)


PERMUTATION = Op(
    "permutation",
    lambda pivots, *, size, dtype: lapack("lu", _permutation, pivots, size=size, dtype=dtype),
    kind="copy",
)


def _back_through_lu(grads: Sequence[Any], saved: Sequence[Any], **_: Any) -> Any:
    (packed, pivots), g = saved, grads[0]
    (m, n), last = packed.shape[-2:], packed.ndim - 1
    k = min(m, n)
    square = packed[..., :k, :k]
    ones = ON_DIAGONAL(ZEROS_LIKE(square.sum(-1)) + 1, size=(k, k))
    lower, upper = TRIL(square, diagonal=-1) + ones, TRIU(square, diagonal=0)

    def through_lower(x: Any) -> Any:
        return SOLVE_TRIANGULAR(lower.mT, x, upper=True)

    def through_upper(x: Any) -> Any:
        return SOLVE_TRIANGULAR(upper, x.mT, upper=True).mT

    # What lies beside or below the square was found by solving with one of its triangles.
    beside, below = through_lower(g[..., :k, k:]), through_upper(g[..., k:, :k])
    for_lower = g[..., :k, :k] - beside @ packed[..., :k, k:].mT
    for_upper = g[..., :k, :k] - packed[..., k:, :k].mT @ below
    inner = TRIL(lower.mT @ for_lower, diagonal=-1) + TRIU(for_upper @ upper.mT, diagonal=0)
    corner = through_upper(through_lower(inner))
    if n > k:
        whole = CAT(corner, beside, lengths=[k, n - k], dim=last)
    else:
        whole = CAT(corner, below, lengths=[k, m - k], dim=last - 1)
    return [PERMUTATION(pivots, size=m, dtype=g.dtype) @ whole]


LU = Variadic(
    "lu",
    lambda a: lapack("lu", _eliminate, a),
    _back_through_lu,
    kind="product",
    saves=slice(1, None),
    saves_result=True,
)


def lu_factor(A: TensorLike, *, pivot: bool = True) -> Packed:
    """L and U in one matrix, and the row, counted from 1, that each row was swapped with."""
    x = matrices("lu_factor", A)
    if not pivot:
        raise ValueError("lu_factor: got pivot=False, expected True")
    return Packed(*LU(x))


def lu_unpack(
    LU_data: TensorLike, LU_pivots: TensorLike, unpack_data: bool = True, unpack_pivots: bool = True
) -> Factors:
    """P, L and U from what `lu_factor` gives. Those not asked for are empty."""
    x, pivots = matrices("lu_unpack", LU_data), integers("lu_unpack", "pivots", LU_pivots)
    m, k = x.shape[-2], min(x.shape[-2:])
    if pivots.shape != (*x.shape[:-2], k):
        raise ValueError(f"lu_unpack: got pivots of shape {pivots.shape}, expected {k} a matrix")
    check_range("lu_unpack", "pivot", pivots.array, 1, m + 1)
    p = apply(PERMUTATION, pivots, size=m, dtype=x.dtype) if unpack_pivots else x.new_zeros(0)
    if not unpack_data:
        return Factors(p, x.new_zeros(0), x.new_zeros(0))
    lower = x[..., :k].tril(-1) + eye(m, k, dtype=x.dtype, device=x.device)
    return Factors(p, lower, x[..., :k, :].triu())


def lu(A: TensorLike, *, pivot: bool = True) -> Factors:
    """P, L and U."""
    return lu_unpack(*lu_factor(matrices("lu", A), pivot=pivot))


def lu_solve(
    LU: TensorLike, pivots: TensorLike, B: TensorLike, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """`solve` for the matrix that `lu_factor` took apart, or with `adjoint` for its transpose."""
    _, b = system("lu_solve", LU, B, left)
    p, lower, upper = lu_unpack(LU, pivots)
    if left != adjoint:
        x = solve_triangular(upper, solve_triangular(lower, p.mT @ b, upper=False), upper=True)
    else:
        x = p @ solve_triangular(lower.mT, solve_triangular(upper.mT, b, upper=False), upper=True)
    return x if left else x.mT
