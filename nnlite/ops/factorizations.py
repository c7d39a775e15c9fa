"""The primitives of linear algebra, on batches of matrices. LAPACK factorizes, on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.device import device_of, move, to_host
from nnlite.core.op import Op
from nnlite.core.primitives import (
    SUM,
    WHERE,
)
from nnlite.core.variadic import Variadic
from nnlite.ops.arithmetic import ZEROS_LIKE
from nnlite.ops.indexing import ON_DIAGONAL
from nnlite.ops.joining import CAT
from nnlite.ops.shapes import TRIL, TRIU

if TYPE_CHECKING:
    pass


class LinAlgError(RuntimeError):
    """A matrix is singular, is not positive definite, or cannot be factorized."""


def lapack(op: str, function: Callable[..., Any], *arrays: Any, **options: Any) -> Any:
    """A function of host arrays, whose results go back to where the arrays came from."""
    try:
        found = function(*map(to_host, arrays), **options)
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"{op}: got a matrix that it cannot take: {str(error).lower()}") from None
    if isinstance(found, tuple):
        return tuple([move(np.asarray(x), device_of(arrays[0])) for x in found])
    return move(np.asarray(found), device_of(arrays[0]))


def _each(x: Any) -> Any:
    """A number for each matrix, so that it broadcasts against them."""
    return x[..., None, None]


def _diag(x: Any) -> Any:
    return ON_DIAGONAL(x, size=(x.shape[-1],) * 2)


def _ratio(a: Any, b: Any) -> Any:
    """a / b, with 0/0 = 0: equal eigenvalues do no harm if nothing depends on their vectors."""
    return a / WHERE((a == 0) & (b == 0), 1, b)


# Solving. If X = A⁻¹B, then dB = A⁻ᵀ·dX and dA = −dB·Xᵀ.

INV = Op(
    "inv",
    lambda a: lapack("inv", np.linalg.inv, a),
    lambda g, result: -(result.mT @ g @ result.mT),
    kind="product",
)
SOLVE: Op = Op(
    "solve",
    lambda a, b: lapack("solve", np.linalg.solve, a, b),
    lambda g, a, result: -(SOLVE(a.mT, g) @ result.mT),
    lambda g, a: SOLVE(a.mT, g),
    kind="product",
)


def _substitute(a: Any, b: Any, *, upper: bool) -> Any:
    """Solve for the half of X that needs no other, and then for the rest."""
    half = a.shape[-1] // 2
    if half == 0:
        return b / (a if a.shape[-1] else a.sum(-1, keepdims=True))
    order = -1 if upper else 1
    first, rest = (slice(half), slice(half, None))[::order]
    known = _substitute(a[..., first, first], b[..., first, :], upper=upper)
    left = b[..., rest, :] - a[..., rest, first] @ known
    return np.concatenate([known, _substitute(a[..., rest, rest], left, upper=upper)][::order], -2)


SOLVE_TRIANGULAR: Op = Op(
    "solve_triangular",
    _substitute,
    lambda g, a, result, upper: (TRIU if upper else TRIL)(
        -(SOLVE_TRIANGULAR(a.mT, g, upper=not upper) @ result.mT), diagonal=0
    ),
    lambda g, a, upper: SOLVE_TRIANGULAR(a.mT, g, upper=not upper),
    kind="product",
)


def cutoff(values: Any, atol: Any, rtol: Any) -> Any:
    return np.maximum(atol[..., None], rtol[..., None] * values[..., :1])


def _pseudoinverse(a: Any, atol: Any, rtol: Any) -> Any:
    u, s, vh = lapack("pinv", np.linalg.svd, a, full_matrices=False)
    return (vh.mT * WHERE(s > cutoff(s, atol, rtol), 1 / s, 0)[..., None, :]) @ u.mT


def _back_through_pinv(g: Any, a: Any, result: Any) -> Any:
    """Golub and Pereyra's formula, which holds while the rank stays the same."""
    p = result
    across, along = g.mT @ (p @ p.mT), p.mT @ (p @ g.mT)
    return across - a @ (p @ across) + along - along @ (p @ a) - p.mT @ (g @ p.mT)


PINV = Op("pinv", _pseudoinverse, _back_through_pinv, None, None, kind="product")

# Determinants. Their derivative is the matrix of cofactors, which a singular matrix has too.


def _cofactors(a: Any) -> Any:
    determinant = np.linalg.det(a)
    if determinant.all():
        return _each(determinant) * np.linalg.inv(a).mT
    u, s, vh = np.linalg.svd(a)
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    return _each(np.linalg.det(u @ vh)) * (u * others[..., None, :]) @ vh


def _back_through_cofactors(g: Any, a: Any, result: Any) -> Any:
    inverse, dims = INV(a).mT, (a.ndim - 2, a.ndim - 1)
    return SUM(g * result, dims=dims, keepdim=True) * inverse - inverse @ g.mT @ result


COFACTORS = Op(
    "cofactors", lambda a: lapack("det", _cofactors, a), _back_through_cofactors, kind="product"
)
DET = Op(
    "det",
    lambda a: lapack("det", np.linalg.det, a),
    lambda g, a: _each(g) * COFACTORS(a),
    kind="product",
)
SLOGDET = Variadic(
    "slogdet",
    lambda a: lapack("slogdet", np.linalg.slogdet, a),
    lambda grads, saved, **_: [_each(grads[1]) * INV(*saved).mT],
    kind="product",
    saves=slice(1),
)

# Factorizations. Those of symmetric matrices read one triangle, and give a symmetric gradient.


def _cholesky(a: Any) -> Any:
    lower = np.linalg.cholesky(a)
    if np.isnan(lower).any():  # Not every LAPACK minds.
        raise np.linalg.LinAlgError("matrix is not positive definite")
    return lower


