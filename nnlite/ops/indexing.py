"""x[index], and the ops that pick or place elements by their positions.

Picking and placing are each other's derivative. Integers and slices pick a view. Index arrays pick
a copy, and may pick one element twice, so placing through them adds up.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nnlite.core.device import Array, check_range, is_array, move
from nnlite.ops.operands import (
    NUMBERS,
    Operand,
    Shape,
    TensorLike,
    alike,
    axis,
    broadcast_shape,
    colocated,
    integers,
    is_tensor,
    read,
)
from nnlite.ops.recording import quiet, record, wrap

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

Index: TypeAlias = tuple[Any, ...]
_ALL = slice(None)


def getitem(x: Tensor, index: Any) -> Tensor:
    """x[index], for integers, slices, None, `...`, masks, and lists or tensors of indices."""
    basic, fancy = parse_index(x, index)
    view = _slice(x, basic)
    return _take(view, fancy) if fancy else view


def _slice(x: Tensor, index: Index) -> Tensor:
    shape = x.shape
    return record("slice", x.array[index], (x, lambda g: embed(g, index, shape)), view_of=x)


def embed(x: Tensor, index: Index, shape: Shape, fill: float = 0) -> Tensor:
    """x placed at `index` in a larger tensor that holds `fill` everywhere else."""
    value = x.xp.full(shape, fill, x.dtype)
    value[index] = x.array
    return record("embed", value, (x, lambda g: _slice(g, index)))


def _take(x: Tensor, index: Index) -> Tensor:
    shape = x.shape
    return record("take", x.array[index], (x, lambda g: _put(g, index, shape)))


@quiet
def _put(x: Tensor, index: Index, shape: Shape) -> Tensor:
    value = x.xp.zeros(shape, x.dtype)
    x.xp.add.at(value, index, x.array)
    return record("put", value, (x, lambda g: _take(g, index)))


def parse_index(x: Tensor, index: Any) -> tuple[Index, Index]:
    """Check an index, and split it into a view and the arrays, if any, to apply to that view.

    PyTorch applies integers first, whereas NumPy treats them as arrays when any are present.
    """
    items = [_parse_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    used = sum(_axes_used(item) for item in items)
    if used > x.ndim or sum(item is ... for item in items) > 1:
        raise IndexError(
            f"index: got {used} indices for shape {x.shape}, "
            f"expected at most {x.ndim} and one `...`"
        )
    basic: list[Any] = []
    fancy: list[Any] = []
    dim = 0
    for item in items:
        count = x.ndim - used if item is ... else _axes_used(item)
        covered, dim = x.shape[dim : dim + count], dim + count
        if item is None or isinstance(item, slice):
            basic.append(item)
            fancy.append(_ALL)
        elif item is ...:
            basic += [_ALL] * count
            fancy += [_ALL] * count
        elif isinstance(item, int):
            if not -covered[0] <= item < covered[0]:
                check_range("index", "index", np.asarray(item), -covered[0], covered[0])
            basic.append(item)
        elif item.dtype.kind == "b":
            if item.shape != covered:
                raise IndexError(f"index: got a mask of shape {item.shape}, expected {covered}")
            basic += [_ALL] * count or [None]
            fancy += [move(part, x.device) for part in np.atleast_1d(item).nonzero()]
        else:
            check_range("index", "index", item, -covered[0], covered[0])
            basic.append(_ALL)
            fancy.append(move(item, x.device))
    shapes = [item.shape for item in fancy if item is not _ALL]
    broadcast_shape("index", *shapes, error=IndexError)
    return (*basic, ...), tuple(fancy) if shapes else ()


def _parse_item(item: Any) -> Any:
    if item is None or item is ... or type(item) is int or isinstance(item, slice):
        return item
    if is_tensor(item):
        item = item.array
    elif not is_array(item):
        item = np.asarray(item, np.int64 if isinstance(item, Sequence) and not item else None)
    if item.dtype.kind not in "biu":
        raise IndexError(f"index: got dtype {item.dtype}, expected integers or booleans")
    if item.dtype.kind == "b":
        return item
    # A copy, because the backward pass reads it after the caller may have changed the original.
    return operator.index(item.item()) if item.ndim == 0 else item.astype(np.int64)


def _axes_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return int(item.ndim) if is_array(item) and item.dtype.kind == "b" else 1


def narrow(input: TensorLike, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` slices along `dim`, from `start` on."""
    x = read("narrow", input)
    dim = axis("narrow", dim, x.ndim)
    first = start + x.shape[dim] if x.ndim and start < 0 else start
    if x.ndim == 0 or not 0 <= first <= first + length <= x.shape[dim]:
        raise IndexError(
            f"narrow: got start {start} and length {length}, "
            f"expected a range within dim {dim} of shape {x.shape}"
        )
    return _slice(x, (_ALL,) * dim + (slice(first, first + length),))


