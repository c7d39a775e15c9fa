"""Sums, products and statistics over some axes, or over all. `axis` and `keepdims` work too."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, TypedDict, Unpack

import numpy as np

from nnlite.core import dtypes
from nnlite.core.dtypes import DType
from nnlite.ops.arithmetic import where
from nnlite.ops.operands import Dims, Shape, TensorLike, axes, axis, cast, floating, read
from nnlite.ops.recording import quiet, record, wrap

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
    return chosen or tuple(range(x.ndim)), keepdim


def kept_shape(x: Tensor, dims: Shape) -> Shape:
    return tuple(1 if i in dims else size for i, size in enumerate(x.shape))


def _summable(op: str, x: TensorLike, dtype: DType | None) -> Tensor:
    x = read(op, x)
    if dtype is not None:
        return cast(x, dtypes.checked(op, dtype))
    return x if x.is_floating_point() else cast(x, dtypes.int64)


def _floats(op: str, x: Tensor) -> Tensor:
    if not x.is_floating_point():
        raise TypeError(f"{op}: got dtype {x.dtype}, expected floats. Convert with .float()")
    return x


@quiet
def sum(
    input: TensorLike,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    **names: Unpack[NumpyNames],
) -> Tensor:
    """The sum. Integers and booleans add up as int64."""
    x = _summable("sum", input, dtype)
    dims, keepdim = reduction("sum", x, dim, keepdim, names)
    shape, kept = x.shape, kept_shape(x, dims)
    # NumPy adds in pairs only along memory. Across it the error grows, so use more digits.
    along_memory = x.is_contiguous() and dims == tuple(range(x.ndim - len(dims), x.ndim))
    wide = np.float64 if x.is_floating_point() and not along_memory else x.dtype
    value = x.array.sum(dims, wide, keepdims=keepdim).astype(x.dtype, copy=False)
    return record("sum", value, (x, lambda g: g.reshape(kept).expand(shape)))


def mean(
    input: TensorLike,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    **names: Unpack[NumpyNames],
) -> Tensor:
    """The average."""
    x = _floats("mean", read("mean", input) if dtype is None else _summable("mean", input, dtype))
    dims, keepdim = reduction("mean", x, dim, keepdim, names)
    if x.dtype == dtypes.float16:  # Its sum, and even the count, overflow at 65,504.
        return cast(mean(x.float(), dims, keepdim), x.dtype)
    return sum(x, dims, keepdim) / math.prod(x.shape[i] for i in dims)


def prod(
    input: TensorLike,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    **names: Unpack[NumpyNames],
) -> Tensor:
    """The product."""
    x = _summable("prod", input, dtype)
    dims, keepdim = reduction("prod", x, dim, keepdim, names)
    rest = [size for i, size in enumerate(x.shape) if i not in dims]
    factors = x.movedim(dims, range(len(dims))).reshape(math.prod(x.shape[i] for i in dims), *rest)
    # Multiplying halves needs no division, so zeros do no harm to any derivative.
    result = factors[:0].sum(0, dtype=x.dtype) + x.new_ones(())
    while len(factors):
        half = len(factors) // 2
        if len(factors) % 2:
            result = result * factors[-1]
        factors = factors[:half] * factors[half : 2 * half]
    return result.reshape(kept_shape(x, dims)) if keepdim else result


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
    return _cumsum(_summable("cumsum", input, dtype), along)


@quiet
def _cumsum(x: Tensor, dim: int) -> Tensor:
    dim = axis("cumsum", dim, x.ndim)
    wide = np.float64 if x.is_floating_point() else x.dtype  # Or late terms are rounded away.
    value = np.atleast_1d(x.array).cumsum(dim, wide).astype(x.dtype, copy=False).reshape(x.shape)
    return record("cumsum", value, (x, lambda g: _cumsum(g.flip(dim), dim).flip(dim)))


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
    return _root(_variance("std", input, dim, unbiased, keepdim, correction, names), 2)


def _variance(
    op: str,
    x: TensorLike,
    dim: Dims | None,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
    names: NumpyNames,
) -> Tensor:
    x = _floats(op, read(op, x))
    if isinstance(dim, bool):  # var(x, False) sets `unbiased`.
        dim, unbiased = None, dim
    dims, keepdim = reduction(op, x, dim, keepdim, names)
    if correction is None:
        correction = 1 if unbiased is None or unbiased else 0
    count = math.prod(x.shape[i] for i in dims)
    return sum((x - mean(x, dims, True)).square(), dims, keepdim) / max(count - correction, 0)


def norm(
    input: TensorLike,
    p: float | str = "fro",
    dim: Dims | None = None,
    keepdim: bool = False,
    **names: Unpack[NumpyNames],
) -> Tensor:
    """(Σ|x|ᵖ)^(1/p), with p = 2 by default. Its gradient at zero is zero."""
    return norm_for("norm", input, p, dim, keepdim, names)


def norm_for(
    op: str, x: TensorLike, p: float | str, dim: Dims | None, keepdim: bool, names: NumpyNames
) -> Tensor:
    x = _floats(op, read(op, x))
    dims, keepdim = reduction(op, x, dim, keepdim, names)
    if p in ("fro", 2):
        return _root(sum(x.square(), dims, keepdim), 2)
    if isinstance(p, str):
        raise ValueError(f"{op}: got p={p!r}, expected a number or 'fro'")
    if math.isinf(p):
        return x.abs().amax(dims, keepdim) if p > 0 else x.abs().amin(dims, keepdim)
    if p == 0:
        return sum(x.sign().abs() + x.isnan(), dims, keepdim)
    return _root(sum(_root(x.abs(), 1 / p), dims, keepdim), p)


def _root(x: Tensor, degree: float) -> Tensor:
    """x^(1/degree), with a gradient of 0 instead of ∞ at x = 0."""
    zero = x == 0
    return where(zero, 0 if degree > 0 else math.inf, where(zero, 1, x) ** (1 / degree))


def logsumexp(
    input: TensorLike, dim: Dims | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """log Σ eˣ, without overflow."""
    x = floating("logsumexp", input)
    dims, keepdim = reduction("logsumexp", x, dim, keepdim, names)
    # Any shift cancels out, and this one keeps every exponent at or below 0.
    shift = x.detach().amax(dims, True) if x.numel() else x.new_zeros(kept_shape(x, dims))
    shift = where(shift.isinf(), 0, shift)
    result = sum((x - shift).exp(), dims, True).log() + shift
    return result if keepdim else result.squeeze(dims)


def all(
    input: TensorLike, dim: Dims | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """Whether every element is non-zero."""
    x = read("all", input)
    dims, keepdim = reduction("all", x, dim, keepdim, names)
    return _verdict(x, x.array.all(dims, keepdims=keepdim))


def any(
    input: TensorLike, dim: Dims | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """Whether some element is non-zero."""
    x = read("any", input)
    dims, keepdim = reduction("any", x, dim, keepdim, names)
    return _verdict(x, x.array.any(dims, keepdims=keepdim))


def _verdict(x: Tensor, value: object) -> Tensor:
    """Booleans, except that PyTorch answers uint8 in uint8, its old dtype for masks."""
    return cast(wrap(value), x.dtype) if x.dtype == dtypes.uint8 else wrap(value)
