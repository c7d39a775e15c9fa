"""More ways to pick and place by position. Most are item assignment in another spelling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from nnlite.core.value_checks import check_range
from nnlite.ops.creation import arange
from nnlite.ops.exporting import export
from nnlite.ops.in_place import edited, overwrite, setitem
from nnlite.ops.indexing import take_at
from nnlite.ops.operands import (
    Operand,
    TensorLike,
    axis,
    broadcast_shape,
    integers,
    read,
    read_for,
)

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _flat_positions(op: str, x: Tensor, index: TensorLike) -> Tensor:
    positions = integers(op, "index", index)
    check_range(op, "index", positions.array, -x.numel(), x.numel())
    return positions


@export
def take(input: TensorLike, index: TensorLike) -> Tensor:
    """The elements at these positions in row-major order."""
    x = read("take", input)
    positions = _flat_positions("take", x, index)
    return take_at(x.flatten(), (0,), [positions.flatten()]).view(positions.shape)


@export
def take_along_dim(input: TensorLike, indices: TensorLike, dim: int | None = None) -> Tensor:
    """`gather`, where the other axes broadcast. With no `dim`, both are flattened."""
    x, index = read("take_along_dim", input), integers("take_along_dim", "indices", indices)
    if dim is None:
        x, index, dim = x.flatten(), index.flatten(), 0
    dim = axis("take_along_dim", dim, x.ndim)
    if x.ndim != index.ndim or x.ndim == 0:
        raise ValueError(
            f"take_along_dim: got shapes {x.shape} and {index.shape}, expected equally many axes"
        )
    others = [(*t.shape[:dim], 1, *t.shape[dim + 1 :]) for t in (x, index)]
    shape = [
        -1 if i == dim else n for i, n in enumerate(broadcast_shape("take_along_dim", *others))
    ]
    return x.expand(shape).gather(dim, index.where(index >= 0, index + x.shape[dim]).expand(shape))


def index_put_(
    input: Tensor, indices: Sequence[TensorLike], values: TensorLike, accumulate: bool = False
) -> Tensor:
    """x[indices] = values. With `accumulate` they are added, as often as an index occurs."""
    if accumulate:
        return edited("index_put_", _accumulated, input, indices, values)
    setitem(input, tuple(indices), values)
    return input


def _accumulated(x: Tensor, indices: Sequence[TensorLike], values: TensorLike) -> Tensor:
    flat = arange(x.numel(), device=x.device).view(x.shape)[tuple(indices)]
    amounts = read_for("index_put", values, x.dtype).to(x.device).expand(flat.shape)
    return x.flatten().index_add(0, flat.flatten(), amounts.flatten()).view(x.shape)


@export
def index_put(
    input: TensorLike, indices: Sequence[TensorLike], values: TensorLike, accumulate: bool = False
) -> Tensor:
    """A copy of x after `index_put_`."""
    x = read("index_put", input)
    return (
        _accumulated(x, indices, values) if accumulate else index_put_(x.clone(), indices, values)
    )


def put_(input: Tensor, index: TensorLike, source: TensorLike, accumulate: bool = False) -> Tensor:
    """Store or add `source` at these positions in row-major order."""
    positions, values = _flat_positions("put", input, index), read("put", source)
    if positions.numel() != values.numel():
        raise ValueError(f"put: got {values.numel()} values, expected {positions.numel()}")
    index_put_(input.view(-1), [positions.flatten()], values.flatten(), accumulate)
    return input


@export
def put(
    input: TensorLike, index: TensorLike, source: TensorLike, accumulate: bool = False
) -> Tensor:
    """A copy of x after `put_`."""
    return put_(read("put", input).clone(), index, source, accumulate)


def _store_slices(op: str, x: Tensor, dim: int, index: TensorLike, value: Operand) -> Tensor:
    dim, positions = axis(op, dim, x.ndim), integers(op, "index", index)
    if positions.ndim > 1:
        raise ValueError(f"{op}: got an index of shape {positions.shape}, expected a vector")
    target = x if x.ndim else x[None]
    size = target.shape[dim]
    check_range(op, "index", positions.array, -size if op == "index_fill" else 0, size)
    overwrite(op, target, value, (dim,), [positions.flatten().to(x.device, copy=True)])
    return x


def index_fill_(input: Tensor, dim: int, index: TensorLike, value: Operand) -> Tensor:
    """Fill the slices along `dim` that `index` lists."""
    return _store_slices("index_fill", input, dim, index, value)


@export
def index_fill(input: TensorLike, dim: int, index: TensorLike, value: Operand) -> Tensor:
    """A copy of x after `index_fill_`."""
    return index_fill_(read("index_fill", input).clone(), dim, index, value)


def index_copy_(input: Tensor, dim: int, index: TensorLike, source: TensorLike) -> Tensor:
    """Store each slice of `source` along `dim` where `index` says."""
    dim, count = axis("index_copy", dim, input.ndim), read("index_copy", index).numel()
    values, shape = read("index_copy", source), (*input.shape[:dim], count, *input.shape[dim + 1 :])
    if (values.shape or (1,)) != shape:
        raise ValueError(f"index_copy: got a source of shape {values.shape}, expected {shape}")
    return _store_slices("index_copy", input, dim, index, values)


@export
def index_copy(input: TensorLike, dim: int, index: TensorLike, source: TensorLike) -> Tensor:
    """A copy of x after `index_copy_`."""
    return index_copy_(read("index_copy", input).clone(), dim, index, source)


def masked_scatter_(input: Tensor, mask: TensorLike, source: TensorLike) -> Tensor:
    """Store the first elements of `source`, in order, wherever the mask is True."""
    chosen, values = read("masked_scatter", mask), read("masked_scatter", source).flatten()
    if chosen.dtype.kind != "b":
        raise TypeError(f"masked_scatter: got a mask of dtype {chosen.dtype}, expected bool")
    chosen = chosen.expand(input.shape)
    if (count := int(chosen.sum())) > len(values):
        raise ValueError(f"masked_scatter: got {len(values)} values, expected at least {count}")
    setitem(input, chosen, values[:count])
    return input


@export
def masked_scatter(input: TensorLike, mask: TensorLike, source: TensorLike) -> Tensor:
    """A copy of x, stretched to the mask, after `masked_scatter_`."""
    x = read("masked_scatter", input)
    shape = broadcast_shape("masked_scatter", x.shape, read("masked_scatter", mask).shape)
    return masked_scatter_(x.expand(shape).clone(), mask, source)


def fill_diagonal_(input: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """Fill the cells whose indices are all equal. With `wrap`, a tall matrix starts again."""
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        raise ValueError(f"fill_diagonal_: got shape {input.shape}, expected a matrix or a cube")
    if wrap and input.ndim == 2 and len(input) > input.shape[1]:
        input.view(-1)[:: input.shape[1] + 1] = fill_value
    else:
        input[(arange(min(input.shape), device=input.device),) * input.ndim] = fill_value
    return input


def _with_part(
    op: str, input: TensorLike, src: TensorLike, view: Callable[[Tensor], Tensor]
) -> Tensor:
    x, values = read(op, input).clone(), read(op, src)
    if (part := view(x)).shape != values.shape:
        raise ValueError(f"{op}: got src of shape {values.shape}, expected {part.shape}")
    overwrite(op, part, values)
    return x


@export
def select_scatter(input: TensorLike, src: TensorLike, dim: int, index: int) -> Tensor:
    """A copy of x with `src` for its `select(dim, index)`."""
    dim = axis("select_scatter", dim, read("select_scatter", input).ndim)
    return _with_part("select_scatter", input, src, lambda x: x.select(dim, index))


@export
def slice_scatter(
    input: TensorLike,
    src: TensorLike,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy of x with `src` for its start:end:step along `dim`."""
    before = (slice(None),) * axis("slice_scatter", dim, read("slice_scatter", input).ndim)
    return _with_part("slice_scatter", input, src, lambda x: x[*before, start:end:step])


@export
def diagonal_scatter(
    input: TensorLike, src: TensorLike, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy of x with `src` for one of its diagonals."""
    return _with_part("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))
