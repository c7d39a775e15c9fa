"""More ways to stretch, turn, cut and join tensors, each a few of the basic ones."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.primitives import (
    EXPAND,
    SLICE,
)
from nnlite.ops import joining, shapes
from nnlite.ops.exporting import export
from nnlite.ops.indexing import ON_DIAGONAL, embed
from nnlite.ops.operands import (
    Dims,
    Size,
    TensorLike,
    axes,
    axis,
    broadcast_shape,
    read,
    sizes,
)

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@export
def broadcast_shapes(*shapes: Dims) -> Size:
    """The shape that all of these stretch to."""
    return Size(
        broadcast_shape("broadcast_shapes", *[sizes("broadcast_shapes", [s]) for s in shapes])
    )


@export
def broadcast_to(input: TensorLike, size: Dims) -> Tensor:
    """`expand`."""
    return shapes.expand(read("broadcast_to", input), size)


@export
def broadcast_tensors(*tensors: TensorLike) -> tuple[Tensor, ...]:
    """Views of the tensors, stretched to one shape."""
    given = [read("broadcast_tensors", x) for x in tensors]
    shape = broadcast_shape("broadcast_tensors", *[x.array.shape for x in given])
    return tuple([x if x.array.shape == shape else apply(EXPAND, x, shape=shape) for x in given])


def sum_to_size(input: TensorLike, *size: Dims) -> Tensor:
    """The sum over the axes along which `size` stretches to x's shape."""
    x, shape = read("sum_to_size", input), sizes("sum_to_size", size)
    if broadcast_shape("sum_to_size", shape, x.shape) != x.shape:
        raise ValueError(f"sum_to_size: got {shape}, expected one that stretches to {x.shape}")
    dims = [i for i in range(-x.ndim, 0) if i < -len(shape) or shape[i] != x.shape[i]]
    return x.sum(dims).view(shape) if dims else x if shape else x.sum()


def _at_least(op: str, tensors: Sequence[Any], indices: Sequence[Any]) -> Any:
    """Each tensor under the index for its number of axes, if there is one."""
    listed = len(tensors) == 1 and isinstance(tensors[0], list | tuple)
    given = [read(op, x) for x in (tensors[0] if listed else tensors)]
    found = tuple([x[indices[x.ndim]] if x.ndim < len(indices) else x for x in given])
    return found if listed or len(found) != 1 else found[0]


@export
def atleast_1d(*tensors: Any) -> Any:
    """Each tensor, with a number as a vector."""
    return _at_least("atleast_1d", tensors, [None])


@export
def atleast_2d(*tensors: Any) -> Any:
    """Each tensor, with a number or a vector as a row."""
    return _at_least("atleast_2d", tensors, [(None, None), None])


@export
def atleast_3d(*tensors: Any) -> Any:
    """Each tensor with 3 axes or more: (n,) becomes (1, n, 1), and (m, n) becomes (m, n, 1)."""
    return _at_least("atleast_3d", tensors, [(None,) * 3, (None, ..., None), (..., None)])


@export
def ravel(input: TensorLike) -> Tensor:
    """The elements as a vector in row-major memory."""
    return read("ravel", input).contiguous().view(-1)


@export
def adjoint(input: TensorLike) -> Tensor:
    """A view with the last two axes swapped."""
    x = read("adjoint", input)
    if x.ndim == 1:
        raise ValueError(f"adjoint: got shape {x.shape}, expected matrices")
    return x.mT if x.ndim else x


@export
def select(input: TensorLike, dim: int, index: int) -> Tensor:
    """A view of one slice along `dim`, without that axis."""
    x = read("select", input)
    dim = axis("select", dim, x.ndim)
    if not x.ndim or not -x.shape[dim] <= index < x.shape[dim]:
        raise IndexError(f"select: got index {index}, expected one within dim {dim} of {x.shape}")
    return apply(SLICE, x, index=(slice(None),) * dim + (int(index), ...))


@export
def tile(input: TensorLike, *given: Dims, dims: Dims | None = None) -> Tensor:
    """`repeat`, where the first axes may go without a count."""
    x, counts = read("tile", input), sizes("tile", given if dims is None else [dims])
    return x.repeat((1,) * (x.ndim - len(counts)) + counts)


@export
def fliplr(input: TensorLike) -> Tensor:
    """`flip` along dim 1."""
    x = read("fliplr", input)
    return x.flip(axis("fliplr", 1, x.ndim))


@export
def flipud(input: TensorLike) -> Tensor:
    """`flip` along dim 0."""
    return read("flipud", input).flip(0)


