"""Sums, products and statistics over some axes, or over all. `axis` and `keepdims` work too."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np

from nnlite.core import dtypes
from nnlite.core.apply import apply
from nnlite.core.dtypes import DType
from nnlite.core.op import Op
from nnlite.core.primitives import EMBED, EXP, SUM, WHERE, kept_shape, spread
from nnlite.ops.arithmetic import where
from nnlite.ops.elementwise import SQRT
from nnlite.ops.exporting import export
from nnlite.ops.matrices import svdvals
from nnlite.ops.operands import Dims, Shape, TensorLike, axes, axis, cast, floating, read
from nnlite.ops.precision import widened
from nnlite.ops.shapes import FLIP, PERMUTE

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


class NumpyNames(TypedDict, total=False):
    axis: Dims | None
    keepdims: bool


def reduction(
    op: str, x: Tensor, dim: Dims | None, keepdim: bool, names: NumpyNames
) -> tuple[Shape, bool]:
    """The axes that a reduction removes, and whether they stay with size 1."""
    if names:
        if unknown := names.keys() - {"axis", "keepdims"}:
            raise TypeError(f"{op}: got the unexpected argument {min(unknown)!r}")
        if dim is not None and names.get("axis") is not None:
            raise TypeError(f"{op}: got both dim and axis, expected one")
        dim = names.get("axis") if dim is None else dim
        keepdim = keepdim or names.get("keepdims", False)
    chosen = () if dim is None else axes(op, dim, x.ndim)
    return chosen or tuple(range(x.array.ndim)), keepdim


def count_of(shape: Shape, dims: Shape) -> int:
    """How many elements go into each result."""
    return math.prod([shape[dim] for dim in dims])


def summable(op: str, x: TensorLike, dtype: DType | None) -> Tensor:
    x = read(op, x)
    if dtype is not None:
        return cast(x, dtypes.checked(op, dtype))
    return x if x.is_floating_point() else cast(x, dtypes.int64)


def floats(op: str, x: Tensor) -> Tensor:
    if not x.is_floating_point():
        raise TypeError(f"{op}: got dtype {x.dtype}, expected floats. Convert with .float()")
    return x


@export
def sum(
    input: TensorLike,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    **names: Unpack[NumpyNames],
) -> Tensor:
    """The sum. Integers and booleans add up as int64."""
    x = summable("sum", input, dtype)
    dims, keepdim = reduction("sum", x, dim, keepdim, names)
    return apply(SUM, x, dims=dims, keepdim=keepdim)


MEAN = Op(
    "mean",
    lambda x, *, dims, keepdim: SUM(x, dims=dims, keepdim=keepdim) / count_of(x.shape, dims),
    lambda g, dims, input_shape: spread(g / count_of(input_shape, dims), dims, input_shape),
    kind="reduction",
)


@export
def mean(
    input: TensorLike,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    **names: Unpack[NumpyNames],
) -> Tensor:
    """The average."""
    x = floats("mean", read("mean", input) if dtype is None else summable("mean", input, dtype))
    dims, keepdim = reduction("mean", x, dim, keepdim, names)
    return apply(MEAN, x, dims=dims, keepdim=keepdim)


def _product_of_the_others(g: Any, x: Any, dims: Shape) -> Any:
    """Multiplying halves needs no division, so zeros do no harm to any derivative."""
    order = (*dims, *[dim for dim in range(x.ndim) if dim not in dims])
    moved, count = PERMUTE(x, dims=order), count_of(x.shape, dims)
    rest = moved.shape[len(dims) :]
    size = 1 << max(count - 1, 0).bit_length()
    level = EMBED(moved.reshape(count, *rest), index=slice(count), shape=(size, *rest), fill=1)
    halves = []
    while len(level) > 1:
        halves.append(level.reshape(2, len(level) // 2, *rest))
        level = halves[-1][0] * halves[-1][1]
    others = g.reshape(1, *rest)
    for pair in reversed(halves):
        others = (FLIP(pair, dims=(0,)) * others).reshape(2 * len(others), *rest)
    back = tuple(map(order.index, range(x.ndim)))
    return PERMUTE(others[:count].reshape(moved.shape), dims=back)


PROD = Op(
    "prod",
    lambda x, *, dims, keepdim: x.prod(dims, x.dtype, keepdims=keepdim),
    _product_of_the_others,
    kind="reduction",
)


@export
def prod(
    input: TensorLike,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    **names: Unpack[NumpyNames],
) -> Tensor:
    """The product."""
    x = summable("prod", input, dtype)
    dims, keepdim = reduction("prod", x, dim, keepdim, names)
    return apply(PROD, x, dims=dims, keepdim=keepdim)


@export
def cumsum(
    input: TensorLike,
    dim: int | None = None,
    *,
    dtype: DType | None = None,
    axis: int | None = None,
) -> Tensor:
    """The running sum along an axis."""
    along = axis if dim is None else dim
    if along is None:
        raise TypeError("cumsum: got no dim, expected one")
    return _cumsum(summable("cumsum", input, dtype), along)


def _cumsum(x: Tensor, dim: int) -> Tensor:
    dim = axis("cumsum", dim, x.ndim)
    return apply(CUMSUM, x, dim=dim) if x.ndim else x.clone()


def _running_sum(x: Any, *, dim: int) -> Any:
    wide = np.float64 if x.dtype.kind in "fV" else x.dtype  # Or late terms are rounded away.
    return x.cumsum(dim, wide).astype(x.dtype, copy=False)


CUMSUM: Op = Op(
    "cumsum",
    _running_sum,
    lambda g, dim: FLIP(CUMSUM(FLIP(g, dims=(dim,)), dim=dim), dims=(dim,)),
    kind="along_dim",
)


def _centred(x: Any, dims: Shape) -> Any:
    return x - MEAN(x, dims=dims, keepdim=True)


def _var(x: Any, *, dims: Shape, keepdim: bool, divisor: float) -> Any:
    deviations = _centred(x, dims)
    return SUM(deviations * deviations, dims=dims, keepdim=keepdim) / divisor


VAR = Op(
    "var",
    _var,
    lambda g, x, dims, divisor: (
        2 * g.reshape(kept_shape(x.shape, dims)) * _centred(x, dims) / divisor
    ),
    kind="reduction",
)
# The root's gradient at 0 is taken to be 0, and not ∞.
SAFE_SQRT = Op(
    "safe_sqrt",
    SQRT.value,
    lambda g, result: WHERE(result == 0, 0, g / (2 * WHERE(result == 0, 1, result))),
)


@export
def var(
    input: TensorLike,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    **names: Unpack[NumpyNames],
) -> Tensor:
    """Σ(x − mean)² / (n − correction). The correction is 1 by default, and 0 if not `unbiased`."""
    return _variance("var", input, dim, unbiased, keepdim, correction, names)


@export
@widened
def std(
    input: TensorLike,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    **names: Unpack[NumpyNames],
) -> Tensor:
    """The square root of `var`."""
    return apply(SAFE_SQRT, _variance("std", input, dim, unbiased, keepdim, correction, names))


def _variance(
    op: str,
    x: TensorLike,
    dim: Dims | None,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
    names: NumpyNames,
) -> Tensor:
    x = floats(op, read(op, x))
    if isinstance(dim, bool):  # var(x, False) sets `unbiased`.
        dim, unbiased = None, dim
    dims, keepdim = reduction(op, x, dim, keepdim, names)
    if correction is None:
        correction = 1 if unbiased is None or unbiased else 0
    divisor = max(count_of(x.array.shape, dims) - correction, 0)
    return apply(VAR, x, dims=dims, keepdim=keepdim, divisor=divisor)


@export
@widened
def norm(
    input: TensorLike,
    p: float | str | None = "fro",
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    **names: Unpack[NumpyNames],
) -> Tensor:
    """(Σ|x|ᵖ)^(1/p), with p = 2 by default. Its gradient at zero is zero."""
    x = input if dtype is None else summable("norm", input, dtype)
    return norm_for("norm", x, 2 if p is None else p, dim, keepdim, names)


def norm_for(
    op: str, x: TensorLike, p: float | str, dim: Dims | None, keepdim: bool, names: NumpyNames
) -> Tensor:
    x = floats(op, read(op, x))
    dims, keepdim = reduction(op, x, dim, keepdim, names)
    if p in ("fro", 2):
        return apply(SAFE_SQRT, apply(SUM, x.square(), dims=dims, keepdim=keepdim))
    if p == "nuc" and len(dims) == 2:
        total = sum(svdvals(x.movedim(dims, (-2, -1))), -1)
        return total.view(kept_shape(x.shape, dims)) if keepdim else total
    if isinstance(p, str):
        raise ValueError(f"{op}: got p={p!r}, expected a number, 'fro', or 'nuc' for two axes")
    if math.isinf(p):
        return x.abs().amax(dims, keepdim) if p > 0 else x.abs().amin(dims, keepdim)
    if p == 0:
        return sum(x.sign().abs() + x.isnan(), dims, keepdim)
    return _root(sum(_root(x.abs(), 1 / p), dims, keepdim), p)


def _root(x: Tensor, degree: float) -> Tensor:
    """x^(1/degree), with a gradient of 0 instead of ∞ at x = 0."""
    zero = x == 0
    return where(zero, 0 if degree > 0 else math.inf, where(zero, 1, x) ** (1 / degree))


def _logsumexp(x: Any, *, dims: Shape, keepdim: bool) -> Any:
    # Any shift cancels out, and this one keeps every exponent at or below 0.
    shift = x.max(dims, keepdims=True) if x.size else x.sum(dims, keepdims=True)
    shift = np.where(np.isinf(shift), 0, shift)
    total = SUM(np.exp(x - shift), dims=dims, keepdim=keepdim)
    return np.log(total) + shift.reshape(total.shape)


LOGSUMEXP = Op(
    "logsumexp",
    _logsumexp,
    lambda g, x, result, dims: spread(g, dims, x.shape) * EXP(x - spread(result, dims, x.shape)),
    kind="reduction",
)
ALL = Op("all", lambda x, *, dims, keepdim: x.all(dims, keepdims=keepdim), kind="reduction")
ANY = Op("any", lambda x, *, dims, keepdim: x.any(dims, keepdims=keepdim), kind="reduction")


@export
def logsumexp(
    input: TensorLike, dim: Dims | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """log Σ eˣ, without overflow."""
    x = floating("logsumexp", input)
    dims, keepdim = reduction("logsumexp", x, dim, keepdim, names)
    return apply(LOGSUMEXP, x, dims=dims, keepdim=keepdim)


@export
def all(
    input: TensorLike, dim: Dims | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """Whether every element is non-zero."""
    x = read("all", input)
    dims, keepdim = reduction("all", x, dim, keepdim, names)
    return _verdict(x, apply(ALL, x, dims=dims, keepdim=keepdim))


@export
def any(
    input: TensorLike, dim: Dims | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """Whether some element is non-zero."""
    x = read("any", input)
    dims, keepdim = reduction("any", x, dim, keepdim, names)
    return _verdict(x, apply(ANY, x, dims=dims, keepdim=keepdim))


def _verdict(x: Tensor, value: Tensor) -> Tensor:
    """Booleans, except that PyTorch answers uint8 in uint8, its old dtype for masks."""
    return cast(value, x.dtype) if x.array.dtype == dtypes.uint8 else value
