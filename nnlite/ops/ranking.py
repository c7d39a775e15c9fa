"""The largest, the smallest, and sorting. Each finds positions, then picks what lies there."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, overload

import numpy as np

from nnlite.core.device import Array, is_array
from nnlite.ops.arithmetic import maximum, minimum, where
from nnlite.ops.indexing import take_along
from nnlite.ops.operands import Dims, Shape, TensorLike, axis, is_tensor, pair, read
from nnlite.ops.recording import record, wrap
from nnlite.ops.reductions import NumpyNames, kept_shape, reduction

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


class Ranked(NamedTuple):
    """Some elements, and where they were found."""

    values: Tensor
    indices: Tensor


def amax(
    input: TensorLike, dim: Dims | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """The largest element. Ties share the gradient equally."""
    return _extreme("amax", read("amax", input), dim, keepdim, names)


def amin(
    input: TensorLike, dim: Dims | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """The smallest element. Ties share the gradient equally."""
    return _extreme("amin", read("amin", input), dim, keepdim, names)


def _extreme(op: str, x: Tensor, dim: Dims | None, keepdim: bool, names: NumpyNames) -> Tensor:
    dims, keepdim = _nonempty(op, x, dim, keepdim, names)
    find, kept = (np.max if op.endswith("max") else np.min), kept_shape(x, dims)

    def derivative(g: Tensor) -> Tensor:
        winners = (x == wrap(find(x.array, dims, keepdims=True))) | x.isnan()
        return where(winners, g.reshape(kept) / winners.sum(dims, True), 0)

    return record(op, find(x.array, dims, keepdims=keepdim), (x, derivative))


def argmax(
    input: TensorLike, dim: int | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """The index of the first largest element: along `dim`, or in flat order."""
    return _position("argmax", read("argmax", input), dim, keepdim, names)


def argmin(
    input: TensorLike, dim: int | None = None, keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Tensor:
    """The index of the first smallest element: along `dim`, or in flat order."""
    return _position("argmin", read("argmin", input), dim, keepdim, names)


def _position(op: str, x: Tensor, dim: int | None, keepdim: bool, names: NumpyNames) -> Tensor:
    dims, keepdim = _nonempty(op, x, dim, keepdim, names)
    if len(dims) not in (1, x.ndim):
        raise ValueError(f"{op}: got dims {dims}, expected one or none")
    find = np.argmax if op.endswith("max") else np.argmin
    return wrap(
        find(x.array, dims[0] if len(dims) == 1 else None, keepdims=keepdim).astype(np.int64)
    )


@overload
def max(input: TensorLike, other: TensorLike | None = None, /) -> Tensor: ...
@overload
def max(
    input: TensorLike, dim: int = ..., keepdim: bool = False, **names: Unpack[NumpyNames]
) -> Ranked: ...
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
def min(input: TensorLike, dim: Any = None, keepdim: bool = False, **names: Any) -> Tensor | Ranked:
    """The smallest element; with `dim`, values and their indices; with two tensors, `minimum`."""
    if is_tensor(other := names.get("other", dim)) or is_array(other):
        return minimum(*pair("min", input, other))
    return _best("min", read("min", input), dim, keepdim, names)


def _best(op: str, x: Tensor, dim: int | None, keepdim: bool, names: Any) -> Tensor | Ranked:
    dims, keepdim = _nonempty(op, x, dim, keepdim, names)
    along = names.get("axis") if dim is None else dim
    if along is None:
        return _extreme(op, x, None, keepdim, {})
    indices = _position(op, x, along, True, {})
    values = take_along(x, axis(op, along, x.ndim), indices.array)
    return (
        Ranked(values, indices) if keepdim else Ranked(values.squeeze(dims), indices.squeeze(dims))
    )


def _nonempty(
    op: str, x: Tensor, dim: Dims | None, keepdim: bool, names: NumpyNames
) -> tuple[Shape, bool]:
    dims, keepdim = reduction(op, x, dim, keepdim, names)
    if any(x.shape[i] == 0 for i in dims):
        raise ValueError(f"{op}: got shape {x.shape}, expected at least one element to choose from")
    return dims, keepdim


def argsort(
    input: TensorLike, dim: int = -1, descending: bool = False, stable: bool = False
) -> Tensor:
    """The indices that sort x. Equal elements always keep their order, and NaN is the largest."""
    x = read("argsort", input)
    return wrap(_order(x, axis("argsort", dim, x.ndim), descending))


def sort(
    input: TensorLike, dim: int = -1, descending: bool = False, stable: bool = False
) -> Ranked:
    """The sorted values along an axis, and where each came from."""
    x = read("sort", input)
    dim = axis("sort", dim, x.ndim)
    order = _order(x, dim, descending)
    return Ranked(take_along(x, dim, order), wrap(order))


def topk(
    input: TensorLike, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Ranked:
    """The k largest or smallest values along an axis, in order, and where each came from."""
    x = read("topk", input)
    dim = axis("topk", dim, x.ndim)
    size = x.shape[dim] if x.ndim else 1
    if not 0 <= k <= size:
        raise ValueError(f"topk: got k={k}, expected 0 to {size}")
    order = _order(x, dim, largest)
    if x.ndim:
        order = order[(slice(None),) * dim + (slice(k),)].copy()
    return Ranked(take_along(x, dim, order), wrap(order))


@overload
def median(input: TensorLike) -> Tensor: ...
@overload
def median(input: TensorLike, dim: int, keepdim: bool = False) -> Ranked: ...
def median(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Tensor | Ranked:
    """The middle element, or the lower of two; with `dim`, values and their indices."""
    x = read("median", input)
    if dim is None:
        if x.numel() == 0 or (x.is_floating_point() and x.isnan().any()):
            return x.sum() * np.nan
        # Ties share the gradient equally, as they do in `amax`.
        return x[x == median(x.detach().flatten(), 0).values].amax()
    dims, _ = _nonempty("median", x, dim, keepdim, {})
    if x.ndim == 0:
        return sort(x)
    indices = argsort(x, dim).narrow(dim, (x.shape[dim] - 1) // 2, 1)
    indices = where(x.isnan().any(dim, True), x.isnan().argmax(dim, True), indices)
    values = take_along(x, dims[0], indices.array)
    return Ranked(values, indices) if keepdim else Ranked(values.squeeze(dim), indices.squeeze(dim))


def _order(x: Tensor, dim: int, descending: bool) -> Array:
    array = np.atleast_1d(x.array)
    if descending:
        # Sorting the mirror image, and mirroring the answer, keeps ties in their order.
        mirrored = np.argsort(np.flip(array, dim), dim, kind="stable")
        order: Array = array.shape[dim] - 1 - np.flip(mirrored, dim)
    else:
        order = np.argsort(array, dim, kind="stable")
    return order.astype(np.int64).reshape(x.shape)
