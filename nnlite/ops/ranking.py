"""The largest, the smallest, and sorting. Each finds positions, then picks what lies there."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, overload

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.device import is_array
from nnlite.core.op import Op
from nnlite.core.primitives import ARGMAX, CAST, SUM, WHERE, kept_shape
from nnlite.ops.arithmetic import maximum, minimum, where
from nnlite.ops.exporting import export
from nnlite.ops.indexing import take_along
from nnlite.ops.operands import Dims, Shape, TensorLike, axis, is_tensor, pair, read
from nnlite.ops.reductions import NumpyNames, reduction
from nnlite.ops.spellings import takes_axis

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


class Ranked(NamedTuple):
    """Some elements, and where they were found."""

    values: Tensor
    indices: Tensor


def _shared_among_ties(g: Any, x: Any, result: Any, dims: Shape) -> Any:
    kept = kept_shape(x.shape, dims)
    winners = (x == result.reshape(kept)) | (x != x)
    return WHERE(
        winners, g.reshape(kept) / SUM(CAST(winners, dtype=g.dtype), dims=dims, keepdim=True), 0
    )


def _order(x: Any, *, dim: int, descending: bool, count: int | None = None) -> Any:
    array = np.atleast_1d(x)
    if descending:
        # Sorting the mirror image, and mirroring the answer, keeps ties in their order.
        mirror = (slice(None),) * dim + (slice(None, None, -1),)
        order = array.shape[dim] - 1 - array[mirror].argsort(dim, kind="stable")[mirror]
    else:
        order = array.argsort(dim, kind="stable")
    if count is not None and x.ndim:  # Only the first few are wanted.
        return order[(slice(None),) * dim + (slice(count),)].astype(np.int64, order="C")
    return order.astype(np.int64, copy=False).reshape(x.shape)


AMAX = Op(
    "amax",
    lambda x, *, dims, keepdim: x.max(dims, keepdims=keepdim),
    _shared_among_ties,
    kind="reduction",
)
AMIN = Op(
    "amin",
    lambda x, *, dims, keepdim: x.min(dims, keepdims=keepdim),
    _shared_among_ties,
    kind="reduction",
)
ARGMIN = Op(
    "argmin",
    lambda x, *, dim, keepdim: x.argmin(dim, keepdims=keepdim).astype(np.int64, copy=False),
    kind="reduction",
)
ARGSORT = Op("argsort", _order, kind="along_dim")


@export
def amax(
    input: TensorLike, dim: Dims | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """The largest element. Ties share the gradient equally."""
    return _extreme("amax", read("amax", input), dim, keepdim, names)


@export
def amin(
    input: TensorLike, dim: Dims | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """The smallest element. Ties share the gradient equally."""
    return _extreme("amin", read("amin", input), dim, keepdim, names)


def _extreme(op: str, x: Tensor, dim: Dims | None, keepdim: bool, names: NumpyNames) -> Tensor:
    dims, keepdim = nonempty(op, x, dim, keepdim, names)
    return apply(AMAX if op.endswith("max") else AMIN, x, dims=dims, keepdim=keepdim)


@export
def argmax(
    input: TensorLike, dim: int | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """The index of the first largest element: along `dim`, or in flat order."""
    return _position("argmax", read("argmax", input), dim, keepdim, names)


@export
def argmin(
    input: TensorLike, dim: int | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """The index of the first smallest element: along `dim`, or in flat order."""
    return _position("argmin", read("argmin", input), dim, keepdim, names)


def _position(op: str, x: Tensor, dim: int | None, keepdim: bool, names: NumpyNames) -> Tensor:
    dims, keepdim = nonempty(op, x, dim, keepdim, names)
    if len(dims) not in (1, x.ndim):
        raise ValueError(f"{op}: got dims {dims}, expected one or none")
    find = ARGMAX if op.endswith("max") else ARGMIN
    return apply(find, x, dim=dims[0] if len(dims) == 1 else None, keepdim=keepdim)


@overload
def max(input: TensorLike, other: TensorLike | None = None, /) -> Tensor: ...
@overload
def max(
    input: TensorLike, dim: int = ..., keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Ranked: ...
@export
def max(input: TensorLike, dim: Any = None, keepdim: bool = False, **names: Any) -> Tensor | Ranked:
    """The largest element; with `dim`, values and their indices; with two tensors, `maximum`."""
    if is_tensor(other := names.get("other", dim)) or is_array(other):
        return maximum(*pair("max", input, other))
    return _best("max", read("max", input), dim, keepdim, names)


@overload
def min(input: TensorLike, other: TensorLike | None = None, /) -> Tensor: ...
@overload
def min(
    input: TensorLike, dim: int = ..., keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Ranked: ...
@export
def min(input: TensorLike, dim: Any = None, keepdim: bool = False, **names: Any) -> Tensor | Ranked:
    """The smallest element; with `dim`, values and their indices; with two tensors, `minimum`."""
    if is_tensor(other := names.get("other", dim)) or is_array(other):
        return minimum(*pair("min", input, other))
    return _best("min", read("min", input), dim, keepdim, names)


def _best(op: str, x: Tensor, dim: int | None, keepdim: bool, names: Any) -> Tensor | Ranked:
    dims, keepdim = nonempty(op, x, dim, keepdim, names)
    along = names.get("axis") if dim is None else dim
    if along is None:
        return _extreme(op, x, None, keepdim, {})
    indices = _position(op, x, along, True, {})
    values = take_along(x, axis(op, along, x.ndim), indices)
    return (
        Ranked(values, indices) if keepdim else Ranked(values.squeeze(dims), indices.squeeze(dims))
    )


def nonempty(
    op: str, x: Tensor, dim: Dims | None, keepdim: bool, names: NumpyNames
) -> tuple[Shape, bool]:
    dims, keepdim = reduction(op, x, dim, keepdim, names)
    if not x.array.size and any(x.shape[i] == 0 for i in dims):
        raise ValueError(f"{op}: got shape {x.shape}, expected at least one element to choose from")
    return dims, keepdim


@export
@takes_axis
def argsort(
    input: TensorLike, dim: int = -1, descending: bool = False, stable: bool = False
) -> Tensor:
    """The indices that sort x. Equal elements always keep their order, and NaN is the largest."""
    x = read("argsort", input)
    return apply(ARGSORT, x, dim=axis("argsort", dim, x.ndim), descending=descending)


@export
@takes_axis
def sort(
    input: TensorLike, dim: int = -1, descending: bool = False, stable: bool = False
) -> Ranked:
    """The sorted values along an axis, and where each came from."""
    x = read("sort", input)
    dim = axis("sort", dim, x.ndim)
    order = apply(ARGSORT, x, dim=dim, descending=descending)
    return Ranked(take_along(x, dim, order), order)


@export
@takes_axis
def topk(
    input: TensorLike, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Ranked:
    """The k largest or smallest values along an axis, in order, and where each came from."""
    x = read("topk", input)
    dim = axis("topk", dim, x.ndim)
    size = x.shape[dim] if x.ndim else 1
    if not 0 <= k <= size:
        raise ValueError(f"topk: got k={k}, expected 0 to {size}")
    order = apply(ARGSORT, x, dim=dim, descending=largest, count=k)
    return Ranked(take_along(x, dim, order), order)


@overload
def median(input: TensorLike) -> Tensor: ...
@overload
def median(input: TensorLike, dim: int, keepdim: bool = False) -> Ranked: ...
@export
@takes_axis
def median(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Tensor | Ranked:
    """The middle element, or the lower of two; with `dim`, values and their indices."""
    x = read("median", input)
    if dim is None:
        if x.numel() == 0 or (x.is_floating_point() and x.isnan().any()):
            return x.sum() * np.nan
        # Ties share the gradient equally, as they do in `amax`.
        return x[x == median(x.detach().flatten(), 0).values].amax()
    dims, _ = nonempty("median", x, dim, keepdim, {})
    if x.ndim == 0:
        return sort(x)
    indices = argsort(x, dim).narrow(dim, (x.shape[dim] - 1) // 2, 1)
    indices = where(x.isnan().any(dim, True), x.isnan().argmax(dim, True), indices)
    values = take_along(x, dims[0], indices)
    return Ranked(values, indices) if keepdim else Ranked(values.squeeze(dim), indices.squeeze(dim))
