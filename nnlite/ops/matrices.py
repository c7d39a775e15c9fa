"""Linear algebra on batches of matrices. `nnlite.linalg` has all of these."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnlite.core import dtypes
from nnlite.core.apply import apply
from nnlite.ops.creation import eye
from nnlite.ops.factorizations import (
    CHOLESKY,
    DET,
    EIGH,
    EIGVALSH,
    FIRST_BAD_MINOR,
    INV,
    MATRIX_EXP,
    PINV,
    QR,
    SLOGDET,
    SOLVE,
    SOLVE_TRIANGULAR,
    SVD,
    SVDVALS,
)
from nnlite.ops.operands import (
    Operand,
    TensorLike,
    broadcast_shape,
    read,
    read_for,
    same_dtype,
)
from nnlite.ops.precision import autocast_as

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


class SignedLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class Cholesky(NamedTuple):
    L: Tensor
    info: Tensor


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class Orthogonal(NamedTuple):
    Q: Tensor
    R: Tensor


class Singular(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def matrices(op: str, input: TensorLike, square: bool = False) -> Tensor:
    """A batch of float32 or float64 matrices."""
    x = read(op, input)
    if x.dtype.kind != "f" or x.dtype == dtypes.float16:
        raise TypeError(f"{op}: got dtype {x.dtype}, expected float32 or float64")
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        expected = "(..., n, n)" if square else "(..., m, n)"
        raise ValueError(f"{op}: got shape {x.shape}, expected {expected}")
    return x.contiguous() if x.is_cuda else x  # cuBLAS cannot step backward through a batch.


def identity_like(x: Tensor) -> Tensor:
    return eye(x.shape[-1], dtype=x.dtype, device=x.device)


def system(
    op: str, A: TensorLike, B: TensorLike, left: bool = True, square: bool = True
) -> tuple[Tensor, Tensor]:
    """A and B of A·X = B. If X is on the left, both are transposed."""
    a, b = same_dtype(op, A, B)
    a, b = matrices(op, a, square), matrices(op, b)
    if a.shape[-2] != b.shape[-2 if left else -1]:
        side = "rows" if left else "columns"
        raise ValueError(f"{op}: got shapes {a.shape} and {b.shape}, expected equally many {side}")
    broadcast_shape(op, a.shape[:-2], b.shape[:-2])
    return (a, b) if left else (a.mT, b.mT)


def _are_vectors(op: str, A: TensorLike, B: TensorLike) -> bool:
    return read(op, B).ndim == 1 or B.shape == read(op, A).shape[:-1]


@autocast_as("linear_algebra")
def inv(A: TensorLike) -> Tensor:
    """The inverse."""
    return apply(INV, matrices("inv", A, square=True))


@autocast_as("linear_algebra")
def solve(A: TensorLike, B: TensorLike, *, left: bool = True) -> Tensor:
    """The X of A·X = B, or of X·A = B if not `left`. B may hold vectors."""
    if left and _are_vectors("solve", A, B):
        return apply(SOLVE, *system("solve", A, B[..., None])).squeeze(-1)
    x = apply(SOLVE, *system("solve", A, B, left))
    return x if left else x.mT


@autocast_as("linear_algebra")
def solve_triangular(
    A: TensorLike, B: TensorLike, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve` for one triangle of A. If `unitriangular`, its diagonal is taken to hold ones."""
    a, b = system("solve_triangular", A, B, left)
    if unitriangular:
        a = a.masked_fill(identity_like(a).bool(), 1)
    x = apply(SOLVE_TRIANGULAR, a, b, upper=upper == left)
    return x if left else x.mT


@autocast_as("linear_algebra")
def det(input: TensorLike) -> Tensor:
    """The determinant."""
    return apply(DET, matrices("det", input, square=True))


@autocast_as("linear_algebra")
def slogdet(input: TensorLike) -> SignedLog:
    """The sign of the determinant, and the logarithm of its size."""
    return SignedLog(*SLOGDET(matrices("slogdet", input, square=True)))


@autocast_as("linear_algebra")
def logdet(input: TensorLike) -> Tensor:
    """The logarithm of the determinant."""
    sign, size = SLOGDET(matrices("logdet", input, square=True))
    result: Tensor = size + sign.detach().log()
    return result


@autocast_as("linear_algebra")
def cholesky(input: TensorLike, upper: bool = False) -> Tensor:
    """The lower triangle L with L·Lᵀ = x, or its transpose. x must be positive definite."""
    x = matrices("cholesky", input, square=True)
    return apply(CHOLESKY, x.mT).mT if upper else apply(CHOLESKY, x)


@autocast_as("linear_algebra")
def cholesky_ex(A: TensorLike, *, upper: bool = False, check_errors: bool = False) -> Cholesky:
    """`cholesky`, and for each matrix 0, or the order of the first minor that is not positive.

    The factor of a matrix that fails is NaN.
    """
    x = matrices("cholesky_ex", A, square=True)
    info = apply(FIRST_BAD_MINOR, x.mT if upper else x)
    if check_errors or not info.any():
        return Cholesky(cholesky(x, upper), info)
    good = (info == 0)[..., None, None]
    return Cholesky(cholesky(x.where(good, identity_like(x)), upper).where(good, math.nan), info)


@autocast_as("linear_algebra")
def cholesky_solve(input: TensorLike, input2: TensorLike, upper: bool = False) -> Tensor:
    """The X of A·X = x, where `input2` is A's Cholesky factor."""
    factor, b = system("cholesky_solve", input2, input)
    lower = factor.mT if upper else factor
    half = apply(SOLVE_TRIANGULAR, lower, b, upper=False)
    return apply(SOLVE_TRIANGULAR, lower.mT, half, upper=True)