def masked_select(input: TensorLike, mask: TensorLike) -> Tensor:
    """A vector of the elements where the mask is True. The two broadcast."""
    x, mask = read("masked_select", input), read("masked_select", mask)
    if mask.dtype.kind != "b":
        raise TypeError(f"masked_select: got a mask of dtype {mask.dtype}, expected bool")
    shape = broadcast_shape("masked_select", x.shape, mask.shape)
    return x.expand(shape)[mask.expand(shape)]


def index_select(input: TensorLike, dim: int, index: TensorLike) -> Tensor:
    """The slices along `dim` that a vector of indices lists."""
    x, index = read("index_select", input), integers("index_select", "index", index)
    dim = axis("index_select", dim, x.ndim)
    if index.ndim > 1:
        raise ValueError(f"index_select: got an index of shape {index.shape}, expected a vector")
    if x.ndim == 0:
        return index_select(x.reshape(1), dim, index).squeeze(0)
    check_range("index_select", "index", index.array, 0, x.shape[dim])
    return _take(x, (_ALL,) * dim + (move(index.array, x.device).flatten(),))


def gather(input: TensorLike, dim: int, index: TensorLike) -> Tensor:
    """result[i, j] = x[i, index[i, j]] for dim 1, and likewise along any other axis."""
    x, index = read("gather", input), integers("gather", "index", index)
    if x.ndim == 0:
        return gather(x.reshape(1), dim, index.reshape(-1)).reshape(index.shape)
    return _take(x, _positions("gather", x, dim, index))


def take_along(x: Tensor, dim: int, index: Array) -> Tensor:
    """`gather` for indices that an op found itself, which need no check."""
    return _take(x, _mesh(x, dim, index.copy())) if x.ndim else x.clone()


def scatter_add(input: TensorLike, dim: int, index: TensorLike, src: TensorLike) -> Tensor:
    """x with each src[i, j] added at [i, index[i, j]] for dim 1, and likewise along any other."""
    x, src = alike("scatter_add", input, src, kinds="fiub")
    base, index = read("scatter_add", x), integers("scatter_add", "index", index)
    if base.ndim == 0:
        return scatter_add(base.reshape(1), dim, index.reshape(-1), src.reshape(-1)).reshape(())
    positions = _positions("scatter_add", base, dim, index)
    return base + _put(_sources("scatter_add", src, index), positions, base.shape)


def scatter(
    input: TensorLike,
    dim: int,
    index: TensorLike,
    src: Operand | None = None,
    *,
    value: float | None = None,
) -> Tensor:
    """Like `scatter_add`, but it overwrites, and `src` may be one number. The last write wins."""
    x, index = read("scatter", input), integers("scatter", "index", index)
    source = value if src is None else src
    if isinstance(source, NUMBERS):
        source = wrap(x.xp.full(index.shape, source, x.dtype))
    _, source = alike(
        "scatter", x, read("scatter", source) if source is None else source, kinds="fiub"
    )
    values = _sources("scatter", read("scatter", source), index).flatten()
    if x.ndim == 0:
        return scatter(x.reshape(1), dim, index.reshape(-1), values).reshape(())
    # Finding each cell's last writer first keeps the gradient right when indices repeat.
    writer = x.xp.full(x.shape, -1, np.int32 if index.numel() < 2**31 else np.int64)
    numbers = x.xp.arange(index.numel(), dtype=writer.dtype).reshape(index.shape)
    x.xp.maximum.at(writer, _positions("scatter", x, dim, index), numbers)
    return _take(values, (writer,)).where(wrap(writer >= 0), x) if index.numel() else x.clone()


