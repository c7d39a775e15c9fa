"""More statistics: those that come in pairs or skip NaN, covariances, and distances."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Unpack

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.dtypes import DType
from nnlite.core.op import Op
from nnlite.core.primitives import (
    WHERE,
)
from nnlite.ops import ranking, reductions
from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    Dims,
    TensorLike,
    axis,
    broadcast_shape,
    floating,
    read,
    read_for,
    same_dtype,
    tensor_pair,
)
from nnlite.ops.precision import widened
from nnlite.ops.reductions import SAFE_SQRT, NumpyNames, floats, reduction
from nnlite.ops.spellings import takes_axis

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


COUNT_NONZERO = Op(
    "count_nonzero",
    lambda x, *, dims, keepdim: (x != 0).sum(dims, np.int64, keepdims=keepdim),
    kind="reduction",
)


class Extremes(NamedTuple):
    min: Tensor
    max: Tensor


def _with_mean(
    op: str,
    spread: Callable[..., Tensor],
    input: TensorLike,
    dim: Dims | None,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
) -> tuple[Tensor, Tensor]:
    x = floats(op, read(op, input))
    if isinstance(dim, bool):  # var_mean(x, False) sets `unbiased`.
        dim, unbiased = None, dim
    dims, _ = reduction(op, x, dim, keepdim, {})
    return spread(x, dims, unbiased, keepdim, correction=correction), x.mean(dims, keepdim)


@export
@takes_axis
def var_mean(
    input: TensorLike,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    return _with_mean("var_mean", reductions.var, input, dim, unbiased, keepdim, correction)


@export
@takes_axis
def std_mean(
    input: TensorLike,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    return _with_mean("std_mean", reductions.std, input, dim, unbiased, keepdim, correction)


@export
@takes_axis
def aminmax(input: TensorLike, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """`amin` and `amax`."""
    x = read("aminmax", input)
    dims, _ = ranking.nonempty("aminmax", x, dim, keepdim, {})
    return Extremes(x.amin(dims, keepdim), x.amax(dims, keepdim))


@export
def count_nonzero(
    input: TensorLike, dim: Dims | None = None, **names: Unpack[NumpyNames]
) -> Tensor:
    """How many elements are not 0."""
    x = read("count_nonzero", input)
    dims, keepdim = reduction("count_nonzero", x, dim, False, names)
    return apply(COUNT_NONZERO, x, dims=dims, keepdim=keepdim)


@export
def nansum(
    input: TensorLike,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    **names: Unpack[NumpyNames],
) -> Tensor:
    """The sum of the elements that are not NaN."""
    x = read("nansum", input)
    dims, keepdim = reduction("nansum", x, dim, keepdim, names)
    numbers = apply(WHERE, x.isnan(), 0, x) if x.is_floating_point() else x
    return numbers.sum(dims, keepdim, dtype=dtype)


@export
@widened
def nanmean(
    input: TensorLike,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    **names: Unpack[NumpyNames],
) -> Tensor:
    """The average of the elements that are not NaN."""
    x = floats("nanmean", read("nanmean", input))
    dims, keepdim = reduction("nanmean", x, dim, keepdim, names)
    return nansum(x, dims, keepdim, dtype=dtype) / (x == x).sum(dims, keepdim)


def _observations(op: str, input: TensorLike) -> Tensor:
    x = floating(op, input)
    if x.ndim > 2:
        raise ValueError(f"{op}: got shape {x.shape}, expected a row for each variable")
    return x if x.ndim == 2 else x.reshape(1, x.numel())


@export
@widened
def cov(
    input: TensorLike,
    *,
    correction: int = 1,
    fweights: TensorLike | None = None,
    aweights: TensorLike | None = None,
) -> Tensor:
    """The covariances between rows. `fweights` repeats columns, and `aweights` weighs them."""
    x = _observations("cov", input)
    count = x.shape[1]
    repeats, trust = [
        x.new_ones(count) if w is None else read_for("cov", w, x.dtype)
        for w in (fweights, aweights)
    ]
    if repeats.numel() != count or trust.numel() != count:
        raise ValueError(
            f"cov: got weights of shapes {repeats.shape} and {trust.shape}, expected {count} each"
        )
    weights = repeats * trust
    total = weights.sum()
    centred = x - (x * weights).sum(1, True) / total
    freedom = total - correction * (1 if aweights is None else (weights * trust).sum() / total)
    return (centred @ (centred * weights).T / freedom.clamp_min(0)).squeeze()


@export
@widened
def corrcoef(input: TensorLike) -> Tensor:
    """Pearson's correlations between rows."""
    c = cov(_observations("corrcoef", input))
    if c.ndim == 0:
        return c / c
    spread = c.diagonal().sqrt()
    return (c / spread[:, None] / spread).clamp(-1, 1)


@export
@widened
def dist(input: TensorLike, other: TensorLike, p: float = 2) -> Tensor:
    """The p-norm of x − other."""
    a, b = tensor_pair("dist", input, other)
    return floats("dist", a - b).norm(p)


#: From so many points on, Euclidean distances come from a matrix product, as in PyTorch.
_MANY_POINTS = 26


@export
@widened
def cdist(
    x1: TensorLike,
    x2: TensorLike,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The p-norm distance from each row of x1 to each row of x2."""
    a, b = same_dtype("cdist", x1, x2)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1] or p < 0:
        raise ValueError(
            f"cdist: got shapes {a.shape} and {b.shape} and p={p}, "
            "expected (..., m, k) and (..., n, k) and p >= 0"
        )
    broadcast_shape("cdist", a.shape[:-2], b.shape[:-2])
    by_product = {
        "use_mm_for_euclid_dist_if_necessary": max(a.shape[-2], b.shape[-2]) >= _MANY_POINTS,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    if compute_mode not in by_product:
        raise ValueError(
            f"cdist: got compute_mode {compute_mode!r}, expected one of {[*by_product]}"
        )
    if p == 2 and by_product[compute_mode]:
        squares = a.square().sum(-1, True) + b.square().sum(-1).unsqueeze(-2) - (2 * a) @ b.mT
        return apply(SAFE_SQRT, squares.clamp_min(0))
    return reductions.norm(a.unsqueeze(-2) - b.unsqueeze(-3), p if a.shape[-1] else 1, -1)


@export
@widened
def renorm(input: TensorLike, p: float, dim: int, maxnorm: float) -> Tensor:
    """x with each slice along `dim` scaled down, if need be, to a p-norm of `maxnorm`."""
    x = floats("renorm", read("renorm", input))
    dim = axis("renorm", dim, x.ndim)
    if x.ndim < 2 or p <= 0 or maxnorm < 0:
        raise ValueError(
            f"renorm: got shape {x.shape}, p={p} and maxnorm={maxnorm}, "
            "expected at least 2 axes, p > 0 and maxnorm >= 0"
        )
    norms = x.norm(p, [i for i in range(x.ndim) if i != dim], True)
    return x * apply(WHERE, norms > maxnorm, maxnorm / (norms + 1e-7), 1)
