"""Scattering in which the values that meet in a cell are reduced to one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core import dtypes
from nnlite.core.apply import apply
from nnlite.core.device import device_of, move, to_host
from nnlite.core.dtypes import DType
from nnlite.core.op import Op
from nnlite.core.primitives import (
    CAST,
    WHERE,
)
from nnlite.ops.exporting import export
from nnlite.ops.indexing import GATHER, SCATTER, mesh, positions_for, sources_for
from nnlite.ops.operands import (
    TensorLike,
    axis,
    integers,
    same_dtype,
)
from nnlite.ops.precision import widened

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _met(x: Any, src: Any, index: Any, *, dim: int, ufunc: str) -> Any:
    """On the host, because CuPy's `at` cannot multiply, and loses a NaN."""
    result = to_host(x).copy()
    getattr(np, ufunc).at(result, mesh(to_host(index), dim), to_host(src))
    return move(result, device_of(x))


def _share(g: Any, x: Any, src: Any, index: Any, result: Any, dim: int) -> Any:
    """The values that tie for a cell share its gradient equally."""
    winners = CAST(src == GATHER(result, index, dim=dim), dtype=g.dtype)
    return g / (SCATTER(winners, index, dim=dim, shape=x.shape) + CAST(x == result, dtype=g.dtype))


SCATTER_EXTREME = Op(
    "scatter_extreme",
    _met,
    lambda g, x, src, index, result, dim: WHERE(
        x == result, _share(g, x, src, index, result, dim), 0
    ),
    lambda g, x, src, index, result, dim: WHERE(
        src == GATHER(result, index, dim=dim),
        GATHER(_share(g, x, src, index, result, dim), index, dim=dim),
        0,
    ),
    None,
    kind="copy",
)
#: It divides, so no factor may be 0.
SCATTER_PRODUCT = Op(
    "scatter_product",
    _met,
    lambda g, x, result: g * result / x,
    lambda g, src, index, result, dim: GATHER(g * result, index, dim=dim) / src,
    None,
    kind="copy",
)


def _product(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """The zeros are multiplied apart, as polynomials that are right to the second derivative."""
    if not x.is_floating_point():
        return apply(SCATTER_PRODUCT, x, src, index, dim=dim, ufunc="multiply")

    def total(part: Callable[[Tensor], Tensor]) -> Tensor:
        return part(x).scatter_add(dim, index, part(src))

    factors = [t.where(t != 0, 1) for t in (x, src)]
    rest = apply(SCATTER_PRODUCT, *factors, index, dim=dim, ufunc="multiply")
    count, single = total(lambda t: (t == 0).int()), total(lambda t: t.where(t == 0, 0))
    double = (single.square() - total(lambda t: t.where(t == 0, 0).square())) / 2
    return rest * single.where(count == 1, double * (count == 2)).where(count > 0, 1)


def _neutral(reduce: str, dtype: DType) -> float:
    """The value that changes no result."""
    if reduce not in ("amax", "amin"):
        return reduce == "prod"
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if reduce == "amax" else np.iinfo(dtype).max
    return reduce == "amin" if dtype.kind == "b" else math.inf * (-1 if reduce == "amax" else 1)


def _reduced(
    op: str, x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool
) -> Tensor:
    if reduce not in ("sum", "mean", "prod", "amax", "amin"):
        raise ValueError(
            f"{op}: got reduce={reduce!r}, expected 'sum', 'mean', 'prod', 'amax' or 'amin'"
        )
    if x.ndim == 0:
        return _reduced(op, x[None], dim, index.flatten(), src.flatten(), reduce, include_self)[0]
    dim, index = positions_for(op, x, dim, index)
    src, index, start = sources_for(op, src, index), index.clone(), x
    if reduce == "mean" or not include_self:
        counts = apply(
            SCATTER, index.new_ones(index.shape, dtype=dtypes.int32), index, dim=dim, shape=x.shape
        )
        if not include_self:
            start = x.masked_fill(counts > 0, _neutral(reduce, x.dtype))
    if reduce == "prod":
        return _product(start, dim, index, src)
    if reduce in ("amax", "amin"):
        ufunc = "maximum" if reduce == "amax" else "minimum"
        return apply(SCATTER_EXTREME, start, src, index, dim=dim, ufunc=ufunc)
    total = start + apply(SCATTER, src, index, dim=dim, shape=x.shape)
    if reduce == "sum":
        return total
    counts = counts + 1 if include_self else counts.clamp_min(1)
    return total / counts if x.is_floating_point() else (total // counts).to(x.dtype)


@export
@widened
def scatter_reduce(
    input: TensorLike,
    dim: int,
    index: TensorLike,
    src: TensorLike,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """`scatter`, with the "sum", "mean", "prod", "amax" or "amin" of what meets in each cell.

    Without `include_self`, x's own value stays only in the cells that receive nothing.
    """
    op = "scatter_reduce"
    x, values = same_dtype(op, input, src, kinds="fiub")
    return _reduced(op, x, dim, integers(op, "index", index), values, reduce, include_self)


@export
@widened
def index_reduce(
    input: TensorLike,
    dim: int,
    index: TensorLike,
    source: TensorLike,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """`scatter_reduce` of whole slices, each with one index, as in `index_add`."""
    op = "index_reduce"
    x, values = same_dtype(op, input, source, kinds="fiub")
    dim, places = axis(op, dim, x.ndim), integers(op, "index", index)
    shape = (*x.shape[:dim], places.numel(), *x.shape[dim + 1 :])
    if places.ndim > 1 or (values.shape or (1,)) != shape:
        raise ValueError(
            f"{op}: got an index of shape {places.shape} and a source of shape {values.shape}, "
            f"expected a vector and {shape}"
        )
    places = places.reshape((places.numel(),) + (1,) * (x.ndim - dim - 1)).expand(shape)
    return _reduced(op, x, dim, places, values.reshape(shape), reduce, include_self)