def _positions(op: str, x: Tensor, dim: int, index: Tensor) -> Index:
    dim = axis(op, dim, x.ndim)
    x, index = colocated(op, x, index)
    if index.ndim != x.ndim or any(index.shape[i] > x.shape[i] for i in range(x.ndim) if i != dim):
        raise ValueError(
            f"{op}: got an index of shape {index.shape}, "
            f"expected one within {x.shape} apart from dim {dim}"
        )
    check_range(op, "index", index.array, 0, x.shape[dim])
    return _mesh(x, dim, index.array.copy())


def _mesh(x: Tensor, dim: int, index: Array) -> Index:
    """Index arrays that follow `index` along one axis, and count up along the others."""
    return tuple(
        index if i == dim else x.xp.arange(size).reshape([size] + [1] * (index.ndim - i - 1))
        for i, size in enumerate(index.shape)
    )


def _sources(op: str, src: Tensor, index: Tensor) -> Tensor:
    if src.ndim != index.ndim or any(map(operator.lt, src.shape, index.shape)):
        raise ValueError(f"{op}: got src of shape {src.shape}, expected at least {index.shape}")
    return src[tuple(map(slice, index.shape))]


def roll(
    input: TensorLike, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None
) -> Tensor:
    """Shift along some axes, or in flat order. What leaves at one end enters at the other."""
    x = read("roll", input)
    if dims is None:
        return roll(x.flatten(), shifts, 0).reshape(x.shape)
    steps, along = np.atleast_1d(shifts).tolist(), np.atleast_1d(dims).tolist()
    if len(steps) != len(along) or x.ndim == 0:
        raise ValueError(
            f"roll: got shifts {shifts} and dims {dims} for shape {x.shape}, "
            "expected one shift for each dim"
        )
    for step, dim in zip(steps, along, strict=True):
        dim = axis("roll", dim, x.ndim)
        x = _take(x, (_ALL,) * dim + (x.xp.roll(x.xp.arange(x.shape[dim]), step),))
    return x


def repeat_interleave(
    input: TensorLike, repeats: int | TensorLike, dim: int | None = None
) -> Tensor:
    """Each slice along `dim`, or each element, repeated so many times in a row."""
    x = read("repeat_interleave", input)
    x = x.flatten() if dim is None or x.ndim == 0 else x
    dim = axis("repeat_interleave", dim or 0, x.ndim)
    counts = integers("repeat_interleave", "repeats", repeats).cpu().array
    if counts.shape not in ((), (1,), (x.shape[dim],)) or (counts < 0).any():
        raise ValueError(
            f"repeat_interleave: got repeats {counts.tolist()}, "
            f"expected 1 or {x.shape[dim]} counts >= 0"
        )
    return _take(x, (_ALL,) * dim + (move(np.arange(x.shape[dim]).repeat(counts), x.device),))


def diagonal(input: TensorLike, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonal across two axes, as the last axis."""
    x = read("diagonal", input)
    if axis("diagonal", dim1, x.ndim) == axis("diagonal", dim2, x.ndim):
        raise ValueError(f"diagonal: got dims {dim1} and {dim2}, expected two different axes")
    x = x.movedim((dim1, dim2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    shape, size = x.shape, min(x.shape[-2:])
    steps = x.xp.arange(size)
    view = np.einsum("...ii->...i", x.array[..., :size, :size])  # np.diagonal's is read-only.
    return record("diagonal", view, (x, lambda g: _put(g, (..., steps, steps), shape)), view_of=x)


def diag(input: TensorLike, diagonal: int = 0) -> Tensor:
    """The matrix with a vector on that diagonal, or the vector on that diagonal of a matrix."""
    x = read("diag", input)
    if x.ndim == 2:
        return x.diagonal(diagonal).clone()
    if x.ndim != 1:
        raise ValueError(f"diag: got shape {x.shape}, expected a vector or a matrix")
    steps, size = x.xp.arange(len(x)), len(x) + abs(diagonal)
    return _put(x, (steps + max(-diagonal, 0), steps + max(diagonal, 0)), (size, size))