@export
def rot90(input: TensorLike, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """k quarter turns, from the first of two axes toward the second."""
    x = read("rot90", input)
    if len(plane := axes("rot90", dims, x.ndim)) != 2:
        raise ValueError(f"rot90: got dims {dims} for shape {x.shape}, expected two axes")
    flipped = x.flip([(), plane[1:], plane, plane[:1]][k % 4])
    return flipped.transpose(*plane) if k % 2 else flipped


@export
def tensor_split(input: TensorLike, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of so many nearly equal pieces, or of the pieces between the indices listed."""
    x = read("tensor_split", input)
    dim, cuts = axis("tensor_split", dim, x.ndim), indices_or_sections
    cuts = cuts.tolist() if hasattr(cuts, "tolist") else cuts
    if x.ndim == 0 or (isinstance(cuts, int) and cuts < 1):
        raise ValueError(
            f"tensor_split: got shape {x.shape} and {cuts}, expected at least 1 axis and 1 piece"
        )
    if isinstance(cuts, int):
        length, longer = divmod(x.shape[dim], cuts)
        return x.split([length + (i < longer) for i in range(cuts)], dim)
    pieces = itertools.pairwise([0, *cuts, None])
    return tuple([x[(slice(None),) * dim + (slice(*ends),)] for ends in pieces])


def _split_evenly(op: str, x: Tensor, cuts: Dims, dim: int) -> tuple[Tensor, ...]:
    if x.ndim <= dim or (isinstance(cuts, int) and (cuts < 1 or x.shape[dim] % cuts)):
        raise ValueError(f"{op}: got shape {x.shape}, expected a dim {dim} that {cuts} divides")
    return tensor_split(x, cuts, dim)


@export
def vsplit(input: TensorLike, indices_or_sections: Dims) -> tuple[Tensor, ...]:
    """`tensor_split` along dim 0. A number of pieces must divide it."""
    return _split_evenly("vsplit", read("vsplit", input), indices_or_sections, 0)


@export
def hsplit(input: TensorLike, indices_or_sections: Dims) -> tuple[Tensor, ...]:
    """`vsplit` along dim 1, or along a vector."""
    x = read("hsplit", input)
    return _split_evenly("hsplit", x, indices_or_sections, int(x.ndim > 1))


@export
def dsplit(input: TensorLike, indices_or_sections: Dims) -> tuple[Tensor, ...]:
    """`vsplit` along dim 2."""
    return _split_evenly("dsplit", read("dsplit", input), indices_or_sections, 2)


@export
def dstack(tensors: Sequence[TensorLike]) -> Tensor:
    """Join tensors along dim 2, after `atleast_3d`."""
    return joining.cat(atleast_3d(joining.several("dstack", tensors)), 2)


@export
def column_stack(tensors: Sequence[TensorLike]) -> Tensor:
    """Join matrices side by side. A vector counts as a column."""
    parts = joining.several("column_stack", tensors)
    return joining.cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in parts], 1)


@export
def block_diag(*tensors: TensorLike) -> Tensor:
    """The matrix with these along its diagonal, and zeros elsewhere."""
    blocks = atleast_2d(joining.several("block_diag", tensors))
    if any(x.ndim > 2 for x in blocks):
        raise ValueError(f"block_diag: got shapes {[x.shape for x in blocks]}, expected matrices")
    edges = list(itertools.accumulate([x.shape[1] for x in blocks], initial=0))
    rows = zip(blocks, itertools.pairwise(edges), strict=True)
    return joining.cat([embed(x, (..., slice(*ends)), (len(x), edges[-1])) for x, ends in rows])


@export
def diag_embed(input: TensorLike, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A matrix for each vector along x's last axis, with that vector on a diagonal."""
    x = read("diag_embed", input)
    if x.ndim == 0:
        raise ValueError("diag_embed: got shape (), expected at least 1 axis")
    n, dims = x.shape[-1], axes("diag_embed", (dim1, dim2), x.ndim + 1)
    result = apply(ON_DIAGONAL, x, size=(n, n))
    if offset:
        top, left, size = max(-offset, 0), max(offset, 0), n + abs(offset)
        corner = (..., slice(top, top + n), slice(left, left + n))
        result = embed(result, corner, (*x.shape[:-1], size, size))
    return result if dims == (x.ndim - 1, x.ndim) else result.movedim((-2, -1), dims)


@export
def diagflat(input: TensorLike, offset: int = 0) -> Tensor:
    """The matrix with all of x's elements on a diagonal."""
    return diag_embed(read("diagflat", input).flatten(), offset)


@export
def cartesian_prod(*tensors: TensorLike) -> Tensor:
    """A row for each way to take one element from each vector."""
    vectors = joining.several("cartesian_prod", tensors)
    if len(vectors) == 1:
        return vectors[0]
    return joining.stack(joining.meshgrid(vectors), -1).flatten(0, -2)


@export
def combinations(input: TensorLike, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose r elements of a vector."""
    x = read("combinations", input)
    if x.ndim != 1 or r < 0:
        raise ValueError(
            f"combinations: got shape {x.shape} and r={r}, expected a vector and r >= 0"
        )
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return (
        x[np.array(list(choose(range(len(x)), r)), np.int64).reshape(-1, r)] if r else x[:0].clone()
    )
