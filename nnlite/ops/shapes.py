"""Ops that rearrange one tensor. Each derivative is the rearrangement undone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnlite.core import views
from nnlite.core.apply import apply
from nnlite.core.device import Array
from nnlite.core.memory_formats import (
    contiguous_format,
    memory_format as MemoryFormat,
    preserve_format,
)
from nnlite.core.op import Op
from nnlite.core.primitives import ALIAS, CONTIGUOUS, EXPAND, RESHAPE, TRANSPOSE
from nnlite.ops.errors import ShapeError
from nnlite.ops.exporting import export
from nnlite.ops.operands import Dims, Shape, TensorLike, axes, axis, broadcast_shape, read, sizes
from nnlite.ops.spellings import takes_axis

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


CLONE = Op("clone", lambda x: x.copy(order="K"), lambda g: g, kind="copy")
PERMUTE: Op = Op(
    "permute",
    lambda x, *, dims: x.transpose(dims),
    lambda g, dims: PERMUTE(g, dims=tuple(map(dims.index, range(len(dims))))),
    kind="view",
)
FLIP: Op = Op(
    "flip",
    lambda x, *, dims: np.flip(x, dims).copy(),
    lambda g, dims: FLIP(g, dims=dims),
    kind="along_dim",
)
TRIL: Op = Op(
    "tril",
    lambda x, *, diagonal: np.tril(x, diagonal),
    lambda g, diagonal: TRIL(g, diagonal=diagonal),
    kind="copy",
)
TRIU: Op = Op(
    "triu",
    lambda x, *, diagonal: np.triu(x, diagonal),
    lambda g, diagonal: TRIU(g, diagonal=diagonal),
    kind="copy",
)


@export
def numel(input: TensorLike) -> int:
    """The number of elements."""
    return read("numel", input).array.size


@export
def clone(input: TensorLike, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
    """A copy that stays on the tape."""
    x = apply(CLONE, read("clone", input))
    return x if memory_format is preserve_format else contiguous(x, memory_format)


def contiguous(input: TensorLike, memory_format: MemoryFormat = contiguous_format) -> Tensor:
    """x in row-major memory, or with its channels last: itself if it is already, or else a copy."""
    x = read("contiguous", input)
    if memory_format.ndim is not None:
        if x.ndim != memory_format.ndim:
            raise ValueError(
                f"{memory_format.name}: got shape {x.shape}, expected {memory_format.ndim} axes"
            )
        return x if x.is_contiguous(memory_format) else x.movedim(1, -1).contiguous().movedim(-1, 1)
    if not views.logical_layout(x).flags.c_contiguous:
        return apply(CONTIGUOUS, x)
    return x if x.array.flags.c_contiguous else views.mirror(apply(CONTIGUOUS, x), x)


@export
def reshape(input: TensorLike, *given: Dims, shape: Dims | None = None) -> Tensor:
    """The same elements in another shape, as a view where memory allows. One size may be -1."""
    x = read("reshape", input)
    return _reshaped(x, _target("reshape", x, given if shape is None else [shape]))


def view(input: TensorLike, *given: Dims, size: Dims | None = None) -> Tensor:
    """`reshape`, but always a view: whatever the layout, an edit of either reaches the other."""
    x = read("view", input)
    return apply(RESHAPE, x, shape=_target("view", x, given if size is None else [size]))


def _target(op: str, x: Tensor, given: Sequence[Dims]) -> Shape:
    """The sizes, with -1 worked out."""
    target = asked = sizes(op, given)
    count, known = x.array.size, math.prod(target)
    if known < 0 and target.count(-1) == 1:
        target = tuple([count // -known if size == -1 else size for size in target])
        known = math.prod(target)
    if known != count or (target and min(target) < 0):
        raise ShapeError(
            f"{op}: got shape {asked} for a tensor of shape {x.shape}, expected one that "
            f"holds exactly {count} elements"
        )
    return target


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    layout = views.logical_layout(x)
    if not (layout.flags.c_contiguous or _can_be_viewed(layout, shape)):
        x = apply(CONTIGUOUS, x)
    return apply(RESHAPE, x, shape=shape)


def _can_be_viewed(layout: Array, shape: Shape) -> bool:
    if not isinstance(layout, np.ndarray):  # Only NumPy can be asked. It reads no value.
        layout = np.lib.stride_tricks.as_strided(
            np.empty(1, layout.dtype), layout.shape, layout.strides
        )
    try:
        layout.reshape(shape, copy=False)
    except ValueError:
        return False
    return True


@export
def flatten(input: TensorLike, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim` into one."""
    x = read("flatten", input)
    start, end = axis("flatten", start_dim, x.ndim), axis("flatten", end_dim, x.ndim) + 1
    if start >= end:
        raise ValueError(f"flatten: got start_dim {start_dim} after end_dim {end_dim}")
    shape = x.array.shape
    return _reshaped(x, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


@export
def unflatten(input: TensorLike, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one axis into several. One size may be -1."""
    x = read("unflatten", input)
    dim = axis("unflatten", dim, x.ndim)
    known = math.prod(size for size in sizes if size != -1)
    parts = [x.size(dim) // max(known, 1) if size == -1 else size for size in sizes]
    if math.prod(parts) != x.size(dim) or list(sizes).count(-1) > 1:
        raise ValueError(f"unflatten: got sizes {sizes}, expected a product of {x.size(dim)}")
    return view(x, *x.array.shape[:dim], *parts, *x.array.shape[dim + 1 :])


@export
@takes_axis
def squeeze(input: TensorLike, dim: Dims | None = None) -> Tensor:
    """Drop the axes of size 1: all of them, or those among `dim`."""
    x = read("squeeze", input)
    chosen = range(x.ndim) if dim is None else axes("squeeze", dim, x.ndim)
    kept = [size for i, size in enumerate(x.array.shape) if size != 1 or i not in chosen]
    return apply(RESHAPE, x, shape=tuple(kept))


@export
@takes_axis
def unsqueeze(input: TensorLike, dim: int) -> Tensor:
    """Insert an axis of size 1."""
    x = read("unsqueeze", input)
    shape = x.array.shape
    dim = axis("unsqueeze", dim, len(shape) + 1)
    return apply(RESHAPE, x, shape=(*shape[:dim], 1, *shape[dim:]))


@export
def permute(input: TensorLike, *given: Dims, dims: Dims | None = None) -> Tensor:
    """A view with the axes in another order."""
    x = read("permute", input)
    order = axes("permute", sizes("permute", given if dims is None else [dims]), x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"permute: got {len(order)} dims, expected {x.ndim} for shape {x.shape}")
    return apply(PERMUTE, x, dims=order)


@export
def transpose(input: TensorLike, dim0: int, dim1: int) -> Tensor:
    """A view with two axes swapped."""
    x = read("transpose", input)
    i, j = axis("transpose", dim0, x.ndim), axis("transpose", dim1, x.ndim)
    return apply(TRANSPOSE, x, dims=(i, j)) if x.array.ndim else apply(ALIAS, x)


@export
def t(input: TensorLike) -> Tensor:
    """The transpose of a matrix."""
    x = read("t", input)
    if x.ndim > 2:
        raise ValueError(f"t: got shape {x.shape}, expected at most 2 axes")
    return transpose(x, 0, -1)


@export
def movedim(input: TensorLike, source: Dims, destination: Dims) -> Tensor:
    """A view with some axes moved, and the rest in their old order."""
    x = read("movedim", input)
    old, new = axes("movedim", source, x.ndim), axes("movedim", destination, x.ndim)
    if len(old) != len(new):
        raise ValueError(f"movedim: got {len(new)} destinations, expected {len(old)}")
    moved = dict(zip(new, old, strict=True))
    rest = (dim for dim in range(x.ndim) if dim not in old)
    return permute(x, [moved[dim] if dim in moved else next(rest) for dim in range(x.ndim)])


def expand(input: TensorLike, *shape: Dims, size: Dims | None = None) -> Tensor:
    """A view that repeats axes of size 1, and may add axes in front. -1 keeps a size."""
    x, given = read("expand", input), sizes("expand", shape if size is None else [size])
    own = x.array.shape
    new = len(given) - len(own)
    target = tuple([own[i - new] if n == -1 and i >= new >= 0 else n for i, n in enumerate(given)])
    if min(target, default=0) < 0 or broadcast_shape("expand", own, target) != target:
        raise ShapeError(f"expand: got shape {given}, expected one that {own} stretches to")
    return apply(EXPAND, x, shape=target)


def repeat(input: TensorLike, *given: Dims, repeats: Dims | None = None) -> Tensor:
    """Copies of x laid side by side, so many times along each axis."""
    x, counts = read("repeat", input), sizes("repeat", given if repeats is None else [repeats])
    if len(counts) < x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"repeat: got {counts}, expected a count >= 0 for each axis of {x.shape}")
    tiles = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.array.shape, strict=True))
    single = apply(RESHAPE, x, shape=tuple([n for _, size in tiles for n in (1, size)]))
    copies = apply(CONTIGUOUS, apply(EXPAND, single, shape=sum(tiles, ())))
    return apply(RESHAPE, copies, shape=tuple([count * size for count, size in tiles]))


@export
def flip(input: TensorLike, *given: Dims, dims: Dims | None = None) -> Tensor:
    """A copy with the order reversed along some axes."""
    x = read("flip", input)
    chosen = axes("flip", sizes("flip", given) if dims is None else dims, x.ndim)
    return apply(FLIP, x, dims=chosen)


@export
def tril(input: TensorLike, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above that diagonal."""
    return apply(TRIL, _matrices("tril", input), diagonal=diagonal)


@export
def triu(input: TensorLike, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below that diagonal."""
    return apply(TRIU, _matrices("triu", input), diagonal=diagonal)


def _matrices(op: str, input: TensorLike) -> Tensor:
    x = read(op, input)
    if x.ndim < 2:
        raise ValueError(f"{op}: got shape {x.shape}, expected at least 2 axes")
    return x
