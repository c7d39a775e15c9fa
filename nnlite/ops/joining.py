"""Joining tensors and cutting them apart. Each is the other's derivative."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core import tape
from nnlite.core.grad_mode import mode
from nnlite.ops.operands import TensorLike, axis, promoted, read
from nnlite.ops.recording import wrap

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def cat(tensors: Sequence[TensorLike], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join tensors along an axis that they already have."""
    return _cat(_several("cat", tensors), dim if axis is None else axis)


def _cat(parts: list[Tensor], dim: int, op: str = "cat") -> Tensor:
    # An empty vector joins with anything, so that a result can grow from `tensor([])`.
    parts = [x for x in parts if x.shape != (0,)] or parts
    dim = axis(op, dim, parts[0].ndim)
    others = {(x.ndim, x.shape[:dim], x.shape[dim + 1 :]) for x in parts}
    if len(others) > 1 or parts[0].ndim == 0:
        shapes = list(dict.fromkeys(x.shape for x in parts))
        raise ValueError(
            f"{op}: got shapes {shapes}, expected a dim {dim} and all other sizes equal"
        )
    result = wrap(np.concatenate([x.array for x in parts], dim))
    if mode.recording and any(x.requires_grad for x in parts):
        lengths = [x.shape[dim] for x in parts]
        tape.Node("cat", [result], parts, lambda needs, grads: split(grads[0], lengths, dim))
    return result


def stack(tensors: Sequence[TensorLike], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return _stack(_several("stack", tensors), dim if axis is None else axis)


def _stack(parts: list[Tensor], dim: int) -> Tensor:
    if len(shapes := dict.fromkeys(x.shape for x in parts)) > 1:
        raise ValueError(f"stack: got shapes {list(shapes)}, expected one shape")
    dim = axis("stack", dim, parts[0].ndim + 1)
    return _cat([x.unsqueeze(dim) for x in parts], dim)


def hstack(tensors: Sequence[TensorLike]) -> Tensor:
    """Join vectors end to end, or matrices side by side."""
    parts = [x if x.ndim else x[None] for x in _several("hstack", tensors)]
    return _cat(parts, 0 if parts[0].ndim == 1 else 1, "hstack")


def vstack(tensors: Sequence[TensorLike]) -> Tensor:
    """Join matrices one below the other. A vector counts as a row."""
    parts = [x if x.ndim > 1 else x.reshape(1, x.numel()) for x in _several("vstack", tensors)]
    return _cat(parts, 0, "vstack")


def meshgrid(*tensors: Any, indexing: str | None = "ij") -> tuple[Tensor, ...]:
    """Each vector stretched over the grid of all of them. "xy" swaps the first two axes."""
    listed = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], Sequence) else tensors
    vectors = _several("meshgrid", listed)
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


def split(
    input: TensorLike, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Views of consecutive pieces: all of one length but the last, or of the lengths listed."""
    x = _with_axes("split", input)
    dim = axis("split", dim, x.ndim)
    total, given = x.shape[dim], split_size_or_sections
    if isinstance(given, Sequence):
        lengths = list(given)
    else:
        lengths = [min(given, total - i) for i in range(0, total, max(given, 1))] or [0]
    if sum(lengths) != total or min(lengths, default=0) < 0:
        raise ValueError(f"split: got {given}, expected lengths that add up to {total}")
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    pieces = tuple(wrap(x.array[(slice(None),) * dim + (slice(*b),)], view_of=x) for b in bounds)
    if mode.recording and x.requires_grad:
        arrays = [piece.array for piece in pieces]

        def backward(needs: Sequence[bool], grads: tape.Grads) -> tape.Grads:
            pairs = zip(grads, arrays, strict=True)
            return [_cat([wrap(np.zeros_like(a)) if g is None else g for g, a in pairs], dim)]

        tape.Node("split", pieces, [x], backward)
    return pieces


def chunk(input: TensorLike, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` pieces, all of one length but the last."""
    x = _with_axes("chunk", input)
    if chunks < 1:
        raise ValueError(f"chunk: got {chunks} chunks, expected at least 1")
    total = x.shape[axis("chunk", dim, x.ndim)]
    return split(x, -(-total // chunks) if total else [0] * chunks, dim)


def unbind(input: TensorLike, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of every slice along an axis, without that axis."""
    x = _with_axes("unbind", input)
    dim = axis("unbind", dim, x.ndim)
    return tuple(piece.squeeze(dim) for piece in split(x, [1] * x.shape[dim], dim))


def _several(op: str, tensors: Sequence[TensorLike]) -> list[Tensor]:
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
