"""Running products and extremes, and differences between neighbours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.dtypes import DType, float_info
from nnlite.core.numerics import module_of
from nnlite.core.op import Op
from nnlite.core.primitives import (
    EMBED,
    EXP,
    WHERE,
)
from nnlite.ops.creation import arange
from nnlite.ops.exporting import export
from nnlite.ops.indexing import take_along
from nnlite.ops.joining import cat
from nnlite.ops.operands import (
    Dims,
    TensorLike,
    axes,
    axis,
    floating,
    promoted,
    read,
    read_for,
)
from nnlite.ops.precision import widened
from nnlite.ops.ranking import Ranked
from nnlite.ops.reductions import summable
from nnlite.ops.spellings import takes_axis

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _along(dim: int, start: int | None, stop: int | None) -> tuple[slice, ...]:
    return (slice(None),) * dim + (slice(start, stop),)


def _running(ufunc: np.ufunc, x: Any, dim: int) -> Any:
    if isinstance(x, np.ndarray):
        return ufunc.accumulate(x, dim, x.dtype)
    x, step = x.copy(), 1  # CuPy has no such method. Each round doubles how far an element sees.
    while step < x.shape[dim]:
        later = _along(dim, step, None)
        x[later] = ufunc(x[_along(dim, None, -step)], x[later])
        step *= 2
    return x


def _shifted(x: Any, dim: int, step: int, fill: float = 0) -> Any:
    """result[i] = x[i + step], and `fill` where that is outside x."""
    late, early = _along(dim, abs(step), None), _along(dim, None, -abs(step))
    source, target = (late, early) if step > 0 else (early, late)
    return EMBED(x[source], index=target, shape=tuple(x.shape), fill=fill)


def _carried_back(g: Any, factors: Any, dim: int) -> Any:
    """s[i] = g[i] + factors[i]·s[i + 1]. Nothing is divided, so zeros do no harm."""
    step = 1
    while step < g.shape[dim]:
        g, factors = g + factors * _shifted(g, dim, step), factors * _shifted(factors, dim, step)
        step *= 2
    return g


def _shares(g: Any, x: Any, result: Any, dim: int) -> Any:
    total = WHERE(result == -math.inf, float(float_info(result.dtype).min), result)
    return EXP(x - total) * _carried_back(g, EXP(total - _shifted(total, dim, 1, math.inf)), dim)


def _leader(x: Any, *, dim: int, largest: bool) -> Any:
    """Where the running extreme was last met. A NaN beats every number."""
    leads = (x == _running(np.maximum if largest else np.minimum, x, dim)) | (x != x)
    positions = module_of(x).arange(x.shape[dim]).reshape((-1,) + (1,) * (x.ndim - dim - 1))
    return _running(np.maximum, leads * positions, dim)


CUMPROD = Op(
    "cumprod",
    lambda x, *, dim: _running(np.multiply, x, dim),
    lambda g, x, result, dim: (
        _shifted(result, dim, -1, 1) * _carried_back(g, _shifted(x, dim, 1), dim)
    ),
    kind="along_dim",
)
LOGCUMSUMEXP = Op(
    "logcumsumexp", lambda x, *, dim: _running(np.logaddexp, x, dim), _shares, kind="along_dim"
)
LEADER = Op("leader", _leader, kind="along_dim")


@export
def cumprod(
    input: TensorLike,
    dim: int | None = None,
    *,
    dtype: DType | None = None,
    axis: int | None = None,
) -> Tensor:
    """The running product along an axis."""
    along = axis if dim is None else dim
    if along is None:
        raise TypeError("cumprod: got no dim, expected one")
    return _scan(CUMPROD, summable("cumprod", input, dtype), along)


@export
def logcumsumexp(input: TensorLike, dim: int) -> Tensor:
    """The logarithm of the running sum of eˣ, without overflow."""
    return _scan(LOGCUMSUMEXP, floating("logcumsumexp", input), dim)


def _scan(op: Op, x: Tensor, dim: int) -> Tensor:
    dim = axis(op.name, dim, x.ndim)
    return apply(op, x, dim=dim) if x.ndim else x.clone()


@export
@takes_axis
def cummax(input: TensorLike, dim: int) -> Ranked:
    """The largest element so far along an axis, and where it was last met."""
    return _leading("cummax", read("cummax", input), dim)


@export
@takes_axis
def cummin(input: TensorLike, dim: int) -> Ranked:
    """The smallest element so far along an axis, and where it was last met."""
    return _leading("cummin", read("cummin", input), dim)


def _leading(op: str, x: Tensor, dim: int) -> Ranked:
    dim = axis(op, dim, x.ndim)
    if x.ndim == 0:
        return x.sort()
    indices = apply(LEADER, x, dim=dim, largest=op == "cummax")
    return Ranked(take_along(x, dim, indices), indices)


def _neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return x[_along(dim, None, -1)], x[_along(dim, 1, None)]


def _axis_of(op: str, x: Tensor, dim: int) -> int:
    dim = axis(op, dim, x.ndim)
    if x.ndim == 0:
        raise ValueError(f"{op}: got shape (), expected at least 1 axis")
    return dim


@export
@takes_axis
def diff(
    input: TensorLike,
    n: int = 1,
    dim: int = -1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Tensor:
    """Each element minus the one before it, n times over. The ends may be extended first."""
    x = read("diff", input)
    dim = _axis_of("diff", x, dim)
    if n < 0:
        raise ValueError(f"diff: got n={n}, expected at least 0")
    if n == 0:
        return x.clone()
    if prepend is not None or append is not None:
        x = cat([part for part in (prepend, x, append) if part is not None], dim)
    for _ in range(n):
        before, after = _neighbours(x, dim)
        x = after != before if x.dtype.kind == "b" else after - before
    return x


def _trapezoids(
    op: str, y: TensorLike, x: TensorLike | None, dx: float, dim: int
) -> tuple[Tensor, int]:
    """The area between each two neighbours, and their axis, counted from the end."""
    heights = floating(op, y if x is None else promoted(op, y, x)[0])
    dim = _axis_of(op, heights, dim) - heights.ndim
    before, after = _neighbours(heights, dim + heights.ndim)
    if x is None:
        return (before + after) * (dx / 2), dim
    places = read(op, x)
    if places.ndim == 1:
        places = places.reshape((len(places),) + (1,) * (-dim - 1))
    if places.ndim < -dim or places.shape[dim] != heights.shape[dim]:
        raise ValueError(f"{op}: got x of shape {x.shape}, expected a point for each of {y.shape}")
    return (before + after) * diff(places, dim=dim) / 2, dim


@export
@widened
def trapezoid(
    y: TensorLike, x: TensorLike | None = None, *, dx: float = 1, dim: int = -1
) -> Tensor:
    """The area under y, whose points are at x, or `dx` apart."""
    areas, dim = _trapezoids("trapezoid", y, x, dx, dim)
    return areas.sum(dim)


@export
@widened
def cumulative_trapezoid(
    y: TensorLike, x: TensorLike | None = None, *, dx: float = 1, dim: int = -1
) -> Tensor:
    """`trapezoid` up to each point after the first."""
    areas, dim = _trapezoids("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(dim)


def _slopes(y: Tensor, places: Tensor, edge_order: int) -> Tensor:
    """Along the last axis: the slope of the parabola through each point and its neighbours."""
    gaps = diff(places)
    chords = diff(y) / gaps
    bends = diff(chords) / (gaps[1:] + gaps[:-1])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * gaps[0], last + bends[..., -1:] * gaps[-1]
    return cat([first, chords[..., :-1] + bends * gaps[:-1], last], -1)


@export
@widened
def gradient(
    input: TensorLike, *, spacing: Any = None, dim: Dims | None = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """Estimates of the slope along each axis, from samples that lie 1 apart.

    `spacing` is another distance, or lists a distance or a vector of places for each axis.
    """
    y = floating("gradient", input)
    dims = range(y.ndim) if dim is None else axes("gradient", dim, y.ndim)
    spacings = (
        spacing
        if isinstance(spacing, Sequence)
        else [1 if spacing is None else spacing] * len(dims)
    )
    if len(spacings) != len(dims) or edge_order not in (1, 2):
        raise ValueError(
            f"gradient: got {len(spacings)} spacings and edge_order={edge_order}, "
            f"expected {len(dims)}, and 1 or 2"
        )
    found = []
    for i, given in zip(dims, spacings, strict=True):
        size, places = y.shape[i], read_for("gradient", given, y.dtype).to(y.device)
        if size <= edge_order or places.shape not in ((), (size,)):
            raise ValueError(
                f"gradient: got {size} samples and places of shape {places.shape}, "
                f"expected more than {edge_order} samples, and a place for each"
            )
        rows = y.movedim(i, -1)
        if places.ndim == 0:
            slopes = (
                _slopes(rows, arange(size, dtype=y.dtype, device=y.device), edge_order) / places
            )
        else:
            slopes = _slopes(rows, places, edge_order)
        found.append(slopes.movedim(-1, i))
    return tuple(found)
