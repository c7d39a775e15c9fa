"""Elements chosen by their place in sorted order, or by how often they occur."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from nnlite.core import dtypes
from nnlite.ops.creation import arange
from nnlite.ops.exporting import export
from nnlite.ops.indexing import take_along
from nnlite.ops.operands import (
    Operand,
    TensorLike,
    axis,
    read,
    read_for,
)
from nnlite.ops.ranking import Ranked, nonempty
from nnlite.ops.reductions import floats
from nnlite.ops.spellings import takes_axis

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _ranked(
    op: str, x: Tensor, dim: int, keepdim: bool, choose: Callable[[Tensor], Tensor]
) -> Ranked:
    """`choose` gets x with `dim` last, and gives one index along it."""
    nonempty(op, x, dim, keepdim, {})
    if x.ndim == 0:
        return x.sort()
    dim = axis(op, dim, x.ndim)
    indices = choose(x.detach().transpose(dim, -1)).transpose(dim, -1).clone()
    values = take_along(x, dim, indices)
    return Ranked(values, indices) if keepdim else Ranked(values.squeeze(dim), indices.squeeze(dim))


@export
@takes_axis
def kthvalue(input: TensorLike, k: int, dim: int = -1, keepdim: bool = False) -> Ranked:
    """The kth smallest element along an axis, counting from 1, and where it is."""
    x = read("kthvalue", input)
    size = (x.shape or (1,))[axis("kthvalue", dim, x.ndim)]
    if not 1 <= k <= size:
        raise ValueError(f"kthvalue: got k={k}, expected 1 to {size}")
    return _ranked("kthvalue", x, dim, keepdim, lambda rows: rows.argsort()[..., k - 1 : k])


def _commonest(rows: Tensor) -> Tensor:
    values, order = rows.sort()
    places = arange(rows.shape[-1], device=rows.device)
    run_starts = ((values != values.roll(1, -1)) * places).cummax(-1).values
    return take_along(order, rows.ndim - 1, (places - run_starts).argmax(-1, True))


@export
@takes_axis
def mode(input: TensorLike, dim: int = -1, keepdim: bool = False) -> Ranked:
    """The commonest value along an axis, or the smallest of several, and where it last occurs."""
    return _ranked("mode", read("mode", input), dim, keepdim, _commonest)


def _last_number(rows: Tensor) -> Tensor:
    """The last place before the NaNs, once the rows are sorted."""
    return ((rows == rows).sum(-1, True) - 1).clamp_min(0)


def _middle(rows: Tensor) -> Tensor:
    return take_along(rows.argsort(), rows.ndim - 1, _last_number(rows) // 2)


@export
@takes_axis
def nanmedian(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the elements that are not NaN."""
    x = read("nanmedian", input)
    return x[x == x].median() if dim is None else _ranked("nanmedian", x, dim, keepdim, _middle)


@export
def msort(input: TensorLike) -> Tensor:
    """The values sorted along the first axis."""
    return read("msort", input).sort(0).values


_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda places: places,
    "lower": lambda places: places.floor(),
    "higher": lambda places: places.ceil(),
    "nearest": lambda places: places.round(),
    "midpoint": lambda places: (places.floor() + places.ceil()) / 2,
}


def _quantile(
    op: str, input: TensorLike, q: Operand, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    x = floats(op, read(op, input))
    shares = read_for(op, q, x.dtype)
    if shares.ndim > 1 or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"{op}: got q={shares.tolist()}, expected one or more numbers in [0, 1]")
    if interpolation not in _ROUNDINGS:
        raise ValueError(
            f"{op}: got interpolation {interpolation!r}, expected one of {[*_ROUNDINGS]}"
        )
    dims, _ = nonempty(op, x, dim, keepdim, {})
    rows = (x.flatten() if len(dims) != 1 else x.movedim(dims, -1)).sort().values
    last, end = rows.ndim - 1, rows.shape[-1] - 1
    # A float32 place would be inexact in a long row.
    wide = shares.to(x.device, dtypes.float64 if end >= 2**24 else x.dtype).flatten()
    if op == "nanquantile":
        places = wide * _last_number(rows)
    else:
        places = (wide * end).where(~rows[..., -1:].isnan(), end)
    places = _ROUNDINGS[interpolation](places)
    below, above = places.detach().floor(), places.detach().ceil()
    found = take_along(rows, last, below.long())
    if interpolation in ("linear", "midpoint"):
        found = found.lerp(take_along(rows, last, above.long()), (places - below).to(x.dtype))
    kept = [1 if i in dims else n for i, n in enumerate(x.shape) if keepdim or i not in dims]
    return found.movedim(-1, 0).reshape((*shares.shape, *kept))


@export
@takes_axis
def quantile(
    input: TensorLike,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The value that lies the share q of the way through the sorted elements, for each q."""
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@export
@takes_axis
def nanquantile(
    input: TensorLike,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)