@autocast_as("linear_algebra")
def cholesky_inverse(input: TensorLike, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is x."""
    x = matrices("cholesky_inverse", input, square=True)
    return cholesky_solve(identity_like(x), x, upper)


def _lower(op: str, A: TensorLike, triangle: str) -> Tensor:
    x = matrices(op, A, square=True)
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"{op}: got UPLO={triangle!r}, expected 'L' or 'U'")
    return x if triangle.upper() == "L" else x.mT


@autocast_as("linear_algebra")
def eigh(A: TensorLike, UPLO: str = "L") -> Eigen:
    """A symmetric matrix's eigenvalues, smallest first, and its eigenvectors as columns."""
    return Eigen(*EIGH(_lower("eigh", A, UPLO)))


@autocast_as("linear_algebra")
def eigvalsh(A: TensorLike, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh` alone."""
    return apply(EIGVALSH, _lower("eigvalsh", A, UPLO))


@autocast_as("linear_algebra")
def qr(A: TensorLike, mode: str = "reduced") -> Orthogonal:
    """Q·R = A, with orthonormal columns in Q and an upper triangle R. "complete" squares Q."""
    x = matrices("qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: got mode {mode!r}, expected 'reduced', 'complete' or 'r'")
    q, r = QR(x, mode="reduced" if mode == "r" else mode)
    return Orthogonal(x.new_zeros(0) if mode == "r" else q, r)


@autocast_as("linear_algebra")
def svd(A: TensorLike, full_matrices: bool = True, *, driver: None = None) -> Singular:
    """U·diag(S)·Vh = A, with orthonormal U and Vh, and the largest singular value first."""
    return Singular(*SVD(matrices("svd", A), full_matrices=full_matrices))


@autocast_as("linear_algebra")
def svdvals(A: TensorLike, *, driver: None = None) -> Tensor:
    """The singular values of `svd` alone."""
    return apply(SVDVALS, matrices("svdvals", A))


def _tolerances(op: str, x: Tensor, atol: Operand | None, rtol: Operand | None) -> list[Tensor]:
    """Below what a singular value counts as 0: absolutely, and relative to the largest."""
    limit = read_for(op, 0 if atol is None else atol, x.dtype)
    if rtol is None:
        rtol = (limit <= 0).to(x.dtype) * (float(np.finfo(x.dtype).eps) * max(x.shape[-2:]))
    return [t.detach().to(x.device) for t in (limit, read_for(op, rtol, x.dtype))]


def _symmetric(x: Tensor) -> Tensor:
    """The symmetric matrix that has x's lower triangle, with x's own gradient."""
    return x + (x.tril() + x.tril(-1).mT - x).detach()


@autocast_as("linear_algebra")
def pinv(
    A: TensorLike,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """The pseudoinverse. Singular values up to max(atol, rtol·largest) count as 0."""
    x = matrices("pinv", A, square=hermitian)
    limits = _tolerances("pinv", x, atol, rcond if rtol is None else rtol)
    if x.shape[-2] < x.shape[-1]:  # The derivative multiplies matrices of n by n.
        return apply(PINV, x.mT, *limits).mT
    return apply(PINV, _symmetric(x) if hermitian else x, *limits)


@autocast_as("linear_algebra")
def matrix_rank(
    A: TensorLike,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """How many singular values are above max(atol, rtol·largest)."""
    x = matrices("matrix_rank", A, square=hermitian).detach()
    limits = (
        _tolerances("matrix_rank", x, atol, rtol)
        if tol is None
        else _tolerances("matrix_rank", x, tol, 0)
    )
    values = svdvals(_symmetric(x) if hermitian else x)
    return (values > limits[0][..., None].maximum(limits[1][..., None] * values[..., :1])).sum(-1)


@autocast_as("linear_algebra")
def lstsq(
    A: TensorLike, B: TensorLike, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """The smallest X that minimizes ‖A·X − B‖. `driver` only chooses the other fields."""
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(
            f"lstsq: got driver {driver!r}, expected 'gels', 'gelsy', 'gelsd' or 'gelss'"
        )
    vectors = _are_vectors("lstsq", A, B)
    a, b = system("lstsq", A, B[..., None] if vectors else B, square=False)
    a = a.expand(*broadcast_shape("lstsq", a.shape[:-2], b.shape[:-2]), -1, -1)
    x, rank, (m, n) = pinv(a, rcond) @ b, matrix_rank(a, rtol=rcond), a.shape[-2:]
    has_residuals = driver not in (None, "gelsy") and m > n and (rank == n).all()
    return LeastSquares(
        x.squeeze(-1) if vectors else x,
        (a @ x - b).square().sum(-2) if has_residuals else a.new_zeros(0),
        rank.new_zeros(0) if driver == "gels" else rank,
        svdvals(a.detach()) if driver in ("gelsd", "gelss") else a.new_zeros(0),
    )


@autocast_as("linear_algebra")
def matrix_exp(input: TensorLike) -> Tensor:
    """I + x + x²/2! + x³/3! + ..."""
    return apply(MATRIX_EXP, matrices("matrix_exp", input, square=True))


def matrix_power(input: TensorLike, n: int) -> Tensor:
    """The product of n copies of x, or of −n copies of its inverse."""
    x = read("matrix_power", input)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"matrix_power: got shape {x.shape}, expected (..., n, n)")
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        return x.clone() if n else x.where(x.new_zeros((), dtype=dtypes.bool_), identity_like(x))
    even = matrix_power(x @ x, n // 2)
    return even @ x if n % 2 else even
