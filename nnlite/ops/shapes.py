"""Ops that rearrange one tensor. Each derivative is the rearrangement undone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnlite.ops.fusion import fused
from nnlite.ops.operands import Dims, TensorLike, axes, axis, broadcast_shape, read, sizes
from nnlite.ops.recording import record

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def numel(input: TensorLike) -> int:
    """The number of elements."""
    return read("numel", input).array.size


def clone(input: TensorLike) -> Tensor:
    """A copy that stays on the tape."""
    x = read("clone", input)
    return record("clone", x.array.copy(order="K"), (x, lambda g: g))


def contiguous(input: TensorLike) -> Tensor:
    """x in row-major memory: itself if it is already, or else a copy."""
    x = read("contiguous", input)
    return x if x.is_contiguous() else _contiguous(x)


@fused
def _contiguous(x: Tensor) -> Tensor:
    return record("contiguous", x.array.copy(order="C"), (x, lambda g: g))


def reshape(input: TensorLike, *given: Dims, shape: Dims | None = None) -> Tensor:
    """The same elements in another shape, as a view where memory allows. One size may be -1."""
    x, target = read("reshape", input), sizes("reshape", given if shape is None else [shape])
    original = x.array.shape
    try:
        if min(target, default=0) < -1:
            raise ValueError
        value = x.array.reshape(target)
    except ValueError:
        raise ValueError(
            f"reshape: got shape {target} for a tensor of shape {original}, expected one that "
            f"holds exactly {x.numel()} elements"
        ) from None
    source = x if np.may_share_memory(value, x.array) else None
    return record("reshape", value, (x, lambda g: reshape(g, original)), view_of=source)


def flatten(input: TensorLike, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim` into one."""
    x = read("flatten", input)
    start, end = axis("flatten", start_dim, x.ndim), axis("flatten", end_dim, x.ndim) + 1
    if start >= end:
        raise ValueError(f"flatten: got start_dim {start_dim} after end_dim {end_dim}")
    return reshape(x, *x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])


def unflatten(input: TensorLike, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one axis into several. One size may be -1."""
    x = read("unflatten", input)
    dim = axis("unflatten", dim, x.ndim)
    known = math.prod(size for size in sizes if size != -1)
    parts = [x.size(dim) // max(known, 1) if size == -1 else size for size in sizes]
    if math.prod(parts) != x.size(dim) or list(sizes).count(-1) > 1:
        raise ValueError(f"unflatten: got sizes {sizes}, expected a product of {x.size(dim)}")
    return reshape(x, *x.shape[:dim], *parts, *x.shape[dim + 1 :])


def squeeze(input: TensorLike, dim: Dims | None = None) -> Tensor:
    """Drop the axes of size 1: all of them, or those among `dim`."""
    x = read("squeeze", input)
    chosen = range(x.ndim) if dim is None else axes("squeeze", dim, x.ndim)
    return reshape(x, [size for i, size in enumerate(x.shape) if size != 1 or i not in chosen])


def unsqueeze(input: TensorLike, dim: int) -> Tensor:
    """Insert an axis of size 1."""
    x = read("unsqueeze", input)
    dim = axis("unsqueeze", dim, x.ndim + 1)
    return reshape(x, *x.shape[:dim], 1, *x.shape[dim:])


def permute(input: TensorLike, *given: Dims, dims: Dims | None = None) -> Tensor:
    """A view with the axes in another order."""
    x = read("permute", input)
    order = axes("permute", sizes("permute", given if dims is None else [dims]), x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"permute: got {len(order)} dims, expected {x.ndim} for shape {x.shape}")
    inverse = sorted(range(x.ndim), key=order.__getitem__)
    value = x.array.transpose(order)
    return record("permute", value, (x, lambda g: permute(g, inverse)), view_of=x)


def transpose(input: TensorLike, dim0: int, dim1: int) -> Tensor:
    """A view with two axes swapped."""
    x = read("transpose", input)
    i, j = axis("transpose", dim0, x.ndim), axis("transpose", dim1, x.ndim)
    value = x.array.swapaxes(i, j) if x.ndim else x.array
    return record("transpose", value, (x, lambda g: transpose(g, i, j)), view_of=x)


def t(input: TensorLike) -> Tensor:
    """The transpose of a matrix."""
    x = read("t", input)
    if x.ndim > 2:
        raise ValueError(f"t: got shape {x.shape}, expected at most 2 axes")
    return transpose(x, 0, -1)


def movedim(input: TensorLike, source: Dims, destination: Dims) -> Tensor:
    """A view with some axes moved, and the rest in their old order."""
    x = read("movedim", input)
    old, new = axes("movedim", source, x.ndim), axes("movedim", destination, x.ndim)
    if len(old) != len(new):
        raise ValueError(f"movedim: got {len(new)} destinations, expected {len(old)}")
    moved = dict(zip(new, old, strict=True))
    rest = (dim for dim in range(x.ndim) if dim not in old)
    return permute(x, [moved[dim] if dim in moved else next(rest) for dim in range(x.ndim)])


def expand(input: TensorLike, *shape: Dims) -> Tensor:
    """A view that repeats axes of size 1, and may add axes in front. -1 keeps a size."""
    x, given = read("expand", input), sizes("expand", shape)
    new = len(given) - x.ndim
    target = tuple(
        x.shape[i - new] if n == -1 and i >= new >= 0 else n for i, n in enumerate(given)
    )
    if min(target, default=0) < 0 or broadcast_shape("expand", x.shape, target) != target:
        raise ValueError(f"expand: got shape {given}, expected one that {x.shape} stretches to")
    stretches = target != (1,) * new + x.shape  # Only then must the view be read-only.
    value = np.broadcast_to(x.array, target) if stretches else x.array.reshape(target)
    return record("expand", value, (x, lambda g: g), view_of=x)


def repeat(input: TensorLike, *repeats: Dims) -> Tensor:
    """Copies of x laid side by side, so many times along each axis."""
    x, counts = read("repeat", input), sizes("repeat", repeats)
    if len(counts) < x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"repeat: got {counts}, expected a count >= 0 for each axis of {x.shape}")
    tiles = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    single = reshape(x, [n for _, size in tiles for n in (1, size)])
    copies = clone(expand(single, [n for tile in tiles for n in tile]))
    return reshape(copies, [count * size for count, size in tiles])


def flip(input: TensorLike, *given: Dims, dims: Dims | None = None) -> Tensor:
    """A copy with the order reversed along some axes."""
    x = read("flip", input)
    chosen = axes("flip", sizes("flip", given) if dims is None else dims, x.ndim)
    return record("flip", np.flip(x.array, chosen).copy(), (x, lambda g: flip(g, chosen)))


def tril(input: TensorLike, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above that diagonal."""
    x = read("tril", input)
    return x.masked_fill(_diagonal_numbers("tril", x) > diagonal, 0)


def triu(input: TensorLike, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below that diagonal."""
    x = read("triu", input)
    return x.masked_fill(_diagonal_numbers("triu", x) < diagonal, 0)


def _diagonal_numbers(op: str, x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise ValueError(f"{op}: got shape {x.shape}, expected at least 2 axes")
    return read(op, x.xp.arange(x.shape[-1]) - x.xp.arange(x.shape[-2])[:, None])
