"""x[index], and the ops that pick or place elements by their positions.

Picking and placing are each other's derivative. Integers and slices pick a view. Index arrays pick
a copy, and may pick one element twice, so placing through them adds up.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nnlite.core import dtypes
from nnlite.core.apply import apply
from nnlite.core.device import is_array
from nnlite.core.dtypes import is_half
from nnlite.core.events import event
from nnlite.core.grad_mode import mode
from nnlite.core.numerics import module_of
from nnlite.core.op import Op
from nnlite.core.primitives import EMBED, SLICE
from nnlite.core.tensor_base import wrap
from nnlite.core.value_checks import check_range, without_repeats
from nnlite.core.variadic import Variadic
from nnlite.ops.arithmetic import add
from nnlite.ops.counting import nonzero
from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    NUMBERS,
    Operand,
    Shape,
    TensorLike,
    axis,
    broadcast_shape,
    colocated,
    integers,
    is_tensor,
    read,
    same_dtype,
    transfer,
)
from nnlite.ops.spellings import takes_axis

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

Index: TypeAlias = tuple[Any, ...]
_ALL = slice(None)
_PLAIN = {int, type(None), type(...)}


def at(dims: Shape, indices: Sequence[Any]) -> Index:
    """NumPy's index for these arrays along these axes."""
    index = [_ALL] * (dims[-1] + 1)
    for dim, positions in zip(dims, indices, strict=True):
        index[dim] = positions
    return tuple(index)


def _taken(x: Any, *indices: Any, dims: Shape) -> Any:
    picked = x[at(dims, indices)]
    return picked if picked.flags.c_contiguous else picked.copy(order="C")


