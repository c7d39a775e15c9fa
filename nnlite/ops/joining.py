"""Joining tensors and cutting them apart. Each is the other's derivative."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.op import Op
from nnlite.core.variadic import Variadic
from nnlite.ops.errors import ShapeError
from nnlite.ops.exporting import export
from nnlite.ops.operands import TensorLike, axis, promoted, read
from nnlite.ops.spellings import also_named, takes_axis

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _pieces(x: Any, *, lengths: Sequence[int], dim: int) -> tuple[Any, ...]:
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return tuple([x[(slice(None),) * dim + (slice(*ends),)] for ends in bounds])


def _slices(x: Any, *, dim: int) -> tuple[Any, ...]:
    rows = np.moveaxis(x, dim, 0) if dim else x
    return tuple([rows[i, ...] for i in range(len(rows))])


CAT: Op = Variadic(
    "cat",
    lambda *parts, lengths, dim: np.concatenate(parts, dim),
    lambda grads, saved, lengths, dim, **_: SPLIT(*grads, lengths=lengths, dim=dim),
    kind="along_dim",
)
SPLIT: Op = Variadic(
    "split",
    _pieces,
    lambda grads, saved, lengths, dim, **_: [CAT(*grads, lengths=lengths, dim=dim)],
    kind="view",
)
STACK: Op = Variadic(
    "stack",
    lambda *parts, dim: np.concatenate([x[(slice(None),) * dim + (None,)] for x in parts], dim),
    lambda grads, saved, dim, **_: UNBIND(*grads, dim=dim),
    kind="along_dim",
)
UNBIND: Op = Variadic(
    "unbind",
    _slices,
    lambda grads, saved, dim, **_: [STACK(*grads, dim=dim)],
    kind="view",
)


@export
def cat(tensors: Sequence[TensorLike], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join tensors along an axis that they already have."""
    return _cat(several("cat", tensors), dim if axis is None else axis)


def _cat(parts: list[Tensor], dim: int, op: str = "cat") -> Tensor:
    # An empty vector joins with anything, so that a result can grow from `tensor([])`.
    parts = [x for x in parts if x.array.shape != (0,)] or parts
    shapes = [x.array.shape for x in parts]
    dim = axis(op, dim, len(shapes[0]))
    if len({(len(s), s[:dim], s[dim + 1 :]) for s in shapes}) > 1 or not shapes[0]:
        raise ShapeError(
            f"{op}: got shapes {list(dict.fromkeys(shapes))}, "
            f"expected a dim {dim} and all other sizes equal"
        )
    return apply(CAT, *parts, lengths=[shape[dim] for shape in shapes], dim=dim)


@export
def stack(tensors: Sequence[TensorLike], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return _stack(several("stack", tensors), dim if axis is None else axis)


def _stack(parts: list[Tensor], dim: int) -> Tensor:
    if len(shapes := dict.fromkeys([x.array.shape for x in parts])) > 1:
        raise ShapeError(f"stack: got shapes {list(shapes)}, expected one shape")
    return apply(STACK, *parts, dim=axis("stack", dim, parts[0].ndim + 1))


@export
def hstack(tensors: Sequence[TensorLike]) -> Tensor:
    """Join vectors end to end, or matrices side by side."""
    parts = [x if x.ndim else x[None] for x in several("hstack", tensors)]
    return _cat(parts, 0 if parts[0].ndim == 1 else 1, "hstack")


@export
def vstack(tensors: Sequence[TensorLike]) -> Tensor:
    """Join matrices one below the other. A vector counts as a row."""
    parts = [x if x.ndim > 1 else x.reshape(1, x.numel()) for x in several("vstack", tensors)]
    return _cat(parts, 0, "vstack")


@export
def meshgrid(*tensors: Any, indexing: str | None = "ij") -> tuple[Tensor, ...]:
    """Each vector stretched over the grid of all of them. "xy" swaps the first two axes."""
    listed = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], Sequence) else tensors
    vectors = several("meshgrid", listed)
    if indexing not in ("ij", "xy", None) or any(x.ndim > 1 for x in vectors):
        raise ValueError(
            f"meshgrid: got shapes {[x.shape for x in vectors]} and indexing={indexing!r}, "
            "expected vectors and 'ij' or 'xy'"
        )
    shape = [x.numel() for x in vectors]
    grids = [
        x.reshape(shape[i], *[1] * (len(shape) - i - 1)).expand(shape)
        for i, x in enumerate(vectors)
    ]
    return tuple(x.transpose(0, 1) if indexing == "xy" and x.ndim > 1 else x for x in grids)


@export
@also_named(axis="dim", split_size="split_size_or_sections")
def split(
    input: TensorLike, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Views of consecutive pieces: all of one length but the last, or of the lengths listed."""
    x = _with_axes("split", input)
    dim = axis("split", dim, x.ndim)
    total, given = x.array.shape[dim], split_size_or_sections
    if isinstance(given, Sequence):
        lengths = list(given)
    else:
        lengths = [min(given, total - i) for i in range(0, total, max(given, 1))] or [0]
    if sum(lengths) != total or min(lengths, default=0) < 0:
        raise ValueError(f"split: got {given}, expected lengths that add up to {total}")
    return tuple(SPLIT(x, lengths=lengths, dim=dim))


@export
@takes_axis
def chunk(input: TensorLike, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` pieces, all of one length but the last."""
    x = _with_axes("chunk", input)
    if chunks < 1:
        raise ValueError(f"chunk: got {chunks} chunks, expected at least 1")
    total = x.shape[axis("chunk", dim, x.ndim)]
    return split(x, -(-total // chunks) if total else [0] * chunks, dim)


@export
@takes_axis
def unbind(input: TensorLike, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of every slice along an axis, without that axis."""
    x = _with_axes("unbind", input)
    return tuple(UNBIND(x, dim=axis("unbind", dim, x.ndim)))


def several(op: str, tensors: Sequence[TensorLike]) -> list[Tensor]:
    if not isinstance(tensors, Sequence):
        raise TypeError(f"{op}: got {type(tensors).__name__}, expected a list or tuple of tensors")
    if not tensors:
        raise ValueError(f"{op}: got an empty list, expected at least one tensor")
    return promoted(op, *tensors)


def _with_axes(op: str, x: TensorLike) -> Tensor:
    x = read(op, x)
    if x.ndim == 0:
        raise ValueError(f"{op}: got shape (), expected at least 1 axis")
    return x