def _first_bad_minor(a: Any) -> Any:
    from scipy.linalg.lapack import get_lapack_funcs

    factorize, found = get_lapack_funcs("potrf", [a]), np.zeros(a.shape[:-2], np.int32)
    for i in np.ndindex(found.shape) if a.size else ():
        lower, order = factorize(a[i], lower=True)
        spoilt = np.isnan(lower.diagonal())
        found[i] = order or spoilt.any() * (spoilt.argmax() + 1)
    return found


def _mirrored(x: Any) -> Any:
    """The symmetric matrix that has x's lower triangle."""
    return TRIL(x, diagonal=0) + TRIL(x, diagonal=-1).mT


def _back_through_cholesky(g: Any, result: Any) -> Any:
    half = SOLVE_TRIANGULAR(result.mT, _mirrored(result.mT @ g) / 2, upper=True)
    return SOLVE_TRIANGULAR(result.mT, half.mT, upper=True)


CHOLESKY = Op(
    "cholesky", lambda a: lapack("cholesky", _cholesky, a), _back_through_cholesky, kind="product"
)
FIRST_BAD_MINOR = Op(
    "first_bad_minor", lambda a: lapack("cholesky_ex", _first_bad_minor, a), kind="product"
)


def _back_through_eigh(grads: Sequence[Any], saved: Sequence[Any], **_: Any) -> Any:
    (values, vectors), turn = saved, saved[1].mT @ grads[1]
    gaps = values[..., None, :] - values[..., None]
    return [vectors @ (_ratio((turn - turn.mT) / 2, gaps) + _diag(grads[0])) @ vectors.mT]


def _back_through_eigvalsh(g: Any, a: Any) -> Any:
    _, vectors = EIGH(a)
    return (vectors * g[..., None, :]) @ vectors.mT


EIGH = Variadic(
    "eigh",
    lambda a: lapack("eigh", np.linalg.eigh, a),
    _back_through_eigh,
    kind="product",
    saves=slice(1, None),
    saves_result=True,
)
EIGVALSH = Op(
    "eigvalsh",
    lambda a: lapack("eigvalsh", np.linalg.eigvalsh, a),
    _back_through_eigvalsh,
    kind="product",
)


def _back_through_svd(grads: Sequence[Any], saved: Sequence[Any], **_: Any) -> Any:
    # Vectors past the kth are an arbitrary basis of what is left, and have no derivative.
    s, k = saved[1], saved[1].shape[-1]
    u, gu = saved[0][..., :k], grads[0][..., :k]
    vh, gvh = saved[2][..., :k, :], grads[2][..., :k, :]
    left, right, row, column = u.mT @ gu, gvh @ vh.mT, s[..., None, :], s[..., None]
    turns = (left - left.mT) * row + column * (right.mT - right)
    grad = u @ (_ratio(turns, row * row - column * column) + _diag(grads[1])) @ vh
    if u.shape[-2] > k:
        grad = grad + _ratio(gu - u @ left, row) @ vh
    if vh.shape[-1] > k:
        grad = grad + u @ _ratio(gvh - right @ vh, column)
    return [grad]


def _back_through_svdvals(g: Any, a: Any) -> Any:
    u, _, vh = SVD(a, full_matrices=False)
    return (u * g[..., None, :]) @ vh


SVD = Variadic(
    "svd",
    lambda a, *, full_matrices: lapack("svd", np.linalg.svd, a, full_matrices=full_matrices),
    _back_through_svd,
    kind="product",
    saves=slice(1, None),
    saves_result=True,
)
SVDVALS = Op(
    "svdvals",
    lambda a: lapack("svdvals", np.linalg.svdvals, a),
    _back_through_svdvals,
    kind="product",
)


def _back_through_qr(grads: Sequence[Any], saved: Sequence[Any], **_: Any) -> Any:
    (q, r), (gq, gr), k = saved, grads, saved[0].shape[-1]
    if k > r.shape[-1]:
        raise RuntimeError("qr: mode 'complete' has no derivative for a tall matrix. Use 'reduced'")
    # The columns past the kth are Q times those of R, so they only add to Q's gradient.
    gq = gq + q @ r[..., k:] @ gr[..., k:].mT
    inner = _mirrored(r[..., :k] @ gr[..., :k].mT - gq.mT @ q)
    square = SOLVE_TRIANGULAR(r[..., :k], (gq + q @ inner).mT, upper=True).mT
    return [CAT(square, q @ gr[..., k:], lengths=[k, r.shape[-1] - k], dim=r.ndim - 1)]


QR = Variadic(
    "qr",
    lambda a, *, mode: lapack("qr", np.linalg.qr, a, mode=mode),
    _back_through_qr,
    kind="product",
    saves=slice(1, None),
    saves_result=True,
)


def _exponential(a: Any) -> Any:
    from scipy.linalg import expm

    return expm(a.astype(np.float64)).astype(a.dtype) if a.size else a.copy()


def _back_through_exponential(g: Any, a: Any) -> Any:
    """The exponential of [[Aᵀ, G], [0, Aᵀ]] has it in its upper right corner."""
    n, last = a.shape[-1], a.ndim - 1
    rows = [CAT(*row, lengths=[n, n], dim=last) for row in [(a.mT, g), (ZEROS_LIKE(g), a.mT)]]
    return MATRIX_EXP(CAT(*rows, lengths=[n, n], dim=last - 1))[..., :n, n:]


MATRIX_EXP: Op = Op(
    "matrix_exp",
    lambda a: lapack("matrix_exp", _exponential, a),
    _back_through_exponential,
    kind="product",
)