def _added(values: Any, index: Index, shape: Shape) -> Any:
    xp = module_of(values)
    dtype = np.dtype(np.float32) if is_half(values.dtype) else values.dtype
    # Terms are added one by one, so where a cell may get very many, it needs more digits.
    crowded = xp is np and values.size > max(2048, math.prod(shape) // 4)
    total = xp.zeros(shape, np.float64 if crowded and dtype.kind == "f" else dtype)
    xp.add.at(total, index, values.astype(total.dtype, copy=False))
    return total.astype(values.dtype, copy=False)


def mesh(index: Any, dim: int) -> Index:
    """Index arrays that follow `index` along one axis, and count up along the others."""
    arange, last = module_of(index).arange, index.ndim - 1
    return tuple(
        [
            index if i == dim else arange(size).reshape((size,) + (1,) * (last - i))
            for i, size in enumerate(index.shape)
        ]
    )


TAKE: Op = Variadic(
    "take",
    _taken,
    lambda grads, indices, dims, input_shape: [PUT(*grads, *indices, dims=dims, shape=input_shape)],
    kind="copy",
    saves=slice(1, None),
)
PUT: Op = Variadic(
    "put",
    lambda x, *indices, dims, shape: _added(x, at(dims, indices), shape),
    lambda grads, indices, dims, **_: [TAKE(*grads, *indices, dims=dims)],
    kind="copy",
    saves=slice(1, None),
)
GATHER: Op = Op(
    "gather",
    lambda x, index, *, dim: x[mesh(index, dim)],
    lambda g, index, dim, input_shape: SCATTER(g, index, dim=dim, shape=input_shape),
    None,
    kind="copy",
)
SCATTER: Op = Op(
    "scatter",
    lambda x, index, *, dim, shape: _added(x, mesh(index, dim), shape),
    lambda g, index, dim: GATHER(g, index, dim=dim),
    None,
    kind="copy",
)


def getitem(x: Tensor, index: Any) -> Tensor:
    """x[index], for integers, slices, None, `...`, masks, and lists or tensors of indices."""
    items = index if type(index) is tuple else (index,)
    if all(map(_is_plain, items)):
        try:
            return apply(SLICE, x, index=items if ... in items else (*items, ...))
        except IndexError:
            pass  # The parser says what is wrong with it.
    basic, dims, indices = parse_index(x, index)
    view = x if dims and all(item == _ALL for item in basic[:-1]) else apply(SLICE, x, index=basic)
    return take_at(view, dims, indices) if dims else view


def _is_plain(item: Any) -> bool:
    if type(item) is slice:
        return {type(item.start), type(item.stop), type(item.step)} <= _PLAIN
    return type(item) in _PLAIN


def take_at(x: Tensor, dims: Shape, indices: Sequence[Tensor]) -> Tensor:
    """x at checked indices along these axes."""
    return apply(TAKE, x, *[held(x, index) for index in indices], dims=dims)


def held(x: Tensor, index: Tensor) -> Tensor:
    """An index for x, which the backward pass can read after the caller has changed theirs."""
    index = transfer(index, x.device) if type(index.array) is not type(x.array) else index
    if not (mode.recording and x.requires_grad):
        return index
    if 0 not in index.array.strides:
        return index.clone()
    return index[without_repeats(index.array)].clone().expand(index.shape)


def embed(x: Tensor, index: Index, shape: Shape, fill: float = 0) -> Tensor:
    """x placed at `index` in a larger tensor that holds `fill` everywhere else."""
    return apply(EMBED, x, index=index, shape=shape, fill=fill)


def parse_index(x: Tensor, index: Any) -> tuple[Index, Shape, list[Tensor]]:
    """Check an index. Split it into a view, and the axes of that view with indices for each.

    PyTorch applies integers first, whereas NumPy treats them as arrays when any are present.
    """
    items = [_parse_item(item) for item in _items(index)]
    shape, used = x.array.shape, sum(map(_axes_used, items))
    if used > len(shape) or sum([item is ... for item in items]) > 1:
        raise IndexError(
            f"index: got {used} indices for shape {shape}, "
            f"expected at most {len(shape)} and one `...`"
        )
    basic: list[Any] = []
    fancy: list[Tensor | None] = []
    dim = 0
    for item in items:
        count = len(shape) - used if item is ... else _axes_used(item)
        covered, dim = shape[dim : dim + count], dim + count
        if item is None or isinstance(item, slice):
            basic.append(item)
            fancy.append(None)
        elif item is ...:
            basic += [_ALL] * count
            fancy += [None] * count
        elif isinstance(item, int):
            if not -covered[0] <= item < covered[0]:
                check_range("index", "index", np.asarray(item), -covered[0], covered[0])
            basic.append(item)
        elif item.array.dtype.kind == "b":
            if item.array.shape != covered:
                raise IndexError(f"index: got a mask of shape {item.shape}, expected {covered}")
            basic += [_ALL] * count or [None]
            fancy += nonzero(item, as_tuple=True)
        else:
            check_range("index", "index", item.array, -covered[0], covered[0])
            basic.append(_ALL)
            fancy.append(item)
    indices = [item for item in fancy if item is not None]
    if len(indices) > 1:
        broadcast_shape("index", *[item.array.shape for item in indices], error=IndexError)
    dims = tuple([dim for dim, item in enumerate(fancy) if item is not None])
    if len(dims) > 1 and dims[-1] - dims[0] >= len(dims) and len({not i.ndim for i in indices}) > 1:
        raise IndexError(  # A number would put the arrays' axes in another place.
            "index: got a batched number apart from an index array, expected x[number] first"
        )
    return (*basic, ...), dims, indices


def _items(index: Any) -> Sequence[Any]:
    """As in PyTorch, a short list that holds more than numbers has an item for each axis."""
    if isinstance(index, list) and len(index) < 32:
        return [index] if all(isinstance(item, NUMBERS) for item in index) else index
    return index if isinstance(index, tuple) else [index]


def _parse_item(item: Any) -> Any:
    if _is_plain(item):
        return item
    if isinstance(item, slice):  # Its ends may be tensors, which can change.
        ends = (item.start, item.stop, item.step)
        return slice(*[None if end is None else operator.index(end) for end in ends])
    if not (is_tensor(item) or is_array(item)):
        item = np.asarray(item, np.int64 if isinstance(item, Sequence) and not item else None)
    if item.dtype.kind not in "biu":
        raise IndexError(f"index: got dtype {item.dtype}, expected integers or booleans")
    index = read("index", item)
    if index.dtype in (dtypes.bool_, dtypes.uint8):  # uint8 is PyTorch's old dtype for masks.
        is_number = index.ndim == 0 and not is_tensor(item) and index.dtype == dtypes.uint8
        return int(index) if is_number else index.bool()
    return _single(index) if index.ndim == 0 else integers("index", "an index", index)


@event("index")
def _single(index: Tensor) -> int | Tensor:
    """An index with no axes is a number. Under `vmap` it is one for each sample, and stays."""
    return int(index)


def _axes_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if is_tensor(item) and item.array.dtype.kind == "b" else 1


@export
@takes_axis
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
    return apply(SLICE, x, index=(_ALL,) * dim + (slice(first, first + length),))


@export
def masked_select(input: TensorLike, mask: TensorLike) -> Tensor:
    """A vector of the elements where the mask is True. The two broadcast."""
    x, mask = read("masked_select", input), read("masked_select", mask)
    if mask.dtype.kind != "b":
        raise TypeError(f"masked_select: got a mask of dtype {mask.dtype}, expected bool")
    shape = broadcast_shape("masked_select", x.shape, mask.shape)
    return x.expand(shape)[mask.expand(shape)]


@export
@takes_axis
def index_select(input: TensorLike, dim: int, index: TensorLike) -> Tensor:
    """The slices along `dim` that a vector of indices lists."""
    x, index = read("index_select", input), integers("index_select", "index", index)
    dim = axis("index_select", dim, x.ndim)
    if index.ndim > 1:
        raise ValueError(f"index_select: got an index of shape {index.shape}, expected a vector")
    if x.ndim == 0:
        return index_select(x.reshape(1), dim, index).squeeze(0)
    check_range("index_select", "index", index.array, 0, x.shape[dim])
    return take_at(x, (dim,), [index if index.ndim else index[None]])


@export
@takes_axis
def gather(input: TensorLike, dim: int, index: TensorLike, *, sparse_grad: bool = False) -> Tensor:
    """result[i, j] = x[i, index[i, j]] for dim 1, and likewise along any other axis."""
    x, index = read("gather", input), integers("gather", "index", index)
    if index.array.size == 0 and index.ndim != x.ndim:
        return x.flatten()[:0].reshape(index.shape).clone()
    if x.ndim == 0:
        return gather(x.reshape(1), dim, index.reshape(-1)).reshape(index.shape)
    dim, index = positions_for("gather", x, dim, index)
    return apply(GATHER, x, held(x, index), dim=dim)


def take_along(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """`gather` for indices that an op found itself, which need no check."""
    return apply(GATHER, x, held(x, index), dim=dim) if x.ndim else x.clone()


@export
@takes_axis
def scatter_add(input: TensorLike, dim: int, index: TensorLike, src: TensorLike) -> Tensor:
    """x with each src[i, j] added at [i, index[i, j]] for dim 1, and likewise along any other."""
    x, src = same_dtype("scatter_add", input, src, kinds="fiub")
    base, index = read("scatter_add", x), integers("scatter_add", "index", index)
    if base.ndim == 0:
        return scatter_add(base.reshape(1), dim, index.reshape(-1), src.reshape(-1)).reshape(())
    dim, index = positions_for("scatter_add", base, dim, index)
    src = sources_for("scatter_add", src, index)
    return base + apply(SCATTER, src, held(src, index), dim=dim, shape=base.array.shape)


@export
def index_add(
    input: TensorLike, dim: int, index: TensorLike, source: TensorLike, *, alpha: float = 1
) -> Tensor:
    """x with alpha times each slice of `source` added to the slice that `index` gives for it."""
    x, src = same_dtype("index_add", input, source, kinds="fiub")
    index, dim = integers("index_add", "index", index), axis("index_add", dim, x.ndim)
    if x.ndim == 0:
        return index_add(x[None], 0, index, src.reshape(-1), alpha=alpha).reshape(())
    expected = (*x.shape[:dim], index.numel(), *x.shape[dim + 1 :])
    if index.ndim > 1 or src.shape != expected:
        raise ValueError(
            f"index_add: got an index of shape {index.shape} and a source of shape {src.shape}, "
            f"expected a vector and {expected}"
        )
    check_range("index_add", "index", index.array, 0, x.shape[dim])
    added = apply(PUT, src, held(src, index.reshape(-1)), dims=(dim,), shape=x.array.shape)
    return add(x, added, alpha=alpha)


def _last_writer(index: Any, *, dim: int, shape: Shape) -> Any:
    """For each cell, the flat position in `index` of the last element that names it, or -1."""
    xp = module_of(index)
    writer = xp.full(shape, -1, np.int32 if index.size < 2**31 else np.int64)
    xp.maximum.at(
        writer, mesh(index, dim), xp.arange(index.size, dtype=writer.dtype).reshape(index.shape)
    )
    return writer


LAST_WRITER = Op("last_writer", _last_writer, kind="copy")


@export
@takes_axis
def scatter(
    input: TensorLike,
    dim: int,
    index: TensorLike,
    src: Operand | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Like `scatter_add`, but it overwrites, and `src` may be one number. The last write wins.

    With `reduce` it does not overwrite, but does "add" or "multiply".
    """
    x, index = read("scatter", input), integers("scatter", "index", index)
    source = value if src is None else src
    if isinstance(source, NUMBERS):
        source = wrap(x.xp.full(index.shape, source, x.dtype))
    _, source = same_dtype(
        "scatter", x, read("scatter", source) if source is None else source, kinds="fiub"
    )
    if reduce is not None:
        if reduce not in ("add", "multiply"):
            raise ValueError(f"scatter: got reduce={reduce!r}, expected 'add' or 'multiply'")
        return x.scatter_reduce(dim, index, source, "sum" if reduce == "add" else "prod")
    values = sources_for("scatter", read("scatter", source), index).flatten()
    if x.ndim == 0:
        return scatter(x.reshape(1), dim, index.reshape(-1), values).reshape(())
    # Finding each cell's last writer first keeps the gradient right when indices repeat.
    dim, index = positions_for("scatter", x, dim, index)
    writer = apply(LAST_WRITER, index, dim=dim, shape=x.array.shape)
    return (
        apply(TAKE, values, writer, dims=(0,)).where(writer >= 0, x) if index.numel() else x.clone()
    )


def positions_for(op: str, x: Tensor, dim: int, index: Tensor) -> tuple[int, Tensor]:
    dim = axis(op, dim, x.ndim)
    x, index = colocated(op, x, index)
    shape, given = x.array.shape, index.array.shape
    if len(given) != len(shape) or any(n > shape[i] for i, n in enumerate(given) if i != dim):
        raise ValueError(
            f"{op}: got an index of shape {index.shape}, "
            f"expected one within {x.shape} apart from dim {dim}"
        )
    check_range(op, "index", index.array, 0, shape[dim])
    return dim, index


def sources_for(op: str, src: Tensor, index: Tensor) -> Tensor:
    if src.array.shape == index.array.shape:
        return src
    if src.ndim != index.ndim or any(map(operator.lt, src.shape, index.shape)):
        raise ValueError(f"{op}: got src of shape {src.shape}, expected at least {index.shape}")
    return src[tuple(map(slice, index.shape))]


ROLL: Op = Op(
    "roll",
    lambda x, *, shifts, dims: np.roll(x, shifts, dims),
    lambda g, shifts, dims: ROLL(g, shifts=tuple([-n for n in shifts]), dims=dims),
    kind="along_dim",
)


@export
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
    chosen = tuple([axis("roll", dim, x.ndim) for dim in along])
    return apply(ROLL, x, shifts=tuple(steps), dims=chosen)


@export
@takes_axis
def repeat_interleave(
    input: TensorLike,
    repeats: int | TensorLike | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Each slice along `dim`, or each element, repeated so many times in a row.

    Counts alone repeat 0, 1, 2 and so on.
    """
    x = read("repeat_interleave", input)
    if repeats is None:
        x, repeats = transfer(wrap(np.arange(x.numel())), x.device), x
    x = x.flatten() if dim is None or x.ndim == 0 else x
    dim = axis("repeat_interleave", dim or 0, x.ndim)
    counts = integers("repeat_interleave", "repeats", repeats).cpu().numpy()
    if counts.shape not in ((), (1,), (x.shape[dim],)) or (counts < 0).any():
        raise ValueError(
            f"repeat_interleave: got repeats {counts.tolist()}, "
            f"expected 1 or {x.shape[dim]} counts >= 0"
        )
    return take_at(x, (dim,), [wrap(np.arange(x.shape[dim]).repeat(counts))])


def _diagonal(x: Any) -> Any:
    size = min(x.shape[-2:])
    return np.einsum("...ii->...i", x[..., :size, :size])  # np.diagonal's view is read-only.


def _on_diagonal(x: Any, *, size: Shape) -> Any:
    matrices = module_of(x).zeros((*x.shape[:-1], *size), x.dtype)
    _diagonal(matrices)[...] = x
    return matrices


ON_DIAGONAL: Op = Op("on_diagonal", _on_diagonal, lambda g: DIAGONAL(g), kind="copy")
DIAGONAL: Op = Op(
    "diagonal", _diagonal, lambda g, input_shape: ON_DIAGONAL(g, size=input_shape[-2:]), kind="view"
)


@export
def diagonal(input: TensorLike, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonal across two axes, as the last axis."""
    x = read("diagonal", input)
    if axis("diagonal", dim1, x.ndim) == axis("diagonal", dim2, x.ndim):
        raise ValueError(f"diagonal: got dims {dim1} and {dim2}, expected two different axes")
    if (dim1 % x.ndim, dim2 % x.ndim) != (x.ndim - 2, x.ndim - 1):
        x = x.movedim((dim1, dim2), (-2, -1))
    return apply(DIAGONAL, x[..., max(-offset, 0) :, max(offset, 0) :] if offset else x)


@export
def diag(input: TensorLike, diagonal: int = 0) -> Tensor:
    """The matrix with a vector on that diagonal, or the vector on that diagonal of a matrix."""
    x = read("diag", input)
    if x.ndim == 2:
        return x.diagonal(diagonal).clone()
    if x.ndim != 1:
        raise ValueError(f"diag: got shape {x.shape}, expected a vector or a matrix")
    square, size = apply(ON_DIAGONAL, x, size=(len(x), len(x))), len(x) + abs(diagonal)
    top, left = max(-diagonal, 0), max(diagonal, 0)
    corner = (slice(top, top + len(x)), slice(left, left + len(x)))
    return embed(square, corner, (size, size)) if diagonal else square
