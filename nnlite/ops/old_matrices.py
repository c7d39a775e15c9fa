"""PyTorch's older forms of `linalg`'s functions, whose arguments or results differ."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from nnlite.ops import elimination, matrices
from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    TensorLike,
)
from nnlite.ops.precision import autocast_as

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


class Singular(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class Solved(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


@export
@autocast_as("linear_algebra")
def inverse(input: TensorLike) -> Tensor:
    """`linalg.inv`."""
    return matrices.inv(matrices.matrices("inverse", input, square=True))


@export
@autocast_as("linear_algebra")
def pinverse(input: TensorLike, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`."""
    return matrices.pinv(matrices.matrices("pinverse", input), rcond)


@export
@autocast_as("linear_algebra")
def qr(input: TensorLike, some: bool = True) -> matrices.Orthogonal:
    """`linalg.qr`, "reduced" if `some`."""
    return matrices.qr(input, "reduced" if some else "complete")


@export
@autocast_as("linear_algebra")
def svd(input: TensorLike, some: bool = True, compute_uv: bool = True) -> Singular:
    """`linalg.svd`, but with V for its transpose. Without `compute_uv`, U and V hold zeros."""
    x = matrices.matrices("svd", input)
    if compute_uv:
        u, s, vh = matrices.svd(x, not some)
        return Singular(u, s, vh.mT)
    *batch, m, n = x.shape
    return Singular(x.new_zeros(*batch, m, m), matrices.svdvals(x), x.new_zeros(*batch, n, n))


@export
@autocast_as("linear_algebra")
def triangular_solve(
    input: TensorLike,
    A: TensorLike,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Solved:
    """`linalg.solve_triangular` for A, or its transpose, and x; and a copy of A."""
    a, b = matrices.system("triangular_solve", A, input)
    x = matrices.solve_triangular(
        a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return Solved(x, a.expand(*x.shape[:-2], -1, -1).clone())


@export
def lu(A: TensorLike, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """`linalg.lu_factor`; on request also 0, or the place from 1 of the first 0 along U."""
    packed, pivots = elimination.lu_factor(matrices.matrices("lu", A), pivot=pivot)
    if not get_infos:
        return packed, pivots
    is_zero = packed.diagonal(0, -2, -1) == 0
    return packed, pivots, (((is_zero.cumsum(-1) == 0).sum(-1) + 1) * is_zero.any(-1)).int()


@export
def lu_solve(input: TensorLike, LU_data: TensorLike, LU_pivots: TensorLike) -> Tensor:
    """`linalg.lu_solve`."""
    return elimination.lu_solve(LU_data, LU_pivots, input)


@export
def svd_lowrank(
    A: TensorLike, q: int | None = 6, niter: int | None = 2, M: TensorLike | None = None
) -> Singular:
    """The first q parts of the `svd` of A − M. It is exact, so `niter` has no effect."""
    x = matrices.matrices("svd_lowrank", A)
    return Singular(
        *[part[..., : 6 if q is None else q] for part in svd(x if M is None else x - M)]
    )


@export
def pca_lowrank(
    A: TensorLike, q: int | None = None, center: bool = True, niter: int = 2
) -> Singular:
    """`svd_lowrank` of the rows less their mean. The columns of V are the principal directions."""
    x = matrices.matrices("pca_lowrank", A)
    return svd_lowrank(x, q, M=x.mean(-2, True) if center else None)
